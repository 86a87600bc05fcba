//! Makes figures of lines or bars from families.

use std::collections::HashMap;

use super::subtitled;
use crate::report::family::{self, BLOCKS, Family};
use crate::report::figure::{Bar, Figure, Lines, MAX_BARS, MAX_SERIES, Plot, Point, Quantity, Scale, Series};
use crate::report::warnings;
use crate::results::{Case, Column, Column::*, Setup, Verdict, all_except, group_by};
use crate::stats::{Estimate, Sample};
use crate::wording::count;

pub const ITERATION_TIME: Quantity =
    Quantity { title: "Time per iteration", unit: "µs", column: "iter_us", scale: Scale::Log10 };
pub const CHARES_PER_DEVICE: Quantity = Quantity {
    title: "Blocks (chares) per device",
    unit: "",
    column: "chares_per_device",
    scale: Scale::Log2,
};

/// These tell one plot from another, and not one series from another.
const PLOT_COLUMNS: [Column; 14] = [
    Benchmark,
    GridW,
    GridH,
    GridD,
    Ranks,
    Pes,
    Devices,
    Hosts,
    Threads,
    Iters,
    Warmup,
    Completions,
    Bytes,
    Window,
];
const KIN: [Column; 3] = [Engine, Reuse, Registration];

/// A case's value on the vertical axis, and whether the data can tell it.
type Height<'a> = &'a dyn Fn(&Case) -> Option<(Estimate, bool)>;
/// A dashed line for a series, from its points and its floor.
type Guide = fn(&[Point], Option<f64>) -> Vec<(f64, f64)>;

pub struct LinePlot<'a> {
    pub name: &'static str,
    pub title: &'static str,
    pub x: Quantity,
    pub y: Quantity,
    /// See [`Lines`], for this and the next.
    pub floor_unit: Option<&'static str>,
    pub has_close_up: bool,
    pub x_of: fn(&Case) -> Option<f64>,
    pub y_of: Height<'a>,
    pub guide: Option<(&'static str, Guide)>,
}

pub fn time_us(case: &Case) -> Option<(Estimate, bool)> {
    Some((case.time_us?.median, true))
}

pub const FLOOR: (&str, Guide) = ("floor (one copy of the grid)", |points, floor_us| {
    floor_us.map_or_else(Vec::new, |floor_us| level(points, floor_us))
});

/// A level guide at height `y`, as wide as the `points`, or somewhat wider than a lone one.
pub fn level(points: &[Point], y: f64) -> Vec<(f64, f64)> {
    let (first, last) = (points[0].x, points[points.len() - 1].x);
    let overhang = if first == last { 2.0 } else { 1.0 };
    vec![(first / overhang, y), (last * overhang, y)]
}

impl LinePlot<'_> {
    /// One figure for the `families` of each halo, or several if they are too many to tell apart.
    pub fn figures(&self, families: &[Family]) -> impl Iterator<Item = Figure> {
        let halos = group_by(families, |family| {
            // Where K is the axis, it does not part the families.
            if family.iter().all(|case| case.setup[ExchangeEvery] == family[0].setup[ExchangeEvery]) {
                family[0].setup.halo()
            } else {
                family::shared(family).halo()
            }
        });
        let panels =
            halos.into_iter().flat_map(|halo| Vec::from_iter(halo.chunks(MAX_SERIES).map(<[_]>::to_vec)));
        panels.filter_map(|panel| self.figure(&Vec::from_iter(panel.into_iter().cloned())))
    }

    fn figure(&self, families: &[Family]) -> Option<Figure> {
        let place = |case: &Case| (self.x_of)(case).filter(|x| *x > 0.0 || !self.x.scale.is_log());
        let is_drawn = |case: &&Case| place(case).is_some() && (self.y_of)(case).is_some();
        let drawn: Vec<Family> =
            families.iter().filter(|family| family.iter().any(is_drawn)).cloned().collect();
        // Whiskers alone show nothing.
        let shows = |case: &Case| (self.y_of)(case).is_some_and(|(_, is_known)| is_known);
        if !drawn.iter().flatten().any(|case| is_drawn(case) && shows(case)) {
            return None;
        }
        let (subtitle, names) = family::legend(&drawn);
        let series = drawn.iter().zip(names).zip(keys(&drawn)).map(|((family, name), keys)| {
            let mut placed: Vec<_> =
                family.iter().filter_map(|&case| Some((place(case)?, (self.y_of)(case)?, case))).collect();
            placed.sort_by(|a, b| a.0.total_cmp(&b.0));
            let floor = self.floor_unit.and(placed[0].2.floor_us);
            let is_time = self.y.column == ITERATION_TIME.column;
            let is_wrong = is_time && placed.iter().any(|(.., case)| case.verdict == Verdict::Fail);
            let name = if is_wrong { format!("{name}: WRONG values") } else { name };
            let points: Vec<_> = placed
                .into_iter()
                .map(|(x, (y, is_known), case)| point(x, y, is_known, case, floor, &keys[&case.setup]))
                .collect();
            let floor_us = floor.map(|floor| floor.median.value);
            let guide = self.guide.map(|(_, guide)| guide(&points, floor_us)).unwrap_or_default();
            let kin = family[0].setup.key(&KIN);
            let is_baseline = family[0].setup.is_baseline();
            let identity = identity(family);
            Series { name, kin, is_baseline, is_wrong, identity, style: 0, floor_us, points, guide }
        });
        let series: Vec<_> = series.collect();

        let cases = families.concat();
        let mut remarks = remarks(&cases.iter().copied().filter(is_drawn).collect::<Vec<_>>());
        if series.iter().flat_map(|series| &series.points).any(|point| !point.is_known) {
            remarks.insert(1, "A whisker without a marker: the data cannot tell.".into());
        }
        let having = |verdict| cases.iter().filter(|case| case.verdict == verdict && !is_drawn(case)).count();
        let unplaced = cases.iter().filter(|case| case.time_us.is_some() && place(case).is_none()).count();
        for (how_many, why) in [
            (having(Verdict::Fail), "that failed verification"),
            (having(Verdict::Inconclusive), "with inconclusive checks"),
            (unplaced, "whose place on this axis is unknown"),
        ] {
            if how_many > 0 {
                remarks.push(format!("Not drawn: {} {why}.", count(how_many, "case")));
            }
        }
        let Self { name, x, y, floor_unit, has_close_up, .. } = *self;
        let guide = self.guide.map(|(name, _)| name);
        let plot = Plot::Lines(Lines { x, y, floor_unit, has_close_up, guide, series });
        Some(Figure { name, title: self.title.into(), subtitle, plot, remarks })
    }
}

