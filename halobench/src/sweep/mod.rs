//! `halobench sweep`: launches every case of a plan, records it, and reports.

mod allocation;
mod grid;
mod job;
mod journal;
mod outcome;
mod plan;
mod process;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fmt, fs};

use anyhow::{Context, Result};

use crate::check::Criteria;
use crate::cli::SweepArgs;
use crate::results::PER_RANK_FILE;
use crate::wording::count;
use crate::{Status, console, report};
use job::Job;
use journal::Journal;
use outcome::Judgement;
pub use outcome::Outcome;
use plan::{Plan, RankChoice};

/// Marks an error as a fault of the plan, which is bad usage.
#[derive(Debug)]
pub struct BadPlan(PathBuf);

impl fmt::Display for BadPlan {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "plan {}", self.0.display())
    }
}

/// One repetition of one job.
struct Launch<'a> {
    job: &'a Job,
    rep: u32,
}

impl Launch<'_> {
    fn id(&self) -> String {
        format!("{}-{}", self.job.id, self.rep)
    }
}

/// The part of a launch's id that all repetitions share.
pub fn case_of(launch: &str) -> &str {
    launch.split_once('-').map_or(launch, |(case, _)| case)
}

/// Every job once, then every job again: slow drift then widens the intervals instead of favouring a case.
fn interleaved(jobs: &[Job]) -> impl Iterator<Item = Launch<'_>> {
    let rounds = jobs.iter().map(|job| job.repetitions).max().unwrap_or(0);
    (0..rounds).flat_map(move |rep| {
        jobs.iter().filter(move |job| rep < job.repetitions).map(move |job| Launch { job, rep })
    })
}

/// The plan, with its cases as commands for this machine.
fn prepare(args: &SweepArgs) -> Result<(Plan, Vec<Job>)> {
    let load = |all| {
        Plan::load(&args.plan, RankChoice { chosen: args.ranks, all }).context(BadPlan(args.plan.clone()))
    };
    let (mut plan, launcher) = (load(args.ranks)?, args.launcher.as_deref());
    process::catch_interrupts()?;
    if plan.fills_allocation {
        let (ranks, why) = allocation::ranks(|| job::gpus_per_host(&plan, launcher))?;
        console::note(format_args!(
            "note: using {}, {why}; --ranks changes that",
            count(ranks as usize, "rank")
        ));
        plan = load(Some(ranks))?;
    }
    plan.checks |= args.criteria != Criteria::default();
    // Rank 0 writes it, and may be started in another folder.
    let out = args.out.as_deref().filter(|_| plan.checks).map(std::path::absolute).transpose()?;
    let jobs = job::resolve(&plan, launcher, out.map(|out| out.join(PER_RANK_FILE)).as_deref())?;
    Ok((plan, jobs))
}

pub fn run(args: &SweepArgs) -> Result<Status> {
    let prepared = prepare(args);
    if process::is_interrupted() {
        return Ok(Status::Interrupted);
    }
    let (plan, jobs) = prepared?;
    let launches: usize = jobs.iter().map(|job| job.repetitions as usize).sum();
    console::note(format_args!("{}, {}", count(jobs.len(), "case"), count(launches, "launch")));
    let Some(out) = args.out.as_deref().filter(|_| !args.dry_run) else {
        let commands: Vec<_> = jobs.iter().map(|job| job.invocation.with_environment()).collect();
        return console::print(commands.join("\n")).map(|()| Status::Success);
    };

    let mut journal = Journal::open(out)?;
    let store_criteria = |is_unfinished| {
        let mut criteria = args.criteria.clone();
        let nodes = allocation::nodes().filter(|_| plan.fills_allocation);
        (criteria.hosts, criteria.is_unfinished) =
            (criteria.hosts.or(nodes.map(|nodes| nodes as usize)), is_unfinished);
        if plan.checks { criteria.store(out) } else { Ok(()) }
    };
    store_criteria(true)?;
    if args.retry_failed {
        let planned: HashSet<_> = jobs.iter().map(|job| job.id.as_str()).collect();
        journal.forget(|launch, outcome| outcome.is_worth_retrying() && planned.contains(case_of(launch)))?;
    }
    let done_before = interleaved(&jobs).filter(|launch| journal.outcome(&launch.id()).is_some()).count();
    note_what_is_kept(out, done_before, journal.launches() - done_before);

    let mut progress = Progress { start: Instant::now(), done_before, done_now: 0, launches };
    let mut refused = HashSet::new();
    for launch in interleaved(&jobs) {
        if journal.outcome(&launch.id()).is_some() {
            continue;
        }
        if refused.contains(&launch.job.id) {
            progress.launches -= 1;
            continue;
        }
        console::note(format_args!("{progress} {}", launch.job.invocation));
        let finished = launch.job.invocation.run(plan.timeout)?;
        let (judgement, is_interrupted) = (outcome::judge(&finished), process::is_interrupted());
        if !is_interrupted || judgement.outcome == Outcome::Wrong {
            record(&launch, &finished, judgement, &mut journal, out)?;
        }
        if is_interrupted {
            console::note("interrupted; the same command resumes");
            return Ok(Status::Interrupted);
        }
        refused.extend(finished.was_bad_usage().then_some(&launch.job.id));
        progress.done_now += 1;
    }

    store_criteria(false)?;
    let machine = report::run(&[out.to_owned()], out, plan.checks.then_some(&args.criteria))?;
    let outcomes = || interleaved(&jobs).filter_map(|launch| journal.outcome(&launch.id()));
    if outcomes().any(Outcome::is_worth_retrying) {
        let remedy = match refused.len() {
            0 => "--retry-failed runs them again".into(),
            cases => {
                format!("the benchmark refused the flags of {}, so correct the plan", count(cases, "case"))
            }
        };
        console::note(format_args!("note: see {} for the failures; {remedy}", out.join("logs").display()));
    }
    let by_launches = outcomes().max().map_or(Status::Success, Outcome::status);
    Ok(match machine.filter(|_| plan.checks).map(|machine| machine.status()) {
        Some(verdict) if verdict == Status::WrongOrSlower || by_launches == Status::Success => verdict,
        _ => by_launches,
    })
}

