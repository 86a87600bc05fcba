//! What a repetition measured beside its time.

use std::ops::{Index, IndexMut};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detail {
    Transfers,
    BusyUpdateUs,
    BusyCopyUs,
    IdleUs,
    HaloBytes,
    Migrations,
    MigrationUs,
    LoadRatioBefore,
    LoadRatioAfter,
}

impl Detail {
    /// Each with its column, in the order above.
    pub const COLUMNS: [(Self, &str); 9] = [
        (Self::Transfers, "transfers"),
        (Self::BusyUpdateUs, "busy_update_us"),
        (Self::BusyCopyUs, "busy_copy_us"),
        (Self::IdleUs, "idle_us"),
        (Self::HaloBytes, "halo_bytes"),
        (Self::Migrations, "migrations"),
        (Self::MigrationUs, "migration_us"),
        (Self::LoadRatioBefore, "load_ratio_before"),
        (Self::LoadRatioAfter, "load_ratio_after"),
    ];
}

/// A value for each [`Detail`] that was recorded.
#[derive(Clone, Copy, Debug, Default)]
pub struct Details([Option<f64>; Detail::COLUMNS.len()]);

impl Index<Detail> for Details {
    type Output = Option<f64>;

    fn index(&self, detail: Detail) -> &Option<f64> {
        &self.0[detail as usize]
    }
}

impl IndexMut<Detail> for Details {
    fn index_mut(&mut self, detail: Detail) -> &mut Option<f64> {
        &mut self.0[detail as usize]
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
