//! What each safe policy costs over the unguarded code while some blocks lag. That code's time is known, but its values
//! are usually wrong, and it is marked so wherever it is shown. A long lag sets the pace with or without a fix, so such
//! runs can show that a fix costs time, but not that it is free.

use std::collections::{HashMap, HashSet};

use super::judge::{Finding, NEGLIGIBLE, continued};
use super::plots::{self, CHARES_PER_DEVICE, ITERATION_TIME, LinePlot};
use super::policies::cost_of_safety;
use super::race::{self, curves, place, styled_by_name};
use super::{Draft, Judge};
use crate::report::family::{BLOCKS, Family};
use crate::report::figure::Quantity;
use crate::results::{Case, Column::*, Setup, Verdict, group_by};
use crate::stats::{DEFAULT_RISK, Estimate, median};
use crate::wording::{count, multiple};

const TIMES: LinePlot = LinePlot {
    name: "race-time",
    title: "Time with and without a fix, when some blocks run late",
    x: CHARES_PER_DEVICE,
    y: ITERATION_TIME,
    floor_unit: None,
    has_close_up: false,
    x_of: |case| case.setup.chares_per_device(),
    y_of: &|case| Some((case.timing.as_ref()?.sample.median, true)),
    guide: None,
};

/// For each safe case under lag that has an unguarded twin: its time as a multiple of that twin's.
pub type FixCosts<'a> = HashMap<&'a Setup, Estimate>;

struct Fix<'a> {
    safe: &'a Case,
    unguarded: &'a Case,
    cost: Estimate,
}

impl Fix<'_> {
    /// Whether the lag is half of an unguarded iteration or more. A fix may then work while both would wait.
    fn is_paced_by_lag(&self) -> bool {
        let time_us = self.unguarded.timing.as_ref().map(|timing| timing.sample.median.value);
        self.unguarded.setup.number(LagUs).zip(time_us).is_some_and(|(lag, time)| 2.0 * lag >= time)
    }

    /// Whether it seems free, but the lag may hide its cost.
    fn is_hidden(&self) -> bool {
        self.is_paced_by_lag() && self.cost.value < NEGLIGIBLE
    }

    fn is_shown_to_cost(&self, judge: Judge) -> bool {
        let times = self.safe.timing.as_ref().zip(self.unguarded.timing.as_ref());
        self.cost.value > 1.0
            && times.is_some_and(|(safe, base)| {
                matches!(judge.compare_times(safe, base).finding, Finding::Differs)
            })
    }
}

/// Those with enough launches for an interval. A case under lag often has but one, for its verdict.
fn fixes<'a>(family: &Family<'a>) -> Vec<Fix<'a>> {
    let place = |case: &Case| case.setup.key(&[&BLOCKS[..], &[LagUs]].concat());
    let unguarded = family.iter().filter(|case| case.setup.is(Reuse, "unguarded"));
    let unguarded = HashMap::<_, _>::from_iter(unguarded.map(|&case| (place(case), case)));
    let fix = |&safe: &&'a Case| {
        let unguarded = *unguarded.get(&place(safe))?;
        let cost = safe.trusted_timing()?.over_at(unguarded.timing.as_ref()?, DEFAULT_RISK);
        cost.interval.and(Some(Fix { safe, unguarded, cost }))
    };
    family.iter().filter(|case| case.setup.is_always_safe()).filter_map(fix).collect()
}

