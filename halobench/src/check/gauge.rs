//! From the repetitions of some like parts to one score for each.
//!
//! Noise multiplies a time, so all of this is done on logarithms. A reading's *slowness* is the logarithm of its time,
//! or of the inverse of its rate. A part's *score* is the median slowness of its readings.

use super::culprit::{Measure, Reason};
use super::spells::{self, Spell};
use crate::results::LogId;
use crate::stats::lower_median;

/// The standard deviation of normal noise over its median deviation, and the standard error of a median over a mean's.
const DEVIATION_PER_MEDIAN_DEVIATION: f64 = 1.4826;
pub const MEDIAN_ERROR: f64 = 1.2533;
/// Bad luck can slow most of fewer repetitions than this.
pub const MIN_CONCLUSIVE_REPETITIONS: usize = 8;

/// One measurement of one member of a class.
#[derive(Clone, Copy)]
pub struct Reading {
    pub member: usize,
    /// Its run and its repetition, in the order of time.
    pub moment: (LogId, u32),
    pub slowness: f64,
    /// The figure as it was measured, if it is of the kind that is shown.
    pub shown: Option<f64>,
}

/// All readings of one measure in one class.
pub struct Readings {
    pub measure: Measure,
    /// The standard deviation to expect between healthy parts of this kind.
    pub usual_noise: f64,
    /// What was added to each figure before its logarithm was taken.
    pub allowance: f64,
    /// Whether other work often slows a whole repetition, so that a member is scored by its better ones.
    pub is_often_disturbed: bool,
    pub all: Vec<Reading>,
}

/// Each member's score by one measure, or by all together.
#[derive(Clone, Default)]
pub struct Gauge {
    /// `None` for the mean of all measures, which shows a smaller slowdown than any one of them.
    pub measure: Option<Measure>,
    /// Less the member's `offsets`.
    pub scores: Vec<Option<f64>>,
    /// Of a few repetitions, the lower quartile, which a fault reaches and bad luck seldom does. Of more, the score.
    pub better_scores: Vec<Option<f64>>,
    /// The score that its wiring gives each member.
    offsets: Vec<f64>,
    pub figures: Vec<Option<f64>>,
    spells: Vec<Option<Spell>>,
    /// The standard error of each score, from three repetitions up.
    errors: Vec<Option<f64>>,
    usual_noise: f64,
    allowance: f64,
    /// The standard deviation to expect of healthy scores: the usual one, or more if the repetitions show more.
    pub noise: f64,
}

impl Gauge {
    /// `tolerance` is a fraction.
    fn new(
        Readings { measure, usual_noise, allowance, is_often_disturbed, mut all }: Readings,
        members: usize,
        tolerance: f64,
    ) -> Self {
        all.sort_by_key(|reading| (reading.member, reading.moment));
        let [mut scores, mut better_scores, mut figures, mut errors] = [(); 4].map(|()| vec![None; members]);
        for own in all.chunk_by(|a, b| a.member == b.member) {
            let (member, mut values) =
                (own[0].member, Vec::from_iter(own.iter().map(|reading| reading.slowness)));
            let Some(score) = lower_median(&mut values) else { continue };
            let better = (values.len() - 1) / if values.len() < MIN_CONCLUSIVE_REPETITIONS { 4 } else { 2 };
            better_scores[member] = Some(*values.select_nth_unstable_by(better, f64::total_cmp).1);
            errors[member] = (values.len() >= 3)
                .then(|| deviation(&values, score) * MEDIAN_ERROR / (values.len() as f64).sqrt());
            // Like the score, the figure is the better of two middle values.
            let sign = if measure.is_rate { -1.0 } else { 1.0 };
            let mut shown: Vec<_> = own.iter().filter_map(|reading| Some(sign * reading.shown?)).collect();
            (scores[member], figures[member]) = (Some(score), lower_median(&mut shown).map(f64::abs));
            if is_often_disturbed {
                (scores[member], figures[member]) =
                    (better_scores[member], better_scores[member].map(|it| (sign * it).exp()));
            }
        }
        let spells = spells::find(&all, members, tolerance.ln_1p().max(3.0 * usual_noise));
        let (measure, offsets) = (Some(measure), vec![0.0; members]);
        Self {
            measure,
            scores,
            better_scores,
            offsets,
            figures,
            spells,
            errors,
            usual_noise,
            allowance,
            noise: 0.0,
        }
        .with_noise()
    }

