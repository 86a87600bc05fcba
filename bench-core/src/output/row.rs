//! The columns of the CSV. Users' scripts read them by name, so never rename one.
//!
//! A new column goes at the end of its row, after all that a release has written; `CsvAppender` relies on that.

use std::collections::BTreeSet;

use device_buffer::Stats;
use serde::Serialize;

use super::csv_appender::{rounded, text_cell};
use super::reports::{PeReport, RankReport, RankSetup};
use super::warnings::MeasurementWarning;
use crate::config::Settings;
use crate::config::flags::word;
use crate::runtime::balance::history::LoadHistory;
use crate::runtime::engines;
use crate::verify::Verdict;

/// A cell that lists ranks holds no more than this.
const MOST_LISTED: usize = 64;

#[derive(Clone, Debug, Serialize)]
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
    pub fn new(settings: &Settings, setups: &[RankSetup]) -> Self {
        let Settings { problem, decomposition, execution, checks, output, .. } = settings;
        let streams = engines::streams_per_chare(execution);
        let paths: BTreeSet<_> = setups.iter().flat_map(|setup| &setup.paths).collect();
        let paths: Vec<_> = paths.iter().map(ToString::to_string).collect();
        let ([grid_w, grid_h, grid_d], [block_w, block_h, block_d]) =
            (problem.grid().size(), problem.grid().block());
        Self {
            ranks: decomposition.ranks,
            pes: decomposition.pes(),
            devices: setups
                .iter()
                .flat_map(|setup| &setup.devices)
                .map(|device| &device.identity)
                .collect::<BTreeSet<_>>()
                .len(),
            threads: (!execution.on_gpu).then_some(execution.threads),
            engine: word(&execution.engine),
            streams,
            nonblocking: streams.map(|_| execution.nonblocking.into()),
            reuse: execution.reuse_word(),
            transport: if paths.is_empty() { "none".into() } else { paths.join("+") },
            nic: setups.iter().find_map(|setup| setup.nic.clone()),
            mpi_device_pointers: execution.network.mpi_device_pointers,
            registration: execution.registration_word(),
            registration_limit: execution.endpoint.registration_limit,
            stencil: text_cell(&problem.rule.traced.name),
            grid_w,
            grid_h,
            grid_d,
            block_w,
            block_h,
            block_d,
            chares: decomposition.chares(),
            map: word(&decomposition.map),
            periodic: problem.grid().periodic()[0].into(),
            sync: execution.synchronous.into(),
            exchange: word(&problem.exchange),
            init: word(&problem.init),
            verify: word(&checks.verify),
            lag_us: checks.lag.delay.as_nanos() as f64 / 1e3,
            latency_us: execution.endpoint.latency.as_nanos() as f64 / 1e3,
            fault: checks.fault.map(|fault| fault.to_string()),
            timeout_s: execution.endpoint.timeout.as_secs_f64(),
            traced: output.trace.is_some().into(),
            placement: output.placement.into(),
            warmup: problem.warmup,
            iters: problem.iterations,
            seed: problem.seed,
            rep: 0,
        }
    }

    /// Without what differs between two launches of one command line on like hardware.
    pub fn anywhere(&self) -> Self {
        Self { nic: None, rep: 0, ..self.clone() }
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
    pub fn new(Settings { problem, execution, checks, .. }: &Settings, ranks: &[RankReport]) -> Self {
        let pes = || ranks.iter().flat_map(|rank| &rank.pes);
        let slowest = |time: fn(&PeReport) -> Option<f64>| pes().filter_map(time).reduce(f64::max);
        let per_iteration =
            |time| slowest(time).map(|seconds| rounded(seconds * 1e6 / f64::from(problem.iterations)));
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
                total(|pe| pe.chares) * u64::from(problem.iterations),
            ),
            verified: verdict.word(checks.verify),
            messages_checked: verdict.counted.messages_checked,
            bad_messages: checks.verify.messages().then_some(verdict.bad_messages),
            bad_cells: checks.verify.field().then_some(verdict.bad_cells),
            digest: format!("{:#018x}", verdict.digest),
            offrank_fraction: ratio(total(|pe| pe.off_rank_messages) as f64, total(|pe| pe.messages)),
            bytes_local: within_pes + counted(|stats| stats.bytes_local),
            bytes_ipc: counted(|stats| stats.bytes_ipc),
            bytes_mpi: counted(|stats| stats.bytes_mpi) + total(|pe| pe.mpi_bytes),
            bytes_verbs: counted(|stats| stats.bytes_verbs),
            bytes_staged: counted(|stats| stats.bytes_staged)
                + total(|pe| pe.staged_bytes)
                + if execution.is_staged() { within_pes } else { 0 },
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

/// The job's row goes on with these.
#[derive(Serialize)]
pub(super) struct Additions {
    pub warnings: String,
    coalesce: &'static str,
    profile: u8,
    radius: u32,
    corners: u8,
    fields: u32,
    precision: String,
    exchange_only: u8,
    halo_bytes: u128,
    exchange_every: u32,
    imbalance: u32,
    balancer: String,
    balance_every: u32,
    load_ratio_before: Option<f64>,
    load_ratio_after: Option<f64>,
    rank_loads: Option<String>,
    duration: Option<f64>,
    slow_ranks: String,
}

impl Additions {
    pub fn new<'a>(
        settings: &Settings,
        ranks: &[RankReport],
        warnings: impl IntoIterator<Item = &'a MeasurementWarning> + Clone,
    ) -> Self {
        let names: BTreeSet<_> = warnings.clone().into_iter().map(MeasurementWarning::name).collect();
        let slow_ranks = warnings.into_iter().filter_map(|warning| match warning {
            MeasurementWarning::SlowRank { rank, .. } => Some(rank.to_string()),
            _ => None,
        });
        let rule = &settings.problem.rule;
        let history = ranks.first().and_then(|rank| Some(&rank.balancing.as_ref()?.history));
        let load_ratio = |epoch: usize| Some(rounded(history?.ratios?[epoch]));
        Self {
            warnings: Vec::from_iter(names).join("+"),
            coalesce: if settings.execution.bundles { "on" } else { "off" },
            profile: settings.output.profile.into(),
            radius: rule.radius(),
            corners: rule.traced.reads_diagonals().into(),
            fields: rule.fields,
            precision: word(&rule.precision),
            exchange_only: rule.exchange_only.into(),
            halo_bytes: settings.problem.halo_bytes(),
            exchange_every: settings.problem.rounds().every(),
            imbalance: settings.balancing.imbalance,
            balancer: word(&settings.balancing.balancer),
            balance_every: settings.balancing.every,
            load_ratio_before: load_ratio(0),
            load_ratio_after: load_ratio(1),
            rank_loads: history.map(LoadHistory::text),
            duration: settings.execution.repetitions.duration_s(),
            slow_ranks: Vec::from_iter(slow_ranks.take(MOST_LISTED)).join(" "),
        }
    }
}

