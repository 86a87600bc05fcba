//! A whole run on one rank: check, connect, compute the reference, and measure each repetition.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bench_schema::{Row, Status};
use device_buffer::{Pool, Port};

use super::alarm::Alarm;
use super::balancing::RankBalancer;
use super::barrier::PeBarrier;
use super::connected::Connected;
use super::device_context::DeviceContext;
use super::gather_field::gather_field;
use super::inject::Injector;
use super::launch::Job;
use super::measure::Measurement;
use super::resources::Resources;
use super::sharing::Sharing;
use super::tune::Tuner;
use super::{doctor, memory};
use crate::config::{Machine, Settings};
use crate::failure::require;
use crate::kernels::{self, KernelSpec, Modules, Program, Storage};
use crate::output::reports::{DeviceSetup, PeReport, RankReport, RankSetup};
use crate::output::{Field, Progress, Writer};
use crate::runtime::{DeviceResources, Pe, engines, kernel_shape, kernel_spec};
use crate::verify::{Outcome, Reference};
use crate::{Benchmark, DeviceKind, Failure, Options, Result};

/// A device with its kernels built and its reference computed.
pub(super) struct ReadyDevice<'run> {
    pub context: &'run DeviceContext,
    pub spec: &'run KernelSpec,
    pub program: &'run Program,
    pub reference: Option<&'run Reference>,
    pub reference_time: Duration,
}

/// Returns the exit status.
pub(crate) fn run(job: &Job, benchmark: &Benchmark) -> Status {
    if job.all_gather(&benchmark.options.doctor).contains(&true) {
        return doctor::examine(job, benchmark);
    }
    job.agree(threads_suit_the_device(&benchmark.options));
    let resources = job.agree(Resources::discover(job, benchmark.options.basic.device));
    let machine =
        Machine { ranks: job.world.size() as u32, on_gpu: resources.on_gpu(), cores: resources.cores };
    let settings = job.agree(Settings::resolve(benchmark, machine));
    let spec = job.agree(kernel_spec(benchmark, &settings));
    job.agree(same_on_all_ranks(job, &settings));
    let mut contexts = job.agree(DeviceContext::open_all(&settings, &resources, job.world.rank()));
    Sharing::find(job, &mut contexts);
    let claims = job.agree(memory::claims(&settings, &spec, &contexts, &job.world));
    job.agree(memory::check(settings.checks.verify, job.all_gather(&claims).into_iter().flatten()));
    Writer::reserve_stdout(&job.console, &settings);
    let open = || {
        let identity = resources.identity(job, &contexts[0].device.info()?, settings.output.label.as_deref());
        Writer::open(&job.console, &settings, identity)
    };
    let mut writer = job.agree(job.is_root().then(open).transpose());
    let modules = Vec::from_iter(contexts.iter().map(|context| Modules::new(&context.device)));
    // A source that does not compile is reported once, here. The programs below find the modules ready.
    job.agree(build_programs(&spec, &modules));

    let mut config = settings.execution.endpoint.clone();
    config.other_gpus = contexts[1..].iter().filter_map(|context| context.device.ordinal()).collect();
    let ranks = job.agree_to_connect(&contexts[0].device, config);
    match engines::try_out(&settings, &contexts[0].device, (&job.world, &ranks.endpoint)) {
        // Only a refusal is sure to have reached every rank.
        Err(refusal @ Failure::Usage(_)) => {
            drop(ranks);
            return job.agree(Err(refusal));
        }
        tried => ranks.or_fail(tried),
    }
    let setups = ranks.or_fail(set_up(&ranks, &settings, &resources, &contexts));
    let ports = settings.decomposition.pes_of(job.world.rank()).map(|pe| Ok(ranks.endpoint.port(pe.port)?));
    let mut ports: Vec<_> = ranks.or_fail(ports.collect());

    let mut benchmark = benchmark.clone();
    if settings.tuning.is_on {
        let mut tuner = Tuner {
            ranks: &ranks,
            setups: &setups,
            contexts: &contexts,
            modules: &modules,
            ports: &mut ports,
        };
        let Some(tuned) = ranks.or_fail(tuner.tune(&benchmark, &settings, machine)) else {
            return Status::WrongOrSlower;
        };
        benchmark = tuned;
    }
    // The writer keeps the settings that were asked for. These differ from them at most in their shape.
    let settings = ranks.or_fail(Settings::resolve(&benchmark, machine));
    let spec = ranks.or_fail(kernel_spec(&benchmark, &settings));
    let (shape, programs) = (kernel_shape(&settings, &spec), ranks.or_fail(build_programs(&spec, &modules)));
    writer.iter_mut().for_each(|writer| writer.announce(&shape, &setups, &resources.core_limits()));

    let references = compute_references(&ranks, &settings, &contexts, &programs);
    let devices = contexts.iter().zip(&programs).zip(&references);
    let devices = Vec::from_iter(devices.map(|((context, program), (reference, time))| ReadyDevice {
        context,
        spec: &spec,
        program,
        reference: reference.as_ref(),
        reference_time: *time,
    }));
    let alarm = Alarm::new(&ranks, &settings);
    writer.iter_mut().for_each(Writer::begin);
    let started = Instant::now();
    for rep in 0.. {
        let Repetition { reports, field, is_last } = ranks.or_fail(repeat(
            &ranks,
            &settings,
            &contexts,
            &devices,
            &alarm,
            &mut ports,
            SoFar { rep, started },
        ));
        if let Some(writer) = &mut writer {
            ranks.or_fail(writer.record(rep, is_last, &setups, &reports));
            ranks.or_fail(field.map_or(Ok(()), |field| writer.write_field(&field)));
        }
        if is_last {
            break;
        }
    }
    writer.iter().for_each(Writer::warn_at_end);
    let outcomes = ranks.or_fail(ranks.all_gather(&writer.map_or(Outcome::Off, |writer| writer.outcome)));
    outcomes[0].status()
}