pub(super) fn draft<'a>(provoked: &[&'a Case]) -> (Draft<'a>, FixCosts<'a>) {
    let mut families = race::families(provoked, &[]);
    let costs: FixCosts = families.iter().flat_map(fixes).map(|fix| (&fix.safe.setup, fix.cost)).collect();
    families.retain(|family| family.iter().any(|case| costs.contains_key(&case.setup)));
    let hidden = families.iter().flat_map(fixes).filter(Fix::is_hidden);
    let hidden = HashSet::<_>::from_iter(hidden.map(|fix| &fix.safe.setup));
    let plot = LinePlot {
        name: "race-cost",
        title: "Cost of a fix over the unguarded code",
        y: Quantity { unit: "× unguarded", column: "times_unguarded", ..ITERATION_TIME },
        y_of: &|case| Some((*costs.get(&case.setup)?, !hidden.contains(&case.setup))),
        guide: Some(("unguarded, which can give wrong values", |points, _| plots::level(points, 1.0))),
        ..TIMES
    };
    let figures = |plot: &LinePlot, one_for_each| {
        let panels =
            families.iter().flat_map(|family| group_by(family.clone(), |case| &case.setup[one_for_each]));
        Vec::from_iter(panels.flat_map(|panel| {
            let common = panel[0].setup.describe(&[one_for_each]);
            let curves = curves(panel, &BLOCKS);
            Vec::from_iter(plot.figures(&curves).map(|figure| styled_by_name(figure, &common)))
        }))
    };
    let [of_costs, of_times] = [figures(&plot, Reuse), figures(&TIMES, LagUs)].map(Vec::into_iter);
    let draft = Draft::new("What does the fix cost when some blocks run late?", families, answer, of_costs);
    (draft.with(of_times), costs)
}

/// The first finding has every policy's cost. The others name where each costs most.
fn answer(family: &Family, judge: Judge) -> Vec<String> {
    let at = |opening: &str, fix: &Fix| {
        Some(continued(
            &format!("{opening} {}, ", place(fix.safe)),
            &cost_of_safety(fix.safe, fix.unguarded, judge)?,
        ))
    };
    let (mut costs, mut worst_cases) = (Vec::new(), Vec::new());
    for fixes in group_by(fixes(family), |fix| &fix.safe.setup[Reuse]) {
        // The extremes of many noisy ratios are mostly noise, so only one that is beyond doubt is named.
        let costly = fixes.iter().filter(|fix| !fix.is_hidden() && fix.is_shown_to_cost(judge));
        let worst = costly.max_by(|a, b| a.cost.value.total_cmp(&b.cost.value));
        let at_worst = worst.and_then(|fix| at(if fixes.len() > 1 { "At worst, with" } else { "With" }, fix));
        let (paced, unpaced): (Vec<_>, Vec<_>) = fixes.iter().partition(|fix| fix.is_paced_by_lag());
        match unpaced[..] {
            [] if worst.is_some() => {}
            [] => costs.extend(hidden_cost(paced[0], judge)),
            [only] => costs.extend(at("With", only)),
            _ => costs.extend(range_of_costs(&unpaced, paced.len())),
        }
        if worst.is_some_and(Fix::is_paced_by_lag) {
            costs.extend(at_worst);
        } else if unpaced.len() > 1 {
            worst_cases.extend(at_worst);
        }
    }
    (!costs.is_empty()).then(|| costs.join(" ")).into_iter().chain(worst_cases).collect()
}

fn hidden_cost(fix: &Fix, judge: Judge) -> Option<String> {
    Some(format!(
        "Against the unguarded code, with {}, {} takes {}. But the lag sets the pace, so the data cannot tell what \
         safety costs. Give a --lag of under half an iteration.",
        place(fix.safe),
        &fix.safe.setup[Reuse],
        judge.compare_times(fix.safe.timing.as_ref()?, fix.unguarded.timing.as_ref()?).gap()
    ))
}

/// One policy's costs over its blocks and lags. Those were chosen and not drawn, so they get a range, and no interval.
/// So many more settings were `paced` by the lag.
fn range_of_costs(fixes: &[&Fix], paced: usize) -> Option<String> {
    let mut costs = Vec::from_iter(fixes.iter().map(|fix| fix.cost.value));
    let usual = median(&mut costs)?;
    let left_out = format!(", and not counting {paced} where the lag sets the pace");
    Some(format!(
        "Over {} of blocks and lag{}, {} takes from {} to {} times as long as the unguarded code, with a median of {}. \
         That code gave WRONG values in {} of them.",
        count(fixes.len(), "setting"),
        if paced > 0 { &left_out } else { "" },
        &fixes[0].safe.setup[Reuse],
        multiple(costs[0]),
        multiple(costs[costs.len() - 1]),
        multiple(usual),
        fixes.iter().filter(|fix| fix.unguarded.verdict == Verdict::Fail).count()
    ))
}
