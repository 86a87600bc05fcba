//! Whether a part stands out from its peers.
//!
//! Noise multiplies a time, so all of this is done on logarithms. A part's *slowness* is the logarithm of its time
//! over the usual one, and its *score* is the median slowness of its repetitions. It stands out if its score is further
//! above its peers' median than their own spread explains, by Student's test with Bonferroni's correction for the
//! number of suspects. So a large machine gets no more false alarms than a small one.

use super::culprit::{Measure, Reason};
use crate::stats::{lower_median, student};

/// The chance that one way of looking at healthy parts names any of them.
const RISK: f64 = 0.005;
/// A few peers may agree by luck. So the noise that is usual for their kind counts as this many more peers.
const USUAL_NOISE_WEIGHT: f64 = 4.0;
/// A peer that is this many standard deviations out is another culprit, or a short cut, and no part of the spread.
const FARTHEST_PEER: f64 = 4.0;
/// The standard deviation of normal noise over its median deviation, and the standard error of a median over a mean's.
const DEVIATION_PER_MEDIAN_DEVIATION: f64 = 1.4826;
const MEDIAN_ERROR: f64 = 1.2533;
/// A rate that varies evenly has a longer tail of low values than a normal logarithm, so it must stand out further.
const RATE_MARGIN: f64 = 1.25;
/// From this many repetitions, each quarter is judged by itself too. That finds a part that is slow only for a while.
const FEWEST_REPETITIONS_IN_SOAK: u32 = 20;
/// Bad luck can slow most of fewer repetitions than this.
const FEWEST_BEYOND_LUCK: usize = 8;
/// Among more parts than this, leaving a small suspect out of its peers changes nothing.
const MANY_PARTS: usize = 400;

/// One measurement of one member of a class.
#[derive(Clone, Copy)]
pub struct Reading {
    pub member: usize,
    pub rep: u32,
    pub slowness: f64,
    /// The figure as it was measured, if it is of the kind that is shown.
    pub shown: Option<f64>,
}

/// Each member's score by one measure, or by all together.
pub struct Gauge {
    /// `None` for the mean of all measures, which shows a smaller slowdown than any one of them.
    pub measure: Option<Measure>,
    /// The first and the last repetition that count, if not all do.
    pub reps: Option<[u32; 2]>,
    pub scores: Vec<Option<f64>>,
    /// Of a few repetitions, the lower quartile, which a fault reaches and bad luck seldom does. Of more, the score.
    better_scores: Vec<Option<f64>>,
    pub figures: Vec<Option<f64>>,
    /// The standard deviation to expect of healthy scores.
    noise: f64,
}

impl Gauge {
    fn new(
        measure: &Measure,
        noise: f64,
        readings: &[Reading],
        members: usize,
        reps: Option<[u32; 2]>,
    ) -> Self {
        let (mut scores, mut figures, mut errors) = (vec![None; members], vec![None; members], Vec::new());
        let mut better_scores = vec![None; members];
        for own in readings.chunk_by(|a, b| a.member == b.member) {
            let counted = || {
                own.iter()
                    .filter(|reading| reps.is_none_or(|[first, last]| (first..=last).contains(&reading.rep)))
            };
            let mut values: Vec<_> = counted().map(|reading| reading.slowness).collect();
            let Some(score) = lower_median(&mut values) else { continue };
            let better = (values.len() - 1) / if values.len() < FEWEST_BEYOND_LUCK { 4 } else { 2 };
            better_scores[own[0].member] = Some(*values.select_nth_unstable_by(better, f64::total_cmp).1);
            if values.len() >= 3 {
                errors.push(deviation(&values, score) * MEDIAN_ERROR / (values.len() as f64).sqrt());
            }
            // Like the score, the figure is the better of two middle values.
            let sign = if measure.is_rate { -1.0 } else { 1.0 };
            let mut shown: Vec<_> = counted().filter_map(|reading| Some(sign * reading.shown?)).collect();
            (scores[own[0].member], figures[own[0].member]) =
                (Some(score), lower_median(&mut shown).map(f64::abs));
        }
        let noise = lower_median(&mut errors).map_or(noise, |error| error.max(noise));
        Self { measure: Some(measure.clone()), reps, scores, better_scores, figures, noise }
    }

