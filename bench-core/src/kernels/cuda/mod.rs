//! Compiling and launching the fused CUDA kernels, and what the general ones share with them.

mod parameters;

use std::sync::Arc;

use device_buffer::{CudaKernel, Stream, Transfer};
pub(super) use parameters::{Batch, Divisor, PeTables, RANGES, THREADS, WARPS, size_assertions};
use parameters::{DataflowLaunch, GET_WORDS, Launch, ReferenceLaunch, Tables};

use super::layout::{DataflowBatch, InitialField, ReferenceBox, SlotRange, field_words};
use super::storage::Storage;
use super::{AnyStencil, KernelSpec, Launcher, Modules, Part, Program, Task};
use crate::{Failure, Result};

pub(super) const MAX_GRID_Y: u32 = 65_535;

/// What every module begins with. Given a stencil, it defines the function `stencil`.
pub(super) fn shared_source(stencil: Option<&dyn AnyStencil>, measures_load: bool) -> String {
    let define =
        |stencil: &dyn AnyStencil| format!("#define STENCIL ({})", stencil.cuda().replace('\n', " "));
    [
        &stencil.map_or_else(String::new, define),
        &format!("#define MEASURES_LOAD {measures_load}"),
        &parameters::constants(),
        include_str!("shared.cu"),
        &parameters::shared_assertions(),
    ]
    .join("\n")
}

#[derive(Clone)]
pub(super) struct CudaProgram {
    fill: CudaKernel,
    pack: CudaKernel,
    update: CudaKernel,
    stage: CudaKernel,
    get: CudaKernel,
    compare: CudaKernel,
    reference: CudaKernel,
    flip: CudaKernel,
    /// These are compiled only for the runs that launch them.
    interior: Option<CudaKernel>,
    rim: Option<CudaKernel>,
    again: Option<CudaKernel>,
    dataflow: Option<CudaKernel>,
    /// As many thread blocks of `dataflow` as run at once.
    resident_blocks: u32,
}

impl CudaProgram {
    pub fn compile(spec: &KernelSpec, stencil: &dyn AnyStencil, modules: &Modules) -> Result<Self> {
        let flows = spec.dataflow_phases.is_some();
        // The most thread blocks for each multiprocessor that leave the kernels enough registers.
        let (update_blocks, dataflow_blocks) = match (stencil.dimensions(), spec.layout.sealed) {
            (2, false) => (4, 4),
            (2, true) => (4, 3),
            _ => (3, 2),
        };
        let source = [
            &format!("#define DIMENSIONS {}", stencil.dimensions())[..],
            &format!("#define SEALED {}", spec.layout.sealed),
            &format!("#define LISTED {}", spec.lists_addresses),
            &format!("#define SPLITS_UPDATES {}", u8::from(spec.splits_updates)),
            &format!("#define REPEATS_UPDATES {}", u8::from(spec.repeats_updates)),
            &format!("#define PHASES {}", spec.dataflow_phases.unwrap_or(1)),
            &format!("#define UPDATE_BLOCKS {update_blocks}"),
            &format!("#define DATAFLOW_BLOCKS {dataflow_blocks}"),
            &shared_source(Some(stencil), spec.load_stride > 0),
            include_str!("tables.cu"),
            &parameters::fused_assertions(),
            include_str!("update.cu"),
            include_str!("parts.cu"),
            include_str!("messages.cu"),
            include_str!("verify.cu"),
            if flows { include_str!("dataflow.cu") } else { "" },
        ];
        let module = modules.compile("stencil.cu", source.join("\n"))?;
        let optional = |name, is_compiled: bool| is_compiled.then(|| module.kernel(name)).transpose();
        Ok(Self {
            resident_blocks: dataflow_blocks * modules.device.info()?.multiprocessors as u32,
            fill: module.kernel("fill")?,
            pack: module.kernel("pack")?,
            update: module.kernel("update")?,
            stage: module.kernel("stage")?,
            get: module.kernel("get")?,
            compare: module.kernel("compare")?,
            reference: module.kernel("reference")?,
            flip: module.kernel("flip")?,
            interior: optional("update_interior", spec.splits_updates)?,
            rim: optional("update_rim", spec.splits_updates)?,
            again: optional("update_again", spec.repeats_updates)?,
            dataflow: optional("dataflow", flows)?,
        })
    }
}

