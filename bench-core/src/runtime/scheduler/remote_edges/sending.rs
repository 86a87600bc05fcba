//! From the chares' packs to sends, and from a send's completion back to the chares.
//!
//! A [`Sender`] is a slab, in each send set, that some chares pack: its *writers*. The first of them to reach
//! a message `claim`s the slab, before its kernel is enqueued. When the last has `packed`, `send_packed` gives
//! the slab to the endpoint, which offers it once that kernel has finished. When it has been read, `Notice::Sent`
//! returns it, and is the source completion of every writer. So under a policy with a gate, a slab that is
//! still being read cannot be claimed, and so cannot be packed, even if a chare's own count of completions were wrong.

use device_buffer::{Address, Port, Route, SendSet, Stream};
use halo_pattern::Directions;

use super::{EdgeEvent, Lists, split, tag, token};
use crate::config::{Gate, Iteration};
use crate::kernels::halos::Outgoing;
use crate::runtime::bundle::Packing;
use crate::{Failure, Result};

struct Sender {
    /// Under a policy with a gate, each is away from its send until its source completion.
    sets: [Option<SendSet>; 2],
    routes: Vec<Route>,
    /// The first message that no writer has claimed.
    unclaimed: Iteration,
    packing: Packing,
}

pub(in crate::runtime::scheduler) struct Senders {
    gate: Gate,
    senders: Vec<Sender>,
    /// Each sender's writers, with the directions of their messages in it; and each boundary chare's senders.
    writers: Lists<(u32, Directions)>,
    of_chare: Lists<u32>,
    /// Those that may have a message ready to go.
    ready: Vec<u32>,
    /// The sends that have not completed.
    outstanding: usize,
}

impl Senders {
    /// Every chare has packed message `first`.
    pub fn new(
        outgoing: Vec<Outgoing>,
        boundary: usize,
        gate: Gate,
        first: Iteration,
        address_of: impl Fn(u32) -> Address,
    ) -> Self {
        let memberships = || {
            (0..)
                .zip(&outgoing)
                .flat_map(|(number, slab)| slab.writers.iter().map(move |&writer| (number, writer)))
        };
        let writers = Lists::new(outgoing.len(), memberships());
        let of_chare = Lists::new(boundary, memberships().map(|(number, (slot, _))| (slot, number)));
        let sender = |Outgoing { sets, parts, writers }| {
            let (mut sets, packing) =
                (sets.into_iter().map(SendSet::new), Packing::new(writers.len() as u32, first));
            let routes =
                parts.into_iter().map(|(bytes, pe, name)| Route::new(bytes, address_of(pe), tag(name, 0)));
            Sender {
                sets: [sets.next(), sets.next()],
                routes: routes.collect(),
                unclaimed: first + 1,
                packing,
            }
        };
        let senders = outgoing.into_iter().map(sender).collect();
        Self { gate, senders, writers, of_chare, ready: Vec::new(), outstanding: 0 }
    }

    pub fn is_drained(&self) -> bool {
        self.outstanding == 0
    }

    #[inline]
    pub fn may_send(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Call it before the kernel that packs this chare's message is enqueued.
    #[inline]
    pub fn claim(&mut self, slot: u32, message: Iteration) -> Result<()> {
        for &number in self.of_chare.of(slot) {
            let sender = &mut self.senders[number as usize];
            if message < sender.unclaimed {
                continue;
            }
            let is_free = sender.sets[self.gate.set_of(message)].is_some()
                && message < sender.packing.unsent() + self.gate.sets;
            if self.gate.guards() && !is_free {
                return Err(Failure::internal("a send set was to be packed while it was being read"));
            }
            sender.unclaimed = message + 1;
        }
        Ok(())
    }

    /// The kernel that packs this chare's message has finished, or is on the stream that its sends will wait for.
    #[inline]
    pub fn packed(&mut self, slot: u32, message: Iteration) {
        for &number in self.of_chare.of(slot) {
            if self.senders[number as usize].packing.on_packed(message) {
                self.ready.push(number);
            }
        }
    }

    /// Has the next `send_packed` look at this chare's slabs, which an earlier limit held back.
    pub fn reconsider(&mut self, slot: u32) {
        self.ready.extend(self.of_chare.of(slot));
    }

    /// Publishes each message before `limit` whose writers have all packed it, after the work on `stream`.
    #[inline]
    pub fn send_packed(&mut self, port: &mut Port, limit: Iteration, stream: &Stream) -> Result<()> {
        for number in self.ready.drain(..) {
            let sender = &mut self.senders[number as usize];
            while let Some(message) = sender.packing.take_packed(limit) {
                let owned = &mut sender.sets[self.gate.set_of(message)];
                let set = match self.gate.guards() {
                    true => owned.take(),
                    // SAFETY: this is the deliberate race. The `unguarded` and `double` policies exist to repack
                    // while a neighbour may read, and the checks report what comes of it. With several host
                    // threads that is a data race, which Rust leaves undefined. It is confined to these policies,
                    // and to cells that kernels reach by raw pointers and never use as an address or a length.
                    false => owned.as_ref().map(|set| SendSet::new(unsafe { set.buffer().alias() })),
                };
                let set = set.ok_or_else(|| Failure::internal("a send set was packed without a claim"))?;
                sender.routes.iter_mut().for_each(|route| route.tag = token(split(route.tag).0, message));
                port.send_set(set, &sender.routes, stream, token(number, message));
                self.outstanding += 1;
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn on_sent(&mut self, token: u64, set: SendSet, mut tell: impl FnMut(u32, EdgeEvent)) {
        let (number, message) = split(token);
        self.outstanding -= 1;
        // With no gate, the sender kept the set, and this is its alias.
        self.senders[number as usize].sets[self.gate.set_of(message)].get_or_insert(set);
        for &(slot, directions) in self.writers.of(number) {
            tell(slot, EdgeEvent::SourceCompleted(message, directions));
        }
    }
}
