//! A PE's chares, and the events that pass between them without the endpoint.
//!
//! An event that may let a chare act *wakes* it, by putting its slot in a set. The scheduler empties those
//! sets with `take_gets` and `take_updates`, so it never visits a chare to which nothing has happened.
//! A woken chare may still be unable to act; then a later event wakes it again.

use std::rc::Rc;

use halo_pattern::{Direction, Directions, Table};

use super::wake::WakeSet;
use crate::config::{Gate, Iteration};
use crate::kernels::SlotRange;
use crate::runtime::chare::{Chare, Update};
use crate::runtime::work::Work;

pub(super) struct LocalChares {
    chares: Vec<Chare>,
    table: Rc<Table>,
    boundary: u32,
    gate: Gate,
    may_get: WakeSet,
    /// The interior, then the boundary.
    may_update: [WakeSet; 2],
    /// Interior chares wait in `held_back` at this iteration, one past the foremost boundary chare's.
    /// That hides a sweep's worth of latency; more would put the chares at different iterations, and split the launches.
    interior_limit: Iteration,
    held_back: Vec<u32>,
    /// The chares that read no ghosts, in order.
    reading_nothing: Vec<u32>,
    /// What the goal still needs, over all chares. An exchange is over when all its gets are ordered.
    exchanges_left: u64,
    updates_left: u64,
}

