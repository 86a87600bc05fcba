//! Ratios of times that were measured in turns.
//!
//! A sweep launches every case once before any runs twice. If the machine's speed drifts, two launches of one turn share
//! it, and their ratio is free of it. If it does not drift, pairing only halves the degrees of freedom. So a ratio gets
//! both intervals, each at half the risk, and is given the range that both allow.

use super::{DEFAULT_RISK, Estimate, MIN_REPETITIONS, Sample, Uncertain, median};

/// The same for all launches of one repetition of one sweep.
pub type Turn = u64;

/// A case's times, with the turn of each launch that had one.
#[derive(Debug)]
pub struct Timing {
    pub sample: Sample,
    /// The logarithms of the times that were not stalled, in the order of their turns.
    turns: Vec<(Turn, f64)>,
}

impl Timing {
    /// From the turn and the repetitions of each launch.
    pub fn of_launches(launches: Vec<(Option<Turn>, Vec<f64>)>) -> Option<Self> {
        let sample = Sample::of_launches(launches.iter().map(|(_, times)| times.clone()))?;
        let turns =
            launches.into_iter().filter_map(|(turn, mut times)| Some((turn?, median(&mut times)?.ln())));
        let mut turns = Vec::from_iter(turns.filter(|(_, time)| *time <= sample.stalled_above));
        turns.sort_by_key(|(turn, _)| *turn);
        // Two sweeps that were pasted into one file have each turn twice.
        let single = turns.chunk_by(|a, b| a.0 == b.0).filter(|same| same.len() == 1).map(|same| same[0]);
        Some(Self { sample, turns: single.collect() })
    }

    /// The ratio of the medians. If drift has moved that past what the turns allow, the median ratio within a turn.
    pub fn ratio(&self, base: &Self) -> f64 {
        let apart = self.sample.median.value / base.sample.median.value;
        let Some(mut ratios) = self.ratios_by_turn(base) else { return apart };
        let within_turn = median(&mut ratios).map_or(apart, f64::exp);
        let (low, high) = Uncertain::middle_of(&ratios).exp_interval(DEFAULT_RISK / 2.0, within_turn);
        if (low..=high).contains(&apart) { apart } else { within_turn }
    }

    /// That ratio, with an interval that misses the truth with chance `risk`.
    pub fn over_at(&self, base: &Self, risk: f64) -> Estimate {
        let Some(ratios) = self.ratios_by_turn(base) else { return self.sample.over_at(&base.sample, risk) };
        let (value, apart) = (self.ratio(base), self.sample.over_at(&base.sample, risk / 2.0));
        let (low, high) = Uncertain::middle_of(&ratios).exp_interval(risk / 2.0, value);
        let both = |apart: (f64, f64)| (apart.0.max(low).min(value), apart.1.min(high).max(value));
        Estimate { value, interval: apart.interval.map(both), ..apart }
    }

    /// The standard deviation of one launch's ratio to one of `base`, as a share of it.
    pub fn noise_over(&self, base: &Self) -> Option<f64> {
        let apart = self.sample.noise()?.hypot(base.sample.noise()?);
        let paired = |ratios: Vec<f64>| (Uncertain::middle_of(&ratios).variance * ratios.len() as f64).sqrt();
        Some(self.ratios_by_turn(base).map_or(apart, |ratios| apart.min(paired(ratios))))
    }

    /// The sorted logarithms of the ratios within a turn, if there are enough for an interval.
    fn ratios_by_turn(&self, base: &Self) -> Option<Vec<f64>> {
        let ratio = |&(turn, time): &(Turn, f64)| {
            let place = base.turns.binary_search_by_key(&turn, |(turn, _)| *turn).ok()?;
            Some(time - base.turns[place].1)
        };
        let mut ratios = Vec::from_iter(self.turns.iter().filter_map(ratio));
        ratios.sort_by(f64::total_cmp);
        (ratios.len() >= MIN_REPETITIONS).then_some(ratios)
    }
}
