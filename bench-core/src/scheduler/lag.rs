//! `--lag`: some chares start each iteration's gets late.

use std::collections::VecDeque;
use std::time::Duration;

use crate::plan::Plan;
use crate::share::Share;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Punctual,
    /// It will lag when it next has something to get.
    Due,
    Waiting,
    /// It has lagged in this iteration.
    Free,
}

pub(super) struct Laggards {
    delay: Duration,
    /// Empty when no chare lags.
    states: Vec<State>,
    timers: VecDeque<(Duration, u32)>,
}

impl Laggards {
    pub fn new(plan: &Plan, share: &Share) -> Self {
        let states = share.ids.iter().map(|&id| if plan.lags(id) { State::Due } else { State::Punctual });
        Self {
            delay: plan.lag,
            states: if plan.lag.is_zero() { Vec::new() } else { states.collect() },
            timers: VecDeque::new(),
        }
    }

    /// Whether the chare must hold its gets back. If so, `next_freed` names it later.
    pub fn holds(&mut self, slot: u32, now: Duration) -> bool {
        let Some(state) = self.states.get_mut(slot as usize) else { return false };
        if *state == State::Due {
            *state = State::Waiting;
            self.timers.push_back((now + self.delay, slot));
        }
        *state == State::Waiting
    }

    pub fn next_freed(&mut self, now: Duration) -> Option<u32> {
        let &(_, slot) = self.timers.front().filter(|(due, _)| *due <= now)?;
        self.timers.pop_front();
        self.states[slot as usize] = State::Free;
        Some(slot)
    }

    pub fn on_update(&mut self, slot: u32) {
        if let Some(state @ State::Free) = self.states.get_mut(slot as usize) {
            *state = State::Due;
        }
    }
}
