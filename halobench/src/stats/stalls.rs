//! Keeps a launch that was stalled from widening an interval without bound.
//!
//! Another job can slow a launch, but nothing speeds one up. So only high values are doubted. Were low ones too, two
//! stalled launches of three would outvote the sound one, and give a narrow interval around the wrong time.

use std::f64::consts::LN_2;

use super::{median, student};

/// No machine repeats a time more closely than this, although a few launches may by chance.
const LEAST_SPREAD: f64 = 0.01;

/// Takes the sorted logarithms of times. It leaves out the stalls, which took over twice the median and lie far beyond
/// the spread of the rest. If there are several, and over one in four, they are how the case behaves, and all stay.
pub fn without_stalls(sorted: &[f64]) -> &[f64] {
    let Some(middle) = median(&mut sorted.to_vec()) else { return sorted };
    let rest = &sorted[..sorted.partition_point(|value| *value <= middle + LN_2)];
    if rest.len() < 2 || rest.len() == sorted.len() {
        return sorted;
    }
    let reach = student(rest.len() as f64 - 1.0, 0.02) * mean_and_spread(rest).1;
    let sound = sorted.partition_point(|value| *value <= middle + reach.max(LN_2));
    if sorted.len() - sound <= (sorted.len() / 4).max(1) { &sorted[..sound] } else { sorted }
}

/// Takes the same, and lowers the highest to the edge of what the others predict. That bounds what a lesser stall adds
/// to an interval, and still lets it count.
pub fn pull_in_highest(sorted: &mut [f64]) {
    let [others @ .., highest] = sorted else { return };
    if others.len() >= 2 {
        let (count, (mean, spread)) = (others.len() as f64, mean_and_spread(others));
        // The edge is never nearer than this, and Student's quantile is slow to work out.
        if *highest > mean + 2.5 * spread {
            let edge = mean + student(count - 1.0, 0.01) * spread * (1.0 + 1.0 / count).sqrt();
            *highest = highest.min(edge.max(others[others.len() - 1]));
        }
    }
}

fn mean_and_spread(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    (mean, variance.sqrt().max(LEAST_SPREAD))
}
