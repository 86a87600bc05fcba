//! The model for any halo: several fields, either precision, and rules with any offsets.
//!
//! An `f32` is kept as an `f64`. Rounding each `f64` result to `f32` gives the bits of `f32` arithmetic.

use crate::model::{mix, noise};

/// A field's value at an offset from the cell.
pub type At<'a> = &'a dyn Fn(usize, [i64; 3]) -> f64;

/// How fields start and what lies around them.
#[derive(Clone, Copy)]
pub struct Conditions<'a> {
    /// The axes that wrap.
    pub periodic: [bool; 3],
    /// A field's first value, from its cell and its noise.
    pub start: &'a dyn Fn(usize, [f64; 3], f64) -> f64,
    /// A field's value outside the grid.
    pub outside: &'a dyn Fn(usize) -> f64,
}

impl Conditions<'static> {
    /// Noise, with ones around it.
    pub fn wrapping(periodic: [bool; 3]) -> Self {
        Self { periodic, start: &|_, _, noise| noise, outside: &|_| 1.0 }
    }
}

/// A grid of fields that starts as the noise of seed 1.
#[derive(Clone, Copy, Debug)]
pub struct Model {
    /// A 2D grid is one cell deep.
    pub size: [u32; 3],
    /// Whether every axis wraps.
    pub periodic: bool,
    /// How many there are.
    pub fields: u32,
    /// Whether values have single precision.
    pub is_f32: bool,
}

impl Model {
    /// The flags for all but its size.
    pub fn flags(&self) -> String {
        let (precision, periodic) =
            (if self.is_f32 { "f32" } else { "f64" }, if self.periodic { " --periodic" } else { "" });
        format!("--fields {} --precision {precision}{periodic}", self.fields)
    }

    /// To its precision.
    pub fn round(&self, value: f64) -> f64 {
        if self.is_f32 { f64::from(value as f32) } else { value }
    }

    /// The fields after `steps` updates, one after another. `rule` gives the next value of one field.
    pub fn run(&self, steps: u32, rule: impl Fn(usize, At) -> f64) -> Vec<f64> {
        self.run_with(Conditions::wrapping([self.periodic; 3]), steps, rule)
    }

    /// The same under other conditions.
    pub fn run_with(&self, conditions: Conditions, steps: u32, rule: impl Fn(usize, At) -> f64) -> Vec<f64> {
        let size @ [w, h, d] = self.size.map(i64::from);
        let count = w * h * d * i64::from(self.fields);
        let place = |n: i64| ((n / (w * h * d)) as usize, [n % w, n / w % h, n / w / h % d]);
        let start = |n: i64| {
            let (field, cell) = place(n);
            self.round((conditions.start)(field, cell.map(|place| place as f64), noise(1, n as u64 + 1)))
        };
        let mut values: Vec<_> = (0..count).map(start).collect();
        for _ in 0..steps {
            let next = |n: i64| {
                let (own_field, here) = place(n);
                rule(own_field, &|field, [dx, dy, dz]| {
                    let cell @ [x, y, z] = [here[0] + dx, here[1] + dy, here[2] + dz];
                    if !(0..3).all(|axis| conditions.periodic[axis] || (0..size[axis]).contains(&cell[axis]))
                    {
                        return self.round((conditions.outside)(field));
                    }
                    values[(((field as i64 * d + z.rem_euclid(d)) * h + y.rem_euclid(h)) * w
                        + x.rem_euclid(w)) as usize]
                })
            };
            values = (0..count).map(next).collect();
        }
        values
    }

    /// The same for the rule that `--radius` and `--corners` choose.
    pub fn run_star(&self, dimensions: usize, radius: i64, corners: bool, steps: u32) -> Vec<f64> {
        self.run_star_by_axis(dimensions, [radius; 3], corners, [self.periodic; 3], steps)
    }

    /// The same where each axis has its own radius, and wraps or not.
    pub fn run_star_by_axis(
        &self,
        dimensions: usize,
        radii: [i64; 3],
        corners: bool,
        periodic: [bool; 3],
        steps: u32,
    ) -> Vec<f64> {
        let (mut points, [rx, ry, rz]) = (Vec::new(), radii);
        points.extend((-rx..=rx).map(|step| [step, 0, 0]));
        points.extend((-ry..=ry).map(|step| [0, step, 0]));
        points.extend((-rz..=rz).map(|step| [0, 0, step]));
        if corners {
            points.extend((0..27).map(|n| [(n % 3 - 1) * rx, (n / 3 % 3 - 1) * ry, (n / 9 - 1) * rz]));
        }
        points.retain(|point| dimensions == 3 || point[2] == 0);
        points.sort_by_key(|&[dx, dy, dz]| (dz, dy, dx));
        points.dedup();
        let mut weight =
            if self.is_f32 { f64::from(1.0 / points.len() as f32) } else { 1.0 / points.len() as f64 };
        if radii[..dimensions].iter().all(|&radius| radius == 1) && !corners {
            let (centre, in_plane) = ([0; 3], [[-1, 0, 0], [1, 0, 0], [0, -1, 0], [0, 1, 0]]);
            (points, weight) = match dimensions {
                2 => ([&in_plane[..], &[centre]].concat(), self.round(0.2)),
                _ => ([&[centre], &in_plane[..], &[[0, 0, -1], [0, 0, 1]]].concat(), self.round(0.142857)),
            };
        }
        self.run_with(Conditions::wrapping(periodic), steps, |field, at| {
            let sum =
                points.iter().map(|&point| at(field, point)).reduce(|sum, value| self.round(sum + value));
            self.round(sum.unwrap() * weight)
        })
    }

    /// The `digest` column.
    pub fn digest(&self, values: &[f64]) -> String {
        let bits = |value: f64| if self.is_f32 { (value as f32).to_bits().into() } else { value.to_bits() };
        let digest =
            (1..).zip(values).fold(0u64, |sum, (n, &value)| sum.wrapping_add(mix(mix(n) ^ bits(value))));
        format!("{digest:#018x}")
    }
}
