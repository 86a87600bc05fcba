//! `halobench check`: the verdict on a machine. `sweep` and `report` give theirs by the same function, [`judge`].
//!
//! A machine is accepted only if everything expected was measured, to its end, and judged. So each step below may name
//! a *culprit*, which rejects the machine, or raise a *doubt*, which keeps it from being accepted. A part that has been
//! named explains every path that touches it, so that the ranks which only wait for it are not named too.

mod acceptances;
mod assessment;
mod baseline;
mod completeness;
mod coverage;
mod criteria;
mod culprit;
mod gauge;
mod gpus;
mod incidents;
mod limits;
mod links;
mod maps;
mod paths;
mod peers;
mod ranks;
mod sittings;
mod spells;
mod suspects;
mod unnumbered;
mod values;
mod wiring;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::Result;
use bench_schema::RowKind;

use crate::results::{Case, PairRow, Place, PlaceId, RankRow, Results, RunLog};
use crate::{Status, console};
pub use acceptances::{Verdicts, has_acceptance, judge};
pub use assessment::{Assessment, Comparison, Decision};
pub use criteria::Criteria;
use culprit::{Culprit, MachinePart, Measure, Reason};
pub use maps::PairMap;
use paths::Class;
pub use ranks::RankPlot;

/// A comparison says too little if a part could take more than this many times as long, and not be named.
const MAX_USEFUL_DETECTION_RATIO: f64 = 2.0;
/// A part and two peers. Of two parts that differ, nobody can say which is the odd one.
const MIN_COMPARABLE_PARTS: usize = 3;

/// An assessment while it is made.
struct Inquiry<'a> {
    results: &'a Results,
    criteria: &'a Criteria,
    /// The ranks of the rows, and after them any that only a job's row or an incident names.
    places: Vec<Place>,
    /// The rows whose times count: those of whole repetitions, under a policy that cannot race.
    ranks: Vec<&'a RankRow>,
    pairs: Vec<&'a PairRow>,
    reasons: BTreeMap<MachinePart, Vec<Reason>>,
    /// The ranks whose own speed a comparison or a limit has judged, and those that a baseline has.
    judged: BTreeSet<PlaceId>,
    ranks_in_baseline: BTreeSet<PlaceId>,
    /// The paths that a baseline has judged, each with the key of a measure.
    paths_in_baseline: HashSet<([PlaceId; 2], &'static str)>,
    doubts: BTreeSet<String>,
    notes: BTreeSet<String>,
    comparisons: Vec<Comparison>,
}

impl<'a> Inquiry<'a> {
    /// It begins with the doubts about runs that are not whole.
    fn new(results: &'a Results, criteria: &'a Criteria) -> Self {
        let mut inquiry = Self::without_rows(results, criteria, results.parts.places.to_vec());
        completeness::take_whole_repetitions(&mut inquiry);
        inquiry
    }

    /// One of the same machine, with no rows and no findings.
    fn blank(&self) -> Self {
        Self::without_rows(self.results, self.criteria, self.places.clone())
    }

    fn without_rows(results: &'a Results, criteria: &'a Criteria, places: Vec<Place>) -> Self {
        Self {
            results,
            criteria,
            places,
            ranks: Vec::new(),
            pairs: Vec::new(),
            reasons: BTreeMap::new(),
            judged: BTreeSet::new(),
            ranks_in_baseline: BTreeSet::new(),
            paths_in_baseline: HashSet::new(),
            doubts: BTreeSet::new(),
            notes: BTreeSet::new(),
            comparisons: Vec::new(),
        }
    }

    /// Whether a run's policy can race, so that it is no evidence about the machine.
    fn races(&self, log: &RunLog) -> bool {
        let of_job = || self.results.parts.logs.find(&log.run_id, RowKind::Job)?.can_race;
        log.can_race.or_else(of_job) == Some(true)
    }

