//! Which PE owns which chare.
//!
//! A map puts the chares in a line, and the PEs take equal stretches of it, a rank's PEs side by
//! side. With a process grid, the line goes through each rank's box in turn, and a rank's PEs share that.
//! Both directions are arithmetic, so no rank holds a table of the whole job.

use std::collections::BTreeSet;
use std::ops::Range;

use device_buffer::{Address, Rank};
use halo_pattern::{BlockId, Grid, Owners, Pattern, volume};

use super::{Cutter, Problem};
use crate::failure::require;
use crate::{Failure, Map, Options, Result};

const MAX_PES: u32 = 1024;
/// Unless its shape says otherwise, a PE's chares are cut into this many groups, and each has its own bundles.
/// Fewer groups cost less, and more let one group's transfers overlap the next one's updates.
pub(crate) const GROUPS: u32 = 4;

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
    /// If there is a process grid: a grid whose cells are the chares, and whose blocks are the ranks' boxes.
    boxes: Option<Grid>,
    /// `--process-grid`, if it was given.
    pub asked_process_grid: Option<[u32; 3]>,
}

/// A stretch of the line that some consecutive PEs share evenly.
struct Shared {
    first_place: u32,
    chares: u64,
    first_pe: u32,
    pes: u64,
}

impl Owners for Decomposition {
    fn owner(&self, chare: BlockId) -> u32 {
        self.part_of(chare, 1)
    }

    fn blocks_of(&self, pe: u32) -> impl Iterator<Item = BlockId> {
        self.chares_of(self.address(pe))
    }

    /// Equal parts of its PE's stretch of the line.
    fn group(&self, chare: BlockId) -> u32 {
        self.part_of(chare, self.groups) % self.groups
    }
}

impl Decomposition {
    pub(super) fn new(problem: &Problem, cutter: &Cutter, map: Map, pes_per_rank: u32) -> Self {
        let ranks = cutter.ranks;
        let (grid, owners) = (problem.grid(), if ranks > 1 { ranks } else { pes_per_rank });
        let side = (f64::from(grid.blocks()) / f64::from(owners)).powf(1.0 / problem.dimensions as f64);
        // Columns about as wide as an owner's share would be if it were a square or a cube.
        let width = |across: u32| {
            across.div_ceil(((f64::from(across) / side + 0.25) as u32).clamp(1, across.min(owners)))
        };
        let [nx, ny, _] = grid.across();
        let column = [width(nx), if problem.dimensions == 3 { width(ny) } else { ny }];
        let (pattern, boxes, asked_process_grid) =
            (problem.pattern, cutter.boxes(grid, map), cutter.process_grid);
        Self { pattern, map, ranks, pes_per_rank, groups: GROUPS, column, boxes, asked_process_grid }
    }

    /// The ranks along each axis, if each has a box of blocks.
    pub fn process_grid(&self) -> Option<[u32; 3]> {
        self.boxes.as_ref().map(Grid::across)
    }

    /// The stretch that holds this rank's chares.
    fn shared_by(&self, rank: u32) -> Shared {
        let Some(boxes) = &self.boxes else {
            return Shared {
                first_place: 0,
                chares: self.chares().into(),
                first_pe: 0,
                pes: self.pes().into(),
            };
        };
        let (([x, y, z], size @ [_, height, depth]), [nx, ny, _]) =
            (boxes.extent(BlockId(rank)), boxes.size());
        Shared {
            first_place: z * nx * ny + y * nx * depth + x * height * depth,
            chares: volume(size),
            first_pe: rank * self.pes_per_rank,
            pes: self.pes_per_rank.into(),
        }
    }

    /// Which of the job's parts holds a chare, if each PE's stretch is cut into this many.
    fn part_of(&self, chare: BlockId, parts: u32) -> u32 {
        let rank =
            self.boxes.as_ref().map_or(0, |boxes| boxes.block_with(self.pattern.grid().position(chare)).0);
        let Shared { first_place, chares, first_pe, pes } = self.shared_by(rank);
        let nth = u64::from(self.place_of(chare) - first_place);
        first_pe * parts + (nth * pes * u64::from(parts) / chares) as u32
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
        let Shared { first_place, chares, first_pe, pes } = self.shared_by(pe.rank.0);
        let start = |number: u32| first_place + (u64::from(number - first_pe) * chares).div_ceil(pes) as u32;
        start(self.number(pe))..start(self.number(pe) + 1)
    }

