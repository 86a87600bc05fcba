//! The one source of seeded bits: the initial noise, the digest and the choice of lagging chares.

/// The finaliser of SplitMix64. `kernels/common/cuda/untimed.cu` computes the same bits.
#[inline]
pub(crate) fn mix(mut z: u64) -> u64 {
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}
