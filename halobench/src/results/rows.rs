//! Reads a table of results: each row's setup, and what it measured.

use anyhow::{Result, ensure};

use super::case::{FailedLaunch, Run, Verdict};
use super::cells::{self, Row, printable};
use super::columns::{Column, Kind};
use super::detail::{Detail, Details};
use super::table::Table;
use super::{Collector, Setup, parts};

/// Other columns that are read. `verify_s` only helps to tell the decimal mark.
const MEASURES: [&str; 10] = [
    "avg_iter_us",
    "p50_iter_us",
    "p99_iter_us",
    "floor_us",
    "latency_p50_us",
    "latency_p99_us",
    "bandwidth_mb_s",
    "bytes_mpi",
    "offrank_fraction",
    "verify_s",
];

pub fn read(table: &Table, collector: &mut Collector) -> Result<()> {
    if table.is_per_rank() {
        return collector.parts.read_ranks(table);
    }
    let key_columns: Vec<_> =
        Column::ALL.iter().filter_map(|&column| Some((column, table.position(column.name())?))).collect();
    let (numeric, others): (Vec<&Column>, Vec<_>) =
        Column::ALL.iter().partition(|column| column.is_numeric());
    let numeric = numeric.iter().map(|column| column.name()).chain(MEASURES).chain(parts::PAIR_NUMBERS);
    let numeric: Vec<_> = numeric.chain(Detail::COLUMNS.map(|(_, name)| name)).collect();
    let others = others.iter().map(|column| column.name()).chain(["verified", "warnings", "rank_loads"]);

    let absent: Vec<_> =
        Column::ALL.iter().copied().filter(|column| table.position(column.name()).is_none()).collect();
    let (mut setup, mut value) = (Setup::default(), String::new());
    cells::for_each_row(table, &numeric, others, |row| {
        if let Some(launch) = row.failed_launch() {
            collector.failed_launches.push(launch);
            if row.text("verified").is_empty() {
                return Ok(());
            }
        }
        for &(column, position) in &key_columns {
            row.write_canonical(column.kind(), position, &mut value)?;
            setup.set(column, &value);
        }
        absent.iter().for_each(|&column| setup.set(column, ""));
        setup.fill_defaults();
        let mut run = row.run(&setup)?;
        if setup.is_pingpong() {
            collector.parts.read_pair(row, &mut setup, &mut run)?;
        }
        collector.add(&setup, run);
        Ok(())
    })
}

impl Row<'_> {
    /// A launch that left no rows, or crashed or hung after those that it left.
    fn failed_launch(&self) -> Option<FailedLaunch> {
        let text = |name| printable(self.text(name)).collect();
        let went_amiss =
            self.text("verified").is_empty() || matches!(self.text("outcome"), "failed" | "timeout");
        (went_amiss && !self.text("detail").is_empty() && !self.text("launch").is_empty()).then(|| {
            FailedLaunch {
                launch: text("launch"),
                label: text("label"),
                command: text("command"),
                outcome: text("outcome"),
                detail: text("detail"),
            }
        })
    }

    fn run(&self, setup: &Setup) -> Result<Run> {
        let verdict = self.verdict()?;
        let (time, p50, p99) = if setup.is_pingpong() {
            ("latency_p50_us", "latency_p50_us", "latency_p99_us")
        } else {
            ("avg_iter_us", "p50_iter_us", "p99_iter_us")
        };
        let time = self.required(time)?;
        let time_us = self.number(time)?;
        ensure!(
            verdict == Verdict::Fail || time_us.is_some_and(|time| time >= 1e-6),
            self.bad(time, "is not a time above zero; correct it or delete the row")
        );
        let identity = match self.text("run_id") {
            "" => String::new(),
            launch => format!("{launch} {}", self.canonical(Kind::Setting, "rep")?),
        };
        let mut details = Details::default();
        for (detail, name) in Detail::COLUMNS {
            details[detail] = self.measure(name)?;
        }
        let rank_loads =
            self.table.position("rank_loads").filter(|&at| !self.cell(at).is_empty()).map(|at| {
                let problem =
                    "is not a list of loads such as 0:120 80;10:101 99; correct it or empty the cell";
                self.cell(at).parse().map_err(|()| self.bad(at, problem))
            });
        Ok(Run {
            identity,
            verdict,
            time_us,
            p50_us: self.measure(p50)?,
            offrank_fraction: self.measure("offrank_fraction")?,
            p99_us: self.measure(p99)?,
            floor_us: self.measure("floor_us")?,
            bandwidth_mb_s: self.measure("bandwidth_mb_s")?,
            bytes_mpi: self.measure("bytes_mpi")?,
            details,
            rank_loads: rank_loads.transpose()?,
            bad_routes: self.bad_routes()?,
            // A spreadsheet may have made 2.0 of a list of one.
            slow_ranks: self.list("slow_ranks", "2 5", |rank| rank.split(['.', ',']).next()?.parse().ok())?,
            warnings: self.warnings().map(|name| printable(name).collect()).collect(),
        })
    }
}
