//! The cost of each reuse policy, and of each transport.

use super::{Topic, microseconds, subtitled, time_of};
use crate::report::family::{Axis, Family, PATH};
use crate::report::figure::{Bar, Figure, Plot};
use crate::results::{Case, Column, Column::*, Verdict, varying};
use crate::stats::Sample;
use crate::wording::change;

/// From the least guarded to the most.
pub const POLICIES: [&str; 5] = ["unguarded", "double", "callback", "callback-double", "staged"];
/// A staged run has no transport or registration of its own to match on.
pub const POLICY_AXIS: Axis =
    Axis { columns: &[Reuse], followers: &PATH, is_common: |setup| setup.is(Reuse, "staged") };
const MOST_BARS: usize = 24;

pub fn policy_rank(policy: &str) -> usize {
    POLICIES.iter().position(|known| *known == policy).unwrap_or(POLICIES.len())
}

pub fn policies(cases: &[&Case]) -> Topic {
    let mut families = POLICY_AXIS.families(cases.iter().copied().filter(|case| !case.setup.is_charm()));
    families.retain(|family| family.len() > 1);
    for family in &mut families {
        family.sort_by_key(|case| policy_rank(&case.setup[Reuse]));
    }
    let figures = bar_figures("reuse", "Cost of each reuse policy", &families, &[Reuse]);
    Topic::new("What does safe buffer reuse cost?", &families, policy_answer, figures.into_iter())
}

pub fn transports(cases: &[&Case]) -> Topic {
    let zero_copy =
        cases.iter().copied().filter(|case| !case.setup.is_charm() && !case.setup.is(Reuse, "staged"));
    let mut families = Axis::along(&PATH).families(zero_copy);
    families.retain(|family| family.len() > 1);
    let figures = bar_figures("transports", "Cost of each transport", &families, &PATH);
    Topic::new("Which transport is fastest?", &families, transport_answer, figures.into_iter())
}

fn bar_name(case: &Case, family: &Family, axis: &[Column]) -> String {
    if axis == [Reuse] {
        return case.setup.describe(axis);
    }
    let mut columns = varying(family.iter().take(MOST_BARS).map(|case| &case.setup));
    columns.retain(|column| ![Transport, Registration].contains(column));
    let parts = [
        case.setup[Transport].to_owned(),
        case.setup[Registration].to_owned(),
        case.setup.describe(&columns),
    ];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
}

fn bar_figures(name: &'static str, title: &str, families: &[Family], axis: &[Column]) -> Vec<Figure> {
    let mut figures = Vec::new();
    for (family, subtitle) in subtitled(families) {
        let bar = |case: &&Case| Bar {
            name: bar_name(case, family, axis),
            time_us: time_of(case).map(|time| time.median),
            runs: case.runs,
            is_safe: !case.setup.can_race(),
        };
        figures.extend(family.chunks(MOST_BARS).map(|cases| Figure {
            name,
            title: title.into(),
            subtitle: subtitle.clone(),
            plot: Plot::Bars(cases.iter().map(bar).collect()),
        }));
    }
    figures
}

/// `+3.1% (95% interval +2.0% to +4.4%)`, and whether that is a difference at all.
fn cost(time: &Sample, base: &Sample) -> String {
    let ratio = time.over(base);
    let certainty = match ratio.interval {
        None => "too few repetitions for an interval".into(),
        Some((low, high)) => {
            let noise = if (low..=high).contains(&1.0) { ", so within noise" } else { "" };
            format!("95% interval {} to {}{noise}", change(low), change(high))
        }
    };
    format!("{} ({certainty})", change(ratio.value))
}

/// The cases that may be recommended, fastest first.
fn ranking<'a>(family: &Family<'a>, is_eligible: impl Fn(&Case) -> bool) -> Vec<(&'a Case, &'a Sample)> {
    let eligible = family.iter().filter(|case| case.verdict == Verdict::Pass && is_eligible(case));
    let mut ranking: Vec<_> = eligible.filter_map(|case| Some((*case, time_of(case)?))).collect();
    ranking.sort_by(|a, b| a.1.median.value.total_cmp(&b.1.median.value));
    ranking
}

fn policy_answer(family: &Family) -> Option<String> {
    let always_safe = |case: &Case| matches!(&case.setup[Reuse], "callback" | "callback-double" | "staged");
    let Some(&(best, time)) = ranking(family, always_safe).first() else {
        return Some(
            "No policy that is safe on every stencil was verified here; measure callback-double.".into(),
        );
    };
    let mut text = format!(
        "Use {}, the fastest always-safe policy here, at {}.",
        &best.setup[Reuse],
        microseconds(time)
    );
    // The family is sorted from the least guarded policy up.
    let mut others = family.iter().filter(|case| case.setup != best.setup);
    if let Some((base, base_time)) = others.find_map(|case| Some((case, time_of(case)?))) {
        text +=
            &format!(" Against {}, its time is {}.", base.setup.describe(&[Reuse]), cost(time, base_time));
    }
    for failed in family.iter().filter(|case| case.verdict == Verdict::Fail) {
        text += &format!(" Policy {} gave wrong values, so it has no time.", &failed.setup[Reuse]);
    }
    Some(text)
}

fn transport_answer(family: &Family) -> Option<String> {
    let ranking = ranking(family, |case| !case.setup.can_race());
    let [(best, time), (next, next_time), ..] = ranking[..] else { return None };
    let [best, next] = [best, next].map(|case| bar_name(case, family, &PATH));
    Some(format!(
        "The fastest is {best}, at {}. Next is {next}, at {}.",
        microseconds(time),
        cost(next_time, time)
    ))
}
