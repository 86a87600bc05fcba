//! The questions that a report answers, one module each.

mod choices;
mod latency;
mod overdecomp;
mod pingpong;
mod race;
mod scaling;

use serde::Serialize;

use super::family::{self, Family};
use super::figure::{Figure, Guide, Lines, MOST_SERIES, Plot, Point, Quantity, Scale, Series};
use crate::results::{Case, Column, Verdict};
use crate::stats::Sample;
use crate::wording::number;

/// More than this of either is more than anyone reads; `summary.csv` holds every case.
const MOST_FIGURES: usize = 24;
const MOST_ANSWERS: usize = 12;

const ITERATION_TIME: Quantity =
    Quantity { title: "Time per iteration (µs)", column: "iter_us", scale: Scale::Log10 };

#[derive(Serialize)]
pub struct Answer {
    /// The machine and configuration that it holds for.
    pub subject: String,
    pub text: String,
}

pub struct Topic {
    pub question: &'static str,
    pub answers: Vec<Answer>,
    pub figures: Vec<Figure>,
    /// Whether some answers or figures did not fit.
    pub is_cut_short: bool,
}

impl Topic {
    /// `answer` may decline a family.
    fn new(
        question: &'static str,
        families: &[Family],
        answer: impl Fn(&Family) -> Option<String>,
        mut figures: impl Iterator<Item = Figure>,
    ) -> Self {
        let mut answerable = families.iter().filter_map(|family| Some((family.clone(), answer(family)?)));
        let (answered, texts): (Vec<_>, Vec<_>) = answerable.by_ref().take(MOST_ANSWERS).unzip();
        let subjects = family::describe(&answered).into_iter();
        Self {
            question,
            answers: subjects.zip(texts).map(|(subject, text)| Answer { subject, text }).collect(),
            figures: figures.by_ref().take(MOST_FIGURES).collect(),
            is_cut_short: answerable.next().is_some() || figures.next().is_some(),
        }
    }
}

/// Every topic that `cases` have something to say about.
pub fn all(cases: &[Case]) -> Vec<Topic> {
    let (pingpongs, stencils): (Family, Family) = cases.iter().partition(|case| case.setup.is_pingpong());
    let (provoked, timed): (Family, Family) = stencils.into_iter().partition(|case| case.setup.is_provoked());
    let undelayed: Family =
        timed.iter().copied().filter(|case| case.setup.is_usual(Column::LatencyUs)).collect();
    let mut topics = vec![
        overdecomp::topic(&undelayed, 2),
        choices::policies(&undelayed),
        race::topic(&provoked),
        choices::transports(&undelayed),
        latency::topic(&timed),
        scaling::strong(&undelayed),
        scaling::weak(&undelayed),
        pingpong::topic(&pingpongs),
    ];
    if topics.iter().all(|topic| topic.figures.is_empty()) {
        // Lone runs make no curve, but can still be set against their floor.
        topics = vec![overdecomp::topic(&undelayed, 1)];
    }
    topics.retain(|topic| !topic.figures.is_empty() || !topic.answers.is_empty());
    topics
}

/// How to make line figures from families.
struct LinePlot {
    name: &'static str,
    title: &'static str,
    x: Quantity,
    y: Quantity,
    x_of: fn(&Case) -> Option<f64>,
    y_of: fn(&Case) -> Option<&Sample>,
    guide: Option<(&'static str, GuidePoints)>,
}

type GuidePoints = fn(&Family, &[Point]) -> Option<Vec<(f64, f64)>>;

impl LinePlot {
    /// One figure for the `families`, or several if they are too many to tell apart.
    fn figures(&self, families: &[Family]) -> impl Iterator<Item = Figure> {
        families.chunks(MOST_SERIES).filter_map(|families| self.figure(families))
    }

    fn figure(&self, families: &[Family]) -> Option<Figure> {
        let (subtitle, names) = family::legend(families);
        let failed_cases = families.iter().flatten().filter(|case| case.verdict == Verdict::Fail).count();
        let mut lines = Lines { x: self.x, y: self.y, series: Vec::new(), guides: Vec::new(), failed_cases };
        for (family, name) in families.iter().zip(names) {
            let point = |case: &&Case| {
                let x = (self.x_of)(case).filter(|x| *x > 0.0 || self.x.scale == Scale::Linear)?;
                Some(Point { x, y: (self.y_of)(case)?.median, runs: case.runs })
            };
            let mut points: Vec<_> = family.iter().filter_map(point).collect();
            points.sort_by(|a, b| a.x.total_cmp(&b.x));
            if points.is_empty() {
                continue;
            }
            if let Some((name, guide)) = self.guide {
                let series = lines.series.len();
                lines.guides.extend(guide(family, &points).map(|points| Guide { name, series, points }));
            }
            lines.series.push(Series { name, points });
        }
        let has_points = !lines.series.is_empty();
        has_points.then(|| Figure {
            name: self.name,
            title: self.title.into(),
            subtitle,
            plot: Plot::Lines(lines),
        })
    }
}

/// Each family with its description, up to one more than can have a figure.
fn subtitled<'a, 'b>(families: &'b [Family<'a>]) -> impl Iterator<Item = (&'b Family<'a>, String)> {
    families.iter().zip(family::describe(&families[..families.len().min(MOST_FIGURES + 1)]))
}

fn time_of(case: &Case) -> Option<&Sample> {
    case.time_us.as_ref()
}

/// The timed cases with the lowest and the highest value in `column`, if those differ.
fn ends<'a>(family: &Family<'a>, column: Column) -> Option<[(f64, &'a Sample); 2]> {
    let timed = || family.iter().filter_map(|case| Some((case.setup.number(column)?, time_of(case)?)));
    let low = timed().min_by(|a, b| a.0.total_cmp(&b.0))?;
    let high = timed().max_by(|a, b| a.0.total_cmp(&b.0))?;
    (low.0 < high.0).then_some([low, high])
}

fn microseconds(time: &Sample) -> String {
    format!("{} µs", number(time.median.value))
}
