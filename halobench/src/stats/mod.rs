//! Medians, their ratios and differences, and an interval for each.
//!
//! Noise multiplies a time, so intervals are made on logarithms: Student's for one sample, and Welch's for two.
//! From seven values up the extremes are trimmed, as in Yuen's test, so that an outlier does not widen the interval.
//! Fewer values have none to spare, so there only a stalled launch is set aside.
//! A bootstrap would not do: it never reaches past its values, and three enclose their median only 75% of the time.
//!
//! The repetitions of one launch share its memory layout, its cores and the machine's load at that moment. So the
//! independent values are the launches, and each counts once, by its median.

mod stalls;
mod turns;

use statrs::distribution::{ContinuousCDF, StudentsT};

pub use turns::{Timing, Turn};

/// With fewer repetitions than this, an interval says nothing.
pub const MIN_REPETITIONS: usize = 3;
/// The chance that a 95% interval misses the truth.
pub const DEFAULT_RISK: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    /// `None` below [`MIN_REPETITIONS`].
    pub interval: Option<(f64, f64)>,
    /// The interval rests on the repetitions of a single launch, and says nothing of the next launch.
    pub within_launch: bool,
}

impl Estimate {
    pub fn exact(value: f64) -> Self {
        Self { value, interval: None, within_launch: false }
    }

    pub fn bounds(&self) -> (f64, f64) {
        self.interval.unwrap_or((self.value, self.value))
    }

    /// Passes the value and its bounds through a function that only rises or only falls.
    pub fn map(self, function: impl Fn(f64) -> f64) -> Self {
        let ends = self.interval.map(|(low, high)| (function(low), function(high)));
        Self { value: function(self.value), interval: ends.map(|(a, b)| (a.min(b), a.max(b))), ..self }
    }
}

/// An uncertain number, which follows Student's distribution.
#[derive(Clone, Copy, Debug)]
struct Uncertain {
    centre: f64,
    variance: f64,
    degrees_of_freedom: f64,
}

impl Uncertain {
    /// The middle of two or more sorted values.
    fn middle_of(sorted: &[f64]) -> Self {
        // The share that is kept shrinks as the sample grows, so that the mean of it tends to the median.
        let count = sorted.len();
        let trimmed = ((count as f64 - 1.2 * (count as f64).powf(0.7)) / 2.0).max(0.0) as usize;
        let kept = &sorted[trimmed..count - trimmed];
        let winsorized = || sorted.iter().map(|value| value.clamp(kept[0], kept[kept.len() - 1]));
        let mean = winsorized().sum::<f64>() / count as f64;
        let squares: f64 = winsorized().map(|value| (value - mean).powi(2)).sum();
        let size = kept.len() as f64;
        Self {
            centre: kept.iter().sum::<f64>() / size,
            variance: squares / (size * (size - 1.0)),
            degrees_of_freedom: size - 1.0,
        }
    }

    fn minus(self, other: Self) -> Self {
        let variance = self.variance + other.variance;
        let weight = |part: Self| (part.variance / variance).powi(2) / part.degrees_of_freedom;
        Self {
            centre: self.centre - other.centre,
            variance,
            degrees_of_freedom: if variance > 0.0 { 1.0 / (weight(self) + weight(other)) } else { 1.0 },
        }
    }

    fn exp(self) -> Self {
        let centre = self.centre.exp();
        Self { centre, variance: self.variance * centre * centre, ..self }
    }

    /// Misses the truth with chance `risk`. It is stretched if need be to hold `value`, which is shown with it.
    fn interval(self, risk: f64, value: f64) -> (f64, f64) {
        let margin = student(self.degrees_of_freedom, risk) * self.variance.sqrt();
        ((self.centre - margin).min(value), (self.centre + margin).max(value))
    }

    /// The interval of a number whose logarithm this is.
    fn exp_interval(self, risk: f64, value: f64) -> (f64, f64) {
        let (low, high) = self.interval(risk, self.centre);
        (low.exp().min(value), high.exp().max(value))
    }
}

/// How many standard errors an interval reaches to each side, if it is to miss with chance `risk`.
pub fn student(degrees_of_freedom: f64, risk: f64) -> f64 {
    StudentsT::new(0.0, 1.0, degrees_of_freedom.clamp(1.0, 1000.0))
        .map_or(f64::INFINITY, |distribution| distribution.inverse_cdf(1.0 - risk / 2.0))
}

/// One or more measurements of the same thing, all above zero.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub median: Estimate,
    /// How many values the interval rests on: launches, or the repetitions of the only launch.
    size: usize,
    logarithm: Option<Uncertain>,
    /// The logarithm of the longest time that counts towards the interval.
    stalled_above: f64,
}

