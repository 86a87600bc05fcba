//! The receiver's side: read an offer into a buffer, then acknowledge it.
//!
//! `handle_offer` shows an offer to its port. The user's get is then done whole by `get_at_once`, or goes
//! from `post_get` to `locate`, where the transport says which of three ways it takes to `finish_get`:
//!
//! - The stream can reach the source: `copy_in`, and `end_copy` when the copy has been observed.
//! - The transport writes the destination: `start_read` once the stream's earlier work is done, then `land`.
//! - The transport writes a staging buffer: `start_read` at once, `land`, and on as in the first case.
//!
//! # Invariants
//!
//! - A get leaves the table only in `finish_get` or a failure of the endpoint, so it completes once.
//! - It is acknowledged only when nothing reads its source or has it mapped for this get any more.
//! - While its stream or its transport has it, only their report ends it, even if its peer is lost.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::core::{AfterUnmap, Core, GetKey, Origin, Step, to_wire, unknown_transport};
use super::device_work::Poster;
use super::pass::Locked;
use super::{Notice, Offer, Outcome};
use crate::device::host;
use crate::memory::quarantine::Access;
use crate::transport::provider::{Attempt, Hold, Located, Peek, Prepared, Read, Residence, Ticket};
use crate::{Buffer, Error, Result, Stream, Transfer};

/// Up to this size, a get on an idle host stream costs less than gathering it with others.
const INSTANT_GET_BYTES: usize = 4096;

pub(super) struct Get {
    /// The port's own thread enqueues its copy, whichever thread sees that it is due.
    poster: Poster,
    pub origin: Origin,
    pub offer: Offer,
    pub buffer: Buffer,
    stream: Stream,
    pub stage: GetStage,
    /// Where the transport writes, if not in the buffer.
    staging: Option<Buffer>,
    /// Whether its bytes pass through host memory at either end.
    is_staged: bool,
    hold: Option<Hold>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum GetStage {
    /// A thread is finding out how to read it, perhaps without the lock.
    Locating,
    /// Its transport has no room for it yet.
    Postponed,
    OnStream,
    InTransport,
}

impl Core {
    #[inline(always)]
    fn peek(&mut self, offer: &Offer) -> Peek {
        let provider = self.transports.provider(offer.source.provider).filter(|_| offer.len > 0);
        provider.map_or(Peek::Nothing, |provider| provider.peek(offer.from.rank, &offer.source))
    }

