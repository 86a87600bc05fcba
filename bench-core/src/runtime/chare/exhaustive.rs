//! Every schedule of a few real chares in a row, over memory that holds only message numbers.
//!
//! `cargo test -p bench-core exhaustive -- --nocapture` prints the shortest races.

use std::collections::{HashMap, VecDeque};

use halo_pattern::{Direction, Directions};

use super::{Chare, Update};
use crate::Reuse;
use crate::config::{Gate, Iteration};

const ITERATIONS: Iteration = 4;
const SIDES: [Direction; 2] = [Direction::LEFT, Direction::RIGHT];

#[derive(Clone, Copy)]
struct Model {
    chares: usize,
    ring: bool,
    one_way: bool,
    gate: Gate,
}

/// Something under way, which may take any time. The chare is the one that it happens to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Pending {
    Descriptor { chare: usize, side: Direction, message: Iteration },
    Get { chare: usize, side: Direction, message: Iteration },
    Completion { chare: usize, side: Direction, message: Iteration },
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct State {
    chares: Vec<Chare>,
    sets: Vec<[Option<Iteration>; 2]>,
    ghosts: Vec<[Option<Iteration>; 2]>,
    pending: Vec<Pending>,
}

/// A step in words, and the state after it; no state if the step consumed a wrong value.
type Move = (String, Option<State>);

impl Model {
    fn neighbour(&self, chare: usize, side: Direction) -> Option<usize> {
        let other = (chare + self.chares).wrapping_add_signed(side.steps()[0].into());
        (self.ring || other / self.chares == 1).then_some(other % self.chares)
    }

    fn sides(&self, chare: usize, one_way_side: Direction) -> Directions {
        let used = |side: &Direction| {
            self.neighbour(chare, *side).is_some() && (!self.one_way || *side == one_way_side)
        };
        SIDES.into_iter().filter(used).collect()
    }

    fn publish(&self, state: &mut State, sender: usize, message: Iteration) {
        state.sets[sender][self.gate.set_of(message)] = Some(message);
        for side in self.sides(sender, SIDES[1]).iter().filter(|_| message < ITERATIONS) {
            let chare = self.neighbour(sender, side).unwrap();
            state.pending.push(Pending::Descriptor { chare, side: side.opposite(), message });
        }
    }

    fn start(&self) -> State {
        let chares = (0..self.chares)
            .map(|c| Chare::new(self.sides(c, SIDES[0]), self.sides(c, SIDES[1]), 0))
            .collect();
        let empty = vec![[None; 2]; self.chares];
        let mut state = State { chares, sets: empty.clone(), ghosts: empty, pending: Vec::new() };
        (0..self.chares).for_each(|chare| self.publish(&mut state, chare, 0));
        state
    }

    fn deliver(&self, mut state: State, index: usize) -> Move {
        let words = match state.pending.remove(index) {
            Pending::Descriptor { chare, side, message } => {
                state.chares[chare].on_published(message, side);
                format!("chare {chare} hears of message {message} from its {side}")
            }
            Pending::Get { chare, side, message } => {
                let sender = self.neighbour(chare, side).unwrap();
                let found = state.sets[sender][self.gate.set_of(message)];
                state.ghosts[chare][side.index()] = found;
                state.chares[chare].on_gets_ordered(side.into());
                // A gate deeper than the run never closes, so its completions would only multiply the states.
                if self.gate.depth <= ITERATIONS {
                    state.pending.push(Pending::Completion { chare: sender, side: side.opposite(), message });
                }
                format!(
                    "chare {chare} gets message {message} of chare {sender}, and finds {}",
                    found.unwrap()
                )
            }
            Pending::Completion { chare, message, .. } => {
                state.chares[chare].on_source_completed(message, 1);
                format!("chare {chare} learns that its message {message} was read")
            }
        };
        (words, Some(state))
    }

    fn update(&self, mut state: State, chare: usize) -> Option<Move> {
        let unfinished = state.chares[chare].iteration() < ITERATIONS;
        let Update::Start(iteration) = unfinished.then(|| state.chares[chare].try_update(self.gate))? else {
            return None;
        };
        let right = self
            .sides(chare, SIDES[0])
            .iter()
            .all(|side| state.ghosts[chare][side.index()] == Some(iteration));
        self.publish(&mut state, chare, iteration + 1);
        Some((
            format!("chare {chare} runs update {iteration} and packs message {}", iteration + 1),
            right.then_some(state),
        ))
    }

    fn moves(&self, state: &State) -> Vec<Move> {
        let deliveries = (0..state.pending.len()).map(|index| self.deliver(state.clone(), index));
        let mut moves: Vec<_> =
            deliveries.chain((0..self.chares).filter_map(|c| self.update(state.clone(), c))).collect();
        for next in moves.iter_mut().filter_map(|(_, next)| next.as_mut()) {
            // Starting a get changes nothing but when it may run, so it needs no step of its own.
            for (chare, machine) in next.chares.iter_mut().enumerate() {
                let message = machine.iteration();
                next.pending.extend(machine.take_gets().iter().map(|side| Pending::Get {
                    chare,
                    side,
                    message,
                }));
            }
            next.pending.sort_unstable();
        }
        moves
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
    for (chares, ring) in [(2, false), (3, false), (2, true)] {
        for one_way in [false, true] {
            for reuse in [Reuse::Unguarded, Reuse::Double, Reuse::Callback, Reuse::CallbackDouble] {
                let race = Model { chares, ring, one_way, gate: Gate::of(reuse) }.shortest_race();
                // In a ring of two, each chare receives from the one that it sends to.
                let unsafe_here = reuse == Reuse::Unguarded || reuse == Reuse::Double && one_way && !ring;
                let case = format!("{reuse:?}, {chares} chares, ring {ring}, one way {one_way}");
                assert_eq!(race.is_some(), unsafe_here, "{case}: {race:#?}");
                println!(
                    "{case}: {}",
                    race.map_or("safe".into(), |steps| format!("RACE\n    {}", steps.join("\n    ")))
                );
            }
        }
    }
}
