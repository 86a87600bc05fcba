//! Paths that fall into a fast group and a far slower one, which a comparison with the median would miss.

use std::collections::BTreeSet;

use super::culprit::{Measure, Reason};
use super::paths::Class;
use super::{BLUNTEST_USEFUL, Inquiry, suspects};
use crate::results::{PlaceId, group_by};
use crate::stats::lower_median;
use crate::wording::count;

/// Some paths, each with its figure.
type Group = Vec<([PlaceId; 2], f64)>;

pub(super) fn judge(inquiry: &mut Inquiry, classes: &[Class]) {
    for alike in group_by(classes, |class| (&class.job, class.is_within_hosts, &class.details)) {
        judge_fallbacks(inquiry, &alike);
    }
    classes.iter().for_each(|class| judge_slow_majority(inquiry, class));
}

/// The paths that no culprit explains, by latency or by bandwidth.
fn group<'a>(inquiry: &Inquiry, class: &'a Class, is_rate: bool) -> Option<(&'a Measure, Group)> {
    let (measure, gauge) = class.measured().find(|(measure, _)| measure.is_rate == is_rate)?;
    let open =
        class.paths.iter().zip(&gauge.figures).filter(|(ends, _)| inquiry.culprit_on(**ends).is_none());
    Some((measure, open.filter_map(|(&ends, figure)| Some((ends, (*figure)?))).collect()))
}

fn median<'a>(paths: impl IntoIterator<Item = &'a ([PlaceId; 2], f64)>) -> Option<f64> {
    lower_median(&mut Vec::from_iter(paths.into_iter().map(|(_, figure)| *figure)))
}

fn is_far_slower(inquiry: &Inquiry, measure: &Measure, figure: f64, usual: f64) -> bool {
    let multiple = if measure.is_rate { usual / figure } else { figure / usual };
    multiple > BLUNTEST_USEFUL.max(1.0 + inquiry.criteria.tolerance())
}

/// Blames the wide parts that explain nearly all the `slow` paths, and returns whether there are any. If there are
/// none, the gap may be the machine's topology.
fn blame_wide_parts(
    inquiry: &mut Inquiry,
    measure: &Measure,
    [slow, fast]: [&Group; 2],
    transport: &str,
    how: &str,
) -> bool {
    let all = [&slow[..], fast].concat();
    let (paths, is_slow): (Vec<_>, Vec<_>) =
        all.iter().enumerate().map(|(index, it)| (it.0, index < slow.len())).unzip();
    let mut parts = suspects::explaining(&paths, &is_slow, &inquiry.places);
    // A few fast paths of a part's own are no evidence against its others.
    parts.retain(|(_, own)| 10 * own.iter().filter(|&&path| is_slow[path]).count() >= 9 * own.len());
    let explained = BTreeSet::from_iter(parts.iter().flat_map(|(_, own)| own).filter(|&&path| is_slow[path]));
    if 10 * explained.len() < 9 * slow.len() {
        return false;
    }
    for (part, own) in parts {
        if let Some((figure, usual)) = median(own.iter().map(|&path| &all[path])).zip(median(fast)) {
            inquiry.blame(part, Reason::slow(measure, figure, usual).qualified(how).on_path(transport));
        }
    }
    true
}

/// Under `--transport auto`, a pair that cannot use the best transport gets another, and so other peers.
fn judge_fallbacks(inquiry: &mut Inquiry, alike: &[&Class]) {
    let is_apart =
        |one: &Class, other: &Class| !one.paths.iter().any(|path| other.paths.binary_search(path).is_ok());
    for (class, usual) in alike.iter().flat_map(|class| alike.iter().map(move |usual| (class, usual))) {
        if class.paths.len() > usual.paths.len() || !is_apart(class, usual) {
            continue;
        }
        for is_rate in [true, false] {
            let [own, peers] = [class, usual].map(|class| group(inquiry, class, is_rate));
            let Some(((measure, slow), (of_peers, fast))) = own.zip(peers) else { continue };
            let Some((figure, usual_figure)) = median(&slow).zip(median(&fast)) else { continue };
            if measure != of_peers || !is_far_slower(inquiry, measure, figure, usual_figure) {
                continue;
            }
            let how = format!("where its peers use {}", usual.transport);
            if !blame_wide_parts(inquiry, measure, [&slow, &fast], &class.transport, &how) {
                let remark = format!(
                    "The {} are far slower than those over {}. Run --doctor to see why they take that transport, \
                     or give --min-bandwidth if the machine is built so.",
                    class.what(&count(slow.len(), "path")),
                    usual.transport
                );
                let is_limited = inquiry.criteria.limits_paths();
                inquiry.remark(remark, is_limited);
                break;
            }
        }
    }
}

/// A few slow hosts or ranks can touch most paths, and so make the median slow.
fn judge_slow_majority(inquiry: &mut Inquiry, class: &Class) {
    for is_rate in [true, false] {
        let Some((measure, mut paths)) = group(inquiry, class, is_rate) else { continue };
        paths.sort_by(|a, b| if is_rate { b.1.total_cmp(&a.1) } else { a.1.total_cmp(&b.1) });
        let Some(&(_, fast_figure)) = paths.get(paths.len() / 10) else { continue };
        let (slow, fast): (Group, Group) =
            paths.iter().partition(|(_, figure)| is_far_slower(inquiry, measure, *figure, fast_figure));
        let has_gap = median(&slow)
            .zip(median(&fast))
            .is_some_and(|(slow, fast)| is_far_slower(inquiry, measure, slow, fast));
        if has_gap && slow.len() > fast.len() && fast.len() > 1 {
            blame_wide_parts(inquiry, measure, [&slow, &fast], &class.transport, "");
        }
    }
}
