//! The dataflow engine on the host.
//!
//! A *ticket* is one tile of one task, numbered in the order of the tasks. A part is a stretch of tickets, and parts
//! start in order, so a thread waits only for tickets that running threads hold. Where it can, a thread takes a whole
//! window through its phases. That keeps the window in its own cache, and the next thread follows one phase behind.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use device_buffer::HostKernel;
use halo_pattern::Directions;

use super::HostChares;
use super::tile::Mode;
use crate::kernels::common::host::parts::split_args;
use crate::kernels::common::tables::NO_SLOT;
use crate::kernels::fused::{COUNTER_STRIDE, DataflowBatch, DataflowTask};
use crate::kernels::{Counts, UpdatePart};

/// Its arguments are a `DataflowBatch`, and then where each part starts; with none, a part is one ticket.
pub(super) struct HostDataflow(pub Arc<HostChares>);

/// The batch's tasks must outlive the result.
unsafe fn tasks<'any>(batch: &DataflowBatch) -> &'any [DataflowTask] {
    // SAFETY: the caller's promise; nothing writes them.
    unsafe { std::slice::from_raw_parts(batch.tasks as *const DataflowTask, batch.task_count as usize) }
}

impl HostDataflow {
    /// Fills in the arguments, and returns the number of parts. The batch's tasks must be allocated.
    pub unsafe fn plan(batch: DataflowBatch, tiles: u32, threads: u64, args: &mut Vec<u64>) -> usize {
        args.clear();
        args.extend_from_slice(bytemuck::cast_slice(&[batch]));
        let (header, mut ticket) = (args.len(), 0);
        args.push(0);
        // SAFETY: the caller's promise.
        for window in unsafe { tasks(&batch) }.chunk_by(|a, b| a.phase <= b.phase) {
            ticket += window.len() as u64 * u64::from(tiles);
            args.push(ticket);
        }
        let windows = args.len() - header - 1;
        if windows as u64 >= 4 * threads {
            return windows;
        }
        args.truncate(header);
        ticket as usize
    }

    fn run_ticket(&self, batch: &DataflowBatch, ticket: u64, counts: &mut Counts) {
        let chares = &self.0;
        let tiles = chares.layout.tiles[1] * chares.layout.tiles[2];
        // SAFETY: the launch's caller keeps the tasks.
        let DataflowTask { slot, phase } = unsafe { tasks(batch) }[(ticket / u64::from(tiles)) as usize];
        // SAFETY: it keeps the counters too, which are only touched atomically.
        let finished = |slot: u32| unsafe {
            AtomicU32::from_ptr((batch.counters as *mut u32).add(COUNTER_STRIDE * (slot as usize + 1)))
        };
        let needed = batch.first_iteration.wrapping_mul(batch.phases).wrapping_add(phase).wrapping_mul(tiles);
        for other in chares.storage.blocks[slot as usize].neighbours.into_iter().chain([slot]) {
            while other != NO_SLOT
                && (finished(other).load(Ordering::Acquire).wrapping_sub(needed) as i32) < 0
            {
                std::thread::yield_now();
            }
        }
        let (iteration, tile) =
            (batch.first_iteration + phase / batch.phases, (ticket % u64::from(tiles)) as u32);
        match (batch.phases, phase % 2) {
            (1, _) | (_, 1) => {
                chares.update_tile(Mode::Update(UpdatePart::Whole), slot, iteration, tile, counts)
            }
            _ if tile == 0 => chares.get(slot, iteration, Directions::ALL, counts),
            _ => {}
        }
        finished(slot).fetch_add(1, Ordering::Release);
    }
}

impl HostKernel for HostDataflow {
    fn run(&self, args: &[u64], part: usize) {
        let (batch, starts) = split_args::<DataflowBatch>(args);
        let tickets =
            if starts.is_empty() { part as u64..part as u64 + 1 } else { starts[part]..starts[part + 1] };
        let mut counts = Counts::default();
        tickets.for_each(|ticket| self.run_ticket(batch, ticket, &mut counts));
        self.0.storage.add_counts(part, counts);
    }
}
