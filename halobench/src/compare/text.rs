//! A comparison as a person reads it.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Findings;
use super::conclusion::Conclusion;
use super::finding::Comparison;
use super::matching::Matching;
use crate::console;
use crate::results::{Case, Column, Column::*, Results, Verdict, varying};
use crate::stats::DEFAULT_RISK;
use crate::wording::{count, number};

const HEADER: [&str; 7] = ["finding", "old", "new", "time ratio", "95% interval", "runs", "case"];

/// `transport: "ipc" -> "mpi"`, for each of `columns` that differs.
fn changes<'a>(old: &'a Case, new: &'a Case, columns: &'a [Column]) -> impl Iterator<Item = String> {
    let changed = columns.iter().filter(|&&column| old.setup[column] != new.setup[column]);
    changed
        .map(|&column| format!("{}: \"{}\" -> \"{}\"", column.name(), &old.setup[column], &new.setup[column]))
}

fn table_row(&Comparison { old, new, ref measured, finding }: &Comparison, naming: &[Column]) -> [String; 7] {
    let [was, is, ratio, interval] = measured.as_ref().map_or_else(Default::default, |measured| {
        let [was, is] = [measured.old, measured.new]
            .map(|sample| format!("{} {}", number(sample.median.value), measured.unit));
        let ratio = measured.slowdown(DEFAULT_RISK);
        let interval =
            ratio.interval.map_or_else(String::new, |(low, high)| format!("{low:.3} to {high:.3}"));
        [was, is, format!("{:.3}", ratio.value), interval]
    });
    let changed: String =
        changes(old, new, Column::CONFIGURATION).map(|change| format!(" [{change}]")).collect();
    let name = name(new, naming) + &changed;
    [finding.words().into(), was, is, ratio, interval, format!("{}/{}", old.runs, new.runs), name]
}

fn name(case: &Case, naming: &[Column]) -> String {
    case.setup.describe(naming) + if case.verdict == Verdict::Inconclusive { " (inconclusive)" } else { "" }
}

/// The columns that name a case: the basic ones, and whichever tell cases apart.
fn naming_columns([old, new]: [&Results; 2]) -> Vec<Column> {
    let [varying_old, varying_new] =
        [old, new].map(|side| varying(side.cases.iter().map(|case| &case.setup)));
    let varying_overall = varying(old.cases.iter().chain(&new.cases).map(|case| &case.setup));
    let mut naming = Column::OF_CASE.to_vec();
    naming.retain(|column| {
        [Benchmark, GridW, BlockW, Reuse].contains(column)
            || varying_old.contains(column)
            || varying_new.contains(column)
            || (varying_overall.contains(column) && Column::CONFIGURATION.contains(column))
    });
    naming
}

/// Says on standard error what limits the findings.
pub fn warn(findings: &Findings) {
    let idle = findings.mpi_changes().filter(|(_, is_used)| !is_used).count();
    if idle > 0 {
        console::note(format_args!(
            "warning: the MPI library differs, but no halo went through MPI in {idle} of {}, so they say \
             nothing about it; run several ranks with --transport mpi",
            count(findings.mpi_changes().count(), "case")
        ));
    }
    let measured = findings.comparisons.iter().filter_map(|comparison| comparison.measured.as_ref());
    let single = measured.filter(|it| it.old.median.within_launch || it.new.median.within_launch).count();
    if single > 0 {
        console::note(format_args!(
            "warning: in {}, one side's repetitions all come from one launch, so the interval leaves out how much \
             launches differ; `halobench sweep` launches each repetition apart",
            count(single, "comparison")
        ));
    }
}

fn print_list(heading: &str, items: impl IntoIterator<Item = String>) -> Result<()> {
    let lines: String = items.into_iter().map(|item| format!("\n  {item}")).collect();
    if lines.is_empty() { Ok(()) } else { console::print(format_args!("{heading}:{lines}\n")) }
}

/// Prints the table, the lists and the conclusion, unless that is an error.
pub fn print(findings: &Findings, conclusion: &Conclusion) -> Result<()> {
    let Findings { sides, matching: Matching { pairs, only_old, only_new }, comparisons, failed } = findings;
    let naming = naming_columns(*sides);
    let rows: Vec<_> = comparisons.iter().map(|comparison| table_row(comparison, &naming)).collect();
    if !rows.is_empty() {
        console::print(format_args!("{}\n", console::table(HEADER, &rows)))?;
    }
    let unmatched = |case: &&Case| {
        let remark = match () {
            () if case.failed_unexpectedly() => " (FAILED verification)",
            () if case.check_missed_a_fault() => " (BROKEN CHECK)",
            () => "",
        };
        name(case, &naming) + remark
    };
    let environment = pairs.iter().flat_map(|(old, new)| changes(old, new, Column::ENVIRONMENT));
    print_list("The environment differs", environment.collect::<BTreeSet<_>>())?;
    let warnings = pairs.iter().flat_map(|(old, new)| old.warnings.union(&new.warnings));
    print_list("The benchmarks warned of", warnings.map(ToString::to_string).collect::<BTreeSet<_>>())?;
    print_list("Only in OLD", only_old.iter().map(unmatched))?;
    print_list("Only in NEW", only_new.iter().map(unmatched))?;
    print_list(
        "Launches that failed only in NEW",
        failed.only_in_new.iter().map(|launch| format!("{}: {}", launch.command, launch.detail)),
    )?;
    if conclusion.is_error { Ok(()) } else { console::print(&conclusion.text) }
}
