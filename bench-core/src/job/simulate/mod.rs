//! `--simulate`: the real chares, schedulers and endpoints, under many seeded schedules.

mod schedule;
mod virtual_rank;
mod witness;

use device_buffer::{Device, Rank, Transport};
use halo_pattern::BlockId;
use witness::Score;

use super::launch::Job;
use super::memory;
use crate::config::{Machine, Settings};
use crate::failure::require;
use crate::kernels;
use crate::output::Progress;
use crate::output::verdict::describe;
use crate::output::warnings::no_halo_between_ranks;
use crate::runtime::kernel_spec;
use crate::verify::{Cover, Outcome, Reference};
use crate::{Benchmark, DeviceKind, Exchange, Failure, Options, Result};
use bench_schema::Status;

/// An endpoint, its queues and its first arena.
const BYTES_PER_PE: u64 = 128 << 10;

/// Returns the exit status.
pub(crate) fn simulate(job: &Job, benchmark: &Benchmark, ranks: u32) -> Result<Status> {
    let machine = Machine { ranks, on_gpu: false, cores: 1 };
    let (first, host) = (Settings::resolve(benchmark, machine)?, Device::host(0)?);
    let (Settings { problem, decomposition, checks, .. }, spec) = (&first, kernel_spec(benchmark, &first)?);
    refuse_what_needs_real_ranks(job, &benchmark.options, &first)?;
    // The witness keeps a copy of each message, and a virtual device's arenas are part empty.
    let chares = (0..decomposition.chares())
        .map(|id| 3 * memory::bytes_of_chare(&first, &spec, BlockId(id))[0])
        .sum::<u64>();
    let needed = chares
        + 2 * problem.rule.cell_bytes() * problem.cells()
        + u64::from(decomposition.pes()) * BYTES_PER_PE;
    memory::fits(checks.verify, "host memory", needed, host.available_memory()?)?;

    let schedules = benchmark.options.schedules.unwrap_or(1);
    job.say(&format!(
        "Simulating {schedules} schedules from seed {}: {ranks} ranks, {} PEs, {} chares, {} iterations, reuse {}",
        problem.seed,
        decomposition.pes(),
        decomposition.chares(),
        problem.total_iterations(),
        first.execution.reuse_word(),
    ));
    let (program, progress) =
        (kernels::build(&spec, &host)?, Progress::new(true, "schedules".into(), schedules));
    let pes: Vec<_> = (0..ranks).flat_map(|rank| decomposition.pes_of(Rank(rank))).collect();
    let cover = checks.verify.field().then(|| Cover::new(problem, decomposition, &pes)).flatten();
    let (mut score, mut failed, mut halted, mut reconnects, mut first_failure) =
        (Score::default(), 0, 0, 0, None);
    let (mut benchmark, mut migrations) = (benchmark.clone(), 0);
    let (mut worst, mut inconclusive, mut first_doubt, mut has_crossed) = (Outcome::Off, 0, None, false);
    for schedule in 0..schedules {
        let seed = problem.seed.wrapping_add(schedule);
        benchmark.options.seed = Some(seed);
        let settings = Settings::resolve(&benchmark, machine)?;
        let spec = kernel_spec(&benchmark, &settings)?;
        let compute = |cover| Reference::compute(&host, &program, cover, &|_| {});
        let reference = cover.as_ref().map(compute).transpose()?;
        let in_seed = |failure| Failure::CannotRun(format!("in the schedule of --seed {seed}: {failure}"));
        let ending = schedule::run(&settings, &spec, &program, reference.as_ref()).map_err(in_seed)?;
        if checks.verify.messages() && ending.score.missed + ending.score.false_alarms > 0 {
            return Err(in_seed(Failure::internal(format!(
                "the checker disagrees with the truth: {:?}",
                ending.score
            ))));
        }
        score += ending.score;
        reconnects += ending.reconnects;
        migrations += ending.migrations;
        halted += u64::from(ending.verdict.is_none());
        has_crossed |= ending.has_read_off_rank;
        let (outcome, verdict) = (ending.outcome(checks), ending.verdict.as_ref());
        let in_words =
            || verdict.map(|verdict| format!("\n{}", describe(verdict, &settings))).unwrap_or_default();
        worst = worst.max(outcome);
        if outcome == Outcome::Fail {
            failed += 1;
            first_failure.get_or_insert_with(|| {
                format!(
                    "First failing seed: {seed} ({} wrong reads in {:?} of virtual time); --seed {seed} replays it{}",
                    ending.score.wrong, ending.virtual_time, in_words()
                )
            });
        } else if outcome == Outcome::Inconclusive
            || verdict.is_some_and(|verdict| verdict.nonfinite_cells > 0)
        {
            inconclusive += u64::from(outcome == Outcome::Inconclusive);
            first_doubt.get_or_insert_with(|| format!("First doubtful seed: {seed}{}", in_words()));
        }
        progress.set(schedule + 1);
    }
    drop(progress);

    job.say(&format!(
        "Schedules: {} passed, {failed} read a wrong value, 0 deadlocked; {reconnects} reconnects",
        schedules - failed - inconclusive
    ));
    if inconclusive > 0 {
        job.say(&format!("The other {inconclusive} were inconclusive"));
    }
    if first.balancing.is_on() {
        job.say(&format!("Migrations: {migrations} moves, chosen by seeded loads"));
    }
    if halted > 0 {
        job.say(&format!(
            "In {halted} of them a rank was lost, and every survivor accounted for all its operations"
        ));
    }
    if checks.verify.messages() {
        let Score { reads, wrong, missed, false_alarms } = score;
        job.say(&format!(
            "Checker: {reads} reads, {wrong} wrong in truth, {missed} missed, {false_alarms} false alarms"
        ));
    }
    first_failure.or(first_doubt).iter().for_each(|text| job.say(text));
    no_halo_between_ranks(&first)
        .filter(|_| !has_crossed)
        .iter()
        .for_each(|warning| job.warn(&warning.to_string()));
    Ok(worst.status())
}

fn refuse_what_needs_real_ranks(job: &Job, options: &Options, settings: &Settings) -> Result<()> {
    require!(job.world.size() == 1, "--simulate makes its own ranks; run it without mpirun");
    let writes = settings.output.files().next().is_some();
    let transport = Transport::from(options.transport);
    let obstacles = [
        (
            writes
                || settings.output.print
                || options.placement
                || settings.output.profile
                || options.reps.is_some(),
            "measures and writes nothing; drop the output flags and --reps",
        ),
        (options.basic.device == DeviceKind::Cuda, "has a virtual device; drop --device"),
        (
            transport.facts().is_some_and(|facts| !facts.can_be_simulated),
            &format!("has no {}; use --transport ipc for one-sided gets", transport.name()),
        ),
        (settings.execution.synchronous, "has no barriers; drop -y"),
        (settings.problem.exchange != Exchange::Halo, "judges the cells that are read; drop -n and -e"),
    ];
    obstacles
        .iter()
        .find(|(applies, _)| *applies)
        .map_or(Ok(()), |(_, why)| Err(Failure::Usage(format!("--simulate {why}"))))
}
