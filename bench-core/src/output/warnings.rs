//! Reasons to distrust a measurement, each with advice.

use std::collections::BTreeSet;

use bench_schema::Warning;
use bench_schema::warning::{HIGHEST_TRUSTED_TAIL, SHORTEST_TRUSTED_US, WIDEST_TRUSTED_SPREAD};
use device_buffer::Fallback;
use halo_pattern::{Grid, Pattern};

use super::core_limit::CoreLimit;
use super::reports::{DeviceSetup, RankReport, RankSetup};
use crate::config::Settings;
use crate::config::flags::AXES;
use crate::{Balancer, Exchange};

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum MeasurementWarning {
    #[error("this is a debug build, so its times mean little; build with --release")]
    DebugBuild,
    #[error("the device is a simulator, so its times mean nothing; measure on a GPU")]
    SimulatedDevice,
    #[error("{0}")]
    Oversubscribed(String),
    #[error(
        "{ranks} ranks share a GPU on {host} without MPS, so they take turns and each exchange costs hundreds of \
         microseconds; run `nvidia-cuda-mps-control -d` first, or one rank for each GPU"
    )]
    TimeSliced { host: String, ranks: usize },
    #[error(
        "{ranks} ranks share a GPU on {host}, and each one's timers would count the others' kernels. So {consequences}; \
         run one rank for each GPU, with --pes for more schedulers"
    )]
    BusyTimeWithheld { host: String, ranks: usize, consequences: String },
    #[error("only {chares} of the {pes} PEs have a chare; use more chares, or fewer ranks or PEs")]
    IdlePes { chares: u32, pes: u32 },
    #[error("the timed iterations took only {:.2} ms, too short to trust; raise -i", .0 / 1e3)]
    TooShort(f64),
    #[error(
        "the slowest iterations took {0:.0} times the median; look for other load on the machine, or bind ranks to cores"
    )]
    LongTail(f64),
    #[error("the repetitions differ by {:.0}%; look for other load on the machine, or raise -i", .0 * 100.0)]
    Noisy(f64),
    #[error(
        "most cells no longer change, so a stale ghost may equal the right one and the field proves little; use --init noise, or fewer iterations"
    )]
    Converged,
    #[error("no halo crosses between the {ranks} ranks, so no transport is measured or checked; {remedy}")]
    NoHaloBetweenRanks { ranks: u32, remedy: String },
    #[error(
        "--latency delays only messages between ranks, and this run has none; run it under `mpirun -n 2`, with \
         neighbouring chares on both ranks"
    )]
    LatencyUnused,
    #[error(
        "the balancer evens the load between devices, and this run has only one; run it under `mpirun -n 2`"
    )]
    BalancerUnused,
    #[error(
        "the connection between {one} and {other} broke and was made again. Nothing was lost, but the times include \
         the pause; unless --fault link did it, check that link"
    )]
    Reconnected { one: String, other: String },
    #[error(
        "rank {rank} ({host}) took {multiple:.1} times as long as its peers for the same work, and they wait for it; \
         run with --reps 5 --per-rank-csv FILE, and then `halobench check FILE`"
    )]
    SlowRank { rank: usize, host: String, multiple: f64 },
    /// One whose cause has been printed already.
    #[error("{}", .0.meaning())]
    Told(Warning),
}

impl MeasurementWarning {
    /// What the `warnings` column calls it.
    pub fn kind(&self) -> Warning {
        match self {
            Self::DebugBuild => Warning::DebugBuild,
            Self::SimulatedDevice => Warning::SimulatedDevice,
            Self::Oversubscribed(_) => Warning::Oversubscribed,
            Self::TimeSliced { .. } => Warning::TimeSliced,
            Self::BusyTimeWithheld { .. } => Warning::BusyTimeWithheld,
            Self::IdlePes { .. } => Warning::IdlePes,
            Self::TooShort(_) => Warning::TooShort,
            Self::LongTail(_) => Warning::LongTail,
            Self::Noisy(_) => Warning::Noisy,
            Self::Converged => Warning::Converged,
            Self::NoHaloBetweenRanks { .. } => Warning::NoHaloBetweenRanks,
            Self::LatencyUnused => Warning::LatencyUnused,
            Self::BalancerUnused => Warning::BalancerUnused,
            Self::Reconnected { .. } => Warning::Reconnected,
            Self::SlowRank { .. } => Warning::SlowRank,
            Self::Told(warning) => *warning,
        }
    }
}

