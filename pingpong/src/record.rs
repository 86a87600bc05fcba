//! What rank 0 writes: a row for each pair and size, a line for each size, and the verdict.

use std::collections::{BTreeMap, BTreeSet};

use bench_core::harness::{Job, Outcome, Repetitions, SoakClock, much_slower, stamped};
use bench_core::{Fault, Result};
use bench_schema::{Column, CsvAppender, Row, RowKind, Warning, rounded};
use serde::{Deserialize, Serialize};

use crate::Cli;
use crate::measure::Figures;
use crate::pairs::{Pair, Turn};

/// A smaller message's bandwidth says more of the scheduler than of the rank.
const MIN_JUDGED_BYTES: u64 = 64 << 10;

/// What a rank has.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Place {
    pub host: String,
    pub gpu: Option<usize>,
    pub gpu_uuid: Option<String>,
    pub gpu_pci: Option<String>,
    pub host_gpus: Option<usize>,
    pub device_name: String,
    pub nic: Option<String>,
}

impl Place {
    /// `end` is 0 for the rank that sends first, and 1 for its peer.
    fn set_cells(&self, row: &mut Row, end: usize) {
        use Column::*;
        row.set([HostA, HostB][end], &self.host)
            .set([GpuA, GpuB][end], self.gpu)
            .set([GpuUuidA, GpuUuidB][end], &self.gpu_uuid)
            .set([GpuPciA, GpuPciB][end], &self.gpu_pci)
            .set([HostGpusA, HostGpusB][end], self.host_gpus)
            .set([DeviceNameA, DeviceNameB][end], &self.device_name)
            .set([NicA, NicB][end], &self.nic);
    }
}

#[derive(Clone, Default)]
pub struct Mode {
    pub transport: String,
    pub registration: Option<String>,
    pub completions: Option<u8>,
    pub ofi_provider: Option<String>,
    /// Those of its transport.
    pub warnings: Vec<Warning>,
}

/// One size in one repetition.
#[derive(Clone, Copy)]
pub struct Size {
    pub bytes: u64,
    pub window: u32,
    pub iters: u64,
    pub rep: u32,
}

/// Only rank 0's gets any figures.
pub struct Recorder<'run> {
    job: &'run Job,
    cli: &'run Cli,
    /// What every row of the run begins as.
    common_cells: Row,
    /// Those that hold for the whole run.
    pub warnings: Vec<Warning>,
    csv_file: Option<CsvAppender>,
    /// By rank.
    pub places: Vec<Place>,
    /// The pairs of the size that is being measured.
    of_size: Vec<(Pair, Figures)>,
    slow_ranks: BTreeSet<usize>,
    soak: Option<SoakClock>,
    messages: u64,
    bad_messages: u64,
    /// Whether the run has ended without finding the message that `--fault corrupt` was to spoil.
    is_inconclusive: bool,
    failed_reps: u32,
    rep_has_failed: bool,
}

impl<'run> Recorder<'run> {
    pub fn open(
        job: &'run Job,
        cli: &'run Cli,
        identity: Row,
        repetitions: Repetitions,
        one_at_a_time: bool,
    ) -> Result<Self> {
        let mut common_cells = identity;
        cli.network.set_cells(&mut common_cells);
        repetitions.set_cells(&mut common_cells);
        common_cells
            .set(Column::OneAtATime, one_at_a_time)
            .set(Column::PeerSample, cli.sample)
            .set(Column::Seed, cli.sample.map(|_| cli.seed))
            .set(Column::Fault, cli.fault.map(|fault| fault.to_string()));
        let csv = cli.csv.as_ref().filter(|_| job.is_root());
        let csv_file = csv.map(|path| CsvAppender::open(path, RowKind::Pair)).transpose()?;
        if cli.csv.as_ref().is_some_and(|path| CsvAppender::is_stdout(path)) {
            job.reserve_stdout();
        }
        Ok(Self {
            job,
            cli,
            common_cells,
            warnings: Vec::new(),
            csv_file,
            places: Vec::new(),
            of_size: Vec::new(),
            slow_ranks: BTreeSet::new(),
            soak: None,
            messages: 0,
            bad_messages: 0,
            is_inconclusive: false,
            failed_reps: 0,
            rep_has_failed: false,
        })
    }

