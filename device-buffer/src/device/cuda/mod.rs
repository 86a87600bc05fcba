//! The CUDA device, through the driver API. The driver and NVRTC are loaded at run time.

mod memory;
mod module;
mod nvrtc;
mod queue;

use std::ffi::CStr;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
pub(crate) use memory::{Imported, IpcHandle, Memory};
pub use module::{CudaKernel, CudaModule};
use parking_lot::Mutex;
pub(crate) use queue::Queue;

use super::DeviceInfo;
use crate::{Error, Result};

/// Calls a driver function; a failure becomes an error that names it.
macro_rules! driver {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::device::cuda::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    };
}
use driver;

fn check(function: &str, status: CUresult) -> Result<()> {
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        _ => Err(Error::Device(format!("{function} failed with {}", error_name(status)))),
    }
}

fn error_name(status: CUresult) -> String {
    let mut name = std::ptr::null();
    // SAFETY: the driver is loaded, since it returned `status`; it stores a static string or nothing.
    unsafe {
        match sys::cuGetErrorName(status, &mut name) {
            CUresult::CUDA_SUCCESS => CStr::from_ptr(name).to_string_lossy().into_owned(),
            _ => format!("CUDA error {}", status as u32),
        }
    }
}

pub(crate) fn count() -> Result<usize> {
    // SAFETY: loading the driver has no preconditions, and the pointers are to locals.
    unsafe {
        if !sys::is_culib_present() {
            return Err(Error::Unavailable(
                "no CUDA driver: libcuda.so.1 was not found; install NVIDIA's driver or add its folder to \
                 LD_LIBRARY_PATH"
                    .into(),
            ));
        }
        let mut count = 0;
        let found = driver!(cuInit(0)).and_then(|()| driver!(cuDeviceGetCount(&mut count)));
        if found.is_err() || count == 0 {
            let cause = found.map_or_else(|error| error.to_string(), |()| "none is visible".into());
            return Err(Error::Unavailable(format!(
                "no usable GPU: {cause}; check nvidia-smi and CUDA_VISIBLE_DEVICES"
            )));
        }
        nvrtc::load()?;
        Ok(count as usize)
    }
}

/// A hold on a GPU's primary context.
pub(crate) struct Context {
    device: sys::CUdevice,
    raw: sys::CUcontext,
}

// SAFETY: the driver lets any thread use a context.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// Makes this the calling thread's context, which every driver call needs.
    pub(super) fn bind(&self) -> Result<()> {
        // SAFETY: the context is retained.
        unsafe { driver!(cuCtxSetCurrent(self.raw)) }
    }

    fn attribute(&self, attribute: Attribute) -> Result<i32> {
        let mut value = 0;
        // SAFETY: the pointer is to a local.
        unsafe { driver!(cuDeviceGetAttribute(&mut value, attribute, self.device))? };
        Ok(value)
    }

    /// An attribute newer than the bindings; 0 where the driver does not know it.
    fn newer_attribute(&self, number: u32) -> i32 {
        type Query = unsafe extern "C" fn(*mut i32, u32, sys::CUdevice) -> u32;
        let mut value = 0;
        // SAFETY: this is the function's C signature, and the pointer is to a local.
        unsafe {
            if let Ok(query) = sys::culib().get::<Query>(b"cuDeviceGetAttribute") {
                query(&mut value, number, self.device);
            }
        }
        value
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: `Gpu::open` retained it.
        let _ = unsafe { driver!(cuDevicePrimaryCtxRelease_v2(self.device)) };
    }
}

pub(crate) struct Gpu {
    ordinal: usize,
    context: Arc<Context>,
    gather: CudaKernel,
    /// The other GPUs that were tried, and whether kernels here can read their memory.
    peers: Mutex<Vec<(usize, bool)>>,
}