/// What the `warnings` column calls a fallback.
pub fn of_fallback(fallback: Fallback) -> Warning {
    if fallback == Fallback::FromGpuDirect { Warning::GpuDirectFallback } else { Warning::VerbsFallback }
}

/// The fallbacks that the job took as it started. It printed each one then, with the cause.
pub(crate) fn about_fallbacks(setups: &[RankSetup]) -> impl Iterator<Item = MeasurementWarning> {
    let of_paths = setups.iter().flat_map(|setup| &setup.fallbacks).map(|&fallback| of_fallback(fallback));
    let of_device = setups.iter().any(|setup| setup.has_driver_but_no_gpu).then_some(Warning::NoGpuVisible);
    BTreeSet::from_iter(of_paths.chain(of_device)).into_iter().map(MeasurementWarning::Told)
}

/// One for each pair of ranks whose connection was made again in a repetition.
pub(crate) fn about_connections(setups: &[RankSetup], reports: &[RankReport]) -> Vec<MeasurementWarning> {
    let pairs = reports.iter().enumerate().flat_map(|(rank, report)| {
        report.reconnected.iter().map(move |peer| (rank.min(peer.index()), rank.max(peer.index())))
    });
    let who = |rank: usize| format!("rank {rank} ({})", setups[rank].host);
    BTreeSet::from_iter(pairs)
        .into_iter()
        .map(|(a, b)| MeasurementWarning::Reconnected { one: who(a), other: who(b) })
        .collect()
}

/// For a job in which no halo crosses between ranks. One rank needs no warning, and nor does `-n`, which asks for that.
pub(crate) fn no_halo_between_ranks(
    Settings { problem, decomposition, .. }: &Settings,
) -> Option<MeasurementWarning> {
    let (ranks, size) = (decomposition.ranks, problem.grid().size());
    if ranks == 1 || problem.exchange == Exchange::None {
        return None;
    }
    let is_read = |&axis: &usize| problem.pattern.halo().depth[axis] != [0; 2] && size[axis] > 1;
    let names_counts = problem.has_counted_blocks || decomposition.asked_process_grid.is_some();
    let flags_to_cut = |axis: usize| {
        let (mut block, mut across) = (size, [1; 3]);
        (block[axis], across[axis]) = (size[axis].div_ceil(ranks), ranks.min(size[axis]));
        let periodic = problem.grid().periodic();
        let (grid, flags) = match names_counts {
            true => (
                Grid::even(size, across, periodic),
                format!("--process-grid {} and no --blocks, --block or -c", problem.show(across, ",")),
            ),
            false => (Grid::new(size, block, periodic), format!("--block {}", problem.show(block, ","))),
        };
        let fits = size[axis] >= ranks && Pattern::new(grid.ok()?, *problem.pattern.halo()).is_ok();
        fits.then(|| {
            format!("the rule reads along {}, so cut the grid along that, as with {flags}", AXES[axis])
        })
    };
    let mut read = Vec::from_iter((0..3).filter(is_read));
    read.sort_by_key(|&axis| size[axis]);
    let remedy = match read.is_empty() {
        true => "the rule reads no other cell of this grid, so run it on one rank".into(),
        false => read.into_iter().rev().find_map(flags_to_cut).unwrap_or(
            "cut the grid along an axis that the rule reads, which may take fewer ranks or a larger grid"
                .into(),
        ),
    };
    Some(MeasurementWarning::NoHaloBetweenRanks { ranks, remedy })
}

