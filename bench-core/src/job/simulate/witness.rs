//! The truth of every read, against which the checker is scored.
//!
//! It keeps each message as it was packed, and compares the ghosts that an update consumed with
//! that, word for word. It uses no seal and no checksum.

use std::collections::HashMap;
use std::sync::Arc;

use device_buffer::HostKernel;
use parking_lot::Mutex;

use halo_pattern::Direction;

use crate::kernels::halos::MessageSizes;
use crate::kernels::{SlotRange, Storage};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Score {
    pub reads: u64,
    /// Reads that took any word from elsewhere than the pack that they were meant for.
    pub wrong: u64,
    /// Of those, the ones that the checker passed.
    pub missed: u64,
    /// Right reads that the checker flagged.
    pub false_alarms: u64,
}

impl std::ops::AddAssign for Score {
    fn add_assign(&mut self, other: Self) {
        self.reads += other.reads;
        self.wrong += other.wrong;
        self.missed += other.missed;
        self.false_alarms += other.false_alarms;
    }
}

#[derive(Default)]
pub(super) struct Truth {
    /// By sender, direction and iteration, until the message is consumed.
    packed: HashMap<(u32, Direction, u32), Vec<u64>>,
    pub score: Score,
}

/// Runs on a PE's stream directly after each of its updates.
pub(super) struct Witness {
    pub truth: Arc<Mutex<Truth>>,
    pub storage: Arc<Storage>,
    pub messages: MessageSizes,
}

impl HostKernel for Witness {
    fn run(&self, args: &[u64], _: usize) {
        let (storage, truth) = (&self.storage, &mut *self.truth.lock());
        let ranges: &[SlotRange] = bytemuck::cast_slice(args);
        for (slot, SlotRange { iteration, directions, .. }) in
            ranges.iter().flat_map(|range| range.slots().map(|slot| (slot, *range)))
        {
            let block = &storage.blocks[slot as usize];
            let message = |address: u64, from: Direction| {
                let first = address as *const u64;
                // SAFETY: it is in the storage, and the simulation has only this thread.
                unsafe {
                    std::slice::from_raw_parts(
                        first,
                        self.messages.received(block.shape as usize, from) as usize,
                    )
                }
            };
            for direction in block.receives().iter().filter(|_| directions != 0) {
                let sender = storage
                    .listed(slot, direction)
                    .map_or_else(|| block.senders[direction.index()], |listed| listed.neighbour_id);
                let packed = truth.packed.remove(&(sender, direction.opposite(), iteration));
                let wrong = packed.as_deref()
                    != Some(message(storage.ghost_address(slot, direction, iteration), direction));
                // SAFETY: as above.
                let flagged =
                    unsafe { (storage.last_bad_of(slot, direction) as *const u32).read() } == iteration + 1;
                let [wrong, missed, false_alarms] =
                    [wrong, wrong && !flagged, flagged && !wrong].map(u64::from);
                truth.score += Score { reads: 1, wrong, missed, false_alarms };
            }
            let next = iteration.wrapping_add(1);
            for direction in block.sends().iter() {
                truth.packed.insert(
                    (block.id, direction, next),
                    message(storage.send_address(slot, direction, next), direction.opposite()).to_vec(),
                );
            }
        }
    }
}
