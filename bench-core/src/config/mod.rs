//! Flags in; small resolved values out.
//!
//! [`Settings::resolve`] fills in every default and refuses every contradiction, so no other room meets
//! an impossible combination. A function takes the one part that it needs.

mod balancing;
mod cell_rule;
mod checks;
mod decomposition;
mod execution;
pub(crate) mod flags;
mod output;
mod placement;
mod problem;
mod refusals;
mod repetitions;
mod rounds;
mod thickness;
mod tuning;

pub(crate) use balancing::Balancing;
pub(crate) use cell_rule::CellRule;
pub(crate) use checks::{Checks, Lag};
pub(crate) use decomposition::{Decomposition, GROUPS};
pub(crate) use execution::{Execution, Gate};
pub(crate) use output::Output;
pub(crate) use placement::{Move, Placement};
pub(crate) use problem::{Iteration, Problem};
pub use repetitions::Repetitions;
pub(crate) use rounds::Rounds;
pub(crate) use tuning::Tuning;

use crate::kernel_shape::Knob;
use crate::{Benchmark, Result, RuntimeOptions};

/// What the job found that it has.
#[derive(Clone, Copy)]
pub(crate) struct Machine {
    pub ranks: u32,
    pub on_gpu: bool,
    /// This rank's share of the cores.
    pub cores: u32,
}

pub(crate) struct Settings {
    pub problem: Problem,
    pub decomposition: Decomposition,
    pub execution: Execution,
    pub balancing: Balancing,
    pub checks: Checks,
    pub output: Output,
    pub tuning: Tuning,
    /// For the flags that need no resolving.
    pub runtime: RuntimeOptions,
}

impl Settings {
    pub fn resolve(benchmark: &Benchmark, machine: Machine) -> Result<Self> {
        let pes_per_rank = decomposition::pes_per_rank(&benchmark.options, machine.ranks)?;
        let engine = execution::engine_of(benchmark).facts();
        let benchmark = &if engine.is_baseline {
            decomposition::one_block_by_default(benchmark, machine.ranks)
        } else {
            benchmark.clone()
        };
        let problem =
            Problem::resolve(benchmark, machine.on_gpu, u64::from(pes_per_rank) * u64::from(machine.ranks))?;
        let mut decomposition =
            Decomposition::new(&problem, benchmark.options.map, machine.ranks, pes_per_rank);
        let tuning = Tuning::resolve(benchmark)?;
        decomposition.groups =
            if engine.has_gets() { tuning.forced.get(Knob::Groups).unwrap_or(GROUPS) } else { 1 };
        let settings = Self {
            execution: Execution::resolve(benchmark, machine, pes_per_rank)?,
            checks: Checks::resolve(&benchmark.options, &problem, &decomposition),
            balancing: Balancing::resolve(&benchmark.runtime, &problem),
            output: Output::resolve(benchmark),
            runtime: benchmark.runtime.clone(),
            problem,
            decomposition,
            tuning,
        };
        refusals::refuse_contradictions(&settings)?;
        refusals::refuse_impossible_fault(&settings)?;
        Ok(settings)
    }

    /// The groups of each PE's chares, if their messages travel in bundles of gets.
    pub fn bundle_groups(&self) -> Option<u32> {
        let Self { decomposition, execution, .. } = self;
        (execution.has_gets && execution.bundles && decomposition.pes() > 1).then_some(decomposition.groups)
    }

    /// Whether each repetition ends with a solo update, by which ranks are compared. It spoils the field.
    pub fn times_solo_updates(&self) -> bool {
        (self.decomposition.ranks > 1 || self.output.per_rank_csv.is_some())
            && !self.tuning.is_trial
            && !(self.execution.is_simulated || self.problem.rule.exchange_only || self.output.needs_field())
    }
}
