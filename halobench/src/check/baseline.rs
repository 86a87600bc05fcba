//! `--baseline`: each rank and link against its own figures in an earlier acceptance.
//!
//! That needs no peers and knows the wiring, so it finds what they cannot, such as a machine that has slowed all over.
//! A part is known by its host and its GPU's slot, since ranks are numbered anew in each job.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bench_schema::Column::{self, *};
use bench_schema::RowKind;

use super::culprit::{MachinePart, Reason};
use super::gauge::{Gauge, deviation, quantile};
use super::paths::{self, Class, Hops};
use super::peers::{RISK, lasts};
use super::wiring::Slots;
use super::{Comparison, Criteria, Inquiry, ranks, suspects};
use crate::results::{PlaceId, RankRow, Results, group_by};
use crate::stats::student;
use crate::wording::{count, hosts as host_list};

/// What a rank's own work depends on, besides its share of the grid.
const OF_THE_WORK: [Column; 12] =
    [Benchmark, Engine, Stencil, Radius, Radii, Work, Corners, Fields, Precision, BlockW, BlockH, BlockD];
/// From this many parts, their own scatter shows the noise between two acceptances.
const MIN_TO_SHOW_NOISE: usize = 8;

pub(super) fn judge(inquiry: &mut Inquiry, baseline: &Results) {
    let (now, no_criteria) = (inquiry.results, Criteria::default());
    if now.parts.logs.all.iter().any(|log| {
        baseline
            .parts
            .logs
            .find(&log.run_id, log.kind)
            .is_some_and(|it| it.dates == log.dates && log.dates.is_some())
    }) {
        let doubt = "The baseline holds runs that are being judged, so it shows no drift. Give an earlier acceptance.";
        inquiry.doubts.insert(doubt.into());
        return;
    }
    let before = Inquiry::new(baseline, &no_criteria);
    let by_address =
        [now, baseline].iter().all(|side| side.parts.places.iter().all(|place| !place.gpu_pci.is_empty()));
    let names = [&*inquiry, &before].map(|side| names(side, by_address));
    let (ranks, links) = (judge_ranks(inquiry, &before, &names), judge_links(inquiry, &before, &names));
    if ranks.matched + links.matched == 0 {
        let doubt = "The baseline has none of these ranks and links, measured in the same way. Give an acceptance of the \
                     same hosts by the same plan.";
        inquiry.doubts.insert(doubt.into());
        return;
    }
    let hosts =
        |side: &Results| BTreeSet::from_iter(side.parts.places.iter().map(|place| place.host.to_lowercase()));
    let (earlier_hosts, hosts) = (hosts(baseline), hosts(now));
    let absent = Vec::from_iter(earlier_hosts.difference(&hosts).map(String::as_str));
    inquiry.notes.extend(
        (!absent.is_empty())
            .then(|| format!("The baseline also has {}, not measured now.", host_list(&absent))),
    );
    // A baseline may be of only ranks, or of only links.
    for (Matches { all, matched }, noun, has_none) in
        [(ranks, "rank", before.ranks.is_empty()), (links, "path", before.pairs.is_empty())]
    {
        if matched < all {
            let remark = format!(
                "The baseline has nothing to compare with {} of {}.",
                all - matched,
                count(all, noun)
            );
            let is_enough = has_none || 2 * matched >= all;
            let remedy =
                if is_enough { "" } else { " Give one of the same hosts by the same plan, or none." };
            inquiry.remark(remark + remedy, is_enough);
        }
    }
    let date = baseline.parts.logs.all.iter().filter_map(|log| Some(log.dates?[1])).max();
    inquiry
        .notes
        .extend(date.map(|date| format!("The baseline is of {}.", humantime::format_rfc3339_seconds(date))));
}

/// How many parts the baseline has too.
#[derive(Default)]
struct Matches {
    all: usize,
    matched: usize,
}

/// For each place, a name that the same GPU has in another job.
fn names(side: &Inquiry, by_address: bool) -> Vec<String> {
    let places = &side.results.parts.places;
    let slots = Slots::new(0..places.len(), places);
    let is_shared = |id: PlaceId| {
        let mut others = slots.by_host[&places[id].host[..]].iter().map(|&other| &places[other]);
        others.any(|other| other.gpu_pci == places[id].gpu_pci && other.gpu_uuid != places[id].gpu_uuid)
    };
    let name = |id: PlaceId| match (&places[id].host, by_address) {
        // The slices of a GPU under MIG share its address.
        (host, true) if is_shared(id) => {
            format!("{} {}", host.to_lowercase(), places[id].gpu_uuid)
        }
        (host, true) => format!("{} {}", host.to_lowercase(), places[id].gpu_pci),
        (host, false) => {
            format!("{} {} of {}", host.to_lowercase(), slots.of[&id], slots.by_host[&host[..]].len())
        }
    };
    (0..places.len()).map(name).collect()
}

