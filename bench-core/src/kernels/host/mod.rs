//! Cutting the host's launches into parts for its threads.

mod dataflow;
pub(super) mod parts;
pub(super) mod results;
mod rows;
mod tile;
mod verify;

use std::cell::RefCell;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use dataflow::HostDataflow;
use device_buffer::{Device, HostKernel, Stream, Transfer};
use parts::PART_CELLS;
pub(crate) use rows::AnyStencil;
use rows::Residence;
pub(super) use rows::checksum;
use tile::Mode;
use verify::Reference;

use super::layout::{Counts, DataflowBatch, InitialField, ReferenceBox, SlotRange};
use super::storage::Storage;
use super::{KernelSpec, Launcher, Part, Program, Task};
use crate::{Precision, Result};

/// Fields up to this size stay mostly in a core's own cache.
const NEAR_CACHE_BYTES: u64 = 1 << 20;

pub(super) struct HostProgram {
    stencil: Arc<dyn AnyStencil>,
    reference: Arc<dyn HostKernel>,
    cache_bytes: u64,
}

impl HostProgram {
    pub fn new(stencil: &Arc<dyn AnyStencil>, device: &Device) -> Result<Self> {
        Ok(Self {
            stencil: stencil.clone(),
            reference: Arc::new(Reference(stencil.clone())),
            cache_bytes: device.info()?.cache_bytes as u64,
        })
    }
}

impl Program for HostProgram {
    fn bind(&self, spec: &KernelSpec, storage: &Arc<Storage>) -> Box<dyn Launcher> {
        let layout = storage.layout;
        let rank_bytes = storage.field_bytes() * u64::from(spec.pes_per_rank);
        let chares = Arc::new(HostChares {
            stencil: self.stencil.clone(),
            storage: storage.clone(),
            start: spec.initial,
            residence: match rank_bytes {
                ..=NEAR_CACHE_BYTES => Residence::NearCache,
                // The dataflow kernel relies on the cache.
                _ if spec.dataflow_phases.is_none() && rank_bytes > self.cache_bytes => Residence::Memory,
                _ => Residence::FarCache,
            },
        });
        Box::new(HostLauncher {
            flow: Arc::new(HostDataflow(chares.clone())),
            chares,
            tiles: layout.tiles[1] * layout.tiles[2],
            tile_cells: u64::from(layout.tile[0]) * u64::from(layout.tile[1].min(spec.grid.block()[1])),
            set_words: layout.set_words.into(),
            threads: spec.threads.div_ceil(spec.pes_per_rank).into(),
            one_at_a_time: spec.is_simulated,
            args: RefCell::default(),
        })
    }

    unsafe fn reference(
        &self,
        stream: &Stream,
        start: InitialField,
        from: Option<u64>,
        to: ReferenceBox,
    ) -> Result<()> {
        parts::launch_reference(stream, &self.reference, start, from, to, 1)
    }
}

/// One PE's chares, as a kernel whose arguments are a `Header` and then slot ranges.
struct HostChares {
    stencil: Arc<dyn AnyStencil>,
    storage: Arc<Storage>,
    start: InitialField,
    residence: Residence,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    task: u64,
    /// A unit is a tile, or for a copy of messages a whole chare.
    units_per_chare: u64,
    units_per_part: u64,
    region: ReferenceBox,
}

const FILL: u64 = 0;
const PACK: u64 = 1;
const UPDATE: u64 = 2;
const STAGE: u64 = 3;
const GET: u64 = 4;
const COMPARE: u64 = 5;
const INTERIOR: u64 = 6;
const RIM: u64 = 7;
const CELLS: u64 = 8;

impl HostKernel for HostChares {
    fn run(&self, args: &[u64], part: usize) {
        let (Header { task, units_per_chare, units_per_part, region }, ranges) = parts::read_args(args);
        let mut counts = Counts::default();
        parts::each_unit(ranges, *units_per_chare, *units_per_part, part, |range, slot, tile| {
            let tile = tile as u32;
            let mut update = |mode| {
                let update = || self.update_tile(mode, slot, range.iteration, tile, &mut counts);
                self.storage.as_load_of(slot, range.iteration, update)
            };
            match *task {
                FILL => self.fill(slot, tile),
                PACK => self.update_tile(Mode::PackOnly, slot, range.iteration, tile, &mut counts),
                UPDATE | INTERIOR | RIM | CELLS => update(match *task {
                    UPDATE => Mode::FromGhosts,
                    INTERIOR => Mode::Interior,
                    RIM => Mode::Rim,
                    _ => Mode::Cells,
                }),
                STAGE => self.stage(slot, range.iteration),
                GET => self.get(slot, range.iteration, range.directions(), &mut counts),
                _ => self.compare(slot, range.iteration, tile, region, &mut counts),
            }
        });
        self.storage.add_counts(part, counts);
    }
}

struct HostLauncher {
    chares: Arc<dyn HostKernel>,
    flow: Arc<dyn HostKernel>,
    tiles: u32,
    tile_cells: u64,
    set_words: u64,
    threads: u64,
    /// The simulator interleaves at every unit.
    one_at_a_time: bool,
    args: RefCell<Vec<u64>>,
}

impl Launcher for HostLauncher {
    fn launch(&self, stream: &Stream, task: Task, ranges: &[SlotRange]) -> Result<u64> {
        let (by_tile, by_chare) = ((u64::from(self.tiles), self.tile_cells), (1, self.set_words));
        let (code, (units_per_chare, unit_cells)) = match task {
            Task::Fill => (FILL, by_tile),
            Task::Pack => (PACK, by_tile),
            Task::Update(Part::Whole) => (UPDATE, by_tile),
            Task::Update(Part::Interior) => (INTERIOR, by_tile),
            Task::Update(Part::Rim) => (RIM, by_tile),
            Task::Update(Part::Cells) => (CELLS, by_tile),
            Task::Stage => (STAGE, by_chare),
            Task::Get => (GET, by_chare),
            Task::Compare(_) => (COMPARE, by_tile),
        };
        let region = if let Task::Compare(region) = task { region } else { ReferenceBox::default() };
        let units_per_part = if self.one_at_a_time { 1 } else { PART_CELLS.div_ceil(unit_cells) };
        let mut args = self.args.borrow_mut();
        parts::write_args(&mut args, &Header { task: code, units_per_chare, units_per_part, region }, ranges);
        let units = ranges.iter().map(|range| u64::from(range.count)).sum::<u64>() * units_per_chare;
        stream.launch_host(&self.chares, &args, units.div_ceil(units_per_part) as usize)?;
        Ok(1)
    }

    unsafe fn flow(&self, stream: &Stream, flow: DataflowBatch) -> Result<u64> {
        let mut args = self.args.borrow_mut();
        // SAFETY: the caller vouches for the tasks.
        let parts = unsafe { HostDataflow::plan(flow, self.tiles, self.threads, &mut args) };
        stream.launch_host(&self.flow, &args, parts)?;
        Ok(1)
    }

    fn tickets(&self, tasks: u32) -> u32 {
        tasks * self.tiles
    }

    unsafe fn flip(&self, stream: &Stream, address: u64) -> Result<u64> {
        // SAFETY: the caller's promise.
        unsafe { parts::flip(stream, address, Precision::F64) }
    }

    unsafe fn copy(&self, stream: &Stream, transfer: Transfer) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { parts::copy(stream, transfer, self.threads) }
    }
}