/// Needs no device, so it is said even where there is none.
fn threads_suit_the_device(options: &Options) -> Result<()> {
    require!(
        options.threads.is_none() || options.basic.device != DeviceKind::Cuda,
        "--threads is for the host device, not for cuda; drop one of them"
    );
    Ok(())
}

/// A launcher can give ranks different command lines, and they would then wait for each other for ever.
fn same_on_all_ranks(job: &Job, settings: &Settings) -> Result<()> {
    let Settings { problem, decomposition, execution: how, checks, output, tuning, runtime, .. } = settings;
    let mut cells = Row::default();
    runtime.set_cells(&mut cells);
    let path = (how.reuse, how.transport, how.registration, how.endpoint.latency, how.endpoint.timeout);
    let mode = (how.engine, how.one_stream, how.nonblocking, how.synchronous, how.repetitions, how.bundles);
    let mode = (mode, how.method, how.overlaps);
    let field = (output.print, output.dump.is_some(), settings.times_solo_updates());
    let all = job.all_gather(&format!(
        "{problem:?} {decomposition:?} {cells:?} {checks:?} {path:?} {mode:?} {field:?} {tuning:?}"
    ));
    let odd = all.iter().position(|other| *other != all[0]);
    require!(
        odd.is_none(),
        "rank {} was given another problem than rank 0; give all ranks the same flags",
        odd.unwrap_or(0)
    );
    Ok(())
}

/// Connects to the neighbouring ranks, and tells rank 0 what each rank has.
fn set_up(
    ranks: &Connected,
    settings: &Settings,
    resources: &Resources,
    contexts: &[DeviceContext],
) -> Result<Vec<RankSetup>> {
    let (endpoint, mut paths) = (&ranks.endpoint, BTreeSet::new());
    for peer in settings.decomposition.neighbours_of(endpoint.rank()) {
        endpoint.connect(peer)?;
        paths.insert(endpoint.path(peer)?);
    }
    let describe = |DeviceContext { device, .. }: &DeviceContext| -> Result<_> {
        let info = device.info()?;
        Ok(DeviceSetup {
            identity: info.identity,
            name: info.name,
            ordinal: device.ordinal(),
            pci_address: info.pci_bus_id,
            under_mps: info.under_mps,
            simulated: info.simulated,
        })
    };
    ranks.gather(&RankSetup {
        host: resources.all[endpoint.rank().index()].host.clone(),
        host_gpus: resources.host_gpus(),
        has_driver_but_no_gpu: resources.has_driver_but_no_gpu(),
        threads: settings.execution.threads,
        devices: contexts.iter().map(describe).collect::<Result<_>>()?,
        paths: paths.into_iter().collect(),
        nic: endpoint.nic(),
        ofi_provider: endpoint.ofi_provider().map(|provider| provider.name),
        notes: endpoint.notes(),
        fallbacks: endpoint.fallbacks(),
    })
}

/// Runs `work` on each item in a thread of its own; the first uses this thread.
fn in_parallel<T: Send, R: Send>(
    ranks: &Connected,
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    std::thread::scope(|scope| {
        let (mut items, work) = (items.into_iter(), &work);
        let first = items.next();
        let spawn =
            |item| std::thread::Builder::new().name("PE".into()).spawn_scoped(scope, move || work(item));
        let no_thread = |error| Failure::CannotRun(format!("cannot start a thread: {error}; use fewer PEs"));
        let threads: Vec<_> = items.map(|item| ranks.or_fail(spawn(item).map_err(no_thread))).collect();
        // A panic has ended the process before a join could see it.
        first.map(work).into_iter().chain(threads.into_iter().flat_map(|thread| thread.join())).collect()
    })
}

/// A program for each device.
pub(super) fn build_programs(spec: &KernelSpec, modules: &[Modules]) -> Result<Vec<Program>> {
    modules.iter().map(|modules| kernels::build_from(spec, modules)).collect()
}

