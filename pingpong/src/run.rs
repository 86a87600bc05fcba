//! Going through the transports, modes, sizes and pairs.

use std::time::{Duration, Instant};

use bench_core::harness::{Binding, EXIT_WRONG, Identity, Job, Repetitions, Resources, word};
use bench_core::{Failure, RegistrationMode, Result};
use device_buffer::{Bytes, Config, Device, Pool, Transport};

use crate::by_get::ByGet;
use crate::fault::Injector;
use crate::measure::{Link, Role, measure};
use crate::pairs::Schedule;
use crate::payloads::Payloads;
use crate::record::{Mode, Place, Recorder, Size};
use crate::{Cli, Completions, Way};

const DEFAULT_ITERATIONS: u64 = 512;
/// By default no measurement moves more than this each way.
const DEFAULT_BYTES: u64 = 64 << 20;
/// No link is taken for healthy that needs longer for a message, or for each of its bytes.
const LONGEST_MESSAGE_S: [f64; 2] = [0.01, 1e-6];

struct Series<'run> {
    job: &'run Job,
    cli: &'run Cli,
    device: Device,
    schedule: Schedule,
    lacks_cores: bool,
    /// Decides which pairs run side by side in this repetition.
    seed: u64,
    rep: u32,
    fault: Injector,
    recorder: Recorder<'run>,
}

/// Returns the exit status.
pub fn run(job: &Job, cli: &Cli) -> u8 {
    let config = job.agree(check_flags(job, cli));
    let repetitions = job.agree(Repetitions::resolve(cli.reps, cli.duration));
    let fault = job.agree(Injector::new(cli.fault, job.world.rank(), job.world.size()));
    job.agree(same_on_all_ranks(job, cli));
    let resources = job.agree(Resources::discover(job, cli.device));
    let device = job.agree(resources.open(1, 1)).swap_remove(0);
    let (info, hosts) = (job.agree(device.info().map_err(Failure::from)), resources.hosts_of_ranks());
    let identities = job.all_gather(&info.identity);
    let sharers = identities.iter().filter(|other| **other == info.identity).count();
    job.agree(check_memory(cli, &device, sharers));

    let lacks_cores = hosts.len() > 2 && job.all_gather(&resources.lacks_cores()).contains(&true);
    let schedule = Schedule { hosts, sample: cli.sample, one_at_a_time: cli.one_at_a_time || lacks_cores };
    let identity = Identity::new(job, &resources, &info, cli.label.as_deref());
    let mut recorder = job.agree(Recorder::open(job, cli, identity, repetitions, schedule.one_at_a_time));
    if lacks_cores && !cli.one_at_a_time {
        job.warn("a host has more ranks than cores, so the pairs run one at a time; for rounds, give each rank a core");
    }
    if job.all_gather(&(device.is_cuda() && sharers > 1 && !info.under_mps)).contains(&true) {
        let who = if job.world.size() == 2 { "both" } else { "some" };
        job.warn(&format!(
            "{who} ranks share a GPU without MPS, so they take turns; run `nvidia-cuda-mps-control -d` first"
        ));
    }
    let ways = usable_ways(job, cli, &device, &config);
    let place = Place {
        host: job.world.host_name(),
        gpu: device.ordinal(),
        gpu_uuid: device.is_cuda().then_some(info.identity),
        device_name: info.name,
        nic: None,
    };
    recorder.begin(job.all_gather(&place));

    let (mut series, started) = (
        Series { job, cli, device, schedule, lacks_cores, seed: cli.seed, rep: 0, fault, recorder },
        Instant::now(),
    );
    loop {
        // Pairs that share a NIC or a switch slow each other. In other company each time, none looks slow for that.
        // A sample stays the same, so that repetitions confirm each other.
        if !series.schedule.omits_pairs() {
            series.seed = job.all_gather(&fastrand::u64(..))[0];
        }
        ways.iter().for_each(|&way| series.all_modes(way, &config));
        let is_last = job.all_gather(&repetitions.end_with(series.rep, started.elapsed())).contains(&true);
        series.recorder.end_repetition(series.rep, is_last);
        if is_last {
            break;
        }
        series.rep += 1;
    }
    job.all_gather(&series.fault.unspent()).iter().flatten().for_each(|unspent| job.warn(unspent));
    if job.all_gather(&series.recorder.bad_messages)[0] > 0 { EXIT_WRONG } else { 0 }
}

fn transport(way: Way) -> Option<Transport> {
    match way {
        Way::Auto => Some(Transport::Auto),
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
        () if job.world.size() < 2 => "this needs 2 ranks or more, not 1; run it under `mpirun -n 2`".into(),
        () => return cli.network.config(),
    };
    Err(Failure::Usage(complaint))
}

