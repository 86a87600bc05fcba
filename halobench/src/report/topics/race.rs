//! Each policy's verdict on each stencil while some blocks lag, and how many messages a racing one gets wrong.

use super::judge::with_interval;
use super::plots::{CHARES_PER_DEVICE, LinePlot};
use super::policies::policy_rank;
use super::rivals::POLICY_AXIS;
use super::{Draft, Judge, subtitled};
use crate::report::family::{Axis, BLOCKS, Family};
use crate::report::figure::{Figure, Lines, Plot, Quantity, RaceCell, Scale};
use crate::results::{Case, Column, Column::*, Messages, Verdict, group_by};
use crate::wording::{count, list, number};

const AGAINST_CHARES: LinePlot = LinePlot {
    name: "race-chares",
    title: "Messages read wrong, against the number of blocks",
    x: CHARES_PER_DEVICE,
    y: Quantity { title: "Bad messages", unit: "%", column: "bad_percent", scale: Scale::Linear },
    floor_unit: None,
    has_close_up: false,
    x_of: |case| case.setup.chares_per_device(),
    y_of: &|case| Some((case.bad_percent?, true)),
    guide: None,
};

const AGAINST_LAG: LinePlot = LinePlot {
    name: "race-lag",
    title: "Messages read wrong, against how late some blocks run",
    x: Quantity { title: "Lag", unit: "µs", column: "lag_us", scale: Scale::Log10 },
    x_of: |case| case.setup.number(LagUs),
    ..AGAINST_CHARES
};

/// The checked cases under `--lag`, in families along the policy, the blocks, the lag and these `others`.
pub fn families<'a>(provoked: &[&'a Case], others: &[Column]) -> Vec<Family<'a>> {
    let checked = provoked
        .iter()
        .copied()
        .filter(|case| case.setup.is_default(Fault) && case.verdict != Verdict::Unverified);
    let columns = &[&BLOCKS[..], &[Reuse, LagUs], others].concat();
    let mut families = Axis { columns, ..POLICY_AXIS }.families(checked);
    for family in &mut families {
        family.sort_by_key(|case| policy_rank(&case.setup[Reuse]));
    }
    families
}

/// The lines of two or more points that `cases` make along these `columns`.
pub fn curves<'a>(cases: impl IntoIterator<Item = &'a Case>, columns: &[Column]) -> Vec<Family<'a>> {
    let mut curves = Axis::along(columns).families(cases);
    curves.retain(|curve| curve.len() > 1);
    curves
}

/// `16 chares and a lag of 500 µs`
pub fn place(case: &Case) -> String {
    let lag = format!("a lag of {} µs", number(case.setup.number(LagUs).unwrap_or(0.0)));
    list([case.setup.describe(&[Chares]), lag].into_iter().filter(|part| !part.is_empty()))
}

/// Draws a lag or a policy alike in every plot of the race. The legend also gets what the figure's lines have in
/// `common`, since a PDF has no title.
pub fn styled_by_name(mut figure: Figure, common: &str) -> Figure {
    if let Plot::Lines(Lines { series, .. }) = &mut figure.plot
        && series.len() > 1
    {
        for one in series {
            one.identity.clone_from(&one.name);
            one.name = format!("{common}, {}", one.name);
        }
    }
    figure
}

pub fn draft<'a>(provoked: &[&'a Case]) -> Draft<'a> {
    let families = families(provoked, &[Stencil]);
    let matrix = |(family, subtitle): (&Family, String)| {
        let cell = |cases: &Family| RaceCell {
            policy: cases[0].setup[Reuse].to_owned(),
            stencil: cases[0].setup[Stencil].to_owned(),
            failed_runs: cases.iter().map(|case| case.failed_runs).sum(),
            is_inconclusive: worst(cases).verdict == Verdict::Inconclusive,
            runs: cases.iter().map(|case| case.runs).sum(),
        };
        let plot = Plot::Matrix(modes(family).iter().map(cell).collect());
        Figure {
            name: "race",
            title: "Verdict when some blocks run late".into(),
            subtitle,
            plot,
            remarks: Vec::new(),
        }
    };
    // A mode that never read a bad message would only add a line at zero.
    let caught = families.iter().flat_map(modes).filter(|cases| {
        cases.iter().any(|case| case.bad_percent.is_some_and(|share| share.bounds().1 > 0.0))
    });
    let shares = caught.flat_map(|cases| {
        let plots = [(AGAINST_CHARES, &BLOCKS[..]), (AGAINST_LAG, &[LagUs])];
        let figures =
            plots.iter().flat_map(|(plot, axis)| Vec::from_iter(plot.figures(&curves(cases.clone(), axis))));
        Vec::from_iter(figures.map(|figure| styled_by_name(figure, &cases[0].setup[Reuse])))
    });
    let question = "Which ways to reuse a send buffer stay right when some blocks run late?";
    let draft = Draft::new(question, families.clone(), answer, shares).with(subtitled(&families).map(matrix));
    Draft { compares: false, ..draft }
}

