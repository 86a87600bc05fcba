//! Iteration time against chares per device.

use super::{ITERATION_TIME, LinePlot, Topic, time_of};
use crate::report::family::{Axis, Family};
use crate::report::figure::{Point, Quantity, Scale};
use crate::results::{Case, Column::*, group_by};
use crate::stats;
use crate::wording::{number, percent};

const PLOT: LinePlot = LinePlot {
    name: "overdecomp",
    title: "Iteration time against chares per device",
    x: Quantity { title: "Chares per device", column: "chares_per_device", scale: Scale::Log2 },
    y: ITERATION_TIME,
    x_of: |case| case.setup.chares_per_device(),
    y_of: time_of,
    guide: Some(("floor (one copy of the grid)", floor)),
};

fn floor(family: &Family, points: &[Point]) -> Option<Vec<(f64, f64)>> {
    let floor_us = stats::median(&mut family.iter().filter_map(|case| case.floor_us).collect::<Vec<_>>())?;
    let (first, last) = (points.first()?.x, points.last()?.x);
    let overhang = if first == last { 2.0 } else { 1.0 };
    Some(vec![(first / overhang, floor_us), (last * overhang, floor_us)])
}

pub fn topic(cases: &[&Case], fewest_points: usize) -> Topic {
    let families = Axis::along(&[Chares, BlockW, BlockH, BlockD]).families(cases.iter().copied());
    // A result line alone does not name its grid, so it stands beside every grid.
    let (gridless, rest): (Vec<_>, Vec<_>) =
        families.into_iter().partition(|family| family[0].setup[GridW].is_empty());
    let mut panels = group_by(rest, |family| family[0].setup.key(&[GridW, GridH, GridD]));
    for panel in &mut panels {
        let has_curve =
            panel.iter().any(|family| family.len() >= fewest_points && !family[0].setup.is_charm());
        let has_charm = !gridless.is_empty() || panel.iter().any(|family| family[0].setup.is_charm());
        // Lone points only clutter, unless they are all there is to set beside Charm++.
        panel.retain(|family| {
            family.len() >= fewest_points || family[0].setup.is_charm() || (has_charm && !has_curve)
        });
    }
    panels.retain(|panel| !panel.is_empty());
    if panels.is_empty() {
        panels.push(Vec::new());
    }
    let families = panels.concat();
    panels.iter_mut().for_each(|panel| panel.extend(gridless.iter().cloned()));
    let figures = panels.iter().flat_map(|panel| PLOT.figures(panel));
    Topic::new("How many chares per device can I afford?", &families, answer, figures)
}

fn answer(family: &Family) -> Option<String> {
    // The speed of a mode that races, or that exchanges nothing, is not on offer.
    if family[0].setup.can_race() || !family[0].setup.is_usual(Exchange) {
        return None;
    }
    let measured = || {
        family
            .iter()
            .filter_map(|case| Some((*case, case.setup.chares_per_device()?, case.share_of_floor_speed()?)))
    };
    let block = |case: &Case, chares: f64| {
        let noun = if chares == 1.0 { "chare" } else { "chares" };
        format!("{} ({} {noun} per device)", case.setup.describe(&[BlockW]), number(chares))
    };
    let smallest = |share: f64| {
        let keeping = measured().filter(|measured| measured.2 >= share).max_by(|a, b| a.1.total_cmp(&b.1))?;
        let limit = if measured().all(|other| other.1 <= keeping.1) { ", the smallest measured" } else { "" };
        Some(format!("{}{limit}", block(keeping.0, keeping.1)))
    };
    let (best, chares, share) = measured().max_by(|a, b| a.2.total_cmp(&b.2))?;
    let best = format!("{}, with {}", percent(share), block(best, chares));
    Some(match (smallest(0.9), smallest(0.5)) {
        _ if family.len() == 1 => {
            format!("The share of the floor's speed is {best}. No other block was measured.")
        }
        (Some(most), Some(half)) if most == half => {
            format!("Both 90% and 50% of the floor's speed hold down to {most}.")
        }
        (Some(most), Some(half)) => {
            format!("90% of the floor's speed holds down to {most}, and 50% down to {half}.")
        }
        (None, Some(half)) => {
            format!("50% of the floor's speed holds down to {half}. No block keeps 90%: the best is {best}.")
        }
        (_, None) => format!("No block keeps 50% of the floor's speed: the best is {best}."),
    })
}