/// A launcher can give ranks different command lines, and they would then wait for each other for ever.
fn same_on_all_ranks(job: &Job, cli: &Cli) -> Result<()> {
    let modes = (&cli.transport, &cli.registration, &cli.source_completions, cli.reps, cli.duration);
    let sizes = (cli.min_size, cli.max_size, cli.size_factor, cli.iters, cli.window);
    let all = job.all_gather(&format!("{:?}", (modes, sizes, cli.one_at_a_time, cli.sample, cli.seed)));
    all.iter().position(|other| *other != all[0]).map_or(Ok(()), |odd| {
        Err(Failure::Usage(format!("rank {odd} was given other flags than rank 0; give all ranks the same")))
    })
}

fn check_memory(cli: &Cli, device: &Device, sharers: usize) -> Result<()> {
    // Sources, sinks and staging, for each rank that shares the memory.
    let needed = (3 * u64::from(cli.window) * cli.max_size).saturating_mul(sharers as u64);
    let available = device.available_memory()?;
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
    fn all_modes(&mut self, way: Way, config: &Config) {
        match transport(way) {
            Some(Transport::Auto | Transport::Ipc | Transport::Verbs) => {
                self.cli.registration.iter().for_each(|&mode| self.by_get(way, Some(mode), config))
            }
            Some(_) => self.by_get(way, None, config),
            None => self.by_plain_mpi(config),
        }
    }

    fn mode(&self, way: Way) -> Mode {
        Mode { ranks: self.job.world.size(), transport: word(&way), ..Mode::default() }
    }

    fn by_get(&mut self, way: Way, registration: Option<RegistrationMode>, config: &Config) {
        let mut config = config.clone();
        config.transport = transport(way).unwrap_or_default();
        config.registration = registration.map(Into::into).unwrap_or_default();
        let ranks = self.job.agree_to_connect(&self.device, config);
        let nics = ranks.or_fail(ranks.gather(&ranks.endpoint.nic()));
        self.recorder.places.iter_mut().zip(nics).for_each(|(place, nic)| place.nic = nic);
        let stream = ranks.or_fail(self.device.stream(Default::default()).map_err(Failure::from));
        let mut link = ranks.or_fail(ByGet::new(&ranks, stream));
        for &completions in &self.cli.source_completions {
            link.completions = completions == Completions::On;
            let (registration, completions) =
                (registration.as_ref().map(word), Some(link.completions.into()));
            ranks.or_fail(self.all_sizes(&mut link, Mode { registration, completions, ..self.mode(way) }));
        }
        ranks.or_fail(ranks.barrier());
    }

    #[cfg(feature = "mpi")]
    fn by_plain_mpi(&mut self, config: &Config) {
        // MPI does not say which NIC it uses.
        self.recorder.places.iter_mut().for_each(|place| place.nic = None);
        let stream = self.job.agree(self.device.stream(Default::default()).map_err(Failure::from));
        let mut link = crate::plain_mpi::PlainMpi::new(self.job, stream, config);
        let measured = self.all_sizes(&mut link, self.mode(Way::PlainMpi));
        self.job.or_fail(measured);
    }

    /// `check_flags` has ended such a build before it gets here.
    #[cfg(not(feature = "mpi"))]
    fn by_plain_mpi(&mut self, _: &Config) {}

    fn all_sizes(&mut self, link: &mut dyn Link, mode: Mode) -> Result<()> {
        let (cli, pool) = (self.cli, Pool::new(&self.device));
        for bytes in
            std::iter::successors(Some(cli.min_size), |size| size.checked_mul(cli.size_factor.into()))
                .take_while(|&size| size <= cli.max_size)
        {
            let iters = cli.iters.map_or(
                (DEFAULT_BYTES / bytes).clamp(cli.window.into(), DEFAULT_ITERATIONS.max(cli.window.into())),
                u64::from,
            );
            let size = Size { bytes, window: cli.window, iters, rep: self.rep };
            self.all_pairs(
                link,
                &mut Payloads::new(&pool, cli.window as usize, bytes as usize)?,
                &mode,
                size,
            )?;
            self.recorder.end_size(&mode, size);
        }
        Ok(())
    }

    fn all_pairs(
        &mut self,
        link: &mut dyn Link,
        payloads: &mut Payloads,
        mode: &Mode,
        size: Size,
    ) -> Result<()> {
        let (rank, messages) = (self.job.world.rank(), 3 * (size.iters + 2 * u64::from(size.window)));
        let limit_s = messages as f64 * (LONGEST_MESSAGE_S[0] + LONGEST_MESSAGE_S[1] * size.bytes as f64);
        for (turn, pairs) in self.schedule.turns(self.seed).enumerate() {
            let mut led = None;
            if let Some(&[a, b]) = pairs.iter().find(|pair| pair.contains(&rank)) {
                let role = Role { peer: if rank == a { b } else { a }, leads: rank == a };
                // Where ranks outnumber cores, the two that are measuring must not end up on one.
                let _bound = self.lacks_cores.then(|| Binding::to(if role.leads { 0 } else { -1 }));
                let figures = measure(link, payloads, (rank, role), size.iters as usize, &mut self.fault)?;
                led = role.leads.then_some(figures);
            }
            let by_leader = link.end_turn(led, Duration::from_secs_f64(limit_s))?;
            self.recorder.record_turn((mode, size), (turn, &pairs), by_leader)?;
        }
        Ok(())
    }
}
