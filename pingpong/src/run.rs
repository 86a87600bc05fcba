//! Going through the transports, modes and sizes, and recording a row for each.

use bench_core::harness::{CsvAppender, EXIT_WRONG, Identity, Job, Resources, rounded, word};
use bench_core::{Failure, RegistrationMode, Result};
use device_buffer::{Bytes, Config, Device, Pool, Transport};
use serde::Serialize;

use crate::by_get::ByGet;
use crate::measure::{Link, measure};
use crate::payloads::Payloads;
use crate::{Cli, Way};

const DEFAULT_ITERATIONS: u64 = 512;
/// By default no measurement moves more than this each way.
const DEFAULT_BYTES: u64 = 64 << 20;

#[derive(Clone, Default, Serialize)]
struct Mode {
    ranks: usize,
    transport: String,
    registration: Option<String>,
    completions: Option<u8>,
}

#[derive(Default, Serialize)]
struct Row {
    bytes: u64,
    window: u32,
    iters: u64,
    rep: u32,
    latency_p50_us: f64,
    latency_p99_us: f64,
    bandwidth_mb_s: f64,
    verified: &'static str,
    messages_checked: u64,
    bad_messages: u64,
}

/// The network's flags, which end the row.
fn network_cells(cli: &Cli) -> impl Serialize {
    #[derive(Serialize)]
    struct MpiCells {
        mpi_device_pointers: &'static str,
    }
    let cells = cli.network.cells();
    (MpiCells { mpi_device_pointers: cells.mpi_device_pointers }, cells.fabric)
}

struct Series<'run> {
    job: &'run Job,
    cli: &'run Cli,
    device: Device,
    identity: Identity,
    csv_file: Option<CsvAppender>,
    rep: u32,
    failed: bool,
}

/// Returns the exit status.
pub fn run(job: &Job, cli: &Cli) -> u8 {
    let config = job.agree(check_flags(job, cli));
    let resources = job.agree(Resources::discover(job, cli.device));
    let device = job.agree(resources.open(1, 1)).swap_remove(0);
    let info = job.agree(check_memory(cli, &device).and_then(|()| Ok(device.info()?)));
    let identity = Identity::new(job, &resources, &info, cli.label.as_deref());
    let csv = cli.csv.as_ref().filter(|_| job.is_root());
    let csv_file = job.agree(
        csv.map(|path| {
            CsvAppender::open(path, (&identity, Mode::default(), Row::default(), network_cells(cli)))
        })
        .transpose(),
    );
    if csv.is_some_and(|path| CsvAppender::is_stdout(path)) {
        job.reserve_stdout();
    }
    let gpus = job.all_gather(&info.identity);
    if device.is_cuda() && gpus[0] == gpus[1] && !info.under_mps {
        job.warn(
            "both ranks share a GPU without MPS, so they take turns; run `nvidia-cuda-mps-control -d` first",
        );
    }
    let ways = usable_ways(job, cli, &device, &config);

    job.say(&format!("Device: {}, Window: {}", info.name, cli.window));
    job.say(&format!(
        "{:<10} {:<12} {:<11} {:>10} {:>11} {:>11} {:>11}  check",
        "transport", "registration", "completions", "bytes", "p50 us", "p99 us", "MB/s"
    ));
    let mut series = Series { job, cli, device, identity, csv_file, rep: 0, failed: false };
    for rep in 0..cli.reps {
        series.rep = rep;
        for &way in &ways {
            match transport(way) {
                Some(Transport::Ipc | Transport::Verbs) => {
                    cli.registration.iter().for_each(|&mode| series.by_get(way, Some(mode), &config))
                }
                Some(_) => series.by_get(way, None, &config),
                None => series.by_plain_mpi(&config),
            }
        }
    }
    if series.failed { EXIT_WRONG } else { 0 }
}

fn transport(way: Way) -> Option<Transport> {
    match way {
        Way::Ipc => Some(Transport::Ipc),
        Way::Verbs => Some(Transport::Verbs),
        Way::Mpi => Some(Transport::Mpi),
        Way::Staged => Some(Transport::Staged),
        Way::PlainMpi => None,
    }
}

fn check_flags(job: &Job, cli: &Cli) -> Result<Config> {
    let complaint = match () {
        () if cli.min_size > cli.max_size => {
            "--min-size is more than --max-size; raise the one or lower the other".into()
        }
        () if !cfg!(feature = "mpi") => {
            "this needs two ranks, and this build has no MPI; rebuild with `--features mpi`".into()
        }
        () if job.world.size() != 2 => {
            format!("this needs 2 ranks, not {}; run it under `mpirun -n 2`", job.world.size())
        }
        () => return cli.network.config(),
    };
    Err(Failure::Usage(complaint))
}

