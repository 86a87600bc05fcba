//! Iterations and exchange rounds.
//!
//! A *round* is one exchange and the iterations that follow it: K of them with `--exchange-every K`.
//! Chares, schedulers, seals and slot ranges count rounds. Users count iterations of the rule, so flags,
//! times and output are converted here.

use super::{Iteration, Problem};

/// How a run's iterations fall into rounds, both counted from 0.
///
/// The warm-up and the timed iterations share no round, so that the clock starts at an exchange. Each of
/// the two ends in a short round if K does not divide it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rounds {
    every: u32,
    warmup_iterations: Iteration,
    timed_iterations: Iteration,
}

impl Problem {
    pub fn rounds(&self) -> Rounds {
        Rounds { every: self.rule.levels, warmup_iterations: self.warmup, timed_iterations: self.iterations }
    }
}

impl Rounds {
    /// K: the iterations of a full round.
    pub fn every(self) -> u32 {
        self.every
    }

    /// The rounds of the warm-up.
    pub fn warmup(self) -> u32 {
        self.warmup_iterations.div_ceil(self.every)
    }

    /// The rounds of the timed iterations.
    pub fn timed(self) -> u32 {
        self.timed_iterations.div_ceil(self.every)
    }

    pub fn total(self) -> u32 {
        self.warmup() + self.timed()
    }

    /// The iterations that are done when this round begins, which is also the number of its first one.
    /// Rounds after the last are full.
    pub fn iterations_before(self, round: u32) -> Iteration {
        let of_warmup = round.saturating_mul(self.every).min(self.warmup_iterations);
        let timed = round.saturating_sub(self.warmup()).saturating_mul(self.every).min(self.timed_iterations);
        (of_warmup + timed).saturating_add(round.saturating_sub(self.total()).saturating_mul(self.every))
    }

    /// The iterations in this round, from 1 to K.
    pub fn iterations_in(self, round: u32) -> u32 {
        match round < self.total() {
            true => self.iterations_before(round + 1) - self.iterations_before(round),
            false => self.every,
        }
    }

    /// The round in which this iteration is computed.
    pub fn round_of(self, iteration: Iteration) -> u32 {
        match iteration.checked_sub(self.warmup_iterations) {
            Some(timed) => self.warmup() + timed / self.every,
            None => iteration / self.every,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_are_the_warmup_and_the_timed_iterations_each_cut_into_lengths_of_k() {
        for (every, warmup_iterations, timed_iterations) in
            (1..=16).flat_map(|k| (0..20).flat_map(move |w| (1..20).map(move |t| (k, w, t))))
        {
            let rounds = Rounds { every, warmup_iterations, timed_iterations };
            let all: Vec<_> = (0..warmup_iterations + timed_iterations).collect();
            let (warmup, timed) = all.split_at(warmup_iterations as usize);
            let cut: Vec<_> = warmup.chunks(every as usize).chain(timed.chunks(every as usize)).collect();
            assert_eq!(rounds.total() as usize, cut.len(), "{rounds:?}");
            assert_eq!(rounds.iterations_before(rounds.warmup()), warmup_iterations, "{rounds:?}");
            assert_eq!(rounds.iterations_before(rounds.total()) as usize, all.len(), "{rounds:?}");
            for (round, iterations) in (0..).zip(cut) {
                assert_eq!(rounds.iterations_before(round), iterations[0], "{rounds:?}");
                assert_eq!(rounds.iterations_in(round) as usize, iterations.len(), "{rounds:?}");
                assert!(
                    iterations.iter().all(|&iteration| rounds.round_of(iteration) == round),
                    "{rounds:?}"
                );
            }
        }
    }
}
