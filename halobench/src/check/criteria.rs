//! The flags that say what a machine must meet. A sweep keeps them beside its rows.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use serde::{Deserialize, Serialize};

use crate::cli::percent;
use crate::results::Results;
use crate::text_file;

const FILE: &str = "criteria.json";

/// Healthy GPUs of one model, and healthy links of one kind, differ by less than this.
const DEFAULT_TOLERANCE_PERCENT: f64 = 15.0;

#[derive(Args, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "What the machine must meet")]
pub struct Criteria {
    /// Name no part that is less than this much slower than its peers or its baseline [default: 15%]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    tolerance: Option<f64>,
    /// The longest that a stencil's iteration may take, such as 1.5ms
    #[arg(long, value_name = "TIME", value_parser = microseconds)]
    pub max_iteration_time: Option<f64>,
    /// The longest that any pair's smallest message may take: 4us, or within=2us,between=5us for links within and between hosts
    #[arg(long, value_name = "TIME", value_parser = |typed: &str| LinkLimit::parse(typed, microseconds))]
    max_latency: Option<LinkLimit>,
    /// The least that any pair must reach with its largest message: 20GB/s, or within=300GB/s,between=200Gbit/s
    #[arg(long, value_name = "RATE", value_parser = |typed: &str| LinkLimit::parse(typed, megabytes_per_second))]
    min_bandwidth: Option<LinkLimit>,
    /// Accept nothing less than this many hosts [default: in a sweep of a whole batch job, its nodes]
    #[arg(long, value_name = "N")]
    pub hosts: Option<usize>,
    /// Each host must have measured this many distinct GPUs [default: in a sweep of a whole Slurm job, its own count]
    #[arg(long, value_name = "N")]
    pub gpus_per_host: Option<usize>,
    /// Also judge each rank and link against its own figures in this earlier acceptance: a sweep's directory, or a file
    #[arg(long, value_name = "PATH", value_parser = |typed: &str| std::path::absolute(typed))]
    pub baseline: Option<PathBuf>,
    /// Whether the sweep has launches left.
    #[arg(skip)]
    pub is_unfinished: bool,
    /// Whether they include those that a sweep kept.
    #[arg(skip)]
    #[serde(skip)]
    pub are_stored: bool,
}

/// A limit on links, in the unit of the CSV.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a limit is a number, or has the keys `within` and `between`"
)]
enum LinkLimit {
    All(f64),
    BySpan { within: Option<f64>, between: Option<f64> },
}

impl LinkLimit {
    fn parse(typed: &str, value: fn(&str) -> Result<f64, &'static str>) -> Result<Self, &'static str> {
        if !typed.contains('=') {
            return value(typed).map(Self::All);
        }
        let (mut within, mut between) = (None, None);
        for item in typed.split(',') {
            match item.split_once('=').map(|(span, amount)| (span.trim(), amount.trim())) {
                Some(("within", amount)) if within.is_none() => within = Some(value(amount)?),
                Some(("between", amount)) if between.is_none() => between = Some(value(amount)?),
                _ => return Err("give one value, or within=VALUE,between=VALUE, or either of those"),
            }
        }
        Ok(Self::BySpan { within, between })
    }

    fn of(limit: Option<Self>, crosses: bool) -> Option<f64> {
        match limit? {
            Self::All(limit) => Some(limit),
            Self::BySpan { within, between } => [within, between][usize::from(crosses)],
        }
    }

    /// A span that `given` leaves open keeps its `stored` limit.
    fn merged(given: Option<Self>, stored: Option<Self>) -> Option<Self> {
        match [false, true].map(|crosses| Self::of(given, crosses).or(Self::of(stored, crosses))) {
            [within, between] if within == between => within.map(Self::All),
            [within, between] => Some(Self::BySpan { within, between }),
        }
    }
}

impl Criteria {
    pub fn store(&self, sweep: &Path) -> Result<()> {
        let text = serde_json::to_vec_pretty(self)
            .context("cannot record the --baseline; give it a plainer name")?;
        Ok(bench_schema::files::replace(&sweep.join(FILE), |file| file.write_all(&text))?)
    }

    pub fn are_stored_in(sweep: &Path) -> bool {
        sweep.join(FILE).is_file()
    }

    /// Those that a sweep kept in this directory, if it did.
    pub fn stored_in(sweep: &Path) -> Result<Option<Self>> {
        let file = sweep.join(FILE);
        let read = || {
            serde_json::from_str(&text_file::read(&file)?).with_context(|| {
                format!(
                    "cannot read {}; mend it, or write `{{}}` in its place and give the limits as flags",
                    file.display()
                )
            })
        };
        Self::are_stored_in(sweep).then(read).transpose()
    }

    /// These, and where they say nothing, the `stored` ones.
    pub fn or(&self, stored: Option<Self>) -> Self {
        let Some(stored) = stored else { return self.clone() };
        Self {
            tolerance: self.tolerance.or(stored.tolerance.filter(|percent| *percent >= 0.0)),
            max_iteration_time: self.max_iteration_time.or(stored.max_iteration_time),
            max_latency: LinkLimit::merged(self.max_latency, stored.max_latency),
            min_bandwidth: LinkLimit::merged(self.min_bandwidth, stored.min_bandwidth),
            hosts: self.hosts.or(stored.hosts),
            gpus_per_host: self.gpus_per_host.or(stored.gpus_per_host),
            baseline: self.baseline.clone().or(stored.baseline),
            is_unfinished: stored.is_unfinished,
            are_stored: true,
        }
    }

    pub fn load_baseline(&self) -> Result<Option<Results>> {
        let load =
            |path| Results::load_some(&[path]).context("cannot read the baseline; name it with --baseline");
        self.baseline.as_ref().map(load).transpose()
    }

    /// The limit on bandwidth if `is_rate`, and else on latency, for links that cross between hosts or do not.
    pub fn link_limit(&self, is_rate: bool, crosses: bool) -> Option<f64> {
        LinkLimit::of(if is_rate { self.min_bandwidth } else { self.max_latency }, crosses)
    }

    pub fn link_flag(is_rate: bool) -> &'static str {
        if is_rate { "--min-bandwidth" } else { "--max-latency" }
    }

    /// As a fraction.
    pub fn tolerance(&self) -> f64 {
        self.tolerance.unwrap_or(DEFAULT_TOLERANCE_PERCENT) / 100.0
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
