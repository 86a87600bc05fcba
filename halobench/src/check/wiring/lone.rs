//! The links of a host that has no like host.
//!
//! Most machines are symmetric: every GPU has the same links, to different partners. So each GPU's links are sorted
//! from the fastest, and a link's peers are those at the same place in the other GPUs' lists. A host whose lists differ
//! is *lopsided*. That may be a fault or an odd build, and only a few patterns tell which.

use std::collections::BTreeSet;

use crate::check::gauge::{Gauge, quantile};
use crate::check::paths::{Class, Naming};
use crate::results::{Place, PlaceId, group_by};
use crate::wording::list;

const MAX_GPUS_LISTED: usize = 8;

/// Each rank's paths out, or each rank's paths in, from the fastest.
struct Lists {
    members: Vec<Vec<usize>>,
    /// The median score at each place.
    usual: Vec<f64>,
    /// How many places a link may be from its like, where each rank has another sample of its links.
    slack: usize,
}

impl Lists {
    /// `end` is 0 for the paths out of each rank, and 1 for those into it.
    fn new(class: &Class, gauge: &Gauge, end: usize, places: &[Place]) -> Self {
        let score = |member: &usize| gauge.scores[*member].unwrap_or(0.0);
        let scored = (0..class.paths.len()).filter(|&member| gauge.scores[member].is_some());
        let mut members = group_by(scored, |&member| class.paths[member][end]);
        members.iter_mut().for_each(|list| list.sort_by(|a, b| score(a).total_cmp(&score(b))));
        let length = members.iter().map(Vec::len).max().unwrap_or(0);
        let at = |place: usize| {
            quantile(members.iter().map(|list| score(&list[place * list.len() / length])), 0.5)
        };
        let hosts = group_by(&members, |list| &places[class.paths[list[0]][end]].host);
        let is_sampled = hosts.iter().any(|ranks| ranks.iter().any(|list| list.len() + 1 < ranks.len()));
        let usual = (0..length).filter_map(at).collect();
        Self { slack: if is_sampled { 2 * length.isqrt() } else { 0 }, members, usual }
    }

    /// Each member with the usual score that is nearest its own, of those about its place.
    fn expected<'a>(&'a self, gauge: &'a Gauge) -> impl Iterator<Item = (usize, f64)> + 'a {
        self.members.iter().flat_map(move |list| {
            list.iter().enumerate().map(move |(place, &member)| {
                let (place, last) = (place * self.usual.len() / list.len(), self.usual.len() - 1);
                let around = [place.saturating_sub(self.slack), (place + self.slack).min(last)]
                    .map(|at| self.usual[at]);
                (member, gauge.scores[member].unwrap_or(0.0).max(around[0]).min(around[1]))
            })
        })
    }
}

/// Finds out whether the class is symmetric, and if so, takes its wiring out of its scores.
pub(super) fn class<'a>(mut class: Class<'a>, places: &[Place], tolerance: f64) -> Class<'a> {
    // The measures by which it is symmetric, and has links of several speeds.
    let mut tiered = Vec::new();
    for (measure, gauge) in class.gauges.iter().filter_map(|gauge| Some((gauge.measure.as_ref()?, gauge))) {
        let (gap, mut odd, mut has_tiers) = (gauge.clear_gap(tolerance), BTreeSet::new(), false);
        for end in [0, 1] {
            let lists = Lists::new(&class, gauge, end, places);
            has_tiers |=
                lists.usual.last().zip(lists.usual.first()).is_some_and(|(last, first)| last - first > gap);
            // A sample may hold a rank's one short cut, which most ranks' samples lack.
            let is_odd = |&(member, usual): &(usize, f64)| {
                gauge.better_scores[member] > Some(usual + gap)
                    || lists.slack == 0 && gauge.scores[member] < Some(usual - gap)
            };
            odd.extend(lists.expected(gauge).filter(is_odd).map(|(member, _)| class.paths[member][end]));
        }
        if !odd.is_empty() {
            let remark = format!(
                "Within host {}, the {} of the links of {} differs from that of the others. With no like host to compare, \
                 that cannot be told from wiring.",
                places[*odd.first().unwrap_or(&0)].host,
                measure.name,
                devices(&odd, places)
            );
            class.unevenness.push((measure.clone(), remark));
        } else if has_tiers {
            tiered.push(Some(measure.clone()));
        }
    }
    let models = BTreeSet::from_iter(class.paths.as_flattened().iter().map(|&end| &places[end].device_name));
    let is_wired_unevenly = !tiered.is_empty() && class.unevenness.is_empty();
    class.subtract(|class, gauge| {
        let mut offsets = vec![0.0; class.paths.len()];
        if is_wired_unevenly || tiered.contains(&gauge.measure) {
            Lists::new(class, gauge, 0, places)
                .expected(gauge)
                .for_each(|(member, usual)| offsets[member] = usual);
        }
        offsets
    });
    if is_wired_unevenly || models.len() > 1 {
        class.naming = Naming::Never;
    }
    class
}

/// Words that do not make them culprits.
fn devices(ranks: &BTreeSet<PlaceId>, places: &[Place]) -> String {
    let name = |&id: &PlaceId| match &places[id] {
        Place { gpu_pci, rank, .. } if gpu_pci.is_empty() => format!("rank no. {rank}"),
        Place { gpu_pci, .. } => format!("GPU {gpu_pci}"),
    };
    list(
        ranks
            .iter()
            .take(MAX_GPUS_LISTED)
            .map(name)
            .chain((ranks.len() > MAX_GPUS_LISTED).then(|| "more".into())),
    )
}

/// Whether some ranks of a lone host are slow in a way that wiring is not: every one of their `slow` paths is slower than
/// most others, and typically slower than nearly all. A GPU that merely lacks a fast partner is neither.
pub fn are_slow_ranks(gauge: &Gauge, slow: &[usize], others: &[usize], tolerance: f64) -> bool {
    let at =
        |members: &[usize], share| quantile(members.iter().filter_map(|&member| gauge.scores[member]), share);
    let is_above =
        |own, other| at(slow, own) > at(others, other).map(|score| score + tolerance.ln_1p() / 2.0);
    others.len() >= 6 && is_above(0.0, 0.5) && is_above(0.5, 0.9)
}

/// The same for some `links`: they are a few, with no rank in common, and all the `others` are alike.
pub fn are_slow_links(
    gauge: &Gauge,
    links: &[[PlaceId; 2]],
    others: &[usize],
    class: &Class,
    tolerance: f64,
) -> bool {
    let ranks = BTreeSet::from_iter(class.paths.as_flattened()).len();
    let [fast, slow] =
        [0.1, 0.9].map(|share| quantile(others.iter().filter_map(|&member| gauge.scores[member]), share));
    BTreeSet::from_iter(links.as_flattened()).len() == 2 * links.len()
        && 4 * links.len() <= ranks
        && slow.zip(fast).is_some_and(|(slow, fast)| slow - fast <= gauge.clear_gap(tolerance))
}
