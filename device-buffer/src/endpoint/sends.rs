//! The sender's side: register, publish when the stream allows, serve, and complete.

use std::any::Any;
use std::sync::Arc;

use super::core::{Core, Moved, Origin, PartKey, SendKey, Step, to_wire};
use super::frame::{Record, Source};
use super::{Address, Notice, Outcome};
use crate::quarantine::Access;
use crate::registration::Registered;
use crate::transport::ipc::Export;
use crate::wire::{Direction, Lane};
use crate::{Buffer, Error, Path, Rank, Result, Route, SendSet, Stream, Transfer, Transport};

pub(super) struct Send {
    pub origin: Origin,
    by_callback: bool,
    buffer: Buffer,
    /// One more than its open parts while it is being posted.
    unfinished: usize,
    outcome: Outcome,
}

pub(super) struct Part {
    pub send: SendKey,
    pub to: Address,
    tag: u64,
    pub bytes: Buffer,
    source: Source,
    /// Room for a copy in host memory, on paths that need one. It is taken when the part is posted, as
    /// the send can then still fail by itself. Later the receiver is committed to reading.
    pub staged: Option<Buffer>,
    /// The key under which the receiver's NIC reads that copy.
    staged_key: u32,
    registration: Option<Arc<dyn Any + std::marker::Send + Sync>>,
    pub stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// Waiting for the work on the sender's stream.
    Packing,
    Published,
    /// Being copied to host memory for this get of the receiver's.
    Staging(u64),
    /// Requested, and waiting its turn on the wire.
    Ready,
    /// Requested, and on the wire or where the NIC can read it.
    Served,
}

fn transfer(from: &Buffer, to: &Buffer) -> Transfer {
    Transfer { from: from.address(), to: to.address(), len: from.len() as u64 }
}

fn within(export: &Registered<Export>, bytes: &Buffer) -> Source {
    Source::Region { region: export.id, offset: bytes.address() - export.base }
}

impl Core {
    pub fn post_send(
        &mut self,
        origin: Origin,
        by_callback: bool,
        buffer: Buffer,
        routes: &[Route],
        stream: &Stream,
    ) {
        self.stats.posted += 1;
        self.sweep_registrations();
        let send =
            self.sends.insert(Send { origin, by_callback, buffer, unfinished: 1, outcome: Outcome::Done });
        let posted = routes.iter().try_for_each(|route| self.post_part(send, route, stream));
        let outcome = match posted {
            Ok(()) => Outcome::Done,
            Err(error @ Error::PeerLost { .. }) => Outcome::Cancelled(error),
            Err(error) => Outcome::Failed(error),
        };
        self.settle(send, outcome);
    }

    fn post_part(&mut self, send: SendKey, route: &Route, stream: &Stream) -> Result<()> {
        let (buffer, rank) = (&self.sends[send].buffer, route.to.rank);
        if route.bytes.start > route.bytes.end || route.bytes.end > buffer.len() {
            return Err(Error::Misuse(format!(
                "bytes {:?} are not within a send set of {}",
                route.bytes,
                buffer.len()
            )));
        }
        super::check_stream(buffer, stream)?;
        let bytes = buffer.view(route.bytes.clone());
        self.check_rank(rank)?;
        if let Some(error) = self.peers.of(rank).loss.as_ref().map(|loss| &loss.error).or(self.fault.as_ref())
        {
            return Err(error.clone());
        }
        bytes.permit(Access::Read)?;
        let (to, tag, source) = (route.to, route.tag, Source::Empty);
        let mut part = Part {
            send,
            to,
            tag,
            bytes,
            source,
            staged: None,
            staged_key: 0,
            registration: None,
            stage: Stage::Packing,
        };
        if !part.bytes.is_empty() {
            part.source = self.expose(&mut part)?;
        }
        let pushed = part.staged.as_ref().filter(|_| matches!(part.source, Source::Pushed));
        let copy = pushed.map(|staged| transfer(&part.bytes, staged));
        let key = self.parts.insert(part);
        self.sends[send].unfinished += 1;
        self.peer(rank).unpublished += 1;
        match copy {
            // SAFETY: the part keeps both buffers, and is not completed while it is packing.
            Some(copy) => unsafe { self.device_work.copy_then(stream, copy, Step::Publish(key)) },
            None if self.device_work.is_caught_up(stream) => self.publish(key),
            None => self.device_work.then(stream, Step::Publish(key)),
        }
        Ok(())
    }