impl LocalChares {
    pub fn new(table: Rc<Table>, gate: Gate, first: Iteration, keeps_interior_close: bool) -> Self {
        let (count, boundary) = (table.blocks().len(), table.boundary().len());
        Self {
            chares: table
                .neighbours()
                .iter()
                .map(|around| Chare::new(around.receives, around.sends, first))
                .collect(),
            reading_nothing: (0..count as u32)
                .filter(|&slot| table.neighbours()[slot as usize].receives.is_empty())
                .collect(),
            table,
            boundary: boundary as u32,
            gate,
            may_get: WakeSet::new(count),
            may_update: [WakeSet::new(count), WakeSet::new(boundary)],
            interior_limit: if boundary > 0 && keeps_interior_close { first + 1 } else { Iteration::MAX },
            held_back: Vec::new(),
            exchanges_left: 0,
            updates_left: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.chares.len()
    }

    /// This many chares, in the first slots, exchange with another PE.
    pub fn boundary(&self) -> u32 {
        self.boundary
    }

    pub fn is_drained(&self) -> bool {
        self.exchanges_left == 0 && self.updates_left == 0
    }

    /// Wakes every chare for this many more exchanges and updates.
    pub fn begin(&mut self, exchanges: u32, updates: u32) {
        let readers = self.len() - self.reading_nothing.len();
        self.exchanges_left = u64::from(exchanges) * readers as u64;
        self.updates_left = u64::from(updates) * self.len() as u64;
        (0..self.len() as u32).for_each(|slot| self.wake_to_update(slot));
    }

    pub fn wants(&self, work: Work) -> bool {
        match work {
            Work::Get => !self.may_get.is_empty(),
            _ => !self.may_update[usize::from(work == Work::BoundaryUpdate)].is_empty(),
        }
    }

    /// The lowest slot of the boundary, or of the interior, that has been woken to update.
    pub fn first_to_update(&self, work: Work) -> Option<u32> {
        self.may_update[usize::from(work == Work::BoundaryUpdate)].first()
    }

    /// Whether every chare of the boundary, or of the interior, has been woken to update.
    pub fn all_want(&self, work: Work) -> bool {
        let at_boundary = work == Work::BoundaryUpdate;
        self.may_update[usize::from(at_boundary)].len()
            == if at_boundary { self.boundary } else { self.len() as u32 - self.boundary }
    }

    pub fn wake_to_get(&mut self, slot: u32) {
        self.may_get.insert(slot);
    }

    fn wake_to_update(&mut self, slot: u32) {
        self.may_update[usize::from(slot < self.boundary)].insert(slot);
    }

    pub fn on_published(&mut self, slot: u32, message: Iteration, from: Direction) {
        if self.chares[slot as usize].on_published(message, from) {
            self.may_get.insert(slot);
        }
    }

    pub fn on_gets_ordered(&mut self, slot: u32, from: Directions) {
        if self.chares[slot as usize].on_gets_ordered(from) {
            self.exchanges_left -= 1;
            self.wake_to_update(slot);
        }
    }

    pub fn on_source_completed(&mut self, slot: u32, message: Iteration, count: u32) {
        if self.chares[slot as usize].on_source_completed(message, count) {
            self.wake_to_update(slot);
        }
    }

    /// Tells the neighbours on this PE of these chares' messages.
    pub fn publish(&mut self, messages: SlotRange) {
        let (table, chares, may_get) = (&*self.table, &mut self.chares[..], &mut self.may_get);
        for slot in messages.slots() {
            table.each_local_neighbour(slot, table.neighbours()[slot as usize].sends, |towards, reader| {
                if chares[reader as usize].on_published(messages.iteration, towards.opposite()) {
                    may_get.insert(reader);
                }
            });
        }
    }

    /// Gives the senders of finished gets their source completions.
    pub fn complete_sources(&mut self, gets: SlotRange) {
        let (table, chares) = (&*self.table, &mut self.chares[..]);
        for slot in gets.slots() {
            let directions = gets.directions() & table.neighbours()[slot as usize].receives;
            table.each_local_neighbour(slot, directions, |_, sender| {
                if chares[sender as usize].on_source_completed(gets.iteration, 1) {
                    self.may_update[usize::from(sender < self.boundary)].insert(sender);
                }
            });
        }
    }

    /// Lists the gets that can start: those within the PE as ranges, and the others one chare at a time.
    /// The caller must wake a chare again that it `delays`.
    pub fn take_gets(
        &mut self,
        local: &mut Vec<SlotRange>,
        remote: &mut Vec<SlotRange>,
        mut delays: impl FnMut(u32) -> bool,
    ) {
        let (neighbours, chares) = (self.table.neighbours(), &mut self.chares[..]);
        self.may_get.drain(u32::MAX, |slot| {
            let (chare, around) = (&mut chares[slot as usize], neighbours[slot as usize]);
            if !chare.has_gets() || delays(slot) {
                return;
            }
            let gets = chare.take_gets();
            let (local_gets, remote_gets) = (gets & around.local, gets.without(around.local));
            if !remote_gets.is_empty() {
                remote.push(SlotRange::one(slot, chare.iteration(), remote_gets));
            }
            if !local_gets.is_empty() {
                // A launch ignores directions with no local sender. Naming them too lets a chare at the
                // grid's edge share a range with the rest.
                let named = local_gets | Directions::ALL.without(around.receives & around.local);
                SlotRange::append(local, slot, chare.iteration(), named);
                // The engine orders the update after these gets.
                if chare.on_gets_ordered(local_gets) {
                    self.exchanges_left -= 1;
                    self.may_update[usize::from(slot < self.boundary)].insert(slot);
                }
            }
        });
    }

    /// Lists the updates before `limit` that can start in the slots before `end`, and names each chare that begins to wait at the gate.
    pub fn take_updates(
        &mut self,
        work: Work,
        limit: Iteration,
        end: u32,
        ranges: &mut Vec<SlotRange>,
        mut on_gated: impl FnMut(u32),
    ) {
        self.may_update[usize::from(work == Work::BoundaryUpdate)].drain(end, |slot| {
            let chare = &mut self.chares[slot as usize];
            if chare.iteration() >= limit {
                return;
            }
            if chare.iteration() >= self.interior_limit && work == Work::InteriorUpdate {
                return self.held_back.push(slot);
            }
            match chare.try_update(self.gate) {
                Update::Start(iteration) => {
                    SlotRange::append(ranges, slot, iteration, Directions::ALL);
                    self.updates_left -= 1;
                    if chare.has_gets() {
                        self.may_get.insert(slot);
                    }
                }
                Update::Gated => on_gated(slot),
                Update::Wait => {}
            }
        });
        let foremost = ranges.iter().map(|range| range.iteration + 1).max().unwrap_or(0);
        if work == Work::BoundaryUpdate && foremost >= self.interior_limit {
            self.interior_limit = foremost + 1;
            self.held_back.drain(..).for_each(|slot| self.may_update[0].insert(slot));
        }
    }

    /// A chare that reads no ghosts has only its own last update to wait for.
    pub fn after_updates(&mut self, updated: SlotRange) {
        let first = self.reading_nothing.partition_point(|&slot| slot < updated.first);
        for &slot in self.reading_nothing[first..].iter().take_while(|slot| updated.slots().contains(slot)) {
            self.may_update[usize::from(slot < self.boundary)].insert(slot);
        }
    }
}
