//! Reads what Charm++'s Jacobi programs print. They check no values, so every run is unverified.
//!
//! A log holds one run after another: the runtime's start-up lines, the program's title and configuration, then
//! its times. What a run says of itself goes into a column where there is one, and is otherwise kept as a
//! *statement*: a few words of the log, which keep two runs apart even though nothing here knows their meaning.

mod program;
mod runtime;

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};

use super::Column::*;
use super::case::Run;
use super::setup::{CHARM, Setup};
pub use runtime::abridge;

const RESULT: &str = "JACOBI_OD_RESULT";
const AVERAGE: &str = "Average iteration time:";
const GRID: &str = "Grid:";
/// A longer line is a printed block, or no part of the log.
const MAX_LINE_BYTES: usize = 65_536;
/// Between the statements in a cell.
const SEPARATOR: &str = "; ";

/// What a log says about the configuration of one run.
#[derive(Default)]
struct Description {
    setup: Setup,
    /// Statements about the experiment, for [`LogSettings`].
    settings: BTreeSet<String>,
    /// Statements about the runtime and the machine, for [`Runtime`].
    runtime: BTreeSet<String>,
}

impl Description {
    /// From the lines above a time. A launcher may have put `prefix_bytes` of rank or time in front of each.
    fn read(source: &str, text: &str, first_line: usize, prefix_bytes: usize) -> Result<Self> {
        let mut description = Self::default();
        runtime::read(text, &mut description);
        program::read_heading(text, prefix_bytes, &mut description)
            .map_err(|(line, error)| error.context(format!("{source}, line {}", first_line + line)))?;
        Ok(description)
    }

    fn into_setup(self, label: &str) -> Setup {
        let join = |statements: BTreeSet<String>| Vec::from_iter(statements).join(SEPARATOR);
        let (mut setup, settings) = (self.setup, join(self.settings));
        setup.set(Benchmark, CHARM);
        setup.set(Label, label);
        setup.set(Runtime, &join(self.runtime));
        setup.set(LogSettings, if settings.is_empty() { LogSettings.unstated_value() } else { &settings });
        // A PE uses one device.
        if setup.is(Pes, "1") {
            setup.set(Devices, "1");
        }
        setup
    }
}

/// `text` with single spaces, and nothing that would garble a terminal or pass for a [`SEPARATOR`].
fn statement(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ").trim_end_matches(['.', '!']).replace(';', ",")
}

/// Whether this states a time that the program measured, as `Init time: 0.210 s` and `comm_us=1.25` do.
fn is_measurement(text: &str) -> bool {
    let Some((name, value)) = text.rsplit_once([':', '=']) else { return false };
    let name = name.trim().to_lowercase();
    let is_a_time = name.contains("time") || ["_us", "_ms", "_s"].iter().any(|unit| name.ends_with(unit));
    is_a_time && value.contains(['.', ',']) && !text.contains(GRID)
}

/// Without the colours of a terminal, or the no-break spaces of a web page.
fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    // Line by line, so that a broken escape sequence cannot swallow the runs below it.
    for line in text.lines() {
        if line.contains('\x1b') {
            plain.extend(anstream::adapter::strip_str(line));
        } else {
            plain.push_str(line);
        }
        plain.push('\n');
    }
    plain.replace('\u{a0}', " ")
}

/// Every run in the log. A log names no machine, so `label` keeps apart those that must not be pooled.
pub fn read(source: &str, text: &str, label: &str) -> Result<Vec<(Setup, Run)>> {
    let text = &plain(text);
    let mut runs = Vec::new();
    // The latest average, until it is clear that no result line restates it with more detail.
    let mut open: Option<(Description, Run)> = None;
    let mut close = |run: Option<(Description, Run)>| {
        runs.extend(run.map(|(description, run)| (description.into_setup(label), run)));
    };
    let (mut start, mut first_line, mut end, mut has_grid) = (0, 1, 0, false);
    for (line, number) in text.split_inclusive('\n').zip(1..) {
        let above = &text[start..end];
        end += line.len();
        let place = || format!("{source}, line {number}");
        if line.len() > MAX_LINE_BYTES {
            let matters = [RESULT, AVERAGE, GRID].iter().any(|marker| line.contains(marker));
            ensure!(!matters, "{}: the line is longer than 64 KiB; restore its line breaks", place());
            continue;
        }
        if let Some((prefix, pairs)) = line.split_once(RESULT) {
            let mut description = match open.take() {
                Some((restated, _)) => restated,
                None => Description::read(source, above, first_line, prefix.len())?,
            };
            let run = program::read_result(pairs, &mut description).with_context(place)?;
            close(Some((description, run)));
        } else if let Some((prefix, time)) = line.split_once(AVERAGE) {
            let description = Description::read(source, above, first_line, prefix.len())?;
            close(open.replace((description, average(time).with_context(place)?)));
        } else {
            let (is_grid, is_start_up) = (line.contains(GRID), runtime::is_start_up(line));
            if is_grid || is_start_up {
                close(open.take());
            }
            // The run above ended without a time, and must lend nothing to this one.
            if has_grid && (is_start_up || is_grid) {
                (start, first_line, has_grid) = (end - line.len(), number, false);
            }
            has_grid |= is_grid;
            continue;
        }
        (start, first_line, has_grid) = (end, number + 1, false);
    }
    close(open);
    Ok(runs)
}

/// `104.125 us`, `14.210 ms`
fn average(text: &str) -> Result<Run> {
    let text = text.trim();
    let is_unit = |at: usize| text[at..].starts_with(|c: char| c.is_alphabetic() && !"eE".contains(c));
    let (number, rest) =
        text.split_at(text.char_indices().map(|(at, _)| at).find(|&at| is_unit(at)).unwrap_or(text.len()));
    let unit = rest.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
    let microseconds = match unit {
        "ns" => 1e-3,
        "us" | "µs" | "μs" | "usec" => 1.0,
        "ms" | "msec" => 1e3,
        "s" | "sec" | "seconds" => 1e6,
        _ => bail!(
            "{:?} is not a time with its unit (ns, us, ms or s); is the line cut short?",
            statement(text)
        ),
    };
    timed(number.trim(), microseconds)
}

fn timed(number: &str, microseconds_each: f64) -> Result<Run> {
    let time_us = number.replace(',', ".").parse::<f64>().ok().map(|time| time * microseconds_each);
    // Twelve digits undo the rounding of the product, so that 14.21 ms is exactly 14210 µs.
    let time_us = time_us.and_then(|time| format!("{time:.11e}").parse().ok());
    let time_us = time_us.filter(|time| (1e-6..1e30).contains(time));
    ensure!(time_us.is_some(), "{number:?} is not a time above zero; correct it or delete the line");
    Ok(Run { time_us, ..Run::default() })
}