    /// Makes the part reachable on the path to its receiver.
    fn expose(&mut self, part: &mut Part) -> Result<Source> {
        let (bytes, rank) = (&part.bytes, part.to.rank);
        if let Some(export) = self.registry.known_to(bytes, rank) {
            return Ok(within(export, bytes));
        }
        if self.config.transport == Transport::Staged {
            part.staged = Some(self.staging(bytes.device(), bytes.len())?);
            return Ok(Source::Pushed);
        }
        Ok(match (self.path(rank), &self.routes.nic) {
            (Path::Local | Path::Sim, _) => Source::Address {
                address: bytes.address(),
                gpu: bytes.lease.block.gpu().map(|gpu| gpu.ordinal()),
            },
            (Path::Ipc, _) => match self.registry.export_to(bytes, rank) {
                Ok(export) if self.registry.is_per_message() => {
                    part.registration = Some(export.clone());
                    Source::Exported(Box::new(export.proof.clone()))
                }
                Ok(export) => {
                    let record = Record::Region { region: export.id, export: Box::new(export.proof.clone()) };
                    self.peer(rank).link.push(record);
                    within(&export, bytes)
                }
                // The application's own memory may be of a kind that cannot be exported.
                Err(Error::Unavailable(_) | Error::Device(_))
                    if self.config.transport == Transport::Auto && bytes.lease.pool.is_none() =>
                {
                    self.expose_to_wire(part)?
                }
                Err(error) => return Err(error),
            },
            (Path::Verbs, Some(_)) if bytes.on_gpu() && !self.routes.gpu_direct => {
                self.expose_staged_to_nic(part)?
            }
            (Path::Verbs, Some(nic)) => {
                let region = self.registry.register(nic, bytes, false)?;
                part.registration = Some(region.clone());
                Source::Rdma { address: bytes.address(), key: region.proof.remote_key() }
            }
            (Path::Mpi | Path::Verbs, _) => self.expose_to_wire(part)?,
        })
    }

    fn expose_to_wire(&mut self, part: &mut Part) -> Result<Source> {
        if !self.wire_takes(&part.bytes) {
            part.staged = Some(self.staging(part.bytes.device(), part.bytes.len())?);
        }
        Ok(Source::WireOnRequest)
    }

    fn expose_staged_to_nic(&mut self, part: &mut Part) -> Result<Source> {
        let staged = part.staged.insert(self.staging(part.bytes.device(), part.bytes.len())?);
        if let Some(nic) = &self.routes.nic {
            let region = self.registry.register(nic, staged, true)?;
            part.staged_key = region.proof.remote_key();
            part.registration = Some(region);
        }
        Ok(Source::RdmaOnRequest)
    }

    pub fn publish(&mut self, key: PartKey) {
        let part = &mut self.parts[key];
        let (rank, len) = (part.to.rank, part.bytes.len());
        let peer = self.peers.of(rank);
        peer.unpublished -= 1;
        if let Some(loss) = &peer.loss {
            let cancelled = Outcome::Cancelled(loss.error.clone());
            return self.finish_part(key, cancelled);
        }
        part.stage = Stage::Published;
        peer.link.push(Record::Offer {
            part: to_wire(key),
            from_port: self.sends[part.send].origin.port,
            to_port: part.to.port,
            tag: part.tag,
            len,
            source: part.source.clone(),
        });
        if let Some(staged) = part.staged.take_if(|_| matches!(part.source, Source::Pushed)) {
            self.post_payload(
                rank,
                Lane::Staged,
                Direction::Send,
                (staged.address(), len),
                Moved::Release(None, staged),
            );
        }
    }

