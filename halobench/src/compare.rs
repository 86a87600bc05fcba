//! `halobench compare`: is NEW slower than OLD, or newly wrong?

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use anyhow::{Result, ensure};

use crate::cli::CompareArgs;
use crate::results::{Case, Column, Column::*, FailedLaunch, Results, Verdict, group_by, varying};
use crate::stats::{Estimate, MIN_REPETITIONS, Sample};
use crate::wording::{count, number};
use crate::{Status, console, sweep};

/// Where one configuration ran in several environments, these decide in turn which go together.
const TIE_BREAKERS: [&[Column]; 5] =
    [&[], Column::ENVIRONMENT, &[Label, Host, DeviceName], &[Label, DeviceName], &[Label]];

#[derive(Clone, Copy, PartialEq)]
enum Finding {
    Same,
    Faster,
    Unsettled,
    Slower,
    TooFewRuns,
    NewFailure,
    RaceCaught,
    StillFails,
    Fixed,
    StillRight,
}

impl Finding {
    fn of_ratio(ratio: Estimate, threshold_percent: f64) -> Self {
        let limit = 1.0 + threshold_percent / 100.0;
        match ratio.interval {
            None => Self::TooFewRuns,
            Some((low, _)) if low > limit => Self::Slower,
            Some((_, high)) if high < 1.0 / limit => Self::Faster,
            Some((_, high)) if high > limit => Self::Unsettled,
            Some(_) => Self::Same,
        }
    }

    /// `None` if both sides have a time that is worth comparing.
    fn of_verdicts(old: &Case, new: &Case) -> Option<Self> {
        Some(match (old.verdict == Verdict::Fail, new.verdict == Verdict::Fail) {
            (true, true) => Self::StillFails,
            // Whether a race strikes is luck, in a mode that was never safe.
            (false, true) if new.setup.may_fail() => Self::RaceCaught,
            (false, true) => Self::NewFailure,
            (true, false) => Self::Fixed,
            (false, false) if new.setup.is_provoked() => Self::StillRight,
            (false, false) => return None,
        })
    }

    fn words(self) -> &'static str {
        match self {
            Self::Same => "same",
            Self::Faster => "faster",
            Self::Unsettled => "unsettled",
            Self::Slower => "SLOWER",
            Self::TooFewRuns => "too few runs",
            Self::NewFailure => "NEW FAILURE",
            Self::RaceCaught => "caught (unsafe mode)",
            Self::StillFails => "fails in both",
            Self::Fixed => "no longer fails",
            Self::StillRight => "fails in neither",
        }
    }
}

#[derive(Default)]
struct Matching<'a> {
    pairs: Vec<(&'a Case, &'a Case)>,
    only_old: Vec<&'a Case>,
    only_new: Vec<&'a Case>,
}

fn match_cases<'a>(old: &'a [Case], new: &'a [Case]) -> Matching<'a> {
    let mut matching =
        Matching { pairs: Vec::new(), only_old: old.iter().collect(), only_new: new.iter().collect() };
    for tie_breaker in TIE_BREAKERS {
        let columns = [Column::CONFIGURATION, tie_breaker].concat();
        let alone = |cases: &[&'a Case]| -> HashMap<String, &'a Case> {
            let groups = group_by(cases.iter().copied(), |case| case.setup.key(&columns));
            groups
                .iter()
                .filter(|group| group.len() == 1)
                .map(|one| (one[0].setup.key(&columns), one[0]))
                .collect()
        };
        let (old, new) = (alone(&matching.only_old), alone(&matching.only_new));
        matching.pairs.extend(old.iter().filter_map(|(key, case)| Some((*case, *new.get(key)?))));
        for side in [&mut matching.only_old, &mut matching.only_new] {
            side.retain(|case| {
                let key = case.setup.key(&columns);
                !(old.contains_key(&key) && new.contains_key(&key))
            });
        }
    }
    matching.pairs.sort_by(|a, b| a.1.setup.order(&b.1.setup));
    matching
}

/// A line of the table for each thing that both cases measured.
fn judge(old: &Case, new: &Case, name: &str, threshold_percent: f64) -> Vec<(Finding, [String; 7])> {
    let line = |finding: Finding, [was, is, ratio, interval]: [String; 4]| {
        let runs = format!("{}/{}", old.runs, new.runs);
        (finding, [finding.words().into(), was, is, ratio, interval, runs, name.into()])
    };
    if let Some(finding) = Finding::of_verdicts(old, new) {
        return vec![line(finding, Default::default())];
    }
    let measured = |was: &Sample, is: &Sample, ratio: Estimate, unit: &str| {
        let [was, is] = [was, is].map(|sample| format!("{} {unit}", number(sample.median.value)));
        let interval =
            ratio.interval.map_or_else(String::new, |(low, high)| format!("{low:.3} to {high:.3}"));
        line(Finding::of_ratio(ratio, threshold_percent), [was, is, format!("{:.3}", ratio.value), interval])
    };
    let times = old.time_us.as_ref().zip(new.time_us.as_ref());
    let bandwidths = old.bandwidth_mb_s.as_ref().zip(new.bandwidth_mb_s.as_ref());
    let time = times.map(|(was, is)| measured(was, is, is.over(was), "µs"));
    time.into_iter().chain(bandwidths.map(|(was, is)| measured(was, is, was.over(is), "MB/s"))).collect()
}

fn environment_changes(pairs: &[(&Case, &Case)]) -> BTreeSet<String> {
    let mut changes = BTreeSet::new();
    for (old, new) in pairs {
        for &column in Column::ENVIRONMENT.iter().filter(|&&column| old.setup[column] != new.setup[column]) {
            changes.insert(format!(
                "{}: \"{}\" -> \"{}\"",
                column.name(),
                &old.setup[column],
                &new.setup[column]
            ));
        }
    }
    changes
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

fn newly_failed<'a>(old: &Results, new: &'a Results) -> Vec<&'a FailedLaunch> {
    let known: HashSet<_> = old.failed_launches.iter().map(|failed| sweep::case_of(&failed.launch)).collect();
    new.failed_launches.iter().filter(|failed| !known.contains(sweep::case_of(&failed.launch))).collect()
}

