//! Every schedule of a few real chares and bundles in a row, over memory that holds only message numbers.
//!
//! `cargo test -p bench-core exhaustive -- --nocapture` prints the shortest races.

use std::collections::{HashMap, VecDeque};

use halo_pattern::{Direction, Directions};

use super::bundle::{Landing, Packing};
use super::chare::{Chare, Update};
use crate::Reuse;
use crate::config::{Gate, Iteration};

const ITERATIONS: Iteration = 4;
const SIDES: [Direction; 2] = [Direction::LEFT, Direction::RIGHT];

/// A message's reader, the side that it comes from, and its sender.
type Edge = (usize, Direction, usize);

struct Model {
    chares: usize,
    bundles: Vec<Vec<Edge>>,
    /// For each bundle, at its readers' end.
    slabs: usize,
    gate: Gate,
}

/// Something under way for a bundle's message, which may take any time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Stage {
    Offer,
    Get,
    Completion,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct State {
    chares: Vec<Chare>,
    ends: Vec<(Packing, Landing)>,
    /// By chare: each send set, each side's ghosts in each slab, and the sides that it has asked for and lacks.
    sets: Vec<[Option<Iteration>; 2]>,
    ghosts: Vec<[[Option<Iteration>; 2]; 2]>,
    awaited: Vec<Directions>,
    pending: Vec<(Stage, usize, Iteration)>,
}

/// A step in words, and the state after it; no state if the step consumed a wrong value.
type Move = (String, Option<State>);

impl Model {
    /// With bundles, the even chares are on one PE and the odd ones on another.
    fn new(chares: usize, ring: bool, one_way: bool, bundled: bool, gate: Gate) -> Self {
        let edge = |(reader, side): (usize, Direction)| {
            let sender = (reader + chares).wrapping_add_signed(side.steps()[0].into());
            ((ring || sender / chares == 1) && (!one_way || side == SIDES[0])).then_some((
                reader,
                side,
                sender % chares,
            ))
        };
        let mut edges: Vec<_> =
            (0..chares).flat_map(|reader| SIDES.map(|side| (reader, side))).filter_map(edge).collect();
        edges.sort_by_key(|&(_, _, sender)| sender % 2);
        let bundles = edges.chunk_by(|a, b| bundled && a.2 % 2 == b.2 % 2).map(Vec::from).collect();
        Self { chares, bundles, slabs: 1 + usize::from(bundled), gate }
    }

    /// Each edge, with its bundle.
    fn edges(&self) -> impl Iterator<Item = (usize, Edge)> {
        self.bundles
            .iter()
            .enumerate()
            .flat_map(|(bundle, edges)| edges.iter().map(move |&edge| (bundle, edge)))
    }

    fn start(&self) -> State {
        let chare = |chare| {
            let receives = self.edges().filter(|(_, edge)| edge.0 == chare).map(|(_, edge)| edge.1);
            let sends = self.edges().filter(|(_, edge)| edge.2 == chare).map(|(_, edge)| edge.1.opposite());
            Chare::new(receives.collect(), sends.collect(), 0)
        };
        let ends = |edges: &Vec<Edge>| {
            (Packing::new(edges.len() as u32, 0), Landing::new(edges.len() as u32, self.slabs, 0))
        };
        self.settled(State {
            chares: (0..self.chares).map(chare).collect(),
            ends: self.bundles.iter().map(ends).collect(),
            sets: vec![[Some(0), None]; self.chares],
            ghosts: vec![[[None; 2]; 2]; self.chares],
            awaited: vec![Directions::NONE; self.chares],
            pending: Vec::new(),
        })
    }

    /// Posts all that can be. Posting changes nothing but when an operation may run, so it needs no step of its own.
    fn settled(&self, mut state: State) -> State {
        for (chare, awaited) in state.chares.iter_mut().zip(&mut state.awaited) {
            *awaited = *awaited | chare.take_gets();
        }
        for (bundle, (reader, side, _)) in self.edges() {
            let (chare, landing) = (&mut state.chares[reader], &mut state.ends[bundle].1);
            if state.awaited[reader].contains(side) && landing.is_in_place(chare.iteration()) {
                state.awaited[reader] = state.awaited[reader].without(side.into());
                chare.on_gets_ordered(side.into());
            } else if state.awaited[reader].contains(side) {
                landing.on_wanted(chare.iteration());
            }
        }
        for (bundle, (packing, landing)) in state.ends.iter_mut().enumerate() {
            while let Some(message) = packing.take_packed(ITERATIONS) {
                state.pending.push((Stage::Offer, bundle, message));
            }
            if let Some(message) = landing.next_get() {
                landing.on_get_started();
                state.pending.push((Stage::Get, bundle, message));
            }
        }
        state.pending.sort_unstable();
        state
    }

