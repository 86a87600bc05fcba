//! The device work of a run, behind one interface for the host and for CUDA.

mod cuda;
pub(crate) mod hash;
pub(crate) mod host;
pub(crate) mod layout;
pub(crate) mod storage;

use std::cell::Cell;
use std::sync::Arc;

use device_buffer::{Device, HostKernel, Stream};
use layout::{Flow, Region, Run, Start};
use storage::Storage;

use crate::Result;
use crate::face::Faces;
use crate::options::Exchange;
use crate::plan::Plan;

/// What a launch does to each chare of its runs.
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
    /// Adds the field to the tally's digest, and compares it with the region, if there is one.
    Survey(Region),
}

/// A stencil, built for one device.
pub(crate) trait Program: Send + Sync {
    fn bind(&self, plan: &Plan, storage: &Arc<Storage>) -> Box<dyn Launcher>;
    /// Enqueues the plain reference: the start if `from` is `None`, and else one update of it.
    ///
    /// Both must be allocations of the region's size that outlive the work.
    unsafe fn reference(&self, stream: &Stream, start: Start, from: Option<u64>, to: Region) -> Result<()>;
}

/// A program bound to one PE's storage, which it keeps. Each call returns its number of launches.
pub(crate) trait Launcher: Send {
    fn launch(&self, stream: &Stream, task: Task, runs: &[Run]) -> Result<u64>;
    /// The tasks and counters must outlive the work.
    unsafe fn flow(&self, stream: &Stream, flow: Flow) -> Result<u64>;
    /// The tickets that `flow` takes for this many tasks.
    fn tickets(&self, tasks: u32) -> u32;
    /// Flips a high bit of the cell at `address`, which must be in the storage.
    unsafe fn flip(&self, stream: &Stream, address: u64) -> Result<u64>;
    /// Copies within the storage's fields, as fast as the device can.
    unsafe fn copy(&self, stream: &Stream, transfer: device_buffer::Transfer) -> Result<()>;
}

pub(crate) fn build(plan: &Plan, device: &Device) -> Result<Arc<dyn Program>> {
    Ok(match device.is_cuda() {
        true => Arc::new(cuda::CudaProgram::compile(plan, device)?),
        false => Arc::new(host::HostProgram::new(plan, device)?),
    })
}

/// What engines launch.
pub(crate) struct Kernels {
    launcher: Box<dyn Launcher>,
    pub storage: Arc<Storage>,
    stages: bool,
    moves_bytes: bool,
    launches: Cell<u64>,
    /// The simulator's witness, which runs after each update, on the same runs.
    pub witness: Option<Arc<dyn HostKernel>>,
}

impl Kernels {
    pub fn new(plan: &Plan, program: &dyn Program, storage: Storage) -> Self {
        let storage = Arc::new(storage);
        let moves_bytes = plan.exchange == Exchange::Halo;
        let stages = plan.is_staged() && moves_bytes && storage.blocks.iter().any(|block| block.local != 0);
        Self {
            launcher: program.bind(plan, &storage),
            storage,
            stages,
            moves_bytes,
            launches: Cell::new(0),
            witness: None,
        }
    }

    pub fn launches(&self) -> u64 {
        self.launches.get()
    }

    fn count(&self, launched: Result<u64>) -> Result<()> {
        launched.map(|count| self.launches.set(self.launches.get() + count))
    }

    fn everything(&self, iteration: u32) -> [Run; 1] {
        [Run { count: self.storage.blocks.len() as u32, ..Run::one(0, iteration, Faces::ALL) }]
    }

    /// Enqueues the start: the field, the ghosts outside the grid, and message 0.
    pub fn begin(&self, stream: &Stream) -> Result<()> {
        let all = self.everything(u32::MAX);
        self.launcher.launch(stream, Task::Fill, &all)?;
        self.launcher.launch(stream, Task::Pack, &all)?;
        self.after_pack(stream, &all)?;
        self.launches.set(0);
        Ok(())
    }

    pub fn get(&self, stream: &Stream, runs: &[Run]) -> Result<()> {
        if self.moves_bytes { self.count(self.launcher.launch(stream, Task::Get, runs)) } else { Ok(()) }
    }

    pub fn update(&self, stream: &Stream, runs: &[Run]) -> Result<()> {
        self.count(self.launcher.launch(stream, Task::Update, runs))?;
        self.after_pack(stream, runs)
    }

    fn after_pack(&self, stream: &Stream, runs: &[Run]) -> Result<()> {
        if self.stages {
            self.count(self.launcher.launch(stream, Task::Stage, runs))?;
        }
        if let Some(witness) = &self.witness {
            stream.launch_host(witness, &bytemuck::pod_collect_to_vec(runs), 1)?;
        }
        Ok(())
    }

    /// The tasks and counters must outlive the work.
    pub unsafe fn flow(&self, stream: &Stream, flow: Flow) -> Result<()> {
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
        let Some(face) = Faces(block.receives as u8).iter().next() else { return Ok(()) };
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
    pub unsafe fn survey(&self, stream: &Stream, runs: &[Run], reference: Region) -> Result<()> {
        self.launcher.launch(stream, Task::Survey(reference), runs).map(drop)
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
