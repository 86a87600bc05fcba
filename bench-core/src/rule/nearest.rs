//! A rule that reads only a cell and its nearest neighbours, in one field of `f64`. Every [`Stencil`] is one, and so
//! are some [`Rule`]s. The fused kernels run these.

use super::{CompiledRule, Form, Operand, Rule, TracedRule, strayed};
use crate::kernels::common::host::simd::{LINE_BYTES, Vector};
use crate::{Cells, Stencil};

/// The cells of a cache line.
pub(crate) const LANES: usize = LINE_BYTES / size_of::<f64>();
type Lanes = [f64; LANES];

pub(crate) trait NearestRule: Send + Sync + 'static {
    const DIMENSIONS: usize;

    fn update_cell(&self, cells: Cells) -> f64;
    /// The same for a cache line of cells. The neighbours are in the order of [`Cells`].
    fn update_line<L: Vector<Value = f64>>(&self, cells: &[L; 7]) -> L;
    /// See [`Stencil::cuda`].
    fn cuda(&self) -> String;
    /// Panics if it is seen to read a neighbour that is not exchanged.
    fn check_reads(&self) {}
}

impl<S: Stencil> NearestRule for S {
    const DIMENSIONS: usize = S::DIMENSIONS;

    #[inline(always)]
    fn update_cell(&self, cells: Cells) -> f64 {
        self.update(cells)
    }

    #[inline(always)]
    fn update_line<L: Vector<Value = f64>>(&self, cells: &[L; 7]) -> L {
        const { assert!(L::LANES == LANES) };
        // SAFETY: a vector is its values and nothing else.
        let [centre, left, right, up, down, front, back] =
            unsafe { &*(&raw const *cells).cast::<[Lanes; 7]>() };
        let mut next = [0.0; LANES];
        for i in 0..LANES {
            next[i] = self.update(Cells {
                centre: centre[i],
                left: left[i],
                right: right[i],
                up: up[i],
                down: down[i],
                front: front[i],
                back: back[i],
            });
        }
        // SAFETY: there are as many cells as lanes.
        unsafe { L::load(next.as_ptr()) }
    }

    fn cuda(&self) -> String {
        Stencil::cuda(self)
    }
}

/// The place among the fields of [`Cells`] of what a rule reads.
#[inline(always)]
pub(super) fn neighbour_at(field: usize, offset: [i32; 3]) -> usize {
    match (field, offset) {
        (0, [0, 0, 0]) => 0,
        (0, [-1, 0, 0]) => 1,
        (0, [1, 0, 0]) => 2,
        (0, [0, -1, 0]) => 3,
        (0, [0, 1, 0]) => 4,
        (0, [0, 0, -1]) => 5,
        (0, [0, 0, 1]) => 6,
        _ => strayed(),
    }
}

/// A rule's next value of one cell.
#[inline(always)]
pub(crate) fn update_cell<const FIELDS: usize>(rule: &impl Rule<FIELDS>, cells: Cells) -> f64 {
    let Cells { centre, left, right, up, down, front, back } = cells;
    let cells = [centre, left, right, up, down, front, back];
    let next = rule.update(
        #[inline(always)]
        |field, offset| Operand(cells[neighbour_at(field, offset)]),
    );
    next.as_slice()[0].0
}

/// A rule as [`Stencil::cuda`] has it.
pub(crate) fn cuda<const FIELDS: usize>(rule: &impl Rule<FIELDS>) -> String {
    TracedRule::of(rule, Form::Rule).cuda_of_neighbours()
}

/// Only for a rule that has [`TracedRule::nearest_faces`].
impl<const FIELDS: usize, R: Rule<FIELDS>> NearestRule for CompiledRule<R, FIELDS> {
    const DIMENSIONS: usize = R::DIMENSIONS;

    #[inline(always)]
    fn update_cell(&self, cells: Cells) -> f64 {
        update_cell(&self.rule, cells)
    }

    #[inline(always)]
    fn update_line<L: Vector<Value = f64>>(&self, cells: &[L; 7]) -> L {
        let next = self.rule.update(
            #[inline(always)]
            |field, offset| Operand(cells[neighbour_at(field, offset)]),
        );
        next.as_slice()[0].0
    }

    fn cuda(&self) -> String {
        cuda(&self.rule)
    }

    #[inline(always)]
    fn check_reads(&self) {
        let traced = 1 | self.nearest_faces.unwrap_or_default().0.bits() << 1;
        self.rule.update(
            #[inline(always)]
            |field, offset| {
                if traced >> neighbour_at(field, offset) & 1 == 1 { Operand(0.0f64) } else { strayed() }
            },
        );
    }
}
