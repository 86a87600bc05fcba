//! Cutting a block into tiles, each of which one thread takes through all the levels of a round.
//!
//! A tile computes some cells of its neighbours again, so tiles are as large as the cache and the
//! threads allow.

use std::ops::Range;

use super::LINE;

/// The widest tile in 2D and in 3D, and the most cells in its plane. The ring is then about the size of
/// a second-level cache.
const MAX_WIDTH: [u32; 2] = [2048, 512];
const MAX_PLANE_CELLS: u32 = 16 << 10;
/// A larger tile would keep a PE that runs it from polling for several milliseconds.
const MAX_CELLS: u32 = 512 << 10;
/// For the sake of those limits, no side is cut to less than this many cells for each level.
const MIN_SIDE_PER_LEVEL: u32 = 8;

/// The tiles along x, along the rows of a plane, and along the planes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tiling([u32; 3]);

impl Tiling {
    /// For blocks of up to this size, in at least `wanted` tiles if they have as many planes.
    pub fn new([width, rows, planes]: [u32; 3], levels: u32, wanted: u32) -> Self {
        let least = MIN_SIDE_PER_LEVEL * levels;
        let across = width.div_ceil(MAX_WIDTH[usize::from(rows > 1)]);
        let tile_width = width.div_ceil(across);
        let down = rows.div_ceil((MAX_PLANE_CELLS / tile_width).max(least));
        let deep = planes.div_ceil((MAX_CELLS / (tile_width * rows.div_ceil(down))).max(least));
        Self([across, down, deep.max(wanted.div_ceil(across * down)).min(planes)])
    }

    pub fn count(self) -> u64 {
        self.0.iter().map(|&tiles| u64::from(tiles)).product()
    }

    /// The cells of the `nth` tile of a block, which may be none. Its rows begin at a cache line.
    pub fn tile(self, size: [u32; 3], nth: u64) -> [Range<usize>; 3] {
        let [across, down, _] = self.0.map(u64::from);
        let place = [nth % across, nth / across % down, nth / (across * down)];
        [0, 1, 2].map(|axis| {
            let (side, grain) = (size[axis] as usize, if axis == 0 { LINE } else { 1 });
            let bound =
                |tile: u64| (side * tile as usize / self.0[axis] as usize).next_multiple_of(grain).min(side);
            bound(place[axis])..bound(place[axis] + 1)
        })
    }
}
