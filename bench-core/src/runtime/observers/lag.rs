//! `--lag`: some chares start each iteration's gets late.

use std::collections::VecDeque;
use std::time::Duration;

use halo_pattern::Table;

use crate::config::Lag;
use crate::kernels::SlotRange;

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
    pub fn new(lag: &Lag, table: &Table) -> Self {
        let states =
            table.blocks().iter().map(|&id| if lag.applies_to(id) { State::Due } else { State::Punctual });
        Self {
            delay: lag.delay,
            states: if lag.delay.is_zero() { Vec::new() } else { states.collect() },
            timers: VecDeque::new(),
        }
    }

    /// Whether the chare must hold its gets back. If so, `next_undelayed` names it later.
    pub fn delays(&mut self, slot: u32, now: Duration) -> bool {
        let Some(state) = self.states.get_mut(slot as usize) else { return false };
        if *state == State::Due {
            *state = State::Waiting;
            self.timers.push_back((now + self.delay, slot));
        }
        *state == State::Waiting
    }

    pub fn next_undelayed(&mut self, now: Duration) -> Option<u32> {
        let &(_, slot) = self.timers.front().filter(|(due, _)| *due <= now)?;
        self.timers.pop_front();
        self.states[slot as usize] = State::Free;
        Some(slot)
    }

    pub fn on_updates(&mut self, ranges: &[SlotRange]) {
        for range in ranges {
            let states = self.states.iter_mut().skip(range.first as usize).take(range.count as usize);
            states.filter(|state| **state == State::Free).for_each(|state| *state = State::Due);
        }
    }
}
