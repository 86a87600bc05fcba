//! Copying a piece of a message from or to its box in a padded array.

use std::ops::Range;

use crate::kernels::common::host::real::Real;
use crate::kernels::common::host::simd::{Instructions, LINE_BYTES, prefetch, stream_words, vectorised};
use crate::kernels::general::{MessageBox, PaddedArray};

/// Rows of a few values are a cache miss each, so this many are asked for ahead.
const ROWS_AHEAD: usize = 16;

/// Some consecutive values of a box, and where they lie one after another.
#[derive(Clone, Copy)]
pub(super) struct Piece<'a, T> {
    /// One field's padded array.
    pub array: *mut T,
    pub steps: &'a PaddedArray,
    pub cells: &'a MessageBox,
    pub dense: *mut T,
}

impl<T: Real> Piece<'_, T> {
    /// Copies these values of the box to `dense`, and adds `salt` to their bits.
    pub unsafe fn pack(self, values: Range<usize>, salt: u32) {
        // SAFETY: the caller vouches for the memory.
        unsafe { copy::<T, true>(self, values, salt) }
    }

    /// Copies them from there. If it `streams`, rows of whole cache lines go past the cache, and a fence must follow.
    pub unsafe fn unpack(self, values: Range<usize>, streams: bool) {
        let ([width, height, _], line) =
            (self.cells.size.map(|side| side as usize), LINE_BYTES / size_of::<T>());
        let first = self.array.wrapping_add(self.cells.first as usize);
        if !(streams && width.is_multiple_of(line) && first.addr().is_multiple_of(LINE_BYTES)) {
            // SAFETY: the caller vouches for the memory.
            return unsafe { copy::<T, false>(self, values, 0) };
        }
        let (row, mut x, mut done) = (values.start / width, values.start % width, 0);
        let (mut y, mut z) = (row % height, row / height);
        while done < values.len() {
            let (count, cell) = (
                (width - x).min(values.len() - done),
                z * self.steps.plane as usize + y * self.steps.pitch as usize + x,
            );
            // SAFETY: as above. A piece begins and ends at whole lines, as the rows do.
            unsafe {
                stream_words(self.dense.add(done).cast(), first.add(cell).cast(), count * size_of::<T>() / 8)
            };
            (done, x) = (done + count, 0);
            (y, z) = if y + 1 == height { (0, z + 1) } else { (y + 1, z) };
        }
    }

    /// Whole rows go in runs of `RUN` values, of which the last may overlap the one before.
    #[inline(always)]
    unsafe fn copy_rows<const PACKS: bool, const RUN: usize>(self, values: Range<usize>, salt: u32) {
        let [width, height, _] = self.cells.size.map(|side| side as usize);
        let (pitch, plane) = (self.steps.pitch as usize, self.steps.plane as usize);
        let row = values.start / width;
        let (mut x, mut y, mut z) = (values.start % width, row % height, row / height);
        let (mut dense, mut left) = (self.dense, values.len());
        // With few rows in a plane, the rows ahead are in the planes that follow.
        let ahead =
            if height < ROWS_AHEAD { ROWS_AHEAD.div_ceil(height) * plane } else { ROWS_AHEAD * pitch };
        while left > 0 {
            // SAFETY: the values are in the box, and `dense` has room for them.
            unsafe {
                let mut cell = self.array.add(self.cells.first as usize + z * plane + y * pitch + x);
                if x > 0 || left < width {
                    let count = left.min(width - x);
                    (0..count).for_each(|at| copy_run::<T, PACKS, 1>(cell.add(at), dense.add(at), salt));
                    (dense, left, x, y) = (dense.add(count), left - count, 0, y + 1);
                } else {
                    while left >= width && y < height {
                        let mut at = 0;
                        while RUN > 1 && at + RUN < width {
                            prefetch(cell.wrapping_add(at + ahead));
                            copy_run::<T, PACKS, RUN>(cell.add(at), dense.add(at), salt);
                            at += RUN;
                        }
                        prefetch(cell.wrapping_add(width - 1 + ahead));
                        copy_run::<T, PACKS, RUN>(cell.add(width - RUN), dense.add(width - RUN), salt);
                        (cell, dense, left, y) =
                            (cell.wrapping_add(pitch), dense.add(width), left - width, y + 1);
                    }
                }
            }
            if y == height {
                (y, z) = (0, z + 1);
            }
        }
    }
}

vectorised! {
    unsafe fn copy[T: Real, const PACKS: bool](piece: Piece<T>, values: Range<usize>, salt: u32)
        = copy_by_width[T, PACKS];
}

#[inline(always)]
unsafe fn copy_by_width<I: Instructions, T: Real, const PACKS: bool>(
    piece: Piece<T>,
    values: Range<usize>,
    salt: u32,
) {
    // SAFETY: the caller's promise.
    unsafe {
        match piece.cells.size[0] {
            1 => piece.copy_rows::<PACKS, 1>(values, salt),
            2..4 => piece.copy_rows::<PACKS, 2>(values, salt),
            4..8 => piece.copy_rows::<PACKS, 4>(values, salt),
            _ => piece.copy_rows::<PACKS, 8>(values, salt),
        }
    }
}

#[inline(always)]
unsafe fn copy_run<T: Real, const PACKS: bool, const RUN: usize>(cell: *mut T, dense: *mut T, salt: u32) {
    let (from, to) = if PACKS { (cell, dense) } else { (dense, cell) };
    // SAFETY: the caller vouches for both runs.
    unsafe {
        let mut run = from.cast::<[T; RUN]>().read();
        if PACKS {
            for value in &mut run {
                *value = value.bits_plus(salt);
            }
        }
        to.cast::<[T; RUN]>().write(run);
    }
}
