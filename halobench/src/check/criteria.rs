//! The flags that say what a machine must meet. A sweep keeps them beside its rows.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use serde::{Deserialize, Serialize};

use crate::cli::percent;
use crate::text_file;

const FILE: &str = "criteria.json";

/// Healthy GPUs of one model, and healthy links of one kind, differ by less than this.
const USUAL_TOLERANCE_PERCENT: f64 = 15.0;

#[derive(Args, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "What the machine must meet")]
pub struct Criteria {
    /// Name no part that is less than this much slower than its peers [default: 15%]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    tolerance: Option<f64>,
    /// The longest that a stencil's iteration may take, such as 1.5ms
    #[arg(long, value_name = "TIME", value_parser = microseconds)]
    pub max_iteration_time: Option<f64>,
    /// The longest that any pair's smallest message may take, such as 4us
    #[arg(long, value_name = "TIME", value_parser = microseconds)]
    pub max_latency: Option<f64>,
    /// The least that any pair must reach with its largest message, such as 20GB/s or 200Gbit/s
    #[arg(long, value_name = "RATE", value_parser = megabytes_per_second)]
    pub min_bandwidth: Option<f64>,
    /// Accept nothing less than this many hosts [default: in a sweep of a whole Slurm job, its nodes]
    #[arg(long, value_name = "N")]
    pub hosts: Option<usize>,
    /// Whether the sweep has launches left.
    #[arg(skip)]
    pub is_unfinished: bool,
}

impl Criteria {
    pub fn store(&self, sweep: &Path) -> Result<()> {
        Ok(bench_schema::files::replace(&sweep.join(FILE), |file| {
            Ok(serde_json::to_writer_pretty(file, self)?)
        })?)
    }

    /// These, and where they say nothing, those of the sweeps among `files`.
    pub fn with_stored(&self, files: &[PathBuf]) -> Result<Self> {
        let mut stored = files.iter().map(|sweep| sweep.join(FILE)).filter(|file| file.exists());
        stored.try_fold(self.clone(), |given, file| {
            let stored: Self = serde_json::from_str(&text_file::read(&file)?).with_context(|| {
                format!("cannot read {}; delete it, and give the limits as flags", file.display())
            })?;
            Ok(Self {
                tolerance: given.tolerance.or(stored.tolerance.filter(|percent| *percent >= 0.0)),
                max_iteration_time: given.max_iteration_time.or(stored.max_iteration_time),
                max_latency: given.max_latency.or(stored.max_latency),
                min_bandwidth: given.min_bandwidth.or(stored.min_bandwidth),
                hosts: given.hosts.or(stored.hosts),
                is_unfinished: given.is_unfinished || stored.is_unfinished,
            })
        })
    }

    pub fn limits_paths(&self) -> bool {
        self.max_latency.or(self.min_bandwidth).is_some()
    }

    /// As a fraction.
    pub fn tolerance(&self) -> f64 {
        self.tolerance.unwrap_or(USUAL_TOLERANCE_PERCENT) / 100.0
    }
}

fn is_positive(value: &f64) -> bool {
    value.is_finite() && *value > 0.0
}

/// A bare number has the unit of the CSV, here and below.
fn microseconds(typed: &str) -> Result<f64, &'static str> {
    let with_unit = || humantime::parse_duration(typed).ok().map(|time| time.as_nanos() as f64 / 1e3);
    typed
        .parse()
        .ok()
        .or_else(with_unit)
        .filter(is_positive)
        .ok_or("give a time above zero, such as 4us or 1.5ms")
}

fn megabytes_per_second(typed: &str) -> Result<f64, &'static str> {
    const PREFIXES: [(&str, f64); 10] = [
        ("", 1.0),
        ("k", 1e3),
        ("K", 1e3),
        ("M", 1e6),
        ("G", 1e9),
        ("T", 1e12),
        ("Ki", 1024.0),
        ("Mi", 1_048_576.0),
        ("Gi", 1_073_741_824.0),
        ("Ti", 1_099_511_627_776.0),
    ];
    let with_unit = || {
        let amount = typed.trim_end_matches("/s");
        let (number, unit) = amount.split_at(amount.trim_end_matches(char::is_alphabetic).len());
        // A small b alone could be meant as either.
        let (prefix, bytes) = unit
            .strip_suffix("bit")
            .map(|prefix| (prefix, 0.125))
            .or(unit.strip_suffix('B').map(|prefix| (prefix, 1.0)))?;
        let (_, factor) = PREFIXES.iter().find(|(known, _)| *known == prefix)?;
        Some(number.trim().parse::<f64>().ok()? * factor * bytes / 1e6)
    };
    typed
        .parse()
        .ok()
        .or_else(with_unit)
        .filter(is_positive)
        .ok_or("give a rate above zero, such as 900MB/s, 20GB/s or 200Gbit/s")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_read_in_the_units_of_the_csv() {
        assert_eq!(
            ["4", "4us", "1.5ms", "2s", "500ns"].map(microseconds),
            [4.0, 4.0, 1500.0, 2e6, 0.5].map(Ok)
        );
        let rates =
            ["900", "1e3", "20GB/s", "20 GB/s", "200Gbit/s", "1MiB/s", "2TB"].map(megabytes_per_second);
        assert_eq!(rates, [900.0, 1e3, 2e4, 2e4, 2.5e4, 1.048576, 2e6].map(Ok));
        for bad in ["", "0", "-1", "nan", "inf", "fast", "200Gb/s", "GB/s"] {
            assert!(microseconds(bad).is_err() && megabytes_per_second(bad).is_err(), "{bad}");
        }
    }
}