    fn has_many_pairs(&self) -> bool {
        self.job.world.size() > 2
    }

    /// The repetitions begin now.
    pub fn begin(&mut self, places: Vec<Place>) {
        self.job.say(&format!("Device: {}, Window: {}", places[0].device_name, self.cli.window));
        let last_heading = if self.has_many_pairs() { "  least MB/s" } else { "" };
        if self.has_many_pairs() {
            self.job.say("Each figure is the median over the pairs. The CSV has a row for each.");
        }
        self.job.say(&format!(
            "{:<10} {:<12} {:<11} {:>10} {:>11} {:>11} {:>11}  check{last_heading}",
            "transport", "registration", "completions", "bytes", "p50 us", "p99 us", "MB/s"
        ));
        (self.places, self.soak) = (places, self.cli.duration.map(|_| SoakClock::start()));
    }

    /// `by_leader` is empty on every other rank. `ends_run` says that no turn follows.
    pub fn record_turn(
        &mut self,
        mode: &Mode,
        size: Size,
        turn: &Turn,
        mut by_leader: Vec<Option<Figures>>,
        ends_run: bool,
    ) -> Result<()> {
        let first = self.of_size.len();
        self.of_size.extend(
            turn.pairs.iter().filter_map(|&pair| Some((pair, by_leader.get_mut(pair[0].index())?.take()?))),
        );
        let found_none =
            self.bad_messages == 0 && self.of_size.iter().all(|(_, figures)| figures.bad_messages == [0; 2]);
        self.is_inconclusive = ends_run && found_none && self.cli.fault.is_some_and(Fault::corrupts);
        let Some(csv_file) = &mut self.csv_file else { return Ok(()) };
        let mut of_turn = stamped(&self.common_cells);
        of_turn
            .set(Column::Registration, &mode.registration)
            .set(Column::Completions, mode.completions)
            .set(Column::OfiProvider, &mode.ofi_provider)
            .set(Column::Bytes, size.bytes)
            .set(Column::Window, size.window)
            .set(Column::Iters, size.iters)
            .set(Column::Rep, size.rep)
            .set(Column::Turn, turn.number);
        let rows = self.of_size[first..].iter().map(|([a, b], figures)| {
            let (mut row, [bad_at_a, bad_at_b]) = (of_turn.clone(), figures.bad_messages);
            let reconnected = (figures.reconnects > 0).then_some(Warning::Reconnected);
            let warnings = self.warnings.iter().chain(&mode.warnings).copied().chain(reconnected);
            self.places[a.index()].set_cells(&mut row, 0);
            self.places[b.index()].set_cells(&mut row, 1);
            row.set(Column::RankA, a.0)
                .set(Column::RankB, b.0)
                .set(
                    Column::Transport,
                    if mode.transport == "auto" { &figures.path } else { &mode.transport },
                )
                .set(Column::LatencyP50Us, rounded(figures.latency_us[0]))
                .set(Column::LatencyP99Us, rounded(figures.latency_us[1]))
                .set(Column::BandwidthMbS, rounded(figures.bandwidth_mb_s))
                .set(Column::Verified, outcome(bad_at_a + bad_at_b, self.is_inconclusive).word())
                .set(Column::MessagesChecked, figures.messages)
                .set(Column::BadMessages, bad_at_a + bad_at_b)
                .set(Column::BadAtA, bad_at_a)
                .set(Column::BadAtB, bad_at_b)
                .set(Column::Reconnects, figures.reconnects)
                .set(Column::Warnings, Warning::cell(warnings));
            row
        });
        Ok(csv_file.append(rows.collect(), ends_run)?)
    }

