//! Rows, and the cases that they add up to.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use bench_schema::Warning;
use bench_schema::warning::{HIGHEST_TRUSTED_TAIL, SHORTEST_TRUSTED_US, WIDEST_TRUSTED_SPREAD};

use super::detail::Details;
use super::rank_loads::RankLoads;
use super::{Column, Column::*, Setup, group_by};
use crate::stats::{self, Estimate, Sample, Timing, Turn};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Verdict {
    Pass,
    Fail,
    /// Nothing was found wrong, but the checks proved nothing.
    Inconclusive,
    #[default]
    Unverified,
}

impl Verdict {
    /// As the `verified` column has it.
    pub fn word(self) -> &'static str {
        ["pass", "fail", "inconclusive", "off"][self as usize]
    }
}

/// How many messages were checked, and how many of those were wrong.
#[derive(Clone, Copy, Debug)]
pub struct Messages {
    pub checked: f64,
    pub bad: f64,
}

impl Messages {
    pub fn sum(counts: impl Iterator<Item = Self>) -> Option<Self> {
        counts.reduce(|a, b| Self { checked: a.checked + b.checked, bad: a.bad + b.bad })
    }

    fn bad_percent(self) -> Option<f64> {
        (self.checked > 0.0).then(|| 100.0 * self.bad / self.checked)
    }
}

/// What one repetition measured.
#[derive(Debug, Default)]
pub struct Run {
    /// The launch and repetition, to notice a row that was given twice. Empty if unknown.
    pub identity: String,
    /// Its launch's, in a sweep.
    pub turn: Option<Turn>,
    pub verdict: Verdict,
    pub messages: Option<Messages>,
    /// Per iteration, or for `pingpong` the median latency.
    pub time_us: Option<f64>,
    pub p50_us: Option<f64>,
    pub offrank_fraction: Option<f64>,
    pub p99_us: Option<f64>,
    pub floor_us: Option<f64>,
    pub bandwidth_mb_s: Option<f64>,
    pub bytes_mpi: Option<f64>,
    /// Whether its row has a `coalesce`, which those of the first release lack.
    pub records_bundling: bool,
    pub details: Details,
    pub rank_loads: Option<RankLoads>,
    /// The ranks that sent and read each bad message, and those that the benchmark warned were slow.
    pub bad_routes: Vec<[u32; 2]>,
    pub slow_ranks: Vec<u32>,
    /// The names of the measurement warnings that the benchmark raised.
    pub warnings: Vec<String>,
}

impl Run {
    /// Its `run_id`, if it has one.
    fn launch(&self) -> Option<&str> {
        self.identity.rsplit_once(' ').map(|(launch, _)| launch)
    }
}

/// All repetitions of one setup.
#[derive(Debug)]
pub struct Case {
    pub setup: Setup,
    pub runs: usize,
    /// How many times the benchmark was started for those runs.
    pub launches: usize,
    /// The `run_id` of each that has one.
    pub run_ids: Vec<String>,
    /// The hashes, in order, of each run's `run_id` and time, where it has a `run_id`.
    run_hashes: Vec<u64>,
    /// A hash of all its times, whatever their order.
    times_hash: u64,
    /// Whether it was run by a release that had no bundles. Its command line may now ask for them.
    pub predates_bundles: bool,
    pub failed_runs: usize,
    pub verdict: Verdict,
    /// `None` if any run failed verification or was inconclusive: a case that may be wrong has no timing.
    pub time_us: Option<Sample>,
    /// The same times with their turns. A case that lost its race has them too, to show what the fix costs.
    pub timing: Option<Timing>,
    /// Summed over the repetitions.
    pub messages: Option<Messages>,
    /// The share of a launch's messages that were wrong.
    pub bad_percent: Option<Estimate>,
    pub bandwidth_mb_s: Option<Sample>,
    pub p99_us: Option<f64>,
    /// The times that each launch measured for one copy of the grid.
    pub copies_us: Vec<Vec<f64>>,
    /// The time of that copy, from all cases that share it. A report sets it.
    pub floor_us: Option<Sample>,
    /// Those of the launch with the median time.
    pub details: Details,
    /// Those of a repetition with a median time.
    pub rank_loads: Option<RankLoads>,
    pub used_mpi: bool,
    /// The ranks that sent and read a bad message in any repetition.
    pub bad_routes: BTreeSet<[u32; 2]>,
    /// The ranks that the benchmark warned were slow in most repetitions.
    pub slow_ranks: Vec<u32>,
    /// Every warning that any repetition raised, or that their rows imply, by name.
    pub warnings: BTreeSet<String>,
}