fn note_what_is_kept(out: &Path, of_this_plan: usize, of_others: usize) {
    let out = out.display();
    if of_this_plan > 0 {
        let done = count(of_this_plan, "launch");
        console::note(format_args!(
            "resuming: {out} already holds {done}; to measure afresh, choose another --out"
        ));
    }
    if of_others > 0 {
        let others = count(of_others, "launch");
        console::note(format_args!(
            "note: {out} also holds {others} not in this plan, which the report includes"
        ));
    }
}

fn record(
    launch: &Launch,
    finished: &process::Finished,
    judgement: Judgement,
    journal: &mut Journal,
    out: &Path,
) -> Result<()> {
    let Launch { job, rep } = launch;
    let cell = |name: &str, value: String| (name.to_owned(), value);
    let Judgement { outcome, mut rows, detail } = judgement;
    let has_failed_check = rows.iter().flatten().any(|(name, value)| name == "verified" && value == "fail");
    let remark = match outcome {
        Outcome::Caught => "the check found wrong values, as it should in this unsafe mode",
        Outcome::Wrong if has_failed_check => "the check found wrong values in a mode that should be safe",
        Outcome::Wrong if !rows.is_empty() => "the check passed although a halo was corrupted on purpose",
        _ => "",
    };
    if outcome != Outcome::Ok {
        let separator = if remark.is_empty() || detail.is_empty() { "" } else { "; then " };
        console::note(format_args!("    {}: {remark}{separator}{detail}", outcome.name()));
    }
    if rows.is_empty() {
        rows.push(vec![
            cell("benchmark", job.benchmark.clone()),
            cell("command", job.invocation.to_string()),
        ]);
    }
    for row in &mut rows {
        // Each launch calls itself repetition 0. Of two cells with one name, the later is kept.
        row.extend([cell("rep", rep.to_string()), cell("label", job.label.clone())]);
    }
    journal.record(&launch.id(), outcome, &detail, &rows)?;
    if outcome == Outcome::Ok {
        return Ok(());
    }
    let log = out.join("logs").join(format!("{}.log", launch.id()));
    let text = format!("$ {}\n{}{}", job.invocation.with_environment(), finished.stderr, finished.stdout);
    fs::create_dir_all(out.join("logs"))
        .and_then(|()| fs::write(&log, text))
        .with_context(|| format!("cannot write {}", log.display()))?;
    Ok(())
}

struct Progress {
    start: Instant,
    done_before: usize,
    done_now: usize,
    launches: usize,
}

impl fmt::Display for Progress {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let done = self.done_before + self.done_now;
        write!(formatter, "[{}/{}", done + 1, self.launches)?;
        if self.done_now > 0 {
            let seconds =
                self.start.elapsed().as_secs_f64() / self.done_now as f64 * (self.launches - done) as f64;
            let left = Duration::from_secs(seconds.ceil() as u64);
            write!(formatter, ", about {} left", humantime::format_duration(left))?;
        }
        formatter.write_str("]")
    }
}
