//! A cache line of values as one number, so that a rule computes all of them at once.

use super::real::Real;
use crate::rule::{Arithmetic, Binary, Unary};

pub(super) const LINE_BYTES: usize = 64;

pub(super) trait Line: Arithmetic {
    type Value: Real;
    const LANES: usize = LINE_BYTES / size_of::<Self::Value>();

    #[inline(always)]
    unsafe fn load(from: *const Self::Value) -> Self {
        // SAFETY: the caller vouches for the values, and a line is nothing else.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut Self::Value) {
        // SAFETY: as above.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }

    /// Stores an aligned line, past the cache if it can. [`fence`] must follow before another thread reads it.
    #[inline(always)]
    unsafe fn stream(self, to: *mut Self::Value) {
        // SAFETY: the caller's promise.
        unsafe { self.store(to) }
    }

    /// Stores the first `count` values, in moves of fixed sizes: a call of `memcpy` would spill every vector.
    #[inline(always)]
    unsafe fn store_first(self, count: usize, to: *mut Self::Value) {
        let (copy, mut done) = (self, 0);
        for size in [8, 4, 2, 1] {
            if size < Self::LANES && count & size != 0 {
                // SAFETY: the sizes add up to `count`, which must be less than the line's.
                unsafe {
                    to.add(done)
                        .copy_from_nonoverlapping((&raw const copy).cast::<Self::Value>().add(done), size)
                };
                done += size;
            }
        }
    }
}

/// Copies words, and the whole cache lines among them past the cache. [`fence`] must follow.
#[inline(always)]
pub(super) unsafe fn stream_words(from: *const u64, to: *mut u64, count: usize) {
    const LINE_WORDS: usize = LINE_BYTES / 8;
    let head = (to.addr().wrapping_neg() % LINE_BYTES / 8).min(count);
    let tail = count - (count - head) % LINE_WORDS;
    // SAFETY: the caller vouches for both ranges, and every x86-64 has these instructions.
    unsafe {
        (0..head).chain(tail..count).for_each(|word| to.add(word).write(from.add(word).read_unaligned()));
        for line in (head..tail).step_by(LINE_WORDS) {
            #[cfg(target_arch = "x86_64")]
            for word in [0, 2, 4, 6].map(|quarter| line + quarter) {
                use std::arch::x86_64::{_mm_loadu_si128, _mm_stream_si128};
                _mm_stream_si128(to.add(word).cast(), _mm_loadu_si128(from.add(word).cast()));
            }
            #[cfg(not(target_arch = "x86_64"))]
            to.add(line).cast::<u8>().copy_from_nonoverlapping(from.add(line).cast(), LINE_BYTES);
        }
    }
}

/// Orders this thread's streamed stores before its later ones.
#[inline(always)]
pub(super) fn fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction.
    unsafe {
        std::arch::x86_64::_mm_sfence()
    };
}

/// For any processor. The compiler vectorises its loops.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct PlainLine<T, const LANES: usize>([T; LANES]);

impl<T: Real, const LANES: usize> Line for PlainLine<T, LANES> {
    type Value = T;
}

impl<T: Real, const LANES: usize> Arithmetic for PlainLine<T, LANES> {
    #[inline(always)]
    fn constant(value: f64) -> Self {
        Self([T::constant(value); LANES])
    }

    #[inline(always)]
    fn unary(self, operation: Unary) -> Self {
        Self(self.0.map(|value| value.unary(operation)))
    }

    #[inline(always)]
    fn binary(self, operation: Binary, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane].binary(operation, other.0[lane])))
    }
}

/// Left to itself, the compiler shuffles overlapping loads together, or does not vectorise a long rule at all.
#[cfg(target_arch = "x86_64")]
pub(super) mod avx {
    use std::arch::x86_64::*;

    use super::{Arithmetic, Binary, Line, Unary};

