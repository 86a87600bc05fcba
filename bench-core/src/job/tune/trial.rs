//! A *trial* is a short run of the case in one shape, by all ranks, with its field checked against the reference.

use std::time::Instant;

use device_buffer::Port;

use crate::config::{Machine, Settings};
use crate::job::alarm::Alarm;
use crate::job::connected::Connected;
use crate::job::device_context::DeviceContext;
use crate::job::memory;
use crate::job::run::{ReadyDevice, SoFar, build_programs, compute_references, repeat};
use crate::kernel_shape::KernelShape;
use crate::kernels::{KernelSpec, Modules, Program};
use crate::runtime::kernel_spec;
use crate::verify::{Reference, Verdict};
use crate::{Benchmark, Exchange, Failure, Init, Result, Reuse, RuntimeOptions, TuningOptions, Verify};

const TIMED_ROUNDS: u32 = 24;

/// The same benchmark, with this shape in the place of `--tune`.
pub(super) fn shaped(benchmark: &Benchmark, shape: &KernelShape) -> Benchmark {
    Benchmark {
        tuning: TuningOptions { tune: false, kernel_shape: Some(shape.to_string()) },
        ..benchmark.clone()
    }
}

/// The case as its trials run it: short and undisturbed, and such that only a fault can give a wrong value.
#[derive(Clone)]
pub(super) struct TrialCase {
    benchmark: Benchmark,
    machine: Machine,
}

impl TrialCase {
    pub fn new(benchmark: &Benchmark, settings: &Settings, machine: Machine) -> Self {
        let (mut trial, every) = (benchmark.clone(), settings.problem.rounds().every());
        // Two rounds use both send sets. If K is above 1 the second is short, which is another path in a kernel.
        (trial.warmup, trial.iterations) = (every + 1, TIMED_ROUNDS * every);
        (trial.exchange, trial.synchronous, trial.print) = (Exchange::Halo, false, false);
        trial.runtime = RuntimeOptions { coalesce: benchmark.runtime.coalesce, ..RuntimeOptions::default() };
        let options = &mut trial.options;
        (options.lag, options.fault, options.reps, options.init) = (None, None, None, Some(Init::Noise));
        (options.basic.dump, options.trace, options.placement) = (None, None, false);
        // Seals cost time, so a trial has them only if the run does.
        options.verify = Some(if settings.checks.verify.messages() { Verify::Full } else { Verify::Field });
        if settings.execution.can_race(settings.problem.ghosts.halo()) {
            options.reuse = Some(Reuse::CallbackDouble);
        }
        Self { benchmark: trial, machine }
    }

    pub fn settings(&self, shape: &KernelShape) -> Result<Settings> {
        let mut settings = Settings::resolve(&shaped(&self.benchmark, shape), self.machine)?;
        settings.tuning.is_trial = true;
        Ok(settings)
    }
}

/// The case in one shape, with its kernels built.
pub(super) struct Candidate {
    pub settings: Settings,
    spec: KernelSpec,
    programs: Vec<Program>,
}

/// What all trials share. Every method is collective.
pub(super) struct Trials<'run> {
    ranks: &'run Connected<'run>,
    case: &'run TrialCase,
    modules: &'run [Modules],
    contexts: Vec<DeviceContext>,
    references: Vec<Option<Reference>>,
}

impl<'run> Trials<'run> {
    /// Computes the reference.
    pub fn new(
        ranks: &'run Connected<'run>,
        case: &'run TrialCase,
        contexts: &[DeviceContext],
        modules: &'run [Modules],
    ) -> Result<Self> {
        let settings = case.settings(&KernelShape::default())?;
        let spec = kernel_spec(&case.benchmark, &settings)?;
        let contexts = Vec::from_iter(contexts.iter().map(|context| context.for_settings(&settings)));
        let claims = ranks.all_gather(&memory::claims(&settings, &spec, &contexts, &ranks.job.world)?)?;
        // `Off` leaves out the advice to do without the reference.
        memory::check(Verify::Off, claims.into_iter().flatten()).map_err(|failure| {
            Failure::CannotRun(format!(
                "--tune checks each candidate against a reference, and there is {failure}"
            ))
        })?;
        let references = compute_references(ranks, &settings, &contexts, &build_programs(&spec, modules)?);
        let references = references.into_iter().map(|(reference, _)| reference).collect();
        Ok(Self { ranks, case, modules, contexts, references })
    }

    pub fn build(&self, shape: &KernelShape) -> Result<Candidate> {
        let settings = self.case.settings(shape)?;
        let spec = kernel_spec(&self.case.benchmark, &settings)?;
        Ok(Candidate { programs: build_programs(&spec, self.modules)?, settings, spec })
    }

    /// The microseconds of an iteration on the slowest PE, and the job's verdict. Every rank gets the same.
    pub fn run(
        &self,
        Candidate { settings, spec, programs }: &Candidate,
        ports: &mut [Port],
    ) -> Result<(f64, Verdict)> {
        let devices = self.contexts.iter().zip(programs).zip(&self.references);
        let devices = Vec::from_iter(devices.map(|((context, program), reference)| ReadyDevice {
            context,
            spec,
            program,
            reference: reference.as_ref(),
            reference_time: Default::default(),
        }));
        let alarm = Alarm::new(self.ranks, settings);
        let so_far = SoFar { rep: 0, started: Instant::now() };
        let reports = repeat(self.ranks, settings, &self.contexts, &devices, &alarm, ports, so_far)?.reports;
        let pes = || reports.iter().flat_map(|rank| &rank.pes);
        let time_us =
            pes().map(|pe| pe.elapsed_s).fold(0.0, f64::max) * 1e6 / f64::from(settings.problem.iterations);
        let of_root = (time_us, Verdict::sum(pes().map(|pe| &pe.verdict)).with_few_findings());
        Ok(self.ranks.all_gather(&of_root)?.swap_remove(0))
    }
}