    /// The receiver's get has begun, so this is the moment at which the source is read.
    pub fn handle_request(&mut self, rank: Rank, key: PartKey, get: u64) {
        let Some(part) = self.parts.get_mut(key) else { return };
        let on_request = matches!(part.source, Source::WireOnRequest | Source::RdmaOnRequest);
        if part.to.rank != rank || part.stage != Stage::Published || !on_request {
            return;
        }
        part.stage = Stage::Staging(get);
        if matches!(part.source, Source::WireOnRequest) {
            self.peers.of(rank).serving.push_back(key);
        }
        match part.staged.as_ref().zip(self.stagers.get(&part.bytes.device().ordinal())) {
            // SAFETY: the part keeps both buffers, and is not completed while it is staging.
            Some((staged, (_, stream))) => unsafe {
                self.device_work.copy_then(stream, transfer(&part.bytes, staged), Step::Serve(key))
            },
            None => self.serve(key),
        }
    }

    /// A requested part is where its path can take it from.
    pub fn serve(&mut self, key: PartKey) {
        let part = &mut self.parts[key];
        let (rank, stage) = (part.to.rank, std::mem::replace(&mut part.stage, Stage::Ready));
        let peer = self.peers.of(rank);
        if let Some(loss) = &peer.loss {
            let cancelled = Outcome::Cancelled(loss.error.clone());
            return self.finish_part(key, cancelled);
        }
        if let (Source::RdmaOnRequest, Stage::Staging(get), Some(staged)) =
            (&part.source, stage, &part.staged)
        {
            peer.link.push(Record::Served { get, address: staged.address(), key: part.staged_key });
            part.stage = Stage::Served;
        }
        while let Some(&next) = self.peer(rank).serving.front()
            && self.parts[next].stage == Stage::Ready
        {
            let (peer, part) = (self.peers.of(rank), &mut self.parts[next]);
            peer.serving.pop_front();
            peer.served += 1;
            part.stage = Stage::Served;
            let (owner, bytes) = match part.staged.take() {
                Some(staged) => (None, staged),
                None => (Some(next), part.bytes.view(0..part.bytes.len())),
            };
            self.post_payload(
                rank,
                Lane::Requested,
                Direction::Send,
                (bytes.address(), bytes.len()),
                Moved::Release(owner, bytes),
            );
        }
    }

    /// Only a part's receiver can end it, and only while this rank's device and wire owe it nothing.
    pub fn handle_ack(&mut self, rank: Rank, key: PartKey, read: bool) {
        let awaits_it =
            |part: &Part| part.to.rank == rank && matches!(part.stage, Stage::Published | Stage::Served);
        let unread = || {
            Outcome::Failed(Error::Transport("the receiver declined the offer, or could not read it".into()))
        };
        if self.parts.get(key).is_some_and(awaits_it) {
            self.finish_part(key, if read { Outcome::Done } else { unread() });
        }
    }

    pub fn finish_part(&mut self, key: PartKey, outcome: Outcome) {
        if let Some(part) = self.parts.remove(key) {
            let send = part.send;
            drop(part);
            self.settle(send, outcome);
        }
    }

    /// Counts one part off. The first that did not succeed decides the send's outcome.
    pub fn settle(&mut self, key: SendKey, outcome: Outcome) {
        let send = &mut self.sends[key];
        if send.outcome == Outcome::Done {
            send.outcome = outcome;
        }
        send.unfinished -= 1;
        if send.unfinished == 0
            && let Some(Send { origin: Origin { port, token, .. }, by_callback, buffer, outcome, .. }) =
                self.sends.remove(key)
        {
            self.stats.count(&outcome);
            match by_callback {
                true if self.mailbox(port).closed => {}
                true => self.mailbox(port).callbacks.push_back((token, buffer, outcome)),
                false => self.notify(port, Notice::Sent { token, set: SendSet::new(buffer), outcome }),
            }
        }
    }
}
