//! The checksum that a seal holds; see `hash.rs`.

use super::simd::{Instructions, vectorised};
use crate::kernels::common::hash::{KEY_STEP, seal_key, seal_term};

vectorised! {
    /// The checksum of `count` words, of which the first has index `first` in its message.
    pub(crate) unsafe fn checksum[](words: *const u64, first: usize, count: usize) -> u32 = sum_terms[];
}

#[inline(always)]
unsafe fn sum_terms<I: Instructions>(words: *const u64, first: usize, count: usize) -> u32 {
    // Only the low half of the sum matters, but 64-bit lanes need no shuffles.
    let (mut sum, mut key) = (0u64, seal_key(first));
    for index in 0..count {
        // SAFETY: the caller vouches for the cells.
        sum += u64::from(seal_term(key, unsafe { words.add(index).read() }));
        key = key.wrapping_add(KEY_STEP);
    }
    sum as u32
}
