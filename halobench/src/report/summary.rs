//! Every case in a table, and the verdict on the whole.

use std::collections::BTreeSet;

use super::family::{agreed, naming_columns};
use super::figure::{ESTIMATE_COLUMNS, estimate_cells, number_cell};
use crate::results::{Case, Column, Column::*, Results, Verdict};
use crate::stats::MIN_REPETITIONS;
use crate::wording::{count, number};

pub const HEADER: [&str; 7] = ["verdict", "runs", "median µs", "95% interval", "× floor", "MB/s", "case"];

/// What all cases share, and [`rows`] therefore leaves out.
pub fn caption(cases: &[Case]) -> String {
    agreed(cases.iter().map(|case| &case.setup)).describe(&naming_columns(std::iter::empty()))
}

/// The first `most` cases under [`HEADER`]. Unexpected failures lead, so that no cut hides them.
pub fn rows(cases: &[Case], most: usize) -> Vec<[String; 7]> {
    let mut shown: Vec<_> = cases.iter().collect();
    shown.sort_by_key(|case| (!case.failed_unexpectedly(), case.setup.is_pingpong()));
    shown.truncate(most);
    let setups = || cases.iter().map(|case| &case.setup);
    let agreed = agreed(setups());
    let [pingpong_columns, stencil_columns] = [true, false].map(|pingpong| {
        let mut columns = naming_columns(setups().filter(|setup| setup.is_pingpong() == pingpong));
        columns.retain(|&column| agreed[column].is_empty());
        columns
    });
    let row = |case: &Case| {
        let verdict = match case.verdict {
            Verdict::Pass => "pass".into(),
            Verdict::Unverified => "unverified".into(),
            Verdict::Fail if case.setup.may_fail() => format!("FAIL in {} (caught)", case.failed_runs),
            Verdict::Fail => format!("FAIL in {}", case.failed_runs),
        };
        let interval = case.time_us.as_ref().and_then(|time| time.median.interval);
        [
            verdict,
            case.runs.to_string(),
            case.median_us().map(number).unwrap_or_default(),
            interval.map(|(low, high)| format!("{} to {}", number(low), number(high))).unwrap_or_default(),
            case.share_of_floor_speed().map(|share| format!("{:.2}", 1.0 / share)).unwrap_or_default(),
            case.bandwidth_mb_s.as_ref().map(|rate| number(rate.median.value)).unwrap_or_default(),
            case.setup.describe(if case.setup.is_pingpong() { &pingpong_columns } else { &stencil_columns }),
        ]
    };
    shown.into_iter().map(row).collect()
}

/// The rows of `summary.csv`: each case with every column that defines it.
pub fn data(cases: &[Case]) -> impl Iterator<Item = Vec<String>> {
    let mut header: Vec<_> = Column::ALL.iter().map(|column| column.name().to_owned()).collect();
    header.extend(["verified", "runs", "failed_runs", "floor_us", "p99_us"].map(str::to_owned));
    for measure in ["time_us", "bandwidth_mb_s"] {
        header.extend(ESTIMATE_COLUMNS.map(|part| format!("{measure}_{part}")));
    }
    std::iter::once(header).chain(cases.iter().map(|case| {
        let mut row: Vec<_> = Column::ALL.iter().map(|&column| case.setup[column].to_owned()).collect();
        let verified = match case.verdict {
            Verdict::Pass => "pass",
            Verdict::Fail => "fail",
            Verdict::Unverified => "off",
        };
        row.extend([verified.into(), case.runs.to_string(), case.failed_runs.to_string()]);
        row.extend([case.floor_us, case.p99_us].map(number_cell));
        for sample in [&case.time_us, &case.bandwidth_mb_s] {
            row.extend(estimate_cells(sample.as_ref().map(|sample| sample.median)));
        }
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
    ];
    let sentences = findings.into_iter().filter(|(how_many, ..)| *how_many > 0);
    let sentences: Vec<_> =
        sentences.map(|(how_many, noun, what)| format!("{} {what}.", count(how_many, noun))).collect();
    if sentences.is_empty() { "There are no results yet.".into() } else { sentences.join(" ") }
}

/// Each machine and build that the cases ran on.
pub fn environments(cases: &[Case]) -> BTreeSet<String> {
    let columns = [Label, Host, Device, DeviceName, Driver, MpiLibrary, Version, Commit];
    // Cases are sorted by environment first.
    let runs_alike = cases.chunk_by(|a, b| columns.iter().all(|&column| a.setup[column] == b.setup[column]));
    runs_alike.map(|alike| alike[0].setup.describe(&columns)).filter(|text| !text.is_empty()).collect()
}
