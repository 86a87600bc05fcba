//! The columns that only `--per-rank-csv` has. As in `row.rs`, a new one goes at the end.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Serialize;

use super::csv_appender::{rounded, text_cell};
use super::reports::{RankReport, RankSetup};
use super::row::Configuration;
use crate::config::Settings;
use crate::config::flags::word;

/// The first columns. `run_id` and `rep` join them to the job's row.
#[derive(Default, Serialize)]
pub(super) struct RankColumns {
    schema: u32,
    run_id: String,
    rep: u32,
    rank: usize,
    host: String,
    gpu: String,
    device_name: String,
    chares: u64,
}

impl RankColumns {
    pub fn new(run_id: &str, rep: u32, rank: usize, setup: &RankSetup, report: &RankReport) -> Self {
        let gpus: Vec<_> =
            setup.devices.iter().filter_map(|device| Some(device.ordinal?.to_string())).collect();
        Self {
            schema: 1,
            run_id: run_id.to_owned(),
            rep,
            rank,
            host: text_cell(&setup.host),
            gpu: gpus.join(" "),
            device_name: setup.devices.first().map(|device| device.name.clone()).unwrap_or_default(),
            chares: report.pes.iter().map(|pe| pe.chares).sum(),
        }
    }
}

/// The last but one: what `halobench check` needs to compare a rank with its like.
#[derive(Default, Serialize)]
pub(super) struct RankAdditions {
    solo_ns_per_cell: Option<f64>,
    cells: u64,
    threads: Option<u32>,
    gpu_uuid: String,
    nic: Option<String>,
    transport: String,
}

impl RankAdditions {
    pub fn new(settings: &Settings, setup: &RankSetup, report: &RankReport) -> Self {
        let paths: Vec<_> = setup.paths.iter().map(ToString::to_string).collect();
        let gpus = setup.devices.iter().filter(|device| device.ordinal.is_some());
        Self {
            gpu_uuid: Vec::from_iter(gpus.map(|gpu| &gpu.identity[..])).join(" "),
            solo_ns_per_cell: report
                .pes
                .iter()
                .filter_map(|pe| pe.solo_ns_per_cell)
                .reduce(f64::max)
                .map(rounded),
            cells: report.pes.iter().map(|pe| pe.home_cells).sum(),
            threads: (!settings.execution.on_gpu).then_some(setup.threads),
            nic: setup.nic.clone(),
            transport: if paths.is_empty() { "none".into() } else { paths.join("+") },
        }
    }
}

/// The last columns, which are the job's, so that the file can be judged by itself.
#[derive(Default, Serialize)]
pub(super) struct JobColumns {
    case_id: String,
    label: String,
    iters: u32,
    imbalance: u32,
    balancer: String,
    warnings: String,
}

impl JobColumns {
    pub fn new(benchmark: &str, settings: &Settings, columns: &Configuration, warnings: &str) -> Self {
        let Settings { problem, execution, balancing, output, .. } = settings;
        // Launches of one build and command line are one case, wherever they ran.
        let mut case = DefaultHasher::new();
        let how = (columns.anywhere(), execution.bundles, output.profile);
        format!("{benchmark} {problem:?} {balancing:?} {how:?}").hash(&mut case);
        Self {
            // The letter keeps a spreadsheet from reading it as a number.
            case_id: format!("k{:012x}", case.finish() >> 16),
            label: text_cell(output.label.as_deref().unwrap_or_default()),
            iters: problem.iterations,
            imbalance: balancing.imbalance,
            balancer: word(&balancing.balancer),
            warnings: warnings.to_owned(),
        }
    }
}
