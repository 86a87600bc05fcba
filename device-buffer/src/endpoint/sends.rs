//! The sender's side: expose, publish when the stream allows, serve, and complete.
//!
//! A send has one *part* for each of its routes. `post_part` has the transport expose it, `publish` makes
//! the offer once the sender's stream has packed it, and `handle_ack` ends it. If the transport needs the
//! sender's help, `handle_request` and `serve` come between. The last part's end completes the send.
//!
//! # Invariants
//!
//! - A send keeps its buffer until every part has ended, and completes once, in `count_part_done`.
//! - All that can fail is done in `post_part`. Later the receiver is committed to reading.
//! - A part that a stream has (`Packing`, `Staging`) is ended only by that stream's step.
//! - A peer's requests are served in their order, which is how two-sided transports match them.

use std::mem::ManuallyDrop;

use super::core::{Core, Origin, PartKey, SendKey, Step, to_wire, unknown_transport};
use super::frame::Record;
use super::pass::Locked;
use super::{Notice, Outcome, Route, SendSet};
use crate::memory::quarantine::Access;
use crate::transport::provider::{Attempt, Descriptor, Exposed, Prepared, Residence, Serve, Serving};
use crate::{Address, Buffer, Error, Rank, Result, Stream, Transfer};

pub(super) struct Send {
    pub origin: Origin,
    by_callback: bool,
    buffer: Buffer,
    /// One more than its open parts while it is being posted.
    unfinished: usize,
    outcome: Outcome,
}

/// The bytes of a send that take one route.
pub(super) struct SendPart {
    pub send: SendKey,
    pub to: Address,
    tag: u64,
    /// Within its send's buffer, which keeps them.
    pub bytes: ManuallyDrop<Buffer>,
    exposed: Exposed,
    /// Room for a copy in host memory, if the transport asked for one.
    pub staged: Option<Box<Buffer>>,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Waiting for the work on the sender's stream.
    Packing,
    Published,
    /// Requested, and being copied to host memory.
    Staging,
    /// Requested, and waiting for the parts that were requested before it.
    Ready,
    /// Requested, and given to the transport.
    Served,
}

fn staging_copy(from: &Buffer, to: &Buffer) -> Transfer {
    Transfer { from: from.address(), to: to.address(), len: from.len() as u64 }
}

impl Locked<'_> {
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
        let outcome = match routes.iter().try_for_each(|route| self.post_part(send, route, stream)) {
            Ok(()) => Outcome::Done,
            Err(error @ Error::PeerLost { .. }) => Outcome::Cancelled(error),
            Err(error) => Outcome::Failed(error),
        };
        self.count_part_done(send, outcome);
    }

    fn post_part(&mut self, send: SendKey, route: &Route, stream: &Stream) -> Result<()> {
        let (Send { buffer, origin, .. }, rank) = (&self.sends[send], route.to.rank);
        if route.bytes.start > route.bytes.end || route.bytes.end > buffer.len() {
            return Err(Error::Misuse(format!(
                "bytes {:?} are not within a send set of {}",
                route.bytes,
                buffer.len()
            )));
        }
        super::check_stream(buffer, stream)?;
        // SAFETY: the send keeps its buffer while it is being posted, and until every part has ended.
        let (bytes, caller) = (unsafe { buffer.uncounted_view(route.bytes.clone()) }, Some(origin.port));
        self.check_rank(rank)?;
        let mut prepared = Prepared::default();
        let exposed = self.expose(&bytes, rank, &mut prepared)?;

        let core = &mut **self;
        let pushed = prepared.staging.as_ref().filter(|_| exposed.serving == Serving::WithOffer);
        let copy = pushed.map(|staged| staging_copy(&bytes, staged));
        let (to, tag, staged) = (route.to, route.tag, prepared.staging.map(Box::new));
        let key =
            core.parts.insert(SendPart { send, to, tag, bytes, exposed, staged, stage: Stage::Packing });
        core.sends[send].unfinished += 1;
        core.peer(rank).unpublished += 1;
        match copy {
            // SAFETY: the part keeps both buffers, and is not completed while it is packing.
            Some(copy) => unsafe {
                core.device_work.copy_then(
                    caller,
                    stream,
                    copy,
                    Residence::KernelReadable,
                    Step::Publish(key),
                )
            },
            None if core.device_work.is_caught_up(stream) => core.publish(key),
            None => core.device_work.then(caller, stream, Step::Publish(key)),
        }
        Ok(())
    }

    /// Has the transport to `rank` make the bytes readable, and gives it whatever it asks for.
    #[inline(always)]
    fn expose(&mut self, bytes: &Buffer, rank: Rank, prepared: &mut Prepared) -> Result<Exposed> {
        let mut id = self.transports.chosen_provider(rank);
        loop {
            let core = &mut **self;
            if let Some(error) = core.peer_error(rank) {
                return Err(error.clone());
            }
            bytes.permit(Access::Read)?;
            if bytes.is_empty() {
                return Ok(Exposed {
                    source: Descriptor::new(id, 0, [0; 2]),
                    serving: Serving::Never,
                    hold: None,
                });
            }
            let provider = core.transports.provider(id).ok_or_else(unknown_transport)?;
            let attempt = provider.expose(&mut core.services, bytes, rank, prepared);
            core.take_events();
            match attempt? {
                Attempt::Ready(exposed) => return Ok(exposed),
                Attempt::Stage => {
                    prepared.staging = Some(self.allocate_staging(bytes.device(), bytes.len())?)
                }
                Attempt::Prepare(work) => prepared.result = Some(self.unlocked(work)),
                Attempt::Unsuited if id != self.transports.last_resort() => {
                    id = self.transports.last_resort()
                }
                Attempt::Unsuited | Attempt::Later => return Err(unknown_transport()),
            }
        }
    }
}