impl Sample {
    /// From the times of each launch's repetitions.
    pub fn of_launches(launches: impl IntoIterator<Item = Vec<f64>>) -> Option<Self> {
        Self::new(launches, 1.0)
    }

    /// The same from rates, which a stall lowers.
    pub fn of_rates(launches: Vec<Vec<f64>>) -> Option<Self> {
        Self::new(launches, -1.0)
    }

    /// The values are proportional to a time raised to this `power`.
    fn new(launches: impl IntoIterator<Item = Vec<f64>>, power: f64) -> Option<Self> {
        let mut launches: Vec<_> = launches.into_iter().filter(|launch| !launch.is_empty()).collect();
        let has_interval = launches.iter().map(Vec::len).sum::<usize>() >= MIN_REPETITIONS;
        let within_launch = has_interval && launches.len() == 1;
        let mut values = if within_launch {
            launches.pop()?
        } else {
            launches.iter_mut().filter_map(|launch| median(launch)).collect()
        };
        let value = median(&mut values)?;
        values.iter_mut().for_each(|value| *value = power * value.ln());
        values.sort_by(f64::total_cmp);
        let mut sound = stalls::without_stalls(&values).to_vec();
        let stalled_above = *sound.last()?;
        stalls::pull_in_highest(&mut sound);
        let logarithm = has_interval.then(|| Uncertain::middle_of(&sound));
        let logarithm = logarithm.map(|time| Uncertain { centre: time.centre / power, ..time });
        let interval = logarithm.map(|logarithm| logarithm.exp_interval(DEFAULT_RISK, value));
        Some(Self {
            median: Estimate { value, interval, within_launch },
            size: values.len(),
            logarithm,
            stalled_above,
        })
    }

    /// This median divided by that of `base`, with its 95% interval.
    pub fn over(&self, base: &Sample) -> Estimate {
        self.over_at(base, DEFAULT_RISK)
    }

    /// The same, with an interval that misses the truth with chance `risk`.
    pub fn over_at(&self, base: &Sample, risk: f64) -> Estimate {
        let value = self.median.value / base.median.value;
        self.against(base, value, |this, base| this.minus(base).exp_interval(risk, value))
    }

    /// This median less that of `base`, with an interval that misses the truth with chance `risk`.
    pub fn minus_at(&self, base: &Sample, risk: f64) -> Estimate {
        let value = self.median.value - base.median.value;
        self.against(base, value, |this, base| this.exp().minus(base.exp()).interval(risk, value))
    }

    fn against(
        &self,
        base: &Sample,
        value: f64,
        interval: impl Fn(Uncertain, Uncertain) -> (f64, f64),
    ) -> Estimate {
        Estimate {
            value,
            interval: self.logarithm.zip(base.logarithm).map(|(this, base)| interval(this, base)),
            within_launch: self.median.within_launch || base.median.within_launch,
        }
    }

    /// The standard deviation of one launch as a share of the median, as far as this sample shows it.
    pub fn noise(&self) -> Option<f64> {
        Some((self.logarithm?.variance * self.size as f64).sqrt())
    }

    pub fn launches(&self) -> usize {
        if self.median.within_launch { 1 } else { self.size }
    }
}

/// The median of a percentage that each launch measured. It may be zero, so its interval is not made on logarithms.
pub fn median_percent(mut percents: Vec<f64>) -> Option<Estimate> {
    let value = median(&mut percents)?;
    let interval = (percents.len() >= MIN_REPETITIONS)
        .then(|| Uncertain::middle_of(&percents).interval(DEFAULT_RISK, value));
    Some(Estimate { value, interval, within_launch: false }.map(|percent| percent.clamp(0.0, 100.0)))
}

/// The fewest launches, in round numbers and above `so_far`, with which an interval of the given `risk` would
/// show an `effect` four times in five. `noise` is one launch's, in the same unit. `None` if 1,000 would not.
pub fn launches_to_show(effect: f64, noise: f64, risk: f64, so_far: usize) -> Option<usize> {
    const Z_FOR_80_PERCENT_POWER: f64 = 0.84;
    let suffices = |launches: f64| {
        (student(launches - 1.0, risk) + Z_FOR_80_PERCENT_POWER) * noise / launches.sqrt() <= effect.abs()
    };
    [MIN_REPETITIONS, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200, 300, 500, 700, 1000]
        .into_iter()
        .find(|&launches| launches > so_far && suffices(launches as f64))
}

/// Sorts `values` and returns their median.
pub fn median(values: &mut [f64]) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let upper = values.get(values.len() / 2)?;
    Some(values[(values.len() - 1) / 2].midpoint(*upper))
}

