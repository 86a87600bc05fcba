//! For each halo, the block size, transport and policy to use, and the rate at which its ghosts are filled.

use super::choices::{POLICY_AXIS, bar_name};
use super::judge::{time_of, with_interval};
use super::plots::{CHARES_PER_DEVICE, LinePlot};
use super::{Draft, Judge, overdecomp};
use crate::report::family::{Axis, BLOCKS, Family, PATH};
use crate::report::figure::{Quantity, Scale};
use crate::results::{Case, Column::*, Detail::HaloBytes, Verdict, fastest, group_by};
use crate::wording::{bytes, list, number};

const BANDWIDTH: LinePlot = LinePlot {
    name: "halo-bandwidth",
    title: "Bytes of ghost cells filled per second, in the whole job",
    x: CHARES_PER_DEVICE,
    y: Quantity { title: "Halo bandwidth", unit: "GB/s", column: "halo_gb_s", scale: Scale::Log10 },
    copy_unit: None,
    has_close_up: false,
    x_of: |case| case.setup.chares_per_device(),
    y_of: &|case| Some((case.halo_gb_s()?, true)),
    guide: None,
};

#[derive(Clone, Copy)]
enum Choice {
    Block,
    Transport,
    Policy,
}

impl Choice {
    const ALL: [Self; 3] = [Self::Block, Self::Transport, Self::Policy];

    fn noun(self) -> &'static str {
        ["block", "transport", "safe policy"][self as usize]
    }

    /// Sets of two or more cases that differ in this alone.
    fn rivals<'a>(self, family: &Family<'a>) -> Vec<Family<'a>> {
        let cases = family.iter().copied();
        let mut rivals = match self {
            Self::Block => Axis::along(&BLOCKS).families(cases),
            Self::Transport => {
                Axis::along(&PATH).families(cases.filter(|case| !case.setup.is(Reuse, "staged")))
            }
            Self::Policy => POLICY_AXIS.families(cases),
        };
        rivals.retain(|rivals| rivals.len() > 1);
        rivals
    }

    fn name(self, case: &Case, rivals: &Family) -> String {
        match self {
            Self::Block => overdecomp::name(case),
            Self::Transport => bar_name(case, rivals, &PATH),
            Self::Policy => bar_name(case, rivals, &[Reuse]),
        }
    }
}

pub fn draft<'a>(cases: &[&'a Case]) -> Draft<'a> {
    // The topic of `--exchange-every` has the best K for each block.
    let candidates = cases.iter().copied().filter(|case| {
        let setup = &case.setup;
        case.verdict == Verdict::Pass
            && setup.is_always_safe()
            && setup.is_usual(Exchange)
            && setup.is_usual(ExchangeEvery)
    });
    let mut families = Axis::along(&[&BLOCKS[..], &PATH, &[Reuse]].concat()).families(candidates);
    // Other topics answer for the default halo, one choice each. It is here only to have all three put together.
    families.retain(|family| {
        !family[0].setup.halo().is_empty()
            || (family[0].details[HaloBytes].is_some()
                && Choice::ALL.iter().all(|choice| !choice.rivals(family).is_empty()))
    });
    let curves = families.iter().flat_map(|family| Choice::Block.rivals(family));
    let panels = group_by(curves, |curve| curve[0].setup.key(&[GridW, GridH, GridD]));
    let figures = panels.iter().flat_map(|panel| BANDWIDTH.figures(panel));
    Draft::new("Which block size, transport and policy suit this halo?", families, answer, figures)
}

/// `block 32×32×32, callback-double, over ipc`
fn choices(case: &Case) -> String {
    let means = case.setup.describe(&[Reuse, Transport, Registration, Coalesce]);
    format!("{}, {means}", case.setup.cut())
}

fn answer(family: &Family, judge: Judge) -> Vec<String> {
    let Some(best) = fastest(family.iter().copied()) else { return Vec::new() };
    let (mut reasons, mut untried, mut is_settled) = (Vec::new(), Vec::new(), family.len() > 1);
    for choice in Choice::ALL {
        // Of all fair comparisons, the one that holds the best case, or else comes nearest to its time.
        let all_rivals = choice.rivals(family);
        let leader = fastest(all_rivals.iter().flatten().copied());
        let holds_leader =
            |rivals: &&Family| rivals.iter().any(|case| Some(&case.setup) == leader.map(|it| &it.setup));
        let Some((leader, rivals)) = leader.zip(all_rivals.iter().find(holds_leader)) else {
            untried.push(choice.noun().to_owned());
            continue;
        };
        let named: Vec<_> = rivals.iter().map(|&case| (case, choice.name(case, rivals))).collect();
        let Some((text, winner)) = judge.fastest(choice.noun(), &named) else { continue };
        let is_best = leader.setup == best.setup;
        is_settled &= is_best && winner.is_some();
        reasons.push(if is_best { text } else { format!("{text} That is around {}.", choices(leader)) });
    }
    // A plan that changes one choice at a time leaves cases that no comparison above has set against the best.
    let all: Vec<_> = family.iter().map(|&case| (case, String::new())).collect();
    is_settled &= judge.fastest("case", &all).is_some_and(|(_, winner)| winner.is_some());

    let (choices, time) = (choices(best), time_of(best));
    let has_launches =
        best.time_us.is_some_and(|time| time.median.interval.is_some() && !time.median.within_launch);
    let mut findings = vec![match (is_settled, has_launches && family.len() > 1) {
        (true, _) => format!("Use {choices}: it takes {time}."),
        (false, true) => format!("Start from {choices}: it has the lowest median, {time}."),
        (false, false) => format!("With {choices} it takes {time}, and no median is lower."),
    }];
    findings.extend(bandwidth(best));
    findings.extend(reasons);
    findings.extend((!untried.is_empty()).then(|| format!("Not compared: {}.", list(untried))));
    findings
}

fn bandwidth(case: &Case) -> Option<String> {
    let (size, rate) = (bytes(case.details[HaloBytes]?), with_interval(case.halo_gb_s()?, number, " GB/s"));
    let limit = match case.setup.is_usual(ExchangeOnly) {
        true => " That counts the update's time too; --exchange-only leaves it out.",
        false => "",
    };
    Some(format!("One exchange then fills {size} of ghost cells, a halo bandwidth of {rate}.{limit}"))
}