    /// The runs that are evidence.
    fn logs(&self) -> Vec<&'a RunLog> {
        self.results.parts.logs.all.iter().filter(|log| !self.races(log)).collect()
    }

    /// The stencils' cases that are evidence.
    fn jobs(&self) -> impl Iterator<Item = &'a Case> + use<'a> {
        self.results.cases.iter().filter(|case| !case.setup.is_pingpong() && !case.setup.can_race())
    }

    fn blame(&mut self, part: MachinePart, reason: Reason) {
        let reasons = self.reasons.entry(part).or_default();
        if !reasons.iter().any(|known| known.text == reason.text) {
            reasons.push(reason);
        }
    }

    /// The widest culprit that a path runs through.
    fn culprit_on(&self, ends: [PlaceId; 2]) -> Option<MachinePart> {
        // Looking through a few culprits is quicker than listing a path's parts.
        if self.reasons.len() <= 16 && !self.reasons.keys().any(|part| part.carries(ends, &self.places)) {
            return None;
        }
        MachinePart::along(ends, &self.places).into_iter().find(|part| self.reasons.contains_key(part))
    }

    /// Something that could not be judged. It is a doubt, unless other evidence settles it.
    fn remark(&mut self, remark: String, is_settled: bool) {
        if is_settled { &mut self.notes } else { &mut self.doubts }.insert(remark);
    }

    /// A remark on one measure of some links. A limit on that measure there settles it, and so does a baseline.
    fn remark_on_links(&mut self, remark: &str, class: &Class, measure: &Measure) {
        let is_in_baseline = |ends: &[PlaceId; 2]| self.paths_in_baseline.contains(&(*ends, measure.key));
        let is_settled = self.criteria.link_limit(measure.is_rate, class.crosses).is_some()
            || class.paths.iter().all(is_in_baseline);
        let flag = Criteria::link_flag(measure.is_rate);
        let remedy = format!(" Give {flag} or --baseline to settle that.");
        self.remark(format!("{remark}{}", if is_settled { "" } else { &remedy }), is_settled);
    }

    /// The place of a rank that a job's row or an incident names. An empty `host` is unknown.
    fn place_of(&mut self, rank: u32, host: &str) -> PlaceId {
        let is_it =
            |place: &Place| place.rank == rank && (host.is_empty() || place.host.eq_ignore_ascii_case(host));
        self.places.iter().position(is_it).unwrap_or_else(|| {
            self.places.push(Place { rank, host: host.into(), ..Place::default() });
            self.places.len() - 1
        })
    }

    /// Whether a comparison that names a part from this multiple of its peers' time is sharp enough to judge it.
    fn is_sharp(&self, names_from: f64) -> bool {
        names_from <= self.gross_multiple() + 1e-9
    }

    /// No noise explains a larger multiple.
    fn gross_multiple(&self) -> f64 {
        MAX_USEFUL_DETECTION_RATIO.max(1.0 + self.criteria.tolerance())
    }
}

/// Returns the ranks' plots, and the paths: as they were measured, and in classes of like ones.
fn judge_speed<'a>(
    inquiry: &mut Inquiry<'a>,
    baseline: Option<&Results>,
) -> (Vec<RankPlot>, Vec<Class<'a>>, Vec<Class<'a>>) {
    baseline.into_iter().for_each(|baseline| baseline::judge(inquiry, baseline));
    let rank_plots = ranks::judge(inquiry);
    let measured = paths::classes(inquiry, paths::Hops::Forgiven);
    let alike = wiring::like_links(inquiry, &measured);
    links::judge(inquiry, &alike);
    limits::judge(inquiry, &measured);
    (rank_plots, measured, alike)
}

fn assess(results: &Results, criteria: &Criteria, baseline: Option<&Results>) -> Assessment {
    let mut inquiry = Inquiry::new(results, criteria);
    completeness::judge_sweeps(&mut inquiry);
    values::judge(&mut inquiry);
    incidents::judge(&mut inquiry);
    gpus::judge(&mut inquiry, baseline);
    let (rank_plots, measured, alike) = judge_speed(&mut inquiry, baseline);
    sittings::judge(&mut inquiry, baseline);
    incidents::judge_fallbacks(&mut inquiry);
    let covered = coverage::judge(&mut inquiry, &measured);

    let pair_maps = maps::all(&inquiry, &alike);
    let Inquiry { places, reasons, doubts, notes, comparisons, .. } = inquiry;
    let mut culprits: Vec<_> =
        reasons.into_iter().map(|(part, reasons)| Culprit::new(&part, reasons, &places)).collect();
    culprits.sort_by(Culprit::order);
    let verdict = match (culprits.is_empty(), doubts.is_empty()) {
        (false, _) => Decision::Rejected,
        (true, false) => Decision::CannotTell,
        (true, true) => Decision::Accepted,
    };
    Assessment {
        verdict,
        headline: assessment::headline(verdict, culprits.len(), &covered, criteria),
        source: String::new(),
        date: covered.last_date.clone(),
        covered,
        culprits,
        doubts: Vec::from_iter(doubts),
        notes: Vec::from_iter(notes),
        comparisons,
        rank_plots,
        pair_maps,
    }
}

pub fn run(files: &[PathBuf], criteria: &Criteria) -> Result<Status> {
    let verdicts = judge(files, None, criteria)?;
    console::print(verdicts.text()).map(|()| verdicts.worst().status())
}
