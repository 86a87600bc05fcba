//! The device work of a run, behind one interface for the host and for CUDA.

mod cuda;
mod hash;
mod host;
pub(crate) mod layout;
mod storage;

use std::cell::Cell;
use std::sync::Arc;

use device_buffer::{Device, HostKernel, Stream};
use halo_pattern::{Direction, Grid};
pub(crate) use host::AnyStencil;
use layout::{DataflowBatch, InitialField, Layout, ReferenceBox, SlotRange};
pub(crate) use storage::{PooledHalos, Storage, upload};

use crate::Result;

/// All that the kernels need to know of a run.
#[derive(Clone)]
pub(crate) struct KernelSpec {
    pub stencil: Arc<dyn AnyStencil>,
    pub grid: Grid,
    pub layout: Layout,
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

/// What a launch does to each chare of its slot ranges.
#[derive(Clone, Copy)]
pub(crate) enum Task {
    /// Writes the start into field 1, and the value outside the grid into the ghosts.
    Fill,
    /// An update that leaves the cells as they are. At iteration -1 it packs message 0.
    Pack,
    /// Checks the ghosts, updates the cells, and packs and seals the next message.
    Update,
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
    Ok(match device.is_cuda() {
        true => Arc::new(cuda::CudaProgram::compile(spec, device)?),
        false => Arc::new(host::HostProgram::new(spec, device)?),
    })
}

/// What engines launch.
pub(crate) struct Kernels {
    launcher: Box<dyn Launcher>,
    pub storage: Arc<Storage>,
    stages: bool,
    moves_cells: bool,
    launches: Cell<u64>,
    /// The simulator's witness, which runs after each update, on the same slots.
    pub witness: Option<Arc<dyn HostKernel>>,
}

impl Kernels {
    pub fn new(spec: &KernelSpec, program: &dyn Program, storage: Storage) -> Self {
        let storage = Arc::new(storage);
        let moves_cells = spec.moves_cells;
        let stages = spec.is_staged && moves_cells && storage.blocks.iter().any(|block| block.local != 0);
        Self {
            launcher: program.bind(spec, &storage),
            storage,
            stages,
            moves_cells,
            launches: Cell::new(0),
            witness: None,
        }
    }

    /// Where a chare's message through a face lies, in its send sets and in its ghost set.
    pub fn message_bytes(&self, slot: usize, face: Direction) -> std::ops::Range<usize> {
        let (layout, block) = (&self.storage.layout, &self.storage.blocks[slot]);
        let start = layout.face_offset_bytes(face);
        start..start + if self.moves_cells { 8 * layout.message(block, face).words() as usize } else { 0 }
    }

    pub fn launches(&self) -> u64 {
        self.launches.get()
    }

    fn count(&self, launched: Result<u64>) -> Result<()> {
        launched.map(|count| self.launches.set(self.launches.get() + count))
    }

    /// Enqueues the start: the field, the ghosts outside the grid, and message 0.
    pub fn begin(&self, stream: &Stream) -> Result<()> {
        let all = [SlotRange::all(self.storage.blocks.len(), u32::MAX)];
        self.launcher.launch(stream, Task::Fill, &all)?;
        self.launcher.launch(stream, Task::Pack, &all)?;
        self.after_pack(stream, &all)?;
        self.launches.set(0);
        Ok(())
    }

    pub fn get(&self, stream: &Stream, ranges: &[SlotRange]) -> Result<()> {
        if self.moves_cells { self.count(self.launcher.launch(stream, Task::Get, ranges)) } else { Ok(()) }
    }

    pub fn update(&self, stream: &Stream, ranges: &[SlotRange]) -> Result<()> {
        self.count(self.launcher.launch(stream, Task::Update, ranges))?;
        self.after_pack(stream, ranges)
    }

    fn after_pack(&self, stream: &Stream, ranges: &[SlotRange]) -> Result<()> {
        if self.stages {
            self.count(self.launcher.launch(stream, Task::Stage, ranges))?;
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

    /// Flips one bit of the first ghost cell that the chare receives, in its ghosts or else where an
    /// update reads message `in_place` without a copy.
    pub fn corrupt(&self, stream: &Stream, slot: u32, in_place: Option<u32>) -> Result<()> {
        let (blocks, layout) = (&self.storage.blocks, &self.storage.layout);
        let block = &blocks[slot as usize];
        let Some(face) = block.receives().iter().next() else { return Ok(()) };
        let address = in_place.map_or(block.ghost + layout.face_offset_bytes(face) as u64, |message| {
            let sender = &blocks[block.neighbours[face.index()] as usize];
            sender.source[message as usize % 2] + layout.face_offset_bytes(face.opposite()) as u64
        });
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
        let fields = &self.storage.fields;
        let halves = [fields.address(), fields.address() + fields.len() as u64 / 512 * 256];
        let (from, to) = (halves[usize::from(backwards)], halves[usize::from(!backwards)]);
        // SAFETY: the fields hold every cell twice, and more than the rounding in padding.
        unsafe { self.launcher.copy(stream, device_buffer::Transfer { from, to, len: 8 * cells }) }
    }
}
