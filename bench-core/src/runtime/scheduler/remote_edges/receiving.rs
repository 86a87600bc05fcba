//! From a bundle's offer to its get, and on to the chares that read it.
//!
//! A bundle's offer tells each of its readers that a message is published. They `ask` for it as they reach that
//! iteration, and say when their update has `consumed` it. [`Landing`] decides when the get may start.

use device_buffer::{Buffer, Offer, Port, Stream};
use halo_pattern::{Direction, Directions, Table};

use super::{EdgeEvent, Lists, split, tag, token};
use crate::config::Iteration;
use crate::kernels::halos::Incoming;
use crate::runtime::bundle::Landing;
use crate::{Failure, Result};

#[derive(Clone, Copy)]
struct Reader {
    slot: u32,
    from: Direction,
    /// Whether its request starts the get. If `--lag` delays any of a bundle's readers, only theirs do, so
    /// that the sender's memory is read late.
    leads: bool,
    waits: bool,
}

struct Receiver {
    /// Each is away while a get is in flight.
    slabs: [Option<Buffer>; 2],
    offers: Vec<Offer>,
    landing: Landing,
    is_off_rank: bool,
}

pub(in crate::runtime::scheduler) struct Receivers {
    receivers: Vec<Receiver>,
    /// The upper half of each receiver's tags, with its number; sorted.
    by_tag: Vec<(u32, u32)>,
    readers: Lists<Reader>,
    /// For each boundary chare, in the order of its directions: the receiver, and the chare's place in `readers`.
    of_chare: Lists<(u32, u32)>,
    /// Those directions.
    directions: Vec<Directions>,
    /// Whether readers must wait for a get to be observed, since they are on several streams.
    awaits_observation: bool,
    /// The receivers whose get may be able to start.
    startable: Vec<u32>,
    /// The gets that have not completed.
    outstanding: usize,
}

impl Receivers {
    /// Every chare is at iteration `first`.
    pub fn new(
        incoming: Vec<Incoming>,
        table: &Table,
        first: Iteration,
        awaits_observation: bool,
        lags: impl Fn(u32) -> bool,
        is_off_rank: impl Fn(u32) -> bool,
    ) -> Self {
        let of_bundle = |(number, bundle): (u32, &Incoming)| {
            let none_lags = !bundle.readers.iter().any(|&(slot, _)| lags(slot));
            let reader = |&(slot, from)| Reader { slot, from, leads: none_lags || lags(slot), waits: false };
            bundle.readers.iter().map(|end| (number, reader(end))).collect::<Vec<_>>()
        };
        let readers = Lists::new(incoming.len(), (0..).zip(&incoming).flat_map(of_bundle));
        let numbers = 0..incoming.len() as u32;
        let mut places: Vec<_> = numbers
            .flat_map(|number| readers.range(number).map(move |place| (number, place as u32)))
            .collect();
        places.sort_unstable_by_key(|&(_, place)| readers.items[place as usize].from);
        let by_slot =
            places.into_iter().map(|(number, place)| (readers.items[place as usize].slot, (number, place)));
        let mut by_tag: Vec<_> =
            incoming.iter().map(|bundle| split(tag(bundle.name, 0)).0).zip(0..).collect();
        by_tag.sort_unstable();
        let receiver = |bundle: Incoming| {
            let landing = Landing::new(bundle.readers.len() as u32, bundle.slabs.len(), first);
            let mut slabs = bundle.slabs.into_iter();
            Receiver {
                slabs: [slabs.next(), slabs.next()],
                landing,
                // Two offers are the most that wait under a policy with a gate.
                offers: Vec::with_capacity(2),
                is_off_rank: is_off_rank(bundle.sender),
            }
        };
        let boundary = &table.neighbours()[..table.boundary().len()];
        Self {
            receivers: incoming.into_iter().map(receiver).collect(),
            of_chare: Lists::new(boundary.len(), by_slot),
            directions: boundary.iter().map(|around| around.receives.without(around.local)).collect(),
            by_tag,
            readers,
            awaits_observation,
            startable: Vec::new(),
            outstanding: 0,
        }
    }

    pub fn is_drained(&self) -> bool {
        self.outstanding == 0
    }