    /// Prints the size's line. A soak prints those of its first repetition, and the first that fails.
    pub fn end_size(&mut self, mode: &Mode, size: Size) {
        let pairs = std::mem::take(&mut self.of_size);
        let Some((slowest, least)) =
            pairs.iter().min_by(|a, b| a.1.bandwidth_mb_s.total_cmp(&b.1.bandwidth_mb_s))
        else {
            return;
        };
        let bad: u64 = pairs.iter().flat_map(|(_, figures)| figures.bad_messages).sum();
        if self.soak.is_none() || size.rep == 0 || (bad > 0 && self.bad_messages == 0) {
            let middle = |figure: fn(&Figures) -> f64| {
                rounded(median(pairs.iter().map(|(_, figures)| figure(figures)).collect()))
            };
            let worst = format!("   {:.1}, from {} to {}", least.bandwidth_mb_s, slowest[0], slowest[1]);
            self.job.say(&format!(
                "{:<10} {:<12} {:<11} {:>10} {:>11.3} {:>11.3} {:>11.1}  {}{}",
                mode.transport,
                mode.registration.as_deref().unwrap_or("-"),
                mode.completions.map_or("-", |on| ["no", "yes"][usize::from(on)]),
                size.bytes,
                middle(|figures| figures.latency_us[0]),
                middle(|figures| figures.latency_us[1]),
                middle(|figures| figures.bandwidth_mb_s),
                outcome(bad, self.is_inconclusive).word(),
                if self.has_many_pairs() { &worst } else { "" },
            ));
        }
        self.messages += pairs.iter().map(|(_, figures)| figures.messages).sum::<u64>();
        self.bad_messages += bad;
        self.rep_has_failed |= bad > 0;
        if self.cli.is_largest(size.bytes) && size.bytes >= MIN_JUDGED_BYTES {
            self.warn_of_slow_ranks(&pairs);
        }
    }

    /// A rank counts with its best bandwidth from any peer of a kind, so that one bad link does not blame it.
    fn warn_of_slow_ranks(&mut self, pairs: &[(Pair, Figures)]) {
        let mut alike: BTreeMap<_, BTreeMap<usize, Vec<f64>>> = BTreeMap::new();
        for ([a, b], figures) in pairs {
            let (one, other) = (&self.places[a.index()], &self.places[b.index()]);
            let kind = (one.host == other.host, &figures.path, &other.device_name);
            alike.entry(kind).or_default().entry(b.index()).or_default().push(figures.bandwidth_mb_s);
        }
        for readers in alike.values() {
            let with_peers = readers.iter().filter(|(_, rates)| rates.len() > 1);
            let times =
                with_peers.map(|(&rank, rates)| (rank, 1.0 / rates.iter().copied().fold(0.0, f64::max)));
            for (rank, multiple) in much_slower(times.collect()) {
                if self.slow_ranks.insert(rank) {
                    self.job.warn(&format!(
                        "rank {rank} ({}) took {multiple:.1} times as long as its peers to receive from any of them; \
                         run with --reps 3 --csv FILE, and then `halobench check FILE`",
                        self.places[rank].host
                    ));
                }
            }
        }
    }

    pub fn end_repetition(&mut self, rep: u32, is_last: bool) {
        self.failed_reps += u32::from(std::mem::take(&mut self.rep_has_failed));
        if let Some(news) = self.soak.as_mut().and_then(|soak| soak.news(rep, is_last, self.failed_reps)) {
            self.job.say(&news);
        }
        if is_last && (self.soak.is_some() || self.has_many_pairs() || self.is_inconclusive) {
            let (word, bad, all) = (self.outcome().word().to_uppercase(), self.bad_messages, self.messages);
            self.job.say(&format!("Verification: {word} ({bad} of {all} messages bad)"));
        }
    }

    /// Of the whole run, once it has ended.
    pub fn outcome(&self) -> Outcome {
        outcome(self.bad_messages, self.is_inconclusive)
    }
}

fn outcome(bad_messages: u64, is_inconclusive: bool) -> Outcome {
    match bad_messages {
        0 if is_inconclusive => Outcome::Inconclusive,
        0 => Outcome::Pass,
        _ => Outcome::Fail,
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}
