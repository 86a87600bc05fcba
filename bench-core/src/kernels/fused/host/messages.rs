//! The host's copies of whole messages: gets and staging.

use halo_pattern::{Direction, Directions};

use super::HostChares;
use crate::kernels::{Block, Counts};

impl HostChares {
    /// Where a neighbour on this PE has packed its message to a block.
    #[inline(always)]
    pub(super) fn sent_to(&self, block: &Block, face: Direction, iteration: u32) -> *mut f64 {
        let sender = &self.storage.blocks[block.neighbours[face.index()] as usize];
        self.storage.in_set(sender.source[iteration as usize % 2], face.opposite()) as *mut f64
    }

    /// Returns the words that it copied.
    fn copy_message(&self, block: &Block, face: Direction, from: *const f64, to: *mut f64) -> u64 {
        let words = self.layout.message(block, face).words();
        // SAFETY: both are messages of this face, in the storage. Under a policy with no gate, another
        // thread may be packing the source. That is the deliberate race, and a data race in Rust's terms;
        // the words are only ever used as cells and seals, never as an address or a length.
        unsafe { std::ptr::copy_nonoverlapping(from, to, words as usize) };
        words.into()
    }

    pub(super) fn get(&self, slot: u32, iteration: u32, faces: Directions, counts: &mut Counts) {
        let block = &self.storage.blocks[slot as usize];
        for face in (faces & block.receives() & block.local()).iter() {
            let (from, to) = (
                self.sent_to(block, face, iteration),
                self.storage.ghost_address(slot, face, iteration) as *mut f64,
            );
            counts.local_words += self.copy_message(block, face, from, to);
        }
    }

    pub(super) fn stage(&self, slot: u32, iteration: u32) {
        let (storage, message) = (&self.storage, iteration.wrapping_add(1));
        let block = &storage.blocks[slot as usize];
        for face in (block.sends() & block.local()).iter() {
            let (from, to) =
                (storage.send_address(slot, face, message), storage.readable_address(slot, face, message));
            self.copy_message(block, face, from as *const f64, to as *mut f64);
        }
    }
}
