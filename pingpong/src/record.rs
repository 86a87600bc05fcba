//! What rank 0 writes: a row for each pair and size, a line for each size, and the verdict.

use std::collections::{BTreeMap, BTreeSet};

use bench_core::Result;
use bench_core::harness::{
    CsvAppender, Identity, Job, Repetitions, SoakClock, much_slower, rounded, text_cell,
};
use serde::{Deserialize, Serialize};

use crate::Cli;
use crate::measure::Figures;
use crate::pairs::Pair;

/// A smaller message's bandwidth says more of the scheduler than of the rank.
const SMALLEST_TELLING_BYTES: u64 = 64 << 10;

/// What a rank has.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Place {
    pub host: String,
    pub gpu: Option<usize>,
    pub gpu_uuid: Option<String>,
    pub device_name: String,
    pub nic: Option<String>,
}

#[derive(Clone, Default, Serialize)]
pub struct Mode {
    pub ranks: usize,
    pub transport: String,
    pub registration: Option<String>,
    pub completions: Option<u8>,
}

/// One size in one repetition.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Size {
    pub bytes: u64,
    pub window: u32,
    pub iters: u64,
    pub rep: u32,
}

#[derive(Default, Serialize)]
struct Measured {
    latency_p50_us: f64,
    latency_p99_us: f64,
    bandwidth_mb_s: f64,
    verified: &'static str,
    messages_checked: u64,
    bad_messages: u64,
}

#[derive(Default, Serialize)]
struct PairCells<'a> {
    rank_a: u32,
    rank_b: u32,
    host_a: String,
    host_b: String,
    gpu_a: Option<usize>,
    gpu_b: Option<usize>,
    gpu_uuid_a: Option<&'a str>,
    gpu_uuid_b: Option<&'a str>,
    device_name_a: &'a str,
    device_name_b: &'a str,
    nic_a: Option<&'a str>,
    nic_b: Option<&'a str>,
    turn: usize,
    bad_at_a: u64,
    bad_at_b: u64,
}

#[derive(Serialize)]
struct FlagCells {
    one_at_a_time: u8,
    sample: Option<u32>,
    seed: Option<u64>,
    fault: Option<String>,
    duration: Option<f64>,
}

fn network_cells(cli: &Cli) -> impl Serialize {
    #[derive(Serialize)]
    struct MpiCells {
        mpi_device_pointers: &'static str,
    }
    let cells = cli.network.cells();
    (MpiCells { mpi_device_pointers: cells.mpi_device_pointers }, cells.fabric)
}

/// Only rank 0's gets any figures.
pub struct Recorder<'run> {
    job: &'run Job,
    cli: &'run Cli,
    identity: Identity,
    flags: FlagCells,
    csv_file: Option<CsvAppender>,
    /// By rank.
    pub places: Vec<Place>,
    /// The pairs of the size that is being measured.
    of_size: Vec<(Pair, Figures)>,
    slow_ranks: BTreeSet<usize>,
    soak: Option<SoakClock>,
    messages: u64,
    pub bad_messages: u64,
    failed_reps: u32,
    rep_has_failed: bool,
}

impl<'run> Recorder<'run> {
    pub fn open(
        job: &'run Job,
        cli: &'run Cli,
        identity: Identity,
        repetitions: Repetitions,
        one_at_a_time: bool,
    ) -> Result<Self> {
        let flags = FlagCells {
            one_at_a_time: one_at_a_time.into(),
            sample: cli.sample,
            seed: cli.sample.map(|_| cli.seed),
            fault: cli.fault.map(|fault| fault.to_string()),
            duration: repetitions.duration_s(),
        };
        let released = (&identity, Mode::default(), Size::default(), Measured::default(), network_cells(cli));
        let csv = cli.csv.as_ref().filter(|_| job.is_root());
        let csv_file =
            csv.map(|path| CsvAppender::open(path, (released, PairCells::default(), &flags))).transpose()?;
        if csv.is_some_and(|path| CsvAppender::is_stdout(path)) {
            job.reserve_stdout();
        }
        Ok(Self {
            job,
            cli,
            identity,
            flags,
            csv_file,
            places: Vec::new(),
            of_size: Vec::new(),
            slow_ranks: BTreeSet::new(),
            soak: None,
            messages: 0,
            bad_messages: 0,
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
        (self.places, self.soak) = (places, self.flags.duration.map(|_| SoakClock::start()));
    }

    /// `by_leader` is empty on every other rank.
    pub fn record_turn(
        &mut self,
        (mode, size): (&Mode, Size),
        (turn, pairs): (usize, &[Pair]),
        mut by_leader: Vec<Option<Figures>>,
    ) -> Result<()> {
        let first = self.of_size.len();
        self.of_size.extend(
            pairs.iter().filter_map(|&pair| Some((pair, by_leader.get_mut(pair[0].index())?.take()?))),
        );
        let Some(csv_file) = &mut self.csv_file else { return Ok(()) };
        let identity = self.identity.stamped();
        let rows = self.of_size[first..].iter().map(|([a, b], figures)| {
            let (one, other) = (&self.places[a.index()], &self.places[b.index()]);
            let ([bad_at_a, bad_at_b], [p50, p99]) = (figures.bad_messages, figures.latency_us.map(rounded));
            let measured = Measured {
                latency_p50_us: p50,
                latency_p99_us: p99,
                bandwidth_mb_s: rounded(figures.bandwidth_mb_s),
                verified: verdict(bad_at_a + bad_at_b),
                messages_checked: figures.messages,
                bad_messages: bad_at_a + bad_at_b,
            };
            let pair = PairCells {
                rank_a: a.0,
                rank_b: b.0,
                host_a: text_cell(&one.host),
                host_b: text_cell(&other.host),
                gpu_a: one.gpu,
                gpu_b: other.gpu,
                gpu_uuid_a: one.gpu_uuid.as_deref(),
                gpu_uuid_b: other.gpu_uuid.as_deref(),
                device_name_a: &one.device_name,
                device_name_b: &other.device_name,
                nic_a: one.nic.as_deref(),
                nic_b: other.nic.as_deref(),
                turn,
                bad_at_a,
                bad_at_b,
            };
            let transport = if mode.transport == "auto" { &figures.path } else { &mode.transport }.clone();
            (
                &identity,
                Mode { transport, ..mode.clone() },
                size,
                measured,
                network_cells(self.cli),
                pair,
                &self.flags,
            )
        });
        csv_file.append(&rows.collect::<Vec<_>>())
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
                verdict(bad),
                if self.has_many_pairs() { &worst } else { "" },
            ));
        }
        self.messages += pairs.iter().map(|(_, figures)| figures.messages).sum::<u64>();
        self.bad_messages += bad;
        self.rep_has_failed |= bad > 0;
        let is_largest = size.bytes * u64::from(self.cli.size_factor) > self.cli.max_size;
        if is_largest && size.bytes >= SMALLEST_TELLING_BYTES {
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
        if is_last && (self.soak.is_some() || self.has_many_pairs()) {
            let (word, bad, all) =
                (verdict(self.bad_messages).to_uppercase(), self.bad_messages, self.messages);
            self.job.say(&format!("Verification: {word} ({bad} of {all} messages bad)"));
        }
    }
}

fn verdict(bad_messages: u64) -> &'static str {
    if bad_messages == 0 { "pass" } else { "fail" }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}
