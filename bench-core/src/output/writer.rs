//! All that rank 0 writes for a run.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use bench_schema::files::{Unwritable, check_folder_writable, check_writable, resolved};
use bench_schema::{Column, CsvAppender, Row, RowKind, Warning};
use halo_pattern::BlockId;

use super::console::Console;
use super::core_limit::CoreLimit;
use super::field::{self, Field};
use super::identity::stamped;
use super::reports::{RankReport, RankSetup};
use super::soak::SoakClock;
use super::verdict::describe;
use super::warnings::{self, MeasurementWarning};
use super::{lines, row, slow_ranks, trace};
use crate::config::Settings;
use crate::failure::require;
use crate::kernel_shape::KernelShape;
use crate::verify::{Outcome, Verdict};
use crate::{Failure, Result, Reuse};

pub(crate) struct Writer<'run> {
    console: &'run Console,
    settings: &'run Settings,
    /// What every row of the run begins as.
    common_cells: Row,
    csv: Option<CsvAppender>,
    per_rank_csv: Option<CsvAppender>,
    /// The warnings that hold for every repetition.
    standing: Vec<MeasurementWarning>,
    /// The least and the most time per iteration of any repetition.
    averages_us: [f64; 2],
    /// The ranks that have been warned of.
    slow_ranks: BTreeSet<usize>,
    has_warned_of_no_halo: bool,
    soak: Option<Soak>,
    longest_tail: f64,
    converged: bool,
    /// The worst of any repetition.
    pub outcome: Outcome,
}

/// A soak's repetitions so far.
struct Soak {
    clock: SoakClock,
    verdict: Verdict,
    failed: u32,
}

impl<'run> Writer<'run> {
    /// Every rank calls this, although only rank 0 writes.
    pub fn reserve_stdout(console: &Console, settings: &Settings) {
        if settings.output.files().any(|path| CsvAppender::is_stdout(path)) {
            console.reserve_stdout();
        }
    }

    /// Checks every file, and changes none.
    pub fn open(console: &'run Console, settings: &'run Settings, identity: Row) -> Result<Self> {
        let output = &settings.output;
        let (csv, per_rank_csv, paths) = (&output.csv, &output.per_rank_csv, Vec::from_iter(output.files()));
        for (index, path) in paths.iter().enumerate() {
            let again = paths[..index]
                .iter()
                .any(|other| resolved(other) == resolved(path) && path.as_os_str() != "/dev/null");
            require!(!again, "{} is named for two outputs; give each its own file", path.display());
        }
        let replaced = [(&output.dump, "dump", field::OPENING), (&output.trace, "trace", trace::OPENING)];
        for (path, kind, opening) in replaced {
            let Some(path) = path else { continue };
            require!(
                !CsvAppender::is_stdout(path),
                "only a CSV can go to standard output; name a file for --dump and --trace"
            );
            check_replaceable(path, kind, opening)?;
        }
        let open = |path: &Option<PathBuf>, kind| {
            path.as_ref().map(|path| CsvAppender::open(path, kind)).transpose()
        };
        Ok(Self {
            csv: open(csv, RowKind::Job)?,
            per_rank_csv: open(per_rank_csv, RowKind::Rank)?,
            console,
            settings,
            common_cells: identity,
            standing: Vec::new(),
            averages_us: [f64::MAX, 0.0],
            slow_ranks: BTreeSet::new(),
            has_warned_of_no_halo: false,
            soak: None,
            longest_tail: 0.0,
            converged: false,
            outcome: Outcome::Off,
        })
    }

    /// Prints the configuration as it was resolved, and warns of what is doubtful in it.
    pub fn announce(&mut self, shape: &KernelShape, setups: &[RankSetup], core_limits: &[CoreLimit]) {
        self.common_cells.set(Column::KernelShape, shape.to_string());
        row::set_configuration(&mut self.common_cells, self.settings, setups);
        self.console.say(&lines::configuration(&self.settings.problem, &self.common_cells));
        self.warn_at_start(setups, core_limits);
    }

    /// Prints what is doubtful before anything has run. Every row carries the measurement warnings.
    fn warn_at_start(&mut self, setups: &[RankSetup], core_limits: &[CoreLimit]) {
        if self.settings.execution.reuse == Some(Reuse::Unguarded) {
            self.console.warn(
                "unguarded zero-copy lets a block refill its send buffer before its neighbours have read it, as -z \
                 alone does in Charm++; -a is safe",
            );
        }
        BTreeSet::from_iter(setups.iter().flat_map(|setup| &setup.notes))
            .iter()
            .for_each(|note| self.console.warn(note));
        self.standing = warnings::before_running(self.settings, setups, core_limits);
        self.standing.iter().for_each(|warning| self.console.warn(&warning.to_string()));
        self.standing.extend(warnings::about_fallbacks(setups));
    }

