//! `--trace`: all ranks in one timeline, in the Trace Event format that Perfetto opens.
//!
//! Times are the host's. A launch lasts from when its stream was free and it was enqueued, to when
//! its PE saw it complete. Each PE's clock starts as it leaves the same barrier. Arrows join the steps
//! of each message.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use bench_schema::files::replace;
use halo_pattern::{BlockId, Direction, Directions};
use serde_json::{Value, json};

use super::reports::RankReport;
use super::verdict::explain;
use crate::Result;
use crate::config::{Decomposition, Iteration, Problem};
use crate::runtime::observers::tracer::{Mark, Step, What, marks_per_pe};
use crate::verify::LocatedFinding;

/// What every trace begins with.
pub(super) const OPENING: &[u8] = br#"{"displayTimeUnit""#;

/// Returns whether the timeline was cut short.
pub(super) fn write(
    path: &Path,
    problem: &Problem,
    decomposition: &Decomposition,
    ranks: &[RankReport],
    findings: &[LocatedFinding],
) -> Result<bool> {
    let (mut timeline, mut cut_short) = (Timeline::new(problem, decomposition), false);
    for (rank, report) in ranks.iter().enumerate() {
        for (pe, report) in report.pes.iter().enumerate() {
            timeline.add_pe(rank, pe, &report.trace);
            cut_short |= report.trace.len() >= marks_per_pe(decomposition.pes());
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

/// A place on the timeline.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Spot {
    rank: usize,
    track: u64,
    ns: u64,
}

/// One halo message, named by who sent it, in which direction.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Message {
    sender: BlockId,
    direction: Direction,
    iteration: Iteration,
}

struct Timeline<'run> {
    problem: &'run Problem,
    decomposition: &'run Decomposition,
    events: Vec<Value>,
    named_tracks: HashSet<(usize, u64)>,
    steps: HashMap<(Step, Message), Spot>,
    last_ns: u64,
}

fn microseconds(ns: u64) -> f64 {
    ns as f64 / 1e3
}

impl<'run> Timeline<'run> {
    fn new(problem: &'run Problem, decomposition: &'run Decomposition) -> Self {
        Self {
            problem,
            decomposition,
            events: Vec::new(),
            named_tracks: HashSet::new(),
            steps: HashMap::new(),
            last_ns: 0,
        }
    }

    /// `event` is an object with the keys that its phase needs besides.
    fn push(&mut self, spot: Spot, phase: &str, name: &str, mut event: Value) {
        (event["pid"], event["tid"]) = (spot.rank.into(), spot.track.into());
        (event["ts"], event["ph"], event["name"]) = (microseconds(spot.ns).into(), phase.into(), name.into());
        self.events.push(event);
    }

    /// The start of a PE's own track, or of one of its streams. A track is named when it is first used.
    fn track(&mut self, rank: usize, pe: usize, stream: Option<u32>) -> Spot {
        let lane = stream.map_or(0, |stream| u64::from(stream) + 1);
        let spot = Spot { rank, track: pe as u64 + u64::from(self.decomposition.pes_per_rank) * lane, ns: 0 };
        if self.named_tracks.insert((rank, spot.track)) {
            let title = stream.map_or(format!("PE {pe}"), |stream| format!("PE {pe} stream {stream}"));
            self.push(spot, "M", "thread_name", json!({"args": {"name": title}}));
            self.push(spot, "M", "process_name", json!({"args": {"name": format!("rank {rank}")}}));
        }
        spot
    }

