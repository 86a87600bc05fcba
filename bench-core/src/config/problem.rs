//! What is computed: the grid and its blocks, the halo, the start and the iterations.

use halo_pattern::{BlockId, Direction, Grid, Halo, Pattern, volume};

use super::CellRule;
use super::rounds::ghosts_of_a_round;
use super::thickness::pattern_of;

use crate::failure::require;
use crate::{Benchmark, Exchange, Failure, Init, Result};

/// Counts updates from 0, the warm-up included.
pub(crate) type Iteration = u32;

const MAX_CHARES: u64 = 1 << 22;
const MAX_SIDE: u64 = 1 << 30;
const MAX_CELLS: u128 = 1 << 48;

#[derive(Clone, Debug)]
pub(crate) struct Problem {
    /// 2 or 3.
    pub dimensions: usize,
    /// The grid, and the halo that is exchanged.
    pub pattern: Pattern,
    /// The same with the ghosts that the rule reads, even if `-n` exchanges none.
    pub ghosts: Pattern,
    pub rule: CellRule,
    pub exchange: Exchange,
    pub init: Init,
    pub seed: u64,
    pub warmup: Iteration,
    pub iterations: Iteration,
    /// See [`Problem::rounds`].
    pub(super) exchange_every: u32,
}

impl Problem {
    pub(super) fn resolve(benchmark: &Benchmark, on_gpu: bool, total_pes: u64) -> Result<Self> {
        let Benchmark { ref options, exchange, warmup, iterations, .. } = *benchmark;
        let (grid, rule) = (resolve_grid(benchmark, on_gpu, total_pes)?, CellRule::resolve(benchmark)?);
        let dimensions = rule.traced.dimensions;
        let (exchange_every, ghosts) = ghosts_of_a_round(benchmark, grid, &rule)?;
        let default_init = if benchmark.print || options.charm { Init::Classic } else { Init::Noise };
        Ok(Self {
            pattern: match exchange {
                Exchange::None => pattern_of(grid, Halo::uniform(dimensions, 0), dimensions)?,
                _ => ghosts,
            },
            ghosts,
            rule,
            init: options.init.unwrap_or(default_init),
            seed: options.seed.unwrap_or(1),
            dimensions,
            exchange,
            warmup,
            iterations,
            exchange_every,
        })
    }

    pub fn grid(&self) -> &Grid {
        self.pattern.grid()
    }

    pub fn cells(&self) -> u64 {
        volume(self.grid().size())
    }

    /// The cells of all fields together.
    pub fn values(&self) -> u64 {
        self.cells() * u64::from(self.rule.fields)
    }

    /// Whether the fused kernels run it, and not the general ones.
    pub fn is_fused(&self) -> bool {
        self.rule.is_fused(self.rounds().every())
    }

    /// The bytes of the ghosts that one exchange of the whole grid fills.
    pub fn halo_bytes(&self) -> u128 {
        let (grid, halo) = (self.grid(), self.pattern.halo());
        let along = |axis: usize, step: i8| match step {
            0 => u128::from(grid.size()[axis]),
            _ => {
                let cuts = grid.across()[axis] - u32::from(!grid.periodic()[axis]);
                u128::from(cuts) * u128::from(halo.depth[axis][usize::from(step > 0)])
            }
        };
        let cells = |from: Direction| (0..3).map(|axis| along(axis, from.steps()[axis])).product::<u128>();
        let cell_bytes = if self.exchange == Exchange::Halo { halo.fields * halo.value_bytes } else { 0 };
        halo.reads().iter().map(cells).sum::<u128>() * u128::from(cell_bytes)
    }

    /// The times that the rule is applied to each cell.
    pub fn updates(&self) -> Iteration {
        if self.rule.exchange_only { 0 } else { self.total_iterations() }
    }

    pub fn total_iterations(&self) -> Iteration {
        self.warmup + self.iterations
    }

    /// Values for the grid's axes, joined by `separator`.
    pub fn show(&self, values: [u32; 3], separator: &str) -> String {
        values[..self.dimensions].iter().map(u32::to_string).collect::<Vec<_>>().join(separator)
    }

    /// A chare's place among the blocks, such as `(2,1)`.
    pub fn name_of(&self, chare: BlockId) -> String {
        format!("({})", self.show(self.grid().position(chare), ","))
    }
}

fn unusable(error: halo_pattern::Error) -> Failure {
    Failure::Usage(error.to_string())
}

