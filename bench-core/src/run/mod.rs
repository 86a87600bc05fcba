//! A whole run on one rank: check, connect, compute the reference, and measure each repetition.

mod alarm;
mod doctor;
mod measure;
pub(crate) mod memory;
mod team;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alarm::Alarm;
use device_buffer::{Address, Device, Pool, Port};
use measure::Measurement;
use team::Team;

use crate::failure::require;
use crate::harness::{Connected, EXIT_WRONG, Identity, Job, Neighbourhood, Progress};
use crate::kernels::storage::Storage;
use crate::kernels::{self, Program};
use crate::options::{DeviceKind, Options, Reuse};
use crate::pe::{Pe, Site};
use crate::plan::{Machine, Plan};
use crate::record::field::Field;
use crate::record::{DeviceSetup, Outputs, PeReport, RankReport, RankSetup, doubts};
use crate::verify::{Cover, Reference};
use crate::{Benchmark, Failure, Result};

/// One of the rank's devices, and the PEs that use it.
struct Seat {
    device: Device,
    pes: Vec<Address>,
    /// The boxes of its reference, if it needs one.
    cover: Option<Cover>,
}

/// A seat that is ready to run.
struct Bench<'run> {
    seat: &'run Seat,
    program: &'run dyn Program,
    reference: Option<Reference>,
    reference_time: Duration,
}

