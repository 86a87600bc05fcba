//! All that rank 0 writes for a run.

use std::collections::BTreeSet;
use std::fmt::Write;

use halo_pattern::BlockId;

use super::console::Console;
use super::csv_appender::CsvAppender;
use super::field::{self, Field};
use super::files::{check_replaceable, resolved};
use super::identity::Identity;
use super::rank_row::{JobColumns, RankAdditions, RankColumns};
use super::reports::{RankReport, RankSetup};
use super::row::{Additions, Configuration, Measured, MeasuredAdditions};
use super::soak::SoakClock;
use super::verdict::describe;
use super::warnings::{self, MeasurementWarning};
use super::{slow_ranks, trace};
use crate::config::flags::word;
use crate::config::{Problem, Settings};
use crate::failure::require;
use crate::verify::Verdict;
use crate::{Exchange, RegistrationMode, Result, Reuse};

pub(crate) struct Writer<'run> {
    console: &'run Console,
    settings: &'run Settings,
    identity: Identity,
    csv: Option<CsvAppender>,
    per_rank_csv: Option<CsvAppender>,
    /// The warnings that hold for every repetition.
    standing: Vec<MeasurementWarning>,
    /// The least and the most time per iteration of any repetition.
    averages_us: [f64; 2],
    /// The ranks that have been warned of.
    slow_ranks: BTreeSet<usize>,
    soak: Option<Soak>,
    longest_tail: f64,
    converged: bool,
    pub failed: bool,
}

/// A soak's repetitions so far.
struct Soak {
    clock: SoakClock,
    verdict: Verdict,
    failed: u32,
}

impl<'run> Writer<'run> {
    /// Checks every file, and changes none.
    pub fn open(console: &'run Console, settings: &'run Settings, identity: Identity) -> Result<Self> {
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
        if paths.iter().any(|path| CsvAppender::is_stdout(path)) {
            console.reserve_stdout();
        }
        let fabric = &settings.execution.network.fabric;
        let sample = (
            &identity,
            Configuration::new(settings, &[]),
            Measured::new(settings, &[]),
            fabric,
            Additions::new(settings, &[], []),
            MeasuredAdditions::new(settings, &[]),
        );
        let rank_sample =
            (RankColumns::default(), &sample.2, &sample.5, RankAdditions::default(), JobColumns::default());
        Ok(Self {
            csv: csv.as_ref().map(|path| CsvAppender::open(path, &sample)).transpose()?,
            per_rank_csv: per_rank_csv
                .as_ref()
                .map(|path| CsvAppender::open(path, &rank_sample))
                .transpose()?,
            console,
            settings,
            identity,
            standing: Vec::new(),
            averages_us: [f64::MAX, 0.0],
            slow_ranks: BTreeSet::new(),
            soak: None,
            longest_tail: 0.0,
            converged: false,
            failed: false,
        })
    }

    /// Prints the configuration as it was resolved, and warns of what is doubtful in it.
    pub fn announce(&mut self, setups: &[RankSetup]) {
        let Settings { problem, execution, checks, .. } = self.settings;
        let (grid, columns) = (problem.grid(), Configuration::new(self.settings, setups));
        let threads =
            columns.threads.map(|threads| format!(", Threads per rank: {threads}")).unwrap_or_default();
        self.console.say(&format!(
            "Grid: {}, Block: {}, Chares: {}, Iterations: {}, Warm-up: {}, Stencil: {}, Init: {}, Verify: {}\n\
             Device: {} ({} x {}), Ranks: {}, PEs: {}{threads}\n\
             Engine: {}, Reuse: {}, Transport: {}, Registration: {}",
            problem.show(grid.size(), " x "),
            problem.show(grid.block(), " x "),
            problem.show(grid.across(), " x "),
            problem.iterations,
            problem.warmup,
            problem.rule.traced.name,
            word(&problem.init),
            word(&checks.verify),
            if execution.on_gpu { "cuda" } else { "host" },
            columns.devices,
            setups[0].devices[0].name,
            columns.ranks,
            columns.pes,
            columns.engine,
            columns.reuse,
            columns.transport,
            columns.registration,
        ));
        if !problem.is_fused() {
            self.console.say(&halo_line(problem));
        }
        self.warn_at_start(setups);
    }

