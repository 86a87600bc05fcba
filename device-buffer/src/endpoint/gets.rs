//! The receiver's side: read an offer into a buffer, then acknowledge it.
//!
//! Memory that the stream can reach is copied on the stream. Otherwise the wire or the NIC writes
//! the destination, once the stream's earlier work is done; or it writes a staging buffer, which is
//! then copied on the stream.

use std::sync::Arc;

use super::core::{Core, GetKey, Moved, Origin, Step, to_wire};
use super::frame::{Record, Source};
use super::{Notice, Offer, Outcome};
use crate::device::host;
use crate::quarantine::Access;
use crate::registration::Registered;
use crate::transport::ipc::Mapping;
use crate::transport::verbs::{self, Read};
use crate::wire::{Direction, Lane};
use crate::{Buffer, Device, Error, Path, Rank, Result, Stream, Transfer};

/// A read that fails this often on a sound connection will not succeed.
const READ_ATTEMPTS: u8 = 4;
/// Up to this size, a get on an idle host stream costs less than gathering it with others.
const INSTANT_GET_BYTES: usize = 4096;
/// Under per-message registration each get maps its source, and Linux allows a process only so many
/// mappings (`vm.max_map_count`, often 65,530). The gets beyond this number wait their turn.
const MAX_MAPPED_GETS: usize = 8192;

pub(super) struct Get {
    pub origin: Origin,
    pub offer: Offer,
    pub buffer: Buffer,
    stream: Stream,
    path: Path,
    staged: bool,
    mapping: Option<Arc<Mapping>>,
    registration: Option<Arc<Registered<verbs::Registration>>>,
    /// Whether it waits for the peer or its turn, rather than for the stream or the NIC, which always answer.
    pub waits_for_peer: bool,
    /// The connection that its RDMA read was posted on.
    epoch: u32,
    failures: u8,
}

impl Get {
    /// Where the wire or the NIC writes.
    fn landing(&self) -> &Buffer {
        self.offer.landed.as_ref().unwrap_or(&self.buffer)
    }
}

impl Core {
    pub fn handle_offer(&mut self, port: u16, offer: Offer) {
        if matches!(offer.source, Source::Pushed) {
            return self.receive_pushed(port, offer);
        }
        // The bytes are in the sender's cache, and can cross while the user is told of them.
        self.peer(offer.from.rank).host_address(&offer.source).into_iter().for_each(host::prefetch);
        self.deliver(port, offer);
    }

    /// The bytes are on the wire already, and no later ones can pass them. So if there is no staging
    /// memory they are taken into ordinary memory and thrown away, and only this offer's get fails.
    #[inline(never)]
    fn receive_pushed(&mut self, port: u16, mut offer: Offer) {
        let (device, rank, len) = (self.device.clone(), offer.from.rank, offer.len);
        let landing = self.staging(&device, len).or_else(|error| {
            offer.spilled = Some(Box::new(error));
            Device::host(0)?.allocate(len)
        });
        match landing {
            Ok(landing) => {
                let bytes = (offer.landed.insert(landing).address(), len);
                self.post_payload(rank, Lane::Staged, Direction::Receive, bytes, Moved::Deliver(port, offer));
            }
            Err(error) => {
                let cause = format!("this rank has no memory for what it sent ({error})");
                self.give_up(rank, crate::Liveness::Dead, cause);
            }
        }
    }

    /// Does the whole of a small get on the host, if there is nothing for it to wait for.
    #[inline]
    pub fn get_at_once(&mut self, offer: &Offer, buffer: &Buffer, stream: &Stream) -> bool {
        if offer.len > INSTANT_GET_BYTES.min(buffer.len())
            || !self.device_work.is_caught_up(stream)
            || buffer.device().is_cuda()
            || buffer.is_quarantined()
            || self.fault.is_some()
        {
            return false;
        }
        let peer = self.peer(offer.from.rank);
        let Some(from) = peer.host_address(&offer.source) else { return false };
        // SAFETY: the sender keeps its source until it is acknowledged, and the stream is idle.
        unsafe { host::copy(&Transfer { from, to: buffer.address(), len: offer.len as u64 }) };
        peer.acknowledge(offer.part, true);
        self.stats.posted += 1;
        self.stats.count(&Outcome::Done);
        self.stats.count_bytes(self.path(offer.from.rank), offer.len);
        true
    }

    /// Completes a get whose offer this endpoint did not receive.
    #[cold]
    pub fn refuse_foreign_offer(&mut self, origin: Origin, buffer: Buffer) {
        let outcome = Outcome::Failed(Error::Misuse(
            "the offer belongs to another endpoint; get it through a port of the one that received it".into(),
        ));
        self.stats.posted += 1;
        self.stats.count(&outcome);
        self.notify(origin.port, Notice::Got { token: origin.token, buffer, outcome });
    }

