//! Launching the kernels of `untimed.cu` and `reference.cu`.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use device_buffer::{Buffer, CudaKernel, CudaModule, Device, Stream, Transfer};
use halo_pattern::{Shape, volume};

use super::parameters::THREADS;
use super::{Batch, MAX_GRID_Y, PeTables, RANGES, size_assertions};
use crate::kernels::common::arrays::ArraySteps;
use crate::kernels::{InitialField, KernelSpec, ReferenceBox, SlotRange, Storage, UntimedKernels, upload};
use crate::rule::TracedRule;
use crate::{Failure, Result};

/// The values that a thread takes, if the grid can be as large as that needs.
const VALUES_PER_THREAD: u64 = 16;

/// The thread blocks that share this many values.
fn thread_blocks_for(values: u64) -> u32 {
    values.div_ceil(VALUES_PER_THREAD * u64::from(THREADS)).clamp(1, 4096) as u32
}

/// The kernels that do not depend on the rule.
pub(crate) fn untimed_source() -> String {
    include_str!("untimed.cu").to_owned() + &size_assertions!(ArraySteps, UntimedLaunch, StartLaunch)
}

/// The update of the reference. Ahead of it must come `DIMENSIONS`, and the function `stencil` or `rule`.
pub(crate) fn reference_source(rule: &TracedRule) -> String {
    format!("constexpr int COUPLED_FIELDS = {};\n", rule.coupled_fields())
        + include_str!("reference.cu")
        + &size_assertions!(ReferenceLaunch)
}

/// The CUDA sources say what the members of these are.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct UntimedLaunch {
    tables: PeTables,
    start: InitialField,
    region: ReferenceBox,
    shapes: [ArraySteps; Shape::COUNT],
    footprint: u64,
    fields: u32,
    coupled_fields: u32,
    ranges: [SlotRange; RANGES],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StartLaunch {
    start: InitialField,
    to: ReferenceBox,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ReferenceLaunch {
    to: ReferenceBox,
    from: u64,
    groups: u64,
}

pub(crate) struct CudaUntimed {
    fill: CudaKernel,
    compare: CudaKernel,
    flip: CudaKernel,
    fill_reference: CudaKernel,
    /// `None` if the run only exchanges.
    reference: Option<CudaKernel>,
    /// With no tables, region or ranges.
    launch: UntimedLaunch,
    /// The arrays in each of `Block.field`, and the groups of coupled fields.
    arrays: u32,
    groups: u32,
    _footprint: Option<Buffer>,
}

impl CudaUntimed {
    /// The modules are those with [`untimed_source`] and with [`reference_source`].
    pub fn load(
        spec: &KernelSpec,
        device: &Device,
        untimed: &CudaModule,
        reference: Option<&CudaModule>,
    ) -> Result<Arc<dyn UntimedKernels>> {
        let arrays = &spec.arrays;
        let layers = arrays.exchange_only.as_ref().map(|footprint| bytemuck::cast_slice(&footprint.layers));
        let footprint = layers.map(|layers| upload(device, layers)).transpose()?;
        Ok(Arc::new(Self {
            fill: untimed.kernel("fill")?,
            compare: untimed.kernel("compare")?,
            flip: untimed.kernel("flip")?,
            fill_reference: untimed.kernel("fill_reference")?,
            reference: reference.map(|module| module.kernel("reference")).transpose()?,
            launch: UntimedLaunch {
                start: spec.initial,
                shapes: arrays.shapes,
                footprint: footprint.as_ref().map_or(0, Buffer::address),
                fields: arrays.fields,
                coupled_fields: spec.rule.coupled_fields(),
                ..Zeroable::zeroed()
            },
            arrays: arrays.count(),
            groups: arrays.fields / spec.rule.coupled_fields(),
            _footprint: footprint,
        }))
    }

    /// Launches `fill` or `compare` on this many arrays of each chare.
    fn on_chares(
        &self,
        stream: &Stream,
        kernel: &CudaKernel,
        arrays: u32,
        launch: UntimedLaunch,
        ranges: &[SlotRange],
    ) -> Result<()> {
        let parts = thread_blocks_for(launch.shapes[0].stride);
        for Batch { ranges, chares } in Batch::split(ranges) {
            let launch = UntimedLaunch { ranges, ..launch };
            // SAFETY: the parameter mirrors the kernel's. Freeing the storage waits for the GPU.
            unsafe { stream.launch_cuda(kernel, [chares, parts, arrays], [THREADS, 1, 1], &launch)? };
        }
        Ok(())
    }
}

impl UntimedKernels for CudaUntimed {
    fn fill(&self, stream: &Stream, storage: &Arc<Storage>) -> Result<()> {
        let launch = UntimedLaunch { tables: PeTables::of(storage), ..self.launch };
        self.on_chares(stream, &self.fill, self.arrays, launch, &[SlotRange::all(storage.blocks.len(), 0)])
    }

    unsafe fn compare(
        &self,
        stream: &Stream,
        storage: &Arc<Storage>,
        ranges: &[SlotRange],
        region: ReferenceBox,
    ) -> Result<()> {
        let launch = UntimedLaunch { tables: PeTables::of(storage), region, ..self.launch };
        self.on_chares(stream, &self.compare, launch.fields, launch, ranges)
    }

    unsafe fn reference(&self, stream: &Stream, from: Option<u64>, to: ReferenceBox) -> Result<()> {
        let (UntimedLaunch { start, fields, .. }, threads) = (self.launch, [THREADS, 1, 1]);
        // SAFETY: each parameter mirrors its kernel's, and the caller vouches for the memory.
        Ok(unsafe {
            match (from, &self.reference) {
                (None, _) => {
                    let grid = [thread_blocks_for(volume(to.size)), fields, 1];
                    stream.launch_cuda(&self.fill_reference, grid, threads, &StartLaunch { start, to })
                }
                (Some(from), Some(kernel)) => {
                    let grid = [
                        to.size[0].div_ceil(THREADS),
                        to.size[1].min(MAX_GRID_Y),
                        to.size[2].min(MAX_GRID_Y),
                    ];
                    stream.launch_cuda(
                        kernel,
                        grid,
                        threads,
                        &ReferenceLaunch { to, from, groups: self.groups.into() },
                    )
                }
                (Some(_), None) => return Err(Failure::internal("a run that only exchanges has no rule")),
            }
        }?)
    }

    unsafe fn flip(&self, stream: &Stream, address: u64) -> Result<()> {
        // SAFETY: the kernel takes one address, which the caller vouches for.
        Ok(unsafe { stream.launch_cuda(&self.flip, [1; 3], [1; 3], &address) }?)
    }

    unsafe fn copy(&self, stream: &Stream, transfer: Transfer) -> Result<()> {
        // SAFETY: the caller's promise.
        Ok(unsafe { stream.copy(&[transfer]) }?)
    }
}
