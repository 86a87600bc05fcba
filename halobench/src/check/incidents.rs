//! What went amiss on the way: failed launches, broken connections, and fallbacks from the hardware that is there.
//!
//! The record only grows. A crash is a doubt even if its launch has succeeded since.

use std::collections::{BTreeMap, BTreeSet};

use bench_schema::Column::Hosts;
use bench_schema::{Incident, IncidentKind, Warning};

use super::Inquiry;
use super::culprit::{Cause, MachinePart, Reason, blaming_nobody, others};
use crate::results::{FailedLaunch, group_by};
use crate::wording::count;

pub(super) fn judge(inquiry: &mut Inquiry) {
    let results = inquiry.results;
    for (launches, were_retried) in [(&results.failed_launches, false), (&results.retried_launches, true)] {
        launches.iter().flat_map(|failed| &failed.incidents).for_each(|incident| blame(inquiry, incident));
        for alike in group_by(launches, |failed| (&failed.command, &failed.detail)) {
            let FailedLaunch { command, detail, .. } = alike[0];
            let remedy = match were_retried {
                true => "A retry does not undo that. Find the cause, and run the sweep into a new directory.",
                false => "The sweep's logs/ has the output.",
            };
            let what = blaming_nobody(&format!("{command} ({detail})"));
            inquiry
                .doubts
                .insert(format!("{} did not finish: {what}. {remedy}", count(alike.len(), "launch")));
        }
    }
    judge_reconnections(inquiry);
}

/// A rank that was lost is no culprit, since whatever ended it may lie outside the machine.
fn blame(inquiry: &mut Inquiry, Incident { kind, rank, host, text }: &Incident) {
    let Some(rank) = rank.filter(|_| *kind != IncidentKind::LostRank) else { return };
    let (place, text) = (inquiry.place_of(rank, host), blaming_nobody(text));
    if *kind == IncidentKind::UnusableGpu {
        let reason = Reason {
            cause: Cause::Gpu,
            ..Reason::wrong("gpus", None, format!("CUDA cannot be used: {text}"))
        };
        return inquiry.blame(MachinePart::Gpus(inquiry.places[place].host.clone()), reason);
    }
    let text = format!("it read a bad message in a launch that then failed: {text}");
    inquiry.blame(MachinePart::Rank(place), Reason::wrong("bad_messages", None, text));
}

fn judge_reconnections(inquiry: &mut Inquiry) {
    let runs = inquiry.logs().into_iter().filter(|log| log.warnings.contains(&Warning::Reconnected));
    let runs = BTreeSet::from_iter(runs.map(|log| &log.run_id)).len();
    if runs == 0 {
        return;
    }
    let parts = &inquiry.results.parts;
    let of_ranks = parts.ranks.iter().filter(|row| row.reconnects > 0).map(|row| row.place);
    let of_pairs = parts.pairs.iter().filter(|row| row.reconnects > 0).flat_map(|row| row.ends);
    let mut ends = BTreeMap::<_, Vec<_>>::new();
    for place in of_ranks.chain(of_pairs).map(|place| &parts.places[place]) {
        ends.entry(&place.host).or_default().push(place.rank);
    }
    let ends = ends.into_iter().take(8).map(|(host, ranks)| format!("{} on host {host}", others(ranks, "")));
    let ends = Some(Vec::from_iter(ends).join("; "))
        .filter(|ends| !ends.is_empty())
        .map(|ends| format!(", at {ends}"));
    inquiry.doubts.insert(format!(
        "Connections broke and were made again in {}{}. Check those links, and measure again.",
        count(runs, "run"),
        ends.unwrap_or_default()
    ));
}

/// A job that falls back as a whole has no part that stands out. It is accepted only if a limit says that
/// what it reached is enough.
pub(super) fn judge_fallbacks(inquiry: &mut Inquiry) {
    let logs = inquiry.logs();
    let has_warned = |warning| logs.iter().any(|log| log.warnings.contains(&warning));
    if has_warned(Warning::NoGpuVisible) && inquiry.criteria.gpus_per_host.is_none() {
        let doubt = "There is a CUDA driver but no GPU was visible, so only the cores were measured. Check nvidia-smi and \
                     the job's GPUs, or give --gpus-per-host 0 if there should be none.";
        inquiry.doubts.insert(doubt.into());
    }
    let hosts = BTreeSet::from_iter(inquiry.places.iter().map(|place| &place.host)).len();
    let has_network =
        hosts > 1 || logs.iter().flat_map(|log| &log.setup).any(|setup| !setup.is_default(Hosts));
    for warning in [Warning::VerbsFallback, Warning::GpuDirectFallback] {
        if has_network && has_warned(warning) {
            let is_limited = inquiry.criteria.link_limit(true, true).is_some();
            let remedy = if is_limited { "" } else { " If the machine is built so, give --min-bandwidth." };
            inquiry.remark(format!("{}{remedy}", warning.meaning()), is_limited);
        }
    }
}
