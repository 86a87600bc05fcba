//! What was not measured, or not judged. Nothing is accepted for lack of evidence against it.

use std::collections::BTreeSet;

use super::culprit::{Part, blaming_nobody, others};
use super::{FEWEST_ALIKE, Inquiry};
use crate::results::Column;

pub(super) fn judge(inquiry: &mut Inquiry) {
    for failed in &inquiry.results.failed_launches {
        let launch = blaming_nobody(&format!("{} ({})", failed.command, failed.detail));
        inquiry.doubts.insert(format!("A launch did not finish: {launch}."));
    }
    if inquiry.criteria.is_unfinished {
        inquiry.doubts.insert("The sweep did not finish. The same command resumes it.".into());
    }
    let hosts =
        BTreeSet::from_iter(inquiry.places.iter().map(|place| &place.host).filter(|host| !host.is_empty()));
    if let Some(wanted) = inquiry.criteria.hosts.filter(|&wanted| hosts.len() < wanted) {
        inquiry.doubts.insert(format!(
            "Only {} of {wanted} hosts were measured. Have the launcher put ranks on each, as with \
             `sbatch --ntasks-per-node` or `--launcher 'mpirun --map-by node'`.",
            hosts.len()
        ));
    }
    judge_pairs(inquiry);
    judge_ranks(inquiry);
}

fn judge_pairs(inquiry: &mut Inquiry) {
    let parts = &inquiry.results.parts;
    if parts.pairs.is_empty() {
        if parts.places.len() > 1 {
            inquiry
                .notes
                .insert("The speed of the links was not judged; that takes the rows of pingpong.".into());
        }
        return;
    }
    let most =
        |column| parts.setups.iter().filter_map(|setup| setup.number(column)).fold(0.0, f64::max) as u64;
    let ranks = |ends: [usize; 2]| ends.map(|end| parts.places[end].rank);
    let pairs =
        BTreeSet::from_iter(parts.pairs.iter().map(|row| ranks(row.ends)).map(|[a, b]| [a.min(b), a.max(b)]));
    let (met, all) = (BTreeSet::from_iter(pairs.iter().flatten()).len() as u64, most(Column::Ranks));
    let crosses =
        parts.pairs.iter().any(|row| parts.places[row.ends[0]].host != parts.places[row.ends[1]].host);
    let missing = match () {
        () if met < all => Some(format!("only {met} of its {all} ranks")),
        () if most(Column::Hosts) > 1 && !crosses => Some("no pair between its hosts".into()),
        () => None,
    };
    inquiry.doubts.extend(
        missing.map(|missing| format!("The rows of pingpong have {missing}. Run it again, to its end.")),
    );
    let possible = all.saturating_mul(all.saturating_sub(1)) / 2;
    if (pairs.len() as u64) < possible {
        inquiry.notes.insert(format!("Of {possible} pairs, {} were measured.", pairs.len()));
    }
}

fn judge_ranks(inquiry: &mut Inquiry) {
    let is_open =
        |place: &usize| !inquiry.judged.contains(place) && !inquiry.reasons.contains_key(&Part::Rank(*place));
    let unjudged =
        Vec::from_iter((0..inquiry.places.len()).filter(is_open).map(|place| inquiry.places[place].rank));
    if inquiry.doubts.is_empty() && (inquiry.judged.is_empty() || !unjudged.is_empty()) {
        let whom = if inquiry.judged.is_empty() { "anything".into() } else { others(unjudged, "") };
        inquiry.doubts.insert(format!(
            "There are too few peers to judge the speed of {whom}. Measure {FEWEST_ALIKE} or more like ranks with \
             --per-rank-csv or pingpong, or give a limit such as --max-iteration-time or --min-bandwidth."
        ));
    }
}