    pub fn post_get(&mut self, origin: Origin, offer: Offer, buffer: Buffer, stream: &Stream) {
        self.stats.posted += 1;
        let (rank, staged) = (offer.from.rank, offer.landed.is_some());
        let path = if matches!(offer.source, Source::WireOnRequest) { Path::Mpi } else { self.path(rank) };
        let key = self.gets.insert(Get {
            origin,
            offer,
            buffer,
            stream: stream.clone(),
            path,
            staged,
            mapping: None,
            registration: None,
            waits_for_peer: false,
            epoch: 0,
            failures: 0,
        });
        self.peer(rank).open_gets += 1;
        self.begin_get(key, stream);
    }

    fn begin_get(&mut self, key: GetKey, stream: &Stream) {
        let rank = self.gets[key].offer.from.rank;
        if let Err(error) = self.route_get(key, stream) {
            // A peer's memory goes with its process, and the loss is the better explanation.
            self.notice_death(rank);
            self.finish_get(key, Outcome::Failed(error));
        }
    }

    fn route_get(&mut self, key: GetKey, stream: &Stream) -> Result<()> {
        let get = &mut self.gets[key];
        let (len, device) = (get.offer.len, stream.device());
        let peer = self.peers.of(get.offer.from.rank);
        if let Some(loss) = &peer.loss {
            return Err(loss.error.clone());
        }
        if let Some(error) = self.fault.as_ref().or(get.offer.spilled.as_deref()) {
            return Err(error.clone());
        }
        get.buffer.permit(Access::Write)?;
        if len > get.buffer.len() {
            return Err(Error::Misuse(format!(
                "an offer of {len} bytes does not fit in a buffer of {}",
                get.buffer.len()
            )));
        }
        super::check_stream(&get.buffer, stream)?;
        let from = match &get.offer.source {
            // A GPU's kernels reach host memory only if it was pinned.
            Source::Pushed if device.is_cuda() && !get.landing().device().is_cuda() => {
                let landing = get.landing().address();
                return self.copy_in_from_afar(key, landing);
            }
            Source::Empty | Source::Pushed => get.landing().address(),
            &Source::Address { address, gpu } if reaches(device, gpu) => address,
            &Source::Address { address, .. } => return self.copy_in_from_afar(key, address),
            Source::Exported(_) if self.mapped_gets == MAX_MAPPED_GETS => {
                get.waits_for_peer = true;
                self.unmapped_gets.push_back(key);
                return Ok(());
            }
            Source::Exported(export) => {
                let address = get.mapping.insert(Arc::new(export.map(device)?)).address();
                self.mapped_gets += 1;
                address
            }
            Source::Region { region, offset } => {
                let unknown = || Error::Transport("the offer's registration has ended".into());
                get.mapping
                    .insert(peer.regions.get_mut(region).ok_or_else(unknown)?.mapping(device)?)
                    .address()
                    + offset
            }
            Source::Rdma { .. } | Source::RdmaOnRequest | Source::WireOnRequest => {
                return self.route_off_stream(key, stream);
            }
        };
        self.copy_in(key, from);
        Ok(())
    }

    fn route_off_stream(&mut self, key: GetKey, stream: &Stream) -> Result<()> {
        let get = &self.gets[key];
        let (by_wire, len, buffer) = (get.path == Path::Mpi, get.offer.len, get.buffer.view(0..0));
        let direct =
            if by_wire { self.wire_takes(&buffer) } else { !buffer.on_gpu() || self.routes.gpu_direct };
        let landing = if direct { None } else { Some(self.staging(stream.device(), len)?) };
        self.sweep_registrations();
        let get = &mut self.gets[key];
        get.offer.landed = landing;
        get.staged = !direct || matches!(get.offer.source, Source::RdmaOnRequest);
        if let Some(nic) = self.routes.nic.as_ref().filter(|_| !by_wire) {
            get.registration = Some(self.registry.register(nic, get.landing(), !direct)?);
        }
        match direct {
            // Earlier work on the stream may still be reading the destination.
            true => self.device_work.then(stream, Step::StartGet(key)),
            false => self.start_get(key),
        }
        Ok(())
    }

    fn copy_in(&mut self, key: GetKey, from: u64) {
        let get = &self.gets[key];
        let transfer = Transfer { from, to: get.buffer.address(), len: get.offer.len as u64 };
        // SAFETY: the get keeps its buffers and mapping, and the sender its source, until the step.
        unsafe { self.device_work.copy_then(&get.stream, transfer, Step::FinishGet(key)) };
        self.ordering.push((get.origin.port, get.origin.token));
    }

    fn copy_in_from_afar(&mut self, key: GetKey, from: u64) -> Result<()> {
        let get = &self.gets[key];
        let transfer = Transfer { from, to: get.buffer.address(), len: get.offer.len as u64 };
        // SAFETY: the get keeps its buffers, and the sender its source, until the step below.
        unsafe { get.stream.copy_from_afar(transfer)? };
        self.device_work.then(&get.stream, Step::FinishGet(key));
        self.ordering.push((get.origin.port, get.origin.token));
        Ok(())
    }