/// The last columns of the job's row. Each rank's has them too.
#[derive(Serialize)]
pub(super) struct MeasuredAdditions {
    transfers: u64,
    busy_update_us: Option<f64>,
    busy_copy_us: Option<f64>,
    idle_us: Option<f64>,
    migrations: u64,
    migration_us: f64,
    bad_routes: String,
}

impl MeasuredAdditions {
    pub fn new(Settings { problem, .. }: &Settings, ranks: &[RankReport]) -> Self {
        let pes = || ranks.iter().flat_map(|rank| &rank.pes);
        let per_iteration = |seconds: f64| rounded(seconds * 1e6 / f64::from(problem.iterations));
        // The mean over the devices. The rest of the slowest PE's time is idle.
        let busy = |kind: usize| {
            let sum: Option<f64> = pes().map(|pe| Some(pe.device_busy_s?[kind])).sum();
            sum.map(|sum| per_iteration(sum / pes().count() as f64))
        };
        let whole = per_iteration(pes().map(|pe| pe.elapsed_s).fold(0.0, f64::max));
        let findings = pes().flat_map(|pe| &pe.verdict.findings);
        let routes: BTreeSet<_> = findings.map(|found| (found.sender.rank, found.reader.rank)).collect();
        let routes = routes.iter().take(MOST_LISTED).map(|(sender, reader)| format!("{sender}>{reader}"));
        Self {
            bad_routes: Vec::from_iter(routes).join(" "),
            transfers: pes().map(|pe| pe.transfers).sum(),
            migrations: ranks
                .iter()
                .flat_map(|rank| &rank.balancing)
                .map(|balancing| balancing.departures)
                .sum(),
            migration_us: rounded(1e6 * pes().map(|pe| pe.balancing_s).fold(0.0, f64::max)),
            busy_update_us: busy(0),
            busy_copy_us: busy(1),
            idle_us: busy(0).zip(busy(1)).map(|(update, copy)| rounded((whole - update - copy).max(0.0))),
        }
    }

    /// The lines that tell of these on the console.
    pub fn lines(&self, job: &Additions) -> impl Iterator<Item = String> + use<> {
        let profile = self.busy_update_us.zip(self.busy_copy_us).zip(self.idle_us).map(|((update, copy), idle)| {
            format!("Device time per iteration: {update:.3} us in updates, {copy:.3} us in copies, {idle:.3} us idle")
        });
        let balancing = job.load_ratio_before.zip(job.load_ratio_after).map(|(before, after)| {
            format!(
                "Balancing: {} moves; {:.3} us of the timed iterations; the busiest device had {before:.2} x the mean load at first, and {after:.2} x at the end",
                self.migrations, self.migration_us
            )
        });
        profile.into_iter().chain(balancing)
    }
}