    /// Prints what is doubtful before anything has run. Every row carries the measurement warnings.
    fn warn_at_start(&mut self, setups: &[RankSetup]) {
        if self.settings.execution.reuse == Some(Reuse::Unguarded) {
            self.console.warn(
                "unguarded zero-copy lets a block refill its send buffer before its neighbours have read it, as -z \
                 alone does in Charm++; -a is safe",
            );
        }
        BTreeSet::from_iter(setups.iter().flat_map(|setup| &setup.notes))
            .iter()
            .for_each(|note| self.console.warn(note));
        self.standing = warnings::before_running(self.settings, setups);
        self.standing.iter().for_each(|warning| self.console.warn(&warning.to_string()));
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
        let settings @ Settings { problem, decomposition, execution, checks, output, .. } = self.settings;
        let mut columns = Configuration::new(settings, setups);
        columns.rep = rep;
        let (measured, added) = (Measured::new(settings, ranks), MeasuredAdditions::new(settings, ranks));
        let verdict = Verdict::sum(ranks.iter().flat_map(|rank| &rank.pes).map(|pe| &pe.verdict));
        let [least, most] = self.averages_us;
        self.averages_us = [least.min(measured.avg_iter_us), most.max(measured.avg_iter_us)];
        // A soak prints the figures of its last repetition only, and one verdict on them all.
        if self.soak.is_none() || is_last {
            self.print_places(ranks);
            self.console.say(&format!("{}\n{}", times(&measured), self.charm_line(&columns, &measured)));
            added.lines(&Additions::new(settings, ranks, [])).for_each(|line| self.console.say(&line));
        }
        self.print_verdict(rep, is_last, &verdict);

        let mut raised = warnings::about_connections(setups, ranks);
        raised.iter().for_each(|warning| self.console.warn(&warning.to_string()));
        raised.extend(self.warn_of_slow_ranks(setups, ranks));
        let tail = measured.p99_iter_us.zip(measured.p50_iter_us).map_or(0.0, |(p99, p50)| p99 / p50);
        let converged = checks.verify.field()
            && problem.updates() > 0
            && !verdict.failed(checks.verify)
            && verdict.has_converged(problem.values());
        raised.extend(self.warnings(tail, converged));

        let additions = Additions::new(settings, ranks, self.standing.iter().chain(&raised));
        if let Some(file) = &mut self.csv {
            let fabric = &execution.network.fabric;
            file.append(&[(self.identity.stamped(), &columns, &measured, fabric, &additions, &added)])?;
        }
        if let Some(file) = &mut self.per_rank_csv {
            let job = JobColumns::new(self.identity.benchmark(), settings, &columns, &additions.warnings);
            let row = |(rank, (setup, report))| {
                let first = RankColumns::new(self.identity.run_id(), rep, rank, setup, report);
                let (last, report) =
                    (RankAdditions::new(settings, setup, report), std::slice::from_ref(report));
                (first, Measured::new(settings, report), MeasuredAdditions::new(settings, report), last, &job)
            };
            file.append(&setups.iter().zip(ranks).enumerate().map(row).collect::<Vec<_>>())?;
        }
        // The timeline is of the first repetition that fails, or else of the last.
        if let Some(path) = output.trace.as_ref().filter(|_| !self.failed)
            && (verdict.failed(checks.verify) || is_last)
            && trace::write(path, problem, decomposition, ranks, &verdict.findings)?
        {
            self.console.warn("the trace is full, so it ends before the run does; use fewer chares or iterations to see all");
        }

        self.longest_tail = self.longest_tail.max(tail);
        self.converged |= converged;
        self.failed |= verdict.failed(checks.verify);
        Ok(())
    }

