//! A grid of cells, and its cut into blocks.

use crate::{Direction, Error};

/// A block's number. Blocks are counted along x first, then y, then z.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId(pub u32);

/// The product of a size's sides.
pub fn volume(size: [u32; 3]) -> u64 {
    size.iter().map(|&side| u64::from(side)).product()
}

/// A box of cells, placed from a block's first cell. Ghost cells lie below 0, or past the block's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CellBox {
    /// Its first cell.
    pub origin: [i64; 3],
    /// Its cells along x, y and z.
    pub size: [u32; 3],
}

/// A grid in three dimensions. A 2D grid is one cell deep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    size: [u32; 3],
    /// Along each axis, the first `whole` blocks have `block` cells, and the others `last`, which is fewer.
    block: [u32; 3],
    whole: [u32; 3],
    last: [u32; 3],
    across: [u32; 3],
    periodic: [bool; 3],
}

impl Grid {
    /// Cuts `size` cells into blocks of `block`. The last block along an axis takes what is left, and
    /// may be smaller. A `periodic` axis wraps around.
    pub fn new(size: [u32; 3], block: [u32; 3], periodic: [bool; 3]) -> Result<Self, Error> {
        if let Some(axis) = (0..3).find(|&axis| !(1..=size[axis]).contains(&block[axis])) {
            return Err(Error::BlockSize(axis));
        }
        let across = [0, 1, 2].map(|axis| size[axis].div_ceil(block[axis]));
        let last = [0, 1, 2].map(|axis| size[axis] - (across[axis] - 1) * block[axis]);
        Self::of_two_sizes(size, across, block, last, periodic)
    }

    /// Cuts `size` cells into `across` blocks that differ by at most one cell along each axis. The larger
    /// ones come first, so 100 cells become 34, 33 and 33.
    pub fn even(size: [u32; 3], across: [u32; 3], periodic: [bool; 3]) -> Result<Self, Error> {
        if let Some(axis) = (0..3).find(|&axis| !(1..=size[axis]).contains(&across[axis])) {
            return Err(Error::BlockSize(axis));
        }
        let block = [0, 1, 2].map(|axis| size[axis].div_ceil(across[axis]));
        Self::of_two_sizes(size, across, block, [0, 1, 2].map(|axis| size[axis] / across[axis]), periodic)
    }

    fn of_two_sizes(
        size: [u32; 3],
        across: [u32; 3],
        block: [u32; 3],
        last: [u32; 3],
        periodic: [bool; 3],
    ) -> Result<Self, Error> {
        across.into_iter().try_fold(1, u32::checked_mul).ok_or(Error::TooManyBlocks)?;
        let whole = [0, 1, 2].map(|axis| {
            (size[axis] - across[axis] * last[axis])
                .checked_div(block[axis] - last[axis])
                .unwrap_or(across[axis])
        });
        Ok(Self { size, block, whole, last, across, periodic })
    }

    /// Its cells along each axis.
    pub fn size(&self) -> [u32; 3] {
        self.size
    }

    /// The size of a whole block, which is the largest along every axis.
    pub fn block(&self) -> [u32; 3] {
        self.block
    }

    /// The size of the very last block, which is the smallest along every axis.
    pub fn last_block(&self) -> [u32; 3] {
        self.last
    }

    /// Its blocks along each axis.
    pub fn across(&self) -> [u32; 3] {
        self.across
    }

    /// Which axes wrap around.
    pub fn periodic(&self) -> [bool; 3] {
        self.periodic
    }

    /// The number of blocks.
    pub fn blocks(&self) -> u32 {
        volume(self.across) as u32
    }

    /// A block's place among the blocks.
    #[inline]
    pub fn position(&self, block: BlockId) -> [u32; 3] {
        let [nx, ny, _] = self.across;
        [block.0 % nx, block.0 / nx % ny, block.0 / nx / ny]
    }

    /// The block at a [`position`](Self::position).
    #[inline]
    pub fn block_at(&self, [x, y, z]: [u32; 3]) -> BlockId {
        BlockId((z * self.across[1] + y) * self.across[0] + x)
    }

    /// A block's first cell in the grid, and its size.
    pub fn extent(&self, block: BlockId) -> ([u32; 3], [u32; 3]) {
        let position = self.position(block);
        let spans = [0, 1, 2].map(|axis| match position[axis].checked_sub(self.whole[axis]) {
            None => (position[axis] * self.block[axis], self.block[axis]),
            Some(later) => (self.whole[axis] * self.block[axis] + later * self.last[axis], self.last[axis]),
        });
        (spans.map(|(first, _)| first), spans.map(|(_, cells)| cells))
    }

    /// The block that holds a cell of the grid.
    pub fn block_with(&self, cell: [u32; 3]) -> BlockId {
        self.block_at([0, 1, 2].map(
            |axis| match cell[axis].checked_sub(self.whole[axis] * self.block[axis]) {
                None => cell[axis] / self.block[axis],
                Some(later) => self.whole[axis] + later / self.last[axis],
            },
        ))
    }

    /// The next block in a direction, unless the grid ends there. On a periodic axis of one or two
    /// blocks, opposite directions lead to the same one.
    pub fn neighbour(&self, block: BlockId, direction: Direction) -> Option<BlockId> {
        let mut position = self.position(block);
        for (axis, step) in direction.steps().into_iter().enumerate() {
            let (place, across) = (i64::from(position[axis]) + i64::from(step), self.across[axis]);
            position[axis] = match u32::try_from(place) {
                Ok(place) if place < across => place,
                _ if !self.periodic[axis] => return None,
                Ok(_) => 0,
                Err(_) => across - 1,
            };
        }
        Some(self.block_at(position))
    }
}
