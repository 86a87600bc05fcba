//! Flags in; small resolved values out.
//!
//! [`Settings::resolve`] fills in every default and refuses every contradiction, so no other room meets
//! an impossible combination. A function takes the one part that it needs.

mod bad_cuts;
mod balancing;
mod cell_rule;
mod checks;
mod cut;
mod decomposition;
mod execution;
pub(crate) mod flags;
mod output;
mod placement;
mod problem;
mod refusals;
mod repetitions;
mod rounds;
mod tuning;

pub(crate) use balancing::Balancing;
pub(crate) use cell_rule::CellRule;
pub(crate) use checks::{Checks, Lag};
use cut::Cutter;
pub(crate) use decomposition::{Decomposition, GROUPS};
pub(crate) use execution::{Execution, Gate};
pub(crate) use output::Output;
pub(crate) use placement::{Move, Placement};
pub(crate) use problem::{Iteration, Problem};
pub use repetitions::Repetitions;
pub(crate) use rounds::Rounds;
pub(crate) use tuning::Tuning;

use crate::failure::require;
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

/// A flag's numbers, if it was given. In 2D, that of z is 1.
fn for_each_axis<T: Copy + From<u8>>(
    flag: &str,
    given: &[T],
    dimensions: usize,
    one_serves_all: bool,
) -> Result<Option<[T; 3]>> {
    let count = given.len();
    require!(
        count == 0 || count == dimensions || (one_serves_all && count == 1),
        "{flag} has {count} number{}, and the grid has {dimensions} dimensions; give {}{dimensions}",
        if count == 1 { "" } else { "s" },
        if one_serves_all { "1 or " } else { "" }
    );
    Ok((count > 0)
        .then(|| [0, 1, 2].map(|axis| if axis < dimensions { given[axis % count] } else { 1.into() })))
}

impl Settings {
    pub fn resolve(benchmark: &Benchmark, machine: Machine) -> Result<Self> {
        let pes_per_rank = decomposition::pes_per_rank(&benchmark.options, machine.ranks)?;
        let engine = execution::engine_of(benchmark).facts();
        let total_pes = u64::from(pes_per_rank) * u64::from(machine.ranks);
        let cutter = Cutter::new(benchmark, machine, total_pes, engine.is_baseline)?;
        let problem = Problem::resolve(benchmark, &cutter)?;
        let mut decomposition = Decomposition::new(&problem, &cutter, benchmark.options.map, pes_per_rank);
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
