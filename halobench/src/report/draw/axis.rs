//! An axis with round ticks, few enough that their labels never meet.

use std::ops::Range;

use super::Span;
use crate::report::figure::Scale;
use crate::wording;

pub struct Axis {
    scale: Scale,
    range: Range<f64>,
    ticks: Vec<f64>,
}

impl Axis {
    /// Covers `values`, which must be above zero on a logarithmic scale. A linear one starts at zero.
    pub fn new(scale: Scale, values: impl Iterator<Item = f64>, most_ticks: usize) -> Self {
        let (low, high) =
            values.fold((f64::MAX, 0.0_f64), |(low, high), value| (low.min(value), high.max(value)));
        match scale {
            Scale::Linear => {
                return Self::between(0.0, if high > 0.0 { high * 1.04 } else { 1.0 }, most_ticks);
            }
            Scale::Percent => return Self::between(-4.0, 104.0, most_ticks),
            Scale::Log2 | Scale::Log10 | Scale::Bytes => {}
        }
        // Small differences must not be stretched to look large.
        let span = (high / low).max(1.0);
        let padding = span.powf(0.04).max((3.0 / span).sqrt()).max(1.08);
        let range = low / padding..high * padding;
        let powers = |base: f64, multiples: &[f64]| -> Vec<f64> {
            let exponents = range.start.log(base).floor() as i32..=range.end.log(base).ceil() as i32;
            let all = exponents.flat_map(|exponent| multiples.iter().map(move |by| by * base.powi(exponent)));
            all.filter(|tick| range.contains(tick)).collect()
        };
        let candidates = match scale {
            Scale::Log10 => {
                vec![
                    powers(10.0, &[1.0, 1.5, 2.0, 3.0, 5.0, 7.0]),
                    powers(10.0, &[1.0, 2.0, 5.0]),
                    powers(10.0, &[1.0]),
                ]
            }
            Scale::Bytes => [2.0, 4.0, 32.0].map(|base| powers(base, &[1.0])).into(),
            _ => [2.0, 4.0, 16.0].map(|base| powers(base, &[1.0])).into(),
        };
        let ticks = candidates.iter().find(|ticks| ticks.len() <= most_ticks).unwrap_or(&candidates[2]);
        let ticks = ticks.iter().copied().step_by(ticks.len().div_ceil(most_ticks).max(1)).collect();
        Self { scale, range, ticks }
    }

    /// Moves the ticks of a logarithmic axis to the `places` that were measured, if those are far enough apart.
    pub fn marking(mut self, places: impl Iterator<Item = f64>, most_ticks: usize) -> Self {
        let mut places: Vec<_> = places.collect();
        places.sort_by(f64::total_cmp);
        places.dedup();
        let least_factor = (self.range.end / self.range.start).powf(1.0 / most_ticks as f64);
        if places.windows(2).all(|pair| pair[1] >= pair[0] * least_factor) {
            self.ticks = places;
        }
        self
    }

    /// A linear axis from `low` to `high`.
    pub fn between(low: f64, high: f64, most_ticks: usize) -> Self {
        let least_step = (high - low) / (most_ticks as f64 - 0.5);
        let decade = 10_f64.powf(least_step.log10().floor());
        let step =
            [1.0, 2.0, 5.0].into_iter().find(|step| step * decade >= least_step).unwrap_or(10.0) * decade;
        let ticks = ((low / step).ceil() as i32..=(high / step) as i32).map(|index| f64::from(index) * step);
        Self { scale: Scale::Linear, range: low..high, ticks: ticks.collect() }
    }

    /// Where `value` lies if the axis runs between two pixels. That may be outside them.
    pub fn pixel(&self, value: f64, (first, last): Span) -> i32 {
        let [value, start, end] = [value, self.range.start, self.range.end]
            .map(|value| if self.scale.is_log() { value.ln() } else { value });
        // Far enough out for a line towards it to look right, and near enough not to overflow.
        let share = ((value - start) / (end - start)).clamp(-1e4, 1e4);
        first + (f64::from(last - first) * share).round() as i32
    }

    /// Each tick's pixel and label.
    pub fn ticks(&self, span: Span) -> impl Iterator<Item = (i32, String)> {
        self.ticks.iter().map(move |&tick| {
            let label = match self.scale {
                _ if tick >= 1e9 => format!("{tick:.1e}"),
                Scale::Bytes => wording::bytes(tick),
                _ => wording::number(tick),
            };
            (self.pixel(tick, span), label)
        })
    }

    /// In characters.
    pub fn longest_label(&self) -> usize {
        self.ticks((0, 1)).map(|(_, label)| label.chars().count()).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

        #[test]
        fn any_values_fit_and_get_a_few_ticks(
            exponents in prop::collection::vec(-3.0..9.0_f64, 1..4),
            scale in prop::sample::select(&[0, 1, 2, 3][..]),
        ) {
            let values = || exponents.iter().map(|exponent| 10_f64.powf(*exponent));
            let axis = Axis::new([Scale::Linear, Scale::Log2, Scale::Log10, Scale::Bytes][scale], values(), 6);
            prop_assert!((1..=6).contains(&axis.ticks.len()), "{:?}", axis.ticks);
            prop_assert!(values().all(|value| (0..=400).contains(&axis.pixel(value, (0, 400)))));
        }
    }
}
