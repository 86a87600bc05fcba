//! Iteration time against ranks: for one grid (strong), and for one share of it per rank (weak).

use std::collections::HashSet;

use super::judge::{Finding, claim, from_to, with_interval};
use super::plots::{self, ITERATION_TIME, LinePlot};
use super::{Draft, Judge, ends};
use crate::report::family::{Axis, BLOCKS, Family, PATH};
use crate::report::figure::{Point, Quantity, Scale};
use crate::results::{Case, Column, Column::*, group_by};
use crate::wording::{count, number, percent};

/// More ranks copy faster too, so dividing each time by its own copy would cancel what the plot is to show.
const STRONG: LinePlot = LinePlot {
    name: "strong-scaling",
    title: "Strong scaling: one grid on more ranks",
    x: Quantity { title: "Ranks", unit: "", column: "ranks", scale: Scale::Log2 },
    y: ITERATION_TIME,
    copy_unit: Some("× copy on fewest ranks"),
    has_close_up: false,
    x_of: |case| case.setup.number(Ranks),
    y_of: &plots::time_us,
    guide: Some(("ideal", |points, _| ideal(points, |growth| 1.0 / growth))),
};

const WEAK: LinePlot = LinePlot {
    name: "weak-scaling",
    title: "Weak scaling: the grid grows with the ranks",
    guide: Some(("ideal", |points, _| ideal(points, |_| 1.0))),
    ..STRONG
};

fn ideal(points: &[Point], time_factor: fn(f64) -> f64) -> Vec<(f64, f64)> {
    points.iter().map(|point| (point.x, points[0].y.value * time_factor(point.x / points[0].x))).collect()
}

pub fn strong<'a>(cases: &[&'a Case]) -> Draft<'a> {
    // Either the blocks keep their size, or each rank keeps its number of them.
    let mut found = families(cases, &[], &[]);
    let placed: HashSet<_> = found.iter().flatten().map(|case| &case.setup).collect();
    let recut = families(cases, &BLOCKS, &[Chares]);
    found.extend(recut.into_iter().filter(|family| family.iter().any(|case| !placed.contains(&case.setup))));
    let answer = |family: &Family, judge| answer(family, judge, true);
    Draft::new("Do more ranks finish one grid sooner?", found.clone(), answer, STRONG.figures(&found))
}

pub fn weak<'a>(cases: &[&'a Case]) -> Draft<'a> {
    let found = families(cases, &[GridW, GridH, GridD, Chares], &[GridW, GridH, GridD]);
    let answer = |family: &Family, judge| answer(family, judge, false);
    let question = "Does the time hold when the grid grows with the ranks?";
    Draft::new(question, found.clone(), answer, WEAK.figures(&found))
}

/// Families along the ranks and `changing`, in which PEs and the product of `growing` are the same per rank.
fn families<'a>(cases: &[&'a Case], changing: &[Column], growing: &[Column]) -> Vec<Family<'a>> {
    let total = |case: &Case, columns: &[Column]| {
        columns.iter().filter_map(|&column| case.setup.number(column)).reduce(|a, b| a * b)
    };
    let per_rank =
        |case: &Case, columns: &[Column]| Some((total(case, columns)? / case.setup.number(Ranks)?).to_bits());
    // Hosts and devices rise with the ranks; they split a family only where two layouts were both run.
    let axis = Axis {
        columns: &[&[Ranks, Pes], changing].concat(),
        followers: &[&PATH[..], &[Threads, Hosts, Devices, MpiLibrary]].concat(),
        is_common: |setup| setup.is(Ranks, "1"),
    };
    let is_known = |case: &Case| {
        case.setup.number(Ranks).is_some_and(|ranks| ranks > 0.0)
            && (growing.is_empty() || total(case, growing).is_some())
    };
    let safe = cases.iter().copied().filter(|case| !case.setup.can_race() && is_known(case));
    let alike = group_by(safe, |case| (per_rank(case, &[Pes]), per_rank(case, growing)));
    let spans_ranks = |family: &Family| family.iter().any(|case| case.setup[Ranks] != family[0].setup[Ranks]);
    let builds = alike.into_iter().filter(spans_ranks).flat_map(by_mpi_library);
    builds.flat_map(|cases| axis.families(cases)).filter(spans_ranks).collect()
}

/// One rank may run without starting MPI. It then names no library, and belongs with each.
fn by_mpi_library(cases: Family) -> Vec<Family> {
    let (without, with): (Family, Family) =
        cases.into_iter().partition(|case| case.setup[MpiLibrary].is_empty());
    if with.is_empty() {
        return vec![without];
    }
    let builds = group_by(with, |case| case.setup[MpiLibrary].to_owned());
    builds.into_iter().map(|build| [&without[..], &build].concat()).collect()
}

fn answer(family: &Family, judge: Judge, is_strong: bool) -> Vec<String> {
    let Some([(fewest, before), (most, after)]) = ends(family, Ranks).filter(|[a, b]| a.0 < b.0) else {
        return Vec::new();
    };
    let Some(comparison) =
        after.time_us.zip(before.time_us).map(|(after, before)| judge.compare(&after, &before))
    else {
        return Vec::new();
    };
    let is_faster = comparison.ratio.value < 1.0;
    let verdict = |word| (claim(word, comparison.ratio.within_launch), String::new());
    let (verdict, remedy) = match &comparison.finding {
        Finding::Differs if is_faster => verdict("Yes"),
        Finding::Alike if !is_strong => verdict("Yes"),
        Finding::Differs | Finding::Alike => verdict("No"),
        Finding::Unknown(remedy) => ("The data cannot tell".into(), format!(" {remedy}")),
    };
    let start = count(fewest as usize, "rank");
    let floor = if before.floor_us.is_some() { format!(" on {start}") } else { String::new() };
    let ideal_speedup = if is_strong { most / fewest } else { 1.0 };
    let efficiency = comparison.ratio.map(|ratio| 100.0 / ratio / ideal_speedup);
    let mut findings = vec![
        format!(
            "{verdict}: from {start} to {} an iteration goes {}{floor}, and takes {}.{remedy}",
            number(most),
            from_to(before, after),
            comparison.gap()
        ),
        format!("The speed is {} of the ideal.", with_interval(efficiency, percent, "")),
    ];
    if !is_strong {
        let [from, to] = [before, after].map(|case| case.setup.describe(&[GridW]));
        findings.push(format!("That is from {from} to {to}."));
    }
    let threads = |case: &Case| Some(case.setup.number(Threads)? * case.setup.number(Ranks)?);
    let shares_gpu = |case: &&Case| {
        case.setup.is(Device, "cuda")
            && case.setup.number(Devices).is_some_and(|gpus| Some(gpus) < case.setup.number(Ranks))
    };
    if family.iter().any(shares_gpu) {
        findings.push("Ranks shared a GPU, so more ranks did not mean more hardware.".into());
    } else if threads(before).is_some_and(|all| Some(all) == threads(after)) {
        findings.push(
            "The ranks divided the same number of threads, so more ranks did not mean more cores.".into(),
        );
    } else if family.iter().any(|case| case.setup[Threads] != family[0].setup[Threads]) {
        findings.push("The threads per rank changed too.".into());
    }
    findings
}
