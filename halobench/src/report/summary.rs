//! `summary.csv`, and what can be said of the results as a whole.

use std::collections::BTreeSet;

use super::figure::{estimate_cells, estimate_columns, number_cell};
use super::warnings;
use crate::results::{Case, Column, Column::*, Results, Verdict};
use crate::stats::MIN_REPETITIONS;
use crate::wording::count;

/// The rows of `summary.csv`: each case with every column that defines it.
pub fn data(cases: &[Case]) -> impl Iterator<Item = Vec<String>> {
    let mut header: Vec<_> = Column::ALL.iter().map(|column| column.name().to_owned()).collect();
    header.extend(["verified", "runs", "failed_runs", "floor_us", "p99_us"].map(str::to_owned));
    header.extend(["time_us", "bandwidth_mb_s", "times_copy"].into_iter().flat_map(estimate_columns));
    header.extend(["launches", "warnings"].map(str::to_owned));
    std::iter::once(header).chain(cases.iter().map(|case| {
        let mut row: Vec<_> = Column::ALL.iter().map(|&column| case.setup[column].to_owned()).collect();
        let verified = match case.verdict {
            Verdict::Pass => "pass",
            Verdict::Fail => "fail",
            Verdict::Unverified => "off",
        };
        row.extend([verified.into(), case.runs.to_string(), case.failed_runs.to_string()]);
        row.extend([case.floor_us.map(|floor| floor.median.value), case.p99_us].map(number_cell));
        let [time, bandwidth] = [case.time_us, case.bandwidth_mb_s].map(|sample| Some(sample?.median));
        row.extend([time, bandwidth, case.times_copy()].into_iter().flat_map(estimate_cells));
        row.extend([case.launches.to_string(), warnings::names([case]).join("+")]);
        row
    }))
}

/// Whether the results can be trusted, in a few sentences.
pub fn verdict(results: &Results) -> String {
    let cases = |test: fn(&Case) -> bool| results.cases.iter().filter(|case| test(case)).count();
    let too_few =
        |case: &Case| case.time_us.is_some() && case.runs < MIN_REPETITIONS && !case.setup.is_provoked();
    let findings = [
        (cases(Case::failed_unexpectedly), "case", "FAILED verification in a mode that should be safe"),
        (results.failed_launches.len(), "launch", "did not finish"),
        (cases(|case| case.verdict == Verdict::Pass), "case", "passed verification"),
        (
            cases(|case| case.verdict == Verdict::Fail && case.setup.may_fail()),
            "case",
            "failed it as expected, being unsafe or corrupted on purpose",
        ),
        (cases(|case| case.verdict == Verdict::Unverified), "case", "went unverified"),
        (cases(too_few), "case", "had too few repetitions for an interval"),
        (cases(|case| !case.warnings.is_empty()), "case", "had a measurement warning"),
    ];
    let sentences = findings.into_iter().filter(|(how_many, ..)| *how_many > 0);
    let sentences: Vec<_> =
        sentences.map(|(how_many, noun, what)| format!("{} {what}.", count(how_many, noun))).collect();
    if sentences.is_empty() { "There are no results yet.".into() } else { sentences.join(" ") }
}

/// Each warning that any case has: its name and how many have it, and what it means.
pub fn warnings(cases: &[Case]) -> Vec<(String, &'static str)> {
    const MOST: usize = 30;
    let having = |name: &str| count(cases.iter().filter(|case| case.warnings.contains(name)).count(), "case");
    let names = warnings::names(cases).into_iter().take(MOST);
    names.map(|name| (format!("{name}, in {}", having(name)), warnings::meaning(name))).collect()
}

/// Each machine and build that the cases ran on.
pub fn environments(cases: &[Case]) -> BTreeSet<String> {
    let columns = [Host, Device, DeviceName, Driver, MpiLibrary, Version, Commit];
    // Cases are sorted by environment first.
    let runs_alike = cases.chunk_by(|a, b| columns.iter().all(|&column| a.setup[column] == b.setup[column]));
    runs_alike.map(|alike| alike[0].setup.describe(&columns)).filter(|text| !text.is_empty()).collect()
}
