//! The grid, in two or three dimensions, and its cut into blocks.

use serde::{Deserialize, Serialize};

use crate::face::{Face, Faces};
use crate::failure::{Result, require};

pub(crate) const MAX_CHARES: u64 = 1 << 22;
const MAX_SIDE: u64 = 1 << 30;
const MAX_CELLS: u128 = 1 << 48;
/// Kernels index a block's halos and tiles with 32 bits.
const MAX_FACE_CELLS: u64 = 1 << 28;

/// A chare's place in the grid of blocks, in row-major order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct ChareId(pub u32);

/// A 2D grid is one cell deep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Grid {
    pub dimensions: usize,
    pub size: [u32; 3],
    /// The last block along an axis may be smaller.
    pub block: [u32; 3],
    /// The number of blocks along each axis.
    pub across: [u32; 3],
    pub periodic: bool,
}

pub(crate) fn volume(size: [u32; 3]) -> u64 {
    size.iter().map(|&side| u64::from(side)).product()
}

impl Grid {
    pub fn new(dimensions: usize, size: [u64; 3], block: [u64; 3], periodic: bool) -> Result<Self> {
        let size = checked_size(size)?;
        for (axis, name) in ["width", "height", "depth"].iter().enumerate() {
            require!(block[axis] > 0, "the block {name} is 0; it must be at least 1");
            require!(
                block[axis] <= size[axis].into(),
                "the block {name}, {}, is more than the grid's, {}; use a smaller block or a larger grid",
                block[axis],
                size[axis]
            );
        }
        let largest_face = (block[0].next_multiple_of(8) * block[2]).max(block[1] * block[2]);
        let largest_face =
            largest_face.max(if dimensions == 3 { block[0].next_multiple_of(8) * block[1] } else { 0 });
        require!(
            largest_face <= MAX_FACE_CELLS,
            "a block's face would have {largest_face} cells, and the most is {MAX_FACE_CELLS}; use smaller blocks"
        );
        let block = block.map(|side| side as u32);
        let across = [0, 1, 2].map(|axis| size[axis].div_ceil(block[axis]));
        require!(
            volume(across) <= MAX_CHARES,
            "that makes {} chares, and the most is {MAX_CHARES}; use larger blocks",
            volume(across)
        );
        Ok(Self { dimensions, size, block, across, periodic })
    }

    /// The cut into exactly `chares` blocks that has the least surface.
    pub fn with_chares(dimensions: usize, size: [u64; 3], chares: u64, periodic: bool) -> Result<Self> {
        checked_size(size)?;
        require!(
            (1..=MAX_CHARES).contains(&chares),
            "{chares} chares were asked for; ask for 1 to {MAX_CHARES}"
        );
        let divisors =
            |n: u64| (1..=n.isqrt()).filter(move |d| n.is_multiple_of(*d)).flat_map(move |d| [d, n / d]);
        let cuts = divisors(chares).flat_map(|x| divisors(chares / x).map(move |y| [x, y, chares / x / y]));
        let block_of = |cut: [u64; 3]| [0, 1, 2].map(|axis| size[axis].div_ceil(cut[axis]));
        let exact =
            |cut: &[u64; 3]| (0..3).all(|axis| size[axis].div_ceil(block_of(*cut)[axis]) == cut[axis]);
        // Of equal surfaces, long rows are the fastest.
        let cost = |&[x, y, z]: &[u64; 3]| (x * y + y * z + z * x, std::cmp::Reverse([x, y]));
        let Some(block) = cuts.filter(exact).map(block_of).min_by_key(cost) else {
            let [x, y, z] = size;
            return Err(crate::Failure::Usage(format!(
                "a grid of {x} x {y} x {z} cannot be cut into {chares} blocks; use a number with smaller factors, or a larger grid"
            )));
        };
        Self::new(dimensions, size, block, periodic)
    }

    pub fn chares(&self) -> u32 {
        volume(self.across) as u32
    }

    pub fn faces(&self) -> Faces {
        Faces((1 << (2 * self.dimensions)) - 1)
    }

    pub fn position(&self, chare: ChareId) -> [u32; 3] {
        let [nx, ny, _] = self.across;
        [chare.0 % nx, chare.0 / nx % ny, chare.0 / nx / ny]
    }

    pub fn chare_at(&self, [x, y, z]: [u32; 3]) -> ChareId {
        ChareId((z * self.across[1] + y) * self.across[0] + x)
    }

    /// The chare's first cell, and its size.
    pub fn extent(&self, chare: ChareId) -> ([u32; 3], [u32; 3]) {
        let position = self.position(chare);
        let origin = [0, 1, 2].map(|axis| position[axis] * self.block[axis]);
        (origin, [0, 1, 2].map(|axis| self.block[axis].min(self.size[axis] - origin[axis])))
    }

    pub fn neighbour(&self, chare: ChareId, face: Face) -> Option<ChareId> {
        let (mut position, across) = (self.position(chare), self.across[face.axis()]);
        let place = &mut position[face.axis()];
        let at_edge = *place == if face.is_high() { across - 1 } else { 0 };
        *place = (*place + if face.is_high() { 1 } else { across - 1 }) % across;
        (self.faces().has(face) && (self.periodic || !at_edge)).then(|| self.chare_at(position))
    }

    /// Values for the grid's axes, joined by `separator`.
    pub fn show(&self, values: [u32; 3], separator: &str) -> String {
        values[..self.dimensions].iter().map(u32::to_string).collect::<Vec<_>>().join(separator)
    }

    pub fn name(&self, chare: ChareId) -> String {
        format!("({})", self.show(self.position(chare), ","))
    }
}

fn checked_size(size: [u64; 3]) -> Result<[u32; 3]> {
    for (side, name) in size.iter().zip(["width", "height", "depth"]) {
        require!((1..=MAX_SIDE).contains(side), "the grid {name} is {side}; it must be from 1 to {MAX_SIDE}");
    }
    let cells: u128 = size.iter().map(|&side| u128::from(side)).product();
    require!(
        cells <= MAX_CELLS,
        "the grid has {cells} cells, and the most is {MAX_CELLS}; use a smaller one"
    );
    Ok(size.map(|side| side as u32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_of_chares_is_cut_for_the_least_surface() {
        let block = |size, chares| Grid::with_chares(3, size, chares, false).map(|grid| grid.block);
        assert_eq!(block([512; 3], 64), Ok([128; 3]));
        assert_eq!(block([512; 3], 2), Ok([512, 512, 256]));
        assert_eq!(block([800, 100, 100], 8), Ok([100; 3]));
        assert_eq!(block([10, 9, 1], 6), Ok([5, 3, 1]));
        assert!(block([10, 10, 10], 7).is_err());
    }
}
