//! A benchmark with every default resolved and every contradiction refused.

mod refusals;

use std::sync::Arc;
use std::time::Duration;

use device_buffer::{Address, Config, Rank, Transport};

use crate::chare::{Gate, Iteration};
use crate::face::{Face, Faces};
use crate::failure::{Result, require};
use crate::grid::{ChareId, Grid, volume};
use crate::kernels::hash::mix;
use crate::kernels::host::rows::AnyStencil;
use crate::kernels::layout::{Layout, Start};
use crate::options::{EngineKind, Exchange, Init, Options, RegistrationMode, Reuse, Verify, word};
use crate::placement::Placement;
use crate::{Benchmark, Failure};

const MAX_PES: u32 = 1024;

/// What the job found that it has.
#[derive(Clone, Copy)]
pub(crate) struct Machine {
    pub ranks: u32,
    pub on_gpu: bool,
    /// This rank's share of the cores.
    pub cores: u32,
}

pub(crate) struct Plan {
    pub stencil: Arc<dyn AnyStencil>,
    pub options: Options,
    pub grid: Grid,
    pub placement: Placement,
    pub layout: Layout,
    pub on_gpu: bool,
    pub threads: u32,
    pub warmup: Iteration,
    pub iterations: Iteration,
    pub engine: EngineKind,
    pub registration: RegistrationMode,
    pub exchange: Exchange,
    pub init: Init,
    pub seed: u64,
    pub verify: Verify,
    pub lag: Duration,
    pub synchronous: bool,
    pub one_stream: bool,
    pub nonblocking: bool,
    pub print: bool,
    pub endpoint: Config,
    reads: Faces,
    /// The chare that lags whatever the seed.
    sure_laggard: Option<ChareId>,
    /// The chare whose ghost `--fault corrupt` spoils.
    pub victim: Option<ChareId>,
}

impl Plan {
    pub fn new(benchmark: &Benchmark, machine: Machine) -> Result<Self> {
        let Benchmark { iterations, warmup, synchronous, exchange, one_stream, nonblocking, print, .. } =
            *benchmark;
        let (options, stencil) = (benchmark.options.clone(), benchmark.stencil.clone());
        let pes = resolve_pes(&options, machine.ranks)?;
        let grid = resolve_grid(benchmark, machine.on_gpu, u64::from(pes) * u64::from(machine.ranks))?;
        let verify =
            options.verify.unwrap_or(if exchange == Exchange::Halo { Verify::Full } else { Verify::Off });
        let per_chare = options.charm || one_stream || nonblocking;
        let registration = options.registration.unwrap_or(if options.charm {
            RegistrationMode::PerMessage
        } else {
            RegistrationMode::Pool
        });
        let mut endpoint = options.network.config()?;
        endpoint.transport =
            if options.reuse.is_some() { options.transport.into() } else { Transport::Staged };
        (endpoint.registration, endpoint.registration_limit) =
            (registration.into(), options.registration_limit);
        endpoint.latency = options.latency.unwrap_or_default();
        let mut plan = Self {
            placement: Placement::new(grid, options.map, machine.ranks, pes),
            layout: Layout::new(&grid, machine.on_gpu, verify.messages()),
            on_gpu: machine.on_gpu,
            threads: options.threads.unwrap_or(machine.cores).max(pes),
            engine: options.engine.unwrap_or(if per_chare {
                EngineKind::PerChare
            } else {
                EngineKind::Batched
            }),
            init: options.init.unwrap_or(if print || options.charm { Init::Classic } else { Init::Noise }),
            seed: options.seed.unwrap_or(1),
            lag: options.lag.unwrap_or_default(),
            reads: if exchange == Exchange::None {
                Faces::NONE
            } else {
                stencil.reads().within(grid.faces())
            },
            sure_laggard: None,
            victim: None,
            stencil,
            options,
            grid,
            warmup,
            iterations,
            registration,
            exchange,
            verify,
            synchronous,
            one_stream,
            nonblocking,
            print,
            endpoint,
        };
        plan.refuse_contradictions()?;
        plan.refuse_for_dataflow()?;
        plan.aim_fault()?;
        plan.sure_laggard = if plan.lag.is_zero() { None } else { plan.pick_laggard() };
        Ok(plan)
    }

    /// From a seeded start: the first chare that reads from another rank, else another PE, else another chare.
    fn pick_laggard(&self) -> Option<ChareId> {
        let count = self.grid.chares();
        let first = (mix(self.seed) % u64::from(count)) as u32;
        let reading = |apart: &dyn Fn(ChareId, ChareId) -> bool| {
            let reads_from_afar =
                |&chare: &ChareId| self.senders_to(chare).any(|sender| apart(chare, sender));
            (0..count).map(|step| ChareId((first + step) % count)).find(reads_from_afar)
        };
        let owner = |chare| self.placement.owner(chare);
        reading(&|a, b| owner(a).rank != owner(b).rank)
            .or_else(|| reading(&|a, b| owner(a) != owner(b)))
            .or_else(|| reading(&|_, _| true))
    }

