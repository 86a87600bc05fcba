//! The best cut into chares against plain MPI, at each added latency.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::judge::{Comparison, Finding, claim, continued, time_of};
use super::plots::{self, CHARES_PER_DEVICE, LinePlot};
use super::rivals::with_details;
use super::{Draft, Judge};
use crate::report::baselines::{Baselines, other_differences};
use crate::report::family::{Axis, BLOCKS, Family, PATH, differences};
use crate::report::figure::{Quantity, Scale};
use crate::results::{Case, Column, Column::*, all_except, fastest, group_by};
use crate::wording::{count, list, number};

pub fn draft<'a>(cases: &[&'a Case], baselines: &Baselines<'a>) -> Draft<'a> {
    let pairs = cases
        .iter()
        .copied()
        .filter(|case| is_on_offer(case))
        .filter_map(|case| Some((case, baselines.of(case)?)));
    // Baselines that differ only in their latency, or in what the latency made fastest, share an answer.
    let problem =
        all_except(&[&BLOCKS, &PATH, Column::OF_BASELINE, &[Reuse, LatencyUs, Map, Iters, Warmup, Label]]);
    let mut problems = group_by(pairs, |(case, baseline)| {
        let is_variant = case.setup[Label] == baseline.setup[Label];
        (baseline.setup.key(&problem), is_variant.then(|| case.setup[Label].to_owned()))
    });
    // The topic of balancing answers for a slow rank that had a balancer.
    let is_balanced = |case: &Case| case.setup.has_slow_rank() && !case.setup.is_default(Balancer);
    problems.retain(|pairs| !pairs.iter().any(|(case, _)| is_balanced(case)));

    let plot = LinePlot {
        name: "against-plain-mpi",
        title: "Chares against plain MPI: below the dashes they win",
        x: CHARES_PER_DEVICE,
        y: Quantity {
            title: "Time per iteration",
            unit: "× plain MPI",
            column: "times_plain_mpi",
            scale: Scale::Log10,
        },
        floor_unit: None,
        has_close_up: false,
        x_of: |case| case.setup.chares_per_device(),
        y_of: &|case| Some((baselines.ratio(case)?, true)),
        guide: Some(("plain MPI", |points, _| plots::level(points, 1.0))),
    };
    // One point shows no more than its answer.
    let figures = problems.iter().filter(|pairs| pairs.len() > 1).flat_map(|pairs| {
        let mut curves = Axis::along(&BLOCKS).families(pairs.iter().map(|(case, _)| *case));
        if curves.iter().any(|curve| curve.len() > 1) {
            curves.retain(|curve| curve.len() > 1);
        }
        Vec::from_iter(plot.figures(&curves))
    });
    let families = problems.iter().map(|pairs| {
        let baselines = group_by(pairs, |(_, baseline)| &baseline.setup).into_iter().map(|same| same[0].1);
        pairs.iter().map(|(case, _)| *case).filter(|case| is_overdecomposed(case)).chain(baselines).collect()
    });
    Draft::new("Does overdecomposition pay here?", families.collect(), answer, figures)
}

/// Whether its time is one that a user of chares could have.
pub fn is_on_offer(case: &Case) -> bool {
    case.setup.is_always_safe()
        && case.setup.is_default(Exchange)
        && !case.warnings.contains("latency-unused")
}

pub fn is_overdecomposed(case: &Case) -> bool {
    case.setup.number(Chares) > case.setup.number(Pes).or(case.setup.number(Ranks))
}

/// How the chares fared against plain MPI at one latency.
struct Contest<'a> {
    latency_us: f64,
    plain: &'a Case,
    /// The fastest that beats plain MPI, or failing that, the fastest.
    best: &'a Case,
    comparison: Comparison,
    /// How many other cuts are too noisy to be ruled out.
    unsettled: usize,
}

fn is_won(comparison: &Comparison) -> bool {
    matches!(comparison.finding, Finding::Differs) && comparison.ratio.value < 1.0
}

fn is_open(comparison: &Comparison) -> bool {
    matches!(comparison.finding, Finding::Unknown(_)) && !comparison.rules_out_gain()
}

fn best_first(a: &Comparison, b: &Comparison) -> Ordering {
    is_won(b).cmp(&is_won(a)).then(a.ratio.value.total_cmp(&b.ratio.value))
}

impl<'a> Contest<'a> {
    fn new(cases: Family<'a>, judge: Judge) -> Option<Self> {
        let (plain, chares): (Family, Family) = cases.into_iter().partition(|case| case.setup.is_baseline());
        let plain = fastest(plain)?;
        let mut cuts =
            Vec::from_iter(chares.into_iter().filter_map(|cut| Some((cut, judge.compare(cut, plain)?))));
        cuts.sort_by(|a, b| best_first(&a.1, &b.1));
        let mut cuts = cuts.into_iter();
        let (best, comparison) = cuts.next()?;
        let unsettled = cuts.filter(|(_, comparison)| is_open(comparison)).count();
        Some(Self {
            latency_us: plain.setup.number(LatencyUs).unwrap_or(0.0),
            plain,
            best,
            comparison,
            unsettled,
        })
    }

    fn is_won(&self) -> bool {
        is_won(&self.comparison)
    }

    fn is_lost(&self) -> bool {
        matches!(self.comparison.finding, Finding::Differs) && !self.is_won()
    }

