//! Each policy's verdict on each stencil while some blocks lag.

use super::policies::policy_rank;
use super::rivals::POLICY_AXIS;
use super::{Draft, Judge, subtitled};
use crate::report::family::{Axis, Family};
use crate::report::figure::{Figure, Plot, RaceCell};
use crate::results::{Case, Column::*, Verdict, group_by};

pub fn draft<'a>(provoked: &[&'a Case]) -> Draft<'a> {
    let checked = provoked
        .iter()
        .copied()
        .filter(|case| case.setup.is_default(Fault) && case.verdict != Verdict::Unverified);
    let mut families = Axis { columns: &[Reuse, Stencil], ..POLICY_AXIS }.families(checked);
    for family in &mut families {
        family.sort_by_key(|case| policy_rank(&case.setup[Reuse]));
    }
    let figure = |(family, subtitle): (&Family, String)| {
        let cell = |case: &&Case| RaceCell {
            policy: case.setup[Reuse].to_owned(),
            stencil: case.setup[Stencil].to_owned(),
            failed_runs: case.failed_runs,
            is_inconclusive: case.verdict == Verdict::Inconclusive,
            runs: case.runs,
        };
        let plot = Plot::Matrix(family.iter().map(cell).collect());
        Figure {
            name: "race",
            title: "Verdict when some blocks run late".into(),
            subtitle,
            plot,
            remarks: Vec::new(),
        }
    };
    let figures = subtitled(&families).map(figure);
    let question = "Which ways to reuse a send buffer stay right when some blocks run late?";
    Draft { compares: false, ..Draft::new(question, families.clone(), answer, figures) }
}

fn answer(family: &Family, _: Judge) -> Vec<String> {
    let sentence = |opening: &str, belongs: fn(&Case) -> bool| {
        let cases = family.iter().filter(|case| belongs(case));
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