fn check_memory(cli: &Cli, device: &Device) -> Result<()> {
    // Sources, sinks and staging, for two ranks that may share the memory.
    let (needed, available) = (6 * u64::from(cli.window) * cli.max_size, device.available_memory()?);
    if needed <= available {
        return Ok(());
    }
    let (needed, available) = (Bytes(needed), Bytes(available));
    Err(Failure::CannotRun(format!(
        "not enough memory: {needed} needed, {available} available; lower --max-size or --window"
    )))
}

/// Tries each path first. One that was asked for by name must work.
fn usable_ways(job: &Job, cli: &Cli, device: &Device, config: &Config) -> Vec<Way> {
    let by_default = [Way::Ipc, Way::Verbs, Way::Mpi, Way::Staged, Way::PlainMpi];
    let works = |way: &Way| {
        let Some(transport) = transport(*way) else { return true };
        let mut config = config.clone();
        config.transport = transport;
        match job.connect(device, config) {
            Ok(ranks) => {
                ranks.endpoint.notes().iter().for_each(|note| job.warn(&format!("{}: {note}", word(way))));
                ranks.or_fail(ranks.barrier());
                true
            }
            Err(failure) if cli.transport.is_empty() => {
                job.warn(&format!("skipping {}: {failure}", word(way)));
                false
            }
            Err(failure) => job.agree(Err(failure)),
        }
    };
    if cli.transport.is_empty() { &by_default[..] } else { &cli.transport }
        .iter()
        .copied()
        .filter(works)
        .collect()
}

impl Series<'_> {
    fn by_get(&mut self, way: Way, registration: Option<RegistrationMode>, config: &Config) {
        let mut config = config.clone();
        config.transport = transport(way).unwrap_or_default();
        config.registration = registration.map(Into::into).unwrap_or_default();
        let ranks = self.job.agree_to_connect(&self.device, config);
        let stream = ranks.or_fail(self.device.stream(Default::default()).map_err(Failure::from));
        let mut link = ranks.or_fail(ByGet::new(&ranks, stream));
        for completions in [true, false] {
            link.completions = completions;
            let registration = registration.as_ref().map(word);
            ranks.or_fail(self.all_sizes(
                &mut link,
                Mode { ranks: 2, transport: word(&way), registration, completions: Some(completions.into()) },
            ));
        }
        ranks.or_fail(ranks.barrier());
    }

    #[cfg(feature = "mpi")]
    fn by_plain_mpi(&mut self, config: &Config) {
        let stream = self.job.agree(self.device.stream(Default::default()).map_err(Failure::from));
        let mut link = crate::plain_mpi::PlainMpi::new(self.job, stream, config);
        let measured =
            self.all_sizes(&mut link, Mode { ranks: 2, transport: word(&Way::PlainMpi), ..Mode::default() });
        self.job.or_fail(measured);
    }

    /// `check_flags` has ended such a build before it gets here.
    #[cfg(not(feature = "mpi"))]
    fn by_plain_mpi(&mut self, _: &Config) {}

    fn all_sizes(&mut self, link: &mut dyn Link, mode: Mode) -> Result<()> {
        let (cli, pool) = (self.cli, Pool::new(&self.device));
        for bytes in std::iter::successors(Some(cli.min_size), |size| Some(2 * size))
            .take_while(|&size| size <= cli.max_size)
        {
            let iters = cli.iters.map_or(
                (DEFAULT_BYTES / bytes).clamp(cli.window.into(), DEFAULT_ITERATIONS.max(cli.window.into())),
                u64::from,
            );
            let mut payloads = Payloads::new(&pool, cli.window as usize, bytes as usize)?;
            let figures = measure(link, &mut payloads, self.job.world.rank(), iters as usize)?;
            let [latency_p50_us, latency_p99_us] = figures.latency_us.map(rounded);
            let (bandwidth_mb_s, verified) =
                (rounded(figures.bandwidth_mb_s), if figures.bad_messages == 0 { "pass" } else { "fail" });
            self.failed |= figures.bad_messages > 0;
            self.job.say(&format!(
                "{:<10} {:<12} {:<11} {bytes:>10} {latency_p50_us:>11.3} {latency_p99_us:>11.3} {bandwidth_mb_s:>11.1}  {verified}",
                mode.transport,
                mode.registration.as_deref().unwrap_or("-"),
                mode.completions.map_or("-", |on| ["no", "yes"][usize::from(on)]),
            ));
            let (window, rep, messages_checked, bad_messages) =
                (cli.window, self.rep, figures.messages, figures.bad_messages);
            let row = Row {
                bytes,
                window,
                iters,
                rep,
                latency_p50_us,
                latency_p99_us,
                bandwidth_mb_s,
                verified,
                messages_checked,
                bad_messages,
            };
            self.csv_file.as_mut().map_or(Ok(()), |csv_file| {
                csv_file.append(&[(self.identity.stamped(), &mode, row, network_cells(cli))])
            })?;
        }
        Ok(())
    }
}
