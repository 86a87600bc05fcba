//! GPU and pinned allocations, and the ways of showing them to other processes and to a NIC.

use std::sync::Arc;

use cudarc::driver::sys::{self, CUresult};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Context, Gpu, check, driver, status};
use crate::device::host;
use crate::{Error, Result};

/// Held while an IPC handle is opened or closed. The driver counts repeated openings of one handle, but two
/// at once fail with `CUDA_ERROR_ALREADY_MAPPED` (seen on an H100 with driver 580).
static IPC_OPENINGS: Mutex<()> = Mutex::new(());

pub(crate) struct Memory {
    context: Arc<Context>,
    address: u64,
    pinned: bool,
}

impl Memory {
    pub fn allocate(gpu: &Gpu, len: usize, pinned: bool) -> Result<Self> {
        gpu.context.bind()?;
        let mut address = 0u64;
        // SAFETY: the pointer is to a local, and a host pointer has the size of an address.
        let status = unsafe {
            match pinned {
                // Stream-ordered allocations cannot be exported, so this is the plain kind.
                false => status!(cuMemAlloc_v2(&mut address, len)),
                true => status!(cuMemHostAlloc(
                    (&raw mut address).cast(),
                    len,
                    sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP,
                )),
            }
        };
        if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            return Err(match pinned {
                true => host::out_of_memory("pinned host", len, host::MemoryLimit::all()),
                false => Error::OutOfMemory {
                    place: "GPU",
                    limit: None,
                    needed: len as u64,
                    available: gpu.available_memory()?,
                },
            });
        }
        check("allocating memory", status)?;
        Ok(Self { context: gpu.context.clone(), address, pinned })
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn is_pinned(&self) -> bool {
        self.pinned
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: this owns the allocation.
        let _ = self.context.bind().and_then(|()| unsafe {
            match self.pinned {
                true => driver!(cuMemFreeHost(self.address as *mut _)),
                false => driver!(cuMemFree_v2(self.address)),
            }
        });
    }
}

/// Names a whole GPU allocation to another process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct IpcHandle([[u8; 32]; 2]);

impl Gpu {
    /// The handle of the allocation that holds `address`, and the address's offset in it.
    pub fn export(&self, address: u64) -> Result<(IpcHandle, u64)> {
        self.context.bind()?;
        let (mut base, mut len) = (0, 0);
        let mut handle = sys::CUipcMemHandle { reserved: [0; 64] };
        // SAFETY: the pointers are to locals; the driver refuses an address that is not its own.
        unsafe {
            driver!(cuMemGetAddressRange_v2(&mut base, &mut len, address))?;
            driver!(cuIpcGetMemHandle(&mut handle, base))?;
        }
        Ok((IpcHandle(bytemuck::cast(handle.reserved)), address - base))
    }

    pub fn import(&self, handle: &IpcHandle) -> Result<Imported> {
        self.context.bind()?;
        let handle = sys::CUipcMemHandle { reserved: bytemuck::cast(handle.0) };
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        let (mut base, _one_at_a_time) = (0, IPC_OPENINGS.lock());
        // SAFETY: the pointer is to a local; the driver refuses a stale handle.
        unsafe { driver!(cuIpcOpenMemHandle_v2(&mut base, handle, flags))? };
        Ok(Imported { context: self.context.clone(), base })
    }

    /// A dma-buf that covers the range, and the range's offset in it; `None` where there is no support.
    pub fn dma_buf(&self, address: u64, len: usize) -> Option<(std::os::fd::OwnedFd, u64)> {
        use std::os::fd::{FromRawFd, OwnedFd};
        const DMA_BUF_SUPPORTED: u32 = 124;
        if self.context.device.newer_attribute(DMA_BUF_SUPPORTED) == 0 {
            return None;
        }
        self.context.bind().ok()?;
        // SAFETY: the pointer is to a local, and on success it holds a descriptor that is ours.
        unsafe {
            let page = libc::sysconf(libc::_SC_PAGESIZE) as u64;
            let offset = address % page;
            let pages = (offset + len as u64).next_multiple_of(page) as usize;
            let kind = sys::CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
            let mut fd = -1i32;
            driver!(cuMemGetHandleForAddressRange((&raw mut fd).cast(), address - offset, pages, kind, 0))
                .ok()?;
            Some((OwnedFd::from_raw_fd(fd), offset))
        }
    }

    /// Whether a NIC might reach this GPU's memory through the peer-memory module.
    pub fn supports_peer_memory(&self) -> bool {
        const GPU_DIRECT_RDMA_SUPPORTED: u32 = 116;
        self.context.device.newer_attribute(GPU_DIRECT_RDMA_SUPPORTED) != 0
    }
}

/// Another process's allocation, mapped here.
pub(crate) struct Imported {
    context: Arc<Context>,
    base: u64,
}

impl Imported {
    pub fn base(&self) -> u64 {
        self.base
    }
}

impl Drop for Imported {
    fn drop(&mut self) {
        let _one_at_a_time = IPC_OPENINGS.lock();
        // SAFETY: `import` opened it, and the driver counts the openings.
        let _ = self.context.bind().and_then(|()| unsafe { driver!(cuIpcCloseMemHandle(self.base)) });
    }
}
