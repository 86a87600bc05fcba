//! The edges that leave the PE. Only these have operations in the endpoint.
//!
//! **Sending.** A boundary chare's send set has three owners in turn. The chare owns it while nobody may
//! read it. `claim_send_set` takes it before the kernel that packs it is enqueued. `send` gives it to the
//! endpoint, which offers each message to its reader once that kernel has finished. When all have read
//! theirs, `Notice::Sent` returns it, and is the chare's source completion. So under a policy with a gate,
//! a set that is still being read cannot be claimed, and so cannot be packed, even if the chare's own
//! count of completions were wrong.
//!
//! **Receiving.** An offer waits in its edge's [`Receiver`] until the chare asks for that iteration. `get`
//! then lends the receiver's ghost buffer to the endpoint. `Notice::Ordered` says that the update may be
//! enqueued behind the get, and `Notice::Got` returns the buffer. The chare may want its next get before
//! that; the receiver remembers it.

use device_buffer::{Buffer, Notice, Offer, Port, Route, SendSet, Stream};
use halo_pattern::{BlockId, Direction, Directions, Edge, Table};

use crate::config::{Decomposition, Gate, Iteration};
use crate::kernels::{Kernels, PooledHalos};
use crate::{Failure, Result};

/// A chare, one of its directions and a message, in the 64 bits of a tag or a token.
///
/// An offer's tag names its reader by id, which both ends know. An operation's token names it by slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Label {
    chare: u32,
    direction: Direction,
    message: Iteration,
}

impl Label {
    const DIRECTION_BITS: u32 = Direction::COUNT.next_power_of_two().ilog2();

    fn bits(self) -> u64 {
        (u64::from(self.chare) << Self::DIRECTION_BITS | self.direction.index() as u64) << 32
            | u64::from(self.message)
    }

    /// The bits of the same label for another message.
    fn with_message(bits: u64, message: Iteration) -> u64 {
        bits & !u64::from(Iteration::MAX) | u64::from(message)
    }

    fn from_bits(bits: u64) -> Result<Self> {
        let direction = Direction::from_index((bits >> 32) as usize % (1 << Self::DIRECTION_BITS));
        let direction = direction.ok_or_else(|| Failure::internal("a tag names no direction"))?;
        Ok(Self {
            chare: (bits >> (32 + Self::DIRECTION_BITS)) as u32,
            direction,
            message: bits as Iteration,
        })
    }
}

/// What a notice means to a chare.
pub(super) enum EdgeEvent {
    /// The neighbour in this direction has offered a message.
    Published(Iteration, Direction),
    /// The get from this direction is ordered before the chare's next update.
    GetOrdered(Direction),
    /// The source completion of its messages in these directions.
    SourceCompleted(Iteration, Directions),
    /// A get that had to wait for its ghost buffer can start.
    MayGet(Iteration, Direction),
}

/// The receiving end of one edge.
struct Receiver {
    /// Away while a get is in flight.
    ghost: Option<Buffer>,
    offers: Vec<Offer>,
    /// The message to get as soon as the buffer is back.
    wanted: Option<Iteration>,
}

struct BoundaryChare {
    /// The send sets that the chare owns now.
    sets: Vec<Option<SendSet>>,
    /// The set that has been claimed for the newest message, and is not yet sent.
    claimed: Option<SendSet>,
    /// The directions of other PEs that it sends to, and a route for each.
    sends: Directions,
    routes: Vec<Route>,
    /// Those that it receives from, and a receiver for each.
    receives: Directions,
    receivers: Vec<Receiver>,
    /// Kernels use the whole ghost set, so it must not return to the pool even if no receiver holds a part.
    _ghosts: Buffer,
}

impl BoundaryChare {
    fn receiver(&mut self, from: Direction) -> &mut Receiver {
        debug_assert!(self.receives.contains(from));
        &mut self.receivers[self.receives.count_before(from)]
    }
}

pub(super) struct RemoteEdges {
    gate: Gate,
    /// Both by slot. The ids are sorted.
    ids: Vec<BlockId>,
    chares: Vec<BoundaryChare>,
    /// The sends and gets that have not completed.
    outstanding: usize,
}

impl RemoteEdges {
    /// Each chare's first send set is claimed, for the kernel that packs messages 0.
    pub fn new(
        table: &Table,
        decomposition: &Decomposition,
        gate: Gate,
        kernels: &Kernels,
        halos: Vec<PooledHalos>,
    ) -> Result<Self> {
        let boundary_chare = |(slot, PooledHalos { sets, mut ghosts }): (usize, _)| {
            let around = table.neighbours()[slot];
            let (sends, receives) =
                (around.sends.without(around.local), around.receives.without(around.local));
            let route = |Edge { receiver, direction, .. }| {
                let tag = Label { chare: receiver.0, direction: direction.opposite(), message: 0 }.bits();
                Route::new(kernels.message_bytes(slot, direction), decomposition.pe_of(receiver), tag)
            };
            let edges =
                sends.iter().filter_map(|direction| table.pattern().edge(table.blocks()[slot], direction));
            let (mut routes, mut receivers) =
                (Vec::with_capacity(sends.len() as usize), Vec::with_capacity(receives.len() as usize));
            routes.extend(edges.map(route));
            let mut taken = 0;
            for bytes in receives.iter().map(|from| kernels.message_bytes(slot, from)) {
                ghosts.split_to(bytes.start - std::mem::replace(&mut taken, bytes.end))?;
                // Two offers are the most that wait under a policy with a gate.
                receivers.push(Receiver {
                    ghost: Some(ghosts.split_to(bytes.len())?),
                    offers: Vec::with_capacity(2),
                    wanted: None,
                });
            }
            let sets = sets.into_iter().map(SendSet::new).map(Some).collect();
            Ok(BoundaryChare { sets, claimed: None, sends, routes, receives, receivers, _ghosts: ghosts })
        };
        let chares = halos.into_iter().enumerate().map(boundary_chare).collect::<Result<_>>()?;
        let mut edges = Self { gate, ids: table.boundary().to_vec(), chares, outstanding: 0 };
        (0..edges.ids.len() as u32).try_for_each(|slot| edges.claim_send_set(slot, 0))?;
        Ok(edges)
    }

