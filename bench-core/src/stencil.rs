//! What a stencil is, and the ones that come with the suite.

use halo_pattern::Directions;

use crate::Rule;
use crate::rule::built_in::{FivePoint, OneWay, SevenPoint};
use crate::rule::{Form, TracedRule, nearest};

/// A set of a block's faces. Join them with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Faces(pub(crate) Directions);

impl Faces {
    /// Towards lower x.
    pub const LEFT: Self = Self(Directions::from_bits(1));
    /// Towards higher x.
    pub const RIGHT: Self = Self(Directions::from_bits(2));
    /// Towards lower y.
    pub const UP: Self = Self(Directions::from_bits(4));
    /// Towards higher y.
    pub const DOWN: Self = Self(Directions::from_bits(8));
    /// Towards lower z.
    pub const FRONT: Self = Self(Directions::from_bits(16));
    /// Towards higher z.
    pub const BACK: Self = Self(Directions::from_bits(32));
    /// Every face that the grid's dimensions allow.
    pub const ALL: Self = Self(Directions::FACES);
}

impl std::ops::BitOr for Faces {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A cell and its nearest neighbours. Those outside the grid are 1.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Cells {
    /// The cell itself.
    pub centre: f64,
    /// At x - 1.
    pub left: f64,
    /// At x + 1.
    pub right: f64,
    /// At y - 1.
    pub up: f64,
    /// At y + 1.
    pub down: f64,
    /// At z - 1; 0 in two dimensions.
    pub front: f64,
    /// At z + 1; 0 in two dimensions.
    pub back: f64,
}

/// The rule that gives a cell's next value.
///
/// Both forms must do the same operations in the same order, or the devices give different bits.
pub trait Stencil: Send + Sync + 'static {
    /// 2 or 3.
    const DIMENSIONS: usize = 2;

    /// The word for the CSV's `stencil` column.
    fn name(&self) -> String;

    /// The neighbours that the rule uses. Only those ghosts are exchanged.
    fn reads(&self) -> Faces {
        Faces::ALL
    }

    /// The rule on the host. Mark it `#[inline]`, so that it is vectorised.
    fn update(&self, cells: Cells) -> f64;

    /// The rule as a CUDA C++ expression in `double`s that are named as the fields of [`Cells`].
    fn cuda(&self) -> String;
}

/// `(left + right + up + down + centre) * 0.2`.
pub struct Jacobi2d;

/// `(left + up) * 0.25 + centre * 0.5`, whose traffic goes one way.
pub struct Upwind;

/// `(centre + left + right + up + down + front + back) * 0.142857`.
pub struct Jacobi3d;

macro_rules! stencil_of_rule {
    ($($stencil:ident: $rule:ident),*) => {$(
        impl Stencil for $stencil {
            const DIMENSIONS: usize = $rule::DIMENSIONS;

            fn name(&self) -> String {
                $rule.name()
            }

            fn reads(&self) -> Faces {
                let faces = TracedRule::of(&$rule, Form::Rule).nearest_faces();
                faces.filter(|faces| faces.0.len() < 2 * Self::DIMENSIONS as u32).unwrap_or(Faces::ALL)
            }

            #[inline]
            fn update(&self, cells: Cells) -> f64 {
                nearest::update_cell(&$rule, cells)
            }

            fn cuda(&self) -> String {
                nearest::cuda(&$rule)
            }
        }
    )*};
}

stencil_of_rule!(Jacobi2d: FivePoint, Upwind: OneWay, Jacobi3d: SevenPoint);

#[cfg(test)]
mod tests {
    use super::*;

    /// Users' own stencils may call these.
    #[test]
    fn the_built_in_stencils_do_what_they_say() {
        let [centre, left, right, up, down, front, back] = [0.1, 0.27, 0.33, 0.49, 0.51, 0.68, 0.73];
        let cells = Cells { centre, left, right, up, down, front, back };
        assert_eq!(Jacobi2d.update(cells), (left + right + up + down + centre) * 0.2);
        assert_eq!(Upwind.update(cells), (left + up) * 0.25 + centre * 0.5);
        assert_eq!(Jacobi3d.update(cells), (centre + left + right + up + down + front + back) * 0.142857);
        let reads = [Jacobi2d.reads(), Upwind.reads(), Jacobi3d.reads()];
        assert_eq!(reads, [Faces::ALL, Faces::LEFT | Faces::UP, Faces::ALL]);
    }
}