    pub fn chares_of(&self, pe: Address) -> impl Iterator<Item = BlockId> + use<'_> {
        self.stretch(pe).map(move |place| self.chare_in(pe.rank, place))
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
        if let Some(boxes) = &self.boxes {
            let rank = boxes.block_with([x, y, z]);
            let ([x0, y0, z0], [width, height, _]) = boxes.extent(rank);
            return self.shared_by(rank.0).first_place + ((z - z0) * height + y - y0) * width + x - x0;
        }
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

    /// `place` is in that rank's stretch.
    fn chare_in(&self, rank: Rank, place: u32) -> BlockId {
        if let Some(boxes) = &self.boxes {
            let (([x, y, z], [width, height, _]), nth) =
                (boxes.extent(BlockId(rank.0)), place - self.shared_by(rank.0).first_place);
            return self.pattern.grid().block_at([
                x + nth % width,
                y + nth / width % height,
                z + nth / width / height,
            ]);
        }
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
    use crate::config::{Machine, Settings};
    use crate::{Benchmark, Jacobi2d, Jacobi3d, Radii};

    fn of_cells(across: [u64; 3]) -> Benchmark {
        let options = Options::default();
        let mut benchmark =
            if across[2] > 1 { Benchmark::new(Jacobi3d, options) } else { Benchmark::new(Jacobi2d, options) };
        (benchmark.grid, benchmark.block) = (across.map(Some), [Some(1); 3]);
        benchmark
    }

    fn deal(mut benchmark: Benchmark, ranks: u32, pes_per_rank: u32) -> Decomposition {
        benchmark.options.pes = Some(pes_per_rank);
        Settings::resolve(&benchmark, Machine { ranks, on_gpu: false, cores: 4 }).unwrap().decomposition
    }

    fn blocks(across: [u64; 3], map: Map, ranks: u32, pes_per_rank: u32) -> Decomposition {
        let mut benchmark = of_cells(across);
        benchmark.options.map = map;
        deal(benchmark, ranks, pes_per_rank)
    }

    #[test]
    fn on_a_process_grid_each_rank_has_its_box_and_the_line_has_no_gaps() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let across = [random.u32(1..10), random.u32(1..10), random.u32(2..6)];
            let ranks = across.map(|blocks| random.u32(1..=blocks.min(4)));
            let mut benchmark = of_cells(across.map(u64::from));
            benchmark.model.process_grid = ranks.into();
            let dealt = deal(benchmark, volume(ranks) as u32, random.u32(1..4));
            // Along an axis, the rank of each block.
            let along = |axis: usize| {
                let mut owners = Vec::from_iter((0..across[axis]).map(|block| block % ranks[axis]));
                owners.sort_unstable();
                owners
            };
            let mut places = Vec::new();
            for pe in (0..dealt.ranks).flat_map(|rank| dealt.pes_of(Rank(rank))) {
                for chare in dealt.chares_of(pe) {
                    let position = dealt.pattern.grid().position(chare);
                    let [x, y, z] = [0, 1, 2].map(|axis| along(axis)[position[axis] as usize]);
                    assert_eq!(
                        (dealt.pe_of(chare), pe.rank.0),
                        (pe, (z * ranks[1] + y) * ranks[0] + x),
                        "{dealt:?}"
                    );
                    places.push(dealt.place_of(chare));
                }
            }
            assert!(places.into_iter().eq(0..dealt.chares()), "{dealt:?}");
        }
    }

    #[test]
    fn with_no_halo_along_z_the_ranks_get_whole_columns_of_the_least_outline() {
        let mut benchmark = of_cells([32, 32, 4]);
        benchmark.halo.radii = Radii(vec![1, 1, 0]);
        assert_eq!(deal(benchmark, 16, 1).process_grid(), Some([4, 4, 1]));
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