/// Returns the exit status.
pub(crate) fn run(job: &Job, benchmark: &Benchmark) -> u8 {
    if job.all_gather(&benchmark.options.doctor).contains(&true) {
        return doctor::examine(job, benchmark);
    }
    job.agree(threads_suit_the_device(&benchmark.options));
    let around = job.agree(Neighbourhood::survey(job, benchmark.options.basic.device));
    let machine = Machine { ranks: job.world.size() as u32, on_gpu: around.on_gpu(), cores: around.cores };
    let plan = job.agree(Plan::new(benchmark, machine));
    job.agree(same_on_all_ranks(job, &plan));
    let seats = job.agree(take_seats(job, &plan, &around));
    let claims = job.agree(memory::claims(&plan, &seats, &job.world));
    job.agree(memory::check(&plan, job.all_gather(&claims).into_iter().flatten()));
    let open = || {
        let identity = Identity::new(job, &around, &seats[0].device.info()?, plan.options.label.as_deref());
        Outputs::open(job, &plan, identity)
    };
    let mut outputs = job.agree(job.is_root().then(open).transpose());
    let programs: Vec<_> = job.agree(seats.iter().map(|seat| kernels::build(&plan, &seat.device)).collect());

    let mut config = plan.endpoint.clone();
    config.other_gpus = seats[1..].iter().filter_map(|seat| seat.device.ordinal()).collect();
    let ranks = job.agree_to_connect(&seats[0].device, config);
    let setups = ranks.or_fail(set_up(&ranks, &plan, &seats));
    if let Some(outputs) = &mut outputs {
        outputs.announce(&setups);
        if plan.options.reuse == Some(Reuse::Unguarded) {
            job.warn("unguarded zero-copy can corrupt a neighbour's ghosts, as -z alone does in Charm++; -a is safe");
        }
        let notes: BTreeSet<_> = setups.iter().flat_map(|setup| &setup.notes).collect();
        notes.iter().for_each(|note| job.warn(note));
        outputs.warn_of(doubts::before_running(&plan, &around, &setups));
    }

    let benches = prepare(&ranks, &plan, &seats, &programs);
    let ports = plan.placement.pes_of(job.world.rank()).map(|pe| Ok(ranks.endpoint.port(pe.port)?));
    let mut ports: Vec<_> = ranks.or_fail(ports.collect());
    let alarm = Alarm::new(&ranks, &plan);
    for rep in 0..plan.options.reps.unwrap_or(1) {
        let (reports, field) = ranks.or_fail(repeat(&ranks, &plan, &benches, &alarm, &mut ports, rep));
        if let Some(outputs) = &mut outputs {
            ranks.or_fail(outputs.record(rep, &setups, &reports));
            ranks.or_fail(field.map_or(Ok(()), |field| outputs.write_field(&field)));
        }
    }
    outputs.iter().for_each(Outputs::voice_doubts);
    let verdicts = ranks.or_fail(ranks.all_gather(&outputs.is_some_and(|outputs| outputs.failed)));
    if verdicts.contains(&true) { EXIT_WRONG } else { 0 }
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
fn same_on_all_ranks(job: &Job, plan: &Plan) -> Result<()> {
    let Plan {
        placement, warmup, iterations, exchange, init, seed, verify, synchronous, print, options, ..
    } = plan;
    let shape = (placement, warmup, iterations, exchange, init, seed, verify, synchronous, print);
    let flags =
        (plan.stencil.name(), options.reuse, options.transport, options.reps, options.basic.dump.is_some());
    let mode = (plan.engine, plan.registration, plan.one_stream, plan.nonblocking, plan.lag, options.fault);
    let times = (plan.endpoint.latency, plan.endpoint.timeout);
    let all = job.all_gather(&format!("{shape:?} {flags:?} {mode:?} {times:?}"));
    let odd = all.iter().position(|other| *other != all[0]);
    require!(
        odd.is_none(),
        "rank {} was given another problem than rank 0; give all ranks the same flags",
        odd.unwrap_or(0)
    );
    Ok(())
}

fn take_seats(job: &Job, plan: &Plan, around: &Neighbourhood) -> Result<Vec<Seat>> {
    let devices = around.open(plan.placement.pes_per_rank, plan.threads)?;
    let count = devices.len();
    let seat = |(index, device)| {
        let on_it =
            |pe: &Address| usize::from(pe.port) * count / plan.placement.pes_per_rank as usize == index;
        let pes: Vec<_> = plan.placement.pes_of(job.world.rank()).filter(on_it).collect();
        Seat { device, cover: Cover::new(plan, &pes), pes }
    };
    Ok(devices.into_iter().enumerate().map(seat).collect())
}

/// Connects to the neighbouring ranks, and tells rank 0 what each rank has.
fn set_up(ranks: &Connected, plan: &Plan, seats: &[Seat]) -> Result<Vec<RankSetup>> {
    let (endpoint, mut paths) = (&ranks.endpoint, BTreeSet::new());
    for peer in plan.neighbours_of(endpoint.rank()) {
        endpoint.connect(peer)?;
        paths.insert(endpoint.path(peer)?);
    }
    let describe = |seat: &Seat| -> Result<_> {
        let info = seat.device.info()?;
        Ok(DeviceSetup {
            identity: info.identity,
            name: info.name,
            ordinal: seat.device.ordinal(),
            under_mps: info.under_mps,
            simulated: info.simulated,
        })
    };
    ranks.gather(&RankSetup {
        host: ranks.job.world.host_name(),
        threads: plan.threads,
        devices: seats.iter().map(describe).collect::<Result<_>>()?,
        paths: paths.into_iter().collect(),
        nic: endpoint.nic(),
        notes: endpoint.notes(),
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

/// Computes each device's reference, once for all repetitions.
fn prepare<'run>(
    ranks: &Connected,
    plan: &Plan,
    seats: &'run [Seat],
    programs: &'run [Arc<dyn Program>],
) -> Vec<Bench<'run>> {
    let progress = Progress::new(
        ranks.job.is_root() && plan.verify.field(),
        "reference".into(),
        plan.total_iterations().into(),
    );
    in_parallel(ranks, seats.iter().zip(programs), |(seat, program)| {
        let (started, program) = (Instant::now(), program.as_ref());
        let on_step = |step| {
            progress.set(step);
            // This may take minutes, and a peer that is lost meanwhile must not go unnoticed for so long.
            ranks.or_fail(ranks.look_around());
        };
        let reference = seat
            .cover
            .as_ref()
            .map(|cover| ranks.or_fail(Reference::compute(plan, &seat.device, program, cover, &on_step)));
        Bench { seat, program, reference, reference_time: started.elapsed() }
    })
}

/// One repetition, in memory of its own. Rank 0 gets the reports, and after the last one the field, if it is wanted.
fn repeat(
    ranks: &Connected,
    plan: &Plan,
    benches: &[Bench],
    alarm: &Alarm,
    ports: &mut [Port],
    rep: u32,
) -> Result<(Vec<RankReport>, Option<Field>)> {
    let reps = plan.options.reps.unwrap_or(1);
    let progress = Progress::new(
        ranks.job.is_root(),
        format!("repetition {} of {reps}", rep + 1),
        plan.total_iterations().into(),
    );
    let team = Team::new(ranks, plan.placement.pes_per_rank);
    let pools: Vec<_> = benches.iter().map(|bench| Pool::new(&bench.seat.device)).collect();
    let places = benches
        .iter()
        .zip(&pools)
        .flat_map(|(bench, pool)| bench.seat.pes.iter().map(move |&pe| (bench, pool, pe)));
    ranks.endpoint.restart_stats();

    let results =
        in_parallel(ranks, places.zip(ports), |((bench, pool, address), port)| -> (PeReport, Arc<Storage>) {
            let site = Site { device: &bench.seat.device, program: bench.program, pool };
            let mut pe = ranks.or_fail(Pe::new(plan, address, site, |_| {}));
            let leads =
                plan.placement.pes_of(address.rank).find(|&pe| !plan.placement.stretch(pe).is_empty())
                    == Some(address);
            let mut measurement = Measurement {
                plan,
                team: &team,
                alarm,
                pe: &mut pe,
                port,
                progress: leads.then_some(&progress),
                fault: plan.options.fault.filter(|fault| leads && fault.rank == address.rank),
                epoch: Instant::now(),
                waiting: Duration::ZERO,
            };
            // A failure ends the job from here, while the memory that the device may be using still stands.
            let mut report = ranks.or_fail(measurement.run(bench.reference.as_ref()));
            report.verify_s += bench.reference_time.as_secs_f64();
            (report, pe.kernels.storage.clone())
        });
    drop(progress);

    let (pes, storages): (Vec<_>, Vec<_>) = results.into_iter().unzip();
    let wants_field = rep + 1 == reps && (plan.print || plan.options.basic.dump.is_some());
    let field = wants_field.then(|| Field::gather(plan, ranks, &storages)).transpose()?;
    // What is still registered once the buffers are gone has leaked.
    drop((storages, pools));
    let reconnected = ranks.endpoint.reconnected().into_iter().map(|(peer, _)| peer).collect();
    Ok((ranks.gather(&RankReport { pes, stats: ranks.endpoint.stats(), reconnected })?, field))
}
