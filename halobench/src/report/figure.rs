//! What a figure shows, apart from how it is drawn.

use crate::check::{PairMap, RankPlot};
use crate::results::group_by;
use crate::stats::Estimate;

pub struct Figure {
    /// The start of its file names.
    pub name: &'static str,
    pub title: String,
    /// What all of its cases have in common.
    pub subtitle: String,
    pub plot: Plot,
    /// Small print: what the whiskers mean, what is left out, and the cases' warnings.
    pub remarks: Vec<String>,
}

pub enum Plot {
    Lines(Lines),
    Bars(Vec<Bar>),
    Stacks(Vec<Stack>),
    Matrix(Vec<RaceCell>),
    Ranks(RankPlot),
    Pairs(PairMap),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    /// From zero.
    Linear,
    /// From 0 to 100.
    Percent,
    Log2,
    Log10,
    /// Logarithmic, in binary units.
    Bytes,
}

impl Scale {
    pub fn is_log(self) -> bool {
        matches!(self, Self::Log2 | Self::Log10 | Self::Bytes)
    }
}

#[derive(Clone, Copy)]
pub struct Quantity {
    pub title: &'static str,
    /// Empty for a count.
    pub unit: &'static str,
    /// In the CSV.
    pub column: &'static str,
    pub scale: Scale,
}

pub struct Lines {
    pub x: Quantity,
    pub y: Quantity,
    /// For a plot of iteration times, what [`Point::times_copy`] is called on the axis.
    pub floor_unit: Option<&'static str>,
    /// Whether the range just above one copy gets a panel of its own.
    pub has_close_up: bool,
    /// What the dashed lines are.
    pub guide: Option<&'static str>,
    pub series: Vec<Series>,
}

/// As many series as there are colours and markers to tell them apart.
pub const MAX_SERIES: usize = 7;
/// In one figure.
pub const MAX_BARS: usize = 24;

pub struct Series {
    /// What sets it apart in this figure.
    pub name: String,
    /// What it is, whatever the figure: series with one identity are drawn alike.
    pub identity: String,
    /// What it is, roughly: kin are drawn alike unless they meet in one figure.
    pub kin: String,
    /// Its colour and marker, which are dealt once all figures are known.
    pub style: usize,
    /// The one floor that its times are divided by.
    pub floor_us: Option<f64>,
    /// Whether the others are read against it. If it has one point, a level line then runs through that.
    pub is_baseline: bool,
    /// Whether these are the times of runs that gave wrong values. Its name then says so.
    pub is_wrong: bool,
    pub points: Vec<Point>,
    /// A dashed line to read it against, in the unit of [`Point::y`].
    pub guide: Vec<(f64, f64)>,
}

pub struct Point {
    /// Its `series` in the CSV. Points of one line share it, unless their labels differ.
    pub key: String,
    pub x: f64,
    pub y: Estimate,
    pub times_copy: Option<Estimate>,
    /// If not, the data cannot tell `y`, and only its interval is shown.
    pub is_known: bool,
    pub runs: usize,
}

pub struct Bar {
    pub name: String,
    /// Its `case` in the CSV.
    pub key: String,
    pub is_inconclusive: bool,
    /// `None` if it failed verification or was inconclusive.
    pub time_us: Option<Estimate>,
    pub times_copy: Option<Estimate>,
    pub floor_us: Option<f64>,
    pub runs: usize,
    pub is_safe: bool,
}

/// A bar of an iteration's time in updates, in copies and idle.
pub struct Stack {
    pub name: String,
    /// Its `case` in the CSV.
    pub key: String,
    pub parts_us: [f64; 3],
    pub runs: usize,
}

pub struct RaceCell {
    pub policy: String,
    pub stencil: String,
    pub failed_runs: usize,
    pub is_inconclusive: bool,
    pub runs: usize,
}

/// The CSV's names for the cells of [`estimate_cells`].
pub fn estimate_columns(measure: &str) -> [String; 3] {
    ["median", "low", "high"].map(|part| format!("{measure}_{part}"))
}

pub fn estimate_cells(estimate: Option<Estimate>) -> [String; 3] {
    let interval = estimate.and_then(|estimate| estimate.interval);
    [estimate.map(|it| it.value), interval.map(|it| it.0), interval.map(|it| it.1)].map(number_cell)
}

pub fn number_cell(value: Option<f64>) -> String {
    // The midpoint of two values would otherwise trail rounding noise.
    value.map_or_else(String::new, |value| ((value * 1e6).round() / 1e6).to_string())
}

fn copy_columns() -> Vec<String> {
    [&["floor_us".to_owned()][..], &estimate_columns("times_copy")].concat()
}

fn copy_cells(floor_us: Option<f64>, times_copy: Option<Estimate>) -> Vec<String> {
    [&[number_cell(floor_us)][..], &estimate_cells(times_copy)].concat()
}

