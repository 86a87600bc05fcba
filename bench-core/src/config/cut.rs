//! How the grid is cut into blocks, and the blocks into a box for each rank.
//!
//! A cut is *by size* if only the last block along an axis is smaller, and *even* if blocks differ by at most one cell.

use std::cmp::Reverse;

use halo_pattern::{Direction, Directions, Grid, Pattern};

use super::flags::AXES;
use super::{CellRule, Machine, for_each_axis};
use crate::failure::require;
use crate::{Benchmark, Failure, Map, Result};

const MAX_CHARES: u64 = 1 << 22;
const MAX_SIDE: u64 = 1 << 30;
const MAX_CELLS: u128 = 1 << 48;
/// Unless told otherwise, each axis that the rule reads is cut into about this many blocks.
const DEFAULT_ACROSS: u32 = 4;
pub(super) const SIDES: [&str; 3] = ["width", "height", "depth"];

/// How the blocks were asked for.
#[derive(Clone, Copy)]
pub(super) enum Request {
    /// Their size, or by default.
    Size([Option<u64>; 3]),
    /// `--blocks`.
    Across([u32; 3]),
    /// Their number in all.
    Chares(u64),
    /// As many as there are ranks.
    OneForEachRank,
}

/// All that a cut depends on.
pub(super) struct Cutter {
    pub rule: CellRule,
    pub size: [u32; 3],
    pub periodic: [bool; 3],
    pub ranks: u32,
    pub request: Request,
    /// If it was given.
    pub process_grid: Option<[u32; 3]>,
}

/// Every way to write a number as a product of three.
pub(super) fn factors(number: u32) -> impl Iterator<Item = [u32; 3]> {
    let divisors =
        |n: u32| (1..=n.isqrt()).filter(move |d| n.is_multiple_of(*d)).flat_map(move |d| [d, n / d]);
    divisors(number).flat_map(move |x| divisors(number / x).map(move |y| [x, y, number / x / y]))
}

impl Cutter {
    /// A `baseline` has one block for each rank, unless it asks for other blocks.
    pub fn new(benchmark: &Benchmark, machine: Machine, total_pes: u64, is_baseline: bool) -> Result<Self> {
        let (rule, options, model) = (CellRule::resolve(benchmark)?, &benchmark.options, &benchmark.model);
        let dimensions = rule.traced.dimensions;
        let side = match (dimensions, machine.on_gpu) {
            (_, _) if options.simulate.is_some() => 16,
            (2, true) => 16384,
            (2, false) => 4096,
            (_, true) => 512,
            (_, false) => 256,
        };
        let size =
            [0, 1, 2].map(|axis| if axis < dimensions { benchmark.grid[axis].unwrap_or(side) } else { 1 });
        check_size(size)?;
        let named = options.periodic_axes.0.filter(|_| options.periodic);
        require!(
            dimensions == 3 || !named.is_some_and(|axes| axes[2]),
            "--periodic names z, and the grid has only x and y; drop z"
        );

        let sides = for_each_axis("--block", &benchmark.halo.block, dimensions, true)?;
        require!(
            sides.is_none() || (benchmark.block == [None; 3] && benchmark.chares.is_none()),
            "--block gives the block's size, and so does another flag; drop one of them"
        );
        let sides = sides.map_or(benchmark.block, |sides| sides.map(Some));
        let request = match (for_each_axis("--blocks", &model.blocks, dimensions, true)?, benchmark.chares) {
            (Some(across), None) if sides == [None; 3] => Request::Across(across),
            (Some(_), _) => {
                return Err(Failure::Usage(
                    "--blocks cuts the grid, and so does another flag; drop one of them".into(),
                ));
            }
            (None, Some(chares)) => Request::Chares(chares),
            _ if sides != [None; 3] => Request::Size(sides),
            _ if is_baseline => Request::OneForEachRank,
            // Charm++'s 3D program has one chare for each PE, unless it is told otherwise.
            _ if options.charm && dimensions == 3 => Request::Chares(total_pes),
            _ => Request::Size(sides),
        };
        let cutter = Self {
            size: size.map(|side| side as u32),
            periodic: named.unwrap_or([0, 1, 2].map(|axis| options.periodic && axis < dimensions)),
            ranks: machine.ranks,
            process_grid: for_each_axis("--process-grid", &model.process_grid, dimensions, false)?,
            request,
            rule,
        };
        cutter.refuse_flat_periodic_axis()?;
        cutter.refuse_process_grid(options.map)?;
        Ok(cutter)
    }

    /// Values for the grid's axes, as a flag takes them.
    pub fn show(&self, values: [u32; 3]) -> String {
        Vec::from_iter(values[..self.rule.traced.dimensions].iter().map(u32::to_string)).join(",")
    }

    /// The halo's depth along each axis.
    pub fn depth(&self) -> [u32; 3] {
        self.rule.radii().map(|radius| self.rule.levels * radius)
    }

