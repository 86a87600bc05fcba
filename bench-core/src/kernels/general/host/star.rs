//! The host's tiles for the rule `star`.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::sweep::{HostRule, ROWS, SweepBox, TileRule, sweep};
use crate::Precision;
use crate::kernels::common::host::simd::Vector;
use crate::rule::{Binary, Form, TracedRule};

/// The largest radius in 3D, with corners.
const MAX_POINTS: usize = 1 + 6 * 32 + 20;

pub(super) struct Star {
    points: Vec<[isize; 3]>,
    /// Whether it is the 9-point rule in x and y, or the 27-point rule.
    is_cube: bool,
    /// That of the sum: z, or y if it reads only one plane.
    last_axis: usize,
    /// The two runs of points along that axis, before and after the centre, if they are long enough to share.
    runs: Option<[Range<usize>; 2]>,
}

impl Star {
    pub fn new(rule: &TracedRule) -> Self {
        let points: Vec<_> = rule.points().map(|point| point.offset.map(|step| step as isize)).collect();
        let last_axis = if rule.reach()[2][0] > 0 { 2 } else { 1 };
        let follows = |a: &[isize; 3], b: &[isize; 3]| {
            (0..3).all(|axis| b[axis] - a[axis] == isize::from(axis == last_axis))
        };
        let mut end = 0;
        let runs = points.chunk_by(follows).map(|run| {
            end += run.len();
            end - run.len()..end
        });
        let runs = Vec::from_iter(runs.filter(|run| run.len() >= ROWS - 1)).try_into().ok();
        Self {
            points,
            is_cube: matches!(rule.form, Form::Star { radii: [1, 1, 0 | 1], corners: true }),
            last_axis,
            runs,
        }
    }
}

impl HostRule for Star {
    unsafe fn sweep(&self, precision: Precision, cells: &SweepBox) {
        let [pitch, plane, _] = cells.input_steps.map(|step| step as isize);
        let mut offsets = [const { MaybeUninit::uninit() }; MAX_POINTS];
        for (offset, [dx, dy, dz]) in offsets.iter_mut().zip(&self.points) {
            offset.write(dz * plane + dy * pitch + dx);
        }
        // SAFETY: each point's offset was written above.
        let offsets = unsafe { &*(&raw const offsets[..self.points.len()] as *const [isize]) };
        let weight = 1.0 / self.points.len() as f64;
        let (outer, dimensions) = (cells.outer_axis(), self.last_axis + 1);
        // Whole tiles can share loads, if their rows lie along the axis that the sum goes through last.
        let can_share = (self.is_cube || self.runs.is_some()) && outer + 1 == dimensions;
        let shared = if can_share { cells.size[outer] / ROWS * ROWS } else { 0 };
        let [first, rest] = cells.split(outer, shared, precision);
        // SAFETY: the caller's promise.
        unsafe {
            match (shared, &self.runs, dimensions) {
                (0, ..) => {}
                (_, Some(runs), _) => {
                    sweep(&SharedSum { sum: Sum { offsets, weight }, runs }, precision, &first)
                }
                (.., 2) => sweep(&Cube::<1>, precision, &first),
                _ => sweep(&Cube::<3>, precision, &first),
            }
            if shared < cells.size[outer] {
                sweep(&Sum { offsets, weight }, precision, &rest);
            }
        }
    }
}

macro_rules! add {
    ($from:expr => $($sum:ident)+) => {{
        // SAFETY: every line is within the reach of the tile.
        let line = unsafe { L::load($from) };
        $($sum = $sum.binary(Binary::Add, line);)+
    }};
}

#[inline(always)]
fn store_means<L: Vector>([a, b, c, d]: [L; ROWS], weight: f64, store: impl Fn(usize, usize, L)) {
    let weight = L::constant(weight);
    store(0, 0, a.binary(Binary::Multiply, weight));
    store(0, 1, b.binary(Binary::Multiply, weight));
    store(0, 2, c.binary(Binary::Multiply, weight));
    store(0, 3, d.binary(Binary::Multiply, weight));
}

/// Any star, as a list of offsets in the padded array.
#[derive(Clone, Copy)]
struct Sum<'a> {
    offsets: &'a [isize],
    weight: f64,
}