    /// The gauges of one class, from each measure with its usual noise and its readings.
    pub fn all(members: usize, measured: Vec<(Measure, f64, Vec<Reading>)>) -> Vec<Self> {
        let (mut gauges, mut of_quarters) = (Vec::new(), Vec::new());
        for (measure, noise, mut readings) in measured {
            readings.sort_by_key(|reading| reading.member);
            let Some(last_rep) = readings.iter().map(|reading| reading.rep).max() else { continue };
            gauges.push(Self::new(&measure, noise, &readings, members, None));
            if last_rep >= FEWEST_REPETITIONS_IN_SOAK - 1 {
                let start = |quarter: u64| (u64::from(last_rep) + 1) * quarter / 4;
                let quarters = (0..4).map(|quarter| [start(quarter) as u32, (start(quarter + 1) - 1) as u32]);
                of_quarters
                    .extend(quarters.map(|reps| Self::new(&measure, noise, &readings, members, Some(reps))));
            }
        }
        if gauges.len() > 1 {
            let mean = |of: fn(&Self) -> &[Option<f64>]| {
                let sum = |member: usize| gauges.iter().map(|gauge| of(gauge)[member]).sum::<Option<f64>>();
                (0..members).map(|member| Some(sum(member)? / gauges.len() as f64)).collect()
            };
            gauges.push(Self {
                measure: None,
                reps: None,
                scores: mean(|gauge| &gauge.scores),
                better_scores: mean(|gauge| &gauge.better_scores),
                figures: Vec::new(),
                noise: gauges.iter().map(|gauge| gauge.noise).sum::<f64>() / gauges.len() as f64,
            });
        }
        gauges.extend(of_quarters);
        gauges
    }
}

/// The standard deviation, from the median deviation, which a few wild values do not move.
fn deviation(values: &[f64], centre: f64) -> f64 {
    let mut distances: Vec<_> = values.iter().map(|value| (value - centre).abs()).collect();
    let middle = distances.len() / 2;
    *distances.select_nth_unstable_by(middle, f64::total_cmp).1 * DEVIATION_PER_MEDIAN_DEVIATION
}

/// What is usual among some peers, by one gauge.
#[derive(Clone, Copy)]
pub struct Norm {
    pub centre: f64,
    /// The standard deviation of a healthy score's distance from the centre, and how well that is known.
    spread: f64,
    degrees_of_freedom: f64,
    figure: Option<f64>,
}

impl Norm {
    fn of(mut scores: Vec<f64>, mut figures: Vec<f64>, noise: f64) -> Option<Self> {
        let lower = lower_median(&mut scores).filter(|_| scores.len() >= super::FEWEST_ALIKE - 1)?;
        let upper = scores[scores.len() / 2..].iter().copied().fold(f64::MAX, f64::min);
        let centre = lower.midpoint(upper);
        // Noise that was seen is believed. Quiet is believed only as far as there are peers to show it.
        let believed = |seen: f64, peers: usize| {
            let weight = peers as f64 - 1.0;
            ((weight * seen * seen + USUAL_NOISE_WEIGHT * noise * noise) / (weight + USUAL_NOISE_WEIGHT))
                .sqrt()
                .max(seen)
        };
        let reach = FARTHEST_PEER * believed(deviation(&scores, centre), scores.len());
        scores.retain(|score| (score - centre).abs() <= reach);
        let (count, sum) = (scores.len() as f64, scores.iter().sum::<f64>());
        let squares: f64 = scores.iter().map(|score| (score - sum / count).powi(2)).sum();
        let seen = (squares / (count - 1.0).max(1.0)).sqrt();
        Some(Self {
            centre,
            spread: believed(seen, scores.len()) * (1.0 + MEDIAN_ERROR.powi(2) / count).sqrt(),
            degrees_of_freedom: count - 1.0 + USUAL_NOISE_WEIGHT,
            figure: lower_median(&mut figures),
        })
    }
}

/// One member of a class twice over, or the two directions of a link.
pub type Unit = [usize; 2];

/// Units that are each other's peers.
pub struct Population<'a> {
    gauges: &'a [Gauge],
    units: Vec<Unit>,
    /// By gauge.
    norms: Vec<Option<Norm>>,
    /// The number of suspects that will be tried.
    suspects: usize,
    tolerance: f64,
}

impl<'a> Population<'a> {
    /// `tolerance` is a fraction.
    pub fn new(gauges: &'a [Gauge], units: Vec<Unit>, suspects: usize, tolerance: f64) -> Self {
        let mut population =
            Self { gauges, units, norms: Vec::new(), suspects, tolerance: tolerance.ln_1p() };
        population.norms = gauges.iter().map(|gauge| population.norm_without(gauge, &[])).collect();
        population
    }