    #[inline(always)]
    pub fn handle_offer(&mut self, port: u16, mut offer: Offer) {
        match self.peek(&offer) {
            Peek::Pushed => return self.unposted_arrivals.push_back((port, offer)),
            // The bytes are in the sender's cache, and can cross while the user is told of them.
            Peek::At(address) => {
                host::prefetch(address);
                offer.host_address = NonZeroU64::new(address);
            }
            Peek::Nothing => {}
        }
        self.deliver(port, offer);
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
        let known = offer.host_address.map(|address| Peek::At(address.get()));
        let Peek::At(from) = known.unwrap_or_else(|| self.peek(offer)) else { return false };
        let peer = self.peers.of(offer.from.rank);
        if peer.loss.is_some() {
            return false;
        }
        // SAFETY: the sender keeps its source until it is acknowledged, and the stream is idle.
        unsafe { stream.copy_now(Transfer { from, to: buffer.address(), len: offer.len as u64 }) };
        peer.acknowledge(offer.part, true);
        self.stats.posted += 1;
        self.stats.count(&Outcome::Done);
        self.stats.count_bytes(self.transports.path_by(offer.from.rank, offer.source.provider), offer.len);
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

    /// One try at finding out how a get's bytes can come.
    fn try_locate(&mut self, key: GetKey, prepared: &mut Prepared) -> Result<Attempt<Located>> {
        let rank = self.gets[key].offer.from.rank;
        if let Some(error) = self.peer_error(rank) {
            return Err(error.clone());
        }
        let Get { offer, buffer, stream, .. } = &self.gets[key];
        let (len, device) = (offer.len, stream.device());
        buffer.permit(Access::Write)?;
        if len > buffer.len() {
            return Err(Error::Misuse(format!(
                "an offer of {len} bytes does not fit in a buffer of {}",
                buffer.len()
            )));
        }
        super::check_stream(buffer, stream)?;
        let at = |address, residence| Ok(Attempt::Ready(Located::At { address, residence, hold: None }));
        match offer.pushed.as_deref() {
            _ if len == 0 => at(buffer.address(), Residence::KernelReadable),
            Some(Err(error)) => Err(error.clone()),
            // A GPU's kernels reach host memory only if it was pinned.
            Some(Ok(bytes)) if device.is_cuda() && !bytes.device().is_cuda() => {
                at(bytes.address(), Residence::Pageable)
            }
            Some(Ok(bytes)) => at(bytes.address(), Residence::KernelReadable),
            None => {
                let provider =
                    self.transports.provider(offer.source.provider).ok_or_else(unknown_transport)?;
                provider.locate(&mut self.services, rank, &offer.source, buffer, device, prepared)
            }
        }
    }

    fn begin_get(&mut self, key: GetKey, located: Located, staging: Option<Buffer>) {
        let get = &mut self.gets[key];
        match located {
            Located::At { address, residence, hold } => {
                get.hold = hold;
                self.copy_in(key, address, residence);
            }
            Located::ByRead { hold, sender_stages } => {
                (get.hold, get.is_staged, get.staging) = (hold, sender_stages || staging.is_some(), staging);
                get.stage = GetStage::OnStream;
                match get.staging {
                    Some(_) => self.start_read(key),
                    // Earlier work on the stream may still be reading the destination.
                    None => self.device_work.then(get.poster, &get.stream, Step::Read(key)),
                }
            }
        }
    }

    fn copy_in(&mut self, key: GetKey, from: u64, residence: Residence) {
        let get = &mut self.gets[key];
        get.stage = GetStage::OnStream;
        let transfer = Transfer { from, to: get.buffer.address(), len: get.offer.len as u64 };
        // SAFETY: the get keeps its buffers and its hold, and the sender its source, until the step.
        unsafe {
            self.device_work.copy_then(get.poster, &get.stream, transfer, residence, Step::FinishGet(key))
        };
    }

    /// The transport may write the get's staging buffer now, or else its destination.
    pub fn start_read(&mut self, key: GetKey) {
        let Some(get) = self.gets.get_mut(key) else { return };
        debug_assert_eq!(get.stage, GetStage::OnStream);
        let Offer { from, part, len, ref source, .. } = get.offer;
        if self.peers.of(from.rank).loss.is_some() {
            return self.cancel_get(key);
        }
        let Some(provider) = self.transports.provider(source.provider) else {
            return self.finish_get(key, Outcome::Failed(unknown_transport()));
        };
        get.stage = GetStage::InTransport;
        let (ticket, landing) =
            (Ticket::Get(to_wire(key)), get.staging.as_ref().unwrap_or(&get.buffer).view(0..len));
        provider.read(
            &mut self.services,
            Read { ticket, from: from.rank, part, source, landing, hold: get.hold.take() },
        );
        self.take_events();
    }

    /// The transport has written all the bytes.
    pub fn land(&mut self, key: GetKey) {
        let Some(get) = self.gets.get(key) else { return };
        debug_assert_eq!(get.stage, GetStage::InTransport);
        match &get.staging {
            Some(staging) => self.copy_in(key, staging.address(), Residence::KernelReadable),
            None => {
                self.notify(get.origin.port, Notice::Ordered { token: get.origin.token });
                self.finish_get(key, Outcome::Done);
            }
        }
    }

    /// The stream has finished the copy. A mapping that only this get has must end before the sender hears so.
    pub fn end_copy(&mut self, key: GetKey) {
        let Some(get) = self.gets.get_mut(key) else { return };
        // The transport drops its own share of a lost peer's mappings, at any moment.
        let is_lost = self.peers.of(get.offer.from.rank).loss.is_some();
        match get.hold.take_if(|hold| is_lost || Arc::strong_count(hold) == 1) {
            Some(mapping) => self.releases.push((mapping, AfterUnmap::FinishGet(key))),
            None => self.finish_get(key, Outcome::Done),
        }
    }

    /// Completes a get whose peer has been lost.
    pub fn cancel_get(&mut self, key: GetKey) {
        let Some(rank) = self.gets.get(key).map(|get| get.offer.from.rank) else { return };
        debug_assert!(self.peer(rank).loss.is_some());
        let error = self.peer_error(rank).cloned().unwrap_or_else(unknown_transport);
        self.finish_get(key, Outcome::Cancelled(error));
    }

    /// Completes a get. If its peer has been lost meanwhile it is cancelled, whatever the outcome.
    pub fn finish_get(&mut self, key: GetKey, outcome: Outcome) {
        let Some(Get { origin, offer, buffer, is_staged, .. }) = self.gets.remove(key) else { return };
        let peer = self.peer(offer.from.rank);
        let outcome = peer.loss.as_ref().map_or(outcome, |loss| Outcome::Cancelled(loss.error.clone()));
        peer.open_gets -= 1;
        peer.acknowledge(offer.part, outcome == Outcome::Done);
        if outcome == Outcome::Done {
            self.stats
                .count_bytes(self.transports.path_by(offer.from.rank, offer.source.provider), offer.len);
            self.stats.bytes_staged += if is_staged { offer.len as u64 } else { 0 };
        }
        self.stats.count(&outcome);
        self.notify(origin.port, Notice::Got { token: origin.token, buffer, outcome });
    }
}

impl Locked<'_> {
    #[inline(never)]
    pub fn post_get(&mut self, origin: Origin, offer: Offer, buffer: Buffer, stream: &Stream) {
        self.stats.posted += 1;
        self.sweep_registrations();
        let (rank, is_staged, stream) = (offer.from.rank, offer.pushed.is_some(), stream.clone());
        let stage = GetStage::Locating;
        let key = self.gets.insert(Get {
            poster: Some(origin.port).into(),
            origin,
            offer,
            buffer,
            stream,
            stage,
            staging: None,
            is_staged,
            hold: None,
        });
        self.peer(rank).open_gets += 1;
        if !self.locate(key) {
            self.postponed_gets.push_back(key);
        }
    }

