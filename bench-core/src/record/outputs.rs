//! All that rank 0 writes for a run.

use std::fmt::Write;
use std::path::PathBuf;

use super::doubts::{self, Doubt};
use super::field::{self, Field};
use super::row::{Additions, Configuration, Measured, RankColumns};
use super::{RankReport, RankSetup, trace};
use crate::Result;
use crate::failure::require;
use crate::grid::ChareId;
use crate::harness::files::{check_replaceable, resolved};
use crate::harness::{Identity, Job, Sheet};
use crate::options::{Exchange, RegistrationMode, word};
use crate::plan::Plan;
use crate::verify::Verdict;

pub(crate) struct Outputs<'run> {
    job: &'run Job,
    plan: &'run Plan,
    identity: Identity,
    csv: Option<Sheet>,
    per_rank_csv: Option<Sheet>,
    /// The warnings that hold for every repetition.
    standing: Vec<Doubt>,
    averages_us: Vec<f64>,
    longest_tail: f64,
    converged: bool,
    pub failed: bool,
}

impl<'run> Outputs<'run> {
    /// Checks every file, and changes none.
    pub fn open(job: &'run Job, plan: &'run Plan, identity: Identity) -> Result<Self> {
        let options = &plan.options;
        let (csv, per_rank_csv) = (&options.basic.csv, &options.per_rank_csv);
        let paths: Vec<&PathBuf> =
            [csv, per_rank_csv, &options.basic.dump, &options.trace].into_iter().flatten().collect();
        for (index, path) in paths.iter().enumerate() {
            let again = paths[..index]
                .iter()
                .any(|other| resolved(other) == resolved(path) && path.as_os_str() != "/dev/null");
            require!(!again, "{} is named for two outputs; give each its own file", path.display());
        }
        let replaced =
            [(&options.basic.dump, "dump", field::OPENING), (&options.trace, "trace", trace::OPENING)];
        for (path, kind, opening) in replaced {
            let Some(path) = path else { continue };
            require!(
                !Sheet::is_stdout(path),
                "only a CSV can go to standard output; name a file for --dump and --trace"
            );
            check_replaceable(path, kind, opening)?;
        }
        if paths.iter().any(|path| Sheet::is_stdout(path)) {
            job.reserve_stdout();
        }
        let fabric = options.network.cells().fabric;
        let sample =
            (&identity, Configuration::new(plan, &[]), Measured::new(plan, &[]), fabric, Additions::new([]));
        Ok(Self {
            csv: csv.as_ref().map(|path| Sheet::open(path, &sample)).transpose()?,
            per_rank_csv: per_rank_csv
                .as_ref()
                .map(|path| Sheet::open(path, (RankColumns::default(), &sample.2)))
                .transpose()?,
            job,
            plan,
            identity,
            standing: Vec::new(),
            averages_us: Vec::new(),
            longest_tail: 0.0,
            converged: false,
            failed: false,
        })
    }

    /// Prints the configuration as it was resolved.
    pub fn announce(&self, setups: &[RankSetup]) {
        let (plan, grid, columns) = (self.plan, &self.plan.grid, Configuration::new(self.plan, setups));
        let threads =
            columns.threads.map(|threads| format!(", Threads per rank: {threads}")).unwrap_or_default();
        self.job.say(&format!(
            "Grid: {}, Block: {}, Chares: {}, Iterations: {}, Warm-up: {}, Stencil: {}, Init: {}, Verify: {}\n\
             Device: {} ({} x {}), Ranks: {}, PEs: {}{threads}\n\
             Engine: {}, Reuse: {}, Transport: {}, Registration: {}",
            grid.show(grid.size, " x "),
            grid.show(grid.block, " x "),
            grid.show(grid.across, " x "),
            plan.iterations,
            plan.warmup,
            plan.stencil.name(),
            word(&plan.init),
            word(&plan.verify),
            if plan.on_gpu { "cuda" } else { "host" },
            columns.devices,
            setups[0].devices[0].name,
            columns.ranks,
            columns.pes,
            columns.engine,
            columns.reuse,
            columns.transport,
            columns.registration,
        ));
    }

    /// Prints warnings that every row will carry.
    pub fn warn_of(&mut self, doubts: Vec<Doubt>) {
        doubts.iter().for_each(|doubt| self.job.warn(&doubt.to_string()));
        self.standing.extend(doubts);
    }

