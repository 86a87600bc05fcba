//! A rule that is written once, over a generic number, and runs on both devices.

mod any;
pub(crate) mod built_in;
mod conditions;
mod cuda;
mod footprint;
pub(crate) mod nearest;
mod trace;

use std::ops::{Add, Div, Mul, Neg, Sub};

pub(crate) use any::{AnyRule, CompiledRule, strayed};
pub(crate) use conditions::Conditions;
pub(crate) use footprint::Footprint;
pub(crate) use nearest::{LANES, NearestRule};
pub(crate) use trace::{Form, Operation, Point, TracedRule};

use crate::Precision;

/// The next values of a cell's `FIELDS` fields, from the values of any cells near it.
///
/// The rule is called once with numbers that record what is done to them. That gives its CUDA code, and
/// what it reads of each field in each direction, which is all that is sent. On the host it is compiled for vectors of cells. Both
/// devices do the same operations in the same order, and fuse none, so they give the same bits.
///
/// A rule that reads only the nearest neighbours in one field of `f64` runs on the same kernels as a
/// [`Stencil`](crate::Stencil).
///
/// ```
/// use bench_core::{Number, Rule};
///
/// /// Diffusion along x, to fourth order.
/// struct Smooth;
///
/// impl Rule for Smooth {
///     fn name(&self) -> String {
///         "smooth".into()
///     }
///
///     #[inline(always)]
///     fn update<N: Number>(&self, at: impl Fn(usize, [i32; 3]) -> N) -> [N; 1] {
///         let pair = |dx: i32| at(0, [-dx, 0, 0]) + at(0, [dx, 0, 0]);
///         [at(0, [0; 3]) * 0.7 + pair(1) * 0.16 - pair(2) * 0.01]
///     }
/// }
/// ```
pub trait Rule<const FIELDS: usize = 1>: Send + Sync + 'static {
    /// 2 or 3.
    const DIMENSIONS: usize = 3;
    /// The precision of a run that is given no `--precision`.
    const PRECISION: Precision = Precision::F64;

    /// The word for the CSV's `stencil` column.
    fn name(&self) -> String;

    /// `at(field, [dx, dy, dz])` is a field's value at that offset from the cell.
    ///
    /// Every call must do the same. Mark it `#[inline(always)]`, so that it is vectorised.
    fn update<N: Number>(&self, at: impl Fn(usize, [i32; 3]) -> N) -> [N; FIELDS];

    /// A field's first value in the cell at `[x, y, z]` of the grid. It is computed in `f64`, and then rounded.
    ///
    /// `noise` differs from cell to cell, and lies from 0 up to 1. Keep some of it: where all cells are alike, the
    /// check of the final field cannot tell one ghost from another.
    fn start<N: Number>(&self, field: usize, position: [N; 3], noise: N) -> N {
        let _ = (field, position);
        noise
    }

    /// A field's value past an edge of the grid that does not wrap.
    fn outside(&self, field: usize) -> f64 {
        let _ = field;
        1.0
    }
}

/// What a [`Rule`] computes with. An `f64` beside an operator is first rounded to the run's precision.
pub trait Number:
    Copy
    + From<f64>
    + Neg<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Add<f64, Output = Self>
    + Sub<f64, Output = Self>
    + Mul<f64, Output = Self>
    + Div<f64, Output = Self>
    + sealed::Sealed
{
    /// The square root, rounded to nearest.
    fn sqrt(self) -> Self;
    /// The absolute value.
    fn abs(self) -> Self;
    /// `self` if it is less than `other`, and else `other`.
    fn min(self, other: Self) -> Self;
    /// `self` if it is greater than `other`, and else `other`.
    fn max(self, other: Self) -> Self;
}

pub(crate) mod sealed {
    /// Only this crate has numbers, so that [`Number`](super::Number) can gain operations.
    pub trait Sealed {}
}

/// An operation on one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unary {
    Negate,
    Sqrt,
    Abs,
}

/// An operation on two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Min,
    Max,
}

/// The least that makes a [`Number`]; [`Operand`] adds the operators.
pub(crate) trait Arithmetic: Copy {
    fn constant(value: f64) -> Self;
    fn unary(self, operation: Unary) -> Self;
    fn binary(self, operation: Binary, other: Self) -> Self;
}

/// The only [`Number`].
#[derive(Clone, Copy)]
pub(crate) struct Operand<A>(pub A);

macro_rules! operators {
    ($($name:ident $method:ident $operation:ident),*) => {$(
        impl<A: Arithmetic> $name for Operand<A> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.binary(Binary::$operation, other.0))
            }
        }

        impl<A: Arithmetic> $name<f64> for Operand<A> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f64) -> Self {
                self.$method(Self::from(other))
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide);

impl<A: Arithmetic> From<f64> for Operand<A> {
    #[inline(always)]
    fn from(value: f64) -> Self {
        Self(A::constant(value))
    }
}

impl<A: Arithmetic> Neg for Operand<A> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(self.0.unary(Unary::Negate))
    }
}

impl<A> sealed::Sealed for Operand<A> {}

impl<A: Arithmetic> Number for Operand<A> {
    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(self.0.unary(Unary::Sqrt))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self(self.0.unary(Unary::Abs))
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        Self(self.0.binary(Binary::Min, other.0))
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(self.0.binary(Binary::Max, other.0))
    }
}