    pub fn lags(&self, chare: ChareId) -> bool {
        !self.lag.is_zero()
            && (self.sure_laggard == Some(chare)
                || mix(mix(self.seed) ^ u64::from(chare.0)).is_multiple_of(8))
    }

    pub fn senders_to(&self, chare: ChareId) -> impl Iterator<Item = ChareId> + use<'_> {
        self.reads.iter().filter_map(move |face| self.grid.neighbour(chare, face))
    }

    pub fn receives(&self, chare: ChareId) -> Faces {
        self.reads.iter().filter(|&face| self.grid.neighbour(chare, face).is_some()).collect()
    }

    pub fn sends(&self, chare: ChareId) -> Faces {
        self.reads
            .iter()
            .map(Face::opposite)
            .filter(|&face| self.grid.neighbour(chare, face).is_some())
            .collect()
    }

    /// The other ranks that this one exchanges with, in order.
    pub fn neighbours_of(&self, rank: Rank) -> Vec<Rank> {
        let chares = self.placement.pes_of(rank).flat_map(|pe| self.placement.chares_of(pe));
        let around = |chare| {
            (self.receives(chare) | self.sends(chare))
                .iter()
                .filter_map(move |face| self.grid.neighbour(chare, face))
        };
        let owners = chares.flat_map(around).map(|other| self.placement.owner(other).rank);
        match self.placement.ranks {
            1 => Vec::new(),
            _ => owners
                .filter(|&owner| owner != rank)
                .collect::<std::collections::BTreeSet<_>>()
                .into_iter()
                .collect(),
        }
    }

    pub fn cells_of(&self, pe: Address) -> u64 {
        self.placement.chares_of(pe).map(|chare| volume(self.grid.extent(chare).1)).sum()
    }

    pub fn total_iterations(&self) -> Iteration {
        self.warmup + self.iterations
    }

    pub fn is_staged(&self) -> bool {
        self.options.reuse.is_none()
    }

    /// The staged path has two sets too, and waits for the same completions, which bounds its queues.
    pub fn gate(&self) -> Gate {
        self.options.reuse.unwrap_or(Reuse::CallbackDouble).gate()
    }

    pub fn reuse_word(&self) -> String {
        self.options.reuse.as_ref().map_or("staged".into(), word)
    }

    /// Whether the policy can race on this stencil.
    pub fn can_race(&self) -> bool {
        let both_ways = self.reads == self.reads.iter().map(Face::opposite).collect();
        !self.gate().guards() && (self.gate().sets == 1 || !both_ways)
    }

    pub fn dataflow_phases(&self) -> u32 {
        if self.gate().sets == 1 { 2 } else { 1 }
    }

    pub fn start(&self) -> Start {
        Start { seed: self.seed, grid: self.grid.size, noise: (self.init == Init::Noise).into() }
    }
}

fn resolve_grid(benchmark: &Benchmark, on_gpu: bool, total_pes: u64) -> Result<Grid> {
    let (dimensions, periodic) = (benchmark.stencil.dimensions(), benchmark.options.periodic);
    require!(matches!(dimensions, 2 | 3), "a stencil has 2 or 3 dimensions, not {dimensions}");
    let side = match (dimensions, on_gpu) {
        (_, _) if benchmark.options.simulate.is_some() => 16,
        (2, true) => 16384,
        (2, false) => 4096,
        (_, true) => 512,
        (_, false) => 256,
    };
    let size = [0, 1, 2].map(|axis| if axis < dimensions { benchmark.grid[axis].unwrap_or(side) } else { 1 });
    let block = [0, 1, 2]
        .map(|axis| benchmark.block[axis].filter(|_| axis < dimensions).unwrap_or(size[axis].div_ceil(4)));
    // Charm++'s 3D program has one chare for each PE, unless it is told otherwise.
    let follows_pes = benchmark.options.charm && dimensions == 3 && benchmark.block == [None; 3];
    match benchmark.chares.or(follows_pes.then_some(total_pes)) {
        Some(chares) => Grid::with_chares(dimensions, size, chares, periodic),
        None => Grid::new(dimensions, size, block, periodic),
    }
}

fn resolve_pes(options: &Options, ranks: u32) -> Result<u32> {
    let pes = options.pes.or(options.basic.total_pes.map(|total| total / ranks)).unwrap_or(1);
    if let Some(total) =
        options.basic.total_pes.filter(|&total| u64::from(total) != u64::from(pes) * u64::from(ranks))
    {
        return Err(Failure::Usage(match options.pes {
            Some(pes) => format!("+p{total} is not {ranks} ranks of {pes} PEs; drop one of the two flags"),
            None => {
                format!("+p{total} cannot be shared evenly by {ranks} ranks; ask for a multiple of {ranks}")
            }
        }));
    }
    require!(pes <= MAX_PES, "that is {pes} PEs in each rank, and the most is {MAX_PES}; use fewer");
    Ok(pes)
}