/// Computes each device's reference, once for all repetitions, and says how long that took.
pub(super) fn compute_references(
    ranks: &Connected,
    settings: &Settings,
    contexts: &[DeviceContext],
    programs: &[Program],
) -> Vec<(Option<Reference>, Duration)> {
    let iterations = settings.problem.updates();
    let progress = Progress::new(
        ranks.job.is_root() && settings.checks.verify.field(),
        "reference".into(),
        iterations.into(),
    );
    in_parallel(ranks, contexts.iter().zip(programs), |(context, program)| {
        let started = Instant::now();
        let on_step = |step| {
            progress.set(step);
            // This may take minutes, and a peer that is lost meanwhile must not go unnoticed for so long.
            ranks.or_fail(ranks.check_peers());
        };
        let compute = |cover| Reference::compute(&context.device, program, cover, &on_step);
        let reference = ranks.or_fail(context.cover.as_ref().map(compute).transpose());
        (reference, started.elapsed())
    })
}

/// Rank 0 gets the reports, and after the last repetition the field, if it is wanted.
pub(super) struct Repetition<'run> {
    pub reports: Vec<RankReport>,
    field: Option<Field<'run>>,
    is_last: bool,
}

/// How far a run has got when a repetition begins.
pub(super) struct SoFar {
    /// The number of this repetition.
    pub rep: u32,
    /// When the first one began.
    pub started: Instant,
}

/// One repetition, in memory of its own.
pub(super) fn repeat<'run>(
    ranks: &Connected,
    settings: &'run Settings,
    contexts: &[DeviceContext],
    devices: &[ReadyDevice],
    alarm: &Alarm,
    ports: &mut [Port],
    so_far: SoFar,
) -> Result<Repetition<'run>> {
    let (Settings { problem, decomposition, .. }, repetitions) = (settings, settings.execution.repetitions);
    let progress = Progress::new(
        ranks.job.is_root() && !settings.tuning.is_trial,
        repetitions.name_of(so_far.rep),
        problem.total_iterations().into(),
    );
    let barrier = PeBarrier::new(ranks, decomposition.pes_per_rank);
    let pools: Vec<_> = devices.iter().map(|ready| Pool::new(&ready.context.device)).collect();
    let places = devices
        .iter()
        .zip(&pools)
        .flat_map(|(ready, pool)| ready.context.pes.iter().map(move |&pe| (ready, pool, pe)));
    // The rank's first PE that has a chare moves the progress bar and injects the fault.
    let leader =
        decomposition.pes_of(ranks.endpoint.rank()).find(|&pe| !decomposition.stretch(pe).is_empty());
    let balancer = || RankBalancer::new(ranks, settings, devices[0].spec, &barrier, contexts);
    let balancer = settings.balancing.is_on().then(balancer).transpose()?;
    ranks.endpoint.restart_stats();

    let results =
        in_parallel(ranks, places.zip(ports), |((ready, pool, address), port)| -> (PeReport, Arc<Storage>) {
            let shared = DeviceResources {
                device: &ready.context.device,
                spec: ready.spec,
                program: ready.program,
                pool,
                ranks: Some((&ranks.job.world, &ranks.endpoint)),
            };
            let (mut pe, leads) =
                (ranks.or_fail(Pe::new(settings, address, &shared, |_| {})), leader == Some(address));
            let mut measurement = Measurement {
                settings,
                job: ranks.job,
                barrier: &barrier,
                alarm,
                injector: ranks.or_fail(Injector::new(settings, port, shared.device, leads)),
                pe: &mut pe,
                port,
                progress: leads.then_some(&progress),
                shared: &shared,
                sharing: ready.context.sharing,
                balancer: balancer.as_ref(),
                origin: Instant::now(),
                waiting: Duration::ZERO,
                balancing: Duration::ZERO,
            };
            // A failure ends the job from here, while the memory that the device may be using still stands.
            let mut report = ranks.or_fail(measurement.run(ready.reference));
            report.verify_s += ready.reference_time.as_secs_f64();
            (report, pe.kernels.storage.clone())
        });
    drop(progress);

    let (pes, storages): (Vec<_>, Vec<_>) = results.into_iter().unzip();
    let is_last =
        ranks.all_gather(&repetitions.end_with(so_far.rep, so_far.started.elapsed()))?.contains(&true);
    let wants_field = is_last && settings.output.needs_field();
    let field = if wants_field { gather_field(problem, devices[0].spec, ranks, &storages)? } else { None };
    // What is still registered once the buffers are gone has leaked.
    drop((storages, pools));
    let reconnected = ranks.endpoint.reconnected().into_iter().map(|(peer, _)| peer).collect();
    let mut report = RankReport { pes, stats: ranks.endpoint.stats(), reconnected, balancing: None };
    balancer.into_iter().for_each(|balancer| balancer.add_to(&mut report));
    Ok(Repetition { reports: ranks.gather(&report)?, field, is_last })
}