fn resolve_grid(benchmark: &Benchmark, on_gpu: bool, total_pes: u64) -> Result<Grid> {
    let (dimensions, options) = (benchmark.rule.traced.dimensions, &benchmark.options);
    require!(matches!(dimensions, 2 | 3), "a stencil has 2 or 3 dimensions, not {dimensions}");
    let side = match (dimensions, on_gpu) {
        (_, _) if options.simulate.is_some() => 16,
        (2, true) => 16384,
        (2, false) => 4096,
        (_, true) => 512,
        (_, false) => 256,
    };
    let size = [0, 1, 2].map(|axis| if axis < dimensions { benchmark.grid[axis].unwrap_or(side) } else { 1 });
    check_size(size)?;
    let asked = block_asked_for(benchmark, dimensions)?;
    // Charm++'s 3D program has one chare for each PE, unless it is told otherwise.
    let follows_pes = options.charm && dimensions == 3 && asked == [None; 3];
    let block = match benchmark.chares.or(follows_pes.then_some(total_pes)) {
        Some(chares) => block_of_least_surface(size, chares)?,
        None => {
            [0, 1, 2].map(|axis| asked[axis].filter(|_| axis < dimensions).unwrap_or(size[axis].div_ceil(4)))
        }
    };
    check_block(size, block)?;
    let periodic = [0, 1, 2].map(|axis| options.periodic && axis < dimensions);
    Grid::new(size.map(|side| side as u32), block.map(|side| side as u32), periodic).map_err(unusable)
}

/// From `--block`, or from the program's own flags.
fn block_asked_for(benchmark: &Benchmark, dimensions: usize) -> Result<[Option<u64>; 3]> {
    let sides = &benchmark.halo.block;
    if sides.is_empty() {
        return Ok(benchmark.block);
    }
    require!(
        benchmark.block == [None; 3] && benchmark.chares.is_none(),
        "--block gives the block's size, and so does another flag; drop one of them"
    );
    require!(
        sides.len() == 1 || sides.len() == dimensions,
        "--block has {} numbers, and the grid has {dimensions} dimensions; give 1 or {dimensions}",
        sides.len()
    );
    Ok([0, 1, 2].map(|axis| sides.get(axis).or(sides.first()).copied()))
}

fn check_size(size: [u64; 3]) -> Result<()> {
    for (side, name) in size.iter().zip(["width", "height", "depth"]) {
        require!((1..=MAX_SIDE).contains(side), "the grid {name} is {side}; it must be from 1 to {MAX_SIDE}");
    }
    let cells: u128 = size.iter().map(|&side| u128::from(side)).product();
    require!(
        cells <= MAX_CELLS,
        "the grid has {cells} cells, and the most is {MAX_CELLS}; use a smaller one"
    );
    Ok(())
}

fn check_block(size: [u64; 3], block: [u64; 3]) -> Result<()> {
    for (axis, name) in ["width", "height", "depth"].iter().enumerate() {
        require!(block[axis] > 0, "the block {name} is 0; it must be at least 1");
        require!(
            block[axis] <= size[axis],
            "the block {name}, {}, is more than the grid's, {}; use a smaller block or a larger grid",
            block[axis],
            size[axis]
        );
    }
    let chares: u64 = (0..3).map(|axis| size[axis].div_ceil(block[axis])).product();
    require!(
        chares <= MAX_CHARES,
        "that makes {chares} chares, and the most is {MAX_CHARES}; use larger blocks"
    );
    Ok(())
}

/// The block that cuts the grid into exactly `chares` with the least surface.
fn block_of_least_surface(size: [u64; 3], chares: u64) -> Result<[u64; 3]> {
    require!((1..=MAX_CHARES).contains(&chares), "{chares} chares were asked for; ask for 1 to {MAX_CHARES}");
    let divisors =
        |n: u64| (1..=n.isqrt()).filter(move |d| n.is_multiple_of(*d)).flat_map(move |d| [d, n / d]);
    let cuts = divisors(chares).flat_map(|x| divisors(chares / x).map(move |y| [x, y, chares / x / y]));
    let block_of = |cut: [u64; 3]| [0, 1, 2].map(|axis| size[axis].div_ceil(cut[axis]));
    let exact = |cut: &[u64; 3]| (0..3).all(|axis| size[axis].div_ceil(block_of(*cut)[axis]) == cut[axis]);
    // Of equal surfaces, long rows are the fastest.
    let cost = |&[x, y, z]: &[u64; 3]| (x * y + y * z + z * x, std::cmp::Reverse([x, y]));
    cuts.filter(exact).map(block_of).min_by_key(cost).ok_or_else(|| {
        let [x, y, z] = size;
        Failure::Usage(format!(
            "a grid of {x} x {y} x {z} cannot be cut into {chares} blocks; use a number with smaller factors, or a larger grid"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_of_chares_is_cut_for_the_least_surface() {
        let block = block_of_least_surface;
        assert_eq!(block([512; 3], 64), Ok([128; 3]));
        assert_eq!(block([512; 3], 2), Ok([512, 512, 256]));
        assert_eq!(block([800, 100, 100], 8), Ok([100; 3]));
        assert_eq!(block([10, 9, 1], 6), Ok([5, 3, 1]));
        assert!(block([10, 10, 10], 7).is_err());
    }
}
