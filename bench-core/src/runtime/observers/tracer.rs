//! Records one PE's part of `--trace`, which `output/trace.rs` lays out.
//!
//! Only what was timed has a length. A pack, a get and a source completion are instants: the moments at which
//! the PE issued or learnt of them. The copying itself is part of a launch.
//!
//! There are two kinds of wait. A PE waits while it has nothing to do, which `wait_us` adds up. A chare waits
//! at the gate from when it has its ghosts until its last source completion, which `gate_waits` counts.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use device_buffer::Event;
use halo_pattern::{Direction, Table};
use serde::{Deserialize, Serialize};

use super::StreamOf;
use crate::Result;
use crate::config::Iteration;
use crate::kernels::SlotRange;
use crate::runtime::work::Work;

/// The whole job records this many marks, and then stops: about 20 MB of JSON.
const MAX_MARKS: usize = 100_000;
/// An arrow binds to the instant at its time, so two instants of one track must not coincide, even when rounded.
const STEP_SPACING_NS: u64 = 2;

/// The most marks that each of `pes` PEs records.
pub(crate) fn marks_per_pe(pes: u32) -> usize {
    MAX_MARKS.div_ceil(pes as usize)
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub start_ns: u64,
    pub end_ns: u64,
    pub what: What,
}

/// A chare is named by its block's id, and directions by their bits.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum What {
    Launch {
        stream: u32,
        work: Work,
        chares: u32,
        iteration: Iteration,
    },
    Step {
        step: Step,
        chare: u32,
        directions: u32,
        iteration: Iteration,
    },
    Wait,
    GateWait {
        chare: u32,
    },
    Balancing,
    /// A chare leaves for the PE with this number.
    Move {
        chare: u32,
        to: u32,
    },
}

/// The three steps in a message's life.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Step {
    Pack,
    Get,
    Completion,
}

pub(super) struct Tracer {
    table: Rc<Table>,
    marks: Vec<Mark>,
    budget: usize,
    /// Launches that are not complete, by their place among the marks.
    running: Vec<(Event, usize)>,
    /// By slot: the mark of a chare that waits at the gate.
    gated: Vec<Option<usize>>,
    last_step_ns: u64,
}

impl Tracer {
    pub fn new(table: Rc<Table>, pes: u32) -> Self {
        let (budget, gated) = (marks_per_pe(pes), vec![None; table.blocks().len()]);
        Self { table, marks: Vec::with_capacity(budget), budget, running: Vec::new(), gated, last_step_ns: 0 }
    }

    /// Takes over the marks of the tracer from before a migration.
    pub fn continue_from(&mut self, old: Self) {
        (self.marks, self.last_step_ns) = (old.marks, old.last_step_ns);
    }

    pub fn balanced(&mut self, span: Range<Duration>) {
        self.mark(span, What::Balancing);
    }

    pub fn chare_left(&mut self, now: Duration, chare: u32, to: u32) {
        self.mark(now..now, What::Move { chare, to });
    }

    pub fn into_marks(self) -> Vec<Mark> {
        self.marks
    }

    fn has_room(&self) -> bool {
        self.marks.len() < self.budget
    }

    /// Returns the mark's place, if there was room for it.
    fn mark(&mut self, span: Range<Duration>, what: What) -> Option<usize> {
        let [start_ns, end_ns] = [span.start, span.end].map(|time| time.as_nanos() as u64);
        self.has_room().then(|| {
            self.marks.push(Mark { start_ns, end_ns, what });
            self.marks.len() - 1
        })
    }

    /// `messages` are those of one chare.
    fn step(&mut self, now: Duration, step: Step, messages: SlotRange) {
        self.last_step_ns = (now.as_nanos() as u64).max(self.last_step_ns + STEP_SPACING_NS);
        let (at, chare) =
            (Duration::from_nanos(self.last_step_ns), self.table.blocks()[messages.first as usize].0);
        self.mark(
            at..at,
            What::Step { step, chare, directions: messages.directions, iteration: messages.iteration },
        );
    }

    /// Calls `visit` with the reader, its direction and the sender of each get within the PE, while there is room.
    fn each_local_get(&mut self, gets: SlotRange, visit: impl Fn(&mut Self, u32, Direction, u32)) {
        let table = self.table.clone();
        for slot in gets.slots().take(self.budget - self.marks.len()) {
            let directions = gets.directions() & table.neighbours()[slot as usize].receives;
            table.each_local_neighbour(slot, directions, |from, sender| visit(self, slot, from, sender));
        }
    }

    pub fn packed(&mut self, now: Duration, messages: SlotRange) {
        messages
            .singly()
            .take(self.budget - self.marks.len())
            .for_each(|one| self.step(now, Step::Pack, one));
    }

    pub fn remote_get_started(
        &mut self,
        now: Duration,
        message: Iteration,
        readers: &mut dyn Iterator<Item = (u32, Direction)>,
    ) {
        for (slot, from) in readers.take(self.budget - self.marks.len()) {
            self.step(now, Step::Get, SlotRange::one(slot, message, from.into()));
        }
    }

    pub fn source_completed(&mut self, now: Duration, messages: SlotRange) {
        self.step(now, Step::Completion, messages);
        if let Some(mark) = self.gated[messages.first as usize] {
            self.marks[mark].end_ns = now.as_nanos() as u64;
        }
    }

    pub fn local_sources_completed(&mut self, now: Duration, gets: SlotRange) {
        self.each_local_get(gets, |tracer, _, from, sender| {
            tracer.source_completed(now, SlotRange::one(sender, gets.iteration, from.opposite().into()))
        });
    }

    pub fn waited(&mut self, span: Range<Duration>) {
        self.mark(span, What::Wait);
    }

    /// The wait lasts to the last source completion before the chare's update.
    pub fn reached_gate(&mut self, now: Duration, slot: u32) {
        let chare = self.table.blocks()[slot as usize].0;
        self.gated[slot as usize] = self.mark(now..now, What::GateWait { chare });
    }

    pub fn passed_gate(&mut self, ranges: &[SlotRange]) {
        ranges.iter().flat_map(SlotRange::slots).for_each(|slot| self.gated[slot as usize] = None);
    }

    /// Marks one launch on each stream that the chares' work went to.
    pub fn launched(
        &mut self,
        now: Duration,
        work: Work,
        ranges: &[SlotRange],
        stream_of: StreamOf,
    ) -> Result<()> {
        if !self.has_room() {
            return Ok(());
        }
        for &gets in ranges.iter().filter(|_| work == Work::Get) {
            self.each_local_get(gets, |tracer, reader, from, _| {
                tracer.step(now, Step::Get, SlotRange::one(reader, gets.iteration, from.into()))
            });
        }
        let chares: Vec<_> = ranges.iter().flat_map(|range| range.singly()).collect();
        for launch in chares.chunk_by(|a, b| stream_of(a.first, work).0 == stream_of(b.first, work).0) {
            let (number, stream) = stream_of(launch[0].first, work);
            let what = What::Launch {
                stream: number,
                work,
                chares: launch.len() as u32,
                iteration: launch[0].iteration,
            };
            if let Some(mark) = self.mark(now..now, what) {
                self.running.push((stream.record()?, mark));
            }
        }
        Ok(())
    }

    pub fn poll(&mut self, now: Duration) -> Result<()> {
        let mut failure = Ok(());
        self.running.retain(|(event, mark)| {
            self.marks[*mark].end_ns = now.as_nanos() as u64;
            event.is_complete().map_err(|error| failure = Err(error)) == Ok(false)
        });
        Ok(failure?)
    }
}