    /// The most blocks along each axis of which none is thinner than the halo.
    pub fn most_across(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| (self.size[axis] / self.depth()[axis].max(1)).max(1))
    }

    pub fn fits(&self, across: [u32; 3]) -> bool {
        (0..3).all(|axis| across[axis] <= self.most_across()[axis])
    }

    /// Whether all axes have the same halo and wrap alike, so that a block's surface tells its halo's size.
    fn is_isotropic(&self) -> bool {
        let axes = &self.periodic[..self.rule.traced.dimensions];
        self.rule.has_one_radius() && axes.iter().all(|&wraps| wraps == axes[0])
    }

    /// Whether a cut that nobody asked for leaves this axis whole: the rule reads along others, but not along it.
    fn stays_whole(&self, axis: usize) -> bool {
        self.rule.radii()[axis] == 0 && self.rule.radius() > 0
    }

    /// The blocks and their ghosts.
    pub fn pattern(&self) -> Result<Pattern> {
        let grid = match self.request {
            Request::Size(sides) => match self.process_grid.filter(|_| sides == [None; 3]) {
                Some(ranks) => self.even(self.default_across(ranks)),
                None => self.by_size(sides),
            },
            Request::Across(across) => self.even(across),
            Request::Chares(chares) => self.by_count(chares),
            Request::OneForEachRank => self.by_count(self.ranks.into()),
        }?;
        let pattern = self.with_halo(grid)?;
        self.refuse_rank_without_blocks(&grid)?;
        Ok(pattern)
    }

    /// Each rank gets as many blocks as the next.
    fn default_across(&self, ranks: [u32; 3]) -> [u32; 3] {
        [0, 1, 2].map(|axis| {
            let wanted = if self.stays_whole(axis) { 1 } else { DEFAULT_ACROSS.div_ceil(ranks[axis]) };
            ranks[axis] * wanted.min(self.most_across()[axis] / ranks[axis]).max(1)
        })
    }

    fn by_size(&self, sides: [Option<u64>; 3]) -> Result<Grid> {
        let mut block = self.size;
        for (axis, name) in SIDES.into_iter().enumerate().take(self.rule.traced.dimensions) {
            let size = self.size[axis];
            let default = if self.stays_whole(axis) { size } else { size.div_ceil(DEFAULT_ACROSS) };
            let side = sides[axis].unwrap_or(default.into());
            require!(side > 0, "the block {name} is 0; it must be at least 1");
            require!(
                side <= size.into(),
                "the block {name}, {side}, is more than the grid's, {size}; use a smaller block or a larger grid"
            );
            block[axis] = side as u32;
        }
        check_count([0, 1, 2].map(|axis| self.size[axis].div_ceil(block[axis])))?;
        Grid::new(self.size, block, self.periodic).map_err(Failure::internal)
    }

    fn even(&self, across: [u32; 3]) -> Result<Grid> {
        for (axis, name) in AXES.into_iter().enumerate() {
            require!(
                (1..=self.size[axis]).contains(&across[axis]),
                "that is {} blocks along {name}, which has {} cells; use {}",
                across[axis],
                self.size[axis],
                self.fewer_blocks(across)
            );
        }
        check_count(across)?;
        Grid::even(self.size, across, self.periodic).map_err(Failure::internal)
    }

    fn by_count(&self, chares: u64) -> Result<Grid> {
        require!(
            (1..=MAX_CHARES).contains(&chares),
            "{chares} chares were asked for; ask for 1 to {MAX_CHARES}"
        );
        let (chares, ranks) = (chares as u32, self.process_grid.unwrap_or([1; 3]));
        // Of equal surfaces, long rows are the fastest.
        let surface = |grid: &Grid| {
            let [x, y, z] = grid.block().map(u64::from);
            (x * y + y * z + z * x, Reverse([x, y]))
        };
        let by_size = |across: [u32; 3]| {
            let block = [0, 1, 2].map(|axis| self.size[axis].div_ceil(across[axis]));
            Grid::new(self.size, block, self.periodic).ok().filter(|grid| grid.across() == across)
        };
        let squarest = (self.is_isotropic() && self.process_grid.is_none())
            .then(|| factors(chares).filter_map(by_size).min_by_key(surface))
            .flatten();
        if let Some(grid) = squarest.filter(|&grid| Pattern::new(grid, self.rule.halo()).is_ok()) {
            return Ok(grid);
        }
        let fills_boxes = |across: &[u32; 3]| (0..3).all(|axis| across[axis].is_multiple_of(ranks[axis]));
        let cheapest = self.cheapest(factors(chares).filter(|&across| self.fits(across)).filter(fills_boxes));
        self.even(cheapest.ok_or_else(|| self.no_cut_into(chares))?)
    }

    /// Of these numbers of parts along each axis, those with the fewest halo bytes between the parts. An axis that
    /// the rule does not read is cut only if there is no other way.
    pub fn cheapest(&self, cuts: impl Iterator<Item = [u32; 3]>) -> Option<[u32; 3]> {
        let cost = |grid: &Grid| {
            let across = grid.across();
            // A periodic axis that is not cut leads back to the same part.
            let leaves = |from: &Direction| (0..3).any(|axis| from.steps()[axis] != 0 && across[axis] > 1);
            let between =
                self.rule.footprint.ghost_values(grid, Directions::ALL.iter().filter(leaves).collect());
            let unread =
                (0..3).filter(|&axis| self.stays_whole(axis)).map(|axis| across[axis]).product::<u32>();
            (unread, between, across)
        };
        let grids = cuts.filter_map(|across| Grid::even(self.size, across, self.periodic).ok());
        grids.min_by_key(cost).map(|grid| grid.across())
    }

    /// The blocks as a grid, cut into a box for each rank. `None` leaves them to the map's line, which suits a halo
    /// that is the same along every axis.
    pub fn boxes(&self, grid: &Grid, map: Map) -> Option<Grid> {
        let across = grid.across();
        let divides = |ranks: &[u32; 3]| (0..3).all(|axis| across[axis].is_multiple_of(ranks[axis]));
        let chosen = || match map == Map::Compact && self.ranks > 1 && !self.is_isotropic() {
            true => self.cheapest(factors(self.ranks).filter(divides)),
            false => None,
        };
        Grid::even(across, self.process_grid.or_else(chosen)?, [false; 3]).ok()
    }
}

