//! The links between hosts. A link's peers join the same slots of other hosts of the same builds, which allows for rails,
//! and for GPUs that are far from a NIC.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Slots, usual_by_position};
use crate::check::gauge::{Gauge, quantile};
use crate::check::paths::{Class, Naming};
use crate::check::{Inquiry, MIN_COMPARABLE_PARTS};
use crate::results::group_by;
use crate::wording::hosts as host_list;

/// One slow host of three is in two thirds of their pairs. So what is usual is taken from the faster paths.
const TYPICAL_QUANTILE: f64 = 0.25;

/// One end of a path.
#[derive(Clone, Copy)]
struct End {
    /// These index the hosts, and their builds.
    host: usize,
    build: usize,
    slot: usize,
}

/// `numbers` tells apart hosts that have the same devices and are wired otherwise.
pub(super) fn classes<'a>(
    inquiry: &Inquiry<'a>,
    all: &Class<'a>,
    slots: &Slots<'a>,
    numbers: &HashMap<&str, usize>,
) -> Vec<Class<'a>> {
    let (places, tolerance) = (&inquiry.results.parts.places, inquiry.criteria.tolerance());
    let names = Vec::from_iter(slots.by_host.keys().copied());
    let builds =
        group_by(0..names.len(), |&host| (slots.models(names[host], places), numbers.get(names[host])));
    let mut ends = HashMap::new();
    for (build, hosts) in builds.iter().enumerate() {
        for &host in hosts {
            // With no like host, a slot that is always slow cannot be taken for wiring.
            let slot = |id| if hosts.len() > 1 { slots.of[id] } else { 0 };
            ends.extend(
                slots.by_host[names[host]].iter().map(|id| (*id, End { host, build, slot: slot(id) })),
            );
        }
    }
    let ends_of = |member: usize| all.paths[member].map(|end| ends[&end]);
    let builds_of = |member: &usize| sorted(ends_of(*member).map(|end| end.build));
    let groups = group_by(0..all.paths.len(), builds_of);
    let class_of = |members: &Vec<usize>| {
        let lone_host = builds_of(&members[0])
            .into_iter()
            .find(|&build| builds[build].len() == 1)
            .map(|build| builds[build][0]);
        (all.of_some(members, if lone_host.is_some() { Naming::Never } else { Naming::Freely }), lone_host)
    };
    let (mut classes, lone_hosts): (Vec<_>, Vec<_>) = groups.iter().map(class_of).unzip();
    doubt_slow_lone_hosts(
        &mut classes,
        &Vec::from_iter(lone_hosts.iter().map(|host| Some(names[(*host)?]))),
        tolerance,
    );
    let mut has_islands = false;
    for (class, members) in classes.iter_mut().zip(&groups) {
        let ends = Vec::from_iter(members.iter().map(|&member| ends_of(member)));
        class.subtract(|_, gauge| usual_for_slots(gauge, &ends));
        has_islands |= allow_for_islands(class, &ends, &names, tolerance);
    }
    if has_islands && builds.len() > 1 {
        // Each class sees only some hosts of an island, so it may take a host that it sees alone for a slow one.
        classes
            .iter_mut()
            .filter(|class| class.naming == Naming::Freely)
            .for_each(|class| class.naming = Naming::OnlyLinks);
    }
    classes
}

fn sorted([a, b]: [usize; 2]) -> [usize; 2] {
    [a.min(b), a.max(b)]
}

/// A host that is unlike all others may have a slower NIC by design.
fn doubt_slow_lone_hosts(classes: &mut [Class], lone_hosts: &[Option<&str>], tolerance: f64) {
    for is_rate in [false, true] {
        let median = |class: &Class| class.measured_by(is_rate)?.1.median_score();
        let Some(best) = classes.iter().filter_map(median).reduce(f64::min) else { continue };
        for (class, host) in classes.iter_mut().zip(lone_hosts) {
            let Some((host, (measure, gauge))) = host.zip(class.measured_by(is_rate)) else { continue };
            if gauge.median_score() > Some(best + gauge.clear_gap(tolerance)) {
                let remark = format!(
                    "The {} between host {host} and some others is worse than elsewhere. No host is built like it, so that \
                     cannot be told from wiring.",
                    measure.name
                );
                class.unevenness.push((measure.clone(), remark));
            }
        }
    }
}

