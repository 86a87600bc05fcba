//! What each balancer gained against none and against plain MPI, and what it cost.

use super::plots::{self, BarName, bar_figures};
use super::{Draft, Judge, why_untimed};
use crate::report::baselines::{Baselines, other_differences};
use crate::report::family::{Axis, Family, RUN_LENGTH};
use crate::report::figure::{Figure, Lines, MAX_SERIES, Plot, Point, Quantity, Scale, Series};
use crate::results::{Case, Column::*, group_by};
use crate::stats::Estimate;
use crate::wording::{count, multiple, number};

fn is_balanced(case: &Case) -> bool {
    !case.setup.is_default(Balancer)
}

pub fn draft<'a>(cases: &[&'a Case], baselines: &Baselines<'a>) -> Draft<'a> {
    let chares = cases.iter().copied().filter(|case| !case.setup.is_baseline() && !case.setup.can_race());
    // A longer run has longer to repay its moves.
    let equally_long = group_by(chares, |case| case.setup.key(&RUN_LENGTH));
    let axis = Axis::along(&[Balancer, BalanceEvery]);
    let mut families: Vec<_> = equally_long.into_iter().flat_map(|cases| axis.families(cases)).collect();
    families.retain(|family| family.iter().any(|case| is_balanced(case)));
    for family in &mut families {
        family.sort_by_key(|case| is_balanced(case));
        family.splice(0..0, baselines.of(family[0]));
    }
    let bars = bar_figures("balancing", "Time with each balancer", &families, |family| {
        family.iter().map(|case| BarName { key: name(case, &[]), legend: name(case, family) }).collect()
    });
    let balanced: Vec<_> =
        families.iter().flatten().filter(|case| is_balanced(case)).map(|&case| vec![case]).collect();
    let loads = super::subtitled(&balanced).filter_map(|(case, subtitle)| load_figure(case[0], subtitle));
    Draft::new("Does it pay to move chares between ranks?", families, answer, bars.into_iter()).with(loads)
}

fn name(case: &Case, rivals: &[&Case]) -> String {
    let has_default_period = |case: &Case| !is_balanced(case) || case.setup.is_default(BalanceEvery);
    match &case.setup[Balancer] {
        _ if case.setup.is_baseline() => "plain MPI".into(),
        _ if !is_balanced(case) => "no balancer".into(),
        balancer if has_default_period(case) && rivals.iter().all(|rival| has_default_period(rival)) => {
            balancer.into()
        }
        balancer => format!("{balancer} every {}", &case.setup[BalanceEvery]),
    }
}

fn load_figure(case: &Case, subtitle: String) -> Option<Figure> {
    let series = |(name, loads): (String, Vec<(f64, f64)>)| {
        let point = |(x, load_us)| Point {
            key: name.clone(),
            x,
            y: Estimate::exact(load_us),
            times_copy: None,
            is_known: true,
            runs: 1,
        };
        Series {
            points: loads.into_iter().map(point).collect(),
            identity: name.clone(),
            kin: name.clone(),
            name,
            style: 0,
            floor_us: None,
            is_baseline: false,
            is_wrong: false,
            guide: Vec::new(),
        }
    };
    let lines = Lines {
        x: Quantity {
            title: "First iteration of the epoch",
            unit: "",
            column: "iteration",
            scale: Scale::Linear,
        },
        y: Quantity {
            title: "Busy time per iteration", unit: "µs", column: "load_us", scale: Scale::Linear
        },
        floor_unit: None,
        has_close_up: false,
        guide: None,
        series: case.rank_loads.as_ref()?.lines(MAX_SERIES).into_iter().map(series).collect(),
    };
    // A single epoch shows nothing over time.
    if lines.series.iter().all(|series| series.points.len() < 2) {
        return None;
    }
    let remark = "One launch, of median time. An epoch runs from one balancing to the next.".to_owned();
    Some(Figure {
        name: "rank-loads",
        title: "Each rank's load over time".into(),
        subtitle,
        plot: Plot::Lines(lines),
        remarks: std::iter::once(remark).chain(plots::warning_remark(&[case])).collect(),
    })
}

fn answer(family: &Family, judge: Judge) -> Vec<String> {
    let others: Vec<_> = family.iter().rev().copied().filter(|case| !is_balanced(case)).collect();
    let findings = |case: &&Case| {
        let name = name(case, family);
        if case.time_us.is_none() {
            return vec![format!("Balancer {name} {}, so it has no time.", why_untimed(case))];
        }
        let gains = others.iter().filter_map(|other| {
            // Only the case without a balancer shows what the balancer itself gains.
            let subject = match other.setup.is_baseline() {
                true => format!("the run of chares with {name}"),
                false => name.clone(),
            };
            let against = if case.setup.has_slow_rank() { "With a slow rank and against" } else { "Against" };
            judge.gain(&format!("{against} {}, ", self::name(other, family)), (&subject, case), other)
        });
        let mut sentences: Vec<_> = gains.collect();
        if sentences.is_empty() {
            sentences.push(format!(
                "Balancer {name} has nothing to be set against; run the same case without it."
            ));
        }
        sentences.extend(cost(&name, case));
        sentences
    };
    let mut findings: Vec<_> = family.iter().filter(|case| is_balanced(case)).flat_map(findings).collect();
    if let [baseline, chares, ..] = family[..]
        && baseline.setup.is_baseline()
    {
        let others =
            other_differences(chares, baseline, &[Balancer]).map(|others| format!(", and more ({others})"));
        findings.push(format!(
            "A gap to plain MPI is not down to the balancer alone: the engine differs too{}.",
            others.unwrap_or_default()
        ));
    }
    findings
}

fn cost(name: &str, case: &Case) -> Option<String> {
    let (moves, spent_us) = (case.details[Migrations]?, case.details[MigrationUs]?);
    let mut text = format!(
        "In its launch of median time, {name} made {}. After the warm-up it spent {} µs balancing, the time of {} \
         iterations",
        count(moves.round() as usize, "move"),
        number(spent_us),
        number(spent_us / case.median_us()?)
    );
    if let Some((before, after)) = case.details[LoadRatioBefore].zip(case.details[LoadRatioAfter]) {
        text += &format!(
            "; the busiest device went from {} to {} × the mean load",
            multiple(before),
            multiple(after)
        );
    }
    Some(text + ".")
}