fn check_size(size: [u64; 3]) -> Result<()> {
    for (side, name) in size.iter().zip(SIDES) {
        require!((1..=MAX_SIDE).contains(side), "the grid {name} is {side}; it must be from 1 to {MAX_SIDE}");
    }
    let cells: u128 = size.iter().map(|&side| u128::from(side)).product();
    require!(
        cells <= MAX_CELLS,
        "the grid has {cells} cells, and the most is {MAX_CELLS}; use a smaller one"
    );
    Ok(())
}

fn check_count(across: [u32; 3]) -> Result<()> {
    let chares = halo_pattern::volume(across);
    require!(
        chares <= MAX_CHARES,
        "that makes {chares} chares, and the most is {MAX_CHARES}; use larger blocks"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;
    use crate::{Jacobi3d, Options, PeriodicAxes, Radii};

    /// The blocks along each axis, and the size of the first and of the last.
    fn cut(size: [u64; 3], chares: u64, radii: [u32; 3], periodic: [bool; 3]) -> Result<[[u32; 3]; 3]> {
        let mut benchmark = Benchmark::new(Jacobi3d, Options::default());
        (benchmark.grid, benchmark.chares, benchmark.halo.radii) =
            (size.map(Some), Some(chares), Radii(radii.into()));
        (benchmark.options.periodic, benchmark.options.periodic_axes) = (true, PeriodicAxes(Some(periodic)));
        let grid =
            *Settings::resolve(&benchmark, Machine { ranks: 1, on_gpu: false, cores: 1 })?.problem.grid();
        Ok([grid.across(), grid.block(), grid.last_block()])
    }

    #[test]
    fn an_isotropic_halo_is_cut_for_the_least_surface() {
        let block = |size, chares| cut(size, chares, [1; 3], [false; 3]).map(|[_, block, _]| block);
        assert_eq!(block([512; 3], 64), Ok([128; 3]));
        assert_eq!(block([512; 3], 2), Ok([512, 512, 256]));
        assert_eq!(block([800, 100, 100], 8), Ok([100; 3]));
        assert_eq!(block([10, 9, 1], 6), Ok([5, 3, 1]));
        assert!(block([10, 10, 10], 11).is_err());
    }

    #[test]
    fn the_cut_is_even_where_one_by_size_has_too_few_blocks_or_a_thin_one() {
        assert_eq!(cut([100; 3], 11, [1; 3], [false; 3]), Ok([[1, 1, 11], [100, 100, 10], [100, 100, 9]]));
        assert_eq!(cut([39; 3], 7, [4; 3], [false; 3]), Ok([[1, 1, 7], [39, 39, 6], [39, 39, 5]]));
    }

    #[test]
    fn any_other_halo_is_cut_for_the_fewest_bytes_along_the_axes_that_it_reads() {
        let across = |size, chares, radii, periodic| cut(size, chares, radii, periodic).unwrap()[0];
        assert_eq!(across([64, 64, 512], 4, [3, 3, 0], [false; 3]), [2, 2, 1]);
        assert_eq!(across([64; 3], 2, [1, 4, 4], [false; 3]), [2, 1, 1]);
        // One cut of a periodic axis parts it twice.
        assert_eq!(across([100, 72, 50], 2, [3, 3, 0], [false; 3]), [2, 1, 1]);
        assert_eq!(across([100, 72, 50], 2, [3, 3, 0], [true, false, false]), [1, 2, 1]);
        assert_eq!(across([4, 4, 64], 2, [3, 3, 0], [false; 3]), [1, 1, 2]);
    }
}
