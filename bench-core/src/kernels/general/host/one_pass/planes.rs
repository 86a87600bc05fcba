//! The inner loop of the one-pass kernel.

use std::ops::Range;

use super::{LINE, VECTOR};
use crate::kernels::common::host::simd::{Vector, prefetch};
use crate::rule::{Operand, Rule};

/// How the last level reaches the field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Store {
    Cached,
    /// Past the cache, which saves reading the field first.
    Streaming,
}

/// `N` consecutive planes of one level. They are updated together, so that they share their loads. Each
/// address is that of the cell at x = 0 in row 0.
pub(super) struct Planes<const N: usize> {
    /// The same planes of the level before, and the one on either side of them.
    pub input: [*const f64; N],
    pub before: *const f64,
    pub after: *const f64,
    pub output: [*mut f64; N],
    pub input_pitch: isize,
    pub output_pitch: isize,
    /// The cells to update, from the start of a vector. The output also gets the rest of the last vector.
    pub xs: Range<isize>,
    pub rows: Range<isize>,
    /// The first plane in the output field, and the cells to its next row and its next plane.
    pub field: *mut f64,
    pub field_steps: [isize; 2],
    /// A plane of the input field that is needed soon. It is never read, so it need not exist.
    pub prefetch: *const f64,
}

impl<const N: usize> Planes<N> {
    /// With a `store`, `xs` must start at 0, and exactly its cells also go to the field.
    ///
    /// The inputs must be readable for one cell around the vectors that are updated.
    #[inline(always)]
    pub unsafe fn update<V: Vector<Value = f64>, R: Rule>(&self, rule: &R, store: Option<Store>) {
        // SAFETY: the caller's promise. With its kind of store a constant, each loop is compiled apart.
        unsafe {
            match store {
                None => self.each_row::<V, R>(rule, None),
                Some(Store::Cached) => self.each_row::<V, R>(rule, Some(Store::Cached)),
                Some(Store::Streaming) => self.each_row::<V, R>(rule, Some(Store::Streaming)),
            }
        }
    }

    #[inline(always)]
    unsafe fn each_row<V: Vector<Value = f64>, R: Rule>(&self, rule: &R, store: Option<Store>) {
        let [field_pitch, field_plane] = self.field_steps;
        let (vector, line, end) = (VECTOR as isize, LINE as isize, self.xs.end);
        // SAFETY: all offsets are within what the caller vouches for.
        unsafe {
            for y in if R::DIMENSIONS == 3 { self.rows.clone() } else { 0..1 } {
                let in_field =
                    |n: usize, x: isize| self.field.offset(n as isize * field_plane + y * field_pitch + x);
                let mut x = self.xs.start;
                while x + line <= end {
                    prefetch(self.prefetch.wrapping_offset(y * field_pitch + x));
                    let (low, high) =
                        (self.update_at::<V, R>(rule, x, y), self.update_at::<V, R>(rule, x + vector, y));
                    for n in 0..N {
                        for (half, x) in [(low[n], x), (high[n], x + vector)] {
                            match store {
                                Some(Store::Cached) => half.store(in_field(n, x)),
                                Some(Store::Streaming) => half.stream(in_field(n, x)),
                                None => {}
                            }
                        }
                    }
                    x += line;
                }
                let rest = x;
                prefetch(self.prefetch.wrapping_offset(y * field_pitch + x));
                while x < end {
                    self.update_at::<V, R>(rule, x, y);
                    x += vector;
                }
                if store.is_some() && rest < end {
                    for n in 0..N {
                        let cells = self.output[n].offset(y * self.output_pitch + rest);
                        cells.copy_to_nonoverlapping(in_field(n, rest), (end - rest) as usize);
                    }
                }
            }
        }
    }

    /// Updates one vector of each plane, and returns them.
    #[inline(always)]
    unsafe fn update_at<V: Vector<Value = f64>, R: Rule>(&self, rule: &R, x: isize, y: isize) -> [V; N] {
        let mut next = [V::constant(0.0); N];
        for (n, next) in next.iter_mut().enumerate() {
            let [Operand(cells)] = rule.update(
                #[inline(always)]
                |_, [dx, dy, dz]: [i32; 3]| {
                    let (rows, planes) = if R::DIMENSIONS == 3 { (dy, dz) } else { (0, dy) };
                    let plane = match n.checked_add_signed(planes as isize) {
                        Some(other) if other < N => self.input[other],
                        Some(_) => self.after,
                        None => self.before,
                    };
                    // SAFETY: the caller vouches for the cells around the vector.
                    Operand(unsafe {
                        V::load(plane.offset((y + rows as isize) * self.input_pitch + x + dx as isize))
                    })
                },
            );
            *next = cells;
        }
        // All loads come first, since the output may lie in the input.
        for (cells, plane) in next.iter().zip(&self.output) {
            // SAFETY: the caller vouches for the vector.
            unsafe { cells.store(plane.offset(y * self.output_pitch + x)) };
        }
        next
    }
}
