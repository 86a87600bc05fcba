//! The last line of a comparison, and its exit status. It never says more than was judged.

use serde::Serialize;

use super::Findings;
use super::finding::{Comparison, Finding};
use super::matching::Matching;
use crate::cli::CompareArgs;
use crate::results::Case;
use crate::stats::MIN_REPETITIONS;
use crate::wording::count;
use crate::{Status, sweep};

/// The variants' names are released, as the `conclusion` of `--json`.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Answer {
    NoRegression,
    /// None among the cases that could be judged, but something of OLD went unjudged.
    Incomplete,
    CannotTell,
    Regression,
}

pub struct Conclusion {
    pub answer: Answer,
    pub status: Status,
    pub text: String,
    /// Whether the text is an error, which says how to get results that can be compared.
    pub is_error: bool,
}

pub fn conclude(args: &CompareArgs, findings: &Findings) -> Conclusion {
    let Findings { matching: Matching { pairs, only_old, only_new }, comparisons, failed, .. } = findings;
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
    let always_wrong = cases_with(&|it| it.is_always_wrong());
    let [too_few, shared, inconclusive_in_new, inconclusive_in_old] = [
        Finding::TooFewRuns,
        Finding::SharedLaunches,
        Finding::InconclusiveInNew,
        Finding::InconclusiveInOld,
    ]
    .map(|finding| cases_with(&|it| it.finding == finding));

    let gaps = [
        (only_old.len(), "case", "of OLD missing from NEW"),
        (unsettled, "case", "unsettled, where noise could hide a slowdown (add repetitions)"),
        (too_few, "case", "with too few repetitions"),
        (shared, "case", "with the same launches on both sides (measure NEW into a file of its own)"),
        (inconclusive_in_new, "case", "inconclusive in NEW"),
        (inconclusive_in_old, "case", "inconclusive in OLD"),
        (always_wrong, "case", "with wrong values on both sides"),
        (failed.in_both.len(), "launch", "that failed on both sides"),
        (only_new.len(), "case", "only in NEW"),
    ];
    let gaps = gaps
        .iter()
        .filter(|gap| gap.0 > 0)
        .map(|&(number, noun, why)| format!("{} {why}", count(number, noun)));
    let untried_mpi = findings.untried_mpi_changes();
    let untried = untried_mpi.iter().map(|[old, new]| {
        format!("the change from {old} to {new}, since no halo went through MPI (add --transport mpi)")
    });
    let gaps = gaps.chain(untried).collect::<Vec<_>>().join("; ");
    let not_judged = if gaps.is_empty() { gaps } else { format!(" Not judged: {gaps}.") };
    let said = |answer, status, text: String| Conclusion {
        answer,
        status,
        text: text + &not_judged,
        is_error: false,
    };
    let error = |text: String| Conclusion {
        answer: Answer::CannotTell,
        status: Status::CouldNotRun,
        text,
        is_error: true,
    };

    let (slower, threshold) = (found(Finding::Slower), args.threshold);
    let wrong = found(Finding::NewFailure)
        + new_cases_with(Case::failed_unexpectedly)
        + failed.only_in_new.iter().filter(|launch| launch.outcome == sweep::Outcome::Wrong.name()).count();
    let missed_faults = found(Finding::BrokenCheck) + new_cases_with(Case::check_missed_a_fault);
    if slower + wrong + missed_faults > 0 {
        let (slower, wrong) = (count(slower, "slowdown"), count(wrong, "new verification failure"));
        let broken = match missed_faults {
            0 => String::new(),
            cases => format!(
                " The check is broken: {} passed with a halo corrupted on purpose.",
                count(cases, "case")
            ),
        };
        let text = format!("Regression: {slower} past {threshold}%, {wrong}.{broken}");
        return said(Answer::Regression, Status::WrongOrSlower, text);
    }
    if pairs.is_empty() {
        return error(
            "no match: no case of OLD has exactly one counterpart in NEW; run the same plan for both, and choose \
             among variants with --old-label and --new-label"
                .into(),
        );
    }
    if too_few > 0 {
        return error(format!(
            "too few repetitions: each side needs at least {MIN_REPETITIONS}; raise `repetitions` in the plan, or \
             --reps.{not_judged}"
        ));
    }
    if !failed.only_in_new.is_empty() {
        return error(format!("NEW is incomplete; sweep it again with --retry-failed.{not_judged}"));
    }

    let judged = pairs.len() - unsettled - shared - inconclusive_in_new - inconclusive_in_old - always_wrong;
    let matched = count(pairs.len(), "matched case");
    let is_complete =
        judged == pairs.len() && only_old.is_empty() && failed.in_both.is_empty() && untried_mpi.is_empty();
    if judged == 0 {
        said(
            Answer::CannotTell,
            Status::CouldNotRun,
            format!("Cannot tell: of {matched}, none could be judged."),
        )
    } else if inconclusive_in_new > 0 {
        let text = "Cannot tell: some checks proved nothing in NEW, since cells were not finite or an injected fault \
                    was not found.";
        said(Answer::CannotTell, Status::CouldNotRun, text.into())
    } else if is_complete {
        said(Answer::NoRegression, Status::Success, format!("No regression past {threshold}% in {matched}."))
    } else {
        let text = format!("Incomplete: a slowdown past {threshold}% is ruled out in {judged} of {matched}.");
        said(Answer::Incomplete, if args.strict { Status::CouldNotRun } else { Status::Success }, text)
    }
}
