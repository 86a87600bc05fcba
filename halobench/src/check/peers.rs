//! Whether a part stands out from its peers.
//!
//! It does if its score is further above its peers' median than their own spread explains, by Student's test with
//! Bonferroni's correction for the number of suspects. So a large machine gets no more false alarms than a small one.

use super::MAX_USEFUL_DETECTION_RATIO;
use super::culprit::Reason;
use super::gauge::{Gauge, MEDIAN_ERROR, deviation};
use crate::stats::{lower_median, student};

/// The chance that one way of looking at healthy parts names any of them.
pub const RISK: f64 = 0.005;
/// A few peers may agree by luck. So the noise that is usual for their kind counts as this many more peers.
const PRIOR_WEIGHT_PEERS: f64 = 4.0;
/// A peer that is this many standard deviations out is another culprit, or a short cut, and no part of the spread.
const MAX_PEER_DEVIATIONS: f64 = 4.0;
/// A rate that varies evenly has a longer tail of low values than a normal logarithm, so it must stand out further.
const RATE_MARGIN: f64 = 1.25;
/// Among more parts than this, leaving a small suspect out of its peers changes nothing.
const MANY_PARTS: usize = 400;

/// The remark on parts whose comparison is not sharp enough.
pub fn too_noisy(what: &str, names_from: f64) -> String {
    format!(
        "There is too much noise among {what}: one could take {names_from:.1} times as long as its peers and not stand \
         out. Quiet the machine, give each rank a core of its own, or repeat the measurement more often."
    )
}

/// Whether a part that is slow by `excess` is slow in its better repetitions too: by half as much, or past the `limit`.
pub fn lasts(excess: f64, better_excess: f64, limit: f64) -> bool {
    better_excess > limit.min(excess / 2.0)
}

/// What is usual among some peers, by one gauge.
#[derive(Clone, Copy)]
pub struct Norm {
    pub centre: f64,
    /// The standard deviation of a healthy score's distance from the centre, and how well that is known.
    spread: f64,
    degrees_of_freedom: f64,
}

impl Norm {
    fn of(mut scores: Vec<f64>, noise: f64) -> Option<Self> {
        let lower = lower_median(&mut scores).filter(|_| scores.len() >= super::MIN_COMPARABLE_PARTS - 1)?;
        let upper = scores[scores.len() / 2..].iter().copied().fold(f64::MAX, f64::min);
        let centre = lower.midpoint(upper);
        // Shrink the variance towards the prior `noise`, but never below what was observed.
        let shrunk = |seen: f64, peers: usize| {
            let weight = peers as f64 - 1.0;
            ((weight * seen * seen + PRIOR_WEIGHT_PEERS * noise * noise) / (weight + PRIOR_WEIGHT_PEERS))
                .sqrt()
                .max(seen)
        };
        let reach = MAX_PEER_DEVIATIONS * shrunk(deviation(&scores, centre), scores.len());
        scores.retain(|score| (score - centre).abs() <= reach);
        let (count, sum) = (scores.len() as f64, scores.iter().sum::<f64>());
        let squares: f64 = scores.iter().map(|score| (score - sum / count).powi(2)).sum();
        let seen = (squares / (count - 1.0).max(1.0)).sqrt();
        Some(Self {
            centre,
            spread: shrunk(seen, scores.len()) * (1.0 + MEDIAN_ERROR.powi(2) / count).sqrt(),
            degrees_of_freedom: count - 1.0 + PRIOR_WEIGHT_PEERS,
        })
    }
}

/// What is compared with its peers, by its members' places in the gauges.
#[derive(Clone, Copy)]
pub enum Unit {
    /// A rank, or one direction of a link.
    Member(usize),
    /// Both directions of a link, by their mean score.
    Link([usize; 2]),
}

impl Unit {
    fn first(self) -> usize {
        let (Self::Member(member) | Self::Link([member, _])) = self;
        member
    }
}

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
        let of = |member: usize| values.get(member).copied().flatten();
        match self.units[unit] {
            Unit::Member(member) => of(member),
            Unit::Link(ways) => ways.into_iter().filter_map(of).reduce(f64::midpoint),
        }
    }

    /// `suspect` is in ascending order.
    fn norm_without(&self, gauge: &Gauge, suspect: &[usize]) -> Option<Norm> {
        let peers = || (0..self.units.len()).filter(|unit| suspect.binary_search(unit).is_err());
        Norm::of(peers().filter_map(|unit| self.value(&gauge.scores, unit)).collect(), gauge.noise)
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
        // Healthy parts may differ by nearly the tolerance, and noise must not lift one of them past it.
        cautious.min(plain.max(MAX_USEFUL_DETECTION_RATIO.ln())).max(self.tolerance + 1.5 * norm.spread)
    }

    /// Each gauge with its norm, and the multiple of the usual time from which it names a part.
    pub fn sharpness(&self) -> impl Iterator<Item = (&'a Gauge, Norm, f64)> {
        let all = self.gauges.iter().zip(&self.norms);
        all.filter_map(|(gauge, norm)| Some((gauge, (*norm)?, self.limit(gauge, norm.as_ref()?).exp())))
    }

    pub fn sharpest(&self) -> Option<(&'a Gauge, Norm, f64)> {
        self.sharpness().min_by(|a, b| a.2.total_cmp(&b.2))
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
        let gross = if suspect.len() >= super::MIN_COMPARABLE_PARTS {
            MAX_USEFUL_DETECTION_RATIO.ln()
        } else {
            f64::MAX
        };
        let stands_out = |index: &usize| {
            let (gauge, Some((excess, norm))) = (&self.gauges[*index], excess(*index)) else { return false };
            // The limit takes a while to work out, and few suspects need it.
            if excess <= self.tolerance.max(2.0 * norm.spread) {
                return false;
            }
            let limit = self.limit(gauge, &norm).min(gross);
            excess > limit
                && of_most(&gauge.better_scores)
                    .is_some_and(|better| lasts(excess, better - norm.centre, limit))
        };
        if !(0..self.gauges.len()).any(|index| stands_out(&index)) {
            return Vec::new();
        }
        let reason = |(index, gauge): (usize, &Gauge)| {
            let (measure, (excess, norm)) = (gauge.measure.as_ref()?, excess(index)?);
            let mut usual = Vec::from_iter(
                suspect.iter().map(|&unit| gauge.figure_at(self.units[unit].first(), norm.centre)),
            );
            let peers = lower_median(&mut usual)?;
            // A part that was not measured in the way that is shown gets the figure that its score stands for.
            let figure = lower_median(&mut own(&gauge.figures)).unwrap_or(measure.slowed(peers, excess));
            (excess > self.tolerance).then(|| Reason::slow(measure, figure, peers))
        };
        self.gauges.iter().enumerate().filter_map(reason).collect()
    }
}
