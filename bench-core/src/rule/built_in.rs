//! The suite's own rules, over any number: `star`, and those behind the stencils of `stencil.rs`.

use super::trace::read;
use super::{Form, Number, Rule, TracedRule};

/// The offsets of `star`, in ascending order of (dz, dy, dx).
fn star_offsets(radii: [u32; 3], corners: bool) -> Vec<[i32; 3]> {
    let radii = radii.map(|radius| radius as i32);
    let span = |axis: usize| -radii[axis]..=radii[axis];
    let cube = span(2).flat_map(|dz| span(1).flat_map(move |dy| span(0).map(move |dx| [dx, dy, dz])));
    let is_on_an_axis = |offset: &[i32; 3]| offset.iter().filter(|&&step| step != 0).count() <= 1;
    let is_a_corner = |offset: &[i32; 3]| (0..3).all(|axis| [0, radii[axis]].contains(&offset[axis].abs()));
    cube.filter(|offset| is_on_an_axis(offset) || corners && is_a_corner(offset)).collect()
}

/// The mean of the cells within each axis's radius, and of the diagonal ones at those distances.
pub(crate) fn star(dimensions: usize, radii: [u32; 3], corners: bool) -> TracedRule {
    let radii = [0, 1, 2].map(|axis| if axis < dimensions { radii[axis] } else { 0 });
    let offsets = star_offsets(radii, corners);
    let sum = offsets[1..].iter().fold(read(0, offsets[0]), |sum, &offset| sum + read(0, offset));
    // In f32 this rounds twice, which for a quotient of small integers gives what rounding once does.
    let mean = sum * (1.0 / offsets.len() as f64);
    TracedRule::finish("star".into(), dimensions, Form::Star { radii, corners }, &[mean])
}

/// [`Jacobi2d`](crate::Jacobi2d).
pub(crate) struct FivePoint;

impl Rule for FivePoint {
    const DIMENSIONS: usize = 2;

    fn name(&self) -> String {
        "jacobi".into()
    }

    #[inline(always)]
    fn update<N: Number>(&self, at: impl Fn(usize, [i32; 3]) -> N) -> [N; 1] {
        [(at(0, [-1, 0, 0]) + at(0, [1, 0, 0]) + at(0, [0, -1, 0]) + at(0, [0, 1, 0]) + at(0, [0; 3])) * 0.2]
    }
}

/// [`Jacobi3d`](crate::Jacobi3d).
pub(crate) struct SevenPoint;

impl Rule for SevenPoint {
    fn name(&self) -> String {
        "jacobi".into()
    }

    #[inline(always)]
    fn update<N: Number>(&self, at: impl Fn(usize, [i32; 3]) -> N) -> [N; 1] {
        let in_plane =
            at(0, [0; 3]) + at(0, [-1, 0, 0]) + at(0, [1, 0, 0]) + at(0, [0, -1, 0]) + at(0, [0, 1, 0]);
        [(in_plane + at(0, [0, 0, -1]) + at(0, [0, 0, 1])) * 0.142857]
    }
}

/// [`Upwind`](crate::Upwind).
pub(crate) struct OneWay;

impl Rule for OneWay {
    const DIMENSIONS: usize = 2;

    fn name(&self) -> String {
        "upwind".into()
    }

    #[inline(always)]
    fn update<N: Number>(&self, at: impl Fn(usize, [i32; 3]) -> N) -> [N; 1] {
        [(at(0, [-1, 0, 0]) + at(0, [0, -1, 0])) * 0.25 + at(0, [0; 3]) * 0.5]
    }
}
