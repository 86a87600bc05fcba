//! A PE's chares, and the events that pass between them. An arrival or a completion is one bit.

use std::time::Duration;

use super::lag::Laggards;
use super::wake::WakeSet;
use crate::chare::{Chare, Gate, Iteration, Update};
use crate::engine::Work;
use crate::face::{Face, Faces};
use crate::kernels::layout::Run;
use crate::options::EngineKind;
use crate::plan::Plan;
use crate::share::{Share, Wiring};

pub(super) struct Flock {
    chares: Vec<Chare>,
    wiring: Vec<Wiring>,
    pub boundary: u32,
    gate: Gate,
    laggards: Laggards,
    may_get: WakeSet,
    /// The interior, then the boundary.
    may_update: [WakeSet; 2],
    /// Under the batched engine, the interior runs at most one iteration ahead of the foremost
    /// boundary chare. That hides a sweep's worth of latency; more would split every launch in layers.
    interior_limit: Iteration,
    held_back: Vec<u32>,
    /// What the goal still needs.
    pub gets_left: u64,
    pub updates_left: u64,
}

impl Flock {
    pub fn new(plan: &Plan, share: &Share) -> Self {
        let count = share.ids.len();
        Self {
            chares: share.wiring.iter().map(|wiring| Chare::new(wiring.receives, wiring.sends)).collect(),
            wiring: share.wiring.clone(),
            boundary: share.boundary as u32,
            gate: plan.gate(),
            laggards: Laggards::new(plan, share),
            may_get: WakeSet::new(count),
            may_update: [WakeSet::new(count), WakeSet::new(share.boundary)],
            interior_limit: if share.boundary > 0 && plan.engine == EngineKind::Batched {
                1
            } else {
                Iteration::MAX
            },
            held_back: Vec::new(),
            gets_left: 0,
            updates_left: 0,
        }
    }

    pub fn len(&self) -> u32 {
        self.chares.len() as u32
    }

    /// Wakes every chare for this many more exchanges and updates.
    pub fn begin(&mut self, exchanges: u32, updates: u32) {
        self.gets_left =
            u64::from(exchanges) * self.wiring.iter().map(|wiring| wiring.receives.count()).sum::<u64>();
        self.updates_left = u64::from(updates) * u64::from(self.len());
        (0..self.len()).for_each(|slot| self.may_update[usize::from(slot < self.boundary)].insert(slot));
    }

    pub fn wants(&self, work: Work) -> bool {
        match work {
            Work::Get => !self.may_get.is_empty(),
            _ => !self.may_update[usize::from(work == Work::BoundaryUpdate)].is_empty(),
        }
    }

    /// Whether every chare of the boundary, or of the interior, has been woken to update.
    pub fn all_want(&self, work: Work) -> bool {
        let at_boundary = work == Work::BoundaryUpdate;
        self.may_update[usize::from(at_boundary)].len()
            == if at_boundary { self.boundary } else { self.len() - self.boundary }
    }

    pub fn free_laggards(&mut self, now: Duration) {
        while let Some(slot) = self.laggards.next_freed(now) {
            self.may_get.insert(slot);
        }
    }

    #[inline]
    pub fn on_published(&mut self, slot: u32, message: Iteration, face: Face) {
        if self.chares[slot as usize].on_published(message, face) {
            self.may_get.insert(slot);
        }
    }

    pub fn on_landed(&mut self, slot: u32, faces: Faces) {
        self.gets_left -= faces.count();
        if self.chares[slot as usize].on_landed(faces) {
            self.may_update[usize::from(slot < self.boundary)].insert(slot);
        }
    }

    pub fn on_read(&mut self, slot: u32, message: Iteration, faces: Faces) {
        if self.chares[slot as usize].on_read(message, faces) {
            self.may_update[usize::from(slot < self.boundary)].insert(slot);
        }
    }

