//! The host's tiles for a [`Rule`] and for a [`Stencil`], which are compiled for each.

use super::sweep::{HostRule, ROWS, SweepBox, TileRule, sweep};
use crate::kernels::common::host::simd::{LINE_BYTES, Vector};
use crate::rule::{CompiledRule, Operand, Rule, strayed};
use crate::{Cells, Precision, Stencil};

impl<const FIELDS: usize, R: Rule<FIELDS>> HostRule for CompiledRule<R, FIELDS> {
    unsafe fn sweep(&self, precision: Precision, cells: &SweepBox) {
        // SAFETY: the caller's promise.
        unsafe { sweep(self, precision, cells) }
    }
}

impl<const FIELDS: usize, R: Rule<FIELDS>> TileRule for CompiledRule<R, FIELDS> {
    const FIELDS: usize = FIELDS;

    #[inline(always)]
    unsafe fn tile<L: Vector>(
        &self,
        &SweepBox { input_steps: [pitch, plane, stride], reach, .. }: &SweepBox,
        input: *const L::Value,
        rows: [usize; ROWS],
        store: impl Fn(usize, usize, L),
    ) {
        for (row, offset) in rows.into_iter().enumerate() {
            let next = self.rule.update(
                #[inline(always)]
                |field: usize, [dx, dy, dz]: [i32; 3]| {
                    // The arguments are constants, so the compiler moves this test out of the loops.
                    let is_within =
                        |step: i32, sides: [u32; 2]| step.unsigned_abs() <= sides[usize::from(step > 0)];
                    if !(field < FIELDS
                        && is_within(dx, reach[0])
                        && is_within(dy, reach[1])
                        && is_within(dz, reach[2]))
                    {
                        strayed();
                    }
                    let step = dz as isize * plane as isize + dy as isize * pitch as isize + dx as isize;
                    // SAFETY: it is within the reach of the tile.
                    Operand(unsafe { L::load(input.add(field * stride + offset).offset(step)) })
                },
            );
            for (field, line) in next.iter().enumerate() {
                store(field, row, line.0);
            }
        }
    }
}

/// A user's [`Stencil`] takes only `f64`; see `TracedRule::of_stencil`.
impl<S: Stencil> HostRule for S {
    unsafe fn sweep(&self, precision: Precision, cells: &SweepBox) {
        assert_eq!(precision, Precision::F64);
        // SAFETY: the caller's promise.
        unsafe { sweep(&OnStencil(self), Precision::F64, cells) }
    }
}

struct OnStencil<'a, S>(&'a S);

impl<S: Stencil> TileRule for OnStencil<'_, S> {
    #[inline(always)]
    unsafe fn tile<L: Vector>(
        &self,
        &SweepBox { input_steps: [pitch, plane, _], reach, .. }: &SweepBox,
        input: *const L::Value,
        rows: [usize; ROWS],
        store: impl Fn(usize, usize, L),
    ) {
        for (row, offset) in rows.into_iter().enumerate() {
            let mut line = [0.0; LINE_BYTES / size_of::<f64>()];
            // SAFETY: the values are `f64`s, and each cell is within the reach of the tile.
            unsafe {
                for (lane, next) in line.iter_mut().enumerate() {
                    let cell = input.cast::<f64>().add(offset + lane);
                    let before = |axis: usize, step: usize| *cell.sub(reach[axis][0] as usize * step);
                    let after = |axis: usize, step: usize| *cell.add(reach[axis][1] as usize * step);
                    let (front, back) =
                        if S::DIMENSIONS == 3 { (before(2, plane), after(2, plane)) } else { (0.0, 0.0) };
                    let (left, right, up, down) =
                        (before(0, 1), after(0, 1), before(1, pitch), after(1, pitch));
                    *next = self.0.update(Cells { centre: *cell, left, right, up, down, front, back });
                }
                store(0, row, L::load(line.as_ptr().cast()));
            }
        }
    }
}