impl Case {
    pub fn new(setup: Setup, runs: &[Run]) -> Self {
        let having = |verdict| runs.iter().filter(|run| run.verdict == verdict).count();
        let failed_runs = having(Verdict::Fail);
        let verdict = match (failed_runs, having(Verdict::Unverified)) {
            (0, _) if having(Verdict::Inconclusive) > 0 => Verdict::Inconclusive,
            (0, 0) => Verdict::Pass,
            (0, _) => Verdict::Unverified,
            _ => Verdict::Fail,
        };
        // A run that does not name its launch had one to itself.
        let launches = group_by(runs.iter().enumerate(), |(index, run)| run.launch().ok_or(*index));
        let is_timed = matches!(verdict, Verdict::Pass | Verdict::Unverified);
        let trusted = if is_timed { &launches[..] } else { &[] };
        let values = |measure: fn(&Run) -> Option<f64>| -> Vec<Vec<f64>> {
            let of_launch = |launch: &Vec<(usize, &Run)>| {
                launch.iter().filter_map(|(_, run)| measure(run)).filter(|value| *value > 0.0).collect()
            };
            trusted.iter().map(of_launch).collect()
        };
        let has_lost_race = verdict == Verdict::Fail && setup.can_race() && setup.is_default(Fault);
        let turns = launches.iter().filter(|_| is_timed || has_lost_race).map(|launch| {
            let times = launch.iter().filter_map(|(_, run)| run.time_us).filter(|time| *time > 0.0);
            (launch[0].1.turn, times.collect())
        });
        let timing = Timing::of_launches(turns.collect());
        let bad_percents = launches.iter().filter_map(|launch| {
            Messages::sum(launch.iter().filter_map(|(_, run)| run.messages))?.bad_percent()
        });
        let of_launches = trusted.iter().filter_map(|launch| {
            Details::at_median(launch.iter().filter_map(|(_, run)| Some((run.time_us?, run.details))))
        });
        let with_loads =
            trusted.iter().flatten().filter_map(|(_, run)| run.time_us.zip(run.rank_loads.as_ref()));
        let mut with_loads: Vec<_> = with_loads.collect();
        with_loads.sort_by(|a, b| a.0.total_cmp(&b.0));
        let raised = runs.iter().flat_map(|run| &run.warnings).cloned();
        let transport = &setup[Transport];
        let names_mpi = transport.contains("mpi") || transport == "staged";
        let mut slow_ranks: Vec<_> = runs.iter().flat_map(|run| &run.slow_ranks).copied().collect();
        slow_ranks.sort_unstable();
        let mostly_slow = slow_ranks.chunk_by(|a, b| a == b).filter(|times| 2 * times.len() > runs.len());
        let hash = |launch: Option<&str>, run: &Run| {
            BuildHasherDefault::<DefaultHasher>::default().hash_one((launch, run.time_us.map(f64::to_bits)))
        };
        let mut run_hashes: Vec<_> =
            runs.iter().filter(|run| run.launch().is_some()).map(|run| hash(run.launch(), run)).collect();
        run_hashes.sort_unstable();
        Self {
            bad_routes: runs.iter().flat_map(|run| &run.bad_routes).copied().collect(),
            slow_ranks: mostly_slow.map(|times| times[0]).collect(),
            runs: runs.len(),
            launches: launches.len(),
            run_ids: launches.iter().filter_map(|runs| Some(runs[0].1.launch()?.into())).collect(),
            run_hashes,
            times_hash: runs.iter().map(|run| hash(None, run)).fold(0, u64::wrapping_add),
            predates_bundles: !setup[Coalesce].is_empty() && !runs.iter().any(|run| run.records_bundling),
            failed_runs,
            verdict,
            time_us: timing.as_ref().filter(|_| is_timed).map(|timing| timing.sample),
            timing,
            messages: Messages::sum(runs.iter().filter_map(|run| run.messages)),
            bad_percent: stats::median_percent(bad_percents.collect()),
            bandwidth_mb_s: Sample::of_rates(values(|run| run.bandwidth_mb_s)),
            p99_us: stats::median(&mut values(|run| run.p99_us).concat()),
            copies_us: values(|run| run.floor_us),
            floor_us: None,
            details: Details::at_median(of_launches).map(|(_, details)| details).unwrap_or_default(),
            rank_loads: with_loads.get(with_loads.len() / 2).map(|&(_, loads)| loads.clone()),
            used_mpi: runs.iter().any(|run| run.bytes_mpi.map_or(names_mpi, |bytes| bytes > 0.0)),
            warnings: raised.chain(implied_warnings(&setup, runs, is_timed).map(str::to_owned)).collect(),
            setup,
        }
    }

    pub fn median_us(&self) -> Option<f64> {
        self.time_us.as_ref().map(|time| time.median.value)
    }

    /// The time of a case that raced and gave wrong values.
    pub fn wrong_time_us(&self) -> Option<Estimate> {
        self.timing.as_ref().filter(|_| self.time_us.is_none()).map(|timing| timing.sample.median)
    }

    /// Its [`Timing`], unless it gave wrong values.
    pub fn trusted_timing(&self) -> Option<&Timing> {
        self.time_us.and(self.timing.as_ref())
    }

