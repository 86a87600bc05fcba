//! The sweeps of one unit.

use std::ops::Range;

use halo_pattern::CellBox;

use super::sweep::SweepBox;
use super::{HostChares, Unit};
use crate::kernels::common::host::real::Real;
use crate::kernels::general::{Region, Sweep};

impl<T: Real> HostChares<T> {
    /// Those of these levels that the unit's round has, one after another.
    pub(super) fn sweeps(&self, unit: &Unit, levels: Range<u32>, region: Region) {
        let (general, block) = (&self.general, unit.block);
        for sweep in levels.filter_map(|level| general.sweep(block, unit.round, level)) {
            let is_first = sweep.input == general.cells(block, unit.round);
            let sweep = if is_first { Sweep { input: unit.input, ..sweep } } else { sweep };
            let sweep_box = |cells: CellBox| self.sweep_box(unit, &sweep, unit.band_of(cells));
            match region {
                Region::Whole => sweep_box(sweep.cells),
                Region::Interior => sweep_box(general.interior(block)),
                Region::Rim => around(general.interior(block), sweep.cells).for_each(sweep_box),
            }
        }
    }

    fn sweep_box(&self, unit: &Unit, sweep: &Sweep, cells: CellBox) {
        if cells.size.contains(&0) {
            return;
        }
        let (general, block) = (&self.general, unit.block);
        let array = general.layout.shapes[block.shape as usize].array;
        let first = |arrays| {
            self.array(block, arrays, self.fields_of(unit).start).wrapping_add(array.index(cells.origin))
        };
        let steps = [array.pitch, array.plane, array.stride].map(|step| step as usize);
        let cells = SweepBox {
            input: first(sweep.input).cast(),
            output: first(sweep.output).cast(),
            size: cells.size.map(|side| side as usize),
            input_steps: steps,
            output_steps: steps,
            reach: general.reach,
            is_input_cached: unit.is_cached,
            streaming: self.streaming && sweep.output == general.cells(block, unit.round + 1),
        };
        // SAFETY: the padded arrays hold the reach of a sweep's box, and slack after it.
        unsafe { self.rule.sweep(general.precision, &cells) }
    }
}

/// Boxes that make up `whole` without `hole`, which lies in it or is empty. The thickest rows come first.
fn around(hole: CellBox, whole: CellBox) -> impl Iterator<Item = CellBox> {
    let (mut rest, mut slabs) = (whole, [whole; 6]);
    for axis in (0..3).rev() {
        let (mut low, mut high) = (rest, rest);
        low.size[axis] = (hole.origin[axis] - whole.origin[axis]) as u32;
        high.origin[axis] = hole.origin[axis] + i64::from(hole.size[axis]);
        high.size[axis] = whole.size[axis] - low.size[axis] - hole.size[axis];
        (rest.origin[axis], rest.size[axis]) = (hole.origin[axis], hole.size[axis]);
        (slabs[4 - 2 * axis], slabs[5 - 2 * axis]) = (low, high);
    }
    slabs.into_iter()
}
