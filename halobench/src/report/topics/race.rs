//! Each policy's verdict on each stencil while some chares lag.

use super::choices::{POLICY_AXIS, policy_rank};
use super::{Topic, subtitled};
use crate::report::family::{Axis, Family};
use crate::report::figure::{Figure, Plot, RaceCell};
use crate::results::{Case, Column::*, Verdict, group_by};

pub fn topic(provoked: &[&Case]) -> Topic {
    let checked = provoked
        .iter()
        .copied()
        .filter(|case| case.setup.is_usual(Fault) && case.verdict != Verdict::Unverified);
    let mut families = Axis { columns: &[Reuse, Stencil], ..POLICY_AXIS }.families(checked);
    for family in &mut families {
        family.sort_by_key(|case| policy_rank(&case.setup[Reuse]));
    }
    let figure = |(family, subtitle): (&Family, String)| {
        let cell = |case: &&Case| RaceCell {
            policy: case.setup[Reuse].to_owned(),
            stencil: case.setup[Stencil].to_owned(),
            failed_runs: case.failed_runs,
            runs: case.runs,
        };
        let plot = Plot::Matrix(family.iter().map(cell).collect());
        Figure { name: "race", title: "Verdict when some chares lag".into(), subtitle, plot }
    };
    let figures = subtitled(&families).map(figure);
    Topic::new("Which policies survive a lagging chare?", &families, answer, figures)
}

fn answer(family: &Family) -> Option<String> {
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
        sentence("WRONG although it should be safe", Case::failed_unexpectedly),
        sentence("Caught with wrong values", |case| case.verdict == Verdict::Fail && case.setup.can_race()),
        sentence("Not caught this time, but unsafe", |case| {
            case.verdict == Verdict::Pass && case.setup.can_race()
        }),
        sentence("Right in every run", |case| case.verdict == Verdict::Pass && !case.setup.can_race()),
    ];
    Some(sentences.into_iter().flatten().collect::<Vec<_>>().join(" "))
}
