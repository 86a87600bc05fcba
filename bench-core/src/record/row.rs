//! The columns of the CSV. Users' scripts read them by name, so never rename one.
//!
//! A new column goes at the end of its row, in [`Additions`]; `Sheet` relies on that.

use std::collections::BTreeSet;

use device_buffer::Stats;
use serde::Serialize;

use super::doubts::Doubt;
use super::{PeReport, RankReport, RankSetup};
use crate::harness::rounded;
use crate::options::{EngineKind, word};
use crate::plan::Plan;
use crate::verify::Verdict;

#[derive(Clone, Serialize)]
pub(super) struct Configuration {
    pub ranks: u32,
    pub pes: u32,
    pub devices: usize,
    pub threads: Option<u32>,
    pub engine: String,
    streams: Option<u8>,
    nonblocking: Option<u8>,
    pub reuse: String,
    pub transport: String,
    nic: Option<String>,
    mpi_device_pointers: &'static str,
    pub registration: String,
    registration_limit: Option<usize>,
    stencil: String,
    grid_w: u32,
    grid_h: u32,
    grid_d: u32,
    block_w: u32,
    block_h: u32,
    block_d: u32,
    pub chares: u32,
    map: String,
    periodic: u8,
    sync: u8,
    exchange: String,
    init: String,
    verify: String,
    lag_us: f64,
    latency_us: f64,
    fault: Option<String>,
    timeout_s: f64,
    traced: u8,
    placement: u8,
    warmup: u32,
    iters: u32,
    seed: u64,
    pub rep: u32,
}

impl Configuration {
    pub fn new(plan: &Plan, setups: &[RankSetup]) -> Self {
        let (options, per_chare) = (&plan.options, plan.engine == EngineKind::PerChare);
        let paths: BTreeSet<_> = setups.iter().flat_map(|setup| &setup.paths).collect();
        let paths: Vec<_> = paths.iter().map(ToString::to_string).collect();
        let ([grid_w, grid_h, grid_d], [block_w, block_h, block_d]) = (plan.grid.size, plan.grid.block);
        Self {
            ranks: plan.placement.ranks,
            pes: plan.placement.pes(),
            devices: setups
                .iter()
                .flat_map(|setup| &setup.devices)
                .map(|device| &device.identity)
                .collect::<BTreeSet<_>>()
                .len(),
            threads: (!plan.on_gpu).then_some(plan.threads),
            engine: word(&plan.engine),
            streams: per_chare.then_some(if plan.one_stream { 1 } else { 2 }),
            nonblocking: per_chare.then_some(plan.nonblocking.into()),
            reuse: plan.reuse_word(),
            transport: if paths.is_empty() { "none".into() } else { paths.join("+") },
            nic: setups.iter().find_map(|setup| setup.nic.clone()),
            mpi_device_pointers: options.network.cells().mpi_device_pointers,
            registration: word(&plan.registration),
            registration_limit: options.registration_limit,
            stencil: crate::harness::text_cell(&plan.stencil.name()),
            grid_w,
            grid_h,
            grid_d,
            block_w,
            block_h,
            block_d,
            chares: plan.grid.chares(),
            map: word(&options.map),
            periodic: options.periodic.into(),
            sync: plan.synchronous.into(),
            exchange: word(&plan.exchange),
            init: word(&plan.init),
            verify: word(&plan.verify),
            lag_us: plan.lag.as_nanos() as f64 / 1e3,
            latency_us: plan.endpoint.latency.as_nanos() as f64 / 1e3,
            fault: options.fault.map(|fault| fault.to_string()),
            timeout_s: plan.endpoint.timeout.as_secs_f64(),
            traced: options.trace.is_some().into(),
            placement: options.placement.into(),
            warmup: plan.warmup,
            iters: plan.iterations,
            seed: plan.seed,
            rep: 0,
        }
    }
}

/// The same for the whole job and for one rank. A time is the slowest PE's, and a count is the sum.
#[derive(Serialize)]
pub(super) struct Measured {
    pub avg_iter_us: f64,
    pub p50_iter_us: Option<f64>,
    pub p99_iter_us: Option<f64>,
    pub update_us: Option<f64>,
    pub comm_us: Option<f64>,
    wait_us: f64,
    verify_s: f64,
    pub floor_us: f64,
    sched_ns_per_chare_iter: Option<f64>,
    pub verified: &'static str,
    messages_checked: u64,
    bad_messages: Option<u64>,
    bad_cells: Option<u64>,
    digest: String,
    offrank_fraction: Option<f64>,
    bytes_local: u64,
    bytes_ipc: u64,
    bytes_mpi: u64,
    bytes_verbs: u64,
    bytes_staged: u64,
    launches: u64,
    gate_waits: Option<u64>,
    max_skew: Option<u32>,
    acks_piggybacked: u64,
    acks_standalone: u64,
    registrations_total: u64,
    registrations_peak: u64,
    registrations_live: u64,
    reconnects: u64,
    cells_compared: u64,
}

