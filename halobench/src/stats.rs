//! Medians, their ratios, and 95% percentile-bootstrap intervals for both.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

/// With fewer repetitions than this, an interval says nothing.
pub const MIN_REPETITIONS: usize = 3;
const RESAMPLES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    /// `None` below [`MIN_REPETITIONS`].
    pub interval: Option<(f64, f64)>,
}

impl Estimate {
    pub fn bounds(&self) -> (f64, f64) {
        self.interval.unwrap_or((self.value, self.value))
    }
}

/// One or more measurements of the same thing.
#[derive(Debug)]
pub struct Sample {
    sorted: Vec<f64>,
    pub median: Estimate,
}

impl Sample {
    pub fn new(mut values: Vec<f64>) -> Option<Self> {
        let value = median(&mut values)?;
        let interval = (values.len() >= MIN_REPETITIONS).then(|| middle_95(resampled_medians(&values, 1)));
        Some(Self { sorted: values, median: Estimate { value, interval } })
    }

    /// This median divided by that of `base`.
    pub fn over(&self, base: &Sample) -> Estimate {
        let interval = self.median.interval.and(base.median.interval).map(|_| {
            let pairs = resampled_medians(&self.sorted, 1).zip(resampled_medians(&base.sorted, 2));
            middle_95(pairs.map(|(this, base)| this / base))
        });
        Estimate { value: self.median.value / base.median.value, interval }
    }
}

/// Sorts `values` and returns their median.
pub fn median(values: &mut [f64]) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let upper = values.get(values.len() / 2)?;
    Some(values[(values.len() - 1) / 2].midpoint(*upper))
}

/// For each resample, which two of the sorted values stand in its middle.
type Middles = Rc<[(usize, usize)]>;

thread_local! {
    /// Seeds are fixed so that the same rows give the same report, so all samples of one size resample alike.
    static MIDDLES: RefCell<HashMap<(usize, u64), Middles>> = RefCell::default();
}

fn resampled_medians(sorted: &[f64], seed: u64) -> impl Iterator<Item = f64> {
    let n = sorted.len();
    let middles =
        MIDDLES.with_borrow_mut(|known| known.entry((n, seed)).or_insert_with(|| resample(n, seed)).clone());
    (0..RESAMPLES).map(move |index| sorted[middles[index].0].midpoint(sorted[middles[index].1]))
}

fn resample(n: usize, seed: u64) -> Middles {
    let mut random = fastrand::Rng::with_seed(seed);
    // Counting the draws of each value finds the middle with no sort.
    let mut draws = vec![0_usize; n];
    let middle = |_| {
        draws.fill(0);
        for _ in 0..n {
            draws[random.usize(..n)] += 1;
        }
        let (mut seen, mut lower, mut upper) = (0, 0, 0);
        for drawn in &draws {
            seen += drawn;
            lower += usize::from(seen <= (n - 1) / 2);
            upper += usize::from(seen <= n / 2);
        }
        (lower, upper)
    };
    (0..RESAMPLES).map(middle).collect()
}

fn middle_95(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let mut values: Vec<_> = values.collect();
    let tail = RESAMPLES / 40;
    let mut ranked = |rank| *values.select_nth_unstable_by(rank, f64::total_cmp).1;
    (ranked(tail), ranked(RESAMPLES - 1 - tail))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_moves_neither_the_median_nor_its_interval() {
        let mut values: Vec<_> = (100..120).map(f64::from).collect();
        values.push(1e6);
        let median = Sample::new(values).unwrap().median;
        let (low, high) = median.interval.unwrap();
        assert_eq!(median.value, 110.0);
        assert!((104.0..110.0).contains(&low) && (111.0..117.0).contains(&high), "{low} to {high}");
    }

    #[test]
    fn two_repetitions_have_no_interval() {
        assert_eq!(Sample::new(vec![3.0, 1.0]).unwrap().median, Estimate { value: 2.0, interval: None });
    }

    #[test]
    fn the_interval_covers_the_true_median_about_95_times_in_100() {
        let mut random = fastrand::Rng::with_seed(5);
        let covers = |_: &u32| {
            let (low, high) = Sample::new((0..20).map(|_| random.f64()).collect()).unwrap().median.bounds();
            (low..=high).contains(&0.5)
        };
        let covered = (0..400).filter(covers).count();
        assert!((360..=395).contains(&covered), "{covered} of 400");
    }
}
