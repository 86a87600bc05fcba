//! Lays every PE's marks out as events of the Trace Event format, and joins each message's steps by arrows.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::{Mark, Step, What};
use crate::chare::Iteration;
use crate::face::Faces;
use crate::grid::ChareId;
use crate::kernels::layout::Finding;
use crate::plan::Plan;
use crate::verify::explain;

/// A place on the timeline.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Spot {
    rank: usize,
    track: u64,
    ns: u64,
}

/// One halo message, named by who sent it, through which face.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Message {
    sender: ChareId,
    face: u8,
    iteration: Iteration,
}

pub(super) struct Timeline<'plan> {
    plan: &'plan Plan,
    pub events: Vec<Value>,
    named_tracks: HashSet<(usize, u64)>,
    steps: HashMap<(Step, Message), Spot>,
    last_ns: u64,
}

fn microseconds(ns: u64) -> f64 {
    ns as f64 / 1e3
}

impl<'plan> Timeline<'plan> {
    pub fn new(plan: &'plan Plan) -> Self {
        Self { plan, events: Vec::new(), named_tracks: HashSet::new(), steps: HashMap::new(), last_ns: 0 }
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
        let spot =
            Spot { rank, track: pe as u64 + u64::from(self.plan.placement.pes_per_rank) * lane, ns: 0 };
        if self.named_tracks.insert((rank, spot.track)) {
            let title = stream.map_or(format!("PE {pe}"), |stream| format!("PE {pe} stream {stream}"));
            self.push(spot, "M", "thread_name", json!({"args": {"name": title}}));
            self.push(spot, "M", "process_name", json!({"args": {"name": format!("rank {rank}")}}));
        }
        spot
    }

    pub fn add_pe(&mut self, rank: usize, pe: usize, marks: &[Mark]) {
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
                What::Step { step, chare, faces, iteration } => {
                    let spot = Spot { ns: start_ns, ..self.track(rank, pe, None) };
                    self.add_step(spot, step, chare, Faces(faces), iteration);
                }
                What::Wait => {
                    let spot = Spot { ns: start_ns, ..self.track(rank, pe, None) };
                    self.push(spot, "X", "wait", json!({"dur": microseconds(end_ns - start_ns)}));
                }
                // The waits of a PE's chares overlap, which only asynchronous slices may.
                What::GateWait { chare } => {
                    let track = self.track(rank, pe, None);
                    let (id, args) = (self.events.len(), json!({"chare": self.plan.grid.name(chare)}));
                    let wait = json!({"cat": "gate", "id2": {"local": id}, "args": args});
                    for (ns, phase) in [(start_ns, "b"), (end_ns, "e")] {
                        self.push(Spot { ns, ..track }, phase, "wait for source completion", wait.clone());
                    }
                }
            }
        }
    }

    fn add_step(&mut self, spot: Spot, step: Step, chare: ChareId, faces: Faces, iteration: Iteration) {
        let name = ["pack", "get", "source completion"][step as usize];
        let args = json!({"chare": self.plan.grid.name(chare), "iteration": iteration});
        self.push(spot, "i", name, json!({"s": "t", "args": args}));
        for face in faces.iter() {
            let origin = match step {
                Step::Get => self.plan.grid.neighbour(chare, face).zip(Some(face.opposite())),
                Step::Pack | Step::Completion => Some((chare, face)),
            };
            let message = origin.map(|(sender, face)| Message { sender, face: face.0, iteration });
            self.steps.extend(message.map(|message| ((step, message), spot)));
        }
    }

    /// From each message's pack to its get, and on to its source completion.
    pub fn add_arrows(&mut self) {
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
    pub fn add_finding(&mut self, finding: &Finding) {
        let (sender, face) = (ChareId(finding.producer), finding.face as u8 ^ 1);
        let get =
            self.steps.get(&(Step::Get, Message { sender, face, iteration: finding.expected })).copied();
        let reader = self.plan.placement.owner(ChareId(finding.reader));
        let at_the_end = Spot { rank: reader.rank.index(), track: reader.port.into(), ns: self.last_ns };
        let args = json!({"what": explain(self.plan, finding), "placed": get.is_some()});
        self.push(get.unwrap_or(at_the_end), "i", "bad message", json!({"s": "p", "args": args}));
    }
}