/// The median, or the lower of the two middle values. It reorders `values`, in linear time.
pub fn lower_median(values: &mut [f64]) -> Option<f64> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const TRIALS: usize = 2000;

    fn normal(random: &mut Rng) -> f64 {
        (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
    }

    /// From values that each had a launch of their own.
    fn separate(values: Vec<f64>) -> Option<Sample> {
        Sample::of_launches(values.into_iter().map(|value| vec![value]))
    }

    /// Each has a median of 1.
    type Noise = fn(&mut Rng) -> f64;
    const NOISES: [(&str, Noise); 5] = [
        ("normal, 3%", |random| 1.0 + 0.03 * normal(random)),
        ("normal, 20%", |random| (1.0 + 0.2 * normal(random)).max(0.1)),
        ("log-normal, 20%", |random| (0.2 * normal(random)).exp()),
        ("uniform, 20% either way", |random| 0.8 + 0.4 * random.f64()),
        ("only ever slowed", |random| 1.0 - 0.2 * (2.0 * (1.0 - random.f64())).ln()),
    ];

    /// In percent.
    fn coverage(truth: f64, mut estimate: impl FnMut() -> Estimate) -> f64 {
        let mut covers = || estimate().interval.is_some_and(|(low, high)| (low..=high).contains(&truth));
        (0..TRIALS).filter(|_| covers()).count() as f64 * 100.0 / TRIALS as f64
    }

    #[test]
    fn intervals_cover_the_truth_about_95_times_in_100() {
        let mut random = Rng::with_seed(5);
        let mut all = Vec::new();
        for (name, noise) in NOISES {
            for size in [3, 5, 10, 60] {
                let mut sample =
                    |median: f64| separate((0..size).map(|_| median * noise(&mut random)).collect()).unwrap();
                let covered = [
                    coverage(100.0, || sample(100.0).median),
                    coverage(1.5, || sample(150.0).over(&sample(100.0))),
                    coverage(50.0, || sample(150.0).minus_at(&sample(100.0), DEFAULT_RISK)),
                ];
                println!("{name}, {size} launches: median, ratio and difference {covered:.1?}");
                all.extend(covered);
            }
        }
        // Three values of uniform noise, the least like a bell, are the low end.
        assert!(all.iter().all(|covered| (90.0..=98.0).contains(covered)), "{all:.1?}");
    }

    /// A case with a launch in each turn, at that turn's `speeds`. A share of them stall to three times their time.
    fn in_turns(median: f64, speeds: &[f64], (noise, stalled): (Noise, f64), random: &mut Rng) -> Timing {
        let launch = |(turn, speed): (Turn, &f64)| {
            let stall = if random.f64() < stalled { 3.0 } else { 1.0 };
            (Some(turn), vec![median * speed * noise(random) * stall])
        };
        Timing::of_launches((0..).zip(speeds).map(launch).collect()).unwrap()
    }

    #[test]
    fn intervals_still_cover_with_drift_and_with_one_launch_in_ten_stalled() {
        let mut random = Rng::with_seed(8);
        for (name, noise) in [NOISES[0], NOISES[2], NOISES[4]] {
            for (size, drift, stalled) in [3, 5, 10]
                .into_iter()
                .flat_map(|size| [(size, 0.0, 0.0), (size, 0.2, 0.0), (size, 0.0, 0.1), (size, 0.2, 0.1)])
            {
                let mut pair = || {
                    let speeds = Vec::from_iter((0..size).map(|_| (drift * normal(&mut random)).exp()));
                    [150.0, 100.0].map(|median| in_turns(median, &speeds, (noise, stalled), &mut random))
                };
                let median = coverage(100.0, || pair()[1].sample.median);
                let ratio = coverage(1.5, || {
                    let [slow, fast] = pair();
                    slow.over_at(&fast, DEFAULT_RISK)
                });
                println!(
                    "{name}, {size} turns, drift {drift}, {stalled} stalled: median {median:.1}, ratio {ratio:.1}"
                );
                assert!((91.0..=98.0).contains(&median) && (94.0..=99.5).contains(&ratio));
            }
        }
    }

    #[test]
    fn pairing_tells_a_tenth_through_a_drift_of_a_third() {
        let (mut random, speeds) = (Rng::with_seed(9), [1.0, 1.3, 0.7, 1.15, 0.85]);
        let quiet: Noise = |random| 1.0 + 0.01 * normal(random);
        let [slow, fast] = [110.0, 100.0].map(|median| in_turns(median, &speeds, (quiet, 0.0), &mut random));
        assert!(slow.sample.over(&fast.sample).bounds().0 < 0.9);
        assert!(slow.over_at(&fast, DEFAULT_RISK).bounds().0 > 1.05);
    }

    #[test]
    fn a_machine_that_slows_within_the_middle_turn_does_not_reverse_a_ratio() {
        let (mut random, quiet): (_, Noise) = (Rng::with_seed(10), |random| 1.0 + 0.01 * normal(random));
        let [fast, slow] = [(80.0, 7), (100.0, 8)].map(|(median, first_slow_turn)| {
            let speeds = Vec::from_iter((0..15).map(|turn| if turn < first_slow_turn { 1.0 } else { 1.6 }));
            in_turns(median, &speeds, (quiet, 0.0), &mut random)
        });
        assert!(fast.sample.over(&slow.sample).value > 1.2);
        let (low, high) = fast.over_at(&slow, DEFAULT_RISK).bounds();
        assert!(0.77 < low && high < 0.83, "{low} to {high}");
    }

    #[test]
    fn two_slow_launches_of_five_are_not_set_aside() {
        let times = [500.0, 5000.0, 498.0, 5100.0, 502.0];
        assert!(separate(times.into()).unwrap().median.bounds().1 > 1000.0);
    }

    #[test]
    fn one_stalled_launch_of_five_never_widens_an_interval_fourfold() {
        let width = |sample: Option<Sample>| {
            sample.unwrap().median.interval.map(|(low, high)| (high / low).ln()).unwrap()
        };
        let times = |last: f64| Vec::from_iter([97.0, 99.0, 101.0, 103.0, last].map(|time| vec![time]));
        let rates = |last: f64| times(last).iter().map(|time| vec![1e4 / time[0]]).collect();
        let usual = width(Sample::of_launches(times(100.0)));
        for stalled in [110.0, 150.0, 199.0, 300.0, 1e6] {
            let widths = [Sample::of_launches(times(stalled)), Sample::of_rates(rates(stalled))].map(width);
            assert!(widths.iter().all(|width| (usual..4.0 * usual).contains(width)), "{stalled}: {widths:?}");
        }
    }

    #[test]
    fn repetitions_that_share_a_launch_do_not_narrow_the_interval() {
        let mut random = Rng::with_seed(6);
        for launches in [2, 3, 5] {
            let mut launch = || {
                let level = (0.2 * normal(&mut random)).exp();
                (0..10).map(|_| level * (1.0 + 0.01 * normal(&mut random))).collect()
            };
            let covered =
                coverage(1.0, || Sample::of_launches((0..launches).map(|_| launch())).unwrap().median);
            assert!((93.0..=97.0).contains(&covered), "{launches} launches: {covered}");
        }
        let alone = Sample::of_launches([vec![1.0, 1.1, 1.2]]).unwrap();
        assert!(alone.median.within_launch && separate(vec![1.0; 3]).unwrap().over(&alone).within_launch);
    }

    #[test]
    fn the_launches_that_are_advised_show_the_effect() {
        let mut random = Rng::with_seed(7);
        let launches = launches_to_show(1.2_f64.ln(), 0.2 * 2_f64.sqrt(), 0.01, 3).unwrap();
        let mut sample = |median: f64| {
            separate((0..launches).map(|_| median * (0.2 * normal(&mut random)).exp()).collect()).unwrap()
        };
        let shown = 100.0 - coverage(1.0, || sample(1.2).over_at(&sample(1.0), 0.01));
        assert!((70.0..99.0).contains(&shown), "{launches} launches showed it in {shown}%");
        assert_eq!(launches_to_show(0.001, 0.2, 0.01, 3), None);
    }

    #[test]
    fn an_outlier_moves_neither_the_median_nor_its_interval() {
        let mut values: Vec<_> = (100..120).map(f64::from).collect();
        values.push(1e6);
        let median = separate(values).unwrap().median;
        let (low, high) = median.interval.unwrap();
        assert_eq!(median.value, 110.0);
        assert!((104.0..110.0).contains(&low) && (111.0..117.0).contains(&high), "{low} to {high}");
    }

    #[test]
    fn two_repetitions_have_no_interval() {
        let median = separate(vec![3.0, 1.0]).unwrap().median;
        assert_eq!((median.value, median.interval), (2.0, None));
    }

    #[test]
    fn students_quantile_is_the_tables_and_rises_as_the_risk_falls() {
        assert!((student(2.0, 0.05) - 4.303).abs() < 1e-3 && (student(9.0, 0.01) - 3.250).abs() < 1e-3);
        for degrees in [1.0, 1.37, 2.0, 3.9, 25.0, 1e6] {
            let quantiles = [0.05, 1e-2, 1e-3, 1e-5, 1e-7].map(|risk| student(degrees, risk));
            assert!(quantiles.is_sorted() && quantiles[4].is_finite(), "{degrees}: {quantiles:?}");
        }
    }
}
