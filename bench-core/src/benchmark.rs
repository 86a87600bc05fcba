//! What a binary asks for.

use crate::rule::{AnyRule, Form};
use crate::{Exchange, HaloOptions, ModelOptions, Options, Rule, RuntimeOptions, Stencil, TuningOptions};

/// A stencil, a grid and the flags: all that [`main`](crate::main) needs.
#[derive(Clone)]
#[non_exhaustive]
pub struct Benchmark {
    pub(crate) rule: AnyRule,
    /// The long flags.
    pub options: Options,
    /// The flags for bundles, the profile and load balancing.
    pub runtime: RuntimeOptions,
    /// The flags that describe a halo, if the program takes them.
    pub halo: HaloOptions,
    /// The flags for the process grid, even blocks and more work, if the program takes them.
    pub model: ModelOptions,
    /// The flags that choose a kernel's shape, if the program takes them.
    pub tuning: TuningOptions,
    /// Width, height and, in 3D, depth. By default 16384 on a GPU and 4096 on the host; in 3D, 512 and 256.
    pub grid: [Option<u64>; 3],
    /// The same of a block. By default a quarter of the grid, rounded up, along each axis that the rule reads.
    pub block: [Option<u64>; 3],
    /// Instead of a block size: this many chares, cut for the fewest halo bytes.
    pub chares: Option<u64>,
    /// Timed iterations; 100 by default.
    pub iterations: u32,
    /// Iterations before those; 10 by default.
    pub warmup: u32,
    /// Put a barrier after each exchange and each update, and time the two apart.
    pub synchronous: bool,
    /// What neighbours send each other.
    pub exchange: Exchange,
    /// With the per-chare engine: one stream for each chare, instead of two.
    pub one_stream: bool,
    /// With the per-chare engine: streams that do not synchronise with CUDA's default stream.
    pub nonblocking: bool,
    /// Print each block inside its ghost ring at the end.
    pub print: bool,
}

impl Benchmark {
    /// The default grid and iterations.
    pub fn new(stencil: impl Stencil, options: Options) -> Self {
        Self::of(AnyRule::of_stencil(stencil), options)
    }

    /// The same for a [`Rule`], whose footprint decides what is exchanged.
    pub fn with_rule<const FIELDS: usize>(rule: impl Rule<FIELDS>, options: Options) -> Self {
        Self::of(AnyRule::of_rule(rule, Form::Rule), options)
    }

    fn of(rule: AnyRule, options: Options) -> Self {
        Self {
            rule,
            options,
            runtime: RuntimeOptions::default(),
            halo: HaloOptions::default(),
            model: ModelOptions::default(),
            tuning: TuningOptions::default(),
            grid: [None; 3],
            block: [None; 3],
            chares: None,
            iterations: 100,
            warmup: 10,
            synchronous: false,
            exchange: Exchange::Halo,
            one_stream: false,
            nonblocking: false,
            print: false,
        }
    }
}
