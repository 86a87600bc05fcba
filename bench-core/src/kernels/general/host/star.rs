//! The host's tiles for the rule `star`.

use std::mem::MaybeUninit;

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
}

impl Star {
    pub fn new(rule: &TracedRule) -> Self {
        let points = rule.points().map(|point| point.offset.map(|step| step as isize)).collect();
        Self { points, is_cube: matches!(rule.form, Form::Star { radii: [1, 1, 0 | 1], corners: true }) }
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
        let (outer, dimensions) = (cells.outer_axis(), if cells.reach[2][0] > 0 { 3 } else { 2 });
        // Whole tiles of a cube, whose rows lie along the axis that its sum goes through last.
        let shared =
            if self.is_cube && outer + 1 == dimensions { cells.size[outer] / ROWS * ROWS } else { 0 };
        let [first, rest] = cells.split(outer, shared, precision);
        // SAFETY: the caller's promise.
        unsafe {
            match (shared, dimensions) {
                (0, _) => {}
                (_, 2) => sweep(&Cube::<1>, precision, &first),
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
        let [mut a, mut b, mut c, mut d] = [L::constant(-0.0); ROWS];
        let starts =
            [input, input.wrapping_add(rows[1]), input.wrapping_add(rows[2]), input.wrapping_add(rows[3])];
        for &offset in self.offsets {
            add!(starts[0].offset(offset) => a);
            add!(starts[1].offset(offset) => b);
            add!(starts[2].offset(offset) => c);
            add!(starts[3].offset(offset) => d);
        }
        store_means([a, b, c, d], self.weight, store);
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