impl TileRule for Sum<'_> {
    #[inline(always)]
    unsafe fn tile<L: Vector>(
        &self,
        _: &SweepBox,
        input: *const L::Value,
        rows: [usize; ROWS],
        store: impl Fn(usize, usize, L),
    ) {
        // Adding a value to -0 gives that value, whatever it is.
        let sums = [L::constant(-0.0); ROWS];
        // SAFETY: the caller's promise.
        store_means(unsafe { add_each(sums, input, rows, self.offsets) }, self.weight, store);
    }
}

#[inline(always)]
unsafe fn add_each<L: Vector>(
    [mut a, mut b, mut c, mut d]: [L; ROWS],
    input: *const L::Value,
    rows: [usize; ROWS],
    offsets: &[isize],
) -> [L; ROWS] {
    let starts =
        [input, input.wrapping_add(rows[1]), input.wrapping_add(rows[2]), input.wrapping_add(rows[3])];
    for &offset in offsets {
        add!(starts[0].offset(offset) => a);
        add!(starts[1].offset(offset) => b);
        add!(starts[2].offset(offset) => c);
        add!(starts[3].offset(offset) => d);
    }
    [a, b, c, d]
}

/// The same, but each line of a run along the tile's rows is loaded once, for all the rows that need it. Loads are what
/// a long sum waits for.
struct SharedSum<'a> {
    sum: Sum<'a>,
    runs: &'a [Range<usize>; 2],
}

impl TileRule for SharedSum<'_> {
    #[inline(always)]
    unsafe fn tile<L: Vector>(
        &self,
        _: &SweepBox,
        input: *const L::Value,
        rows: [usize; ROWS],
        store: impl Fn(usize, usize, L),
    ) {
        let (Sum { offsets, weight }, mut sums, mut done) = (self.sum, [L::constant(-0.0); ROWS], 0);
        for run in self.runs {
            // SAFETY: the caller's promise.
            let [mut a, mut b, mut c, mut d] =
                unsafe { add_each(sums, input, rows, &offsets[done..run.start]) };
            let mut line = input.wrapping_offset(offsets[run.start]);
            macro_rules! add_line {
                ($($sum:ident)+) => {
                    add!(line => $($sum)+);
                    line = line.wrapping_add(rows[1]);
                };
            }
            add_line!(a);
            add_line!(a b);
            add_line!(a b c);
            for _ in ROWS - 1..run.len() {
                add_line!(a b c d);
            }
            add_line!(b c d);
            add_line!(c d);
            add!(line => d);
            (sums, done) = ([a, b, c, d], run.end);
        }
        // SAFETY: as above.
        store_means(unsafe { add_each(sums, input, rows, &offsets[done..]) }, weight, store);
    }
}

/// The 9-point and the 27-point rule: three layers of `LAYER_ROWS` rows of three points. Up to three rows of
/// a tile need each layer, which is loaded once.
struct Cube<const LAYER_ROWS: usize>;

impl<const LAYER_ROWS: usize> TileRule for Cube<LAYER_ROWS> {
    #[inline(always)]
    unsafe fn tile<L: Vector>(
        &self,
        cells: &SweepBox,
        input: *const L::Value,
        rows: [usize; ROWS],
        store: impl Fn(usize, usize, L),
    ) {
        let [mut a, mut b, mut c, mut d] = [L::constant(-0.0); ROWS];
        let (pitch, step) = (cells.input_steps[0], rows[1]);
        let mut layer = input.wrapping_sub(2 * step + LAYER_ROWS / 2 * pitch + 1);
        macro_rules! add_layer {
            ($($sum:ident)+) => {
                layer = layer.wrapping_add(step);
                for row in 0..LAYER_ROWS {
                    for dx in 0..3 {
                        add!(layer.add(row * pitch + dx) => $($sum)+);
                    }
                }
            };
        }
        add_layer!(a);
        add_layer!(a b);
        add_layer!(a b c);
        add_layer!(b c d);
        add_layer!(c d);
        add_layer!(d);
        store_means([a, b, c, d], 1.0 / (9 * LAYER_ROWS) as f64, store);
    }
}
