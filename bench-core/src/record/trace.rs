//! `--trace`: all ranks in one timeline, in the Trace Event format that Perfetto opens.
//!
//! Times are the host's. A launch lasts from when its stream was free and it was enqueued, to when
//! its PE saw it complete. Each PE's clock starts as it leaves the same barrier.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use device_buffer::{Event, Stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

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
use crate::verify::explain;

/// The whole job records this many marks, and then stops: about 20 MB of JSON.
const MAX_MARKS: usize = 100_000;
/// What every trace begins with.
pub(super) const OPENING: &[u8] = br#"{"displayTimeUnit""#;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Mark {
    start_ns: u64,
    end_ns: u64,
    iteration: Iteration,
    what: What,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum What {
    Launch { stream: u32, work: Work, chares: u32 },
    Step(Step, ChareId, u8),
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
    last_step_ns: u64,
}

impl Tracer {
    pub fn new(plan: &Plan, share: &Share) -> Self {
        let budget = MAX_MARKS.div_ceil(plan.placement.pes() as usize);
        Self {
            ids: share.ids.clone(),
            marks: Vec::with_capacity(budget),
            budget,
            running: Vec::new(),
            last_step_ns: 0,
        }
    }

    pub fn has_room(&self) -> bool {
        self.marks.len() < self.budget
    }

    fn step(&mut self, now: Duration, step: Step, slot: u32, iteration: Iteration, faces: Faces) {
        if self.has_room() {
            // An arrow binds to the slice under it, so slices must not coincide.
            let start_ns = (now.as_nanos() as u64).max(self.last_step_ns + 1);
            self.last_step_ns = start_ns + 10;
            let what = What::Step(step, self.ids[slot as usize], faces.0);
            self.marks.push(Mark { start_ns, end_ns: self.last_step_ns, iteration, what });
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
            let (start_ns, what) =
                (now.as_nanos() as u64, What::Launch { stream: number, work, chares: run.count });
            self.marks.push(Mark { start_ns, end_ns: start_ns, iteration: run.iteration, what });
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

/// A place on the timeline: the rank, the track and the time.
type Spot = (usize, u64, u64);

fn event((pid, tid, ns): Spot, phase: &str, name: &str, extra: Value) -> Value {
    let mut event = json!({"pid": pid, "tid": tid, "ts": ns as f64 / 1e3, "ph": phase, "name": name});
    event
        .as_object_mut()
        .into_iter()
        .zip(extra.as_object())
        .for_each(|(event, extra)| event.extend(extra.clone()));
    event
}

/// Returns whether the timeline was cut short.
pub(crate) fn write(path: &Path, plan: &Plan, ranks: &[RankReport], findings: &[Finding]) -> Result<bool> {
    let (mut events, mut tracks) = (Vec::new(), BTreeSet::new());
    // By the step, and the message's sender, face and iteration.
    let mut steps: HashMap<(Step, ChareId, u8, Iteration), Spot> = HashMap::new();
    let (mut last, mut cut_short) = (0, false);
    for (rank, (pe, report)) in ranks
        .iter()
        .enumerate()
        .flat_map(|(rank, report)| report.pes.iter().enumerate().map(move |pe| (rank, pe)))
    {
        let mut free_from = HashMap::new();
        cut_short |= report.trace.len() >= MAX_MARKS.div_ceil(plan.placement.pes() as usize);
        for &Mark { mut start_ns, end_ns, iteration, what } in &report.trace {
            let (stream, name, args) = match what {
                What::Launch { stream, work, chares } => {
                    start_ns = start_ns.max(free_from.insert(stream, end_ns).unwrap_or(0)).min(end_ns);
                    let name = ["gets", "boundary update", "update"][work as usize];
                    (Some(stream), name, json!({"chares": chares, "iteration": iteration}))
                }
                What::Step(step, chare, _) => (
                    None,
                    ["pack", "get", "source completion"][step as usize],
                    json!({"chare": plan.grid.name(chare), "iteration": iteration}),
                ),
            };
            let track = pe as u64
                + u64::from(plan.placement.pes_per_rank) * stream.map_or(0, |stream| u64::from(stream) + 1);
            let spot = (rank, track, start_ns);
            if tracks.insert((rank, track)) {
                let title = stream.map_or(format!("PE {pe}"), |stream| format!("PE {pe} stream {stream}"));
                events.push(event(spot, "M", "thread_name", json!({"args": {"name": title}})));
                events.push(event(
                    spot,
                    "M",
                    "process_name",
                    json!({"args": {"name": format!("rank {rank}")}}),
                ));
            }
            events.push(event(
                spot,
                "X",
                name,
                json!({"dur": (end_ns - start_ns) as f64 / 1e3, "args": args}),
            ));
            last = last.max(end_ns);
            let What::Step(step, chare, faces) = what else { continue };
            for face in Faces(faces).iter() {
                let message = if step == Step::Get {
                    plan.grid.neighbour(chare, face).zip(Some(face.opposite()))
                } else {
                    Some((chare, face))
                };
                steps.extend(
                    message.map(|(sender, face)| {
                        ((step, sender, face.0, iteration), (rank, track, start_ns + 1))
                    }),
                );
            }
        }
    }

    let mut gets: Vec<_> = steps.iter().filter(|(key, _)| key.0 == Step::Get).collect();
    gets.sort_by_key(|(_, spot)| **spot);
    for (id, (&(_, sender, face, iteration), &get)) in gets.into_iter().enumerate() {
        let [pack, completion] =
            [Step::Pack, Step::Completion].map(|step| steps.get(&(step, sender, face, iteration)).copied());
        for (arrow, (from, to)) in [pack.zip(Some(get)), Some(get).zip(completion)]
            .into_iter()
            .enumerate()
            .filter_map(|(n, ends)| Some((n, ends?)))
        {
            // Clocks differ a little between ranks, and an arrow cannot point back in time.
            if from.2 <= to.2 {
                let extra = json!({"cat": "halo", "id": 2 * id + arrow, "bp": "e"});
                events.extend([event(from, "s", "halo", extra.clone()), event(to, "f", "halo", extra)]);
            }
        }
    }
    for finding in findings {
        let get =
            steps.get(&(Step::Get, ChareId(finding.producer), finding.face as u8 ^ 1, finding.expected));
        let reader = plan.placement.owner(ChareId(finding.reader));
        let spot = get.copied().unwrap_or((reader.rank.index(), reader.port.into(), last));
        events.push(event(
            spot,
            "i",
            "bad message",
            json!({"s": "p", "args": {"what": explain(plan, finding), "placed": get.is_some()}}),
        ));
    }
    replace(path, |file| {
        Ok(serde_json::to_writer(file, &json!({"displayTimeUnit": "ns", "traceEvents": events}))?)
    })?;
    Ok(cut_short)
}