    /// The repetitions begin now.
    pub fn begin(&mut self) {
        let soak = || Soak { clock: SoakClock::start(), verdict: Verdict::default(), failed: 0 };
        self.soak = self.settings.execution.repetitions.is_soak().then(soak);
    }

    pub fn record(
        &mut self,
        rep: u32,
        is_last: bool,
        setups: &[RankSetup],
        ranks: &[RankReport],
    ) -> Result<()> {
        let settings @ Settings { problem, decomposition, checks, output, .. } = self.settings;
        let verdict = Verdict::sum(ranks.iter().flat_map(|rank| &rank.pes).map(|pe| &pe.verdict));
        let outcome = verdict.outcome(checks);
        let mut job = stamped(&self.common_cells);
        job.set(Column::Rep, rep);
        row::set_times(&mut job, settings, ranks);
        row::set_counts(&mut job, settings, ranks, outcome);
        row::set_loads(&mut job, &ranks[0]);
        let average_us = job.number(Column::AvgIterUs).unwrap_or_default();
        let [least, most] = self.averages_us;
        self.averages_us = [least.min(average_us), most.max(average_us)];
        // A soak prints the figures of its last repetition only, and one verdict on them all.
        if self.soak.is_none() || is_last {
            self.print_places(ranks);
            self.console.say(&format!("{}\n{}", lines::times(&job), lines::charm_result(settings, &job)));
            lines::profile_and_balancing(&job, ranks[0].balancing.as_ref())
                .for_each(|line| self.console.say(&line));
        }
        self.print_verdict(rep, is_last, &verdict);

        let mut raised = warnings::about_connections(setups, ranks);
        raised.iter().for_each(|warning| self.console.warn(&warning.to_string()));
        raised.extend(self.warn_of_slow_ranks(setups, ranks));
        raised.extend(self.warn_if_no_halo_crossed(ranks));
        let tail = job
            .number(Column::P99IterUs)
            .zip(job.number(Column::P50IterUs))
            .map_or(0.0, |(p99, p50)| p99 / p50);
        let converged = checks.verify.field()
            && problem.updates() > 0
            && outcome != Outcome::Fail
            && verdict.nonfinite_cells == 0
            && verdict.has_converged(problem.values());
        raised.extend(self.warnings(tail, converged));
        raised.extend((verdict.nonfinite_cells > 0).then_some(MeasurementWarning::Told(Warning::Nonfinite)));

        row::set_warnings(&mut job, &Vec::from_iter(self.standing.iter().chain(&raised)));
        if let Some(file) = &mut self.csv {
            file.append(vec![job.clone()], is_last)?;
        }
        if let Some(file) = &mut self.per_rank_csv {
            let of_rank = |rank| row::of_rank(&job, outcome, settings, rank, &setups[rank], &ranks[rank]);
            file.append((0..ranks.len()).map(of_rank).collect(), is_last)?;
        }
        // The timeline is of the first repetition that fails, or else of the last.
        if let Some(path) = output.trace.as_ref().filter(|_| self.outcome != Outcome::Fail)
            && (outcome == Outcome::Fail || is_last)
            && trace::write(path, problem, decomposition, ranks, &verdict.findings)?
        {
            self.console.warn("the trace is full, so it ends before the run does; use fewer chares or iterations to see all");
        }

        self.longest_tail = self.longest_tail.max(tail);
        self.converged |= converged;
        self.outcome = self.outcome.max(outcome);
        Ok(())
    }

    fn print_verdict(&mut self, rep: u32, is_last: bool, verdict: &Verdict) {
        let Some(soak) = &mut self.soak else { return self.console.say(&describe(verdict, self.settings)) };
        soak.failed += u32::from(verdict.failed(self.settings.checks.verify));
        let nonfinite_cells = soak.verdict.nonfinite_cells.max(verdict.nonfinite_cells);
        soak.verdict = Verdict::sum([&soak.verdict, verdict]).with_few_findings();
        // Every repetition computes the same field, so sums of what describes it would only hide it.
        (soak.verdict.digest, soak.verdict.nonfinite_cells) = (verdict.digest, nonfinite_cells);
        if let Some(news) = soak.clock.news(rep, is_last, soak.failed) {
            let [least, most] = self.averages_us;
            self.console.say(&format!("{news}; {least:.3} to {most:.3} us per iteration"));
        }
        if is_last {
            self.console.say(&describe(&soak.verdict, self.settings));
        }
    }

