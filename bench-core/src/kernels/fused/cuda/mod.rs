//! Compiling and launching the fused CUDA kernels.

mod parameters;

use std::sync::Arc;

use device_buffer::{CudaKernel, Stream};
use parameters::{DataflowLaunch, Launch, Tables};

use super::{DataflowBatch, FusedSpec, Layout};
use crate::kernels::common::cuda::{
    Batch, CudaUntimed, Divisor, GET_WORDS, MAX_GRID_Y, PeTables, WARPS, reference_source, shared_source,
    untimed_source,
};
use crate::kernels::{
    DataflowLauncher, KernelSpec, Launcher, Modules, Program, SlotRange, Storage, Task, TimedKernels,
    UpdatePart,
};
use crate::{Failure, Result};

#[derive(Clone)]
struct CudaKernels {
    layout: Layout,
    pack: CudaKernel,
    update: CudaKernel,
    stage: CudaKernel,
    get: CudaKernel,
    /// These are compiled only for the runs that launch them.
    interior: Option<CudaKernel>,
    rim: Option<CudaKernel>,
    again: Option<CudaKernel>,
    dataflow: Option<CudaKernel>,
    /// As many thread blocks of `dataflow` as run at once.
    resident_blocks: u32,
}

pub(crate) fn compile(spec: &KernelSpec, fused: &FusedSpec, modules: &Modules) -> Result<Program> {
    let (layout, dimensions) = (fused.layout, spec.rule.dimensions);
    let has_dataflow = spec.dataflow_phases.is_some();
    // The most thread blocks for each multiprocessor that leave the kernels enough registers.
    let (update_blocks, dataflow_blocks) = match (dimensions, layout.sealed) {
        (2, false) => (4, 4),
        (2, true) => (4, 3),
        _ => (3, 2),
    };
    let source = [
        &format!("#define DIMENSIONS {dimensions}")[..],
        &format!("#define SEALED {}", layout.sealed),
        &format!("#define LISTED {}", spec.lists_addresses),
        &format!("#define SPLITS_UPDATES {}", u8::from(spec.splits_updates)),
        &format!("#define REPEATS_UPDATES {}", u8::from(spec.repeats_updates)),
        &format!("#define PHASES {}", spec.dataflow_phases.unwrap_or(1)),
        &format!("#define UPDATE_BLOCKS {update_blocks}"),
        &format!("#define DATAFLOW_BLOCKS {dataflow_blocks}"),
        &shared_source(spec, Some(fused.stencil.cuda()), spec.load_stride > 0),
        &parameters::constants(),
        include_str!("tables.cu"),
        &parameters::assertions(),
        include_str!("update.cu"),
        include_str!("parts.cu"),
        include_str!("messages.cu"),
        &untimed_source(),
        &reference_source(&spec.rule),
        if has_dataflow { include_str!("dataflow.cu") } else { "" },
    ];
    let module = modules.compile("stencil.cu", source.join("\n"))?;
    let optional = |name, is_compiled: bool| is_compiled.then(|| module.kernel(name)).transpose();
    let timed = Box::new(CudaKernels {
        layout,
        resident_blocks: dataflow_blocks * modules.device.info()?.multiprocessors as u32,
        pack: module.kernel("pack")?,
        update: module.kernel("update")?,
        stage: module.kernel("stage")?,
        get: module.kernel("get")?,
        interior: optional("update_interior", spec.splits_updates)?,
        rim: optional("update_rim", spec.splits_updates)?,
        again: optional("update_again", spec.repeats_updates)?,
        dataflow: optional("dataflow", has_dataflow)?,
    });
    Ok(Program { timed, untimed: CudaUntimed::load(spec, &modules.device, &module, Some(&module))? })
}

impl TimedKernels for CudaKernels {
    fn bind(&self, spec: &KernelSpec, storage: &Arc<Storage>) -> Box<dyn Launcher> {
        let (layout, slowest_axis) = (&self.layout, spec.rule.dimensions - 1);
        let mut pieces = layout.tiles;
        pieces[slowest_axis] = pieces[slowest_axis].div_ceil(WARPS);
        let message_words = layout.messages.map(|sizes| sizes.map(|size| size.words()));
        let longest_message = message_words[0].into_iter().max().unwrap_or(1);
        Box::new(CudaLauncher {
            kernels: self.clone(),
            tables: Tables {
                pe: PeTables::of(storage),
                load_stride: spec.load_stride,
                padding: 0,
                fields: storage.field_span(),
                face_offsets: spec.messages.face_offsets(),
                set_words: spec.messages.set_words(),
                pieces: Divisor::new(pieces.iter().product()),
                pieces_across: Divisor::new(pieces[0]),
                pieces_down: Divisor::new(pieces[1]),
                message_words,
            },
            faces: layout.faces.len(),
            face_pieces: (pieces.iter().product::<u32>()
                / pieces[..=slowest_axis].iter().min().unwrap_or(&1))
            .min(MAX_GRID_Y),
            message_parts: longest_message.div_ceil(GET_WORDS).min(MAX_GRID_Y),
            _storage: storage.clone(),
        })
    }
}

struct CudaLauncher {
    kernels: CudaKernels,
    tables: Tables,
    faces: u32,
    /// The most pieces along one face.
    face_pieces: u32,
    message_parts: u32,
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
        let (kernel, ([per_chare, parts, faces], threads)) = match task {
            Task::Pack => (&self.kernels.pack, by_tile),
            Task::Update(UpdatePart::Whole) => (&self.kernels.update, by_tile),
            Task::Update(UpdatePart::Interior) => (compiled(&self.kernels.interior)?, by_tile),
            Task::Update(UpdatePart::Rim) => (compiled(&self.kernels.rim)?, by_rim),
            Task::Update(UpdatePart::Cells) => (compiled(&self.kernels.again)?, by_tile),
            Task::Stage => (&self.kernels.stage, by_face),
            Task::Get => (&self.kernels.get, by_face),
        };
        let mut launches = 0;
        for Batch { ranges, chares } in Batch::split(ranges) {
            let launch = Launch(self.tables, ranges);
            // SAFETY: the parameter mirrors the kernel's. Freeing the storage waits for the GPU.
            unsafe { stream.launch_cuda(kernel, [chares * per_chare, parts, faces], threads, &launch)? };
            launches += 1;
        }
        Ok(launches)
    }

    fn dataflow(&self) -> Option<&dyn DataflowLauncher> {
        Some(self)
    }
}

impl DataflowLauncher for CudaLauncher {
    unsafe fn launch_dataflow(&self, stream: &Stream, batch: DataflowBatch) -> Result<u64> {
        let kernel = compiled(&self.kernels.dataflow)?;
        let grid = [self.kernels.resident_blocks, 1, 1];
        // SAFETY: the parameter mirrors the kernel's, and the caller vouches for the memory.
        unsafe { stream.launch_cuda(kernel, grid, [32, WARPS + 1, 1], &DataflowLaunch(self.tables, batch))? };
        Ok(1)
    }

    fn tickets(&self, tasks: u32) -> u32 {
        // Each block's last ticket tells it to stop.
        tasks * self.tables.pieces.value + self.kernels.resident_blocks
    }
}
