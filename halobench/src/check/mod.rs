//! `halobench check`: judges one machine with no baseline, by comparing each of its parts with its like.
//!
//! Wrong values come first, then slow ranks, then slow links, then the user's limits. A part that has been named
//! explains every path that touches it, so that the ranks which only wait for it are not named too.

mod criteria;
mod culprit;
mod gaps;
mod limits;
mod links;
mod omissions;
mod paths;
mod peers;
mod ranks;
mod suspects;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use crate::results::{Place, PlaceId, Results};
use crate::wording::{count, percent};
use crate::{Status, console};
pub use criteria::Criteria;
pub use culprit::Culprit;
use culprit::{Part, Reason};
pub use links::PairMap;
pub use ranks::RankPlot;

/// A comparison says too little if a part could take more than this many times as long, and not be named.
const BLUNTEST_USEFUL: f64 = 2.0;
/// A part and two peers. Of two parts that differ, nobody can say which is the odd one.
const FEWEST_ALIKE: usize = 3;
pub const MOST_CULPRITS_SHOWN: usize = 200;
const MOST_REMARKS_SHOWN: usize = 20;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Decision {
    Accepted,
    Rejected,
    CannotTell,
}

/// One set of like parts that were compared with each other.
#[derive(Serialize)]
pub struct Comparison {
    pub what: String,
    pub parts: usize,
    /// The least multiple of its peers' time at which a part is named.
    pub names_from: f64,
}

#[derive(Serialize)]
pub struct Assessment {
    pub verdict: Decision,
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

/// An assessment while it is made.
struct Inquiry<'a> {
    results: &'a Results,
    criteria: &'a Criteria,
    /// The ranks of the rows, and after them any that only a job's row names.
    places: Vec<Place>,
    reasons: BTreeMap<Part, Vec<Reason>>,
    /// The ranks whose speed a comparison or a limit has judged.
    judged: BTreeSet<PlaceId>,
    doubts: BTreeSet<String>,
    notes: BTreeSet<String>,
    comparisons: Vec<Comparison>,
}

impl Inquiry<'_> {
    fn blame(&mut self, part: Part, reason: Reason) {
        let reasons = self.reasons.entry(part).or_default();
        if !reasons.iter().any(|known| known.text == reason.text) {
            reasons.push(reason);
        }
    }

    /// Something that could not be judged. It is a doubt, unless other evidence covers it, such as a limit.
    fn remark(&mut self, remark: String, is_covered: bool) {
        if is_covered { &mut self.notes } else { &mut self.doubts }.insert(remark);
    }

    /// The place of a rank that a job's row names. That row knows only rank 0's host.
    fn place_of(&mut self, rank: u32, host: &str) -> PlaceId {
        let is_it = |place: &Place| place.rank == rank && (host.is_empty() || place.host == host);
        self.places.iter().position(is_it).unwrap_or_else(|| {
            self.places.push(Place { rank, host: host.into(), ..Place::default() });
            self.places.len() - 1
        })
    }

    /// Records a comparison of like parts, and returns whether it was sharp enough to judge them.
    fn compared(&mut self, what: String, parts: usize, names_from: f64, is_limited: bool) -> bool {
        let is_sharp = names_from <= BLUNTEST_USEFUL.max(1.0 + self.criteria.tolerance()) + 1e-9;
        if is_sharp {
            self.comparisons.push(Comparison { what, parts, names_from });
        } else {
            let remark = format!(
                "There is too much noise among {what}: one could take {names_from:.1} times as long as its peers and \
                 not stand out. Quiet the machine, give each rank a core of its own, or repeat the measurement more often."
            );
            self.remark(remark, is_limited);
        }
        is_sharp
    }
}