pub(crate) fn before_running(
    settings: &Settings,
    setups: &[RankSetup],
    core_limits: &[CoreLimit],
) -> Vec<MeasurementWarning> {
    let Settings { decomposition, execution, .. } = settings;
    let mut warnings = Vec::from_iter(cfg!(debug_assertions).then_some(MeasurementWarning::DebugBuild));
    let devices = || setups.iter().flat_map(|setup| setup.devices.iter().map(move |device| (setup, device)));
    warnings
        .extend(devices().any(|(_, device)| device.simulated).then_some(MeasurementWarning::SimulatedDevice));
    let (chares, pes) = (decomposition.chares(), decomposition.pes());
    warnings.extend((chares < pes).then_some(MeasurementWarning::IdlePes { chares, pes }));
    let stays_within_ranks = setups.iter().all(|setup| setup.paths.is_empty());
    // Where chares move, only the end of a repetition can tell.
    warnings.extend(
        no_halo_between_ranks(settings).filter(|_| stays_within_ranks && !settings.balancing.is_on()),
    );
    warnings.extend(
        (stays_within_ranks && !execution.endpoint.latency.is_zero())
            .then_some(MeasurementWarning::LatencyUnused),
    );

    let has_one_device = setups.iter().map(|setup| setup.devices.len()).sum::<usize>() == 1;
    let weighs_devices = matches!(settings.balancing.balancer, Balancer::Refine | Balancer::Greedy);
    warnings.extend((has_one_device && weighs_devices).then_some(MeasurementWarning::BalancerUnused));

    let busy = |setup: &RankSetup| if execution.on_gpu { decomposition.pes_per_rank } else { setup.threads };
    let complaint = |limit: &CoreLimit| {
        limit.complaint(limit.ranks.iter().map(|&rank| busy(&setups[rank]) as usize).sum())
    };
    warnings.extend(core_limits.iter().find_map(complaint).map(MeasurementWarning::Oversubscribed));

    let mut gpus: Vec<_> = devices().filter(|(_, device)| device.ordinal.is_some()).collect();
    gpus.sort_by_key(|(_, device)| &device.identity);
    // The host of a shared GPU, and its ranks.
    let shared = |gpus: &[(&RankSetup, &DeviceSetup)]| {
        let users = gpus.chunk_by(|(_, a), (_, b)| a.identity == b.identity).find(|users| users.len() > 1)?;
        Some((users[0].0.host.clone(), users.len()))
    };
    let withheld = shared(&gpus).zip(without_busy_times(settings));
    gpus.retain(|(_, device)| !device.under_mps);
    warnings.extend(shared(&gpus).map(|(host, ranks)| MeasurementWarning::TimeSliced { host, ranks }));
    warnings.extend(withheld.map(|((host, ranks), consequences)| MeasurementWarning::BusyTimeWithheld {
        host,
        ranks,
        consequences,
    }));
    warnings
}

/// What a run loses if no device's busy time can be measured; `None` if it needs none.
fn without_busy_times(Settings { balancing, output, .. }: &Settings) -> Option<String> {
    let of_balancer = match balancing.balancer {
        Balancer::None => None,
        Balancer::Refine => Some("no load is measured and refine moves nothing"),
        Balancer::Greedy => Some("no load is measured and greedy only gives each GPU as many cells"),
        Balancer::Rotate => Some("no load is measured"),
    };
    let losses =
        Vec::from_iter(output.profile.then_some("--profile gives no times").into_iter().chain(of_balancer));
    (!losses.is_empty()).then(|| losses.join(", and "))
}

/// From the least and the most time per iteration of any repetition, and the largest ratio of p99 to p50.
pub(crate) fn about_times(iterations: u32, [least, most]: [f64; 2], tail: f64) -> Option<MeasurementWarning> {
    let (shortest, spread) = (least * f64::from(iterations), most / least - 1.0);
    match () {
        () if shortest < SHORTEST_TRUSTED_US => Some(MeasurementWarning::TooShort(shortest)),
        () if 1.0 + spread > WIDEST_TRUSTED_SPREAD => Some(MeasurementWarning::Noisy(spread)),
        () => (tail > HIGHEST_TRUSTED_TAIL).then_some(MeasurementWarning::LongTail(tail)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_warned_of_only_when_short_or_uneven() {
        assert_eq!(about_times(100, [100.0, 104.0], 1.2), None);
        assert_eq!(about_times(10, [100.0; 2], 1.2), Some(MeasurementWarning::TooShort(1000.0)));
        assert_eq!(about_times(100, [100.0, 150.0], 1.2), Some(MeasurementWarning::Noisy(0.5)));
        assert_eq!(about_times(100, [100.0; 2], 8.0), Some(MeasurementWarning::LongTail(8.0)));
    }
}
