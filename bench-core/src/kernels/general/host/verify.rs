//! The work outside the timed loop: the start, the plain reference and the final comparison.

use std::marker::PhantomData;
use std::sync::Arc;

use device_buffer::HostKernel;
use halo_pattern::{CellBox, volume};

use super::real::Real;
use super::{HostChares, Unit};
use crate::Cells;
use crate::kernels::AnyStencil;
use crate::kernels::general::GeneralSpec;
use crate::kernels::host::parts::ReferenceArgs;
use crate::kernels::host::results::Comparison;
use crate::kernels::layout::{Block, Counts, ReferenceBox};
use crate::rule::{Binary, Operation, Point};

fn own_cells(block: &Block) -> CellBox {
    CellBox { origin: [0; 3], size: block.size }
}

/// The first cell of each row of a box.
fn rows_of(
    CellBox { origin: [x, y, z], size: [_, height, depth] }: CellBox,
) -> impl Iterator<Item = [i64; 3]> {
    (z..z + i64::from(depth)).flat_map(move |z| (y..y + i64::from(height)).map(move |y| [x, y, z]))
}

impl<T: Real> HostChares<T> {
    /// A cell's place in the grid.
    fn global(&self, block: &Block, cell: [i64; 3]) -> [u32; 3] {
        let grid = self.start.grid;
        [0, 1, 2]
            .map(|axis| (i64::from(block.origin[axis]) + cell[axis]).rem_euclid(grid[axis].into()) as u32)
    }

    pub(super) fn fill(&self, unit: &Unit) {
        let (block, band) = (unit.block, unit.band_of(own_cells(unit.block)));
        let (layout, shape) = (&self.general.layout, block.shape as usize);
        let array = layout.shapes[shape].array;
        // A unit takes all from its band's first cell to the next band's, and the outer ones take the rest.
        let bound = |share: u64| match share {
            0 => 0,
            _ if share == unit.shares => array.stride as usize,
            _ => array.index(Unit { share, ..*unit }.band_of(own_cells(block)).origin),
        };
        let (first, end) = (bound(unit.share), bound(unit.share + 1));
        for field in self.fields_of(unit) {
            // SAFETY: these are the unit's own, and nothing else runs on them before the start.
            let values = |arrays| unsafe {
                std::slice::from_raw_parts_mut(self.array(block, arrays, field).add(first), end - first)
            };
            let start = values(block.field[0]);
            start.fill(T::ONE);
            for row in rows_of(band) {
                let cells = &mut start[array.index(row) - first..][..block.size[0] as usize];
                let indices = self.start.index_in(field, self.global(block, row))..;
                indices.zip(cells).for_each(|(index, cell)| *cell = T::constant(self.start.value_at(index)));
            }
            values(block.field[1]).copy_from_slice(start);
            if self.general.field_bytes(shape) > layout.arrays_bytes(shape) {
                block
                    .field
                    .iter()
                    .for_each(|arrays| values(arrays + layout.arrays_bytes(shape)).fill(T::ONE));
            }
        }
    }

    pub(super) fn compare(&self, unit: &Unit, reference: &ReferenceBox, counts: &mut Counts) {
        let (general, block, grid) = (&self.general, unit.block, self.start.grid);
        let (array, width) = (general.layout.shapes[block.shape as usize].array, block.size[0] as usize);
        // SAFETY: the run is over, so nothing writes the fields, and the caller keeps the reference.
        let row_at = |first: *const T| unsafe { std::slice::from_raw_parts(first, width) };
        let mut found = Comparison::default();
        for field in self.fields_of(unit) {
            let [last, before] =
                [unit.round, !unit.round].map(|round| self.array(block, general.cells(block, round), field));
            for cell in rows_of(unit.band_of(own_cells(block))) {
                let (row, first) = (row_at(last.wrapping_add(array.index(cell))), self.global(block, cell));
                found.add_row(
                    self.start.index_in(field, first),
                    row,
                    row_at(before.wrapping_add(array.index(cell))),
                );
                if reference.address != 0 {
                    let offset = u64::from(field) * volume(reference.size) + reference.index(first, grid);
                    found.compare_row(
                        row,
                        row_at((reference.address as *const T).wrapping_add(offset as usize)),
                    );
                    counts.cells_compared += width as u64;
                }
            }
            if general.exchange_only && reference.address != 0 && general.layout.exchanged.contains(&field) {
                found.bad += self.compare_ghosts(unit, field, counts);
            }
        }
        self.storage.add_comparison(found);
    }

    /// Returns how many differ from what the last messages of a run with no sweeps must have brought.
    fn compare_ghosts(&self, unit: &Unit, field: u32, counts: &mut Counts) -> u64 {
        let (layout, block) = (&self.general.layout, unit.block);
        let (array, values) =
            (layout.shapes[block.shape as usize].array, self.array(block, block.field[0], field));
        let mut bad = 0;
        for from in block.receives().iter() {
            let mut ghosts = own_cells(block);
            for (axis, step) in from.steps().into_iter().enumerate().filter(|&(_, step)| step != 0) {
                ghosts.size[axis] = layout.depth[axis][usize::from(step > 0)];
                ghosts.origin[axis] =
                    if step > 0 { block.size[axis].into() } else { -i64::from(ghosts.size[axis]) };
            }
            for [first, y, z] in rows_of(unit.band_of(ghosts)) {
                for cell in (first..first + i64::from(ghosts.size[0])).map(|x| [x, y, z]) {
                    let start = T::constant(
                        self.start.value_at(self.start.index_in(field, self.global(block, cell))),
                    );
                    // SAFETY: it is a ghost of the padded array, which nothing writes any more.
                    bad += u64::from(
                        unsafe { values.add(array.index(cell)).read() }.bits()
                            != start.bits_plus(unit.round - 1).bits(),
                    );
                    counts.cells_compared += 1;
                }
            }
        }
        bad
    }
}

