//! Whether each host has all its GPUs, and whether each of those was measured.

use std::collections::{BTreeMap, BTreeSet};

use super::Inquiry;
use super::culprit::{Cause, MachinePart, Reason, others};
use crate::results::{Place, Results, group_by};
use crate::wording::{count, hosts as host_list};

/// What the rows say of one host's GPUs.
pub struct HostGpus<'a> {
    pub name: &'a str,
    model: &'a str,
    /// The distinct GPUs that its ranks ran on; `None` if the rows cannot tell them apart.
    pub measured: Option<usize>,
    /// Those that its ranks saw. Where the rows do not say, those that were measured.
    visible: Option<usize>,
}

pub fn by_host(places: &[Place]) -> Vec<HostGpus<'_>> {
    let hosts = group_by(places.iter().filter(|place| !place.host.is_empty()), |place| &place.host);
    hosts.iter().map(|ranks| HostGpus::of(ranks)).collect()
}

impl<'a> HostGpus<'a> {
    fn of(ranks: &[&'a Place]) -> Self {
        let distinct = |cell: fn(&Place) -> &str| {
            BTreeSet::from_iter(ranks.iter().flat_map(|place| cell(place).split_whitespace())).len()
        };
        // Ranks that each see only their own GPU all call it number 0.
        let by_number = distinct(|place| &place.gpu);
        let by_number = (by_number == 0 || by_number >= ranks.len()).then_some(by_number);
        let measured = Some(distinct(|place| &place.gpu_uuid)).filter(|&gpus| gpus > 0).or(by_number);
        let visible = ranks.iter().filter_map(|place| place.host_gpus).min().map(|gpus| gpus as usize);
        Self { name: &ranks[0].host, model: &ranks[0].device_name, measured, visible: visible.or(measured) }
    }
}

fn too_few(inquiry: &mut Inquiry, host: &str, found: usize, expected: usize, whence: &str) {
    let text = format!("it has {}, where {whence} {expected}", count(found, "GPU"));
    let reason = Reason::wrong("gpus", Some(found as u64), text);
    inquiry.blame(
        MachinePart::Gpus(host.into()),
        Reason { cause: Cause::Gpu, limit: Some(expected as f64), ..reason },
    );
}

pub(super) fn judge(inquiry: &mut Inquiry, baseline: Option<&Results>) {
    let hosts = by_host(&inquiry.results.parts.places);
    match inquiry.criteria.gpus_per_host {
        Some(expected) => judge_against_count(inquiry, &hosts, expected),
        None => judge_against_like_hosts(inquiry, &hosts),
    }
    judge_sharing(inquiry);
    for host in &hosts {
        if let Some((fewest, most)) = host.visible.zip(host.measured).filter(|(fewest, most)| fewest < most)
            && inquiry.criteria.gpus_per_host.is_none()
        {
            inquiry.doubts.insert(format!(
                "The rows name {most} GPUs on host {}, but one run saw only {fewest}. Say with --gpus-per-host how many it should have.",
                host.name
            ));
        }
    }
    let earlier = baseline.map(|baseline| by_host(&baseline.parts.places)).unwrap_or_default();
    let earlier = BTreeMap::from_iter(
        earlier.iter().filter_map(|host| Some((host.name.to_lowercase(), host.visible?))),
    );
    for host in hosts.iter().filter(|_| inquiry.criteria.gpus_per_host.is_none()) {
        if let Some((found, &expected)) = host.visible.zip(earlier.get(&host.name.to_lowercase()))
            && found < expected
        {
            too_few(inquiry, host.name, found, expected, "in the baseline it had");
        }
    }
}

fn judge_against_count(inquiry: &mut Inquiry, hosts: &[HostGpus], expected: usize) {
    let mut unmeasured = Vec::new();
    for host in hosts {
        match host.visible.filter(|&found| found < expected) {
            Some(found) => too_few(inquiry, host.name, found, expected, "it should have"),
            None if host.measured.unwrap_or(0) < expected => unmeasured.push(host.name),
            None => {}
        }
    }
    if !unmeasured.is_empty() {
        inquiry.doubts.insert(format!(
            "The rows do not show that {} were measured on {}. Run a rank for each GPU.",
            count(expected, "distinct GPU"),
            host_list(&unmeasured)
        ));
    }
    if hosts.is_empty() && expected > 0 {
        inquiry.doubts.insert("No row names a GPU. Give a file of --per-rank-csv or of pingpong too.".into());
    }
}

fn judge_against_like_hosts(inquiry: &mut Inquiry, hosts: &[HostGpus]) {
    let idle = Vec::from_iter(hosts.iter().filter(|host| host.measured < host.visible).map(|host| host.name));
    if !idle.is_empty() {
        inquiry.doubts.insert(format!(
            "Some GPUs of {} were not measured. Run a rank for each GPU, or say with --gpus-per-host how many count.",
            host_list(&idle)
        ));
    }
    for alike in group_by(hosts.iter().filter(|host| host.visible > Some(0)), |host| host.model) {
        let by_count = group_by(alike, |host| host.visible);
        let most_common = by_count.iter().max_by_key(|same| (same.len(), same[0].visible));
        let Some(usual) = most_common.and_then(|same| same[0].visible) else { continue };
        for same in &by_count {
            let (found, names) =
                (same[0].visible.unwrap_or(0), Vec::from_iter(same.iter().map(|host| host.name)));
            // Several hosts with half as many may be another build, and so may the rest beside one with twice as many.
            let (fewer, more) = (found.min(usual), found.max(usual));
            if found < usual && (same.len() == 1 || 2 * fewer > more) {
                names.iter().for_each(|host| too_few(inquiry, host, found, usual, "like hosts have"));
            } else if found != usual {
                inquiry.doubts.insert(format!(
                    "Most hosts with {} have {usual}, but there are {found} on {}. If they are built so, give \
                     --gpus-per-host {fewer}, or judge each build by itself.",
                    same[0].model,
                    host_list(&names)
                ));
            }
        }
    }
}

/// Ranks of one run on one GPU mean that another GPU is missing, unless `--gpus-per-host` says that none is.
fn judge_sharing(inquiry: &mut Inquiry) {
    let (places, mut sharers) = (&inquiry.results.parts.places, BTreeSet::new());
    for log in
        inquiry.logs().into_iter().filter(|_| inquiry.criteria.gpus_per_host.is_none()).collect::<Vec<_>>()
    {
        let on_gpus = log.places.values().filter(|&&id| !places[id].gpu_uuid.is_empty());
        for same in group_by(on_gpus, |&&id| (&places[id].host, &places[id].gpu_uuid)) {
            let (Place { host, gpu_uuid, .. }, ranks) =
                (&places[*same[0]], same.iter().map(|&&id| places[id].rank));
            if same.len() > 1 {
                let text = format!(
                    "it has fewer GPUs than ranks, so {} shared {gpu_uuid}; if that is meant, give --gpus-per-host",
                    others(ranks, "")
                );
                inquiry.blame(
                    MachinePart::Gpus(host.clone()),
                    Reason { cause: Cause::Gpu, ..Reason::wrong("gpus", None, text) },
                );
                sharers.extend(same.into_iter().copied());
            }
        }
    }
    // They take turns, which explains their times.
    inquiry.ranks.retain(|row| !sharers.contains(&row.place));
    inquiry.pairs.retain(|row| !row.ends.iter().any(|end| sharers.contains(end)));
}