    /// Tells the neighbours on this PE of a chare's message.
    #[inline]
    pub fn publish(&mut self, slot: u32, message: Iteration) {
        let wiring = self.wiring[slot as usize];
        wiring
            .sends
            .within(wiring.local)
            .each(|face| self.on_published(wiring.neighbours[face.index()], message, face.opposite()));
    }

    /// Each get of a run: its reader, the reader's face, and its sender.
    fn gets_of(wiring: &[Wiring], run: Run, mut visit: impl FnMut(u32, Face, u32)) {
        for (slot, wiring) in run.slots().zip(&wiring[run.first as usize..]) {
            run.faces()
                .within(wiring.receives)
                .within(wiring.local)
                .each(|face| visit(slot, face, wiring.neighbours[face.index()]));
        }
    }

    pub fn each_get(&self, run: Run, visit: impl FnMut(u32, Face, u32)) {
        Self::gets_of(&self.wiring, run, visit);
    }

    /// Gives the senders of finished gets their source completions.
    pub fn complete_sources(&mut self, run: Run) {
        Self::gets_of(&self.wiring, run, |_, face, sender| {
            if self.chares[sender as usize].on_read(run.iteration, face.opposite().into()) {
                self.may_update[usize::from(sender < self.boundary)].insert(sender);
            }
        });
    }

    /// Lists the gets that can start: those within the PE as runs, and the others one chare at a time.
    pub fn take_gets(&mut self, now: Duration, local: &mut Vec<Run>, remote: &mut Vec<Run>) {
        self.may_get.drain(u32::MAX, |slot| {
            let (chare, wiring) = (&mut self.chares[slot as usize], &self.wiring[slot as usize]);
            if !chare.has_gets() || self.laggards.holds(slot, now) {
                return;
            }
            let faces = chare.take_gets();
            let (near, far) = (faces.within(wiring.local), faces.without(wiring.local));
            if !far.is_empty() {
                remote.push(Run::one(slot, chare.iteration(), far));
            }
            if !near.is_empty() {
                // Naming the faces that it lacks too lets a chare at an edge share a run with the rest.
                Run::append(
                    local,
                    slot,
                    chare.iteration(),
                    near | Faces::ALL.without(wiring.receives.within(wiring.local)),
                );
                self.gets_left -= near.count();
                // The engine orders the update after these gets.
                if chare.on_landed(near) {
                    self.may_update[usize::from(slot < self.boundary)].insert(slot);
                }
            }
        });
    }

    /// Lists up to `most` updates before `limit` that can start, and names each chare that begins to wait at the gate.
    pub fn take_updates(
        &mut self,
        work: Work,
        limit: Iteration,
        most: u32,
        runs: &mut Vec<Run>,
        mut on_gated: impl FnMut(u32),
    ) {
        self.may_update[usize::from(work == Work::BoundaryUpdate)].drain(most, |slot| {
            let chare = &mut self.chares[slot as usize];
            if chare.iteration() >= limit {
                return;
            }
            if chare.iteration() >= self.interior_limit && work == Work::InteriorUpdate {
                return self.held_back.push(slot);
            }
            match chare.try_update(self.gate) {
                Update::Start(iteration) => {
                    Run::append(runs, slot, iteration, Faces::ALL);
                    self.updates_left -= 1;
                    self.laggards.on_update(slot);
                    if chare.has_gets() {
                        self.may_get.insert(slot);
                    }
                }
                Update::Gated => on_gated(slot),
                Update::Wait => {}
            }
        });
        let foremost =
            runs.iter().map(|run| run.iteration + 1).max().filter(|_| work == Work::BoundaryUpdate);
        if let Some(foremost) = foremost.filter(|&foremost| foremost >= self.interior_limit) {
            self.interior_limit = foremost + 1;
            self.held_back.drain(..).for_each(|slot| self.may_update[0].insert(slot));
        }
    }

    /// A chare that reads no ghosts has only its own last update to wait for.
    #[inline]
    pub fn after_update(&mut self, slot: u32) {
        if self.wiring[slot as usize].receives.is_empty() {
            self.on_landed(slot, Faces::NONE);
        }
    }
}