/// The reference evaluates each operation for this many cells of a row at a time.
const RUN: usize = 128;

/// Rows of dense arrays, one for each field. It interprets the traced rule, so it shares no code with the
/// sweeps, and a run on the host also proves the trace that the CUDA code is made from.
pub(super) struct Reference<T> {
    general: GeneralSpec,
    stencil: Option<Arc<dyn AnyStencil>>,
    precision: PhantomData<T>,
}

impl<T: Real> Reference<T> {
    pub fn new(general: GeneralSpec, stencil: Option<Arc<dyn AnyStencil>>) -> Self {
        Self { general, stencil, precision: PhantomData }
    }

    /// Fills `run` with a field's values from a cell on, along x. Outside the box they wrap, or are 1.
    fn read(field: &[T], bounds: &ReferenceBox, [x, y, z]: [i64; 3], run: &mut [T]) {
        let within = |axis: usize, place: i64| match i64::from(bounds.size[axis]) {
            side if (0..side).contains(&place) => Some(place as usize),
            side => (bounds.wraps >> axis & 1 == 1).then(|| place.rem_euclid(side) as usize),
        };
        let (Some(y), Some(z)) = (within(1, y), within(2, z)) else { return run.fill(T::ONE) };
        let width = bounds.size[0] as usize;
        let row = &field[(z * bounds.size[1] as usize + y) * width..][..width];
        let (outside, mut done) = ([T::ONE], 0);
        while done < run.len() {
            let from = within(0, x + done as i64).map_or(&outside[..], |x| &row[x..]);
            let count = from.len().min(run.len() - done);
            run[done..done + count].copy_from_slice(&from[..count]);
            done += count;
        }
    }

    /// Leaves in `runs` the result of each operation, for the cells from `first` on.
    fn evaluate(
        &self,
        group: &[T],
        bounds: &ReferenceBox,
        first: [i64; 3],
        count: usize,
        runs: &mut [[T; RUN]],
    ) {
        let cells = volume(bounds.size) as usize;
        for (index, &operation) in self.general.rule.operations.iter().enumerate() {
            let (earlier, [result, ..]) = runs.split_at_mut(index) else { return };
            let result = &mut result[..count];
            let mut combine = |a: usize, b: usize, operation: Binary| {
                let operands = earlier[a].iter().zip(&earlier[b]);
                result.iter_mut().zip(operands).for_each(|(value, (a, &b))| *value = a.binary(operation, b));
            };
            match operation {
                // Most operations are sums, and a constant operation lets the compiler vectorise the loop.
                Operation::Binary(Binary::Add, a, b) => combine(a, b, Binary::Add),
                Operation::Binary(operation, a, b) => combine(a, b, operation),
                Operation::Read(Point { field, offset }) => {
                    let cell = [0, 1, 2].map(|axis| first[axis] + i64::from(offset[axis]));
                    Self::read(&group[field * cells..][..cells], bounds, cell, result);
                }
                Operation::Constant(bits) => result.fill(T::constant(f64::from_bits(bits))),
                Operation::Unary(operation, a) => {
                    result.iter_mut().zip(&earlier[a]).for_each(|(value, a)| *value = a.unary(operation));
                }
                Operation::Stencil(operands) => {
                    for (stencil, (x, value)) in
                        self.stencil.iter().cycle().zip(result.iter_mut().enumerate())
                    {
                        let [centre, left, right, up, down, front, back] =
                            operands.map(|a| f64::from_bits(earlier[a][x].bits()));
                        *value = T::constant(stencil.update_cell(Cells {
                            centre,
                            left,
                            right,
                            up,
                            down,
                            front,
                            back,
                        }));
                    }
                }
            }
        }
    }
}

impl<T: Real> HostKernel for Reference<T> {
    fn run(&self, args: &[u64], part: usize) {
        let (args, rule) = (ReferenceArgs::of(args), &self.general.rule);
        let &ReferenceArgs { start, to, from, .. } = args;
        let (width, cells) = (to.size[0] as usize, volume(to.size) as usize);
        let mut runs = vec![[T::ONE; RUN]; rule.operations.len()];
        for (index, [y, z]) in args.rows_of(part) {
            // SAFETY: the launch's caller keeps both boxes, and each part writes only its own rows.
            let output = |field: usize| unsafe {
                std::slice::from_raw_parts_mut(
                    (to.address as *mut T).add(field * cells + index * width),
                    width,
                )
            };
            if from == 0 {
                for field in 0..self.general.layout.fields {
                    for (x, cell) in output(field as usize).iter_mut().enumerate() {
                        *cell = T::constant(
                            start.value_at(start.index_in(field, to.global([x, y, z], start.grid))),
                        );
                    }
                }
                continue;
            }
            for first_field in (0..self.general.layout.fields as usize).step_by(rule.results.len()) {
                // SAFETY: as above; nothing writes this box meanwhile.
                let group = unsafe {
                    std::slice::from_raw_parts(
                        (from as *const T).add(first_field * cells),
                        rule.results.len() * cells,
                    )
                };
                for x in (0..width).step_by(RUN) {
                    let count = RUN.min(width - x);
                    self.evaluate(group, &to, [x, y, z].map(|place| place as i64), count, &mut runs);
                    for (field, &result) in (first_field..).zip(&rule.results) {
                        output(field)[x..x + count].copy_from_slice(&runs[result][..count]);
                    }
                }
            }
        }
    }
}
