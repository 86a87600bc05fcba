//! Which PE owns which chare.
//!
//! A map puts the chares in a line, and the PEs take equal stretches of it, a rank's PEs side by
//! side. Both directions are arithmetic, so no rank holds a table of the whole job.

use std::ops::Range;

use device_buffer::{Address, Rank};

use crate::grid::{ChareId, Grid};
use crate::options::Map;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Placement {
    grid: Grid,
    map: Map,
    pub ranks: u32,
    pub pes_per_rank: u32,
    /// The compact line fills columns of this many chares in x and y, one after the other.
    column: [u32; 2],
}

impl Placement {
    pub fn new(grid: Grid, map: Map, ranks: u32, pes_per_rank: u32) -> Self {
        let owners = if ranks > 1 { ranks } else { pes_per_rank };
        let side = (f64::from(grid.chares()) / f64::from(owners)).powf(1.0 / grid.dimensions as f64);
        // Columns about as wide as an owner's share would be if it were a square or a cube.
        let width = |across: u32| {
            across.div_ceil(((f64::from(across) / side + 0.25) as u32).clamp(1, across.min(owners)))
        };
        let column = [
            width(grid.across[0]),
            if grid.dimensions == 3 { width(grid.across[1]) } else { grid.across[1] },
        ];
        Self { grid, map, ranks, pes_per_rank, column }
    }

    pub fn pes(&self) -> u32 {
        self.ranks * self.pes_per_rank
    }

    /// The PE's number in the whole job.
    pub fn number(&self, pe: Address) -> u32 {
        pe.rank.0 * self.pes_per_rank + u32::from(pe.port)
    }

    pub fn pes_of(&self, rank: Rank) -> impl Iterator<Item = Address> + use<> {
        (0..self.pes_per_rank).map(move |port| Address { rank, port: port as u16 })
    }

    /// The PE's stretch of the line.
    pub fn stretch(&self, pe: Address) -> Range<u32> {
        let start = |number: u32| {
            (u64::from(number) * u64::from(self.grid.chares())).div_ceil(self.pes().into()) as u32
        };
        start(self.number(pe))..start(self.number(pe) + 1)
    }

    pub fn chares_of(&self, pe: Address) -> impl Iterator<Item = ChareId> + use<'_> {
        self.stretch(pe).map(|place| self.chare_in(place))
    }

    pub fn owner(&self, chare: ChareId) -> Address {
        let number =
            (u64::from(self.place_of(chare)) * u64::from(self.pes()) / u64::from(self.grid.chares())) as u32;
        Address { rank: Rank(number / self.pes_per_rank), port: (number % self.pes_per_rank) as u16 }
    }

    pub fn place_of(&self, chare: ChareId) -> u32 {
        let ([x, y, z], [nx, ny, nz]) = (self.grid.position(chare), self.grid.across);
        match self.map {
            // One colour of a chessboard, then the other. Each pair of ids has one of each.
            Map::Scatter => (x + y + z) % 2 * self.grid.chares().div_ceil(2) + chare.0 / 2,
            Map::Compact => {
                let (x0, y0) = (x - x % self.column[0], y - y % self.column[1]);
                let (width, height) = (self.column[0].min(nx - x0), self.column[1].min(ny - y0));
                x0 * ny * nz + y0 * width * nz + (z * height + y - y0) * width + x - x0
            }
        }
    }

    fn chare_in(&self, place: u32) -> ChareId {
        let [nx, ny, nz] = self.grid.across;
        match self.map {
            Map::Scatter => {
                let first = ChareId(place % self.grid.chares().div_ceil(2) * 2);
                if self.place_of(first) == place { first } else { ChareId(first.0 + 1) }
            }
            Map::Compact => {
                let x0 = place / (self.column[0] * ny * nz) * self.column[0];
                let (width, rest) = (self.column[0].min(nx - x0), place - x0 * ny * nz);
                let y0 = rest / (self.column[1] * width * nz) * self.column[1];
                let (height, rest) = (self.column[1].min(ny - y0), rest - y0 * width * nz);
                self.grid.chare_at([x0 + rest % width, y0 + rest / width % height, rest / width / height])
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blocks(across: [u64; 3]) -> Grid {
        Grid::new(if across[2] > 1 { 3 } else { 2 }, across, [1; 3], false).unwrap()
    }

    fn cut_edges(placement: Placement) -> usize {
        let grid = placement.grid;
        let pairs =
            (0..grid.chares()).flat_map(|id| grid.faces().iter().map(move |face| (ChareId(id), face)));
        let apart =
            |(chare, face)| Some(placement.owner(grid.neighbour(chare, face)?) != placement.owner(chare));
        pairs.filter(|&pair| apart(pair) == Some(true)).count() / 2
    }

    #[test]
    fn every_chare_has_one_owner_and_the_shares_are_even() {
        let mut dice = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let grid = blocks([dice.u64(1..14), dice.u64(1..14), dice.u64(1..5)]);
            let map = if dice.bool() { Map::Compact } else { Map::Scatter };
            let placement = Placement::new(grid, map, dice.u32(1..20), dice.u32(1..4));
            let mut seen = Vec::new();
            for pe in (0..placement.ranks).flat_map(|rank| placement.pes_of(Rank(rank))) {
                assert!((placement.stretch(pe).len() as u32).abs_diff(grid.chares() / placement.pes()) <= 1);
                assert!(placement.chares_of(pe).all(|chare| placement.owner(chare) == pe), "{placement:?}");
                seen.extend(placement.chares_of(pe).map(|chare| chare.0));
            }
            seen.sort_unstable();
            assert!(seen.into_iter().eq(0..grid.chares()), "{placement:?}");
        }
    }

    #[test]
    fn compact_cuts_few_edges_and_scatter_cuts_all() {
        assert_eq!(cut_edges(Placement::new(blocks([16, 16, 1]), Map::Compact, 2, 1)), 16);
        assert_eq!(cut_edges(Placement::new(blocks([16, 16, 1]), Map::Compact, 16, 1)), 6 * 16);
        assert_eq!(cut_edges(Placement::new(blocks([8, 8, 8]), Map::Compact, 8, 1)), 3 * 64);
        for ranks in 2..6 {
            assert_eq!(cut_edges(Placement::new(blocks([16, 16, 1]), Map::Scatter, ranks, 1)), 2 * 16 * 15);
        }
    }
}