impl Measured {
    pub fn new(plan: &Plan, ranks: &[RankReport]) -> Self {
        let pes = || ranks.iter().flat_map(|rank| &rank.pes);
        let slowest = |time: fn(&PeReport) -> Option<f64>| pes().filter_map(time).reduce(f64::max);
        let per_iteration =
            |time| slowest(time).map(|seconds| rounded(seconds * 1e6 / f64::from(plan.iterations)));
        let total = |count: fn(&PeReport) -> u64| pes().map(count).sum::<u64>();
        let counted = |count: fn(&Stats) -> u64| ranks.iter().map(|rank| count(&rank.stats)).sum::<u64>();
        let ratio = |part: f64, whole: u64| (whole > 0).then(|| rounded(part / whole as f64));
        // A sample lasts as long as its slowest PE, and the floor is the best sample.
        let floor_samples = pes()
            .map(|pe| pe.floor_us.clone())
            .reduce(|a, b| a.iter().zip(b).map(|(a, b)| a.max(b)).collect());
        let verdict = Verdict::sum(pes().map(|pe| &pe.verdict));
        let within_pes = 8 * verdict.counted.local_words;
        Self {
            avg_iter_us: per_iteration(|pe| Some(pe.elapsed_s)).unwrap_or_default(),
            p50_iter_us: slowest(|pe| Some(pe.iteration_us?[0])).map(rounded),
            p99_iter_us: slowest(|pe| Some(pe.iteration_us?[1])).map(rounded),
            comm_us: per_iteration(|pe| Some(pe.phases_s?[0])),
            update_us: per_iteration(|pe| Some(pe.phases_s?[1])),
            wait_us: per_iteration(|pe| Some(pe.waiting_s)).unwrap_or_default(),
            verify_s: slowest(|pe| Some(pe.verify_s)).map_or(0.0, rounded),
            floor_us: floor_samples.into_iter().flatten().reduce(f64::min).map_or(0.0, rounded),
            sched_ns_per_chare_iter: ratio(
                pes().map(|pe| pe.busy_s * 1e9).sum(),
                total(|pe| pe.chares) * u64::from(plan.iterations),
            ),
            verified: verdict.word(plan),
            messages_checked: verdict.counted.messages_checked,
            bad_messages: plan.verify.messages().then_some(verdict.bad_messages),
            bad_cells: plan.verify.field().then_some(verdict.bad_cells),
            digest: format!("{:#018x}", verdict.digest),
            offrank_fraction: ratio(total(|pe| pe.off_rank_messages) as f64, total(|pe| pe.messages)),
            bytes_local: within_pes + counted(|stats| stats.bytes_local),
            bytes_ipc: counted(|stats| stats.bytes_ipc),
            bytes_mpi: counted(|stats| stats.bytes_mpi),
            bytes_verbs: counted(|stats| stats.bytes_verbs),
            bytes_staged: counted(|stats| stats.bytes_staged) + if plan.is_staged() { within_pes } else { 0 },
            launches: total(|pe| pe.launches),
            gate_waits: pes().map(|pe| pe.gate_waits).sum(),
            max_skew: pes().filter_map(|pe| pe.max_skew).max(),
            acks_piggybacked: counted(|stats| stats.acks_piggybacked),
            acks_standalone: counted(|stats| stats.acks_standalone),
            registrations_total: counted(|stats| stats.registrations_total),
            registrations_peak: ranks.iter().map(|rank| rank.stats.registrations_peak).max().unwrap_or(0),
            registrations_live: counted(|stats| stats.registrations_live),
            reconnects: counted(|stats| stats.reconnects),
            cells_compared: verdict.counted.cells_compared,
        }
    }
}

/// The last columns of the job's row.
#[derive(Serialize)]
pub(super) struct Additions {
    warnings: String,
}

impl Additions {
    pub fn new<'a>(warnings: impl IntoIterator<Item = &'a Doubt>) -> Self {
        let names: BTreeSet<_> = warnings.into_iter().map(Doubt::name).collect();
        Self { warnings: Vec::from_iter(names).join("+") }
    }
}

/// The first columns of `--per-rank-csv`. `run_id` and `rep` join it to the job's row.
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
            host: setup.host.clone(),
            gpu: gpus.join(" "),
            device_name: setup.devices.first().map(|device| device.name.clone()).unwrap_or_default(),
            chares: report.pes.iter().map(|pe| pe.chares).sum(),
        }
    }
}
