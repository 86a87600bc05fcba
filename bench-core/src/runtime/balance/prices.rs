//! What a migration costs: assumed at first, and then learnt from those that were timed.
//!
//! A migration has two steps, and each lasts as long as its slowest device. The cells *travel*, at a price for each
//! byte that depends on the path. Then every PE *rebuilds* its tables. Every rank is told the same timings, so all
//! have the same prices.

use std::collections::BTreeMap;

use device_buffer::Path;
use serde::{Deserialize, Serialize};

/// Until a rebuild has been timed, it is taken to last this long, plus so many updates of each cell that the device
/// holds, plus so many of each cell that comes or goes, for its digest and its second field.
const REBUILD_SECONDS: f64 = 100e-6;
const UPDATES_PER_HELD_CELL: f64 = 2.0;
const UPDATES_PER_MOVED_CELL: f64 = 4.0;
/// A path's assumed rate counts as much as this many measured bytes. A smaller move shows mostly latency.
const PRIOR_WEIGHT_BYTES: f64 = (1 << 20) as f64;
/// A device that was busy with its moves for this part of the longest time may have held up the others.
const MIN_BOTTLENECK_SHARE: f64 = 0.8;

/// The bytes that came to a device or left it, by their path.
pub(crate) type Traffic = BTreeMap<Path, u64>;

/// One device's part in a migration.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Timing {
    pub traffic: Traffic,
    pub travel_s: f64,
    pub rebuild_s: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Prices {
    on_gpu: bool,
    spans_hosts: bool,
    /// For each path: the bytes that have been timed, and their seconds.
    timed: BTreeMap<Path, [f64; 2]>,
    /// The shortest so far, since an interruption only ever adds time.
    rebuild_s: Option<f64>,
}

impl Prices {
    pub fn assumed(on_gpu: bool, spans_hosts: bool) -> Self {
        Self { on_gpu, spans_hosts, ..Self::default() }
    }

    /// In bytes a second. Within a host these are `pingpong`'s, but between GPUs an estimate for PCIe 4. Between hosts
    /// they are estimates: 10 Gb/s Ethernet for `mpi`, and a 100 Gb/s NIC for `verbs`.
    fn assumed_rate(&self, path: Path) -> f64 {
        match (path, self.on_gpu) {
            (Path::Mpi, _) if self.spans_hosts => 1e9,
            (Path::Mpi, true) => 5e9,
            (Path::Mpi, false) => 4e9,
            _ if path.facts().is_some_and(|facts| facts.uses_nic) => 10e9,
            (_, true) => 20e9,
            (_, false) => 7e9,
        }
    }

    fn seconds_per_byte(&self, path: Path) -> f64 {
        let [bytes, seconds] = self.timed.get(&path).copied().unwrap_or_default();
        (seconds + PRIOR_WEIGHT_BYTES / self.assumed_rate(path)) / (bytes + PRIOR_WEIGHT_BYTES)
    }

    pub fn travel_s(&self, traffic: &Traffic) -> f64 {
        traffic.iter().map(|(&path, &bytes)| bytes as f64 * self.seconds_per_byte(path)).sum()
    }

    /// For a device that holds this many chares, sees this many come or go, and updates one in `update_s`.
    pub fn rebuild_s(&self, held: u32, moved: u32, update_s: f64) -> f64 {
        let updates = UPDATES_PER_HELD_CELL * f64::from(held) + UPDATES_PER_MOVED_CELL * f64::from(moved);
        self.rebuild_s.unwrap_or(REBUILD_SECONDS + updates * update_s)
    }

    /// From every device's part in one migration.
    ///
    /// A device with little to move may have waited for a partner with much. So of those that took longest, only the
    /// one with the dearest traffic counts. Its paths share its time as their present prices do.
    pub fn learn(&mut self, timings: &[Timing]) {
        let longest = |step: fn(&Timing) -> f64| timings.iter().map(step).fold(0.0, f64::max);
        let rebuild_s = longest(|timing| timing.rebuild_s);
        self.rebuild_s = Some(self.rebuild_s.map_or(rebuild_s, |shortest| shortest.min(rebuild_s)));

        let movers = || timings.iter().filter(|timing| !timing.traffic.is_empty());
        let travel_s = movers().map(|timing| timing.travel_s).fold(0.0, f64::max);
        let slowest = movers().filter(|timing| timing.travel_s >= MIN_BOTTLENECK_SHARE * travel_s);
        let priced = slowest.map(|timing| (self.travel_s(&timing.traffic), timing));
        let Some((expected_s, timing)) = priced.max_by(|a, b| a.0.total_cmp(&b.0)) else { return };
        for (&path, &bytes) in &timing.traffic {
            let share = bytes as f64 * self.seconds_per_byte(path) / expected_s;
            let [all_bytes, all_seconds] = self.timed.entry(path).or_default();
            *all_bytes += bytes as f64;
            *all_seconds += share * timing.travel_s;
        }
    }

    /// The prices that rest on a measurement, if any do.
    pub fn in_words(&self) -> Option<String> {
        let rate = |&path: &Path| format!("{:.3} GB/s over {path}", 1e-9 / self.seconds_per_byte(path));
        let rates = Vec::from_iter(self.timed.keys().map(rate)).join(", ");
        Some(format!("{rates}, and {:.3} us to rebuild the tables", 1e6 * self.rebuild_s?))
    }
}