/// The cases of each policy on each stencil.
fn modes<'a>(family: &Family<'a>) -> Vec<Family<'a>> {
    group_by(family.iter().copied(), |case| case.setup.key(&[Reuse, Stencil]))
}

/// A case with the verdict that speaks for all of a mode's `cases`.
fn worst<'a>(cases: &Family<'a>) -> &'a Case {
    let having = |verdict| cases.iter().find(|case| case.verdict == verdict);
    having(Verdict::Fail).or_else(|| having(Verdict::Inconclusive)).unwrap_or(&cases[0])
}

fn answer(family: &Family, _: Judge) -> Vec<String> {
    let verdicts = Vec::from_iter(modes(family).iter().map(worst));
    let sentence = |opening: &str, belongs: fn(&Case) -> bool| {
        let cases = verdicts.iter().filter(|case| belongs(case));
        let name = |cases: &Vec<&&Case>| {
            let stencils: Vec<_> = cases.iter().map(|case| &case.setup[Stencil]).collect();
            format!("{} on {}", &cases[0].setup[Reuse], stencils.join(" and "))
        };
        let names: Vec<_> = group_by(cases, |case| case.setup[Reuse].to_owned()).iter().map(name).collect();
        (!names.is_empty()).then(|| format!("{opening}: {}.", names.join("; ")))
    };
    let sentences = [
        sentence("WRONG although it should be safe", Case::failed_although_safe),
        sentence(
            "WRONG, in rows that do not say whether the policy can race on this rule",
            Case::failed_with_safety_unknown,
        ),
        bad_messages(family),
        sentence("Caught with wrong values", |case| case.verdict == Verdict::Fail && case.setup.can_race()),
        sentence("Not caught this time, but unsafe", |case| {
            case.verdict == Verdict::Pass && case.setup.can_race()
        }),
        sentence("Right in every run", |case| case.verdict == Verdict::Pass && !case.setup.can_race()),
        sentence("Inconclusive, so shown neither right nor wrong", |case| {
            case.verdict == Verdict::Inconclusive
        }),
    ];
    sentences.into_iter().flatten().collect()
}

/// The highest share of bad messages from a race, and how many the safe policies read right.
fn bad_messages(family: &Family) -> Option<String> {
    let racing = family.iter().filter(|case| case.setup.can_race());
    let (case, totals) = racing
        .filter_map(|case| Some((case, case.messages.filter(|totals| totals.bad > 0.0)?)))
        .max_by(|(_, a), (_, b)| (a.bad / a.checked).total_cmp(&(b.bad / b.checked)))?;
    let (share, percent, unit) =
        (case.bad_percent?, |percent| number(percent) + "%", " of its messages wrong");
    let wrong = match share.interval {
        _ if share.value == 0.0 => format!(
            "{} of {} messages wrong, in {} of {}",
            number(totals.bad),
            number(totals.checked),
            case.failed_runs,
            count(case.runs, "run")
        ),
        // Where one thread runs every chare, each launch loses the same races.
        Some((low, high)) if percent(low) == percent(high) => percent(share.value) + unit,
        _ => with_interval(share, percent, unit),
    };
    let mut text = format!("The race is caught: with {}, {} read {wrong}.", place(case), &case.setup[Reuse]);
    let safe = || family.iter().filter(|case| case.setup.is_always_safe());
    let messages = Messages::sum(safe().filter_map(|case| case.messages));
    if let Some(Messages { checked, bad }) = messages {
        let policies = group_by(safe(), |case| &case.setup[Reuse]);
        let policies = list(policies.iter().map(|cases| cases[0].setup[Reuse].to_owned()));
        text += &format!(" With {policies}, {} of {} were wrong.", number(bad), number(checked));
    }
    Some(text)
}