impl Gpu {
    pub fn open(ordinal: usize) -> Result<Self> {
        let count = count()?;
        if ordinal >= count {
            return Err(Error::Unavailable(format!("there is no GPU {ordinal}: {count} are visible")));
        }
        let context = Arc::new(retain(ordinal)?);
        let gather =
            CudaModule::compile(&context, "gather.cu", include_str!("gather.cu"))?.kernel("gather")?;
        Ok(Self { ordinal, context, gather, peers: Mutex::default() })
    }

    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub fn info(&self) -> Result<DeviceInfo> {
        const MPS_ENABLED: u32 = 133;
        let (mut name, mut pci_bus_id, mut version) = ([0u8; 256], [0u8; 32], 0);
        let mut uuid = sys::CUuuid { bytes: [0; 16] };
        // SAFETY: the pointers are to locals of the sizes given.
        unsafe {
            driver!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.context.device))?;
            driver!(cuDeviceGetPCIBusId(pci_bus_id.as_mut_ptr().cast(), 31, self.context.device))?;
            driver!(cuDeviceGetUuid_v2(&mut uuid, self.context.device))?;
            driver!(cuDriverGetVersion(&mut version))?;
        }
        let module = std::fs::read_to_string("/sys/module/nvidia/version").unwrap_or_default();
        let text = |bytes| CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy();
        Ok(DeviceInfo {
            name: text(&name).into_owned(),
            simulated: text(&name) == "cuda-sim",
            pci_bus_id: Some(text(&pci_bus_id).to_lowercase()),
            compiler: Some(nvrtc::load()?.describe()?),
            driver: format!("CUDA {}.{} {}", version / 1000, version % 1000 / 10, module.trim())
                .trim()
                .to_owned(),
            identity: uuid.bytes.iter().map(|byte| format!("{byte:02x}")).collect(),
            cache_bytes: self.context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize,
            multiprocessors: self.context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?
                as usize,
            under_mps: self.context.newer_attribute(MPS_ENABLED) != 0,
        })
    }

    pub fn available_memory(&self) -> Result<u64> {
        let (mut free, mut total) = (0, 0);
        self.context.bind()?;
        // SAFETY: the pointers are to locals.
        unsafe { driver!(cuMemGetInfo_v2(&mut free, &mut total))? };
        Ok(free as u64)
    }

    /// Whether this GPU's kernels can read GPU `other`'s memory. Turns that on where it exists.
    pub fn reaches(&self, other: usize) -> bool {
        if other == self.ordinal {
            return true;
        }
        let mut peers = self.peers.lock();
        if let Some(&(_, reachable)) = peers.iter().find(|(peer, _)| *peer == other) {
            return reachable;
        }
        let reachable = retain(other).is_ok_and(|peer| {
            // SAFETY: both contexts are retained.
            let status = self.context.bind().map(|()| unsafe { sys::cuCtxEnablePeerAccess(peer.raw, 0) });
            matches!(status, Ok(CUresult::CUDA_SUCCESS | CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED))
        });
        peers.push((other, reachable));
        reachable
    }

    /// A blocking copy between any two addresses. It does not wait for non-blocking streams.
    pub unsafe fn copy_now(&self, from: u64, to: u64, len: usize) -> Result<()> {
        self.context.bind()?;
        // SAFETY: the caller vouches for both ranges.
        unsafe {
            driver!(cuMemcpy(to, from, len))?;
            // A copy from pageable memory returns before it has arrived.
            driver!(cuStreamSynchronize(std::ptr::null_mut()))
        }
    }
}

fn retain(ordinal: usize) -> Result<Context> {
    let (mut device, mut raw) = (0, std::ptr::null_mut());
    // SAFETY: the driver is initialised, and the pointers are to locals.
    unsafe {
        driver!(cuDeviceGet(&mut device, ordinal as i32))?;
        driver!(cuDevicePrimaryCtxRetain(&mut raw, device))?;
    }
    Ok(Context { device, raw })
}
