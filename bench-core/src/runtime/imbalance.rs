//! `--imbalance` and `--work`: chares do their update several times, with the same result.

use device_buffer::Stream;
use halo_pattern::{Directions, Table};

use crate::Result;
use crate::config::Settings;
use crate::kernels::{Kernels, SlotRange, UpdatePart};

pub(super) struct Imbalance {
    /// By slot, the updates that it does in each iteration. It is empty if all do one.
    updates: Vec<u32>,
    /// The chares of the last launch, and of the next.
    ranges: [Vec<SlotRange>; 2],
}

impl Imbalance {
    pub fn new(Settings { problem, balancing, .. }: &Settings, table: &Table) -> Self {
        let uneven = table.blocks().iter().filter(|_| balancing.repeats_updates(problem));
        Self {
            updates: uneven.map(|&id| balancing.updates_of(problem, id)).collect(),
            ranges: Default::default(),
        }
    }

    /// Call it once these updates are enqueued. Each launch does one more update of all that have any left.
    #[inline]
    pub fn repeat(&mut self, kernels: &Kernels, stream: &Stream, updated: &[SlotRange]) -> Result<()> {
        if self.updates.is_empty() {
            return Ok(());
        }
        let [last, next] = &mut self.ranges;
        updated.clone_into(last);
        for done in 1.. {
            next.clear();
            for range in last.iter() {
                for slot in range.slots().filter(|&slot| self.updates[slot as usize] > done) {
                    SlotRange::append(next, slot, range.iteration, Directions::ALL);
                }
            }
            if next.is_empty() {
                break;
            }
            kernels.update_part(stream, UpdatePart::Cells, next)?;
            std::mem::swap(last, next);
        }
        Ok(())
    }
}
