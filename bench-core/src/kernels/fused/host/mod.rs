//! The fused kernels on the host. A unit of a launch is a tile, or for a copy of messages a whole chare.

mod dataflow;
mod messages;
mod rows;
mod tile;

use std::cell::RefCell;
use std::sync::Arc;

use dataflow::HostDataflow;
use device_buffer::{Device, HostKernel, Stream};
use halo_pattern::Direction;
pub(crate) use rows::AnyStencil;
use rows::Residence;
use tile::Mode;

use super::{DataflowBatch, FusedSpec, Layout};
use crate::Result;
use crate::kernels::common::host::parts::{ChareKernel, ChareLauncher, Cut, PART_CELLS, TaskWord};
use crate::kernels::{
    Counts, DataflowLauncher, KernelSpec, Launcher, SlotRange, Storage, Task, TimedKernels,
};

/// Fields up to this size stay mostly in a core's own cache.
const NEAR_CACHE_BYTES: u64 = 1 << 20;
/// Messages are asked for at least this much of the fields ahead.
const PREFETCH_BYTES: u64 = 1024;

struct HostKernels {
    fused: FusedSpec,
    cache_bytes: u64,
}

pub(crate) fn build(fused: &FusedSpec, device: &Device) -> Result<Box<dyn TimedKernels>> {
    Ok(Box::new(HostKernels { fused: fused.clone(), cache_bytes: device.info()?.cache_bytes as u64 }))
}

impl TimedKernels for HostKernels {
    fn bind(&self, spec: &KernelSpec, storage: &Arc<Storage>) -> Box<dyn Launcher> {
        let layout = self.fused.layout;
        let rank_bytes = storage.field_bytes() * u64::from(spec.pes_per_rank);
        let reads_in_place = spec.gets_in_update || spec.dataflow_phases == Some(1);
        let is_one_flat_tile = layout.tiles == [1; 3] && !layout.faces.contains(Direction::FRONT);
        let chares = Arc::new(HostChares {
            stencil: self.fused.stencil.clone(),
            layout,
            storage: storage.clone(),
            reads_in_place,
            has_usual_tiles: is_one_flat_tile && reads_in_place && !spec.is_simulated,
            is_witnessed: spec.is_simulated,
            chares_ahead: match is_one_flat_tile {
                true => PREFETCH_BYTES.div_ceil(spec.field_bytes(spec.grid.block())) as usize,
                false => 0,
            },
            residence: match rank_bytes {
                ..=NEAR_CACHE_BYTES => Residence::NearCache,
                // The dataflow kernel relies on the cache.
                _ if spec.dataflow_phases.is_none() && rank_bytes > self.cache_bytes => Residence::Memory,
                _ => Residence::FarCache,
            },
        });
        // The simulator interleaves at every unit.
        let cut = |units_per_chare, unit_cells| Cut {
            units_per_chare,
            units_per_part: if spec.is_simulated { 1 } else { PART_CELLS.div_ceil(unit_cells) },
        };
        let tile_cells = u64::from(layout.tile[0]) * u64::from(layout.tile[1].min(spec.grid.block()[1]));
        Box::new(HostLauncher {
            dataflow: Arc::new(HostDataflow(chares.clone())),
            chares: ChareLauncher::new(chares),
            by_tile: cut((layout.tiles[1] * layout.tiles[2]).into(), tile_cells),
            by_chare: cut(1, spec.messages.set_words().into()),
            threads: spec.threads_per_pe(),
            dataflow_args: RefCell::default(),
        })
    }
}

/// One PE's chares, as a kernel.
struct HostChares {
    stencil: Arc<dyn AnyStencil>,
    layout: Layout,
    storage: Arc<Storage>,
    residence: Residence,
    /// Whether updates read the messages from this PE where their senders packed them.
    reads_in_place: bool,
    /// Whether its tiles can be those that [`HostChares::update_tile`] calls usual.
    has_usual_tiles: bool,
    /// Whether they must leave a copy in the ghosts, for the simulator's witness.
    is_witnessed: bool,
    /// If a block is one 2D tile, an update prefetches the messages of the chare this many slots ahead. Else it is 0.
    chares_ahead: usize,
}

impl ChareKernel for HostChares {
    type Header = TaskWord;

    fn storage(&self) -> &Storage {
        &self.storage
    }

    #[inline]
    fn work(&self, task: &TaskWord, range: &SlotRange, slot: u32, tile: u64, counts: &mut Counts) {
        let (iteration, tile) = (range.iteration, tile as u32);
        match task.task() {
            Task::Pack => self.update_tile(Mode::PackOnly, slot, iteration, tile, counts),
            Task::Update(part) => {
                let update = || self.update_tile(Mode::Update(part), slot, iteration, tile, counts);
                self.storage.timed_for_balancer(slot, iteration, update)
            }
            Task::Stage => self.stage(slot, iteration),
            Task::Get => self.get(slot, iteration, range.directions(), counts),
        }
    }
}

struct HostLauncher {
    chares: ChareLauncher<HostChares>,
    by_tile: Cut,
    by_chare: Cut,
    dataflow: Arc<dyn HostKernel>,
    dataflow_args: RefCell<Vec<u64>>,
    threads: u64,
}

impl Launcher for HostLauncher {
    fn launch(&self, stream: &Stream, task: Task, ranges: &[SlotRange]) -> Result<u64> {
        let cut = if matches!(task, Task::Stage | Task::Get) { self.by_chare } else { self.by_tile };
        self.chares.launch(stream, cut, TaskWord::of(task), ranges)?;
        Ok(1)
    }

    fn dataflow(&self) -> Option<&dyn DataflowLauncher> {
        Some(self)
    }
}

impl DataflowLauncher for HostLauncher {
    unsafe fn launch_dataflow(&self, stream: &Stream, batch: DataflowBatch) -> Result<u64> {
        let mut args = self.dataflow_args.borrow_mut();
        // SAFETY: the caller vouches for the tasks.
        let parts = unsafe { HostDataflow::plan(batch, self.tickets(1), self.threads, &mut args) };
        stream.launch_host(&self.dataflow, &args, parts)?;
        Ok(1)
    }

    fn tickets(&self, tasks: u32) -> u32 {
        tasks * self.by_tile.units_per_chare as u32
    }
}
