//! The cost of each transport, and of each way to register buffers with it.

use std::collections::HashSet;

use super::judge::time_of;
use super::plots::{BarName, bar_figures};
use super::rivals::{Choice, with_details};
use super::{Draft, Judge, halos};
use crate::report::family::{Axis, Family, PATH, differences_of};
use crate::report::figure::MAX_BARS;
use crate::results::{Case, Column, Column::*, Verdict, varying};
use crate::wording::list;

const CHOICES: [Choice; 3] = [Choice::Transport, Choice::Registration, Choice::Bundling];
/// Any more are left to the plot.
const MAX_SENTENCES: usize = 12;

pub fn draft<'a>(cases: &[&'a Case]) -> Draft<'a> {
    let cases = halos::at_best_blocks(cases);
    let zero_copy =
        cases.iter().copied().filter(|case| !case.setup.is_charm() && !case.setup.is(Reuse, "staged"));
    let mut families = Axis::along(&PATH).families(zero_copy);
    families.retain(|family| family.len() > 1);
    let figures = bar_figures("transports", "Cost of each transport", &families, bar_names);
    Draft::new("Which transport between ranks is fastest?", families, answer, figures.into_iter())
}

/// `mpi (pool, coalesce on)`: the transport and the registration, and whatever else differs.
fn bar_names(family: &Family) -> Vec<BarName> {
    let others = |mut columns: Vec<Column>| {
        columns.retain(|column| ![Label, Transport, Registration].contains(column));
        columns
    };
    let keyed = others(varying(family.iter().take(MAX_BARS).map(|case| &case.setup)));
    let differing = others(differences_of(family));
    let name = |Case { setup, .. }: &Case| {
        let with = |others| with_details(&setup[Transport], [setup[Registration].to_owned(), others]);
        BarName { key: with(setup.describe(&keyed)), legend: with(setup.contrast(&differing, &differing)) }
    };
    family.iter().map(|case| name(case)).collect()
}

fn answer(family: &Family, judge: Judge) -> Vec<String> {
    let is_on_offer = |case: &&Case| case.verdict == Verdict::Pass && !case.setup.can_race();
    let cases: Family = family.iter().copied().filter(is_on_offer).collect();
    let differing = differences_of(&cases);
    let rivals = CHOICES.map(|choice| choice.rivals(&cases));

    let mut findings = Vec::new();
    // Bundles have a topic of their own.
    for (choice, sets) in CHOICES.into_iter().zip(&rivals).filter(|(choice, _)| *choice != Choice::Bundling) {
        let mut held = differing.clone();
        held.retain(|column| PATH.contains(column) && !choice.columns().contains(column));
        for set in sets.iter().take(MAX_SENTENCES + 1) {
            let kind = with_details(choice.noun(), [set[0].setup.contrast(&held, &held)]);
            findings.extend(choice.fastest(&kind, set, &cases, judge).map(|(text, _)| text));
        }
    }

    let varied = CHOICES.iter().filter(|choice| choice.columns().iter().any(|it| differing.contains(it)));
    let varied = list(varied.map(|choice| choice.noun().to_owned()));
    let compared: HashSet<_> = rivals.iter().flatten().flatten().map(|case| &case.setup).collect();
    let lone = cases.iter().zip(bar_names(&cases)).filter(|(case, _)| !compared.contains(&case.setup));
    findings.extend(lone.filter(|_| cases.len() > 1).take(MAX_SENTENCES + 1).map(|(case, name)| {
        format!(
            "With {} it takes {}. No one setting is credited with that, since no other case differs from it in just \
             one of {varied}.",
            name.legend,
            time_of(case)
        )
    }));
    if findings.len() > MAX_SENTENCES {
        findings.truncate(MAX_SENTENCES);
        findings.push("The plot has the other cases.".into());
    }
    if differing.contains(&Coalesce) && cases.iter().any(|case| !compared.contains(&case.setup)) {
        findings.push(
            "The default of --coalesce follows the registration. Give every case the same --coalesce to compare them."
                .into(),
        );
    }
    findings
}
