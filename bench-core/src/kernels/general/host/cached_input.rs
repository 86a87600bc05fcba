//! Updating a small block from a copy that stays in the cache.
//!
//! With a thick halo, most of a small block's padded array is ghosts. Filling them there would read them from memory and
//! write them back, only to use each once. So a thread copies the block's own cells into an array of its own, and unpacks
//! the messages around them.

use std::cell::RefCell;

use super::{HostChares, Unit};
use crate::kernels::common::host::real::Real;
use crate::kernels::common::host::simd::{Instructions, LINE_BYTES, Line, Vector, prefetch, vectorised};
use crate::kernels::general::PaddedArray;

thread_local! {
    static ARRAYS: RefCell<Vec<u8>> = RefCell::default();
}

impl<T: Real> HostChares<T> {
    /// Runs `work` on the unit with such a copy as its input. The unit must be a whole group, whose messages fill
    /// every ghost that it reads.
    pub(super) fn with_cached_input(&self, unit: &Unit, work: impl FnOnce(&Unit)) {
        let (layout, block, fields) = (&self.general.layout, unit.block, self.fields_of(unit));
        let steps = &layout.shapes[block.shape as usize].array;
        let array_bytes = steps.stride as usize * size_of::<T>();
        ARRAYS.with_borrow_mut(|memory| {
            memory.resize(memory.len().max(fields.len() * array_bytes + LINE_BYTES), 0);
            let start = (memory.as_mut_ptr() as u64).next_multiple_of(LINE_BYTES as u64);
            let input = start.wrapping_sub((fields.start as usize * array_bytes) as u64);
            for field in fields {
                let (from, to) = (self.array(block, unit.input, field), self.array(block, input, field));
                // SAFETY: both are padded arrays of this shape. The ghosts that own rows overrun are filled afterwards.
                unsafe { copy_own_cells(from, to, steps, block.size) };
            }
            work(&Unit { input, is_cached: true, ..*unit });
        });
    }
}

vectorised! {
    /// Each row is copied to the end of its cache line.
    unsafe fn copy_own_cells[T: Real](from: *const T, to: *mut T, steps: &PaddedArray, size: [u32; 3]) = copy_lines[T];
}

#[inline(always)]
unsafe fn copy_lines<I: Instructions, T: Real>(
    from: *const T,
    to: *mut T,
    steps: &PaddedArray,
    size: [u32; 3],
) {
    // Past the last plane, that is in the next field's array.
    let ahead = 2 * steps.plane as usize;
    for z in 0..size[2] {
        for y in 0..size[1] {
            let row = (steps.first + z * steps.plane + y * steps.pitch) as usize;
            for cell in (row..row + size[0] as usize).step_by(Line::<T, I>::LANES) {
                prefetch(from.wrapping_add(cell + ahead));
                // SAFETY: the caller vouches for the arrays, whose rows are whole lines.
                unsafe { Line::<T, I>::load(from.add(cell)).store(to.add(cell)) };
            }
        }
    }
}
