//! `compare --json`, for scripts. Later releases add keys, and never rename one or change its type.

use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail};
use bench_schema::files;
use serde::{Serialize, Serializer};
use serde_json::Number;

use super::Findings;
use super::conclusion::{Answer, Conclusion};
use super::finding::{Comparison, Finding};
use crate::cli::CompareArgs;
use crate::console;
use crate::report::json::is_text;
use crate::results::{self, Case, Column, FailedLaunch, Setup};
use crate::stats::{DEFAULT_RISK, Sample};

#[derive(Clone, Copy)]
pub enum Destination<'a> {
    Stdout,
    File(&'a Path),
}

impl<'a> Destination<'a> {
    /// Refuses a file that cannot be written, or that is one of the `inputs` by any name.
    pub fn checked(path: &'a Path, inputs: [&Path; 2]) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::Stdout);
        }
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let is_it = |input: &Path| identity(path).is_some_and(|own| identity(input) == Some(own));
        if let Some(input) = inputs.into_iter().flat_map(results::files_of).find(|input| is_it(input)) {
            bail!("--json would overwrite its input {}; name another file", input.display());
        }
        files::check_writable(path)?;
        Ok(Self::File(path))
    }
}

#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    halobench: &'static str,
    conclusion: Answer,
    exit_status: u8,
    text: &'a str,
    threshold_percent: f64,
    strict: bool,
    comparisons: Vec<Compared<'a>>,
    only_in_old: Vec<Unmatched<'a>>,
    only_in_new: Vec<Unmatched<'a>>,
    failed_launches: Vec<Failed<'a>>,
}

#[derive(Serialize)]
struct Compared<'a> {
    finding: Finding,
    measure: Option<&'static str>,
    ratio: Option<f64>,
    interval: Option<(f64, f64)>,
    old: Side<'a>,
    new: Side<'a>,
    case: Columns<'a>,
    changes: Vec<Change<'a>>,
}

#[derive(Serialize)]
struct Side<'a> {
    median: Option<f64>,
    verified: &'static str,
    runs: usize,
    launches: usize,
    warnings: Vec<&'a str>,
}

#[derive(Serialize)]
struct Change<'a> {
    column: &'static str,
    old: Option<Cell<'a>>,
    new: Option<Cell<'a>>,
}

#[derive(Serialize)]
struct Unmatched<'a> {
    verified: &'static str,
    case: Columns<'a>,
}

#[derive(Serialize)]
struct Failed<'a> {
    launch: &'a str,
    label: &'a str,
    command: &'a str,
    outcome: &'a str,
    detail: &'a str,
    only_in_new: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Cell<'a> {
    Text(&'a str),
    Number(Number),
}

/// `None` for an empty one.
fn cell(setup: &Setup, column: Column) -> Option<Cell<'_>> {
    let text = Some(&setup[column]).filter(|text| !text.is_empty())?;
    if is_text(column) { Some(Cell::Text(text)) } else { text.parse().ok().map(Cell::Number) }
}

/// The columns that define a case, as `summary.json` has them.
struct Columns<'a>(&'a Setup);

impl Serialize for Columns<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(
            Column::OF_CASE.iter().filter_map(|&column| Some((column.name(), cell(self.0, column)?))),
        )
    }
}

fn compared<'a>(&Comparison { old, new, ref measured, finding }: &Comparison<'a>) -> Compared<'a> {
    let measured = measured.as_ref();
    let ratio = measured.map(|measured| measured.slowdown(DEFAULT_RISK));
    let side = |case: &'a Case, sample: Option<&Sample>| Side {
        median: sample.map(|sample| sample.median.value),
        verified: case.verdict.word(),
        runs: case.runs,
        launches: case.launches,
        warnings: case.warnings.iter().map(String::as_str).collect(),
    };
    let change = |&column: &Column| Change {
        column: column.name(),
        old: cell(&old.setup, column),
        new: cell(&new.setup, column),
    };
    let changed = Column::OF_CASE.iter().filter(|&&column| old.setup[column] != new.setup[column]);
    Compared {
        finding,
        measure: measured.map(|measured| measured.name),
        ratio: ratio.map(|ratio| ratio.value),
        interval: ratio.and_then(|ratio| ratio.interval),
        old: side(old, measured.map(|measured| measured.old)),
        new: side(new, measured.map(|measured| measured.new)),
        case: Columns(&new.setup),
        changes: changed.map(change).collect(),
    }
}

fn unmatched<'a>(cases: &[&'a Case]) -> Vec<Unmatched<'a>> {
    cases.iter().map(|case| Unmatched { verified: case.verdict.word(), case: Columns(&case.setup) }).collect()
}

fn failed<'a>(launches: &[&'a FailedLaunch], only_in_new: bool) -> impl Iterator<Item = Failed<'a>> {
    launches.iter().map(move |it| Failed {
        launch: &it.launch,
        label: &it.label,
        command: &it.command,
        outcome: &it.outcome,
        detail: &it.detail,
        only_in_new,
    })
}

pub fn write(
    destination: Destination,
    args: &CompareArgs,
    findings: &Findings,
    conclusion: &Conclusion,
) -> Result<()> {
    let Findings { matching, comparisons, failed: launches, .. } = findings;
    let document = Document {
        schema: 1,
        halobench: env!("CARGO_PKG_VERSION"),
        conclusion: conclusion.answer,
        exit_status: conclusion.status as u8,
        text: &conclusion.text,
        threshold_percent: args.threshold,
        strict: args.strict,
        comparisons: comparisons.iter().map(compared).collect(),
        only_in_old: unmatched(&matching.only_old),
        only_in_new: unmatched(&matching.only_new),
        failed_launches: failed(&launches.only_in_new, true)
            .chain(failed(&launches.in_both, false))
            .collect(),
    };
    let fill = |file: &mut dyn Write| {
        serde_json::to_writer(&mut *file, &document)?;
        writeln!(file)?;
        file.flush()
    };
    match destination {
        Destination::Stdout => console::delivered(fill(&mut BufWriter::new(io::stdout()))),
        Destination::File(path) => Ok(files::replace(path, fill)?),
    }
}
