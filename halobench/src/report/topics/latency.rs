//! How much of an added message latency the chares hide.

use super::{ITERATION_TIME, LinePlot, Topic, ends, microseconds, time_of};
use crate::report::family::{Axis, Family};
use crate::report::figure::{Point, Quantity, Scale};
use crate::results::{Case, Column::*, group_by};
use crate::wording::number;

const PLOT: LinePlot = LinePlot {
    name: "latency-hiding",
    title: "Latency hidden by overdecomposition",
    x: Quantity { title: "Latency added to each message (µs)", column: "latency_us", scale: Scale::Linear },
    y: Quantity { scale: Scale::Linear, ..ITERATION_TIME },
    x_of: |case| case.setup.number(LatencyUs),
    y_of: time_of,
    guide: Some(("one latency added to every iteration", nothing_hidden)),
};

fn nothing_hidden(_: &Family, points: &[Point]) -> Option<Vec<(f64, f64)>> {
    let first = points.first()?;
    Some(points.iter().map(|point| (point.x, first.y.value + point.x - first.x)).collect())
}

pub fn topic(cases: &[&Case]) -> Topic {
    let mut families = Axis::along(&[LatencyUs]).families(cases.iter().copied());
    families.retain(|family| family.len() > 1);
    let panels = group_by(families.clone(), |family| family[0].setup.key(&[GridW, GridH, GridD]));
    let figures = panels.iter().flat_map(|panel| PLOT.figures(panel));
    Topic::new("How much latency is hidden?", &families, answer, figures)
}

fn answer(family: &Family) -> Option<String> {
    let [(least, before), (most, after)] = ends(family, LatencyUs)?;
    let paid = (after.median.value - before.median.value) / (most - least);
    let hidden = if paid >= 1.0 { "None".into() } else { format!("{:.0}%", (1.0 - paid.max(0.0)) * 100.0) };
    Some(format!(
        "{hidden} of {} µs of added latency is hidden: an iteration goes from {} to {}.",
        number(most - least),
        microseconds(before),
        microseconds(after)
    ))
}
