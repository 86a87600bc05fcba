//! The loads of a run's epochs, in bounded memory.

use serde::{Deserialize, Serialize};

use super::load_ratio;
use crate::config::Iteration;

const MAX_EPOCHS: usize = 32;
/// Of more ranks than this, only the least, the median and the greatest load are kept.
const MAX_RANKS: usize = 16;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct LoadHistory {
    /// The busiest device's load over the mean, in the first epoch and in the last.
    pub ratios: Option<[f64; 2]>,
    /// Every epoch whose number is a multiple of 2 to this power, as text.
    epochs: Vec<String>,
    thinning: u32,
    count: u32,
}

impl LoadHistory {
    /// For each rank, each of its devices' busy seconds in one iteration.
    pub fn add(&mut self, first: Iteration, seconds: &[Vec<f64>]) {
        let ratio = load_ratio(&seconds.concat());
        self.ratios.get_or_insert([ratio; 2])[1] = ratio;
        if self.epochs.len() == MAX_EPOCHS && self.count.is_multiple_of(1 << self.thinning) {
            self.epochs = self.epochs.drain(..).step_by(2).collect();
            self.thinning += 1;
        }
        if self.count.is_multiple_of(1 << self.thinning) {
            let mut ranks: Vec<_> =
                seconds.iter().map(|devices| devices.iter().copied().fold(0.0, f64::max)).collect();
            let is_summary = ranks.len() > MAX_RANKS;
            if is_summary {
                ranks.sort_by(f64::total_cmp);
                ranks = [0, ranks.len() / 2, ranks.len() - 1].map(|place| ranks[place]).into();
            }
            let loads: Vec<_> = ranks.iter().map(|seconds| format!("{:.1}", seconds * 1e6)).collect();
            self.epochs.push(format!("{first}:{}{}", if is_summary { "~" } else { "" }, loads.join(" ")));
        }
        self.count += 1;
    }

    /// The `rank_loads` column.
    pub fn text(&self) -> String {
        self.epochs.join(";")
    }
}
