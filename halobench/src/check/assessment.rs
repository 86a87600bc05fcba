//! A verdict with its reasons, as `summary.json` has it and in words.

use serde::Serialize;

use super::coverage::Covered;
use super::culprit::Culprit;
use super::{Criteria, PairMap, RankPlot};
use crate::Status;
use crate::wording::{count, percent};

const MAX_CULPRITS_SHOWN: usize = 200;
const MAX_REMARKS_SHOWN: usize = 20;

/// From the best to the worst.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Decision {
    Accepted,
    CannotTell,
    Rejected,
}

impl Decision {
    pub fn word(self) -> &'static str {
        ["ACCEPTED", "UNDECIDED", "REJECTED"][self as usize]
    }
}

/// One set of like parts that were compared with each other, or with a baseline.
#[derive(Serialize)]
pub struct Comparison {
    pub what: String,
    pub parts: usize,
    /// The least multiple of its peers' time at which a part is named.
    pub names_from: f64,
    /// `peers` or `baseline`.
    pub against: &'static str,
}

#[derive(Serialize)]
pub struct Assessment {
    pub verdict: Decision,
    /// The verdict in one line, with its date and what it covered.
    pub headline: String,
    /// The files that it is on.
    pub source: String,
    /// That of the last measurement.
    pub date: Option<String>,
    pub covered: Covered,
    pub culprits: Vec<Culprit>,
    /// What keeps the machine from being accepted, each with its remedy.
    pub doubts: Vec<String>,
    /// What the verdict does not cover.
    pub notes: Vec<String>,
    pub comparisons: Vec<Comparison>,
    #[serde(skip)]
    pub rank_plots: Vec<RankPlot>,
    #[serde(skip)]
    pub pair_maps: Vec<PairMap>,
}

pub(super) fn headline(verdict: Decision, culprits: usize, covered: &Covered, criteria: &Criteria) -> String {
    let finding = match verdict {
        Decision::Accepted => "no part gave a wrong value, stood out as slow or missed a limit".into(),
        Decision::CannotTell => "no culprit was found, but it cannot tell that there is none".into(),
        Decision::Rejected => count(culprits, "culprit"),
    };
    let unlimited = covered.what_only_peers_judged(criteria).filter(|_| verdict == Decision::Accepted);
    Vec::from_iter(
        [format!("{}: {finding}.", verdict.word()), covered.sentence()].into_iter().chain(unlimited),
    )
    .join(" ")
}

impl Assessment {
    pub fn status(&self) -> Status {
        match self.verdict {
            Decision::Accepted => Status::Success,
            Decision::Rejected => Status::WrongOrSlower,
            Decision::CannotTell => Status::CouldNotRun,
        }
    }

    /// The culprits; or where there are none, the doubts.
    pub fn findings(&self) -> Vec<String> {
        match self.verdict {
            Decision::Rejected => {
                abridged(self.culprits.iter().map(|it| it.line.clone()), MAX_CULPRITS_SHOWN)
            }
            _ => abridged(self.doubts.iter().cloned(), MAX_REMARKS_SHOWN),
        }
    }

    /// What was compared, and what was not. Beside a culprit, a doubt decides nothing, and so is among these.
    pub fn background(&self) -> Vec<String> {
        let compared = self.comparisons.iter().map(|Comparison { what, names_from, against, .. }| {
            format!(
                "Compared {what}: one is named from {} slower than its {against}.",
                percent(100.0 * (names_from - 1.0))
            )
        });
        let doubts = self.doubts.iter().filter(|_| self.verdict == Decision::Rejected);
        let remarks = self.notes.iter().chain(doubts).cloned().collect::<Vec<_>>().into_iter();
        [abridged(compared, MAX_REMARKS_SHOWN), abridged(remarks, MAX_REMARKS_SHOWN)].concat()
    }

    pub fn text(&self) -> String {
        [self.background(), self.findings(), vec![self.headline.clone()]].concat().join("\n")
    }
}

fn abridged(lines: impl ExactSizeIterator<Item = String>, most: usize) -> Vec<String> {
    let rest = lines.len().checked_sub(most).filter(|&rest| rest > 0);
    let rest = rest.map(|rest| {
        format!("... and {rest} more, which `halobench report` with the same flags lists in summary.json.")
    });
    lines.take(most).chain(rest).collect()
}
