//! `halobench compare`: is NEW slower than OLD, or newly wrong?

mod conclusion;
mod finding;
mod matching;

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use anyhow::{Result, ensure};

use crate::cli::CompareArgs;
use crate::results::{Case, Column, Column::*, FailedLaunch, Results, varying};
use crate::stats::USUAL_RISK;
use crate::wording::{count, number};
use crate::{Status, console, sweep};
use conclusion::FailedLaunches;
use finding::Comparison;
use matching::{FOUND_AT_RUN_TIME, Matching};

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
        let ratio = measured.slowdown(USUAL_RISK);
        let interval =
            ratio.interval.map_or_else(String::new, |(low, high)| format!("{low:.3} to {high:.3}"));
        [was, is, format!("{:.3}", ratio.value), interval]
    });
    let changed: String =
        changes(old, new, &FOUND_AT_RUN_TIME).map(|change| format!(" [{change}]")).collect();
    let name = new.setup.describe(naming) + &changed;
    [finding.words().into(), was, is, ratio, interval, format!("{}/{}", old.runs, new.runs), name]
}

/// The columns that name a case: the basic ones, and whichever tell cases apart.
fn naming_columns(old: &Results, new: &Results) -> Vec<Column> {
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

fn warn_of_single_launches(comparisons: &[Comparison]) {
    let measured = comparisons.iter().filter_map(|comparison| comparison.measured.as_ref());
    let single = measured.filter(|it| it.old.median.within_launch || it.new.median.within_launch).count();
    if single > 0 {
        console::note(format_args!(
            "warning: in {}, one side's repetitions all come from one launch, so the interval leaves out how much \
             launches differ; `halobench sweep` launches each repetition apart",
            count(single, "comparison")
        ));
    }
}

fn warn_if_mpi_was_idle(pairs: &[(&Case, &Case)]) {
    let changed = || pairs.iter().filter(|(old, new)| old.setup[MpiLibrary] != new.setup[MpiLibrary]);
    let idle = changed().filter(|(old, new)| !old.used_mpi && !new.used_mpi).count();
    if idle > 0 {
        console::note(format_args!(
            "warning: the MPI library differs, but no halo went through MPI in {idle} of {}, so they say \
             nothing about it; run several ranks with --transport mpi",
            count(changed().count(), "case")
        ));
    }
}

fn with_label(mut results: Results, path: &Path, label: Option<&str>) -> Result<Results> {
    if let Some(label) = label {
        let labels: BTreeSet<_> = results.cases.iter().map(|case| case.setup[Label].to_owned()).collect();
        let known: Vec<_> = labels.iter().filter(|label| !label.is_empty()).collect();
        let known = if known.is_empty() { "none, so drop the flag".into() } else { format!("{known:?}") };
        ensure!(labels.contains(label), "{} has no label {label:?}; it has {known}", path.display());
        results.cases.retain(|case| case.setup.is(Label, label));
        results.failed_launches.retain(|launch| launch.label == label);
    }
    Ok(results)
}

fn failed_launches<'a>(old: &Results, new: &'a Results) -> FailedLaunches<'a> {
    // Wrong values are news even in a case that only crashed before.
    let kind = |launch: &FailedLaunch| {
        (sweep::case_of(&launch.launch).to_owned(), launch.outcome == sweep::Outcome::Wrong.name())
    };
    let known: HashSet<_> = old.failed_launches.iter().map(kind).collect();
    let only_in_new: Vec<_> =
        new.failed_launches.iter().filter(|launch| !known.contains(&kind(launch))).collect();
    FailedLaunches { in_both: new.failed_launches.len() - only_in_new.len(), only_in_new }
}

fn print_list(heading: &str, items: impl IntoIterator<Item = String>) -> Result<()> {
    let lines: String = items.into_iter().map(|item| format!("\n  {item}")).collect();
    if lines.is_empty() { Ok(()) } else { console::print(format_args!("{heading}:{lines}\n")) }
}

pub fn run(args: &CompareArgs) -> Result<Status> {
    let [old, new] = Results::load_pair([&args.old, &args.new])?;
    let old = with_label(old, &args.old, args.old_label.as_deref())?;
    let new = with_label(new, &args.new, args.new_label.as_deref())?;
    let matching = Matching::of(&old.cases, &new.cases);
    let Matching { pairs, only_old, only_new } = &matching;
    let comparisons = finding::judge(pairs, args.threshold);
    let failed = failed_launches(&old, &new);

    warn_if_mpi_was_idle(pairs);
    warn_of_single_launches(&comparisons);
    let naming = naming_columns(&old, &new);
    let rows: Vec<_> = comparisons.iter().map(|comparison| table_row(comparison, &naming)).collect();
    if !rows.is_empty() {
        console::print(format_args!("{}\n", console::table(HEADER, &rows)))?;
    }
    let name = |case: &&Case| {
        let remark = match () {
            () if case.failed_unexpectedly() => " (FAILED verification)",
            () if case.check_missed_a_fault() => " (BROKEN CHECK)",
            () => "",
        };
        case.setup.describe(&naming) + remark
    };
    let environment = pairs.iter().flat_map(|(old, new)| changes(old, new, Column::ENVIRONMENT));
    print_list("The environment differs", environment.collect::<BTreeSet<_>>())?;
    let warnings = pairs.iter().flat_map(|(old, new)| old.warnings.union(&new.warnings));
    print_list("The benchmarks warned of", warnings.map(ToString::to_string).collect::<BTreeSet<_>>())?;
    print_list("Only in OLD", only_old.iter().map(name))?;
    print_list("Only in NEW", only_new.iter().map(name))?;
    print_list(
        "Launches that failed only in NEW",
        failed.only_in_new.iter().map(|launch| format!("{}: {}", launch.command, launch.detail)),
    )?;
    conclusion::conclude(args, &matching, &comparisons, &failed)
}