    fn value(&self, values: &[Option<f64>], unit: usize) -> Option<f64> {
        let [one, other] = self.units[unit].map(|member| values.get(member).copied().flatten());
        Some(one.or(other)?.midpoint(other.or(one)?))
    }

    /// `suspect` is in ascending order.
    fn norm_without(&self, gauge: &Gauge, suspect: &[usize]) -> Option<Norm> {
        let peers = || (0..self.units.len()).filter(|unit| suspect.binary_search(unit).is_err());
        let of_peers = |values| peers().filter_map(|unit| self.value(values, unit)).collect();
        Norm::of(of_peers(&gauge.scores), of_peers(&gauge.figures), gauge.noise)
    }

    fn norm_for(&self, gauge: usize, suspect: &[usize]) -> Option<Norm> {
        let is_small = self.units.len() > MANY_PARTS.max(10 * suspect.len());
        if is_small { self.norms[gauge] } else { self.norm_without(&self.gauges[gauge], suspect) }
    }

    /// How far above the centre a score stands out.
    fn limit(&self, gauge: &Gauge, norm: &Norm) -> f64 {
        let margin =
            if gauge.measure.as_ref().is_some_and(|measure| measure.is_rate) { RATE_MARGIN } else { 1.0 };
        let risk = 2.0 * RISK / self.suspects.max(1) as f64;
        let [cautious, plain] =
            [norm.degrees_of_freedom, f64::MAX].map(|degrees| margin * student(degrees, risk) * norm.spread);
        // With a few peers, Student's test allows for far more noise than they show. That excuses no gross slowness.
        cautious.min(plain.max(super::BLUNTEST_USEFUL.ln())).max(self.tolerance)
    }

    /// The sharpest gauge of the whole run, with its norm and the multiple of the usual time from which it names a part.
    pub fn sharpest(&self) -> Option<(&'a Gauge, Norm, f64)> {
        let whole = self.gauges.iter().zip(&self.norms).filter(|(gauge, _)| gauge.reps.is_none());
        let limits = whole
            .filter_map(|(gauge, norm)| Some((gauge, (*norm)?, self.limit(gauge, norm.as_ref()?).exp())));
        limits.min_by(|a, b| a.2.total_cmp(&b.2))
    }

    /// Why a suspect is slow; nothing if it is not. Of several units, more than two thirds must stand out.
    pub fn reasons_against(&self, suspect: &[usize]) -> Vec<Reason> {
        let own = |values: &[Option<f64>]| {
            suspect.iter().filter_map(|&unit| self.value(values, unit)).collect::<Vec<_>>()
        };
        let of_most = |scores: &[Option<f64>]| {
            let mut scores = own(scores);
            let third = scores.len().checked_sub(1)? / 3;
            Some(*scores.select_nth_unstable_by(third, f64::total_cmp).1)
        };
        let excess = |index: usize| {
            let score = of_most(&self.gauges[index].scores)?;
            self.norm_for(index, suspect).map(|norm| (score - norm.centre, norm))
        };
        // Noise may double the time of one path, but not of most paths of one part.
        let gross = if suspect.len() >= super::FEWEST_ALIKE { super::BLUNTEST_USEFUL.ln() } else { f64::MAX };
        let stands_out = |index: &usize| {
            let (gauge, Some((excess, norm))) = (&self.gauges[*index], excess(*index)) else { return false };
            let lasts = of_most(&gauge.better_scores) > Some(norm.centre + self.tolerance / 2.0);
            // The limit takes a while to work out, and few suspects need it.
            lasts
                && excess > self.tolerance.max(2.0 * norm.spread)
                && excess > self.limit(gauge, &norm).min(gross)
        };
        let Some(decisive) = (0..self.gauges.len()).find(stands_out) else { return Vec::new() };
        let reps = self.gauges[decisive].reps;
        let when = reps.map(|[first, last]| format!("in repetitions {first} to {last}")).unwrap_or_default();
        let telling = self.gauges.iter().enumerate().filter(|(_, gauge)| gauge.reps == reps);
        let reason = |(index, gauge): (usize, &Gauge)| {
            let (measure, (excess, norm)) = (gauge.measure.as_ref()?, excess(index)?);
            // A part that was not measured in the way that is shown gets the figure that its score stands for.
            let sign = if measure.is_rate { -1.0 } else { 1.0 };
            let peers = norm.figure?;
            let figure = lower_median(&mut own(&gauge.figures)).unwrap_or(peers * (sign * excess).exp());
            (excess > self.tolerance).then(|| Reason::slow(measure, figure, peers).qualified(&when))
        };
        telling.filter_map(reason).collect()
    }
}
