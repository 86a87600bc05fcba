//! The device work of a run, behind one interface for the host and for CUDA.

mod cuda;
mod fields;
pub(crate) mod general;
pub(crate) mod halos;
mod hash;
mod host;
pub(crate) mod layout;
mod modules;
mod storage;
mod workspace;

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use device_buffer::{Device, HostKernel, Stream};
pub(crate) use fields::MovableFields;
use general::GeneralSpec;
use halo_pattern::{BlockId, Direction, Grid};
use halos::MessageSizes;
pub(crate) use host::AnyStencil;
use layout::{DataflowBatch, InitialField, Layout, ReferenceBox, SlotRange};
pub(crate) use modules::Modules;
pub(crate) use storage::{Storage, upload};
pub(crate) use workspace::Workspace;

use crate::{Failure, Result};

/// All that the kernels need to know of a run.
#[derive(Clone)]
pub(crate) struct KernelSpec {
    /// `None` for a `Rule`, which only the general kernels run.
    pub stencil: Option<Arc<dyn AnyStencil>>,
    pub grid: Grid,
    /// That of the fused kernels, which run unless there is a `general`.
    pub layout: Layout,
    pub general: Option<GeneralSpec>,
    pub messages: MessageSizes,
    /// Whether kernels find messages by a table of addresses, as they must when any leave the PE.
    pub lists_addresses: bool,
    /// Whether the messages to another PE travel in bundles.
    pub bundles: bool,
    /// Whether [`Part::Interior`] and [`Part::Rim`] are wanted, and whether [`Part::Cells`] is.
    pub splits_updates: bool,
    pub repeats_updates: bool,
    /// Updates add their time to `Storage::loads` in each iteration that is a multiple of this; with 0, in none.
    pub load_stride: u32,
    /// The PEs of the job.
    pub pes: u32,
    pub initial: InitialField,
    pub on_gpu: bool,
    /// 1 or 2 for each chare.
    pub send_sets: usize,
    /// Whether messages within a PE pass through host memory.
    pub is_staged: bool,
    /// False if messages are empty, or there are none.
    pub moves_cells: bool,
    /// If the dataflow kernel is wanted, its phases in one iteration; see [`DataflowBatch::phases`].
    pub dataflow_phases: Option<u32>,
    /// On the host: the threads of the rank, and the PEs that share them and its cache.
    pub threads: u32,
    pub pes_per_rank: u32,
    /// Cut launches as finely as possible, so that the simulator can interleave them.
    pub is_simulated: bool,
}

impl KernelSpec {
    /// The bytes of one of the two fields of a block of this size.
    pub fn field_bytes(&self, size: [u32; 3]) -> u64 {
        let shape = (0..3).map(|axis| usize::from(size[axis] != self.grid.block()[axis]) << axis).sum();
        self.general.as_ref().map_or(8 * layout::field_words(size), |general| general.field_bytes(shape))
    }

    /// Some rows of one of a chare's fields after `iteration` updates, without their padding.
    pub fn read_rows(
        &self,
        storage: &Storage,
        slot: usize,
        iteration: u32,
        field: u32,
        rows: Range<usize>,
    ) -> Result<Vec<f64>> {
        if let Some(general) = &self.general {
            return general.read_rows(storage, slot, iteration, field, rows);
        }
        let size = storage.blocks[slot].size;
        let pitch = layout::pitch(size) as usize;
        let mut padded = vec![0.0; rows.len() * pitch];
        storage.read_field(slot, iteration, 8 * rows.start * pitch, bytemuck::cast_slice_mut(&mut padded))?;
        Ok(padded.chunks(pitch).flat_map(|row| &row[..size[0] as usize]).copied().collect())
    }

    /// Whether chares may move to other PEs.
    pub fn migrates(&self) -> bool {
        self.load_stride > 0
    }

    /// Which of a chare's fields has all its state after this many rounds. Without updates only the first is used.
    pub fn field_with_state(&self, round: u32) -> usize {
        if self.general.as_ref().is_some_and(|general| general.exchange_only) {
            0
        } else {
            round as usize % 2
        }
    }

    /// The most chares that a PE begins with.
    pub fn chares_per_pe(&self) -> usize {
        self.grid.blocks().div_ceil(self.pes) as usize
    }

    /// The slabs in which each bundle from another PE lands in turn.
    pub fn ghost_slabs(&self) -> usize {
        if self.bundles { 2 } else { 1 }
    }
}

/// How much of an update a launch does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    Whole,
    /// All that needs no message from another PE and packs none for it.
    Interior,
    /// The rest, after `Interior`.
    Rim,
    /// The new cells once more, after the whole update. It checks, counts and packs nothing.
    Cells,
}