    fn add_pe(&mut self, rank: usize, pe: usize, marks: &[Mark]) {
        let mut stream_free_from = HashMap::new();
        for &Mark { start_ns, end_ns, what } in marks {
            self.last_ns = self.last_ns.max(end_ns);
            match what {
                What::Launch { stream, work, chares, iteration } => {
                    let ns = start_ns.max(stream_free_from.insert(stream, end_ns).unwrap_or(0)).min(end_ns);
                    let spot = Spot { ns, ..self.track(rank, pe, Some(stream)) };
                    let name = ["gets", "boundary update", "update"][work as usize];
                    let args = json!({"chares": chares, "iteration": iteration});
                    self.push(spot, "X", name, json!({"dur": microseconds(end_ns - ns), "args": args}));
                }
                What::Step { step, chare, directions, iteration } => {
                    let spot = Spot { ns: start_ns, ..self.track(rank, pe, None) };
                    self.add_step(spot, step, BlockId(chare), Directions::from_bits(directions), iteration);
                }
                What::Wait => {
                    let spot = Spot { ns: start_ns, ..self.track(rank, pe, None) };
                    self.push(spot, "X", "wait", json!({"dur": microseconds(end_ns - start_ns)}));
                }
                What::Balancing => {
                    let spot = Spot { ns: start_ns, ..self.track(rank, pe, None) };
                    self.push(spot, "X", "balancing", json!({"dur": microseconds(end_ns - start_ns)}));
                }
                What::Move { chare, to } => {
                    let (spot, to) =
                        (Spot { ns: start_ns, ..self.track(rank, pe, None) }, self.decomposition.address(to));
                    let args = json!({"chare": self.problem.name_of(BlockId(chare)), "to rank": to.rank.0, "to PE": to.port});
                    self.push(spot, "i", "move", json!({"s": "t", "args": args}));
                }
                // The waits of a PE's chares overlap, which only asynchronous slices may.
                What::GateWait { chare } => {
                    let track = self.track(rank, pe, None);
                    let (id, args) =
                        (self.events.len(), json!({"chare": self.problem.name_of(BlockId(chare))}));
                    let wait = json!({"cat": "gate", "id2": {"local": id}, "args": args});
                    for (ns, phase) in [(start_ns, "b"), (end_ns, "e")] {
                        self.push(Spot { ns, ..track }, phase, "wait for source completion", wait.clone());
                    }
                }
            }
        }
    }

    fn add_step(
        &mut self,
        spot: Spot,
        step: Step,
        chare: BlockId,
        directions: Directions,
        iteration: Iteration,
    ) {
        let name = ["pack", "get", "source completion"][step as usize];
        let args = json!({"chare": self.problem.name_of(chare), "iteration": iteration});
        self.push(spot, "i", name, json!({"s": "t", "args": args}));
        for direction in directions.iter() {
            let origin = match step {
                Step::Get => self.problem.grid().neighbour(chare, direction).zip(Some(direction.opposite())),
                Step::Pack | Step::Completion => Some((chare, direction)),
            };
            let message = origin.map(|(sender, direction)| Message { sender, direction, iteration });
            self.steps.extend(message.map(|message| ((step, message), spot)));
        }
    }

    /// From each message's pack to its get, and on to its source completion.
    fn add_arrows(&mut self) {
        let gets = self.steps.iter().filter(|((step, _), _)| *step == Step::Get);
        let mut gets: Vec<_> = gets.map(|(&(_, message), &spot)| (spot, message)).collect();
        gets.sort_by_key(|(spot, _)| *spot);
        for (index, (get, message)) in gets.into_iter().enumerate() {
            let [pack, completion] =
                [Step::Pack, Step::Completion].map(|step| self.steps.get(&(step, message)).copied());
            for (leg, ends) in [pack.zip(Some(get)), Some(get).zip(completion)].into_iter().enumerate() {
                // Clocks differ a little between ranks, and an arrow cannot point back in time.
                let Some((from, to)) = ends.filter(|(from, to)| from.ns <= to.ns) else { continue };
                let arrow = json!({"cat": "halo", "id": 2 * index + leg, "bp": "e"});
                self.push(from, "s", "halo", arrow.clone());
                self.push(to, "f", "halo", arrow);
            }
        }
    }

    /// Marks a message that failed its check at its get, or at the end if that was not recorded.
    fn add_finding(&mut self, located @ LocatedFinding { finding, reader, .. }: &LocatedFinding) {
        let (sender, direction) = (BlockId(finding.sender), finding.direction().opposite());
        let get =
            self.steps.get(&(Step::Get, Message { sender, direction, iteration: finding.expected })).copied();
        let at_the_end = Spot { rank: reader.rank.index(), track: reader.port.into(), ns: self.last_ns };
        let args = json!({"what": explain(located, self.problem), "placed": get.is_some()});
        self.push(get.unwrap_or(at_the_end), "i", "bad message", json!({"s": "p", "args": args}));
    }
}
