//! The noise, the digest and the seal. `cuda/tables.cu` computes the same bits.

use super::layout::Start;
use crate::face::Face;

/// The finaliser of SplitMix64.
#[inline]
pub(crate) fn mix(mut z: u64) -> u64 {
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

impl Start {
    #[inline]
    pub fn index(&self, [x, y, z]: [u32; 3]) -> u64 {
        (u64::from(z) * u64::from(self.grid[1]) + u64::from(y)) * u64::from(self.grid[0]) + u64::from(x)
    }

    /// A pure function of the seed and the cell's place in the whole grid.
    #[inline]
    pub fn value(&self, cell: [u32; 3]) -> f64 {
        let bits = mix(mix(self.seed).wrapping_add(self.index(cell) + 1));
        if self.noise == 0 { 0.0 } else { (bits >> 11) as f64 / (1u64 << 53) as f64 }
    }
}

/// A cell's term of the digest, which is a wrapping sum and so the same in any order.
#[inline]
pub(crate) fn digest_term(index: u64, value: f64) -> u64 {
    mix(mix(index + 1) ^ value.to_bits())
}

/// A cell's term of a checksum. It is a bijection of each half of the cell, so one flipped bit always shows.
#[inline(always)]
pub(crate) fn seal_term(index: u32, bits: u64) -> u32 {
    let word = (bits as u32).wrapping_add(((bits >> 32) as u32).wrapping_mul(0x85eb_ca6b));
    let word = word.wrapping_add(index.wrapping_mul(0x9e37_79b9));
    let word = (word ^ (word >> 16)).wrapping_mul(0x7feb_352d);
    word ^ (word >> 15)
}

pub(crate) fn seal(sum: u32, producer: u32, face: Face, iteration: u32) -> u64 {
    let key = (8 * producer + u32::from(face.0) + 1)
        .wrapping_mul(0xc2b2_ae35)
        .wrapping_add(iteration.wrapping_mul(0x27d4_eb2f));
    u64::from(iteration) << 32 | u64::from(sum.wrapping_add(key))
}