/// For each family, each case's [`Point::key`].
fn keys<'a>(families: &[Family<'a>]) -> Vec<HashMap<&'a Setup, String>> {
    let by_label =
        |family: &Family<'a>| group_by(family.iter().copied(), |case| case.setup[Label].to_owned());
    let parts: Vec<_> = families.iter().map(by_label).collect();
    let all = parts.concat();
    let mut keys = family::series_keys(&all);
    // Curves keep their names whatever runs, labelled one by one, are drawn beside them.
    let is_whole = parts.iter().flat_map(|parts| parts.iter().map(|_| parts.len() == 1));
    let (places, whole): (Vec<_>, Vec<_>) = all
        .into_iter()
        .enumerate()
        .zip(is_whole)
        .filter_map(|(part, is_whole)| is_whole.then_some(part))
        .unzip();
    if whole.iter().any(|family| family.len() > 1) {
        places.into_iter().zip(family::series_keys(&whole)).for_each(|(place, key)| keys[place] = key);
    }
    let mut keys = keys.into_iter();
    let of_family = |parts: &Vec<Family<'a>>| {
        let named = parts.iter().zip(&mut keys);
        named.flat_map(|(part, key)| part.iter().map(move |case| (&case.setup, key.clone()))).collect()
    };
    parts.iter().map(of_family).collect()
}

fn point(x: f64, y: Estimate, is_known: bool, case: &Case, floor: Option<Sample>, key: &str) -> Point {
    let times_copy = case.time_us.zip(floor).map(|(time, floor)| time.over(&floor));
    Point { key: key.into(), x, y, times_copy, is_known, runs: case.runs }
}

fn identity(family: &Family) -> String {
    let setup = family::shared(family);
    format!("{} {}", setup.is_charm(), setup.key(&all_except(&[&PLOT_COLUMNS, &BLOCKS, Column::HALO])))
}

pub struct BarName {
    /// See [`Bar::key`].
    pub key: String,
    pub legend: String,
}

/// A figure for each family, or several for a large one. `names` gives one for each case of a family.
pub fn bar_figures(
    name: &'static str,
    title: &str,
    families: &[Family],
    names: fn(&Family) -> Vec<BarName>,
) -> Vec<Figure> {
    let bar = |(case, BarName { key, legend }): (&&Case, BarName)| {
        let is_inconclusive = case.verdict == Verdict::Inconclusive;
        Bar {
            name: legend + if is_inconclusive { " (inconclusive)" } else { "" },
            key,
            is_inconclusive,
            time_us: case.time_us.map(|time| time.median),
            times_copy: case.times_copy(),
            floor_us: case.floor_us.map(|floor| floor.median.value),
            runs: case.runs,
            is_safe: !case.setup.can_race(),
        }
    };
    let mut figures = Vec::new();
    for (family, subtitle) in subtitled(families) {
        let mut names = names(family).into_iter();
        let dashes =
            family.iter().any(|case| case.times_copy().is_some()).then_some("Dashed: one copy of the grid.");
        figures.extend(family.chunks(MAX_BARS).map(|cases| Figure {
            name,
            title: title.into(),
            subtitle: subtitle.clone(),
            plot: Plot::Bars(cases.iter().zip(&mut names).map(bar).collect()),
            remarks: dashes.map(str::to_owned).into_iter().chain(remarks(cases)).collect(),
        }));
    }
    figures
}

/// What a figure of these cases must say of its whiskers and their warnings.
pub fn remarks(cases: &[&Case]) -> Vec<String> {
    let intervals = || {
        cases
            .iter()
            .filter_map(|case| Some(case.timing.as_ref()?.sample))
            .filter(|time| time.median.interval.is_some())
    };
    let within_launch = intervals().filter(|time| time.median.within_launch).count();
    let whiskers = match (intervals().count(), within_launch) {
        (0, _) => "Too few repetitions for intervals.",
        (_, 0) => "Medians with 95% intervals.",
        (all, some) if all == some => "Medians with 95% intervals, each within one launch.",
        _ => "Medians with 95% intervals, some within one launch.",
    };
    std::iter::once(whiskers.to_owned()).chain(warning_remark(cases)).collect()
}

pub fn warning_remark(cases: &[&Case]) -> Option<String> {
    let warnings = warnings::names(cases.iter().copied());
    (!warnings.is_empty()).then(|| format!("Warnings: {}.", warnings.join(", ")))
}
