//! The `rank_loads` column: each rank's busy time in an iteration, from one balancing to the next.
//!
//! A cell is `FIRST_ITERATION:LOAD LOAD ...` for each epoch, with `;` between them. After a leading `~`, an epoch's
//! loads are the least, the median and the most of all ranks.

use std::str::FromStr;

use crate::stats::median;

#[derive(Clone, Debug, PartialEq)]
pub struct RankLoads {
    is_summary: bool,
    /// Each epoch's first iteration, and its loads in microseconds. All epochs have as many, and one at least.
    epochs: Vec<(u64, Vec<f64>)>,
}

impl FromStr for RankLoads {
    type Err = ();

    fn from_str(cell: &str) -> Result<Self, ()> {
        let epoch = |text: &str| {
            let (first, loads) = text.trim_start_matches('~').split_once(':')?;
            let load = |load: &str| load.parse().ok().filter(|load| (0.0..1e30).contains(load));
            Some((first.parse().ok()?, loads.split_whitespace().map(load).collect::<Option<Vec<_>>>()?))
        };
        let epochs = cell.split(';').map(epoch).collect::<Option<Vec<_>>>().ok_or(())?;
        let is_summary = cell.starts_with('~');
        let width = if is_summary { 3 } else { epochs[0].1.len().max(1) };
        epochs.iter().all(|(_, loads)| loads.len() == width).then_some(Self { is_summary, epochs }).ok_or(())
    }
}

impl RankLoads {
    /// A named line of iteration and load for each rank, or for over `most_ranks` three that sum them up.
    pub fn lines(&self, most_ranks: usize) -> Vec<(String, Vec<(f64, f64)>)> {
        let line = |load: &dyn Fn(&[f64]) -> f64| {
            self.epochs.iter().map(|(first, loads)| (*first as f64, load(loads))).collect()
        };
        let ranks = self.epochs[0].1.len();
        if !self.is_summary && ranks <= most_ranks {
            return (0..ranks).map(|rank| (format!("rank {rank}"), line(&|loads| loads[rank]))).collect();
        }
        vec![
            ("busiest rank".into(), line(&|loads| loads.iter().copied().fold(0.0, f64::max))),
            ("median rank".into(), line(&|loads| median(&mut loads.to_vec()).unwrap_or(0.0))),
            ("least busy rank".into(), line(&|loads| loads.iter().copied().fold(f64::MAX, f64::min))),
        ]
    }
}