    pub fn record(&mut self, rep: u32, setups: &[RankSetup], ranks: &[RankReport]) -> Result<()> {
        let plan = self.plan;
        let mut columns = Configuration::new(plan, setups);
        columns.rep = rep;
        let measured = Measured::new(plan, ranks);
        let verdict = Verdict::sum(ranks.iter().flat_map(|rank| &rank.pes).map(|pe| &pe.verdict));
        self.print_places(ranks);
        self.job.say(&format!("{}\n{}", times(&measured), self.charm_line(&columns, &measured)));
        self.job.say(&verdict.describe(plan));

        let mut doubts = doubts::about_connections(setups, ranks);
        doubts.iter().for_each(|doubt| self.job.warn(&doubt.to_string()));
        let tail = measured.p99_iter_us.zip(measured.p50_iter_us).map_or(0.0, |(p99, p50)| p99 / p50);
        let converged = plan.verify.field() && !verdict.failed(plan) && verdict.has_converged(plan);
        self.averages_us.push(measured.avg_iter_us);
        doubts.extend(self.doubts(tail, converged));

        if let Some(sheet) = &mut self.csv {
            let fabric = plan.options.network.cells().fabric;
            let additions = Additions::new(self.standing.iter().chain(&doubts));
            sheet.append(&[(self.identity.stamped(), &columns, &measured, fabric, additions)])?;
        }
        if let Some(sheet) = &mut self.per_rank_csv {
            let row = |(rank, (setup, report))| {
                let columns = RankColumns::new(self.identity.run_id(), rep, rank, setup, report);
                (columns, Measured::new(plan, std::slice::from_ref(report)))
            };
            sheet.append(&setups.iter().zip(ranks).enumerate().map(row).collect::<Vec<_>>())?;
        }
        // The timeline is of the first repetition that fails, or else of the last.
        if let Some(path) = plan.options.trace.as_ref().filter(|_| !self.failed)
            && (verdict.failed(plan) || rep + 1 == plan.options.reps.unwrap_or(1))
            && trace::write(path, plan, ranks, &verdict.findings)?
        {
            self.job.warn("the trace is full, so it ends before the run does; use fewer chares or iterations to see all");
        }

        self.longest_tail = self.longest_tail.max(tail);
        self.converged |= converged;
        self.failed |= verdict.failed(plan);
        Ok(())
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
                let (block, send_us) = (self.plan.grid.name(chare), send_us.map(|us| format!("{us:.3}")).unwrap_or_default());
                (chare, format!("JACOBI_OD_PLACE block={block} pe={pe} node={node} device={device} send_us_per_iter={send_us}"))
            }));
        }
        lines.sort();
        lines.iter().for_each(|(_, line)| self.job.say(line));
    }

    fn charm_line(&self, columns: &Configuration, measured: &Measured) -> String {
        let (plan, zero_copy) = (self.plan, !self.plan.is_staged());
        let mut line = format!(
            "JACOBI_OD_RESULT pes={} nodes={} phys_nodes={} visible_devices={} chares={} chares_per_visible_device={:.2} \
             iters={} avg_iter_us={:.3}",
            columns.pes,
            columns.ranks,
            self.identity.hosts(),
            columns.devices,
            columns.chares,
            f64::from(columns.chares) / columns.devices as f64,
            plan.iterations,
            measured.avg_iter_us,
        );
        let switches = [
            ("zerocopy", zero_copy),
            ("nonblocking", plan.nonblocking),
            ("noexch", plan.exchange == Exchange::None),
            ("empty", plan.exchange == Exchange::Empty),
            ("onestream", plan.one_stream),
            ("prereg", plan.registration == RegistrationMode::Once),
            ("srcack", zero_copy && plan.gate().guards()),
            ("devpool", plan.registration == RegistrationMode::Pool),
        ];
        for (key, on) in switches {
            let _ = write!(line, " {key}={}", u8::from(on));
        }
        line + &format!(" engine={} reuse={} verified={}", columns.engine, columns.reuse, measured.verified)
    }

    pub fn write_field(&self, field: &Field) -> Result<()> {
        if self.plan.print {
            (0..self.plan.grid.chares()).for_each(|id| self.job.say(&field.block_text(ChareId(id))));
        }
        self.plan.options.basic.dump.as_ref().map_or(Ok(()), |path| field.dump(path))
    }

    /// About the repetitions so far, given the ratio of p99 to p50 and whether the field has converged.
    fn doubts(&self, tail: f64, converged: bool) -> impl Iterator<Item = Doubt> + use<> {
        // A run that is being disturbed on purpose is not there for its times.
        let timed = !self.failed && self.plan.lag.is_zero() && self.plan.options.fault.is_none();
        let about_times =
            doubts::about_times(self.plan.iterations, &self.averages_us, tail).filter(|_| timed);
        about_times.into_iter().chain(converged.then_some(Doubt::Converged))
    }

    pub fn voice_doubts(&self) {
        self.doubts(self.longest_tail, self.converged).for_each(|doubt| self.job.warn(&doubt.to_string()));
    }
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
