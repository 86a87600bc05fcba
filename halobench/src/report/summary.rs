//! `summary.csv`, and what can be said of the results as a whole.

use std::collections::BTreeSet;

use super::baselines::Baselines;
use super::figure::{estimate_cells, estimate_columns, number_cell};
use super::warnings;
use crate::results::{Case, Column, Column::*, Detail, Results, Verdict};
use crate::stats::{MIN_REPETITIONS, median};
use crate::wording::count;

/// The columns of a case that stand before its measures. Scripts count on their places, so any other goes last.
const LEADING_COLUMNS: &str = "\
    label host device device_name driver mpi_library version commit hosts nic benchmark grid_w grid_h grid_d ranks \
    pes devices threads engine streams nonblocking stencil reuse transport mpi_device_pointers registration \
    registration_limit completions chares block_w block_h block_d bytes window map periodic sync exchange init \
    verify lag_us latency_us fault timeout_s traced placement warmup iters seed";

/// The first of those that go last.
const TRAILING_COLUMNS: [Column; 6] =
    [Runtime, LogSettings, GpuDirect, NicServiceLevel, NicTrafficClass, NicPkey];

/// The rows of `summary.csv`: each case with every column that defines it.
pub fn data(cases: &[Case], baselines: &Baselines) -> impl Iterator<Item = Vec<String>> {
    let (leading, mut trailing): (Vec<Column>, Vec<Column>) =
        Column::ALL.iter().partition(|column| LEADING_COLUMNS.split(' ').any(|name| name == column.name()));
    trailing.sort_by_key(|column| !TRAILING_COLUMNS.contains(column));
    let mut header: Vec<_> = leading.iter().map(|column| column.name().to_owned()).collect();
    header.extend(["verified", "runs", "failed_runs", "floor_us", "p99_us"].map(str::to_owned));
    header.extend(["time_us", "bandwidth_mb_s", "times_copy"].into_iter().flat_map(estimate_columns));
    header.extend(["launches", "warnings", "own_floor_us", "broken_check"].map(str::to_owned));
    header.extend(trailing.iter().map(|column| column.name().to_owned()));
    header.extend(Detail::COLUMNS.map(|(_, name)| name.to_owned()));
    header.extend(["times_plain_mpi", "halo_gb_s"].into_iter().flat_map(estimate_columns));
    std::iter::once(header).chain(cases.iter().map(move |case| {
        let mut row: Vec<_> = leading.iter().map(|&column| case.setup[column].to_owned()).collect();
        let verified = match case.verdict {
            Verdict::Pass => "pass",
            Verdict::Fail => "fail",
            Verdict::Unverified => "off",
        };
        row.extend([verified.into(), case.runs.to_string(), case.failed_runs.to_string()]);
        let own_floor_us = median(&mut case.copies_us.concat());
        // A case that shares no floor has only its own, and one without a time has none.
        let floor_us = case.time_us.and(case.floor_us).map(|floor| floor.median.value).or(own_floor_us);
        row.extend([floor_us, case.p99_us].map(number_cell));
        let [time, bandwidth] = [case.time_us, case.bandwidth_mb_s].map(|sample| Some(sample?.median));
        row.extend([time, bandwidth, case.times_copy()].into_iter().flat_map(estimate_cells));
        row.extend([case.launches.to_string(), warnings::names([case]).join("+")]);
        row.extend([number_cell(own_floor_us), u8::from(case.check_missed_a_fault()).to_string()]);
        row.extend(trailing.iter().map(|&column| case.setup[column].to_owned()));
        row.extend(Detail::COLUMNS.map(|(detail, _)| number_cell(case.details[detail])));
        row.extend([baselines.ratio(case), case.halo_gb_s()].into_iter().flat_map(estimate_cells));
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
        (
            cases(Case::check_missed_a_fault),
            "case",
            "PASSED with a halo corrupted on purpose, so the check is broken and no pass can be trusted",
        ),
        (results.failed_launches.len(), "launch", "did not finish"),
        (cases(|case| case.verdict == Verdict::Pass && !case.is_alarming()), "case", "passed verification"),
        (
            cases(|case| case.verdict == Verdict::Fail && !case.is_alarming()),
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
    match (sentences.is_empty(), results.parts.ranks.is_empty()) {
        (true, true) => "There are no results yet.".into(),
        (true, false) => "These are the rows of ranks. For the job's figures, add the file of --csv.".into(),
        (false, _) => sentences.join(" "),
    }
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