    macro_rules! avx_line {
        ($name:ident, $value:ty, $vector:ty, $splat:ident, $stream:ident, $xor:ident, $and_not:ident, $sqrt:ident,
         $($operation:ident $intrinsic:ident),*) => {
            /// Two vectors. Only code that has found AVX may use it, which makes its intrinsics safe.
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub(in super::super) struct $name($vector, $vector);

            impl Line for $name {
                type Value = $value;

                #[inline(always)]
                unsafe fn stream(self, to: *mut $value) {
                    // SAFETY: the caller vouches for the line.
                    unsafe {
                        $stream(to, self.0);
                        $stream(to.add(Self::LANES / 2), self.1);
                    }
                }
            }

            impl Arithmetic for $name {
                #[inline(always)]
                fn constant(value: f64) -> Self {
                    // SAFETY: see the type.
                    let vector = unsafe { $splat(value as $value) };
                    Self(vector, vector)
                }

                #[inline(always)]
                fn unary(self, operation: Unary) -> Self {
                    let sign = Self::constant(-0.0).0;
                    // SAFETY: see the type.
                    unsafe {
                        match operation {
                            Unary::Negate => Self($xor(sign, self.0), $xor(sign, self.1)),
                            Unary::Abs => Self($and_not(sign, self.0), $and_not(sign, self.1)),
                            Unary::Sqrt => Self($sqrt(self.0), $sqrt(self.1)),
                        }
                    }
                }

                #[inline(always)]
                fn binary(self, operation: Binary, other: Self) -> Self {
                    // SAFETY: see the type.
                    unsafe {
                        match operation {
                            $(Binary::$operation => Self($intrinsic(self.0, other.0), $intrinsic(self.1, other.1))),*
                        }
                    }
                }
            }
        };
    }

    avx_line!(F32Line, f32, __m256, _mm256_set1_ps, _mm256_stream_ps, _mm256_xor_ps, _mm256_andnot_ps, _mm256_sqrt_ps,
        Add _mm256_add_ps, Subtract _mm256_sub_ps, Multiply _mm256_mul_ps, Divide _mm256_div_ps,
        Min _mm256_min_ps, Max _mm256_max_ps);
    avx_line!(F64Line, f64, __m256d, _mm256_set1_pd, _mm256_stream_pd, _mm256_xor_pd, _mm256_andnot_pd, _mm256_sqrt_pd,
        Add _mm256_add_pd, Subtract _mm256_sub_pd, Multiply _mm256_mul_pd, Divide _mm256_div_pd,
        Min _mm256_min_pd, Max _mm256_max_pd);
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    /// The bits of every operation's results, on values that include both zeros and equal pairs.
    fn results<L: Line>() -> Vec<u64> {
        let values = [0.0, -0.0, 0.0, 1.0, 1.0, -3.5, 0.1, 1e-40, 7e30].map(L::Value::constant).repeat(2);
        // SAFETY: there are more values than a line and one.
        let (a, b) = unsafe { (L::load(values.as_ptr()), L::load(values.as_ptr().add(1))) };
        let binary = [Binary::Add, Binary::Subtract, Binary::Multiply, Binary::Min, Binary::Max]
            .map(|operation| a.binary(operation, b));
        let others = [
            a.binary(Binary::Divide, L::constant(0.3)),
            a.unary(Unary::Negate),
            a.unary(Unary::Abs).unary(Unary::Sqrt),
        ];
        let stored = |line: L| {
            let mut values = vec![L::Value::ONE; L::LANES];
            // SAFETY: there is room for a whole line.
            unsafe { line.store_first(L::LANES - 1, values.as_mut_ptr()) };
            values.into_iter().map(Real::bits)
        };
        binary.into_iter().chain(others).flat_map(stored).collect()
    }

    /// On this processor no run uses the plain lines.
    #[test]
    fn plain_lines_give_the_bits_of_avx_lines() {
        if !is_x86_feature_detected!("avx2") {
            return test_support::say_skipped("needs AVX2");
        }
        assert_eq!(results::<PlainLine<f32, 16>>(), results::<avx::F32Line>());
        assert_eq!(results::<PlainLine<f64, 8>>(), results::<avx::F64Line>());
    }
}