fn usual_for_slots(gauge: &Gauge, ends: &[[End; 2]]) -> Vec<f64> {
    let position = |member: usize| ends[member].map(|end| (end.build, end.slot));
    let hosts = BTreeSet::from_iter(ends.as_flattened().iter().map(|end| end.host)).len();
    // Of a sample, a position may be left with only the paths of one bad host.
    let mut host_pairs = HashMap::<_, BTreeSet<_>>::new();
    for (member, both) in ends.iter().enumerate() {
        host_pairs.entry(position(member)).or_default().insert(both.map(|end| end.host));
    }
    let is_known =
        |member: usize| host_pairs[&position(member)].len() >= (hosts / 2).clamp(2, 2 * MIN_COMPARABLE_PARTS);
    let mut usual =
        usual_by_position(gauge, |member| is_known(member).then(|| position(member)), TYPICAL_QUANTILE);
    if hosts == 2 {
        // Two hosts have only one link between like slots. Its peers are the other such links, and its slot's others.
        let (before, is_level) = (usual.clone(), |member: usize| position(member)[0] == position(member)[1]);
        let median = |is_peer: &dyn Fn(usize) -> bool| {
            quantile((0..ends.len()).filter(|&it| is_peer(it)).map(|it| before[it]), 0.5)
        };
        for member in (0..ends.len()).filter(|&member| is_level(member)) {
            let shares_slot = |other: usize| ends[other][0].slot == ends[member][0].slot;
            let peers = [
                median(&|it| is_level(it) && !shares_slot(it)),
                median(&|it| !is_level(it) && shares_slot(it)),
            ];
            usual[member] =
                usual[member].min(peers.into_iter().flatten().reduce(f64::max).unwrap_or(f64::MAX));
        }
    }
    usual
}

/// An *island* is some hosts that reach each other faster than they reach the rest, as under one switch with a narrow
/// uplink. Their NICs are then sound, and whether the uplink is as it was built cannot be told. Returns whether
/// there are any.
fn allow_for_islands(class: &mut Class, ends: &[[End; 2]], names: &[&str], tolerance: f64) -> bool {
    let hosts_of = |member: usize| sorted(ends[member].map(|end| end.host));
    let mut remarks = Vec::new();
    class.subtract(|_, gauge| {
        let median = |members: &[usize]| quantile(members.iter().filter_map(|&member| gauge.scores[member]), 0.5);
        let pairs = group_by(0..ends.len(), |&member| hosts_of(member));
        let pairs = Vec::from_iter(pairs.iter().filter_map(|members| Some((hosts_of(members[0]), median(members)?))));
        let parted_by = |gap: f64| {
            let island_of = islands(&pairs, names.len(), gap);
            let mut large = group_by(0..names.len(), |&host| island_of[host]);
            large.retain(|island| island.len() > 1);
            (large.len() > 1).then_some((island_of, large))
        };
        // An uplink that is narrower by less than the tolerance is no doubt, but with noise it could put a link past that.
        let clearly = parted_by(gauge.clear_gap(tolerance).max(3.0 * gauge.noise));
        let is_clear = clearly.is_some();
        let mut offsets = vec![0.0; ends.len()];
        let Some(((island_of, large), measure)) = clearly.or_else(|| parted_by(tolerance.ln_1p() / 2.0)).zip(gauge.measure.as_ref()) else {
            return offsets;
        };
        let smallest = large.iter().min_by_key(|island| island.len()).unwrap_or(&large[0]);
        // A host that is an island by itself has no links of its own kind, so its peers are all those between islands.
        let is_large = BTreeSet::from_iter(large.iter().map(|island| island_of[island[0]]));
        let islands_of = |member: &usize| sorted(hosts_of(*member).map(|host| island_of[host]));
        let across = Vec::from_iter((0..ends.len()).filter(|member| islands_of(member)[0] != islands_of(member)[1]));
        let of_all = median(&across);
        for alike in group_by(across.iter().copied(), islands_of) {
            let usual = if islands_of(&alike[0]).iter().all(|it| is_large.contains(it)) { median(&alike) } else { of_all };
            alike.iter().for_each(|&member| offsets[member] = usual.unwrap_or(0.0));
        }
        let remark = format!(
            "The hosts fall into {} groups whose {} is better within a group than between them. The smallest is {}. A slow \
             uplink cannot be told from one that is built so.",
            large.len(),
            measure.name,
            host_list(&Vec::from_iter(smallest.iter().map(|&host| names[host])))
        );
        remarks.extend(is_clear.then(|| (measure.clone(), remark)));
        offsets
    });
    let has_islands = !remarks.is_empty();
    class.unevenness.extend(remarks);
    has_islands
}

/// For each host, the least host that it reaches by links that are within `gap` of a usual host's best.
fn islands(pairs: &[([usize; 2], f64)], hosts: usize, gap: f64) -> Vec<usize> {
    let mut best = BTreeMap::<_, f64>::new();
    for &(both, score) in pairs {
        both.into_iter()
            .for_each(|host| _ = best.entry(host).and_modify(|it| *it = it.min(score)).or_insert(score));
    }
    let fast = quantile(best.into_values(), 0.5).unwrap_or(0.0) + gap;
    let mut island_of = Vec::from_iter(0..hosts);
    for &([a, b], _) in pairs.iter().filter(|(_, score)| *score <= fast) {
        let [kept, merged] = sorted([island_of[a], island_of[b]]);
        if kept != merged {
            island_of.iter_mut().filter(|island| **island == merged).for_each(|island| *island = kept);
        }
    }
    island_of
}
