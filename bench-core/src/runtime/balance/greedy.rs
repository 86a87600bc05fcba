//! The classic: the heaviest chare that is left goes to the least loaded device, wherever its neighbours are.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use halo_pattern::BlockId;

use super::{Proposal, Situation};

impl Situation<'_> {
    /// Gives every chare a PE. A device that is full takes no more.
    pub(super) fn deal_greedily(&self, chares: &mut [Proposal]) {
        // Floats that are not negative sort as their bits do.
        let cells =
            |chare: &Proposal| chare.seconds / self.seconds_per_cell[self.device_with(BlockId(chare.chare))];
        chares.sort_by_cached_key(|chare| (Reverse(cells(chare).to_bits()), chare.chare));
        let with_room = (0..self.devices.len()).filter(|&device| self.devices[device].most_chares > 0);
        // Each device's load, the chares that it has been dealt, and its number.
        let mut lightest: BinaryHeap<_> =
            with_room.map(|device| Reverse((0f64.to_bits(), 0, device))).collect();
        for chare in chares {
            let Some(Reverse((load, dealt, device))) = lightest.pop() else { return };
            let (pes, load) = (
                &self.devices[device].pes,
                f64::from_bits(load) + cells(chare) * self.seconds_per_cell[device],
            );
            if !pes.contains(&chare.to) {
                chare.to = pes.start + dealt % pes.len() as u32;
            }
            if dealt + 1 < self.devices[device].most_chares {
                lightest.push(Reverse((load.to_bits(), dealt + 1, device)));
            }
        }
    }
}
