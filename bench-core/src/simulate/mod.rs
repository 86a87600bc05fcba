//! `--simulate`: the real chares, schedulers and endpoints, under many seeded schedules.

mod schedule;
mod witness;

use device_buffer::{Device, Rank};
use witness::Score;

use crate::failure::require;
use crate::grid::{ChareId, volume};
use crate::harness::{EXIT_WRONG, Job, Progress};
use crate::kernels::{self, storage::Storage};
use crate::options::{DeviceKind, EngineKind, Exchange, TransportKind};
use crate::plan::{Machine, Plan};
use crate::verify::{Cover, Reference};
use crate::{Benchmark, Failure, Result};

/// An endpoint, its queues and its first arena.
const BYTES_PER_PE: u64 = 128 << 10;

/// Returns the exit status.
pub(crate) fn simulate(job: &Job, benchmark: &Benchmark, ranks: u32) -> Result<u8> {
    let machine = Machine { ranks, on_gpu: false, cores: 1 };
    let (first, host) = (Plan::new(benchmark, machine)?, Device::host(0)?);
    refuse_what_needs_real_ranks(job, &first)?;
    let chares =
        (0..first.grid.chares()).map(|id| 3 * Storage::bytes_per_chare(&first, ChareId(id))).sum::<u64>();
    let needed = chares + 16 * volume(first.grid.size) + u64::from(first.placement.pes()) * BYTES_PER_PE;
    crate::run::memory::fits(&first, "host memory", needed, host.available_memory()?)?;

    let (grid, schedules) = (first.grid, benchmark.options.schedules.unwrap_or(1));
    job.say(&format!(
        "Simulating {schedules} schedules from seed {}: {ranks} ranks, {} PEs, {} chares, {} iterations, reuse {}",
        first.seed,
        first.placement.pes(),
        grid.chares(),
        first.total_iterations(),
        first.reuse_word(),
    ));
    let (program, progress) =
        (kernels::build(&first, &host)?, Progress::new(true, "schedules".into(), schedules));
    let pes: Vec<_> = (0..ranks).flat_map(|rank| first.placement.pes_of(Rank(rank))).collect();
    let (mut score, mut failed, mut halted, mut reconnects, mut first_failure) =
        (Score::default(), 0, 0, 0, None);
    let mut benchmark = benchmark.clone();
    for schedule in 0..schedules {
        let seed = first.seed.wrapping_add(schedule);
        benchmark.options.seed = Some(seed);
        let plan = Plan::new(&benchmark, machine)?;
        let reference = Cover::new(&plan, &pes)
            .map(|cover| Reference::compute(&plan, &host, program.as_ref(), &cover, &|_| {}))
            .transpose()?;
        let in_seed = |failure| Failure::CannotRun(format!("in the schedule of --seed {seed}: {failure}"));
        let ending = schedule::run(&plan, program.as_ref(), reference.as_ref()).map_err(in_seed)?;
        if plan.verify.messages() && ending.score.missed + ending.score.false_alarms > 0 {
            return Err(in_seed(Failure::internal(format!(
                "the checker disagrees with the truth: {:?}",
                ending.score
            ))));
        }
        score += ending.score;
        reconnects += ending.reconnects;
        halted += u64::from(ending.verdict.is_none());
        if ending.score.wrong > 0 || ending.verdict.as_ref().is_some_and(|verdict| verdict.failed(&plan)) {
            failed += 1;
            first_failure.get_or_insert_with(|| {
                let verdict = ending.verdict.map(|verdict| format!("\n{}", verdict.describe(&plan))).unwrap_or_default();
                format!(
                    "First failing seed: {seed} ({} wrong reads in {:?} of virtual time); --seed {seed} replays it{verdict}",
                    ending.score.wrong, ending.virtual_time
                )
            });
        }
        progress.set(schedule + 1);
    }
    drop(progress);

    job.say(&format!(
        "Schedules: {} passed, {failed} read a wrong value, 0 deadlocked; {reconnects} reconnects",
        schedules - failed
    ));
    if halted > 0 {
        job.say(&format!(
            "In {halted} of them a rank was lost, and every survivor accounted for all its operations"
        ));
    }
    if first.verify.messages() {
        let Score { reads, wrong, missed, false_alarms } = score;
        job.say(&format!(
            "Checker: {reads} reads, {wrong} wrong in truth, {missed} missed, {false_alarms} false alarms"
        ));
    }
    first_failure.iter().for_each(|failure| job.say(failure));
    Ok(if failed > 0 { EXIT_WRONG } else { 0 })
}

fn refuse_what_needs_real_ranks(job: &Job, plan: &Plan) -> Result<()> {
    let options = &plan.options;
    require!(job.world.size() == 1, "--simulate makes its own ranks; run it without mpirun");
    let writes = [&options.basic.csv, &options.basic.dump, &options.per_rank_csv, &options.trace]
        .iter()
        .any(|path| path.is_some());
    let obstacles = [
        (
            writes || plan.print || options.placement || options.reps.is_some(),
            "measures and writes nothing; drop the output flags and --reps",
        ),
        (options.basic.device == DeviceKind::Cuda, "has a virtual device; drop --device"),
        (
            matches!(options.transport, TransportKind::Verbs),
            "has no verbs; use --transport ipc for one-sided gets",
        ),
        (
            plan.engine == EngineKind::Dataflow,
            "tries the scheduler, which dataflow does not use; use another --engine",
        ),
        (plan.synchronous, "has no barriers; drop -y"),
        (plan.exchange != Exchange::Halo, "judges the cells that are read; drop -n and -e"),
    ];
    obstacles
        .iter()
        .find(|(applies, _)| *applies)
        .map_or(Ok(()), |(_, why)| Err(Failure::Usage(format!("--simulate {why}"))))
}
