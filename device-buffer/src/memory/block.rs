//! Allocations from the system.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Buffer;
use super::orphans::free_unmapped;
use crate::device::{HOLDS_ENDPOINT_LOCK, cuda, fresh_id, host};
use crate::{Device, Result};

/// Where an allocation lives, and who can reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    /// Device memory for this process.
    Private,
    /// Device memory that other processes on the host can map.
    Shareable,
    /// Host memory that the device can reach.
    Staging,
}

/// How many blocks this process has on each GPU that has any.
static BLOCKS_BY_GPU: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

pub(crate) fn gpus_with_buffers() -> usize {
    BLOCKS_BY_GPU.lock().len()
}

pub(crate) enum Backing {
    Host(host::Memory),
    Cuda(cuda::Memory),
    /// The application's own memory, at this address.
    Foreign(u64),
}

/// One allocation from the system.
pub(crate) struct Block {
    pub id: u64,
    pub address: u64,
    pub len: usize,
    pub backing: Backing,
    pub device: Device,
}

impl Block {
    pub fn new(device: Device, backing: Backing, len: usize) -> Self {
        let address = match &backing {
            Backing::Host(memory) => memory.address(),
            Backing::Cuda(memory) => memory.address(),
            Backing::Foreign(address) => *address,
        };
        let block = Self { id: fresh_id(), address, len, backing, device };
        if let Some(gpu) = block.gpu() {
            *BLOCKS_BY_GPU.lock().entry(gpu.ordinal()).or_default() += 1;
        }
        block
    }

    /// The GPU that holds this memory; `None` if the host's cores can read it.
    pub fn gpu(&self) -> Option<&Arc<cuda::Gpu>> {
        self.device.gpu().filter(|_| !matches!(&self.backing, Backing::Cuda(memory) if memory.is_pinned()))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(gpu) = self.gpu() {
            let mut counts = BLOCKS_BY_GPU.lock();
            counts.entry(gpu.ordinal()).and_modify(|count| *count -= 1);
            counts.retain(|_, count| *count > 0);
        }
        if FREES.get() != Frees::AtOnce {
            FREES.set(Frees::SomeDeferred);
            let remains = (std::mem::replace(&mut self.backing, Backing::Foreign(0)), self.device.clone());
            // A thread that is ending has no list any more, and frees at once.
            let _ = DEFERRED.try_with(|deferred| deferred.borrow_mut().push(remains));
        }
    }
}

impl Device {
    /// The bytes of device memory that are free now.
    pub fn available_memory(&self) -> Result<u64> {
        free_unmapped();
        self.gpu().map_or_else(|| Ok(host::available_memory()), |gpu| gpu.available_memory())
    }

    /// Device memory with unspecified contents, aligned to 256 bytes.
    ///
    /// Take buffers that other ranks will read from a [`Pool`](crate::Pool) instead.
    pub fn allocate(&self, len: usize) -> Result<Buffer> {
        Ok(Buffer::whole(self.block(len, Placement::Private)?))
    }

    /// Host memory that this device's kernels and copies can reach: pinned, on a GPU.
    pub fn allocate_staging(&self, len: usize) -> Result<Buffer> {
        Ok(Buffer::whole(self.block(len, Placement::Staging)?))
    }

    pub(crate) fn block(&self, len: usize, placement: Placement) -> Result<Block> {
        free_unmapped();
        let size = len.max(1);
        let backing = match self.gpu() {
            Some(gpu) => Backing::Cuda(cuda::Memory::allocate(gpu, size, placement == Placement::Staging)?),
            None if placement == Placement::Shareable && !self.is_simulated() => {
                Backing::Host(host::Memory::shareable(size)?)
            }
            None => Backing::Host(host::Memory::private(size)?),
        };
        Ok(Block::new(self.clone(), backing, len))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Frees {
    AtOnce,
    Deferred,
    SomeDeferred,
}

thread_local! {
    static FREES: Cell<Frees> = const { Cell::new(Frees::AtOnce) };
    static DEFERRED: RefCell<Vec<(Backing, Device)>> = const { RefCell::new(Vec::new()) };
}

/// While one exists, the blocks that this thread drops are not freed; they are when it ends.
///
/// `cuMemFree` waits for all the GPU's work, so it must not run under a lock that other threads need.
pub(crate) struct DeferredFrees(std::marker::PhantomData<*const ()>);

impl DeferredFrees {
    #[inline(always)]
    pub fn begin() -> Self {
        debug_assert!(FREES.get() == Frees::AtOnce, "a thread locks one endpoint at a time");
        begin_deferral();
        Self(std::marker::PhantomData)
    }

    /// Frees what has been deferred, and runs `work` with nothing deferred.
    #[inline]
    pub fn suspend<T>(&mut self, work: impl FnOnce() -> T) -> T {
        end_deferral();
        let result = work();
        begin_deferral();
        result
    }
}

impl Drop for DeferredFrees {
    #[inline(always)]
    fn drop(&mut self) {
        end_deferral();
    }
}

#[inline(always)]
fn begin_deferral() {
    FREES.set(Frees::Deferred);
    if cfg!(debug_assertions) {
        HOLDS_ENDPOINT_LOCK.set(true);
    }
}

#[inline(always)]
fn end_deferral() {
    #[cold]
    fn free_deferred() {
        drop(DEFERRED.try_with(RefCell::take));
    }
    if cfg!(debug_assertions) {
        HOLDS_ENDPOINT_LOCK.set(false);
    }
    if FREES.replace(Frees::AtOnce) == Frees::SomeDeferred {
        free_deferred();
    }
}