    fn deliver(&self, mut state: State, index: usize) -> Move {
        let (stage, bundle, message) = state.pending.remove(index);
        let slab = state.ends[bundle].1.slab_of(message);
        let happen = |&(reader, side, sender): &Edge| match stage {
            Stage::Offer => {
                state.chares[reader].on_published(message, side);
                format!("chare {reader} hears of message {message} from its {side}")
            }
            Stage::Get => {
                let found = state.sets[sender][self.gate.set_of(message)];
                state.ghosts[reader][side.index()][slab] = found;
                format!(
                    "chare {reader} gets message {message} of chare {sender}, and finds {}",
                    found.unwrap()
                )
            }
            Stage::Completion => {
                state.chares[sender].on_source_completed(message, 1);
                format!("chare {sender} learns that its message {message} was read")
            }
        };
        let words: Vec<_> = self.bundles[bundle].iter().map(happen).collect();
        if stage == Stage::Get {
            state.ends[bundle].1.on_landed();
            // A gate deeper than the run never closes, so its completions would only multiply the states.
            state.pending.extend((self.gate.depth <= ITERATIONS).then_some((
                Stage::Completion,
                bundle,
                message,
            )));
        }
        (words.join("; "), Some(state))
    }

    fn update(&self, mut state: State, chare: usize) -> Option<Move> {
        let unfinished = state.chares[chare].iteration() < ITERATIONS;
        let Update::Start(iteration) = unfinished.then(|| state.chares[chare].try_update(self.gate))? else {
            return None;
        };
        let mut right = true;
        state.sets[chare][self.gate.set_of(iteration + 1)] = Some(iteration + 1);
        for (bundle, (reader, side, sender)) in self.edges() {
            let (packing, landing) = &mut state.ends[bundle];
            if reader == chare {
                right &= state.ghosts[chare][side.index()][landing.slab_of(iteration)] == Some(iteration);
                landing.on_consumed(iteration);
            }
            if sender == chare {
                packing.on_packed(iteration + 1);
            }
        }
        Some((
            format!("chare {chare} runs update {iteration} and packs message {}", iteration + 1),
            right.then_some(state),
        ))
    }

    fn moves(&self, state: &State) -> Vec<Move> {
        let deliveries = (0..state.pending.len()).map(|index| self.deliver(state.clone(), index));
        let moves = deliveries.chain((0..self.chares).filter_map(|chare| self.update(state.clone(), chare)));
        moves.map(|(words, next)| (words, next.map(|next| self.settled(next)))).collect()
    }

    /// The shortest schedule that consumes a wrong value, if there is one. Panics on a deadlock.
    fn shortest_race(&self) -> Option<Vec<String>> {
        let mut came_from = HashMap::from([(self.start(), None)]);
        let mut frontier = VecDeque::from([self.start()]);
        while let Some(state) = frontier.pop_front() {
            let moves = self.moves(&state);
            assert!(
                !moves.is_empty() || state.chares.iter().all(|chare| chare.iteration() == ITERATIONS),
                "deadlock"
            );
            for (words, next) in moves {
                let Some(next) = next else {
                    let back =
                        std::iter::successors(Some((state, words)), |(state, _)| came_from[state].clone());
                    return Some(
                        back.map(|(_, words)| words).collect::<Vec<_>>().into_iter().rev().collect(),
                    );
                };
                came_from.entry(next.clone()).or_insert_with(|| {
                    frontier.push_back(next);
                    Some((state.clone(), words))
                });
            }
        }
        None
    }
}

#[test]
fn exhaustive_search_finds_a_race_exactly_where_the_policy_is_unsafe() {
    let apart = [(2, false, false), (3, false, false), (2, true, false)];
    for (chares, ring, bundled) in
        apart.into_iter().chain([(3, false, true), (4, false, true), (2, true, true)])
    {
        for one_way in [false, true] {
            for reuse in [Reuse::Unguarded, Reuse::Double, Reuse::Callback, Reuse::CallbackDouble] {
                let race = Model::new(chares, ring, one_way, bundled, Gate::of(reuse)).shortest_race();
                // In a ring of two, each chare receives from the one that it sends to.
                let unsafe_here = reuse == Reuse::Unguarded || reuse == Reuse::Double && one_way && !ring;
                let case =
                    format!("{reuse:?}, {chares} chares, ring {ring}, one way {one_way}, bundles {bundled}");
                assert_eq!(race.is_some(), unsafe_here, "{case}: {race:#?}");
                println!(
                    "{case}: {}",
                    race.map_or("safe".into(), |steps| format!("RACE\n    {}", steps.join("\n    ")))
                );
            }
        }
    }
}