/// What a launch does to each chare of its slot ranges.
#[derive(Clone, Copy)]
pub(crate) enum Task {
    /// Writes the start into both fields.
    Fill,
    /// Packs and seals the message that follows this iteration, and changes no cell. At iteration -1 that is message 0.
    Pack,
    /// Checks the ghosts, updates the cells, and packs and seals the next message.
    Update(Part),
    /// Copies the message that an update packed to host memory, for neighbours on this PE.
    Stage,
    /// Copies messages from neighbours on this PE into the ghosts.
    Get,
    /// Adds the field to the digest, and compares it with the box of the reference, if there is one.
    Compare(ReferenceBox),
}

/// A stencil, built for one device.
pub(crate) trait Program: Send + Sync {
    fn bind(&self, spec: &KernelSpec, storage: &Arc<Storage>) -> Box<dyn Launcher>;
    /// Enqueues the plain reference: the start if `from` is `None`, and else one update of it.
    ///
    /// Both must be allocations of the box's size that outlive the work.
    unsafe fn reference(
        &self,
        stream: &Stream,
        start: InitialField,
        from: Option<u64>,
        to: ReferenceBox,
    ) -> Result<()>;
}

/// A program bound to one PE's storage, which it keeps. Each call returns its number of launches.
pub(crate) trait Launcher: Send {
    fn launch(&self, stream: &Stream, task: Task, ranges: &[SlotRange]) -> Result<u64>;
    /// The tasks and counters must outlive the work.
    unsafe fn flow(&self, stream: &Stream, flow: DataflowBatch) -> Result<u64>;
    /// The tickets that `flow` takes for this many tasks.
    fn tickets(&self, tasks: u32) -> u32;
    /// Flips a high bit of the cell at `address`, which must be in the storage.
    unsafe fn flip(&self, stream: &Stream, address: u64) -> Result<u64>;
    /// Copies within the storage's fields, as fast as the device can.
    unsafe fn copy(&self, stream: &Stream, transfer: device_buffer::Transfer) -> Result<()>;
}

pub(crate) fn build(spec: &KernelSpec, device: &Device) -> Result<Arc<dyn Program>> {
    build_from(spec, &Modules::new(device))
}

/// The same, but it compiles only what is not among the device's `modules` yet.
pub(crate) fn build_from(spec: &KernelSpec, modules: &Modules) -> Result<Arc<dyn Program>> {
    let device = &modules.device;
    Ok(match (&spec.general, &spec.stencil, device.is_cuda()) {
        (Some(general), _, true) => Arc::new(general::cuda::GeneralProgram::compile(spec, general, modules)?),
        (Some(general), _, false) => general::host::build(spec, general, device)?,
        (None, Some(stencil), true) => Arc::new(cuda::CudaProgram::compile(spec, stencil.as_ref(), modules)?),
        (None, Some(stencil), false) => Arc::new(host::HostProgram::new(stencil, device)?),
        (None, None, _) => return Err(Failure::internal("the fused kernels need a stencil")),
    })
}

fn first_received(block: &layout::Block) -> Option<Direction> {
    block.receives().iter().next()
}

/// What engines launch.
pub(crate) struct Kernels {
    launcher: Box<dyn Launcher>,
    pub storage: Arc<Storage>,
    stages: bool,
    moves_cells: bool,
    /// The bytes of all the values of one cell.
    cell_bytes: u64,
    /// The slot and the message that `--fault corrupt` spoils.
    pub corruption: Option<(u32, u32)>,
    /// The same, if a get checks that message and so must find it spoilt.
    corrupted_get: Option<(u32, u32)>,
    flips: Cell<u64>,
    launches: Cell<u64>,
    /// The simulator's witness, which runs after each update, on the same slots.
    pub witness: Option<Arc<dyn HostKernel>>,
}

impl Kernels {
    /// `corruption` is the chare and the message of `--fault corrupt`. The chare may be another PE's.
    pub fn new(
        spec: &KernelSpec,
        program: &dyn Program,
        storage: Storage,
        corruption: Option<(BlockId, u32)>,
    ) -> Self {
        let storage = Arc::new(storage);
        let moves_cells = spec.moves_cells;
        let stages = spec.is_staged && moves_cells && storage.blocks.iter().any(|block| block.local != 0);
        let is_checked_by_get = |&(slot, _): &(u32, u32)| {
            let block = &storage.blocks[slot as usize];
            spec.general.is_some() && first_received(block).is_some_and(|from| block.local().contains(from))
        };
        let corruption = corruption.and_then(|(id, message)| {
            Some((storage.blocks.iter().position(|block| block.id == id.0)? as u32, message))
        });
        Self {
            launcher: program.bind(spec, &storage),
            cell_bytes: spec
                .general
                .as_ref()
                .map_or(8, |general| (general.layout.fields * general.layout.value_bytes).into()),
            corrupted_get: corruption.filter(is_checked_by_get),
            corruption,
            flips: Cell::new(0),
            storage,
            stages,
            moves_cells,
            launches: Cell::new(0),
            witness: None,
        }
    }

    pub fn launches(&self) -> u64 {
        self.launches.get()
    }

    /// The bits that `--fault corrupt` has flipped.
    pub fn flips(&self) -> u64 {
        self.flips.get()
    }

