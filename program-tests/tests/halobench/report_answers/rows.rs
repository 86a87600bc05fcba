//! Synthetic rows, steady or noisy.

use std::collections::{BTreeSet, HashMap};

use fastrand::Rng;

use super::report::Report;
use crate::common::normal;

pub type Changes<'a> = &'a [(&'a str, &'a str)];

const USUAL: [(&str, &str); 22] = [
    ("benchmark", "jacobi-overdecomp"),
    ("label", ""),
    ("mpi_library", "Open MPI"),
    ("ranks", "2"),
    ("devices", "1"),
    ("engine", "batched"),
    ("reuse", "callback-double"),
    ("transport", "ipc"),
    ("coalesce", "on"),
    ("grid_w", "4096"),
    ("grid_h", "4096"),
    ("block_w", "1024"),
    ("block_h", "1024"),
    ("chares", "16"),
    ("latency_us", "0"),
    ("offrank_fraction", "0.5"),
    ("warnings", ""),
    ("verified", "pass"),
    ("floor_us", "1000"),
    ("run_id", ""),
    ("rep", ""),
    ("avg_iter_us", ""),
];

/// A benchmark's CSV. Each row is a launch of its own, unless it is given a `run_id`.
#[derive(Default)]
pub struct Rows(Vec<HashMap<String, String>>);

impl Rows {
    pub fn add(&mut self, block: u32, changes: Changes, times: &[f64]) -> &mut Self {
        let (size, chares) = (block.to_string(), (4096 / block).pow(2).to_string());
        for time in times {
            let (row, time) = (self.0.len().to_string(), time.to_string());
            let own = [
                ("block_w", &size[..]),
                ("block_h", &size),
                ("chares", &chares),
                ("run_id", &row),
                ("rep", &row),
                ("avg_iter_us", &time),
            ];
            let cells = USUAL.iter().chain(&own).chain(changes.iter().rev());
            self.0.push(cells.map(|&(name, value)| (name.into(), value.into())).collect());
        }
        self
    }

    /// Plain MPI on two ranks, with a block for each.
    pub fn add_plain_mpi(&mut self, changes: Changes, times: &[f64]) -> &mut Self {
        let plain = [
            ("engine", "plain-mpi"),
            ("reuse", "none"),
            ("registration", "none"),
            ("transport", "mpi"),
            ("block_h", "2048"),
            ("chares", "2"),
        ];
        self.add(4096, &[changes, &plain].concat(), times)
    }

    /// Log-normal noise on the time and on the copy.
    pub fn add_noisy(&mut self, block: u32, changes: Changes, median: f64, noise: &mut Noise) {
        for _ in 0..noise.repetitions {
            let floor = (1000.0 * noise.factor()).to_string();
            self.add(block, &[changes, &[("floor_us", &floor)]].concat(), &[median * noise.factor()]);
        }
    }

    pub fn csv(&self) -> String {
        let header = Vec::from_iter(BTreeSet::from_iter(self.0.iter().flat_map(HashMap::keys).cloned()));
        let rows = self
            .0
            .iter()
            .map(|row| header.iter().map(|name| row.get(name).cloned().unwrap_or_default()).collect());
        std::iter::once(header.clone()).chain(rows).map(|cells| cells.join(",") + "\n").collect()
    }

    pub fn report(&self) -> Report {
        Report::of(&self.csv())
    }
}

pub struct Noise {
    pub random: Rng,
    pub level: f64,
    pub repetitions: usize,
}

impl Noise {
    pub fn factor(&mut self) -> f64 {
        (self.level * normal(&mut self.random)).exp()
    }
}

/// Three steady repetitions with this median.
pub fn steady(median: f64) -> [f64; 3] {
    [median * 1.002, median * 0.999, median]
}
