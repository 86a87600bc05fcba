//! Compiled kernels.

use std::ffi::CString;
use std::sync::Arc;

use cudarc::driver::sys;

use super::{Context, driver};
use crate::{Error, Result};

/// Kernels loaded on one GPU; see [`Device::compile`](crate::Device::compile).
#[derive(Clone)]
pub struct CudaModule(Arc<Loaded>);

/// One kernel of a module, which it keeps loaded.
#[derive(Clone)]
pub struct CudaKernel {
    _module: CudaModule,
    function: usize,
}

struct Loaded {
    context: Arc<Context>,
    module: usize,
}

impl CudaModule {
    pub(crate) fn compile(context: &Arc<Context>, name: &str, source: &str) -> Result<Self> {
        let compiler = context.device.compiler()?;
        let image = compiler.compile(name, source)?;
        context.bind()?;
        let mut module = std::ptr::null_mut();
        // SAFETY: the image is NVRTC's, for this GPU.
        unsafe { driver!(cuModuleLoadData(&mut module, image.as_ptr().cast())) }.map_err(|error| {
            Error::Unavailable(format!(
                "{error}, on code from {compiler}; set CUDA_HOME to a toolkit of the driver's version"
            ))
        })?;
        Ok(Self(Arc::new(Loaded { context: context.clone(), module: module as usize })))
    }

    /// The `extern "C"` kernel of this name.
    pub fn kernel(&self, name: &str) -> Result<CudaKernel> {
        let name = CString::new(name).map_err(|_| Error::Misuse("a kernel's name holds a NUL".into()))?;
        self.0.context.bind()?;
        let mut function = std::ptr::null_mut();
        // SAFETY: the module is loaded, and the name is a C string.
        unsafe {
            driver!(cuModuleGetFunction(&mut function, self.0.module as sys::CUmodule, name.as_ptr()))?
        };
        Ok(CudaKernel { _module: self.clone(), function: function as usize })
    }
}

impl CudaKernel {
    pub(super) fn raw(&self) -> sys::CUfunction {
        self.function as sys::CUfunction
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: this owns the module.
        let _ = self
            .context
            .set_current()
            .and_then(|()| unsafe { driver!(cuModuleUnload(self.module as sys::CUmodule)) });
    }
}
