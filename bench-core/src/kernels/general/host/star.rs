//! The host's tiles for the rule `star`.

use super::real::Real;
use super::sweep::{HostRule, ROWS, SweepBox, TileRule, sweep_in_either};
use crate::Precision;
use crate::rule::{Form, TracedRule};

/// A radius of 8 in 3D, with corners.
const MOST_POINTS: usize = 69;

pub(super) struct Star {
    points: Vec<[isize; 3]>,
    /// Whether it reads every cell within a distance of 1.
    is_cube: bool,
}

impl Star {
    pub fn new(rule: &TracedRule) -> Self {
        let points = rule.points().map(|point| point.offset.map(|step| step as isize)).collect();
        Self { points, is_cube: rule.form == Form::Star { radius: 1, corners: true } }
    }
}

impl HostRule for Star {
    unsafe fn sweep(&self, precision: Precision, cells: &SweepBox) {
        let [pitch, plane, _] = cells.input_steps.map(|step| step as isize);
        let mut offsets = [0; MOST_POINTS];
        for (offset, [dx, dy, dz]) in offsets.iter_mut().zip(&self.points) {
            *offset = dz * plane + dy * pitch + dx;
        }
        let (offsets, weight) = (&offsets[..self.points.len()], 1.0 / self.points.len() as f64);
        // SAFETY: the caller's promise.
        unsafe { sweep_in_either(&Sum { offsets, weight, is_cube: self.is_cube }, precision, cells) }
    }
}

struct Sum<'a> {
    offsets: &'a [isize],
    weight: f64,
    is_cube: bool,
}

#[inline(always)]
unsafe fn add<T: Real, const LANES: usize>(sum: &mut [T; LANES], from: *const T) {
    // SAFETY: the caller vouches for the line.
    let line = unsafe { from.cast::<[T; LANES]>().read() };
    for lane in 0..LANES {
        sum[lane] = sum[lane] + line[lane];
    }
}

impl<T: Real> TileRule<T> for Sum<'_> {
    #[inline(always)]
    unsafe fn tile<const LANES: usize>(
        &self,
        cells: &SweepBox,
        input: *const T,
        rows: [usize; ROWS],
        store: impl Fn(usize, usize, [T; LANES]),
    ) {
        // Adding a value to -0 gives that value, whatever it is.
        let [mut a, mut b, mut c, mut d] = [[T::constant(-0.0); LANES]; ROWS];
        let pitch = cells.input_steps[0];
        // SAFETY: every line is within the reach of the tile.
        unsafe {
            if self.is_cube && rows[ROWS - 1] == (ROWS - 1) * pitch {
                // Up to three rows of the tile need each line, which is then loaded once.
                for plane in self.offsets.chunks_exact(9) {
                    let corner = input.offset(plane[0]);
                    macro_rules! add_row {
                        ($row:literal to $($sum:ident)+) => {
                            for dx in 0..3 {
                                $(add(&mut $sum, corner.add($row * pitch + dx));)+
                            }
                        };
                    }
                    add_row!(0 to a);
                    add_row!(1 to a b);
                    add_row!(2 to a b c);
                    add_row!(3 to b c d);
                    add_row!(4 to c d);
                    add_row!(5 to d);
                }
            } else {
                for &offset in self.offsets {
                    let point = input.offset(offset);
                    add(&mut a, point);
                    add(&mut b, point.add(rows[1]));
                    add(&mut c, point.add(rows[2]));
                    add(&mut d, point.add(rows[3]));
                }
            }
        }
        let mean = |mut sum: [T; LANES]| {
            for value in &mut sum {
                *value = *value * T::constant(self.weight);
            }
            sum
        };
        store(0, 0, mean(a));
        store(0, 1, mean(b));
        store(0, 2, mean(c));
        store(0, 3, mean(d));
    }
}
