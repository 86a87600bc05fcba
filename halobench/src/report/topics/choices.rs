//! The cost of each reuse policy, and of each transport.

use super::judge::{Finding, claim, time_of};
use super::{Draft, Judge, plots, subtitled};
use crate::report::family::{Axis, BLOCKS, Family, PATH};
use crate::report::figure::{Bar, Figure, MOST_BARS, Plot};
use crate::results::{Case, Column, Column::*, Verdict, fastest, group_by, varying};

/// From the least guarded to the most.
pub const POLICIES: [&str; 5] = ["unguarded", "double", "callback", "callback-double", "staged"];
/// A staged run has no transport or registration of its own to match on.
pub const POLICY_AXIS: Axis =
    Axis { columns: &[Reuse], followers: &PATH, is_common: |setup| setup.is(Reuse, "staged") };

pub fn policy_rank(policy: &str) -> usize {
    POLICIES.iter().position(|known| *known == policy).unwrap_or(POLICIES.len())
}

/// The recommendation for a halo weighs all its blocks, so of any halo but the default only the best one is kept.
fn at_best_blocks<'a>(cases: &[&'a Case]) -> Family<'a> {
    let (mut kept, others): (Family, Family) = cases.iter().partition(|case| case.setup.halo().is_empty());
    for family in Axis::along(&[&BLOCKS[..], &PATH, &[Reuse]].concat()).families(others) {
        let blocks =
            group_by(family, |case| case.setup.key(&BLOCKS)).into_iter().filter(|cases| cases.len() > 1);
        let best_us = |cases: &Family| {
            let safe = cases.iter().copied().filter(|case| case.setup.is_always_safe());
            fastest(safe).and_then(Case::median_us).unwrap_or(f64::INFINITY)
        };
        kept.extend(blocks.min_by(|a, b| best_us(a).total_cmp(&best_us(b))).unwrap_or_default());
    }
    kept
}

pub fn policies<'a>(cases: &[&'a Case]) -> Draft<'a> {
    let cases = at_best_blocks(cases);
    let mut families = POLICY_AXIS.families(cases.iter().copied().filter(|case| !case.setup.is_charm()));
    families.retain(|family| family.len() > 1);
    for family in &mut families {
        family.sort_by_key(|case| policy_rank(&case.setup[Reuse]));
    }
    let figures =
        bar_figures("reuse", "Cost of each way to reuse a send buffer", &families, |case, family| {
            bar_name(case, family, &[Reuse])
        });
    Draft::new(
        "What does it cost to reuse send buffers safely?",
        families,
        policy_answer,
        figures.into_iter(),
    )
}

pub fn transports<'a>(cases: &[&'a Case]) -> Draft<'a> {
    let cases = at_best_blocks(cases);
    let zero_copy =
        cases.iter().copied().filter(|case| !case.setup.is_charm() && !case.setup.is(Reuse, "staged"));
    let mut families = Axis::along(&PATH).families(zero_copy);
    families.retain(|family| family.len() > 1);
    let figures = bar_figures("transports", "Cost of each transport", &families, |case, family| {
        bar_name(case, family, &PATH)
    });
    Draft::new("Which transport between ranks is fastest?", families, transport_answer, figures.into_iter())
}

pub fn bar_name(case: &Case, family: &Family, axis: &[Column]) -> String {
    if axis == [Reuse] {
        return case.setup.describe(axis);
    }
    let mut columns = varying(family.iter().take(MOST_BARS).map(|case| &case.setup));
    columns.retain(|column| ![Label, Transport, Registration].contains(column));
    let parts = [
        case.setup[Transport].to_owned(),
        case.setup[Registration].to_owned(),
        case.setup.describe(&columns),
    ];
    let mut parts = parts.into_iter().filter(|part| !part.is_empty());
    let (transport, details) = (parts.next().unwrap_or_default(), parts.collect::<Vec<_>>().join(", "));
    if details.is_empty() { transport } else { format!("{transport} ({details})") }
}