    /// Begins the gets that have waited for a mapping, as far as there is room.
    #[inline(never)]
    pub fn begin_unmapped_gets(&mut self) {
        while self.mapped_gets < MAX_MAPPED_GETS
            && let Some(key) = self.unmapped_gets.pop_front()
        {
            let Some(get) = self.gets.get_mut(key) else { continue };
            get.waits_for_peer = false;
            let stream = get.stream.clone();
            self.begin_get(key, &stream);
        }
    }

    /// The landing may be written now.
    pub fn start_get(&mut self, key: GetKey) {
        let Some(get) = self.gets.get_mut(key) else { return };
        let (rank, len) = (get.offer.from.rank, get.offer.len);
        let peer = self.peers.of(rank);
        if peer.loss.is_some() {
            return self.finish_get(key, Outcome::Done);
        }
        get.waits_for_peer = true;
        match (&get.offer.source, &get.registration, &mut self.routes.nic) {
            (Source::Rdma { .. }, ..) if !peer.link.is_confirmed() => peer.parked.push(key),
            (&Source::Rdma { address: remote_address, key: remote_key }, Some(region), Some(nic)) => {
                let (local_address, local_key) = (get.landing().address(), region.proof.local_key());
                (get.waits_for_peer, get.epoch) = (false, peer.link.epoch());
                // SAFETY: the get keeps the landing and its registration until the NIC reports the read.
                unsafe {
                    nic.read(
                        rank.0,
                        Read { id: to_wire(key), local_address, local_key, remote_address, remote_key, len },
                    )
                };
            }
            (source, ..) => {
                peer.link.push(Record::Request { part: get.offer.part, get: to_wire(key) });
                if matches!(source, Source::WireOnRequest) {
                    peer.requested += 1;
                    let landing = get.landing().view(0..len);
                    let bytes = (landing.address(), len);
                    self.post_payload(
                        rank,
                        Lane::Requested,
                        Direction::Receive,
                        bytes,
                        Moved::Land(key, landing),
                    );
                }
            }
        }
    }

    pub fn handle_served(&mut self, rank: Rank, get: GetKey, address: u64, key: u32) {
        if let Some(waiting) = self.gets.get_mut(get)
            && waiting.offer.from.rank == rank
            && waiting.waits_for_peer
            && matches!(waiting.offer.source, Source::RdmaOnRequest)
        {
            waiting.offer.source = Source::Rdma { address, key };
            self.start_get(get);
        }
    }

    /// The NIC has reported a read. One that a broken connection took with it is posted again.
    pub fn finish_read(&mut self, key: GetKey, result: Result<(), String>) -> Result<()> {
        let Some(get) = self.gets.get_mut(key) else { return Ok(()) };
        let Err(cause) = result else {
            self.land(key);
            return Ok(());
        };
        let rank = get.offer.from.rank;
        if get.epoch == self.peers.of(rank).link.epoch() {
            get.failures += 1;
            let hopeless = get.failures == READ_ATTEMPTS;
            self.reopen(rank)?;
            if hopeless {
                let error = format!("an RDMA read from rank {rank} failed {READ_ATTEMPTS} times: {cause}");
                self.finish_get(key, Outcome::Failed(Error::Transport(error)));
            }
        }
        self.start_get(key);
        Ok(())
    }

    /// The bytes are in the landing.
    pub fn land(&mut self, key: GetKey) {
        let Some(get) = self.gets.get_mut(key) else { return };
        get.waits_for_peer = false;
        match get.offer.landed.as_ref().map(Buffer::address) {
            Some(staged) => self.copy_in(key, staged),
            None => {
                let Origin { port, token, .. } = get.origin;
                self.notify(port, Notice::Ordered { token });
                self.finish_get(key, Outcome::Done);
            }
        }
    }

    /// Completes a get. If its peer has been lost meanwhile it is cancelled, whatever it read.
    pub fn finish_get(&mut self, key: GetKey, outcome: Outcome) {
        let Some(Get { origin, offer, buffer, path, staged, mapping, .. }) = self.gets.remove(key) else {
            return;
        };
        if mapping.is_some() && matches!(offer.source, Source::Exported(_)) {
            self.mapped_gets -= 1;
        }
        let peer = self.peer(offer.from.rank);
        let outcome = peer.loss.as_ref().map_or(outcome, |loss| Outcome::Cancelled(loss.error.clone()));
        peer.open_gets -= 1;
        peer.acknowledge(offer.part, outcome == Outcome::Done);
        if outcome == Outcome::Done {
            self.stats.count_bytes(path, offer.len);
            self.stats.bytes_staged += if staged { offer.len as u64 } else { 0 };
        }
        self.stats.count(&outcome);
        self.notify(origin.port, Notice::Got { token: origin.token, buffer, outcome });
    }
}

/// Whether `device`'s own copies can read memory on GPU `source`, or in the host if that is `None`.
fn reaches(device: &Device, source: Option<usize>) -> bool {
    match (device.gpu(), source) {
        (Some(gpu), Some(source)) => gpu.reaches(source),
        (None, None) => true,
        _ => false,
    }
}
