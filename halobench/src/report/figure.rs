//! What a figure shows, apart from how it is drawn.

use crate::stats::Estimate;

pub struct Figure {
    /// The start of its file names.
    pub name: &'static str,
    pub title: String,
    /// What all of its cases have in common.
    pub subtitle: String,
    pub plot: Plot,
}

pub enum Plot {
    Lines(Lines),
    Bars(Vec<Bar>),
    Matrix(Vec<RaceCell>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    Linear,
    Log2,
    Log10,
    Bytes,
}

#[derive(Clone, Copy)]
pub struct Quantity {
    /// On the axis, with its unit.
    pub title: &'static str,
    /// In the CSV.
    pub column: &'static str,
    pub scale: Scale,
}

pub struct Lines {
    pub x: Quantity,
    pub y: Quantity,
    pub series: Vec<Series>,
    pub guides: Vec<Guide>,
    /// Cases that belong here, but failed verification and so have no point.
    pub failed_cases: usize,
}

/// As many series as there are colours and markers to tell them apart.
pub const MOST_SERIES: usize = 7;

pub struct Series {
    pub name: String,
    pub points: Vec<Point>,
}

pub struct Point {
    pub x: f64,
    pub y: Estimate,
    pub runs: usize,
}

/// A dashed line to read one series against, such as its floor.
pub struct Guide {
    pub name: &'static str,
    pub series: usize,
    pub points: Vec<(f64, f64)>,
}

pub struct Bar {
    pub name: String,
    /// `None` if it failed verification.
    pub time_us: Option<Estimate>,
    pub runs: usize,
    pub is_safe: bool,
}

pub struct RaceCell {
    pub policy: String,
    pub stencil: String,
    pub failed_runs: usize,
    pub runs: usize,
}

pub const ESTIMATE_COLUMNS: [&str; 3] = ["median", "low", "high"];

pub fn estimate_cells(estimate: Option<Estimate>) -> [String; 3] {
    let interval = estimate.and_then(|estimate| estimate.interval);
    [estimate.map(|it| it.value), interval.map(|it| it.0), interval.map(|it| it.1)].map(number_cell)
}

pub fn number_cell(value: Option<f64>) -> String {
    // The midpoint of two values would otherwise trail rounding noise.
    value.map_or_else(String::new, |value| ((value * 1e6).round() / 1e6).to_string())
}

impl Plot {
    /// The plotted numbers, under a header.
    pub fn data(&self) -> Vec<Vec<String>> {
        let estimate_of = |column| ESTIMATE_COLUMNS.map(|part| format!("{column}_{part}"));
        let row = |before: [String; 2], estimate: [String; 3], runs: String| {
            [&before[..], &estimate, &[runs]].concat()
        };
        match self {
            Self::Lines(lines) => {
                let mut rows = vec![row(
                    ["series".into(), lines.x.column.into()],
                    estimate_of(lines.y.column),
                    "runs".into(),
                )];
                for Series { name, points } in &lines.series {
                    rows.extend(points.iter().map(|Point { x, y, runs }| {
                        row([name.clone(), x.to_string()], estimate_cells(Some(*y)), runs.to_string())
                    }));
                }
                for guide in &lines.guides {
                    let name = format!("{}: {}", guide.name, lines.series[guide.series].name);
                    rows.extend(guide.points.iter().map(|&(x, value)| {
                        let cells =
                            estimate_cells(Some(Estimate { value, interval: None, within_launch: false }));
                        row([name.clone(), x.to_string()], cells, String::new())
                    }));
                }
                rows
            }
            Self::Bars(bars) => {
                let header = row(["case".into(), "failed".into()], estimate_of("iter_us"), "runs".into());
                let rows = bars.iter().map(|bar| {
                    let failed = u8::from(bar.time_us.is_none()).to_string();
                    row([bar.name.clone(), failed], estimate_cells(bar.time_us), bar.runs.to_string())
                });
                std::iter::once(header).chain(rows).collect()
            }
            Self::Matrix(cells) => {
                let header = ["reuse", "stencil", "failed_runs", "runs"].map(str::to_owned).to_vec();
                let rows = cells.iter().map(|cell| {
                    vec![
                        cell.policy.clone(),
                        cell.stencil.clone(),
                        cell.failed_runs.to_string(),
                        cell.runs.to_string(),
                    ]
                });
                std::iter::once(header).chain(rows).collect()
            }
        }
    }
}