    /// Returns this repetition's, and prints each rank's first.
    fn warn_of_slow_ranks(&mut self, setups: &[RankSetup], ranks: &[RankReport]) -> Vec<MeasurementWarning> {
        let slow = slow_ranks::in_repetition(self.settings, setups, ranks, &self.standing);
        let warn = |(rank, multiple): (usize, f64)| {
            let warning = MeasurementWarning::SlowRank { rank, host: setups[rank].host.clone(), multiple };
            if self.slow_ranks.insert(rank) {
                self.console.warn(&warning.to_string());
            }
            warning
        };
        slow.into_iter().map(warn).collect()
    }

    /// Under a balancer. Any other job has been warned at its start.
    fn warn_if_no_halo_crossed(&mut self, ranks: &[RankReport]) -> Option<MeasurementWarning> {
        let has_crossed = ranks.iter().flat_map(|rank| &rank.pes).any(|pe| pe.has_read_off_rank);
        let warning = warnings::no_halo_between_ranks(self.settings)
            .filter(|_| self.settings.balancing.is_on() && !has_crossed)?;
        if !std::mem::replace(&mut self.has_warned_of_no_halo, true) {
            self.console.warn(&warning.to_string());
        }
        Some(warning)
    }

    fn print_places(&self, ranks: &[RankReport]) {
        let mut lines = Vec::new();
        for (node, (pe, report)) in ranks
            .iter()
            .enumerate()
            .flat_map(|(node, rank)| rank.pes.iter().enumerate().map(move |pe| (node, pe)))
        {
            let (pe, device) = (node * ranks[node].pes.len() + pe, report.gpu.map_or(-1, |gpu| gpu as i64));
            lines.extend(report.places.iter().map(|&(chare, send_us)| {
                let (block, send_us) = (self.settings.problem.name_of(BlockId(chare)), send_us.map(|us| format!("{us:.3}")).unwrap_or_default());
                (chare, format!("JACOBI_OD_PLACE block={block} pe={pe} node={node} device={device} send_us_per_iter={send_us}"))
            }));
        }
        lines.sort();
        lines.iter().for_each(|(_, line)| self.console.say(line));
    }

    pub fn write_field(&self, field: &Field) -> Result<()> {
        if self.settings.output.print {
            (0..self.settings.decomposition.chares())
                .for_each(|id| self.console.say(&field.block_text(BlockId(id))));
        }
        self.settings.output.dump.as_ref().map_or(Ok(()), |path| field.dump(path))
    }

    /// About the repetitions so far, given the ratio of p99 to p50 and whether the field has converged.
    fn warnings(&self, tail: f64, converged: bool) -> impl Iterator<Item = MeasurementWarning> + use<> {
        // A run that is being disturbed on purpose is not there for its times.
        let timed = self.outcome != Outcome::Fail && !self.settings.checks.provokes();
        let about_times =
            warnings::about_times(self.settings.problem.iterations, self.averages_us, tail).filter(|_| timed);
        about_times.into_iter().chain(converged.then_some(MeasurementWarning::Converged))
    }

    /// Prints what is doubtful about the repetitions together.
    pub fn warn_at_end(&self) {
        self.warnings(self.longest_tail, self.converged)
            .for_each(|warning| self.console.warn(&warning.to_string()));
    }
}

/// Finds out now whether the file can be replaced. A slip of the name must not cost a file of results, so what is
/// there must be a `kind`, which begins with `opening`.
fn check_replaceable(path: &Path, kind: &str, opening: &[u8]) -> Result<()> {
    check_writable(path)?;
    if !path.is_file() {
        return Ok(());
    }
    let mut found = Vec::new();
    check_folder_writable(path)
        .and_then(|()| File::open(path)?.take(opening.len() as u64).read_to_end(&mut found))
        .map_err(Unwritable::at(path))?;
    match opening.starts_with(&found) {
        true => Ok(()),
        false => Err(Failure::CannotRun(format!(
            "{} exists and is not a {kind}; name another file, or delete this one",
            path.display()
        ))),
    }
}