pub fn assess(results: &Results, criteria: &Criteria) -> Assessment {
    let mut inquiry = Inquiry {
        results,
        criteria,
        places: results.parts.places.clone(),
        reasons: BTreeMap::new(),
        judged: BTreeSet::new(),
        doubts: BTreeSet::new(),
        notes: BTreeSet::new(),
        comparisons: Vec::new(),
    };
    values::judge(&mut inquiry);
    let rank_plots = ranks::judge(&mut inquiry);
    let classes = paths::classes(&results.parts);
    gaps::judge(&mut inquiry, &classes);
    links::judge(&mut inquiry, &classes);
    limits::judge(&mut inquiry, &classes);
    omissions::judge(&mut inquiry);

    let pair_maps = links::maps(&inquiry, &classes);
    let Inquiry { places, reasons, doubts, notes, comparisons, .. } = inquiry;
    let mut culprits: Vec<_> =
        reasons.into_iter().map(|(part, reasons)| Culprit::new(&part, reasons, &places)).collect();
    culprits.sort_by(Culprit::order);
    let verdict = match (culprits.is_empty(), doubts.is_empty()) {
        (false, _) => Decision::Rejected,
        (true, false) => Decision::CannotTell,
        (true, true) => Decision::Accepted,
    };
    let (doubts, notes) = (Vec::from_iter(doubts), Vec::from_iter(notes));
    Assessment { verdict, culprits, doubts, notes, comparisons, rank_plots, pair_maps }
}

impl Assessment {
    pub fn status(&self) -> Status {
        match self.verdict {
            Decision::Accepted => Status::Success,
            Decision::Rejected => Status::WrongOrSlower,
            Decision::CannotTell => Status::CouldNotRun,
        }
    }

    pub fn headline(&self) -> String {
        match self.verdict {
            Decision::Accepted => {
                "ACCEPTED: no part gave a wrong value, stood out as slow or missed a limit.".into()
            }
            Decision::Rejected => format!("REJECTED: {}.", count(self.culprits.len(), "culprit")),
            Decision::CannotTell => {
                "UNDECIDED: no culprit was found, but it cannot tell that there is none.".into()
            }
        }
    }

    pub fn culprit_lines(&self) -> Vec<String> {
        abridged(self.culprits.iter().map(|culprit| culprit.line.clone()), MOST_CULPRITS_SHOWN)
    }

    /// Beside a culprit, a doubt decides nothing.
    pub fn doubt_lines(&self) -> Vec<String> {
        let doubts = if self.verdict == Decision::CannotTell { &self.doubts[..] } else { &[] };
        abridged(doubts.iter().cloned(), MOST_REMARKS_SHOWN)
    }

    /// What was compared, and what was not.
    pub fn coverage(&self) -> Vec<String> {
        let compared = self.comparisons.iter().map(|Comparison { what, names_from, .. }| {
            format!(
                "Compared {what}: one is named from {} slower than its peers.",
                percent(100.0 * (names_from - 1.0))
            )
        });
        let doubts = self.doubts.iter().filter(|_| self.verdict == Decision::Rejected);
        let remarks = self.notes.iter().chain(doubts).cloned().collect::<Vec<_>>().into_iter();
        [abridged(compared, MOST_REMARKS_SHOWN), abridged(remarks, MOST_REMARKS_SHOWN)].concat()
    }

    /// The verdict comes last, where it stays on the screen.
    pub fn text(&self) -> String {
        [self.coverage(), self.doubt_lines(), self.culprit_lines(), vec![self.headline()]].concat().join("\n")
    }
}

fn abridged(lines: impl ExactSizeIterator<Item = String>, most: usize) -> Vec<String> {
    let rest = lines.len().checked_sub(most).filter(|&rest| rest > 0);
    let rest = rest.map(|rest| {
        format!("... and {rest} more, which `halobench report` with the same flags lists in summary.json.")
    });
    lines.take(most).chain(rest).collect()
}

pub fn run(files: &[PathBuf], criteria: &Criteria) -> Result<Status> {
    let assessment = assess(&Results::load_some(files)?, &criteria.with_stored(files)?);
    console::print(assessment.text()).map(|()| assessment.status())
}
