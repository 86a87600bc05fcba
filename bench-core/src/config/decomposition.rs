//! Which PE owns which chare.
//!
//! A map puts the chares in a line, and the PEs take equal stretches of it, a rank's PEs side by
//! side. Both directions are arithmetic, so no rank holds a table of the whole job.

use std::collections::BTreeSet;
use std::ops::Range;

use device_buffer::{Address, Rank};
use halo_pattern::{BlockId, Owners, Pattern, volume};

use super::Problem;
use crate::failure::require;
use crate::{Benchmark, Failure, Map, Options, Result};

const MAX_PES: u32 = 1024;
/// Unless its shape says otherwise, a PE's chares are cut into this many groups, and each has its own bundles.
/// Fewer groups cost less, and more let one group's transfers overlap the next one's updates.
pub(crate) const GROUPS: u32 = 4;

/// The same, but with one block for each rank unless it asks for other blocks.
pub(super) fn one_block_by_default(benchmark: &Benchmark, ranks: u32) -> Benchmark {
    let mut benchmark = benchmark.clone();
    if benchmark.block == [None; 3] && benchmark.halo.block.is_empty() {
        benchmark.chares.get_or_insert(ranks.into());
    }
    benchmark
}

pub(super) fn pes_per_rank(options: &Options, ranks: u32) -> Result<u32> {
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

#[derive(Clone, Copy, Debug)]
pub(crate) struct Decomposition {
    pub pattern: Pattern,
    pub map: Map,
    pub ranks: u32,
    pub pes_per_rank: u32,
    /// The groups of each PE's chares; see [`Owners::group`].
    pub(super) groups: u32,
    /// The compact line fills columns of this many chares in x and y, one after the other.
    column: [u32; 2],
}

impl Owners for Decomposition {
    fn owner(&self, chare: BlockId) -> u32 {
        (u64::from(self.place_of(chare)) * u64::from(self.pes()) / u64::from(self.chares())) as u32
    }

    fn blocks_of(&self, pe: u32) -> impl Iterator<Item = BlockId> {
        self.chares_of(self.address(pe))
    }

    /// Equal parts of its PE's stretch of the line.
    fn group(&self, chare: BlockId) -> u32 {
        let parts = u64::from(self.pes()) * u64::from(self.groups);
        (u64::from(self.place_of(chare)) * parts / u64::from(self.chares())) as u32 % self.groups
    }
}

impl Decomposition {
    pub(super) fn new(problem: &Problem, map: Map, ranks: u32, pes_per_rank: u32) -> Self {
        let (grid, owners) = (problem.grid(), if ranks > 1 { ranks } else { pes_per_rank });
        let side = (f64::from(grid.blocks()) / f64::from(owners)).powf(1.0 / problem.dimensions as f64);
        // Columns about as wide as an owner's share would be if it were a square or a cube.
        let width = |across: u32| {
            across.div_ceil(((f64::from(across) / side + 0.25) as u32).clamp(1, across.min(owners)))
        };
        let [nx, ny, _] = grid.across();
        let column = [width(nx), if problem.dimensions == 3 { width(ny) } else { ny }];
        Self { pattern: problem.pattern, map, ranks, pes_per_rank, groups: GROUPS, column }
    }

    pub fn chares(&self) -> u32 {
        self.pattern.grid().blocks()
    }

    pub fn pes(&self) -> u32 {
        self.ranks * self.pes_per_rank
    }

    /// The PE's number in the whole job.
    pub fn number(&self, pe: Address) -> u32 {
        pe.rank.0 * self.pes_per_rank + u32::from(pe.port)
    }

    pub fn address(&self, number: u32) -> Address {
        Address { rank: Rank(number / self.pes_per_rank), port: (number % self.pes_per_rank) as u16 }
    }

    pub fn pes_of(&self, rank: Rank) -> impl Iterator<Item = Address> + use<> {
        (0..self.pes_per_rank).map(move |port| Address { rank, port: port as u16 })
    }

    /// The PE's stretch of the line.
    pub fn stretch(&self, pe: Address) -> Range<u32> {
        let start =
            |number: u32| (u64::from(number) * u64::from(self.chares())).div_ceil(self.pes().into()) as u32;
        start(self.number(pe))..start(self.number(pe) + 1)
    }

    pub fn chares_of(&self, pe: Address) -> impl Iterator<Item = BlockId> + use<'_> {
        self.stretch(pe).map(|place| self.chare_in(place))
    }

    pub fn chares_of_rank(&self, rank: Rank) -> impl Iterator<Item = BlockId> + use<'_> {
        self.pes_of(rank).flat_map(|pe| self.chares_of(pe))
    }

    pub fn cells_of(&self, pe: Address) -> u64 {
        self.chares_of(pe).map(|chare| volume(self.pattern.grid().extent(chare).1)).sum()
    }

    pub fn pe_of(&self, chare: BlockId) -> Address {
        self.address(self.owner(chare))
    }

    /// The other ranks that this one exchanges with, in order.
    pub fn neighbours_of(&self, rank: Rank) -> Vec<Rank> {
        let around = |chare| {
            let directions = self.pattern.receives(chare) | self.pattern.sends(chare);
            directions.iter().filter_map(move |direction| self.pattern.grid().neighbour(chare, direction))
        };
        let owners = self.chares_of_rank(rank).flat_map(around).map(|other| self.pe_of(other).rank);
        match self.ranks {
            1 => Vec::new(),
            _ => BTreeSet::from_iter(owners.filter(|&owner| owner != rank)).into_iter().collect(),
        }
    }

    /// The chare's place in the line.
    pub fn place_of(&self, chare: BlockId) -> u32 {
        let ([x, y, z], [nx, ny, nz]) = (self.pattern.grid().position(chare), self.pattern.grid().across());
        match self.map {
            // One colour of a chessboard, then the other. Each pair of ids has one of each.
            Map::Scatter => (x + y + z) % 2 * self.chares().div_ceil(2) + chare.0 / 2,
            Map::Compact => {
                let (x0, y0) = (x - x % self.column[0], y - y % self.column[1]);
                let (width, height) = (self.column[0].min(nx - x0), self.column[1].min(ny - y0));
                x0 * ny * nz + y0 * width * nz + (z * height + y - y0) * width + x - x0
            }
        }
    }

    fn chare_in(&self, place: u32) -> BlockId {
        let [nx, ny, nz] = self.pattern.grid().across();
        match self.map {
            Map::Scatter => {
                let first = BlockId(place % self.chares().div_ceil(2) * 2);
                if self.place_of(first) == place { first } else { BlockId(first.0 + 1) }
            }
            Map::Compact => {
                let x0 = place / (self.column[0] * ny * nz) * self.column[0];
                let (width, rest) = (self.column[0].min(nx - x0), place - x0 * ny * nz);
                let y0 = rest / (self.column[1] * width * nz) * self.column[1];
                let (height, rest) = (self.column[1].min(ny - y0), rest - y0 * width * nz);
                self.pattern.grid().block_at([
                    x0 + rest % width,
                    y0 + rest / width % height,
                    rest / width / height,
                ])
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Jacobi2d, Jacobi3d};

    fn blocks(across: [u64; 3], map: Map, ranks: u32, pes_per_rank: u32) -> Decomposition {
        let options = Options::default();
        let mut benchmark =
            if across[2] > 1 { Benchmark::new(Jacobi3d, options) } else { Benchmark::new(Jacobi2d, options) };
        (benchmark.grid, benchmark.block) = (across.map(Some), [Some(1); 3]);
        Decomposition::new(&Problem::resolve(&benchmark, false, 1).unwrap(), map, ranks, pes_per_rank)
    }

    /// The pairs of neighbours that are on different PEs.
    fn pairs_apart(across: [u64; 3], map: Map, ranks: u32) -> usize {
        let dealt = blocks(across, map, ranks, 1);
        let edges = (0..dealt.chares()).flat_map(|id| dealt.pattern.outgoing(BlockId(id)));
        edges.filter(|edge| dealt.owner(edge.sender) != dealt.owner(edge.receiver)).count() / 2
    }

    #[test]
    fn every_chare_has_one_owner_and_the_shares_are_even() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let across = [random.u64(1..14), random.u64(1..14), random.u64(1..5)];
            let map = if random.bool() { Map::Compact } else { Map::Scatter };
            let dealt = blocks(across, map, random.u32(1..20), random.u32(1..4));
            let mut seen = Vec::new();
            for pe in (0..dealt.ranks).flat_map(|rank| dealt.pes_of(Rank(rank))) {
                assert!((dealt.stretch(pe).len() as u32).abs_diff(dealt.chares() / dealt.pes()) <= 1);
                assert!(dealt.chares_of(pe).all(|chare| dealt.pe_of(chare) == pe), "{dealt:?}");
                seen.extend(dealt.chares_of(pe).map(|chare| chare.0));
            }
            seen.sort_unstable();
            assert!(seen.into_iter().eq(0..dealt.chares()), "{dealt:?}");
        }
    }

    #[test]
    fn compact_parts_few_neighbours_and_scatter_parts_all() {
        assert_eq!(pairs_apart([16, 16, 1], Map::Compact, 2), 16);
        assert_eq!(pairs_apart([16, 16, 1], Map::Compact, 16), 6 * 16);
        assert_eq!(pairs_apart([8, 8, 8], Map::Compact, 8), 3 * 64);
        (2..6).for_each(|ranks| assert_eq!(pairs_apart([16, 16, 1], Map::Scatter, ranks), 2 * 16 * 15));
    }
}
