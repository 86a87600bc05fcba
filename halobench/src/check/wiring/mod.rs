//! Which links are built alike.
//!
//! Healthy links differ: by one NVLink or two, by a socket, by a rail. So a link is never compared with just any other.
//! This module sorts links into classes, and takes out of each link's score what its wiring explains. What is left can
//! be compared across the class.
//!
//! A GPU's *slot* is its place among those of its host, by PCI address. A path's *position* is the slots of its ends.
//! Unevenness that every like host has at the same position is wiring.

mod between;
pub mod lone;
mod within;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;

use super::Inquiry;
use super::gauge::{Gauge, deviation, quantile};
use super::paths::Class;
use crate::results::{Place, PlaceId, group_by};

/// The ranks of each host, in the order of their slots.
pub struct Slots<'a> {
    pub by_host: BTreeMap<&'a str, Vec<PlaceId>>,
    /// By place.
    pub of: HashMap<PlaceId, usize>,
}

impl<'a> Slots<'a> {
    pub fn new(ranks: impl IntoIterator<Item = PlaceId>, places: &'a [Place]) -> Self {
        let mut by_host = BTreeMap::<_, Vec<_>>::new();
        BTreeSet::from_iter(ranks)
            .into_iter()
            .for_each(|id| by_host.entry(&places[id].host[..]).or_default().push(id));
        for ranks in by_host.values_mut() {
            ranks.sort_by_key(|&id| {
                (&places[id].gpu_pci, places[id].gpu.len(), &places[id].gpu, places[id].rank)
            });
        }
        let of = by_host.values().flat_map(|ranks| ranks.iter().copied().zip(0..)).collect();
        Self { by_host, of }
    }

    /// Hosts can be alike only if they have the same devices in the same slots.
    fn models(&self, host: &str, places: &'a [Place]) -> Vec<&'a str> {
        self.by_host[host].iter().map(|&id| &places[id].device_name[..]).collect()
    }
}

/// Sorts the paths of `measured` into classes of like ones.
pub(super) fn like_links<'a>(inquiry: &mut Inquiry<'a>, measured: &[Class<'a>]) -> Vec<Class<'a>> {
    let places = &inquiry.results.parts.places;
    let mut classes = Vec::new();
    for of_job in group_by(measured, |class| &class.job) {
        let slots = Slots::new(of_job.iter().flat_map(|class| class.paths.as_flattened()).copied(), places);
        // Hosts that are wired alike within have the same number here.
        let mut builds = HashMap::new();
        for class in of_job.iter().filter(|class| !class.crosses) {
            classes.extend(within::classes(inquiry, class, &slots, &mut builds));
        }
        for class in of_job.iter().filter(|class| class.crosses) {
            classes.extend(between::classes(inquiry, class, &slots, &builds));
        }
    }
    classes
}

/// For each member, the score that is usual at its `position`: the one that this `share` of the members there are
/// below. A member with no position gets what is usual overall.
///
/// A machine has a few kinds of link and many positions. So positions whose scores noise cannot tell apart are pooled,
/// and what is usual for them does not carry the noise of a few members.
fn usual_by_position<K: Hash + Eq>(
    gauge: &Gauge,
    position: impl Fn(usize) -> Option<K>,
    share: f64,
) -> Vec<f64> {
    let scored = gauge
        .scores
        .iter()
        .enumerate()
        .filter_map(|(member, score)| Some((member, position(member)?, (*score)?)));
    let scored = Vec::from_iter(scored);
    let positions = group_by(&scored, |(_, position, _)| position);
    let steps =
        Vec::from_iter(positions.iter().flat_map(|alike| alike.windows(2)).map(|pair| pair[0].2 - pair[1].2));
    let noise =
        if steps.is_empty() { gauge.noise } else { gauge.noise.min(deviation(&steps, 0.0) / 2_f64.sqrt()) };
    let typical =
        positions.iter().filter_map(|alike| Some((quantile(alike.iter().map(|it| it.2), share)?, alike)));
    let mut typical = Vec::from_iter(typical);
    typical.sort_by(|a, b| a.0.total_cmp(&b.0));

    // The more members a position has, the better its own score is known.
    let reach = 6.0 * noise * (4.0 * positions.len() as f64 / scored.len().max(1) as f64).sqrt().min(1.0);
    let overall = typical.get(typical.len() / 2).map(|it| it.0).or(gauge.median_score()).unwrap_or(0.0);
    let (mut usual, mut rest) = (vec![overall; gauge.scores.len()], &typical[..]);
    while let Some(&(fastest, _)) = rest.first() {
        let (pool, slower) = rest.split_at(rest.partition_point(|it| it.0 <= fastest + reach));
        for (own, alike) in pool {
            // Two kinds of link that differ a little may share a pool, so a position keeps most of its own slowness.
            let score = pool[pool.len() / 2].0.max(own - reach / 6.0);
            alike.iter().for_each(|(member, ..)| usual[*member] = score);
        }
        rest = slower;
    }
    usual
}
