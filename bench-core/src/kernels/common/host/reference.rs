//! The plain reference on the host: dense arrays, one for each field, with no chares and no ghosts.
//!
//! It shares nothing with the timed kernels but the rule. A rule of nearest neighbours in `f64` has a compiled loop
//! over a row. Any other is interpreted from its trace, so a run on the host also proves the trace that the CUDA code
//! is made from.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use device_buffer::{HostKernel, Stream};
use halo_pattern::volume;

use super::parts::{PART_CELLS, split_args};
use super::real::Real;
use super::start::Start;
use crate::kernels::{KernelSpec, ReferenceBox};
use crate::rule::{Binary, NearestRule, Operation, Point, TracedRule};
use crate::{Cells, Result};

/// The interpreter evaluates each operation for this many cells of a row at a time.
const RUN: usize = 128;

/// A [`NearestRule`] on one row of the reference, with its type erased.
pub(crate) trait RowRule: Send + Sync {
    /// `ends` is the cells beyond the row, and `around` is the rows above, below, in front and behind.
    fn reference_row(&self, row: &[f64], ends: [f64; 2], around: [&[f64]; 4], output: &mut [f64]);
}

impl<R: NearestRule> RowRule for R {
    fn reference_row(&self, row: &[f64], ends: [f64; 2], around: [&[f64]; 4], output: &mut [f64]) {
        let width = row.len();
        let ([up, down, front, back], output) = (around.map(|other| &other[..width]), &mut output[..width]);
        let cell = |x: usize, left, right| {
            let (front, back) = if R::DIMENSIONS == 3 { (front[x], back[x]) } else { (0.0, 0.0) };
            self.update_cell(Cells { centre: row[x], left, right, up: up[x], down: down[x], front, back })
        };
        output[0] = cell(0, ends[0], *row.get(1).unwrap_or(&ends[1]));
        for x in 1..width - 1 {
            output[x] = cell(x, row[x - 1], row[x + 1]);
        }
        if width > 1 {
            output[width - 1] = cell(width - 1, row[width - 2], ends[1]);
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Args {
    to: ReferenceBox,
    /// 0 for the start.
    from: u64,
    rows_per_part: u64,
}

pub(super) struct Reference<T> {
    rule: Arc<TracedRule>,
    compiled: Option<Arc<dyn RowRule>>,
    start: Start,
    fields: usize,
    precision: PhantomData<T>,
}

impl<T: Real> Reference<T> {
    pub fn new(spec: &KernelSpec) -> Self {
        Self {
            rule: spec.rule.clone(),
            compiled: spec.stencil.clone().map(|stencil| stencil as _),
            start: Start::of(spec),
            fields: spec.arrays.fields as usize,
            precision: PhantomData,
        }
    }

    /// See `UntimedKernels::reference`.
    pub unsafe fn launch(
        self: Arc<Self>,
        stream: &Stream,
        from: Option<u64>,
        to: ReferenceBox,
    ) -> Result<()> {
        let rows_per_part = (4 * PART_CELLS).div_ceil(u64::from(to.size[0]) * self.fields as u64);
        let args = Args { to, from: from.unwrap_or(0), rows_per_part };
        let parts = (u64::from(to.size[1]) * u64::from(to.size[2])).div_ceil(rows_per_part);
        Ok(stream.launch_host(&(self as _), bytemuck::cast_slice(&[args]), parts as usize)?)
    }

    /// Fills `run` with a field's values from a cell on, along x. Outside the box they wrap, or are `outside`.
    fn read(field: &[T], outside: T, bounds: &ReferenceBox, [x, y, z]: [i64; 3], run: &mut [T]) {
        let Some(row) = row_of(field, bounds, y, z) else { return run.fill(outside) };
        let (outside, mut done) = ([outside], 0);
        while done < run.len() {
            let from = within(bounds, 0, x + done as i64).map_or(&outside[..], |x| &row[x..]);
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
        for (index, &operation) in self.rule.operations.iter().enumerate() {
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
                    Self::read(
                        &group[field * cells..][..cells],
                        self.start.outside(field as u32),
                        bounds,
                        cell,
                        result,
                    );
                }
                Operation::Constant(bits) => result.fill(T::constant(f64::from_bits(bits))),
                Operation::Unary(operation, a) => {
                    result.iter_mut().zip(&earlier[a]).for_each(|(value, a)| *value = a.unary(operation));
                }
                Operation::Stencil(_) => unreachable!("a Stencil has compiled rows"),
            }
        }
    }
}

/// A place along an axis of the box, after any wrap. `None` is outside the grid.
fn within(bounds: &ReferenceBox, axis: usize, place: i64) -> Option<usize> {
    match i64::from(bounds.size[axis]) {
        side if (0..side).contains(&place) => Some(place as usize),
        side => (bounds.wraps >> axis & 1 == 1).then(|| place.rem_euclid(side) as usize),
    }
}

fn row_of<'a, T>(field: &'a [T], bounds: &ReferenceBox, y: i64, z: i64) -> Option<&'a [T]> {
    let [width, height, _] = bounds.size.map(|side| side as usize);
    Some(&field[(within(bounds, 2, z)? * height + within(bounds, 1, y)?) * width..][..width])
}