    #[inline(never)]
    pub fn resume_postponed_gets(&mut self) {
        while let Some(key) = self.postponed_gets.pop_front() {
            if !self.locate(key) {
                return self.postponed_gets.push_front(key);
            }
        }
    }

    /// Sets a get on its way, or completes it as failed. False if it is postponed instead.
    fn locate(&mut self, key: GetKey) -> bool {
        let mut prepared = Prepared::default();
        let error = loop {
            // A failure of the endpoint takes every get, and the loss of its peer a postponed one.
            let Some(get) = self.gets.get_mut(key) else { break unknown_transport() };
            get.stage = GetStage::Locating;
            let attempt = self.try_locate(key, &mut prepared);
            self.take_events();
            match attempt {
                Ok(Attempt::Ready(located)) => {
                    self.begin_get(key, located, prepared.staging);
                    return true;
                }
                Ok(Attempt::Later) => {
                    self.gets[key].stage = GetStage::Postponed;
                    return false;
                }
                Ok(Attempt::Stage) => {
                    let (device, len) = (self.gets[key].stream.device().clone(), self.gets[key].offer.len);
                    match self.allocate_staging(&device, len) {
                        Ok(staging) => prepared.staging = Some(staging),
                        Err(error) => break error,
                    }
                }
                Ok(Attempt::Prepare(work)) => prepared.result = Some(self.unlocked(work)),
                Ok(Attempt::Unsuited) => break unknown_transport(),
                Err(error) => break error,
            }
        };
        if prepared.result.is_some() {
            self.unlocked(|| drop(prepared));
        }
        if let Some(rank) = self.gets.get(key).map(|get| get.offer.from.rank) {
            // A peer's memory goes with its process, and the loss is the better explanation.
            self.notice_death(rank);
            self.finish_get(key, Outcome::Failed(error));
        }
        true
    }
}
