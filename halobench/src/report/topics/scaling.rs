//! Iteration time against ranks: for one grid (strong), and for one share of it per rank (weak).

use super::{ITERATION_TIME, LinePlot, Topic, ends, microseconds, time_of};
use crate::report::family::{Axis, Family};
use crate::report::figure::{Point, Quantity, Scale};
use crate::results::{Case, Column, Column::*, group_by};

const STRONG: LinePlot = LinePlot {
    name: "strong-scaling",
    title: "Strong scaling",
    x: Quantity { title: "Ranks", column: "ranks", scale: Scale::Log2 },
    y: ITERATION_TIME,
    x_of: |case| case.setup.number(Ranks),
    y_of: time_of,
    guide: Some(("ideal", |_, points| ideal(points, |growth| 1.0 / growth))),
};

const WEAK: LinePlot = LinePlot {
    name: "weak-scaling",
    title: "Weak scaling",
    y: Quantity { scale: Scale::Linear, ..ITERATION_TIME },
    guide: Some(("ideal", |_, points| ideal(points, |_| 1.0))),
    ..STRONG
};

fn ideal(points: &[Point], time_factor: fn(f64) -> f64) -> Option<Vec<(f64, f64)>> {
    let first = points.first()?;
    Some(points.iter().map(|point| (point.x, first.y.value * time_factor(point.x / first.x))).collect())
}

pub fn strong(cases: &[&Case]) -> Topic {
    let families = families(cases, &[Ranks, Pes], &[]);
    let answer = |family: &Family| answer(family, |growth| growth);
    Topic::new("Do more ranks finish one grid sooner?", &families, answer, STRONG.figures(&families))
}

pub fn weak(cases: &[&Case]) -> Topic {
    let families = families(cases, &[Ranks, Pes, GridW, GridH, GridD, Chares], &[GridW, GridH, GridD]);
    let answer = |family: &Family| answer(family, |_| 1.0);
    Topic::new(
        "Does the time hold when the grid grows with the ranks?",
        &families,
        answer,
        WEAK.figures(&families),
    )
}

/// Families along `columns`, in which PEs and the product of `growing` are the same per rank.
fn families<'a>(cases: &[&'a Case], columns: &[Column], growing: &[Column]) -> Vec<Family<'a>> {
    let per_rank = |case: &Case, columns: &[Column]| {
        let total = columns.iter().filter_map(|&column| case.setup.number(column)).reduce(|a, b| a * b);
        Some((total? / case.setup.number(Ranks)?).to_bits())
    };
    // Hosts and devices rise with the ranks; they split a family only where two layouts were both run.
    let paths = Axis {
        columns,
        followers: &[Transport, Nic, MpiDevicePointers, Registration, Threads, Hosts, Devices],
        is_common: |setup| setup.is(Ranks, "1"),
    };
    let safe = cases.iter().copied().filter(|case| !case.setup.can_race());
    let alike = group_by(safe, |case| (per_rank(case, &[Pes]), per_rank(case, growing)));
    let spans_ranks = |family: &Family| family.iter().any(|case| case.setup[Ranks] != family[0].setup[Ranks]);
    alike
        .into_iter()
        .filter(spans_ranks)
        .flat_map(|cases| paths.families(cases))
        .filter(spans_ranks)
        .collect()
}

fn answer(family: &Family, ideal_speedup: fn(f64) -> f64) -> Option<String> {
    let [(fewest, before), (most, after)] = ends(family, Ranks)?;
    let efficiency = before.median.value / after.median.value / ideal_speedup(most / fewest);
    let shares_gpu = |case: &&Case| {
        case.setup.is(Device, "cuda")
            && case.setup.number(Devices).is_some_and(|gpus| Some(gpus) < case.setup.number(Ranks))
    };
    let caveat = if family.iter().any(shares_gpu) {
        " Ranks shared a GPU, so more ranks did not mean more hardware."
    } else if family.iter().any(|case| case.setup[Threads] != family[0].setup[Threads]) {
        " The threads per rank changed too."
    } else {
        ""
    };
    Some(format!(
        "From {fewest} to {most} ranks an iteration goes from {} to {}: {:.0}% efficiency.{caveat}",
        microseconds(before),
        microseconds(after),
        efficiency * 100.0
    ))
}