pub fn bar_figures(
    name: &'static str,
    title: &str,
    families: &[Family],
    bar_name: fn(&Case, &Family) -> String,
) -> Vec<Figure> {
    let mut figures = Vec::new();
    for (family, subtitle) in subtitled(families) {
        let bar = |case: &&Case| Bar {
            name: bar_name(case, family),
            time_us: case.time_us.map(|time| time.median),
            times_copy: case.times_copy(),
            floor_us: case.floor_us.map(|floor| floor.median.value),
            runs: case.runs,
            is_safe: !case.setup.can_race(),
        };
        let dashes =
            family.iter().any(|case| case.times_copy().is_some()).then_some("Dashed: one copy of the grid.");
        figures.extend(family.chunks(MOST_BARS).map(|cases| Figure {
            name,
            title: title.into(),
            subtitle: subtitle.clone(),
            plot: Plot::Bars(cases.iter().map(bar).collect()),
            remarks: dashes.map(str::to_owned).into_iter().chain(plots::remarks(cases)).collect(),
        }));
    }
    figures
}

/// The cases that may be recommended, each with its name.
fn candidates<'a>(
    family: &Family<'a>,
    axis: &[Column],
    is_safe: fn(&Case) -> bool,
) -> Vec<(&'a Case, String)> {
    let eligible = family.iter().filter(|case| case.verdict == Verdict::Pass && is_safe(case));
    eligible.map(|&case| (case, bar_name(case, family, axis))).collect()
}

fn policy_answer(family: &Family, judge: Judge) -> Vec<String> {
    let is_safe = |case: &Case| case.setup.is_always_safe();
    let safe = candidates(family, &[Reuse], is_safe);
    let by_time = |a: &&(&Case, String), b: &&(&Case, String)| {
        a.0.median_us().partial_cmp(&b.0.median_us()).unwrap_or(std::cmp::Ordering::Equal)
    };
    let Some((best, name)) = safe.iter().min_by(by_time) else {
        return vec![
            "No policy that is safe on every stencil was verified here; measure callback-double.".into(),
        ];
    };
    let mut findings = vec![match judge.fastest("safe policy", &safe) {
        Some((text, Some(winner))) => format!("Use {}. {text}", &winner.setup[Reuse]),
        Some((text, None)) => text,
        None => format!("The only safe policy timed, {name}, takes {}.", time_of(best)),
    }];
    // The family is sorted from the least guarded policy up.
    let unsafe_base =
        family.iter().filter(|case| !is_safe(case)).find_map(|case| Some((case, case.time_us?)));
    if let Some(((base, base_time), time)) = unsafe_base.zip(best.time_us) {
        let comparison = judge.compare(&time, &base_time);
        let (gap, base) = (comparison.gap(), &base.setup[Reuse]);
        let against = format!("against {base}, which can give wrong values, {name} takes {gap}");
        let costs = |what| claim(&format!("Safety costs {what}: {against}."), comparison.ratio.within_launch);
        findings.push(match &comparison.finding {
            Finding::Differs => costs(if comparison.ratio.value > 1.0 { "time" } else { "nothing" }),
            Finding::Alike => costs("little or nothing"),
            Finding::Unknown(remedy) => {
                format!("The data cannot tell what safety costs: {against}. {remedy}")
            }
        });
    }
    let failed = family.iter().filter(|case| case.verdict == Verdict::Fail);
    findings.extend(
        failed.map(|case| format!("Policy {} gave wrong values, so it has no time.", &case.setup[Reuse])),
    );
    findings
}

fn transport_answer(family: &Family, judge: Judge) -> Vec<String> {
    let safe = candidates(family, &PATH, |case| !case.setup.can_race());
    Vec::from_iter(judge.fastest("transport", &safe).map(|(text, _)| text))
}