impl Core {
    pub fn publish(&mut self, key: PartKey) {
        let Some(part) = self.parts.get_mut(key) else { return };
        debug_assert_eq!(part.stage, Stage::Packing);
        let peer = self.peers.of(part.to.rank);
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
            len: part.bytes.len(),
            source: part.exposed.source.clone(),
        });
        if part.exposed.serving == Serving::WithOffer {
            self.give_to_transport(key, 0);
        }
    }

    /// The receiver's get has begun, so this is the moment at which the source is read.
    pub fn handle_request(&mut self, rank: Rank, key: PartKey, get: u64) {
        let Some(part) = self.parts.get_mut(key) else { return };
        if part.to.rank != rank
            || part.stage != Stage::Published
            || part.exposed.serving != Serving::OnRequest
        {
            return;
        }
        part.stage = Stage::Staging;
        self.peers.of(rank).requests.push_back((key, get));
        match part.staged.as_ref().zip(self.staging.get(&part.bytes.device().ordinal())) {
            // SAFETY: the part keeps both buffers, and is not completed while it is staging.
            Some((staged, area)) => unsafe {
                self.device_work.copy_then(
                    None,
                    &area.stream,
                    staging_copy(&part.bytes, staged),
                    Residence::KernelReadable,
                    Step::Serve(key),
                )
            },
            None => self.serve(key),
        }
    }

    /// A requested part is where its transport can take it from.
    pub fn serve(&mut self, key: PartKey) {
        let Some(part) = self.parts.get_mut(key) else { return };
        debug_assert_eq!(part.stage, Stage::Staging);
        part.stage = Stage::Ready;
        let rank = part.to.rank;
        if let Some(loss) = &self.peer(rank).loss {
            let cancelled = Outcome::Cancelled(loss.error.clone());
            return self.finish_part(key, cancelled);
        }
        while let Some(&(next, get)) = self.peer(rank).requests.front()
            && let Some(part) = self.parts.get_mut(next).filter(|part| part.stage == Stage::Ready)
        {
            part.stage = Stage::Served;
            self.peer(rank).requests.pop_front();
            self.give_to_transport(next, get);
        }
    }

    #[inline(never)]
    fn give_to_transport(&mut self, key: PartKey, get: u64) {
        let part = &mut self.parts[key];
        // A pushed copy is not needed once it has been sent, however late the receiver's get comes.
        let pushed = part.staged.take_if(|_| part.exposed.serving == Serving::WithOffer);
        let source = part.staged.as_deref().unwrap_or(&part.bytes);
        let bytes = pushed.map_or_else(|| source.view(0..source.len()), |copy| *copy);
        let serve = Serve { to: part.to.rank, part: to_wire(key), get, bytes };
        if let Some(provider) = self.transports.provider(part.exposed.source.provider) {
            provider.serve(&mut self.services, serve);
        }
        self.take_events();
    }

    /// Only a part's receiver can end it, and only while this rank's device and wire owe it nothing.
    pub fn handle_ack(&mut self, rank: Rank, key: PartKey, read: bool) {
        let awaits_it =
            |part: &SendPart| part.to.rank == rank && matches!(part.stage, Stage::Published | Stage::Served);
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
            self.count_part_done(send, outcome);
        }
    }

    /// Counts one part off. The first that did not succeed decides the send's outcome.
    pub fn count_part_done(&mut self, key: SendKey, outcome: Outcome) {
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