/// One measure of some members, beside the score that each had in the baseline.
struct Drift<'a> {
    gauge: &'a Gauge,
    before: Vec<Option<f64>>,
    /// The logarithm of the multiple from which a member is named.
    limit: f64,
}

impl<'a> Drift<'a> {
    /// `None` if the baseline has no member.
    fn new(gauge: &'a Gauge, before: Vec<Option<f64>>, tolerance: f64) -> Option<Self> {
        let changes = Vec::from_iter(
            gauge.scores.iter().zip(&before).filter_map(|(now, before)| Some((*now)? - (*before)?)),
        );
        // A change that all share is drift too, so the limit counts from none. Only the noise is taken around it.
        let centre = quantile(changes.iter().copied(), 0.5)?;
        let scatter = deviation(&changes, centre);
        let noise = match changes.len() {
            ..MIN_TO_SHOW_NOISE => gauge.noise * 2_f64.sqrt(),
            _ => (1.25 * scatter).clamp(gauge.noise / 2.0, 2.0 * gauge.noise),
        };
        let limit = (student(f64::MAX, 2.0 * RISK / changes.len() as f64) * noise).max(tolerance.ln_1p());
        Some(Self { gauge, before, limit })
    }

    fn has_drifted(&self, member: usize) -> bool {
        let change = |scores: &[Option<f64>]| Some(scores[member]? - self.before[member]?);
        let changes = change(&self.gauge.scores).zip(change(&self.gauge.better_scores));
        changes.is_some_and(|(change, better)| change > self.limit && lasts(change, better, self.limit))
    }

    /// Gives the figures of the median one of some members that have drifted.
    fn reason(&self, members: &[usize]) -> Option<Reason> {
        let scores = |&member: &usize| Some((member, self.gauge.scores[member]?, self.before[member]?));
        let mut members = Vec::from_iter(members.iter().filter_map(scores));
        members.sort_by(|a, b| (a.1 - a.2).total_cmp(&(b.1 - b.2)));
        let &(member, now, was) = members.get(members.len() / 2)?;
        let [now, was] = [now, was].map(|score| self.gauge.figure_at(member, score));
        Some(Reason::drifted(self.gauge.measure.as_ref()?, now, was))
    }
}

/// The rows of each rank, among ranks that did the same work.
fn like_ranks<'a>(side: &Inquiry<'a>, knows_work: bool) -> BTreeMap<String, Vec<Vec<&'a RankRow>>> {
    let (parts, mut classes) = (&side.results.parts, BTreeMap::<_, Vec<_>>::new());
    for &row in side.ranks.iter().filter(|row| parts.places[row.place].device_name != "cuda-sim") {
        let work = work_of(side, row).filter(|_| knows_work);
        let key =
            format!("{:?}", (&parts.places[row.place].device_name, row.threads, row.cells, row.chares, work));
        classes.entry(key).or_default().push(row);
    }
    classes.into_iter().map(|(key, rows)| (key, group_by(rows, |row| row.place))).collect()
}

/// Only the job's row says what a rank computed.
fn work_of(side: &Inquiry, row: &RankRow) -> Option<String> {
    let logs = &side.results.parts.logs;
    Some(logs.find(&logs.all[row.log].run_id, RowKind::Job)?.setup.as_ref()?.key(&OF_THE_WORK))
}

fn judge_ranks(inquiry: &mut Inquiry, before: &Inquiry, names: &[Vec<String>; 2]) -> Matches {
    let knows_work =
        [&*inquiry, before].iter().all(|side| side.ranks.iter().all(|row| work_of(side, row).is_some()));
    let ([now, earlier], tolerance) =
        ([&*inquiry, before].map(|side| like_ranks(side, knows_work)), inquiry.criteria.tolerance());
    let mut matches = Matches::default();
    for (key, members) in &now {
        matches.all += members.len();
        let (Some(earlier), place) = (earlier.get(key), inquiry.places[members[0][0].place].clone()) else {
            continue;
        };
        let [gauges, earlier_gauges] = [members, earlier].map(|members| {
            ranks::gauges(
                &Vec::from_iter(members.iter().map(Vec::as_slice)),
                !place.gpu.is_empty(),
                tolerance,
            )
        });
        let by_name: HashMap<_, _> = earlier.iter().map(|own| &names[1][own[0].place]).zip(0..).collect();
        let earlier_member =
            Vec::from_iter(members.iter().map(|own| by_name.get(&names[0][own[0].place]).copied()));
        let matched = Vec::from_iter((0..members.len()).filter(|&member| earlier_member[member].is_some()));
        let mut sharpest = f64::INFINITY;
        // A rank's time at work depends on its neighbours too, and those may be others now.
        for gauge in
            gauges.iter().filter(|gauge| gauge.measure.as_ref().is_some_and(|it| it.key != "work_us"))
        {
            let Some(was) = earlier_gauges.iter().find(|other| other.measure == gauge.measure) else {
                continue;
            };
            let scores = earlier_member.iter().map(|member: &Option<usize>| was.scores[(*member)?]).collect();
            let Some(drift) = Drift::new(gauge, scores, tolerance) else { continue };
            for &member in matched.iter().filter(|&&member| drift.has_drifted(member)) {
                drift
                    .reason(&[member])
                    .into_iter()
                    .for_each(|it| inquiry.blame(MachinePart::Rank(members[member][0].place), it));
            }
            sharpest = sharpest.min(drift.limit.exp());
        }
        matches.matched += matched.len();
        let what = ranks::describe(matched.len(), &place, &members[0][0].label);
        if !matched.is_empty() && record(inquiry, what, matched.len(), sharpest) {
            let places = matched.iter().map(|&member| members[member][0].place);
            inquiry.ranks_in_baseline.extend(places.clone());
            inquiry.judged.extend(places);
        }
    }
    matches
}