fn print_list(heading: &str, items: impl IntoIterator<Item = String>) -> Result<()> {
    let lines: String = items.into_iter().map(|item| format!("\n  {item}")).collect();
    if lines.is_empty() { Ok(()) } else { console::print(format_args!("{heading}:{lines}\n")) }
}

pub fn run(args: &CompareArgs) -> Result<Status> {
    let [old, new] = Results::load_pair([&args.old, &args.new])?;
    let old = with_label(old, &args.old, args.old_label.as_deref())?;
    let new = with_label(new, &args.new, args.new_label.as_deref())?;
    let Matching { pairs, only_old, only_new } = match_cases(&old.cases, &new.cases);

    let [varying_old, varying_new] =
        [&old, &new].map(|side| varying(side.cases.iter().map(|case| &case.setup)));
    let varying_overall = varying(old.cases.iter().chain(&new.cases).map(|case| &case.setup));
    let mut naming = Column::ALL.to_vec();
    naming.retain(|column| {
        [Benchmark, GridW, BlockW, Reuse].contains(column)
            || varying_old.contains(column)
            || varying_new.contains(column)
            || (varying_overall.contains(column) && Column::CONFIGURATION.contains(column))
    });

    let (findings, lines): (Vec<_>, Vec<_>) = pairs
        .iter()
        .flat_map(|(old, new)| judge(old, new, &new.setup.describe(&naming), args.threshold))
        .unzip();
    if !lines.is_empty() {
        let header = ["finding", "old", "new", "time ratio", "95% interval", "runs", "case"];
        console::print(format_args!("{}\n", console::table(header, &lines)))?;
    }
    let name = |case: &&Case| {
        let failure = if case.failed_unexpectedly() { " (FAILED verification)" } else { "" };
        format!("{}{failure}", case.setup.describe(&naming))
    };
    let failed_launches = newly_failed(&old, &new);
    print_list("The environment differs", environment_changes(&pairs))?;
    let warnings = pairs.iter().flat_map(|(old, new)| old.warnings.union(&new.warnings));
    print_list("The benchmarks warned of", warnings.cloned().collect::<BTreeSet<_>>())?;
    print_list("Only in OLD", only_old.iter().map(name))?;
    print_list("Only in NEW", only_new.iter().map(name))?;
    print_list(
        "Launches that failed only in NEW",
        failed_launches.iter().map(|failed| format!("{}: {}", failed.command, failed.detail)),
    )?;
    warn_if_mpi_was_idle(&pairs);

    let found = |finding| findings.iter().filter(|&&other| other == finding).count();
    let wrong = found(Finding::NewFailure)
        + only_new.iter().filter(|case| case.failed_unexpectedly()).count()
        + failed_launches.iter().filter(|failed| failed.outcome == sweep::Outcome::Wrong.name()).count();
    let (slower, threshold) = (found(Finding::Slower), args.threshold);
    if slower + wrong > 0 {
        let (slower, wrong) = (count(slower, "slowdown"), count(wrong, "new verification failure"));
        console::print(format_args!("Regression: {slower} past {threshold}%, {wrong}."))?;
        return Ok(Status::WrongOrSlower);
    }
    ensure!(
        !pairs.is_empty(),
        "no match: no case of OLD has exactly one counterpart in NEW; run the same plan for both, and choose \
         among variants with --old-label and --new-label"
    );
    ensure!(
        found(Finding::TooFewRuns) == 0,
        "too few repetitions in {}: each side needs at least {MIN_REPETITIONS}; raise `repetitions` in the \
         plan, or --reps",
        count(found(Finding::TooFewRuns), "comparison")
    );
    ensure!(failed_launches.is_empty(), "NEW is incomplete; sweep it again with --retry-failed");
    let doubt = match found(Finding::Unsettled) {
        0 => String::new(),
        unsettled => format!(" {unsettled} could hide one in the noise; more repetitions would settle it."),
    };
    let matched = count(pairs.len(), "matched case");
    console::print(format_args!("No regression past {threshold}% in {matched}.{doubt}"))?;
    Ok(Status::Success)
}
