//! `--trace`: all ranks in one timeline, in the Trace Event format that Perfetto opens.
//!
//! Times are the host's. A launch lasts from when its stream was free and it was enqueued, to when
//! its PE saw it complete. Each PE's clock starts as it leaves the same barrier.
//!
//! Only what was timed has a length. A pack, a get and a source completion are instants: the moments at which
//! the PE issued or learnt of them. The copying itself is part of a launch.
//!
//! There are two kinds of wait. A PE waits while it has nothing to do, which `wait_us` adds up. A chare waits
//! at the gate from when it has its ghosts until its last source completion, which `gate_waits` counts.

mod timeline;

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use device_buffer::{Event, Stream};
use serde::{Deserialize, Serialize};
use serde_json::json;
use timeline::Timeline;

use super::RankReport;
use crate::Result;
use crate::chare::Iteration;
use crate::engine::{Engine, Work};
use crate::face::{Face, Faces};
use crate::grid::ChareId;
use crate::harness::files::replace;
use crate::kernels::layout::{Finding, Run};
use crate::plan::Plan;
use crate::share::Share;

/// The whole job records this many marks, and then stops: about 20 MB of JSON.
const MAX_MARKS: usize = 100_000;
/// An arrow binds to the instant at its time, so two instants of one track must not coincide, even when rounded.
const STEP_SPACING_NS: u64 = 2;
/// What every trace begins with.
pub(super) const OPENING: &[u8] = br#"{"displayTimeUnit""#;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Mark {
    start_ns: u64,
    end_ns: u64,
    what: What,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum What {
    Launch { stream: u32, work: Work, chares: u32, iteration: Iteration },
    Step { step: Step, chare: ChareId, faces: u8, iteration: Iteration },
    Wait,
    GateWait { chare: ChareId },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Step {
    Pack,
    Get,
    Completion,
}

pub(crate) struct Tracer {
    ids: Vec<ChareId>,
    pub marks: Vec<Mark>,
    budget: usize,
    /// Launches that are not complete, by their place among the marks.
    running: Vec<(Event, usize)>,
    /// By slot: the mark of a chare that waits at the gate.
    gated: Vec<Option<usize>>,
    last_step_ns: u64,
}

impl Tracer {
    pub fn new(plan: &Plan, share: &Share) -> Self {
        let budget = budget_of_a_pe(plan);
        Self {
            ids: share.ids.clone(),
            marks: Vec::with_capacity(budget),
            budget,
            running: Vec::new(),
            gated: vec![None; share.ids.len()],
            last_step_ns: 0,
        }
    }

    pub fn has_room(&self) -> bool {
        self.marks.len() < self.budget
    }

    fn step(&mut self, now: Duration, step: Step, slot: u32, iteration: Iteration, faces: Faces) {
        if self.has_room() {
            let ns = (now.as_nanos() as u64).max(self.last_step_ns + STEP_SPACING_NS);
            self.last_step_ns = ns;
            let what = What::Step { step, chare: self.ids[slot as usize], faces: faces.0, iteration };
            self.marks.push(Mark { start_ns: ns, end_ns: ns, what });
        }
    }

    pub fn packed(&mut self, now: Duration, slots: Range<u32>, message: Iteration) {
        slots
            .take(self.budget - self.marks.len())
            .for_each(|slot| self.step(now, Step::Pack, slot, message, Faces::ALL));
    }

    pub fn getting(&mut self, now: Duration, slot: u32, message: Iteration, face: Face) {
        self.step(now, Step::Get, slot, message, face.into());
    }

    pub fn completed(&mut self, now: Duration, slot: u32, message: Iteration, faces: Faces) {
        self.step(now, Step::Completion, slot, message, faces);
        if let Some(mark) = self.gated[slot as usize] {
            self.marks[mark].end_ns = now.as_nanos() as u64;
        }
    }

    /// The PE had nothing to do for this span.
    pub fn waited(&mut self, span: Range<Duration>) {
        if self.has_room() {
            let [start_ns, end_ns] = [span.start, span.end].map(|time| time.as_nanos() as u64);
            self.marks.push(Mark { start_ns, end_ns, what: What::Wait });
        }
    }

    /// The chare has its ghosts, and may not pack yet. The wait lasts to the last source completion before its update.
    pub fn gated(&mut self, now: Duration, slot: u32) {
        if self.has_room() {
            self.gated[slot as usize] = Some(self.marks.len());
            let (start_ns, chare) = (now.as_nanos() as u64, self.ids[slot as usize]);
            self.marks.push(Mark { start_ns, end_ns: start_ns, what: What::GateWait { chare } });
        }
    }

    /// The chares of these runs are past the gate.
    pub fn updating(&mut self, runs: &[Run]) {
        runs.iter().flat_map(|run| run.slots()).for_each(|slot| self.gated[slot as usize] = None);
    }

    /// Marks one launch on each stream that the runs went to.
    pub fn submitted(&mut self, now: Duration, engine: &dyn Engine, work: Work, runs: &[Run]) -> Result<()> {
        let chares: Vec<_> = runs
            .iter()
            .flat_map(|run| run.slots().map(|slot| Run::one(slot, run.iteration, run.faces())))
            .collect();
        for launch in chares.chunk_by(|a, b| engine.stream(a.first, work).0 == engine.stream(b.first, work).0)
        {
            self.launched(
                now,
                engine.stream(launch[0].first, work),
                work,
                Run { count: launch.len() as u32, ..launch[0] },
            )?;
        }
        Ok(())
    }

    pub fn launched(
        &mut self,
        now: Duration,
        (number, stream): (u32, &Stream),
        work: Work,
        run: Run,
    ) -> Result<()> {
        if self.has_room() {
            self.running.push((stream.record()?, self.marks.len()));
            let what = What::Launch { stream: number, work, chares: run.count, iteration: run.iteration };
            let start_ns = now.as_nanos() as u64;
            self.marks.push(Mark { start_ns, end_ns: start_ns, what });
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

fn budget_of_a_pe(plan: &Plan) -> usize {
    MAX_MARKS.div_ceil(plan.placement.pes() as usize)
}

/// Returns whether the timeline was cut short.
pub(crate) fn write(path: &Path, plan: &Plan, ranks: &[RankReport], findings: &[Finding]) -> Result<bool> {
    let (mut timeline, mut cut_short) = (Timeline::new(plan), false);
    for (rank, report) in ranks.iter().enumerate() {
        for (pe, report) in report.pes.iter().enumerate() {
            timeline.add_pe(rank, pe, &report.trace);
            cut_short |= report.trace.len() >= budget_of_a_pe(plan);
        }
    }
    timeline.add_arrows();
    findings.iter().for_each(|finding| timeline.add_finding(finding));
    let events = timeline.events;
    replace(path, |file| {
        Ok(serde_json::to_writer(file, &json!({"displayTimeUnit": "ns", "traceEvents": events}))?)
    })?;
    Ok(cut_short)
}
