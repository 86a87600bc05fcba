//! Copying a tile's new cells into the messages that carry them.

use std::ops::Range;

use crate::kernels::common::host::simd::prefetch;

/// A message has left the cache since it was last used, so it is asked for this far ahead.
const PREFETCH_CELLS: usize = 256;

/// The cells of a message that lie in a tile.
pub(super) struct Outgoing {
    /// Placed from the tile's first cell.
    cells: [Range<usize>; 3],
    /// The first of them in the message, and the values from there to its next row and its next plane.
    first: *mut f64,
    steps: [usize; 2],
}

impl Outgoing {
    /// `values` holds the box `sent` of a block, and `tile` is another box of it.
    pub fn new(values: *mut f64, sent: &[Range<usize>; 3], tile: &[Range<usize>; 3]) -> Option<Self> {
        let shared =
            [0, 1, 2].map(|axis| sent[axis].start.max(tile[axis].start)..sent[axis].end.min(tile[axis].end));
        let [x, y, z] = [0, 1, 2].map(|axis| shared[axis].start - sent[axis].start);
        let steps = [sent[0].len(), sent[0].len() * sent[1].len()];
        (!shared.iter().any(Range::is_empty)).then(|| Self {
            cells: [0, 1, 2]
                .map(|axis| shared[axis].start - tile[axis].start..shared[axis].end - tile[axis].start),
            first: values.wrapping_add(z * steps[1] + y * steps[0] + x),
            steps,
        })
    }

    /// Copies those of its cells that lie in these planes of the tile, of which the first is plane `z`.
    #[inline(always)]
    pub unsafe fn copy_from(&self, z: usize, planes: &[*mut f64], pitch: usize) {
        let [xs, rows, zs] = &self.cells;
        for plane in z.max(zs.start)..zs.end.min(z + planes.len()) {
            // SAFETY: the caller vouches for the planes and the message.
            unsafe {
                let from = planes[plane - z].add(rows.start * pitch + xs.start);
                let to = self.first.add((plane - zs.start) * self.steps[1]);
                match xs.len() {
                    1 => self.copy_rows::<1>(from, pitch, to),
                    2..4 => self.copy_rows::<2>(from, pitch, to),
                    4..8 => self.copy_rows::<4>(from, pitch, to),
                    _ => self.copy_rows::<8>(from, pitch, to),
                }
            }
        }
    }

    /// Rows go in runs of `RUN` cells, of which the last may overlap the one before.
    #[inline(always)]
    unsafe fn copy_rows<const RUN: usize>(&self, from: *const f64, pitch: usize, to: *mut f64) {
        let (last, rows, step) = (self.cells[0].len() - RUN, self.cells[1].len(), self.steps[0]);
        for y in 0..rows {
            let copy_run = |x: usize| {
                let to = to.wrapping_add(y * step + x);
                prefetch(to.wrapping_add(PREFETCH_CELLS));
                // SAFETY: the caller vouches for the rows.
                unsafe { to.copy_from_nonoverlapping(from.add(y * pitch + x), RUN) };
            };
            (0..last).step_by(RUN).for_each(copy_run);
            copy_run(last);
        }
    }
}