    pub fn is_drained(&self) -> bool {
        self.outstanding == 0
    }

    /// Takes the set that a message will be packed into. Call it before that kernel is enqueued.
    pub fn claim_send_set(&mut self, slot: u32, message: Iteration) -> Result<()> {
        let chare = &mut self.chares[slot as usize];
        if chare.routes.is_empty() {
            return Ok(());
        }
        debug_assert!(chare.claimed.is_none(), "a message was packed and never sent");
        let owned = &mut chare.sets[self.gate.set_of(message)];
        let set = match self.gate.guards() {
            true => owned.take(),
            // SAFETY: this is the deliberate race. The `unguarded` and `double` policies exist to repack
            // while a neighbour may read, and the checks report what comes of it. With several host
            // threads that is a data race, which Rust leaves undefined. It is confined to these policies,
            // and to cells that kernels reach by raw pointers and never use as an address or a length.
            false => owned.as_ref().map(|set| SendSet::new(unsafe { set.buffer().alias() })),
        };
        chare.claimed = Some(
            set.ok_or_else(|| Failure::internal("a send set was to be packed while it was being read"))?,
        );
        Ok(())
    }

    /// Publishes the claimed set, which the work on `stream` packs.
    pub fn send(&mut self, port: &mut Port, slot: u32, message: Iteration, stream: &Stream) -> Result<()> {
        let chare = &mut self.chares[slot as usize];
        if chare.routes.is_empty() {
            return Ok(());
        }
        let set =
            chare.claimed.take().ok_or_else(|| Failure::internal("a send set was packed without a claim"))?;
        chare.routes.iter_mut().for_each(|route| route.tag = Label::with_message(route.tag, message));
        // One token serves all its directions.
        port.send_set(
            set,
            &chare.routes,
            stream,
            Label { chare: slot, direction: Direction::LEFT, message }.bits(),
        );
        self.outstanding += 1;
        Ok(())
    }

    /// Gets a message that has been offered, on `stream`.
    pub fn get(
        &mut self,
        port: &mut Port,
        slot: u32,
        from: Direction,
        message: Iteration,
        stream: &Stream,
    ) -> Result<()> {
        let receiving = self.chares[slot as usize].receiver(from);
        let Some(ghost) = receiving.ghost.take() else {
            debug_assert!(receiving.wanted.is_none());
            receiving.wanted = Some(message);
            return Ok(());
        };
        let offered = receiving.offers.iter().position(|offer| offer.tag() as Iteration == message);
        let offer =
            receiving.offers.swap_remove(offered.ok_or_else(|| Failure::internal("a get has no offer"))?);
        port.get(offer, ghost, stream, Label { chare: slot, direction: from, message }.bits());
        self.outstanding += 1;
        Ok(())
    }

    /// The slot that a notice concerns, and what has happened to it.
    pub fn interpret(&mut self, notice: Notice) -> Result<Option<(u32, EdgeEvent)>> {
        Ok(match notice {
            Notice::Offer(offer) => {
                let Label { chare, direction, message } = Label::from_bits(offer.tag())?;
                let slot = self
                    .ids
                    .binary_search(&BlockId(chare))
                    .map_err(|_| Failure::internal("an offer went astray"))?;
                self.chares[slot].receiver(direction).offers.push(offer);
                Some((slot as u32, EdgeEvent::Published(message, direction)))
            }
            Notice::Ordered { token } => {
                let Label { chare: slot, direction, .. } = Label::from_bits(token)?;
                Some((slot, EdgeEvent::GetOrdered(direction)))
            }
            Notice::Got { token, buffer, outcome } => {
                outcome.into_result()?;
                self.outstanding -= 1;
                let Label { chare: slot, direction, .. } = Label::from_bits(token)?;
                let receiving = self.chares[slot as usize].receiver(direction);
                receiving.ghost = Some(buffer);
                receiving.wanted.take().map(|message| (slot, EdgeEvent::MayGet(message, direction)))
            }
            Notice::Sent { token, set, outcome } => {
                outcome.into_result()?;
                self.outstanding -= 1;
                let Label { chare: slot, message, .. } = Label::from_bits(token)?;
                let chare = &mut self.chares[slot as usize];
                // With no gate, the chare kept the set, and this is its alias.
                chare.sets[self.gate.set_of(message)].get_or_insert(set);
                Some((slot, EdgeEvent::SourceCompleted(message, chare.sends)))
            }
            Notice::Lost(error) => return Err(error.into()),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_holds_any_chare_direction_and_message() {
        for direction in Directions::ALL.iter() {
            let label = Label { chare: (1 << 22) - 1, direction, message: Iteration::MAX };
            assert_eq!(Label::from_bits(label.bits()), Ok(label));
        }
    }
}
