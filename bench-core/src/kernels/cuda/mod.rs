//! Compiling and launching the CUDA kernels.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use device_buffer::{CudaKernel, Device, Stream, Transfer};

use super::layout::{Flow, Region, Run, Start, field_words};
use super::storage::Storage;
use super::{Launcher, Program, Task};
use crate::options::EngineKind;
use crate::plan::Plan;
use crate::{Failure, Result};

// These agree with the `.cu` files.
const RUNS: usize = 32;
const WARPS: u32 = 4;
const THREADS: u32 = 256;
/// What a warp of `get` copies at once.
const GET_WORDS: u32 = 256;
const MAX_GRID_Y: u32 = 65_535;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Tables {
    blocks: u64,
    tally: u64,
    last_bad: u64,
    findings: u64,
    fields: [u64; 2],
    face_offsets: [u32; 6],
    set_words: u32,
    pieces: Divisor,
    pieces_across: Divisor,
    pieces_down: Divisor,
}

/// Granlund and Montgomery's division by an invariant integer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Divisor {
    value: u32,
    multiplier: u32,
    shift: u32,
}

impl Divisor {
    fn new(value: u32) -> Self {
        let (wide, shift) = (u64::from(value), u64::from(value).next_power_of_two().ilog2());
        Self { value, multiplier: ((((1 << shift) - wide) << 32) / wide + 1) as u32, shift }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Launch(Tables, Start, Region, [Run; RUNS]);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct FlowLaunch(Tables, Flow);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ReferenceLaunch(Start, Region, u64);

#[derive(Clone)]
pub(super) struct CudaProgram {
    fill: CudaKernel,
    pack: CudaKernel,
    update: CudaKernel,
    stage: CudaKernel,
    get: CudaKernel,
    survey: CudaKernel,
    reference: CudaKernel,
    flip: CudaKernel,
    dataflow: Option<CudaKernel>,
    /// As many thread blocks of `dataflow` as run at once.
    resident_blocks: u32,
}

impl CudaProgram {
    pub fn compile(plan: &Plan, device: &Device) -> Result<Self> {
        let flows = plan.engine == EngineKind::Dataflow;
        // The most thread blocks for each multiprocessor that leave the kernels enough registers.
        let (update_blocks, dataflow_blocks) = match (plan.grid.dimensions, plan.layout.sealed) {
            (2, false) => (4, 4),
            (2, true) => (4, 3),
            _ => (3, 2),
        };
        let source = [
            &format!("#define DIMENSIONS {}", plan.grid.dimensions)[..],
            &format!("#define SEALED {}", plan.layout.sealed),
            &format!("#define STENCIL ({})", plan.stencil.cuda().replace('\n', " ")),
            &format!("#define PHASES {}", plan.dataflow_phases()),
            &format!("#define UPDATE_BLOCKS {update_blocks}"),
            &format!("#define DATAFLOW_BLOCKS {dataflow_blocks}"),
            include_str!("tables.cu"),
            include_str!("update.cu"),
            include_str!("messages.cu"),
            include_str!("verify.cu"),
            if flows { include_str!("dataflow.cu") } else { "" },
        ];
        let module = device.compile("stencil.cu", &source.join("\n"))?;
        Ok(Self {
            resident_blocks: dataflow_blocks * device.info()?.multiprocessors as u32,
            fill: module.kernel("fill")?,
            pack: module.kernel("pack")?,
            update: module.kernel("update")?,
            stage: module.kernel("stage")?,
            get: module.kernel("get")?,
            survey: module.kernel("survey")?,
            reference: module.kernel("reference")?,
            flip: module.kernel("flip")?,
            dataflow: flows.then(|| module.kernel("dataflow")).transpose()?,
        })
    }
}

impl Program for CudaProgram {
    fn bind(&self, plan: &Plan, storage: &Arc<Storage>) -> Box<dyn Launcher> {
        let (layout, grid) = (storage.layout, plan.grid);
        let mut pieces = layout.tiles;
        pieces[grid.dimensions - 1] = pieces[grid.dimensions - 1].div_ceil(WARPS);
        let longest_message =
            grid.faces().iter().map(|face| layout.message_words(grid.block, face)).max().unwrap_or(1);
        Box::new(CudaLauncher {
            program: self.clone(),
            tables: Tables {
                blocks: storage.table.address(),
                tally: storage.tally.address(),
                last_bad: storage.last_bad(),
                findings: storage.findings.address(),
                fields: [storage.fields.address(), storage.fields.address() + storage.fields.len() as u64],
                face_offsets: layout.face_offsets,
                set_words: layout.set_words,
                pieces: Divisor::new(pieces.iter().product()),
                pieces_across: Divisor::new(pieces[0]),
                pieces_down: Divisor::new(pieces[1]),
            },
            start: plan.start(),
            faces: grid.faces().count() as u32,
            message_parts: longest_message.div_ceil(GET_WORDS).min(MAX_GRID_Y),
            field_parts: field_words(grid.block).div_ceil(16 * u64::from(THREADS)).min(4096) as u32,
            _storage: storage.clone(),
        })
    }

    unsafe fn reference(&self, stream: &Stream, start: Start, from: Option<u64>, to: Region) -> Result<()> {
        let grid = [to.size[0].div_ceil(THREADS), to.size[1].min(MAX_GRID_Y), to.size[2].min(MAX_GRID_Y)];
        // SAFETY: the parameter mirrors the kernel's, and the caller vouches for the memory.
        Ok(unsafe {
            stream.launch_cuda(
                &self.reference,
                grid,
                [THREADS, 1, 1],
                &ReferenceLaunch(start, to, from.unwrap_or(0)),
            )
        }?)
    }
}

struct CudaLauncher {
    program: CudaProgram,
    tables: Tables,
    start: Start,
    faces: u32,
    message_parts: u32,
    field_parts: u32,
    _storage: Arc<Storage>,
}

impl Launcher for CudaLauncher {
    fn launch(&self, stream: &Stream, task: Task, runs: &[Run]) -> Result<u64> {
        let by_tile = (self.tables.pieces.value, 1, [32, WARPS, 1]);
        let by_face = (1, self.message_parts, [32, self.faces, 1]);
        let by_cell = (1, self.field_parts, [THREADS, 1, 1]);
        let (kernel, (per_chare, parts, threads)) = match task {
            Task::Fill => (&self.program.fill, by_cell),
            Task::Pack => (&self.program.pack, by_tile),
            Task::Update => (&self.program.update, by_tile),
            Task::Stage => (&self.program.stage, by_face),
            Task::Get => (&self.program.get, by_face),
            Task::Survey(_) => (&self.program.survey, by_cell),
        };
        let region = if let Task::Survey(region) = task { region } else { Region::default() };
        let mut launches = 0;
        for batch in runs.chunks(RUNS) {
            let mut launch = Launch(self.tables, self.start, region, [Run::default(); RUNS]);
            launch.3[..batch.len()].copy_from_slice(batch);
            let chares: u32 = batch.iter().map(|run| run.count).sum();
            if chares > 0 {
                // SAFETY: the parameter mirrors the kernel's. Freeing the storage waits for the GPU.
                unsafe { stream.launch_cuda(kernel, [chares * per_chare, parts, 1], threads, &launch)? };
                launches += 1;
            }
        }
        Ok(launches)
    }

    unsafe fn flow(&self, stream: &Stream, flow: Flow) -> Result<u64> {
        let kernel =
            self.program.dataflow.as_ref().ok_or_else(|| Failure::internal("dataflow was not compiled"))?;
        let grid = [self.program.resident_blocks, 1, 1];
        // SAFETY: the parameter mirrors the kernel's, and the caller vouches for the memory.
        unsafe { stream.launch_cuda(kernel, grid, [32, WARPS + 1, 1], &FlowLaunch(self.tables, flow))? };
        Ok(1)
    }

    fn tickets(&self, tasks: u32) -> u32 {
        // Each block's last ticket tells it to stop.
        tasks * self.tables.pieces.value + self.program.resident_blocks
    }

    unsafe fn flip(&self, stream: &Stream, address: u64) -> Result<u64> {
        // SAFETY: the kernel takes one address, which the caller vouches for.
        unsafe { stream.launch_cuda(&self.program.flip, [1; 3], [1; 3], &address)? };
        Ok(1)
    }

    unsafe fn copy(&self, stream: &Stream, transfer: Transfer) -> Result<()> {
        // SAFETY: the caller's promise.
        Ok(unsafe { stream.copy(&[transfer]) }?)
    }
}
