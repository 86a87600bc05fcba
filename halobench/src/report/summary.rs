//! `summary.csv`, and what can be said of the results as a whole.

use std::collections::BTreeSet;

use bench_schema::Warning;

use super::figure::{estimate_cells, estimate_columns, number_cell};
use super::topics::Findings;
use super::warnings;
use crate::results::{Case, Column, Column::*, DETAILS, Results, Verdict};
use crate::stats::{MIN_REPETITIONS, median};
use crate::wording::count;

/// The released columns, whose places scripts count on. Any other follows them.
const RELEASED_ORDER: &str = "\
    label host device device_name driver mpi_library version commit hosts nic benchmark grid_w grid_h grid_d ranks \
    pes devices threads engine streams nonblocking stencil reuse transport mpi_device_pointers registration \
    registration_limit completions chares block_w block_h block_d bytes window map periodic sync exchange init \
    verify lag_us latency_us fault timeout_s traced placement warmup iters seed verified runs failed_runs floor_us \
    p99_us time_us_median time_us_low time_us_high bandwidth_mb_s_median bandwidth_mb_s_low bandwidth_mb_s_high \
    times_copy_median times_copy_low times_copy_high launches warnings own_floor_us broken_check log_runtime \
    log_settings gpudirect nic_service_level nic_traffic_class nic_pkey radius corners fields precision \
    exchange_only exchange_every coalesce pairs one_at_a_time imbalance balancer balance_every profile transfers \
    busy_update_us busy_copy_us idle_us halo_bytes migrations migration_us load_ratio_before load_ratio_after \
    times_plain_mpi_median times_plain_mpi_low times_plain_mpi_high halo_gb_s_median halo_gb_s_low halo_gb_s_high";

/// The rows of `summary.csv`: each case with every column that defines it.
pub fn data(cases: &[Case], findings: &Findings) -> impl Iterator<Item = Vec<String>> {
    let mut names: Vec<_> =
        Column::OF_CASE.iter().chain(&DETAILS).map(|column| column.name().to_owned()).collect();
    names.extend(
        ["verified", "runs", "failed_runs", "launches", "warnings", "broken_check"].map(str::to_owned),
    );
    names.extend(["floor_us", "own_floor_us", "p99_us"].map(str::to_owned));
    let estimated = ["time_us", "bandwidth_mb_s", "times_copy", "times_plain_mpi", "halo_gb_s"];
    names.extend(estimated.into_iter().flat_map(estimate_columns));
    names.extend([MessagesChecked, BadMessages].map(|column| column.name().to_owned()));
    names.extend(["bad_percent", "wrong_time_us", "times_unguarded"].into_iter().flat_map(estimate_columns));
    let mut order = Vec::from_iter(0..names.len());
    order.sort_by_cached_key(|&at| RELEASED_ORDER.split(' ').take_while(|name| *name != names[at]).count());

    let cells = move |case: &Case| {
        let mut row: Vec<_> = Column::OF_CASE.iter().map(|&column| case.setup[column].to_owned()).collect();
        row.extend(case.details.0.map(number_cell));
        row.push(case.verdict.word().into());
        row.extend([case.runs, case.failed_runs, case.launches].map(|count| count.to_string()));
        row.extend([warnings::names([case]).join("+"), u8::from(case.check_missed_a_fault()).to_string()]);
        let own_floor_us = median(&mut case.copies_us.concat());
        // A case that shares no floor has only its own, and one without a time has none.
        let floor_us = case.time_us.and(case.floor_us).map(|floor| floor.median.value).or(own_floor_us);
        row.extend([floor_us, own_floor_us, case.p99_us].map(number_cell));
        let [time, bandwidth] = [case.time_us, case.bandwidth_mb_s].map(|sample| Some(sample?.median));
        let estimates =
            [time, bandwidth, case.times_copy(), findings.baselines.ratio(case), case.halo_gb_s()];
        row.extend(estimates.into_iter().flat_map(estimate_cells));
        row.extend([case.messages.map(|it| it.checked), case.messages.map(|it| it.bad)].map(number_cell));
        let of_race = [case.bad_percent, case.wrong_time_us(), findings.fix_costs.get(&case.setup).copied()];
        row.extend(of_race.into_iter().flat_map(estimate_cells));
        row
    };
    let rows = std::iter::once(names).chain(cases.iter().map(cells));
    rows.map(move |mut row| order.iter().map(|&at| std::mem::take(&mut row[at])).collect())
}

/// Whether the results can be trusted, in a few sentences.
pub fn verdict(results: &Results) -> String {
    let cases = |test: fn(&Case) -> bool| results.cases.iter().filter(|case| test(case)).count();
    let too_few = |case: &Case| {
        case.time_us.is_some() && case.runs < MIN_REPETITIONS && !case.setup.has_injected_fault()
    };
    let findings = [
        (cases(Case::failed_although_safe), "case", "FAILED verification in a mode that should be safe"),
        (cases(Case::failed_with_safety_unknown), "case", "FAILED verification in a mode that may be unsafe"),
        (
            cases(Case::check_missed_a_fault),
            "case",
            "PASSED with a halo corrupted on purpose, so the check is broken and no pass can be trusted",
        ),
        (results.failed_launches.len(), "launch", "did not finish"),
        (results.retried_launches.len(), "launch", "failed at first and ran again"),
        (cases(|case| case.verdict == Verdict::Pass && !case.is_alarming()), "case", "passed verification"),
        (
            cases(|case| case.verdict == Verdict::Fail && !case.is_alarming()),
            "case",
            "failed it as expected, being unsafe or corrupted on purpose",
        ),
        (
            cases(|case| case.verdict == Verdict::Inconclusive && !case.is_alarming()),
            "case",
            "proved nothing, since cells were not finite or an injected fault was not found",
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

/// The command and the cause of each launch that did not finish, even if it has run again since.
pub fn failures(results: &Results) -> impl Iterator<Item = (&str, String)> {
    let standing = results.failed_launches.iter().map(|failed| (&failed.command[..], failed.detail.clone()));
    let retried = results.retried_launches.iter();
    standing.chain(retried.map(|failed| (&failed.command[..], format!("{}; it ran again", failed.detail))))
}

/// Each warning that any case has: its name and how many have it, and what it means.
pub fn warnings(cases: &[Case]) -> Vec<(String, &'static str)> {
    const MAX_LISTED: usize = 30;
    let describe = |name: &str| {
        let having = Vec::from_iter(cases.iter().filter(|case| case.warnings.contains(name)));
        let is_meant =
            name == Warning::SlowRank.name() && having.iter().all(|case| case.setup.has_slow_rank());
        let meaning =
            if is_meant { "A rank was slowed on purpose, by --fault slow." } else { warnings::meaning(name) };
        (format!("{name}, in {}", count(having.len(), "case")), meaning)
    };
    warnings::names(cases).into_iter().take(MAX_LISTED).map(describe).collect()
}

/// Each machine and build that the cases ran on.
pub fn environments(cases: &[Case]) -> BTreeSet<String> {
    let columns = [Host, Device, DeviceName, Driver, MpiLibrary, Version, Commit];
    // Cases are sorted by environment first.
    let runs_alike = cases.chunk_by(|a, b| columns.iter().all(|&column| a.setup[column] == b.setup[column]));
    runs_alike.map(|alike| alike[0].setup.describe(&columns)).filter(|text| !text.is_empty()).collect()
}
