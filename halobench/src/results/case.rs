//! Rows, and the cases that they add up to.

use std::collections::BTreeSet;

use super::{Column, Setup};
use crate::stats::{self, Sample};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Verdict {
    Pass,
    Fail,
    #[default]
    Unverified,
}

/// What one repetition measured.
#[derive(Debug, Default)]
pub struct Run {
    /// The launch and repetition, to notice a row that was given twice. Empty if unknown.
    pub identity: String,
    pub verdict: Verdict,
    /// Per iteration, or for `pingpong` the median latency.
    pub time_us: Option<f64>,
    #[allow(dead_code)]
    pub p50_us: Option<f64>,
    #[allow(dead_code)]
    pub offrank_fraction: Option<f64>,
    pub p99_us: Option<f64>,
    pub floor_us: Option<f64>,
    pub bandwidth_mb_s: Option<f64>,
    pub bytes_mpi: Option<f64>,
    /// The names of the measurement warnings that the benchmark raised.
    pub warnings: Vec<String>,
}

/// All repetitions of one setup.
#[derive(Debug)]
pub struct Case {
    pub setup: Setup,
    pub runs: usize,
    pub failed_runs: usize,
    pub verdict: Verdict,
    /// `None` if any run failed verification: a case that can be wrong has no timing.
    pub time_us: Option<Sample>,
    pub bandwidth_mb_s: Option<Sample>,
    pub p99_us: Option<f64>,
    pub floor_us: Option<f64>,
    pub used_mpi: bool,
    /// Every warning that any repetition raised, by name.
    pub warnings: BTreeSet<String>,
}

impl Case {
    pub fn new(setup: Setup, runs: &[Run]) -> Self {
        let having = |verdict| runs.iter().filter(|run| run.verdict == verdict).count();
        let failed_runs = having(Verdict::Fail);
        let verdict = match (failed_runs, having(Verdict::Unverified)) {
            (0, 0) => Verdict::Pass,
            (0, _) => Verdict::Unverified,
            _ => Verdict::Fail,
        };
        let trusted = if failed_runs == 0 { runs } else { &[] };
        let values = |measure: fn(&Run) -> Option<f64>| -> Vec<f64> {
            trusted.iter().filter_map(measure).filter(|value| *value > 0.0).collect()
        };
        let transport = &setup[Column::Transport];
        let names_mpi = transport.contains("mpi") || transport == "staged";
        Self {
            runs: runs.len(),
            failed_runs,
            verdict,
            time_us: Sample::new(values(|run| run.time_us)),
            bandwidth_mb_s: Sample::new(values(|run| run.bandwidth_mb_s)),
            p99_us: stats::median(&mut values(|run| run.p99_us)),
            floor_us: stats::median(&mut values(|run| run.floor_us)),
            used_mpi: runs.iter().any(|run| run.bytes_mpi.map_or(names_mpi, |bytes| bytes > 0.0)),
            warnings: runs.iter().flat_map(|run| &run.warnings).cloned().collect(),
            setup,
        }
    }

    pub fn median_us(&self) -> Option<f64> {
        self.time_us.as_ref().map(|time| time.median.value)
    }

    /// 1 is as fast as copying the grid once.
    pub fn share_of_floor_speed(&self) -> Option<f64> {
        Some(self.floor_us.filter(|_| !self.setup.is_provoked())? / self.median_us()?)
    }

    pub fn failed_unexpectedly(&self) -> bool {
        self.verdict == Verdict::Fail && !self.setup.may_fail()
    }
}

/// A sweep's record of a launch that left no rows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FailedLaunch {
    pub launch: String,
    pub label: String,
    pub command: String,
    pub outcome: String,
    pub detail: String,
}