    fn with_noise(self) -> Self {
        Self { noise: self.error().map_or(self.usual_noise, |error| error.max(self.usual_noise)), ..self }
    }

    fn error(&self) -> Option<f64> {
        lower_median(&mut Vec::from_iter(self.errors.iter().flatten().copied()))
    }

    /// A gauge for each measure that has readings, and after them their mean.
    pub fn all(members: usize, measured: Vec<Readings>, tolerance: f64) -> Vec<Self> {
        let known = measured.into_iter().filter(|readings| !readings.all.is_empty());
        Self::with_mean(known.map(|readings| Self::new(readings, members, tolerance)).collect())
    }

    pub fn with_mean(mut gauges: Vec<Self>) -> Vec<Self> {
        if gauges.len() > 1 {
            let mean = |of: fn(&Self) -> &[Option<f64>]| {
                let sum = |member: usize| gauges.iter().map(|gauge| of(gauge)[member]).sum::<Option<f64>>();
                (0..gauges[0].scores.len()).map(|member| Some(sum(member)? / gauges.len() as f64)).collect()
            };
            gauges.push(Self {
                scores: mean(|gauge| &gauge.scores),
                better_scores: mean(|gauge| &gauge.better_scores),
                noise: gauges.iter().map(|gauge| gauge.noise).sum::<f64>() / gauges.len() as f64,
                ..Self::default()
            });
        }
        gauges
    }

    /// The gauge of some of its members. Not for the mean.
    pub fn of_some(&self, members: &[usize]) -> Self {
        fn some<T: Clone>(all: &[T], members: &[usize]) -> Vec<T> {
            members.iter().map(|&member| all[member].clone()).collect()
        }
        let [scores, better_scores, figures, errors] =
            [&self.scores, &self.better_scores, &self.figures, &self.errors].map(|all| some(all, members));
        let (offsets, spells) = (some(&self.offsets, members), some(&self.spells, members));
        Self {
            measure: self.measure.clone(),
            scores,
            better_scores,
            offsets,
            figures,
            spells,
            errors,
            ..*self
        }
        .with_noise()
    }

    /// Takes out of each member's score what its wiring explains.
    pub fn subtract(&mut self, offsets: &[f64]) {
        for (member, offset) in offsets.iter().enumerate() {
            self.offsets[member] += offset;
            for score in [&mut self.scores[member], &mut self.better_scores[member]].into_iter().flatten() {
                *score -= offset;
            }
        }
    }

    /// The figure that a member would have with this score.
    pub fn figure_at(&self, member: usize, score: f64) -> f64 {
        let figure =
            self.measure.as_ref().map_or(1.0, |measure| measure.slowed(1.0, score + self.offsets[member]));
        (figure - self.allowance).max(0.0)
    }

    /// Why a member is slow for part of the time, if it is.
    pub fn spell_of(&self, member: usize) -> Option<Reason> {
        let figure_at = |slowness| self.figure_at(member, slowness - self.offsets[member]);
        Some(self.spells.get(member)?.as_ref()?.reason(self.measure.as_ref()?, figure_at))
    }

    pub fn median_score(&self) -> Option<f64> {
        lower_median(&mut Vec::from_iter(self.scores.iter().flatten().copied()))
    }

    /// A difference between two scores that neither noise nor the `tolerance` explains. Repetitions that agree closely
    /// show that there is less noise than usual.
    pub fn clear_gap(&self, tolerance: f64) -> f64 {
        let noise = self.error().map_or(self.noise, |error| self.noise.min(4.0 * error));
        tolerance.ln_1p().max(5.0 * noise)
    }
}

/// The standard deviation, from the median deviation, which a few wild values do not move. There must be a value.
pub fn deviation(values: &[f64], centre: f64) -> f64 {
    let mut distances: Vec<_> = values.iter().map(|value| (value - centre).abs()).collect();
    let middle = distances.len() / 2;
    *distances.select_nth_unstable_by(middle, f64::total_cmp).1 * DEVIATION_PER_MEDIAN_DEVIATION
}

/// The value that this `share` of the others are below, rounded towards the least.
pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    let place = (values.len().checked_sub(1)? as f64 * share) as usize;
    Some(*values.select_nth_unstable_by(place, f64::total_cmp).1)
}
