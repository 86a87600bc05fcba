//! Uneven load, and what is done about it.

use halo_pattern::BlockId;

use super::{Iteration, Problem, Rounds};
use crate::{Balancer, RuntimeOptions};

/// Chares time their updates in one round of this many.
const LOAD_STRIDE: u32 = 4;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Balancing {
    /// `--imbalance`. Only the engines read it; the balancer must find the load by measuring.
    pub imbalance: u32,
    pub balancer: Balancer,
    /// The iterations of an *epoch*, which is the time between two balancings.
    pub every: Iteration,
    rounds: Rounds,
}

impl Balancing {
    pub(super) fn resolve(options: &RuntimeOptions, problem: &Problem) -> Self {
        Self {
            imbalance: options.imbalance(),
            balancer: options.balancer.unwrap_or_default(),
            every: options.balance_every(),
            rounds: problem.rounds(),
        }
    }

    pub fn is_on(&self) -> bool {
        self.balancer != Balancer::None
    }

    /// Whether any chare does its update more than once.
    pub fn repeats_updates(&self, problem: &Problem) -> bool {
        self.imbalance > 0 || problem.work > 1
    }

    /// How many times a chare does its update.
    pub fn updates_of(&self, problem: &Problem, chare: BlockId) -> u32 {
        let sum = |values: [u32; 3]| values[..problem.dimensions].iter().map(|&n| u64::from(n)).sum::<u64>();
        let grid = problem.grid();
        problem.work
            * (1 + (sum(grid.position(chare)) * u64::from(self.imbalance) / sum(grid.across())) as u32)
    }

    /// Whether there is a balancing before this round: the first that begins at or after each multiple of `every`.
    pub fn precedes(&self, round: u32) -> bool {
        let epoch = |round| self.rounds.iterations_before(round) / self.every;
        self.is_on() && (1..self.rounds.total()).contains(&round) && epoch(round) > epoch(round - 1)
    }

    /// The first later round that a balancing precedes, or else the end of the run.
    pub fn epoch_end(&self, round: u32) -> u32 {
        let next = (self.rounds.iterations_before(round) / self.every + 1).saturating_mul(self.every);
        let total = self.rounds.total();
        if self.is_on() && next < self.rounds.iterations_before(total) {
            self.rounds.round_of(next - 1) + 1
        } else {
            total
        }
    }

    /// Chares time their updates in each round that is a multiple of this, so in every epoch. 0 stands for none.
    pub fn load_stride(&self) -> u32 {
        if self.is_on() { (self.every / self.rounds.every()).clamp(1, LOAD_STRIDE) } else { 0 }
    }
}