/// Returns whether the comparison is sharp enough to count.
fn record(inquiry: &mut Inquiry, what: String, parts: usize, names_from: f64) -> bool {
    let is_sharp = inquiry.is_sharp(names_from);
    match is_sharp {
        true => inquiry.comparisons.push(Comparison { what, parts, names_from, against: "baseline" }),
        false => {
            _ = inquiry.doubts.insert(format!(
                "There is too much noise among {what} to compare them with the baseline. Quiet the machine."
            ))
        }
    }
    is_sharp
}

fn judge_links(inquiry: &mut Inquiry, before: &Inquiry, names: &[Vec<String>; 2]) -> Matches {
    let (now, earlier) = (paths::classes(inquiry, Hops::Counted), paths::classes(before, Hops::Counted));
    let mut matches = Matches::default();
    for class in &now {
        // A path meets itself on the same transport, or else on the one that it has fallen back from.
        let mut same_path = HashMap::<_, Vec<_>>::new();
        for other in earlier.iter().filter(|other| other.crosses == class.crosses) {
            for (member, ends) in other.paths.iter().enumerate() {
                same_path.entry(ends.map(|end| &names[1][end])).or_default().push((other, member));
            }
        }
        let earlier_path = |member: usize| {
            let candidates = same_path.get(&class.paths[member].map(|end| &names[0][end]))?;
            let same =
                candidates.iter().find(|(other, at)| other.transports[*at] == class.transports[member]);
            same.or(candidates.first().filter(|_| candidates.len() == 1 && class.sheet == 0)).copied()
        };
        let earlier_paths = Vec::from_iter((0..class.paths.len()).map(earlier_path));
        matches.all += class.paths.len();
        matches.matched += judge_class(inquiry, class, &earlier_paths);
    }
    matches
}

/// Returns the number of its paths that the baseline has, at the same size.
fn judge_class(inquiry: &mut Inquiry, class: &Class, earlier_paths: &[Option<(&Class, usize)>]) -> usize {
    let (mut matched, mut limits) = (Vec::new(), Vec::new());
    for (measure, gauge) in class.measured() {
        let score = |path: &Option<(&Class, usize)>| {
            let (other, member) = (*path)?;
            other.measured().find(|(theirs, _)| *theirs == measure)?.1.scores[member]
        };
        let Some(drift) =
            Drift::new(gauge, earlier_paths.iter().map(score).collect(), inquiry.criteria.tolerance())
        else {
            continue;
        };
        let members = Vec::from_iter((0..class.paths.len()).filter(|&member| drift.before[member].is_some()));
        let (paths, has_drifted): (Vec<_>, Vec<_>) =
            members.iter().map(|&it| (class.paths[it], drift.has_drifted(it))).unzip();
        for (part, own) in suspects::attribute(inquiry, &paths, &has_drifted) {
            let way = suspects::way_of(
                &part,
                &Vec::from_iter(own.iter().map(|&path| paths[path])),
                &inquiry.places,
            );
            let own = Vec::from_iter(own.into_iter().map(|path| members[path]));
            let reason = drift
                .reason(&own)
                .map(|it| it.qualified(&way).on_path(&class.transport_of(own.iter().copied())));
            reason.into_iter().for_each(|reason| inquiry.blame(part.clone(), reason));
        }
        if inquiry.is_sharp(drift.limit.exp()) {
            inquiry.paths_in_baseline.extend(paths.iter().map(|&ends| (ends, measure.key)));
        }
        limits.push(drift.limit.exp());
        matched = paths;
    }
    if let Some(names_from) = limits.into_iter().reduce(f64::min) {
        let links = suspects::links(&matched).len();
        record(inquiry, class.describe(links, &inquiry.places), links, names_from);
    }
    matched.len()
}