    /// `a cut into 16 chares (block 64×64)`, with whatever sets it apart from the family's other cuts.
    fn cut(&self, family: &Family) -> String {
        let chares = family.iter().map(|case| &case.setup).filter(|setup| !setup.is_baseline());
        let mut choices = differences(chares);
        choices.retain(|column| ![Chares, LatencyUs, Iters, Warmup].contains(column));
        let cut = format!("a cut into {}", self.best.setup.describe(&[Chares]));
        with_details(&cut, [self.best.setup.contrast(&choices, &choices)])
    }

    fn describe(&self, family: &Family) -> String {
        let latency = latencies(&[self]);
        let times = format!(
            "{} takes {}, and {} takes {}.",
            with_details("Plain MPI", [self.plain.setup.describe(Column::OF_BASELINE)]),
            time_of(self.plain),
            self.cut(family),
            self.comparison.gap()
        );
        let outcome = match &self.comparison.finding {
            Finding::Differs if self.is_won() => "chares win",
            Finding::Differs => "plain MPI wins",
            Finding::Alike => "it is a draw",
            Finding::Unknown(_) if self.comparison.rules_out_gain() => "chares gain nothing",
            Finding::Unknown(remedy) => {
                let times = continued(&format!("With {latency}, "), &times);
                return format!("{times} The data cannot tell which wins. {remedy}");
            }
        };
        let unsettled = match self.unsettled {
            cuts if cuts == 0 || self.is_won() => String::new(),
            cuts => format!(" Noise leaves {} with a higher median unsettled.", count(cuts, "cut")),
        };
        format!("With {latency}, {outcome}. {times}{unsettled}")
    }
}

/// `no added latency`, or `100 µs and 500 µs of added latency`
fn latencies(contests: &[&Contest]) -> String {
    match contests {
        [only] if only.latency_us == 0.0 => "no added latency".into(),
        _ => {
            let each = contests.iter().map(|contest| format!("{} µs", number(contest.latency_us)));
            format!("{} of added latency", list(each))
        }
    }
}

fn answer(family: &Family, judge: Judge) -> Vec<String> {
    let by_latency = group_by(family.iter().copied(), |case| case.setup[LatencyUs].to_owned());
    let mut contests: Vec<_> =
        by_latency.into_iter().filter_map(|cases| Contest::new(cases, judge)).collect();
    contests.sort_by(|a, b| a.latency_us.total_cmp(&b.latency_us));
    let Some(longest) = contests.last() else { return Vec::new() };
    let won: Vec<_> = contests.iter().filter(|contest| contest.is_won()).collect();
    let is_won_throughout = |first: &Contest| {
        contests.iter().all(|contest| contest.is_won() || contest.latency_us < first.latency_us)
    };
    let scope = match contests.len() {
        1 => format!("with {}", latencies(&[longest])),
        _ => format!("with up to {}, the longest timed", latencies(&[longest])),
    };
    let within_launch = contests.iter().any(|contest| contest.comparison.ratio.within_launch);
    let best = contests.iter().min_by(|a, b| best_first(&a.comparison, &b.comparison)).unwrap_or(longest);
    let at = if contests.len() > 1 { format!(", with {}", latencies(&[best])) } else { String::new() };
    let (cut, gap) = (best.cut(family), best.comparison.gap());
    let has_one_cut = family.iter().filter(|case| !case.setup.is_baseline()).count() == 1;
    let at_best = match has_one_cut {
        true => format!("Only {cut} was timed, which takes {gap}."),
        false => format!("At best{at}, {cut} takes {gap}."),
    };
    let is_undecided = won.is_empty() && contests.iter().any(|contest| is_open(&contest.comparison));
    let verdict = match won[..] {
        [] if is_undecided => format!("The data cannot tell: no cut is shown to beat plain MPI {scope}."),
        [] => claim(&format!("No: no cut is clearly faster than plain MPI {scope}."), within_launch),
        [first, ..] if first.latency_us == 0.0 && is_won_throughout(first) => {
            claim("Yes, even with no added latency.", within_launch)
        }
        [first, ..] if is_won_throughout(first) => {
            claim(&format!("Yes, from {} up.", latencies(&[first])), within_launch)
        }
        _ => claim(&format!("Yes, with {}.", latencies(&won)), within_launch),
    };
    let others = contests.iter().filter_map(|contest| other_differences(contest.best, contest.plain, &[]));
    let others = Vec::from_iter(BTreeSet::from_iter(others).into_iter().map(|others| format!("({others})")));
    let others = (!others.is_empty())
        .then(|| format!("That is not down to the cut alone, since more differs {}.", list(others)));
    let lead = match (is_undecided, contests.iter().rfind(|contest| contest.is_lost())) {
        (false, Some(_)) if has_one_cut => claim(
            &format!("Not with {cut}, the only one timed: against plain MPI {scope}, it takes {gap}."),
            within_launch,
        ),
        (false, _) => format!("{verdict} {at_best}"),
        (true, None) => format!("{at_best} {verdict}"),
        (true, Some(lost)) => {
            let open = Vec::from_iter(contests.iter().filter(|contest| is_open(&contest.comparison)));
            let (latency, cut, gap) = (latencies(&[lost]), lost.cut(family), lost.comparison.gap());
            let known = claim(&format!("Not with {latency}: at best, {cut} takes {gap}."), within_launch);
            format!("{known} With {}, the data cannot tell.", latencies(&open))
        }
    };
    std::iter::once(lead)
        .chain(contests.iter().map(|contest| contest.describe(family)))
        .chain(others)
        .collect()
}
