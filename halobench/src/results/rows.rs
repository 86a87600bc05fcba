//! Reads a table's rows by column name, and checks every value that it uses.

use anyhow::{Error, Result, anyhow, bail, ensure};
use csv::StringRecord;

use super::case::{FailedLaunch, Run, Verdict};
use super::columns::{Column, Kind};
use super::detail::{Detail, Details};
use super::number::{Evidence, Notation};
use super::table::Table;
use super::{Collector, Setup};
use crate::spreadsheet;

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
    let measures = || MEASURES.into_iter().chain(Detail::COLUMNS.map(|(_, name)| name));
    let key_columns: Vec<_> =
        Column::ALL.iter().filter_map(|&column| Some((column, table.position(column.name())?))).collect();
    for name in Column::ALL.iter().map(|column| column.name()).chain(measures()).chain([
        "verified",
        "warnings",
        "rank_loads",
    ]) {
        if let Some((again, _)) = table.header.iter().enumerate().filter(|(_, other)| *other == name).nth(1) {
            bail!("{}: the header has this name twice; rename one", table.locate(table.header_line, again));
        }
    }

    let numeric =
        key_columns.iter().filter(|(column, _)| matches!(column.kind(), Kind::Whole | Kind::Decimal));
    let numeric = numeric.map(|(_, position)| *position);
    let numeric: Vec<_> = numeric.chain(measures().filter_map(|name| table.position(name))).collect();
    let mut evidence = Evidence::default();
    for record in table.records() {
        let (_, record) = record?;
        numeric.iter().filter_map(|&position| record.get(position)).for_each(|cell| evidence.add(cell));
    }
    let notation = evidence.notation(table.delimiter);

    let absent: Vec<_> =
        Column::ALL.iter().copied().filter(|column| table.position(column.name()).is_none()).collect();
    let (mut setup, mut value) = (Setup::default(), String::new());
    table.for_each_row(|line, record| {
        let row = Row { table, notation, line, record };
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
        collector.add(&setup, row.run(&setup)?);
        Ok(())
    })
}

struct Row<'a> {
    table: &'a Table<'a>,
    notation: Notation,
    line: usize,
    record: &'a StringRecord,
}

fn is_blank(c: char) -> bool {
    c.is_control() || c.is_whitespace()
}

/// Control characters would garble a terminal and make an SVG invalid. A no-break space would split a case.
fn printable(text: &str) -> impl Iterator<Item = char> {
    text.chars().map(|c| if is_blank(c) { ' ' } else { c })
}

impl Row<'_> {
    fn cell(&self, position: usize) -> &str {
        spreadsheet::unprotect(self.record.get(position).unwrap_or("").trim_matches(is_blank))
    }

    fn text(&self, name: &str) -> &str {
        self.table.position(name).map_or("", |position| self.cell(position))
    }

    fn bad(&self, position: usize, problem: &str) -> Error {
        let value: String = printable(self.cell(position)).take(60).collect();
        anyhow!("{}: \"{value}\" {problem}", self.table.locate(self.line, position))
    }

    fn number(&self, position: usize) -> Result<Option<f64>> {
        match self.cell(position) {
            "" | "NA" | "N/A" | "n/a" | "NULL" | "null" => Ok(None),
            cell => self.notation.parse(cell).map(Some).map_err(|problem| self.bad(position, problem)),
        }
    }

    fn measure(&self, name: &str) -> Result<Option<f64>> {
        self.table.position(name).map_or(Ok(None), |position| self.number(position))
    }

    fn required(&self, name: &str) -> Result<usize> {
        self.table.position(name).ok_or_else(|| {
            let (source, line) = (self.table.source, self.table.header_line);
            anyhow!("{source}, line {line}: the header has no `{name}` column; restore it")
        })
    }

    fn write_canonical(&self, kind: Kind, position: usize, value: &mut String) -> Result<()> {
        let cell = self.cell(position);
        value.clear();
        match kind {
            Kind::Release => match cell.replace(',', ".").parse::<f64>() {
                Ok(number) => value.push_str(&format!("{number:?}")),
                Err(_) => value.extend(printable(cell)),
            },
            Kind::Text => value.extend(printable(cell)),
            Kind::Keyword => value.extend(printable(cell).map(|c| c.to_ascii_lowercase())),
            Kind::Setting => {
                if self.write_canonical(Kind::Whole, position, value).is_err() {
                    self.write_canonical(Kind::Keyword, position, value)?;
                }
            }
            // Kept as written, because a 64-bit seed does not survive a trip through f64.
            _ if cell == "0" || (cell.parse::<u64>().is_ok() && !cell.starts_with(['0', '+'])) => {
                value.push_str(cell);
            }
            Kind::Whole if cell.eq_ignore_ascii_case("true") => value.push('1'),
            Kind::Whole if cell.eq_ignore_ascii_case("false") => value.push('0'),
            Kind::Whole | Kind::Decimal => {
                let Some(number) = self.number(position)? else { return Ok(()) };
                let fits = kind == Kind::Decimal || number.fract() == 0.0;
                ensure!(fits, self.bad(position, "is not a whole number; correct it or delete the row"));
                value.push_str(&number.to_string());
            }
        }
        Ok(())
    }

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
        let verified = self.required("verified")?;
        let verdict = match self.cell(verified).to_lowercase().as_str() {
            "pass" => Verdict::Pass,
            "fail" => Verdict::Fail,
            "off" => Verdict::Unverified,
            _ => return Err(self.bad(verified, "is not pass, fail or off; correct it or delete the row")),
        };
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
        let mut identity = String::new();
        if !self.text("run_id").is_empty() {
            if let Some(rep) = self.table.position("rep") {
                self.write_canonical(Kind::Setting, rep, &mut identity)?;
            }
            identity = format!("{} {identity}", self.text("run_id"));
        }
        let warnings = self.text("warnings").split('+').map(str::trim).filter(|name| !name.is_empty());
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
            warnings: warnings.map(|name| printable(name).collect()).collect(),
        })
    }
}
