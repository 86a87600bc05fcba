//! The geometry of a halo exchange, with no I/O and no device.
//!
//! A [`Grid`] is cut into blocks. To update its cells, a block reads a [`Halo`] of *ghost cells*: copies of
//! cells that its neighbours own. The two together are a [`Pattern`], which gives each [`Edge`]: one
//! box of cells that goes from one block to another in every exchange.
//!
//! [`Owners`] says which processing element (PE) holds each block. A [`Table`] is one PE's part of the
//! exchange: its blocks, their edges, and the [`Bundle`]s in which edges can travel to other PEs. Every
//! PE builds its own with no communication, and its size grows with that PE's blocks alone.
//!
//! ```
//! use halo_pattern::{BlockId, Grid, Halo, Owners, Pattern, Table};
//!
//! /// Four blocks in a row, two on each PE.
//! struct Halves;
//!
//! impl Owners for Halves {
//!     fn owner(&self, block: BlockId) -> u32 {
//!         block.0 / 2
//!     }
//!     fn blocks_of(&self, pe: u32) -> impl Iterator<Item = BlockId> {
//!         (2 * pe..2 * pe + 2).map(BlockId)
//!     }
//! }
//!
//! let grid = Grid::new([64, 16, 1], [16, 16, 1], [false; 3])?;
//! let halo = Halo::uniform(2, 3); // two dimensions, three cells deep
//! let table = Table::new(Pattern::new(grid, halo)?, &Halves, 0);
//!
//! assert_eq!(table.blocks(), [BlockId(1), BlockId(0)]); // the one that borders PE 1 comes first
//! let bundles = table.outgoing_bundles(&Halves, |edge| edge.bytes);
//! assert_eq!((bundles[0].receiver, bundles[0].bytes), (1, 3 * 16 * 8));
//! # Ok::<(), halo_pattern::Error>(())
//! ```

mod bundle;
mod direction;
mod grid;
mod halo;
mod pattern;
mod table;

pub use bundle::{Bundle, BundledEdge};
pub use direction::{Direction, Directions};
pub use grid::{BlockId, CellBox, Grid, volume};
pub use halo::Halo;
pub use pattern::{Edge, Pattern, Shape};
pub use table::{Neighbours, Owners, Table};

/// Why a grid or a halo cannot be exchanged. Axes count from 0 for x.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A block has no cells along this axis, or more than the grid.
    #[error("along axis {0}, a block must have from 1 cell to as many as the grid")]
    BlockSize(usize),
    /// Blocks are numbered with 32 bits.
    #[error("that makes more than {} blocks; use larger ones", u32::MAX)]
    TooManyBlocks,
    /// A halo would reach past the nearest neighbour.
    #[error(
        "along axis {axis}, a block of {thinnest} cells is thinner than the halo of {depth}; use thicker blocks"
    )]
    #[non_exhaustive]
    ThinBlock {
        /// The axis.
        axis: usize,
        /// The cells of the thinnest block, which is the last one.
        thinnest: u32,
        /// The halo's depth.
        depth: u32,
    },
    /// An edge's bytes are counted with 64 bits.
    #[error("a message would have more than {} bytes; use smaller blocks or fewer fields", u64::MAX)]
    HugeEdge,
}