/// One row of one field, by compiled code. `outside` is a row of the value outside the grid.
fn update_row(
    rule: &dyn RowRule,
    field: &[f64],
    bounds: &ReferenceBox,
    [y, z]: [i64; 2],
    outside: &[f64],
    output: &mut [f64],
) {
    let row = |dy, dz| row_of(field, bounds, y + dy, z + dz).unwrap_or(outside);
    let own = row(0, 0);
    let ends = [-1, own.len() as i64].map(|x| within(bounds, 0, x).map_or(outside[0], |x| own[x]));
    rule.reference_row(own, ends, [row(-1, 0), row(1, 0), row(0, -1), row(0, 1)], output);
}

impl<T: Real> HostKernel for Reference<T> {
    fn run(&self, args: &[u64], part: usize) {
        let (&Args { to, from, rows_per_part }, _) = split_args(args);
        let ([width, height, depth], cells) = (to.size.map(|side| side as usize), volume(to.size) as usize);
        let (start, results, count) = (&self.start, &self.rule.results, rows_per_part as usize);
        let (mut runs, outside) =
            (vec![[T::ONE; RUN]; self.rule.operations.len()], vec![start.outside(0); width]);
        for row in part * count..((part + 1) * count).min(height * depth) {
            let (y, z) = (row % height, row / height);
            // SAFETY: the launch's caller keeps both boxes, and each part writes only its own rows.
            let output = |field: usize| unsafe {
                std::slice::from_raw_parts_mut((to.address as *mut T).add(field * cells + row * width), width)
            };
            if from == 0 {
                for field in 0..self.fields {
                    for (x, cell) in output(field).iter_mut().enumerate() {
                        *cell = start.value(field as u32, to.global([x, y, z], start.noise.grid));
                    }
                }
                continue;
            }
            for first_field in (0..self.fields).step_by(results.len()) {
                // SAFETY: as above; nothing writes this box meanwhile.
                let group = unsafe {
                    std::slice::from_raw_parts(
                        (from as *const T).add(first_field * cells),
                        results.len() * cells,
                    )
                };
                if let Some(rule) = &self.compiled {
                    // `T` is `f64` here, so the casts change nothing.
                    let (field, output) =
                        (bytemuck::cast_slice(group), bytemuck::cast_slice_mut(output(first_field)));
                    update_row(&**rule, field, &to, [y as i64, z as i64], &outside, output);
                    continue;
                }
                for x in (0..width).step_by(RUN) {
                    let count = RUN.min(width - x);
                    self.evaluate(group, &to, [x, y, z].map(|place| place as i64), count, &mut runs);
                    for (field, &result) in (first_field..).zip(results) {
                        output(field)[x..x + count].copy_from_slice(&runs[result][..count]);
                    }
                }
            }
        }
    }
}
