//! The sender's side: register, publish when the stream allows, serve, and complete.

use std::any::Any;
use std::sync::Arc;

use super::core::{Core, Moved, Origin, PartKey, SendKey, Step, to_wire};
use super::frame::{Record, Source};
use super::{Address, Notice, Outcome};
use crate::registration::Registered;
use crate::transport::ipc::Export;
use crate::wire::{Direction, Lane};
use crate::{Buffer, Error, Path, Result, Route, SendSet, Stream, Transfer, Transport};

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
    /// The copy in host memory, on paths that need one.
    pub staged: Option<Buffer>,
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
        if let Some(loss) = &self.peer(rank).loss {
            return Err(loss.error.clone());
        }
        let (to, tag, source) = (route.to, route.tag, Source::Empty);
        let mut part =
            Part { send, to, tag, bytes, source, staged: None, registration: None, stage: Stage::Packing };
        if !part.bytes.is_empty() {
            part.source = self.expose(&mut part)?;
        }
        let copy = part.staged.as_ref().map(|staged| transfer(&part.bytes, staged));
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
            part.staged = Some(self.staging(bytes.device(), bytes.len())?.0);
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
                    Source::WireOnRequest
                }
                Err(error) => return Err(error),
            },
            (Path::Verbs, Some(_)) if bytes.on_gpu() && !self.routes.gpu_direct => Source::RdmaOnRequest,
            (Path::Verbs, Some(nic)) => {
                let region = self.registry.register(nic, bytes, false)?;
                part.registration = Some(region.clone());
                Source::Rdma { address: bytes.address(), key: region.proof.remote_key() }
            }
            (Path::Mpi | Path::Verbs, _) => Source::WireOnRequest,
        })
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
        if let Some(staged) = part.staged.take() {
            self.post_payload(
                rank,
                Lane::Staged,
                Direction::Send,
                (staged.address(), len),
                Moved::Release(staged),
            );
        }
    }

    /// The receiver's get has begun, so this is the moment at which the source is read.
    pub fn handle_request(&mut self, key: PartKey, get: u64) -> Result<()> {
        let Some(part) = self.parts.get_mut(key).filter(|part| part.stage == Stage::Published) else {
            return Ok(());
        };
        part.stage = Stage::Staging(get);
        let by_wire = matches!(part.source, Source::WireOnRequest);
        if by_wire {
            self.peers.of(part.to.rank).serving.push_back(key);
        }
        if by_wire && (!part.bytes.on_gpu() || self.routes.mpi_device_pointers) {
            return self.serve(key);
        }
        let (device, len) = (part.bytes.device().clone(), part.bytes.len());
        let (staged, stream) = self.staging(&device, len).map(|(staged, stream)| (staged, stream.clone()))?;
        // SAFETY: the part keeps both buffers, and is not completed while it is staging.
        unsafe {
            self.device_work.copy_then(&stream, transfer(&self.parts[key].bytes, &staged), Step::Serve(key))
        };
        self.parts[key].staged = Some(staged);
        Ok(())
    }

    /// A requested part is where its path can take it from.
    pub fn serve(&mut self, key: PartKey) -> Result<()> {
        let part = &mut self.parts[key];
        let (rank, stage) = (part.to.rank, std::mem::replace(&mut part.stage, Stage::Ready));
        let peer = self.peers.of(rank);
        if let Some(loss) = &peer.loss {
            let cancelled = Outcome::Cancelled(loss.error.clone());
            self.finish_part(key, cancelled);
            return Ok(());
        }
        if let (Source::RdmaOnRequest, Stage::Staging(get), Some(staged), Some(nic)) =
            (&part.source, stage, &part.staged, &self.routes.nic)
        {
            let region = self.registry.register(nic, staged, true)?;
            peer.link.push(Record::Served { get, address: staged.address(), key: region.proof.remote_key() });
            part.registration = Some(region);
        }
        while let Some(&next) = self.peer(rank).serving.front()
            && self.parts[next].stage == Stage::Ready
        {
            self.peer(rank).serving.pop_front();
            let part = &mut self.parts[next];
            let bytes = part.staged.take().unwrap_or_else(|| part.bytes.view(0..part.bytes.len()));
            self.post_payload(
                rank,
                Lane::Requested,
                Direction::Send,
                (bytes.address(), bytes.len()),
                Moved::Release(bytes),
            );
        }
        Ok(())
    }

    pub fn handle_ack(&mut self, part: PartKey, read: bool) {
        let unread = || {
            Outcome::Failed(Error::Transport("the receiver declined the offer, or could not read it".into()))
        };
        self.finish_part(part, if read { Outcome::Done } else { unread() });
    }

    pub fn finish_part(&mut self, key: PartKey, outcome: Outcome) {
        if let Some(part) = self.parts.remove(key) {
            let send = part.send;
            drop(part);
            self.settle(send, outcome);
        }
    }

    /// Counts one part off. The first that did not succeed decides the send's outcome.
    fn settle(&mut self, key: SendKey, outcome: Outcome) {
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
                true => self.mailbox(port).callbacks.push_back((token, buffer, outcome)),
                false => self.notify(port, Notice::Sent { token, set: SendSet::new(buffer), outcome }),
            }
        }
    }
}