    fn print_verdict(&mut self, rep: u32, is_last: bool, verdict: &Verdict) {
        let Some(soak) = &mut self.soak else { return self.console.say(&describe(verdict, self.settings)) };
        soak.failed += u32::from(verdict.failed(self.settings.checks.verify));
        soak.verdict = Verdict::sum([&soak.verdict, verdict]).with_few_findings();
        // Every repetition computes the same field, so a sum of digests would only hide it.
        soak.verdict.digest = verdict.digest;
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

    fn charm_line(&self, columns: &Configuration, measured: &Measured) -> String {
        let Settings { problem, execution, .. } = self.settings;
        let zero_copy = execution.reuse.is_some();
        let mut line = format!(
            "JACOBI_OD_RESULT pes={} nodes={} phys_nodes={} visible_devices={} chares={} chares_per_visible_device={:.2} \
             iters={} avg_iter_us={:.3}",
            columns.pes,
            columns.ranks,
            self.identity.hosts(),
            columns.devices,
            columns.chares,
            f64::from(columns.chares) / columns.devices as f64,
            problem.iterations,
            measured.avg_iter_us,
        );
        let switches = [
            ("zerocopy", zero_copy),
            ("nonblocking", execution.nonblocking),
            ("noexch", problem.exchange == Exchange::None),
            ("empty", problem.exchange == Exchange::Empty),
            ("onestream", execution.one_stream),
            ("prereg", execution.registration == RegistrationMode::Once),
            ("srcack", zero_copy && execution.gate().guards()),
            ("devpool", execution.has_gets && execution.registration == RegistrationMode::Pool),
        ];
        for (key, on) in switches {
            let _ = write!(line, " {key}={}", u8::from(on));
        }
        let _ =
            write!(line, " engine={} reuse={} verified={}", columns.engine, columns.reuse, measured.verified);
        // These tell a run from the experiment that Charm++ does.
        let rule = &problem.rule;
        let departures = [
            (rule.radius() > 1, format!("radius={}", rule.radius())),
            (rule.traced.reads_diagonals(), "corners=1".into()),
            (rule.fields > 1, format!("fields={}", rule.fields)),
            (rule.precision != crate::Precision::F64, format!("precision={}", word(&rule.precision))),
            (rule.exchange_only, "exchange_only=1".into()),
            (problem.rounds().every() > 1, format!("exchange_every={}", problem.rounds().every())),
        ];
        departures.iter().filter(|(applies, _)| *applies).fold(line, |line, (_, pair)| line + " " + pair)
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
        let timed = !self.failed && !self.settings.checks.provokes();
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

fn halo_line(problem: &Problem) -> String {
    let (rule, halo) = (&problem.rule, problem.pattern.halo());
    let every = match problem.rounds().every() {
        1 => String::new(),
        every => format!(", Exchange: every {every} iterations"),
    };
    format!(
        "Halo depth: {}, Neighbours: {}, Fields: {} ({} exchanged), Precision: {}{every}{}",
        halo.depth.as_flattened().iter().max().unwrap_or(&0),
        halo.reads().len(),
        rule.fields,
        halo.fields,
        word(&rule.precision),
        if rule.exchange_only { ", Exchange only" } else { "" }
    )
}

fn times(measured: &Measured) -> String {
    let mut text = format!("Average iteration time: {:.3} us", measured.avg_iter_us);
    if let Some((comm, update)) = measured.comm_us.zip(measured.update_us) {
        let _ = write!(
            text,
            "\nComm time per iteration: {comm:.3} us\nUpdate time per iteration: {update:.3} us"
        );
    }
    let (floor, ratio) = (measured.floor_us, measured.avg_iter_us / measured.floor_us);
    let _ =
        write!(text, "\nCopying the grid takes {floor:.3} us, so an iteration costs {ratio:.2} x the floor");
    text
}