    /// Its time as a multiple of the floor. The interval allows for the noise of both.
    pub fn times_copy(&self) -> Option<Estimate> {
        Some(self.time_us?.over(&self.floor_us?))
    }

    /// The bytes of ghost cells that the whole job fills in a second, in units of 10⁹.
    pub fn halo_gb_s(&self) -> Option<Estimate> {
        let bytes =
            self.details[HaloBytes].filter(|bytes| *bytes > 0.0 && self.setup.is_default(Exchange))?;
        let bytes_per_iteration = bytes / self.setup.number(ExchangeEvery)?.max(1.0);
        Some(self.time_us?.median.map(|time_us| bytes_per_iteration / time_us / 1e3))
    }

    /// Whether both hold a run with the same `run_id` and time. Where a side names no launch, as a Charm++ log does,
    /// they must agree in every time, and in the machine and build.
    pub fn shares_launches_with(&self, other: &Self) -> bool {
        if self.run_hashes.is_empty() || other.run_hashes.is_empty() {
            let is_alike = |&column: &Column| column == Label || self.setup[column] == other.setup[column];
            return self.times_hash == other.times_hash && Column::OF_CASE.iter().all(is_alike);
        }
        self.run_hashes.iter().any(|hash| other.run_hashes.binary_search(hash).is_ok())
    }

    /// Whether a repetition passed a check that it had to fail, so that no other pass can be trusted.
    pub fn check_missed_a_fault(&self) -> bool {
        self.setup.must_fail() && self.verdict != Verdict::Unverified && self.failed_runs < self.runs
    }

    /// Whether it casts doubt on the program or on its check.
    pub fn is_alarming(&self) -> bool {
        self.failed_unexpectedly() || self.check_missed_a_fault()
    }

    /// Whether it failed with no race or injected fault known to explain that.
    pub fn failed_unexpectedly(&self) -> bool {
        self.verdict == Verdict::Fail && !self.setup.may_fail()
    }

    /// Of the unexpected failures, one in a mode that is known to be safe.
    pub fn failed_although_safe(&self) -> bool {
        self.failed_unexpectedly() && !self.setup.is_safety_unknown()
    }

    /// Any other of them.
    pub fn failed_with_safety_unknown(&self) -> bool {
        self.failed_unexpectedly() && self.setup.is_safety_unknown()
    }
}

/// The case with the lowest median time, unless drift gave it that and another beats it turn by turn.
pub fn fastest<'a>(cases: impl IntoIterator<Item = &'a Case>) -> Option<&'a Case> {
    let mut timed = Vec::from_iter(cases.into_iter().filter_map(|case| Some((case.trusted_timing()?, case))));
    timed.sort_by(|a, b| a.0.sample.median.value.total_cmp(&b.0.sample.median.value));
    let faster = timed.into_iter().reduce(|best, next| if next.0.ratio(best.0) < 1.0 { next } else { best });
    faster.map(|(_, case)| case)
}

/// The warnings that rows show by themselves. A file may lack the `warnings` column, and no launch knows how far it
/// differed from another.
fn implied_warnings(setup: &Setup, runs: &[Run], has_time: bool) -> impl Iterator<Item = &'static str> {
    let is_timed = has_time && !setup.has_injected_fault();
    let times = || runs.iter().filter_map(|run| run.time_us).filter(|_| is_timed);
    let (least, most) = (times().fold(f64::INFINITY, f64::min), times().fold(0.0, f64::max));
    let is_stencil = is_timed && !setup.is_pingpong();
    let has_tail = |run: &Run| {
        run.p99_us.zip(run.p50_us).is_some_and(|(p99, p50)| p50 > 0.0 && p99 > HIGHEST_TRUSTED_TAIL * p50)
    };
    let stays_on_rank = setup.is(Ranks, "1")
        || setup.is(Transport, "none")
        || setup.is(Exchange, "none")
        || runs.iter().all(|run| run.offrank_fraction == Some(0.0));
    [
        (Warning::SimulatedDevice, setup.is(DeviceName, "cuda-sim")),
        (
            Warning::IdlePes,
            setup.number(Chares).zip(setup.number(Pes)).is_some_and(|(chares, pes)| chares < pes),
        ),
        (
            Warning::TooShort,
            is_stencil && setup.number(Iters).is_some_and(|iters| iters * least < SHORTEST_TRUSTED_US),
        ),
        (Warning::LongTail, is_stencil && runs.iter().any(has_tail)),
        // Pairs differ by more than repetitions do, and `check` judges that.
        (Warning::Noisy, setup[Pairs].is_empty() && most > WIDEST_TRUSTED_SPREAD * least),
        (Warning::LatencyUnused, !setup.is_default(LatencyUs) && stays_on_rank),
    ]
    .into_iter()
    .filter_map(|(warning, applies)| applies.then_some(warning.name()))
}
