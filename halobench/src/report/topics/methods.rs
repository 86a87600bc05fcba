//! Which way for a plain MPI code to exchange its halo is fastest, what overlap gains, and how chares compare.

use super::judge::time_of;
use super::plain_mpi::{is_on_offer, is_overdecomposed};
use super::plots::{BarName, bar_figures};
use super::{Draft, Judge, why_untimed};
use crate::report::baselines::{Baselines, without_failed_methods};
use crate::report::family::{Axis, Family, PATH};
use crate::results::{Case, Column, Column::*, Verdict, fastest, group_by};
use crate::wording::number;

const USUAL_CODE: &str = "the usual code (isend, overlap off)";

pub fn draft<'a>(cases: &[&'a Case]) -> Draft<'a> {
    // One rank sends nothing, whatever its method.
    let plain = cases.iter().copied().filter(|case| case.setup.is_baseline() && !case.setup.is(Ranks, "1"));
    // A method brings its own path.
    let axis = Axis { followers: &[&PATH[..], &[Reuse]].concat(), ..Axis::along(Column::OF_BASELINE) };
    let mut families = axis.families(plain);
    families.retain(|family| family.len() > 1);
    let figures = bar_figures("methods", "Time with each exchange method", &families, |family| {
        family.iter().map(|case| BarName { key: name(case), legend: name(case) }).collect()
    });
    Draft::new("How should a plain MPI code exchange its halo?", families, answer, figures.into_iter())
}

/// Each family has the usual code, the fastest plain-MPI case if that is another, and the chares.
pub fn against_chares<'a>(cases: &[&'a Case], baselines: &Baselines<'a>) -> Draft<'a> {
    let chares = cases.iter().copied().filter(|case| is_on_offer(case) && is_overdecomposed(case));
    let with_rivals = chares.filter_map(|case| {
        let plain = baselines.all_of(case);
        let usual = fastest(plain.iter().copied().filter(|plain| plain.setup.is_usual_code()))?;
        Some((usual, fastest(plain)?, case))
    });
    let families = group_by(with_rivals, |(usual, ..)| &usual.setup).into_iter().map(|alike| {
        let (usual, best, _) = alike[0];
        let rivals = std::iter::once(usual).chain((best.setup != usual.setup).then_some(best));
        rivals.chain(alike.into_iter().map(|(.., case)| case)).collect()
    });
    let question = "Do chares beat the usual MPI code, which has no overlap?";
    Draft::new(question, families.collect(), answer_for_chares, std::iter::empty())
}

/// `put, overlap on`
fn name(case: &Case) -> String {
    format!("{}, overlap {}", &case.setup[Method], &case.setup[Overlap])
}

fn answer(family: &Family, judge: Judge) -> Vec<String> {
    let mut passed = without_failed_methods(family);
    passed.retain(|case| case.verdict == Verdict::Pass);
    let methods = group_by(passed.iter().copied(), |case| case.setup[Method].to_owned());
    let leaders = methods.iter().filter_map(|cases| fastest(cases.iter().copied()));
    let leaders = Vec::from_iter(
        leaders.map(|case| (case, format!("{} (overlap {})", &case.setup[Method], &case.setup[Overlap]))),
    );
    let untimed = family.iter().filter(|case| case.time_us.is_none()).map(|case| {
        format!(
            "With overlap {}, {} {}, so it has no time.{}",
            &case.setup[Overlap],
            &case.setup[Method],
            why_untimed(case),
            if case.verdict == Verdict::Fail { " That rules the method out." } else { "" }
        )
    });
    let Some(best) = fastest(passed.iter().copied()) else {
        let advice = "No method is recommended: none passed verification. Measure with the checks on.";
        return std::iter::once(advice.to_owned()).chain(untimed).collect();
    };
    let ranking = judge.fastest("method that passed", &leaders);
    let mut findings = Vec::from_iter(ranking.iter().map(|(text, _)| text.clone()));

    let mut shown = vec![&best.setup[Method], Method.unstated_value()];
    shown.dedup();
    findings.extend(shown.into_iter().filter_map(|method| {
        let with = |overlap| {
            passed.iter().find(|case| case.setup.is(Method, method) && case.setup.is(Overlap, overlap))
        };
        let (on, off) = (with("on")?, with("off")?);
        judge.gain(&format!("With {method}, "), ("overlap", on), off)
    }));
    let usual =
        passed.iter().find(|case| case.setup.is_usual_code()).filter(|_| !best.setup.is_default(Method));
    findings.extend(usual.and_then(|usual| {
        judge.gain(&format!("Against {USUAL_CODE}, "), (&best.setup[Method], best), usual)
    }));
    if findings.is_empty() {
        findings.push(format!("Only {} passed. It takes {}.", name(best), time_of(best)));
    }
    findings.extend(untimed);
    findings.extend(ranking.map(|(_, winner)| {
        let (verb, method) = (if winner.is_some() { "use" } else { "try" }, &best.setup[Method]);
        format!(
            "To {verb} {method} in your own code, link the library halo-exchange from C, Fortran, Python or Rust, and \
             pass method=\"{method}\" or set HALO_METHOD={method}; see docs/library.md."
        )
    }));
    with_latency(findings, best)
}

/// An added latency decides what overlap gains, so the first finding names it.
fn with_latency(mut findings: Vec<String>, case: &Case) -> Vec<String> {
    if let Some((first, us)) = findings.first_mut().zip(case.setup.number(LatencyUs).filter(|us| *us > 0.0)) {
        *first += &format!(" That is with {} µs of added latency.", number(us));
    }
    findings
}

fn answer_for_chares(family: &Family, judge: Judge) -> Vec<String> {
    let (plain, chares): (Family, Family) = family.iter().partition(|case| case.setup.is_baseline());
    let Some(best) = fastest(chares) else { return Vec::new() };
    let cut = format!("a cut into {} ({})", best.setup.describe(&[Chares]), best.setup.cut());
    let against = |(place, rival): (usize, &&Case)| {
        let rival_name = match (place, plain.len()) {
            (0, 1) => format!("{USUAL_CODE}, the fastest plain-MPI case timed"),
            (0, _) => USUAL_CODE.into(),
            _ => format!("the best method ({})", name(rival)),
        };
        judge.gain(&format!("Against {rival_name}, "), (&cut, best), rival)
    };
    with_latency(plain.iter().enumerate().filter_map(against).collect(), best)
}
