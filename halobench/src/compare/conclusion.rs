//! The last line of a comparison, and its exit status. It never says more than was judged.

use anyhow::{Result, ensure};

use super::finding::{Comparison, Finding};
use super::matching::Matching;
use crate::cli::CompareArgs;
use crate::results::{Case, FailedLaunch};
use crate::stats::MIN_REPETITIONS;
use crate::wording::count;
use crate::{Status, console, sweep};

/// Launches of NEW that left no rows.
pub struct FailedLaunches<'a> {
    pub only_in_new: Vec<&'a FailedLaunch>,
    /// Of cases that had such a launch in OLD too.
    pub in_both: usize,
}

pub fn conclude(
    args: &CompareArgs,
    matching: &Matching,
    comparisons: &[Comparison],
    failed: &FailedLaunches,
) -> Result<Status> {
    let Matching { pairs, only_old, only_new } = matching;
    let found = |finding| comparisons.iter().filter(|comparison| comparison.finding == finding).count();
    let cases_with = |is_sought: &dyn Fn(&Comparison) -> bool| {
        comparisons
            .chunk_by(|a, b| std::ptr::eq(a.new, b.new))
            .filter(|case| case.iter().any(is_sought))
            .count()
    };
    let new_cases_with =
        |is_sought: fn(&Case) -> bool| only_new.iter().filter(|case| is_sought(case)).count();
    let unsettled = cases_with(&|it| matches!(it.finding, Finding::Unsettled | Finding::MaybeSlower));
    let always_wrong = cases_with(&|it| it.finding == Finding::StillFails && it.new.failed_unexpectedly());
    let too_few = cases_with(&|it| it.finding == Finding::TooFewRuns);

    let gaps = [
        (only_old.len(), "case", "of OLD missing from NEW"),
        (unsettled, "case", "unsettled, where noise could hide a slowdown (add repetitions)"),
        (too_few, "case", "with too few repetitions"),
        (always_wrong, "case", "with wrong values on both sides"),
        (failed.in_both, "launch", "that failed on both sides"),
        (only_new.len(), "case", "only in NEW"),
    ];
    let gaps = gaps
        .iter()
        .filter(|gap| gap.0 > 0)
        .map(|&(number, noun, why)| format!("{} {why}", count(number, noun)));
    let gaps = gaps.collect::<Vec<_>>().join("; ");
    let not_judged = if gaps.is_empty() { gaps } else { format!(" Not judged: {gaps}.") };

    let (slower, threshold) = (found(Finding::Slower), args.threshold);
    let wrong = found(Finding::NewFailure)
        + new_cases_with(Case::failed_unexpectedly)
        + failed.only_in_new.iter().filter(|launch| launch.outcome == sweep::Outcome::Wrong.name()).count();
    let missed_faults = found(Finding::CheckBroke) + new_cases_with(Case::check_missed_a_fault);
    if slower + wrong + missed_faults > 0 {
        let (slower, wrong) = (count(slower, "slowdown"), count(wrong, "new verification failure"));
        let broken = match missed_faults {
            0 => String::new(),
            cases => format!(
                " The check is broken: {} passed with a halo corrupted on purpose.",
                count(cases, "case")
            ),
        };
        console::print(format_args!("Regression: {slower} past {threshold}%, {wrong}.{broken}{not_judged}"))?;
        return Ok(Status::WrongOrSlower);
    }
    ensure!(
        !pairs.is_empty(),
        "no match: no case of OLD has exactly one counterpart in NEW; run the same plan for both, and choose \
         among variants with --old-label and --new-label"
    );
    ensure!(
        too_few == 0,
        "too few repetitions: each side needs at least {MIN_REPETITIONS}; raise `repetitions` in the plan, or \
         --reps.{not_judged}"
    );
    ensure!(
        failed.only_in_new.is_empty(),
        "NEW is incomplete; sweep it again with --retry-failed.{not_judged}"
    );

    let (judged, matched) = (pairs.len() - unsettled - always_wrong, count(pairs.len(), "matched case"));
    let is_complete = judged == pairs.len() && only_old.is_empty() && failed.in_both == 0;
    let finding = if judged == 0 {
        format!("Cannot tell: of {matched}, none could be judged.")
    } else if !is_complete {
        format!("Incomplete: a slowdown past {threshold}% is ruled out in {judged} of {matched}.")
    } else {
        format!("No regression past {threshold}% in {matched}.")
    };
    console::print(format_args!("{finding}{not_judged}"))?;
    Ok(if args.strict && !is_complete { Status::CouldNotRun } else { Status::Success })
}
