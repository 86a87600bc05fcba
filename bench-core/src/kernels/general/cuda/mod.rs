//! Compiling the general path's CUDA kernels, and the plain reference.
//!
//! There are two modules. The one that moves messages depends only on the precision. The one that applies
//! the rule is specialised for it, but not for the sizes of blocks or the number of groups of fields.

mod launcher;
mod parameters;
mod pass;
mod rule;
mod shapes;

use std::sync::Arc;

use device_buffer::{Buffer, CudaKernel, Stream};
use halo_pattern::volume;
use launcher::GeneralLauncher;
use parameters::ReferenceLaunch;
use pass::PassKernel;
pub(crate) use pass::is_one_pass;
use rule::Schedule;
pub(crate) use shapes::Shapes;

use super::GeneralSpec;
use crate::kernels::cuda::{MAX_GRID_Y, THREADS, shared_source};
use crate::kernels::layout::{InitialField, ReferenceBox};
use crate::kernels::{KernelSpec, Launcher, Modules, Program, Storage, upload};
use crate::rule::Form;
use crate::{Failure, Precision, Result};

/// The values that a thread of an untimed kernel takes, if the grid can be as large as that needs.
const VALUES_PER_THREAD: u64 = 16;

/// The thread blocks of an untimed kernel that share this many values.
fn thread_blocks_for(values: u64) -> u32 {
    values.div_ceil(VALUES_PER_THREAD * u64::from(THREADS)).clamp(1, 4096) as u32
}

#[derive(Clone)]
pub(crate) struct GeneralProgram(Arc<Compiled>);

struct Compiled {
    general: GeneralSpec,
    multiprocessors: u32,
    /// The GPU's copies of `GeneralLayout::shapes` and `GeneralLayout::exchanged`.
    shapes: Buffer,
    exchanged: Buffer,
    fill: CudaKernel,
    pack: CudaKernel,
    get: CudaKernel,
    unpack: CudaKernel,
    stage: CudaKernel,
    compare: CudaKernel,
    flip: CudaKernel,
    fill_reference: CudaKernel,
    /// `None` if the run only exchanges.
    rule: Option<RuleKernels>,
}

struct RuleKernels {
    shape: PassKernel,
    pass: CudaKernel,
    reference: CudaKernel,
}

/// What comes ahead of the kernels in both modules. `shared` is from [`shared_source`].
fn preamble(shared: String, precision: Precision) -> String {
    let real = if precision == Precision::F32 { "float" } else { "double" };
    let real = format!("using real = {real};");
    [&shared, &real, &parameters::constants(), include_str!("tables.cu"), &parameters::assertions()]
        .join("\n")
}

impl RuleKernels {
    fn compile(spec: &KernelSpec, general: &GeneralSpec, modules: &Modules) -> Result<Self> {
        let rule = &general.rule;
        let shape =
            PassKernel::new(rule, general.levels.most, general.layout.value_bytes, &general.pass_shape);
        let stencil = spec.stencil.as_deref().filter(|_| rule.form == Form::Stencil);
        let source = [
            &preamble(shared_source(stencil, spec.load_stride > 0), general.precision),
            &format!("#define DIMENSIONS {}", rule.dimensions),
            &format!("constexpr int COUPLED_FIELDS = {};", rule.coupled_fields()),
            &Schedule::plain(rule).function("rule"),
            include_str!("reference.cu"),
            &shape.source,
        ];
        let module = modules.compile("rule.cu", source.join("\n"))?;
        Ok(Self { pass: module.kernel(shape.name)?, reference: module.kernel("reference")?, shape })
    }
}

impl GeneralProgram {
    pub fn compile(spec: &KernelSpec, general: &GeneralSpec, modules: &Modules) -> Result<Self> {
        let device = &modules.device;
        let rule =
            (!general.exchange_only).then(|| RuleKernels::compile(spec, general, modules)).transpose()?;
        let source = [
            &preamble(shared_source(None, false), general.precision),
            include_str!("messages.cu"),
            include_str!("exchange.cu"),
            include_str!("verify.cu"),
        ];
        let module = modules.compile("exchange.cu", source.join("\n"))?;
        Ok(Self(Arc::new(Compiled {
            general: general.clone(),
            multiprocessors: device.info()?.multiprocessors as u32,
            shapes: upload(device, bytemuck::bytes_of(&general.layout.shapes))?,
            exchanged: upload(device, bytemuck::cast_slice(&general.layout.exchanged))?,
            fill: module.kernel("fill")?,
            pack: module.kernel("pack")?,
            get: module.kernel("get")?,
            unpack: module.kernel("unpack")?,
            stage: module.kernel("stage")?,
            compare: module.kernel("compare")?,
            flip: module.kernel("flip")?,
            fill_reference: module.kernel("fill_reference")?,
            rule,
        })))
    }
}

impl Program for GeneralProgram {
    fn bind(&self, spec: &KernelSpec, storage: &Arc<Storage>) -> Box<dyn Launcher> {
        Box::new(GeneralLauncher::new(self.0.clone(), spec, storage))
    }

    unsafe fn reference(
        &self,
        stream: &Stream,
        start: InitialField,
        from: Option<u64>,
        to: ReferenceBox,
    ) -> Result<()> {
        let Compiled { general, rule, fill_reference, .. } = &*self.0;
        let (kernel, grid) = match (from, rule) {
            (None, _) => (fill_reference, [thread_blocks_for(volume(to.size)), general.layout.fields, 1]),
            (Some(_), Some(rule)) => {
                let [rows, planes] = [to.size[1], to.size[2].saturating_mul(general.groups())];
                (
                    &rule.reference,
                    [to.size[0].div_ceil(THREADS), rows.min(MAX_GRID_Y), planes.min(MAX_GRID_Y)],
                )
            }
            (Some(_), None) => return Err(Failure::internal("a run that only exchanges has no rule")),
        };
        let launch = ReferenceLaunch { start, to, from: from.unwrap_or(0), groups: general.groups().into() };
        // SAFETY: the parameter mirrors the kernel's, and the caller vouches for the memory.
        Ok(unsafe { stream.launch_cuda(kernel, grid, [THREADS, 1, 1], &launch) }?)
    }
}
