//! The lattice Boltzmann method on the D3Q19 lattice, with the BGK collision.
//!
//! Each field is the density of the particles that move with one velocity. A cell pulls each from the neighbour that
//! it comes from, and relaxes all towards their equilibrium. So a face carries five fields, and an edge one.

use bench_core::{Number, Rule};

/// At rest, through the faces, and through the edges.
#[rustfmt::skip]
const VELOCITIES: [[i32; 3]; 19] = [
    [0, 0, 0],
    [1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1],
    [1, 1, 0], [-1, -1, 0], [1, -1, 0], [-1, 1, 0], [1, 0, 1], [-1, 0, -1],
    [1, 0, -1], [-1, 0, 1], [0, 1, 1], [0, -1, -1], [0, 1, -1], [0, -1, 1],
];
/// The share of the way to equilibrium that one collision goes. Below 2 the fluid has a positive viscosity.
const RELAXATION: f64 = 1.25;

/// A field's value in a fluid of density 1 at rest.
const fn weight(field: usize) -> f64 {
    match field {
        0 => 1.0 / 3.0,
        1..=6 => 1.0 / 18.0,
        _ => 1.0 / 36.0,
    }
}

/// `sum` plus `value` times a sign, which is -1, 0 or 1.
#[inline(always)]
fn add_signed<N: Number>(sum: Option<N>, value: N, sign: i32) -> Option<N> {
    match (sum, sign) {
        (_, 0) => sum,
        (None, 1) => Some(value),
        (None, _) => Some(-value),
        (Some(sum), 1) => Some(sum + value),
        (Some(sum), _) => Some(sum - value),
    }
}

/// Repeats a block for each field. In a loop, the host's compiler would not see the velocities as constants.
macro_rules! for_each_field {
    ($field:ident => $body:block) => {
        for_each_field!($field => $body 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18)
    };
    ($field:ident => $body:block $($number:literal)+) => {
        $({
            let $field: usize = $number;
            $body
        })+
    };
}

pub struct D3q19;

impl Rule<19> for D3q19 {
    fn name(&self) -> String {
        "d3q19".into()
    }

    #[inline(always)]
    fn update<N: Number>(&self, at: impl Fn(usize, [i32; 3]) -> N) -> [N; 19] {
        let zero = N::from(0.0);
        let (mut fields, mut density, mut momentum) = ([zero; 19], None, [None; 3]);
        for_each_field!(field => {
            let [x, y, z] = VELOCITIES[field];
            let value = at(field, [-x, -y, -z]);
            (fields[field], density) = (value, add_signed(density, value, 1));
            momentum = [add_signed(momentum[0], value, x), add_signed(momentum[1], value, y), add_signed(momentum[2], value, z)];
        });
        let density = density.unwrap_or(zero);
        let [u, v, w] = momentum;
        let [u, v, w] =
            [u.unwrap_or(zero) / density, v.unwrap_or(zero) / density, w.unwrap_or(zero) / density];
        let at_rest = N::from(1.0) - (u * u + v * v + w * w) * 1.5;
        for_each_field!(field => {
            let [x, y, z] = VELOCITIES[field];
            let share = match add_signed(add_signed(add_signed(None, u, x), v, y), w, z) {
                Some(along) => at_rest + along * (along * 4.5 + 3.0),
                None => at_rest,
            };
            fields[field] = fields[field] + (density * weight(field) * share - fields[field]) * RELAXATION;
        });
        fields
    }

    /// The fluid at rest, disturbed by up to 5%.
    fn start<N: Number>(&self, field: usize, _: [N; 3], noise: N) -> N {
        (noise * 0.1 + 0.95) * weight(field)
    }

    fn outside(&self, field: usize) -> f64 {
        weight(field)
    }
}