    fn count(&self, launched: Result<u64>) -> Result<()> {
        launched.map(|count| self.launches.set(self.launches.get() + count))
    }

    /// Enqueues the start: the field, and message 0.
    pub fn begin(&self, stream: &Stream) -> Result<()> {
        self.launcher.launch(stream, Task::Fill, &[SlotRange::all(self.storage.blocks.len(), u32::MAX)])?;
        self.pack(stream, 0)?;
        self.launches.set(0);
        Ok(())
    }

    /// Enqueues the pack of every chare's message from its field after that many updates.
    pub fn pack(&self, stream: &Stream, message: u32) -> Result<()> {
        // It reads from no direction, which tells the witness that this is no update.
        let all = [SlotRange {
            directions: 0,
            ..SlotRange::all(self.storage.blocks.len(), message.wrapping_sub(1))
        }];
        self.count(self.launcher.launch(stream, Task::Pack, &all))?;
        self.after_pack(stream, &all)
    }

    pub fn get(&self, stream: &Stream, ranges: &[SlotRange]) -> Result<()> {
        if let Some((slot, message)) = self.corrupted_get
            && let Some(from) = first_received(&self.storage.blocks[slot as usize])
            && ranges.iter().any(|range| {
                range.iteration == message
                    && range.slots().contains(&slot)
                    && range.directions().contains(from)
            })
        {
            self.flip(stream, slot, message, true)?;
        }
        let get = || self.launcher.launch(stream, Task::Get, ranges);
        if self.moves_cells { self.count(stream.as_copy(get)) } else { Ok(()) }
    }

    pub fn update(&self, stream: &Stream, ranges: &[SlotRange]) -> Result<()> {
        self.update_part(stream, Part::Whole, ranges)?;
        self.after_pack(stream, ranges)
    }

    /// Unlike `update`, it neither stages nor is witnessed.
    pub fn update_part(&self, stream: &Stream, part: Part, ranges: &[SlotRange]) -> Result<()> {
        self.count(self.launcher.launch(stream, Task::Update(part), ranges))
    }

    fn after_pack(&self, stream: &Stream, ranges: &[SlotRange]) -> Result<()> {
        if self.stages {
            self.count(stream.as_copy(|| self.launcher.launch(stream, Task::Stage, ranges)))?;
        }
        if let Some(witness) = &self.witness {
            stream.launch_host(witness, &bytemuck::pod_collect_to_vec(ranges), 1)?;
        }
        Ok(())
    }

    /// The tasks and counters must outlive the work.
    pub unsafe fn flow(&self, stream: &Stream, flow: DataflowBatch) -> Result<()> {
        // SAFETY: the caller's promise.
        self.count(unsafe { self.launcher.flow(stream, flow) })
    }

    pub fn tickets(&self, tasks: u32) -> u32 {
        self.launcher.tickets(tasks)
    }

    /// Flips one bit of the first ghost cell that the chare receives in a message: in its ghosts, or else
    /// where an update reads it `in_place` without a copy. If a get checks that message, `get` has done it already.
    pub fn corrupt(&self, stream: &Stream, slot: u32, message: u32, in_place: bool) -> Result<()> {
        if self.corrupted_get.is_some() { Ok(()) } else { self.flip(stream, slot, message, in_place) }
    }

    fn flip(&self, stream: &Stream, slot: u32, message: u32, in_place: bool) -> Result<()> {
        let block = &self.storage.blocks[slot as usize];
        let Some(face) = first_received(block) else { return Ok(()) };
        let address = match in_place {
            true => {
                let listed = self.storage.listed(slot, face).map(|listed| listed.neighbour_slot);
                self.storage.readable_address(
                    listed.unwrap_or_else(|| block.neighbours[face.index()]),
                    face.opposite(),
                    message,
                )
            }
            false => self.storage.ghost_address(slot, face, message),
        };
        self.flips.set(self.flips.get() + 1);
        // SAFETY: the address is a message's first cell.
        self.count(unsafe { self.launcher.flip(stream, address) })
    }

    /// Enqueues the digest of these chares' fields, and their comparison with `reference`.
    ///
    /// The reference must hold their cells, or have no address, and must outlive the work.
    pub unsafe fn compare(
        &self,
        stream: &Stream,
        ranges: &[SlotRange],
        reference: ReferenceBox,
    ) -> Result<()> {
        self.launcher.launch(stream, Task::Compare(reference), ranges).map(drop)
    }

    /// Enqueues a bare copy of as many cells as the PE owns, which spoils the fields.
    pub fn copy_cells(&self, stream: &Stream, cells: u64, backwards: bool) -> Result<()> {
        let [start, end] = self.storage.field_span();
        let halves = [start, start + (end - start) / 512 * 256];
        let (from, to) = (halves[usize::from(backwards)], halves[usize::from(!backwards)]);
        // SAFETY: the fields hold every cell twice, and more than the rounding in padding.
        unsafe {
            self.launcher.copy(stream, device_buffer::Transfer { from, to, len: self.cell_bytes * cells })
        }
    }
}
