//! The protection domain, and memory registered in it.

use std::ffi::{CStr, c_int, c_void};
use std::os::fd::RawFd;
use std::ptr::NonNull;
use std::sync::{Arc, LazyLock};
use std::{io, mem};

use rdma_sys::*;

use super::device::Device;
use super::error::VerbsError;

/// `IBV_ACCESS_RELAXED_ORDERING`: the NIC's writes may pass each other on PCIe, which some processors need
/// for full bandwidth. That is safe here, since only a completion ever says that bytes have arrived.
const RELAXED_ORDERING: c_int = 1 << 20;

/// A protection domain. Registrations and queue pairs keep it, and so the device, alive.
pub(super) struct Domain {
    domain: NonNull<ibv_pd>,
    pub(super) device: Arc<Device>,
}

// SAFETY: libibverbs is thread-safe, and ties no object to a thread.
unsafe impl Send for Domain {}
// SAFETY: as above.
unsafe impl Sync for Domain {}

impl Domain {
    pub(super) fn new(device: Arc<Device>) -> Result<Self, VerbsError> {
        // SAFETY: the device is open.
        let Some(domain) = NonNull::new(unsafe { ibv_alloc_pd(device.as_ptr()) }) else {
            let cause = io::Error::last_os_error();
            let action = format!("allocate a protection domain on RDMA device {}", device.name);
            return Err(VerbsError::pinning(&action, &cause, "run fewer ranks on each host"));
        };
        Ok(Self { domain, device })
    }

    pub(super) fn as_ptr(&self) -> *mut ibv_pd {
        self.domain.as_ptr()
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: whatever was made in this domain kept it alive, so it is gone.
        unsafe { ibv_dealloc_pd(self.as_ptr()) };
    }
}

/// Memory that local reads may land in and peers may read, until this is dropped.
pub(crate) struct Registration {
    /// `None` for an empty range: devices refuse to register one, and an empty read checks no key.
    region: Option<NonNull<ibv_mr>>,
    _domain: Arc<Domain>,
}

// SAFETY: libibverbs is thread-safe, and ties no object to a thread.
unsafe impl Send for Registration {}
// SAFETY: shared access only reads the keys, which never change.
unsafe impl Sync for Registration {}

impl Registration {
    /// # Safety
    ///
    /// The range must stay allocated until the registration is dropped.
    pub(super) unsafe fn new(
        domain: &Arc<Domain>,
        address: u64,
        len: usize,
        dma_buf: Option<(RawFd, u64)>,
    ) -> Result<Self, VerbsError> {
        if len == 0 {
            return Ok(Self { region: None, _domain: Arc::clone(domain) });
        }
        let access =
            (ibv_access_flags::IBV_ACCESS_LOCAL_WRITE | ibv_access_flags::IBV_ACCESS_REMOTE_READ).0 as c_int;
        let start = address as *mut c_void;
        // SAFETY: the domain is live, the kernel checks the descriptor and the range, and the caller keeps
        // the range allocated.
        let region = unsafe {
            match (dma_buf, register_with_options()) {
                (Some((descriptor, offset)), _) => register_dma_buf()?(
                    domain.as_ptr(),
                    offset,
                    len,
                    address,
                    descriptor,
                    access | RELAXED_ORDERING,
                ),
                (None, Some(register)) => {
                    register(domain.as_ptr(), start, len, address, access | RELAXED_ORDERING)
                }
                (None, None) => ibv_reg_mr(domain.as_ptr(), start, len, access),
            }
        };
        if region.is_null() {
            let cause = io::Error::last_os_error();
            let remedy = match (dma_buf, cause.raw_os_error()) {
                (_, Some(libc::ENOMEM)) => "register fewer or smaller buffers",
                (Some(_), _) => {
                    "a dma-buf needs Linux 5.12 or newer, and an adapter whose driver supports it"
                }
                (None, _) => "the memory must be writable, and GPU memory needs the nvidia-peermem module",
            };
            let action = format!("register {len} bytes with RDMA device {}", domain.device.name);
            return Err(VerbsError::pinning(&action, &cause, remedy));
        }
        Ok(Self { region: NonNull::new(region), _domain: Arc::clone(domain) })
    }

    /// Names this memory as the destination of a read.
    pub(crate) fn local_key(&self) -> u32 {
        self.region().map_or(0, |region| region.lkey)
    }

    /// Names this memory as the source of a peer's read.
    pub(crate) fn remote_key(&self) -> u32 {
        self.region().map_or(0, |region| region.rkey)
    }

    fn region(&self) -> Option<&ibv_mr> {
        // SAFETY: the region lives, unchanged, until `drop`.
        self.region.map(|region| unsafe { region.as_ref() })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(region) = self.region {
            // SAFETY: the region is deregistered once, and its domain is still alive.
            unsafe { ibv_dereg_mr(region.as_ptr()) };
        }
    }
}

type RegisterDmaBuf = unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv_mr;
type RegisterWithOptions = unsafe extern "C" fn(*mut ibv_pd, *mut c_void, usize, u64, c_int) -> *mut ibv_mr;

/// A function that older versions of libibverbs lack. It is looked up at run time, so that they still build and load.
///
/// # Safety
///
/// `Function` must be a pointer to a function with its signature.
unsafe fn find<Function>(name: &CStr) -> Option<Function> {
    // SAFETY: the name ends in a nul, and the caller vouches for the type.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        (!symbol.is_null()).then(|| mem::transmute_copy(&symbol))
    }
}

fn register_dma_buf() -> Result<RegisterDmaBuf, VerbsError> {
    // SAFETY: this is the function's signature in verbs.h.
    unsafe { find(c"ibv_reg_dmabuf_mr") }.ok_or_else(|| {
        VerbsError("this libibverbs cannot register a dma-buf; install rdma-core 34 or newer".into())
    })
}

/// The registration that takes optional flags, and drops those that the kernel does not know.
fn register_with_options() -> Option<RegisterWithOptions> {
    // SAFETY: this is the function's signature in verbs.h.
    static FOUND: LazyLock<Option<RegisterWithOptions>> =
        LazyLock::new(|| unsafe { find(c"ibv_reg_mr_iova2") });
    *FOUND
}