impl Program for CudaProgram {
    fn bind(&self, spec: &KernelSpec, storage: &Arc<Storage>) -> Box<dyn Launcher> {
        let (layout, slowest_axis) = (storage.layout, storage.layout.faces.len() as usize / 2 - 1);
        let mut pieces = layout.tiles;
        pieces[slowest_axis] = pieces[slowest_axis].div_ceil(WARPS);
        let message_words = layout.messages.map(|sizes| sizes.map(|size| size.words()));
        let longest_message = message_words[0].into_iter().max().unwrap_or(1);
        Box::new(CudaLauncher {
            program: self.clone(),
            tables: Tables {
                pe: PeTables::of(storage),
                load_stride: spec.load_stride,
                padding: 0,

                fields: storage.field_span(),
                face_offsets: layout.face_offsets,
                set_words: layout.set_words,
                pieces: Divisor::new(pieces.iter().product()),
                pieces_across: Divisor::new(pieces[0]),
                pieces_down: Divisor::new(pieces[1]),
                message_words,
            },
            start: spec.initial,
            faces: layout.faces.len(),
            face_pieces: (pieces.iter().product::<u32>()
                / pieces[..=slowest_axis].iter().min().unwrap_or(&1))
            .min(MAX_GRID_Y),
            message_parts: longest_message.div_ceil(GET_WORDS).min(MAX_GRID_Y),
            field_parts: field_words(spec.grid.block()).div_ceil(16 * u64::from(THREADS)).min(4096) as u32,
            _storage: storage.clone(),
        })
    }

    unsafe fn reference(
        &self,
        stream: &Stream,
        start: InitialField,
        from: Option<u64>,
        to: ReferenceBox,
    ) -> Result<()> {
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
    start: InitialField,
    faces: u32,
    /// The most pieces along one face.
    face_pieces: u32,
    message_parts: u32,
    field_parts: u32,
    _storage: Arc<Storage>,
}

fn compiled(kernel: &Option<CudaKernel>) -> Result<&CudaKernel> {
    kernel.as_ref().ok_or_else(|| Failure::internal("a kernel was launched that was not compiled"))
}

impl Launcher for CudaLauncher {
    fn launch(&self, stream: &Stream, task: Task, ranges: &[SlotRange]) -> Result<u64> {
        let by_tile = ([self.tables.pieces.value, 1, 1], [32, WARPS, 1]);
        let by_rim = ([1, self.face_pieces, self.faces], [32, WARPS, 1]);
        let by_face = ([1, self.message_parts, 1], [32, self.faces, 1]);
        let by_cell = ([1, self.field_parts, 1], [THREADS, 1, 1]);
        let (kernel, ([per_chare, parts, faces], threads)) = match task {
            Task::Fill => (&self.program.fill, by_cell),
            Task::Pack => (&self.program.pack, by_tile),
            Task::Update(Part::Whole) => (&self.program.update, by_tile),
            Task::Update(Part::Interior) => (compiled(&self.program.interior)?, by_tile),
            Task::Update(Part::Rim) => (compiled(&self.program.rim)?, by_rim),
            Task::Update(Part::Cells) => (compiled(&self.program.again)?, by_tile),
            Task::Stage => (&self.program.stage, by_face),
            Task::Get => (&self.program.get, by_face),
            Task::Compare(_) => (&self.program.compare, by_cell),
        };
        let region = if let Task::Compare(region) = task { region } else { ReferenceBox::default() };
        let mut launches = 0;
        for Batch { ranges, chares } in Batch::split(ranges) {
            let launch = Launch(self.tables, self.start, region, ranges);
            // SAFETY: the parameter mirrors the kernel's. Freeing the storage waits for the GPU.
            unsafe { stream.launch_cuda(kernel, [chares * per_chare, parts, faces], threads, &launch)? };
            launches += 1;
        }
        Ok(launches)
    }

    unsafe fn flow(&self, stream: &Stream, flow: DataflowBatch) -> Result<u64> {
        let kernel = compiled(&self.program.dataflow)?;
        let grid = [self.program.resident_blocks, 1, 1];
        // SAFETY: the parameter mirrors the kernel's, and the caller vouches for the memory.
        unsafe { stream.launch_cuda(kernel, grid, [32, WARPS + 1, 1], &DataflowLaunch(self.tables, flow))? };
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
