//! What a repetition measured beside its time.

use std::ops::Index;

use bench_schema::Column::{self, *};

pub const DETAILS: [Column; 9] = [
    Transfers,
    BusyUpdateUs,
    BusyCopyUs,
    IdleUs,
    HaloBytes,
    Migrations,
    MigrationUs,
    LoadRatioBefore,
    LoadRatioAfter,
];

/// A value for each of [`DETAILS`] that was recorded.
#[derive(Clone, Copy, Debug, Default)]
pub struct Details(pub [Option<f64>; DETAILS.len()]);

impl Index<Column> for Details {
    type Output = Option<f64>;

    fn index(&self, column: Column) -> &Option<f64> {
        DETAILS.iter().position(|&detail| detail == column).map_or(&None, |place| &self.0[place])
    }
}

impl Details {
    /// The median time of `timed`, with the details of the one or two that give it. The medians of a time's parts
    /// would not add up to the median time, and these do.
    pub fn at_median(timed: impl Iterator<Item = (f64, Self)>) -> Option<(f64, Self)> {
        let mut timed: Vec<_> = timed.collect();
        timed.sort_by(|a, b| a.0.total_cmp(&b.0));
        let upper = timed.get(timed.len() / 2)?;
        let lower = &timed[(timed.len() - 1) / 2];
        let between = |index: usize| match (lower.1.0[index], upper.1.0[index]) {
            (Some(lower), Some(upper)) => Some(lower.midpoint(upper)),
            (lower, upper) => lower.or(upper),
        };
        Some((lower.0.midpoint(upper.0), Self(std::array::from_fn(between))))
    }
}
