//! Four cells in one register.
//!
//! The compiler's own vectoriser builds some of a stencil's shifted loads from shuffles, which costs a
//! fifth of the speed. So on x86-64 the loads, sums and products are named.

use crate::rule::{Arithmetic, Binary, Unary};

/// The cells in a vector, and in a cache line.
pub(super) const VECTOR: usize = 4;
pub(super) const LINE: usize = 8;

pub(super) trait Vector: Arithmetic {
    /// Reads from any cell.
    unsafe fn load(from: *const f64) -> Self;
    /// Writes to an aligned cell.
    unsafe fn store(self, to: *mut f64);
    /// The same, past the cache if the processor can. A fence must follow.
    unsafe fn stream(self, to: *mut f64);
}

#[derive(Clone, Copy)]
pub(super) struct Portable([f64; VECTOR]);

impl Arithmetic for Portable {
    #[inline(always)]
    fn constant(value: f64) -> Self {
        Self([value; VECTOR])
    }

    #[inline(always)]
    fn unary(self, operation: Unary) -> Self {
        Self(self.0.map(|cell| cell.unary(operation)))
    }

    #[inline(always)]
    fn binary(self, operation: Binary, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane].binary(operation, other.0[lane])))
    }
}

impl Vector for Portable {
    #[inline(always)]
    unsafe fn load(from: *const f64) -> Self {
        // SAFETY: the caller vouches for the cells.
        Self(unsafe { from.cast::<[f64; VECTOR]>().read() })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f64) {
        // SAFETY: the caller vouches for the cells.
        unsafe { to.cast::<[f64; VECTOR]>().write(self.0) }
    }

    #[inline(always)]
    unsafe fn stream(self, to: *mut f64) {
        // SAFETY: the caller vouches for the cells.
        unsafe { self.store(to) }
    }
}

#[cfg(target_arch = "x86_64")]
pub(super) use avx::Avx;

#[cfg(target_arch = "x86_64")]
mod avx {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{Arithmetic, Binary, Portable, Unary, Vector};

    /// Only for functions that enable AVX.
    #[derive(Clone, Copy)]
    pub(in super::super) struct Avx(__m256d);

    impl Arithmetic for Avx {
        #[inline(always)]
        fn constant(value: f64) -> Self {
            Self(cast(Portable::constant(value).0))
        }

        #[inline(always)]
        fn unary(self, operation: Unary) -> Self {
            Self(cast(Portable(cast(self.0)).unary(operation).0))
        }

        #[inline(always)]
        fn binary(self, operation: Binary, other: Self) -> Self {
            // SAFETY: only functions that enable AVX use this type.
            Self(unsafe {
                match operation {
                    Binary::Add => _mm256_add_pd(self.0, other.0),
                    Binary::Multiply => _mm256_mul_pd(self.0, other.0),
                    _ => cast(Portable(cast(self.0)).binary(operation, Portable(cast(other.0))).0),
                }
            })
        }
    }

    impl Vector for Avx {
        #[inline(always)]
        unsafe fn load(from: *const f64) -> Self {
            // SAFETY: the caller vouches for the cells.
            Self(unsafe { _mm256_loadu_pd(from) })
        }

        #[inline(always)]
        unsafe fn store(self, to: *mut f64) {
            // SAFETY: the caller vouches for the cells.
            unsafe { _mm256_store_pd(to, self.0) }
        }

        #[inline(always)]
        unsafe fn stream(self, to: *mut f64) {
            // SAFETY: the caller vouches for the cells.
            unsafe { _mm256_stream_pd(to, self.0) }
        }
    }
}
