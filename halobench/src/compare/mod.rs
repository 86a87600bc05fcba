//! `halobench compare`: is NEW slower than OLD, or newly wrong?

mod conclusion;
mod finding;
mod json;
mod matching;
mod text;

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use anyhow::{Result, ensure};

use crate::cli::CompareArgs;
use crate::results::{Case, Column::*, FailedLaunch, Results, group_by};
use crate::{Status, sweep};
use finding::Comparison;
use json::Destination;
use matching::Matching;

/// All that the two sides show. The text, the JSON and the conclusion each read it here.
struct Findings<'a> {
    sides: [&'a Results; 2],
    matching: Matching<'a>,
    comparisons: Vec<Comparison<'a>>,
    failed: FailedLaunches<'a>,
}

/// Launches of NEW that left no rows.
struct FailedLaunches<'a> {
    only_in_new: Vec<&'a FailedLaunch>,
    /// Of cases that had such a launch in OLD too.
    in_both: Vec<&'a FailedLaunch>,
}

impl<'a> Findings<'a> {
    fn of(old: &'a Results, new: &'a Results, threshold_percent: f64) -> Self {
        let matching = Matching::of(&old.cases, &new.cases);
        let comparisons = finding::judge(&matching.pairs, threshold_percent);
        Self { sides: [old, new], matching, comparisons, failed: failed_launches(old, new) }
    }

    /// Each pair whose MPI library changed: the two libraries, and whether a halo went through either. One rank may
    /// run without starting MPI, and then names none.
    fn mpi_changes(&self) -> impl Iterator<Item = ([&'a str; 2], bool)> {
        let change = |&(old, new): &(&'a Case, &'a Case)| {
            ([&old.setup[MpiLibrary], &new.setup[MpiLibrary]], old.used_mpi || new.used_mpi)
        };
        self.matching
            .pairs
            .iter()
            .map(change)
            .filter(|([old, new], _)| old != new && ![old, new].contains(&&""))
    }

    /// The changes of MPI library that no halo of any case went through.
    fn untried_mpi_changes(&self) -> Vec<[&'a str; 2]> {
        let changes = group_by(self.mpi_changes(), |(libraries, _)| *libraries);
        changes
            .iter()
            .filter(|pairs| pairs.iter().all(|(_, is_used)| !is_used))
            .map(|pairs| pairs[0].0)
            .collect()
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
    let (in_both, only_in_new) = new.failed_launches.iter().partition(|launch| known.contains(&kind(launch)));
    FailedLaunches { only_in_new, in_both }
}

pub fn run(args: &CompareArgs) -> Result<Status> {
    let inputs = [args.old.as_path(), &args.new];
    let json = args.json.as_deref().map(|path| Destination::checked(path, inputs)).transpose()?;
    let [old, new] = Results::load_pair(inputs)?;
    let old = with_label(old, &args.old, args.old_label.as_deref())?;
    let new = with_label(new, &args.new, args.new_label.as_deref())?;
    let findings = Findings::of(&old, &new, args.threshold);
    let conclusion = conclusion::conclude(args, &findings);

    text::warn(&findings);
    let printed = match json {
        Some(Destination::Stdout) => Ok(()),
        _ => text::print(&findings, &conclusion),
    };
    json.map_or(Ok(()), |destination| json::write(destination, args, &findings, &conclusion))?;
    printed?;
    ensure!(!conclusion.is_error, conclusion.text);
    Ok(conclusion.status)
}