impl Lines {
    fn data(&self) -> Vec<Vec<String>> {
        let row = |before: [String; 2], y: [String; 3], runs: String, copies: Vec<String>, legend: &str| {
            let copies = if self.floor_unit.is_some() { &copies[..] } else { &[] };
            [&before[..], &y, &[runs], copies, &[legend.into()]].concat()
        };
        let names = ["series".into(), self.x.column.into()];
        let mut rows =
            vec![row(names, estimate_columns(self.y.column), "runs".into(), copy_columns(), "legend")];
        for Series { name, points, floor_us, .. } in &self.series {
            rows.extend(points.iter().map(|point| {
                let mut y = estimate_cells(Some(point.y));
                if !point.is_known {
                    y[0].clear();
                }
                let copies = copy_cells(*floor_us, point.times_copy);
                row([point.key.clone(), point.x.to_string()], y, point.runs.to_string(), copies, name)
            }));
        }
        let guide_name = self.guide.unwrap_or_default();
        for Series { name, points, guide, floor_us, .. } in &self.series {
            let legend = format!("{guide_name}: {name}");
            for alike in group_by(points, |point| &point.key) {
                rows.extend(guide.iter().map(|&(x, y)| {
                    let copies =
                        copy_cells(*floor_us, floor_us.map(|floor_us| Estimate::exact(y / floor_us)));
                    let y = estimate_cells(Some(Estimate::exact(y)));
                    row(
                        [format!("{guide_name}: {}", alike[0].key), x.to_string()],
                        y,
                        String::new(),
                        copies,
                        &legend,
                    )
                }));
            }
        }
        rows
    }
}

impl Plot {
    /// The plotted numbers, under a header.
    pub fn data(&self) -> Vec<Vec<String>> {
        match self {
            Self::Lines(lines) => lines.data(),
            Self::Ranks(plot) => {
                let header = ["rank", "host", "gpu", "times_peers", "culprit"].map(str::to_owned);
                let rows = plot.ranks.iter().map(|(place, multiple, is_named)| {
                    let [multiple, is_named] =
                        [number_cell(Some(*multiple)), u8::from(*is_named).to_string()];
                    [place.rank.to_string(), place.host.clone(), place.gpu.clone(), multiple, is_named]
                });
                std::iter::once(header).chain(rows).map(Vec::from).collect()
            }
            Self::Pairs(map) => {
                let header = ["rank_a", "rank_b", "host_a", "host_b", map.column, "times_peers", "culprit"];
                let rows = map.cells.iter().map(|cell| {
                    let ends = cell.ends.map(|end| &map.places[end]);
                    let (ranks, hosts) =
                        (ends.map(|end| end.rank.to_string()), ends.map(|end| end.host.clone()));
                    let figures = [Some(cell.figure), Some(cell.multiple)].map(number_cell);
                    ranks
                        .into_iter()
                        .chain(hosts)
                        .chain(figures)
                        .chain([u8::from(cell.is_named).to_string()])
                        .collect()
                });
                std::iter::once(header.map(str::to_owned).into()).chain(rows).collect()
            }
            Self::Bars(bars) => {
                let names = ["case".to_owned(), "failed".into()];
                let header = [
                    &names[..],
                    &estimate_columns("iter_us"),
                    &["runs".into()],
                    &copy_columns(),
                    &["legend".into()],
                ]
                .concat();
                let rows = bars.iter().map(|bar| {
                    let failed = u8::from(bar.time_us.is_none()).to_string();
                    [
                        &[bar.key.clone(), failed][..],
                        &estimate_cells(bar.time_us),
                        &[bar.runs.to_string()],
                        &copy_cells(bar.floor_us, bar.times_copy),
                        std::slice::from_ref(&bar.name),
                    ]
                    .concat()
                });
                std::iter::once(header).chain(rows).collect()
            }
            Self::Stacks(stacks) => {
                let header = ["case", "busy_update_us", "busy_copy_us", "idle_us", "runs", "legend"]
                    .map(str::to_owned);
                let rows = stacks.iter().map(|Stack { name, key, parts_us, runs }| {
                    let [updates, copies, idle] = parts_us.map(|part_us| number_cell(Some(part_us)));
                    [key.clone(), updates, copies, idle, runs.to_string(), name.clone()]
                });
                std::iter::once(header).chain(rows).map(Vec::from).collect()
            }
            Self::Matrix(cells) => {
                let header =
                    ["reuse", "stencil", "failed_runs", "runs", "inconclusive"].map(str::to_owned).to_vec();
                let rows = cells.iter().map(|cell| {
                    vec![
                        cell.policy.clone(),
                        cell.stencil.clone(),
                        cell.failed_runs.to_string(),
                        cell.runs.to_string(),
                        u8::from(cell.is_inconclusive).to_string(),
                    ]
                });
                std::iter::once(header).chain(rows).collect()
            }
        }
    }
}