    pub fn may_start_gets(&self) -> bool {
        !self.startable.is_empty()
    }

    #[inline]
    pub(super) fn on_offer(&mut self, offer: Offer, mut tell: impl FnMut(u32, EdgeEvent)) -> Result<()> {
        let (name, message) = split(offer.tag());
        let found = self.by_tag.binary_search_by_key(&name, |&(name, _)| name);
        let (_, number) = self.by_tag[found.map_err(|_| Failure::internal("an offer went astray"))?];
        self.receivers[number as usize].offers.push(offer);
        self.readers
            .of(number)
            .iter()
            .for_each(|reader| tell(reader.slot, EdgeEvent::Published(message, reader.from)));
        Ok(())
    }

    /// A chare wants its published messages from these directions. Returns those that are in place already.
    #[inline]
    pub fn ask(&mut self, slot: u32, directions: Directions, message: Iteration) -> Directions {
        let (own, mut in_place) = (self.of_chare.of(slot), Directions::NONE);
        for from in directions.iter() {
            let (number, place) = own[self.directions[slot as usize].count_before(from)];
            let (receiver, reader) =
                (&mut self.receivers[number as usize], &mut self.readers.items[place as usize]);
            if receiver.landing.is_in_place(message) {
                in_place = in_place | from.into();
                continue;
            }
            reader.waits = true;
            if reader.leads && receiver.landing.on_wanted(message) {
                self.startable.push(number);
            }
        }
        in_place
    }

    /// The chare's update has finished, or is ordered before any later get.
    #[inline]
    pub fn consumed(&mut self, slot: u32, message: Iteration) {
        for &(number, _) in self.of_chare.of(slot) {
            if self.receivers[number as usize].landing.on_consumed(message) {
                self.startable.push(number);
            }
        }
    }

    /// Posts each get that is wanted and has a free slab, on the stream of its first reader.
    /// `started` hears its message, whether it is from another rank, and its readers.
    pub fn start_gets<'s>(
        &mut self,
        port: &mut Port,
        stream_of: impl Fn(u32) -> &'s Stream,
        mut started: impl FnMut(Iteration, bool, &mut dyn Iterator<Item = (u32, Direction)>),
    ) -> Result<()> {
        for number in self.startable.drain(..) {
            let (receiver, readers) = (&mut self.receivers[number as usize], self.readers.of(number));
            let Some(message) = receiver.landing.next_get() else { continue };
            let Some(ghosts) = receiver.slabs[receiver.landing.slab_of(message)].take() else { continue };
            let offered = receiver.offers.iter().position(|offer| split(offer.tag()).1 == message);
            let offer =
                receiver.offers.swap_remove(offered.ok_or_else(|| Failure::internal("a get has no offer"))?);
            receiver.landing.on_get_started();
            started(
                message,
                receiver.is_off_rank,
                &mut readers.iter().map(|reader| (reader.slot, reader.from)),
            );
            port.get(offer, ghosts, stream_of(readers[0].slot), token(number, message));
            self.outstanding += 1;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn on_ordered(&mut self, token: u64, tell: impl FnMut(u32, EdgeEvent)) {
        if !self.awaits_observation {
            self.land(split(token).0, tell);
        }
    }

    #[inline]
    pub(super) fn on_got(&mut self, token: u64, ghosts: Buffer, tell: impl FnMut(u32, EdgeEvent)) {
        let (number, message) = split(token);
        let receiver = &mut self.receivers[number as usize];
        receiver.slabs[receiver.landing.slab_of(message)] = Some(ghosts);
        self.startable.extend(receiver.landing.next_get().map(|_| number));
        self.outstanding -= 1;
        if self.awaits_observation {
            self.land(number, tell);
        }
    }

    fn land(&mut self, number: u32, mut tell: impl FnMut(u32, EdgeEvent)) {
        self.receivers[number as usize].landing.on_landed();
        let own = self.readers.range(number);
        for reader in &mut self.readers.items[own] {
            if std::mem::take(&mut reader.waits) {
                tell(reader.slot, EdgeEvent::GetOrdered(reader.from));
            }
        }
    }
}
