//! The noise, the digest and the seal. `cuda/untimed.cu` and `cuda/shared.cu` compute the same bits.

use halo_pattern::{Direction, volume};

use super::tables::InitialField;
use crate::splitmix::mix;

impl InitialField {
    /// A value's index in the whole grid. Each field's cells follow those of the field before it.
    #[inline]
    pub fn index_in(&self, field: u32, cell: [u32; 3]) -> u64 {
        let ([x, y, z], [width, height, _]) = (cell.map(u64::from), self.grid.map(u64::from));
        u64::from(field) * volume(self.grid) + (z * height + y) * width + x
    }

    /// A pure function of the seed and the cell's index in the whole grid.
    #[inline]
    pub fn value_at(&self, index: u64) -> f64 {
        let bits = mix(mix(self.seed).wrapping_add(index + 1));
        if self.noise == 0 { 0.0 } else { (bits >> 11) as f64 / (1u64 << 53) as f64 }
    }
}

/// The one NaN that stands for all, in each precision.
const NAN_F64: u64 = 0x7ff8 << 48;
const NAN_F32: u32 = 0x7fc0 << 16;

/// A value as the digest and the comparisons see it.
pub(crate) trait Comparable: Copy {
    /// Its bits, with zeros above them. All NaNs have the same, since devices and compilers differ in the sign and
    /// the payload that they give one.
    fn canonical_bits(self) -> u64;
    fn is_finite(self) -> bool;
}

macro_rules! comparable {
    ($real:ty, $nan:expr) => {
        impl Comparable for $real {
            #[inline(always)]
            fn canonical_bits(self) -> u64 {
                if self.is_nan() { $nan } else { self.to_bits() }.into()
            }

            #[inline(always)]
            fn is_finite(self) -> bool {
                <$real>::is_finite(self)
            }
        }
    };
}

comparable!(f32, NAN_F32);
comparable!(f64, NAN_F64);

/// A cell's term of the digest, which is a wrapping sum and so the same in any order.
#[inline]
pub(crate) fn digest_term(index: u64, bits: u64) -> u64 {
    mix(mix(index + 1) ^ bits)
}

/// What a cell is added to before it is hashed grows by this with each place in the message.
pub(crate) const KEY_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// The key of the cell at `index` in a message.
#[inline(always)]
pub(crate) fn seal_key(index: usize) -> u64 {
    (index as u64 + 1).wrapping_mul(KEY_STEP)
}

/// A cell's term of a checksum: the product of the halves of the keyed cell, as in UMAC's NH hash,
/// folded to 32 bits. Each bit's effect depends on the whole other half, so no flips cancel as a rule.
#[inline(always)]
pub(crate) fn seal_term(key: u64, bits: u64) -> u32 {
    let keyed = bits.wrapping_add(key);
    let product = (keyed & 0xffff_ffff) * (keyed >> 32);
    (product ^ (product >> 32)) as u32
}

/// Each sender has this many keys, one for each direction.
pub(crate) const KEYS_PER_SENDER: u32 = Direction::COUNT.next_power_of_two() as u32;

/// The word that follows a stretch of a message: its iteration, above a checksum of its cells, its
/// sender, its direction and its iteration. A changed stretch passes only by chance, about once in 2³².
pub(crate) fn seal(sum: u32, sender: u32, direction: Direction, iteration: u32) -> u64 {
    let key = (KEYS_PER_SENDER * sender + direction.index() as u32 + 1)
        .wrapping_mul(0xc2b2_ae35)
        .wrapping_add(iteration.wrapping_mul(0x27d4_eb2f));
    u64::from(iteration) << 32 | u64::from(sum.wrapping_add(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Noise, the zeros and ones of the classic start, and any bits at all.
    fn cell(random: &mut fastrand::Rng) -> u64 {
        [random.f64().to_bits(), 0, 1f64.to_bits(), random.u64(..)][random.usize(..4)]
    }

    fn change(key: u64, bits: u64, flip: u64) -> u32 {
        seal_term(key, bits ^ flip).wrapping_sub(seal_term(key, bits))
    }

    #[test]
    fn no_flip_of_one_or_two_bits_of_a_cell_is_missed_in_2000_trials() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (key, bits) = (seal_key(random.usize(..1 << 12)), cell(&mut random));
            for flip in (0..64).flat_map(|a| (0..=a).map(move |b| 1 << a | 1 << b)) {
                assert_ne!(change(key, bits, flip), 0, "{bits:#x} ^ {flip:#x}");
            }
        }
    }

    #[test]
    fn nor_is_one_bit_that_flips_in_two_cells_or_a_swap_of_two() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let (first, [a, b]) = (random.usize(..1 << 12), [(); 2].map(|()| cell(&mut random)));
            let (here, there) = (seal_key(first), seal_key(first + random.usize(1..9)));
            for flip in (0..64).map(|bit| 1 << bit).chain((a != b).then_some(a ^ b)) {
                assert_ne!(
                    change(here, a, flip).wrapping_add(change(there, b, flip)),
                    0,
                    "{a:#x} {b:#x} {flip:#x}"
                );
            }
        }
    }
}
