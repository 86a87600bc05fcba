//! Owned device memory.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::device::{cuda, fresh_id, host};
use crate::pool::Arenas;
use crate::{Device, Error, Result};

/// Counts the frees that may have ended a registration's owner, so that registries need not scan.
pub(crate) static REGISTERED_FREES: AtomicU64 = AtomicU64::new(0);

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
        Self { id: fresh_id(), address, len, backing, device }
    }

    /// The GPU that holds this memory; `None` if the host's cores can read it.
    pub fn gpu(&self) -> Option<&Arc<cuda::Gpu>> {
        self.device.gpu().filter(|_| !matches!(&self.backing, Backing::Cuda(memory) if memory.is_pinned()))
    }
}

/// The right to a range of a block, until it is dropped.
pub(crate) struct Lease {
    pub id: u64,
    pub block: Arc<Block>,
    pub range: Range<usize>,
    pub pool: Option<Arc<Arenas>>,
    pub registered: AtomicBool,
    pub quarantines: AtomicUsize,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(pool) = &self.pool {
            pool.give_back(&self.block, self.range.clone());
        }
        if self.registered.load(Relaxed) {
            REGISTERED_FREES.fetch_add(1, Relaxed);
        }
    }
}

/// Device bytes with one owner. Dropping it frees them, or returns them to their [`Pool`](crate::Pool).
///
/// A send or a get takes the buffer, and its completion gives it back. So neither a repack nor a free
/// in flight compiles:
///
/// ```compile_fail,E0382
/// # use device_buffer::*;
/// # fn repack(port: &mut Port, mut buffer: Buffer, to: Address, stream: &Stream) -> Result<()> {
/// port.send(buffer, to, 0, stream, |_, _, _| {});
/// buffer.write(0, b"too early")?;
/// # Ok(()) }
/// ```
///
/// ```compile_fail,E0382
/// # use device_buffer::*;
/// # fn free(port: &mut Port, buffer: Buffer, to: Address, stream: &Stream) {
/// port.send(buffer, to, 0, stream, |_, _, _| {});
/// drop(buffer);
/// # }
/// ```
///
/// In the source callback, both do:
///
/// ```
/// # use device_buffer::*;
/// # fn repack(port: &mut Port, buffer: Buffer, to: Address, stream: &Stream) {
/// port.send(buffer, to, 0, stream, |_, mut buffer, _| {
///     let _ = buffer.write(0, b"in good time");
///     drop(buffer);
/// });
/// # }
/// ```
pub struct Buffer {
    pub(crate) lease: Arc<Lease>,
    address: u64,
    len: usize,
}

impl Buffer {
    pub(crate) fn whole(block: Block) -> Self {
        let len = block.len;
        Self::lease(Arc::new(block), 0..len, len, None)
    }

    pub(crate) fn lease(
        block: Arc<Block>,
        range: Range<usize>,
        len: usize,
        pool: Option<Arc<Arenas>>,
    ) -> Self {
        let address = block.address + range.start as u64;
        let (registered, quarantines) = Default::default();
        Self {
            lease: Arc::new(Lease { id: fresh_id(), block, range, pool, registered, quarantines }),
            address,
            len,
        }
    }

    /// Wraps memory that the application allocated, and will free, itself.
    ///
    /// Another process can map GPU memory from `cuMemAlloc` or `cudaMalloc`. For anything else the
    /// `auto` transport uses MPI.
    ///
    /// # Safety
    /// The range must be `device`'s memory. It must stay allocated, and be used only on behalf of
    /// the result's owner, until the result is dropped, and past that if it was
    /// [quarantined](Self::is_quarantined).
    pub unsafe fn from_raw(device: &Device, address: u64, len: usize) -> Self {
        Self::whole(Block::new(device.clone(), Backing::Foreign(address), len))
    }

    /// The address of the first byte, for kernels.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the length is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The device that the buffer belongs to.
    pub fn device(&self) -> &Device {
        &self.lease.block.device
    }

    /// Whether a lost peer might still read or write these bytes.
    ///
    /// A cancelled operation gives its buffer back at once. The memory is not reused, even if the
    /// buffer is dropped, until the peer is proven dead or says that it has let go.
    pub fn is_quarantined(&self) -> bool {
        self.lease.quarantines.load(Relaxed) > 0
    }

    /// Splits off the first `len` bytes. The memory is freed with the last of the pieces.
    pub fn split_to(&mut self, len: usize) -> Result<Self> {
        self.check(0, len)?;
        let head = self.view(0..len);
        self.address += len as u64;
        self.len -= len;
        Ok(head)
    }

    /// A second handle on the same bytes: the one way to send memory and keep writing to it.
    ///
    /// The memory is freed only when every handle is dropped, so a free in flight stays impossible.
    ///
    /// # Safety
    /// Nothing then stops a write while a peer reads, or a get landing while a kernel reads. The
    /// caller must order those itself, or accept torn data. It must not call [`read`](Self::read) or
    /// [`write`](Self::write) on one handle while another is in flight.
    pub unsafe fn alias(&self) -> Self {
        self.view(0..self.len)
    }

    /// Copies `bytes` in at `offset`, and returns when they have arrived. It is ordered with no stream.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.check(offset, bytes.len())?;
        // SAFETY: the range is inside this buffer, which is borrowed mutably.
        unsafe { self.copy_now(bytes.as_ptr() as u64, self.address + offset as u64, bytes.len()) }
    }

    /// Copies the bytes at `offset` out. It is ordered with no stream.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.check(offset, bytes.len())?;
        // SAFETY: the range is inside this buffer, and the slice is borrowed mutably.
        unsafe { self.copy_now(self.address + offset as u64, bytes.as_mut_ptr() as u64, bytes.len()) }
    }

    unsafe fn copy_now(&self, from: u64, to: u64, len: usize) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        unsafe {
            match self.lease.block.gpu() {
                _ if len == 0 => {}
                Some(gpu) => gpu.copy_now(from, to, len)?,
                None => std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, len),
            }
        }
        Ok(())
    }

    fn check(&self, offset: usize, len: usize) -> Result<()> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len => Ok(()),
            _ => Err(Error::Misuse(format!(
                "{len} bytes at offset {offset} do not fit in a buffer of {}",
                self.len
            ))),
        }
    }

    pub(crate) fn view(&self, range: Range<usize>) -> Self {
        Self { lease: self.lease.clone(), address: self.address + range.start as u64, len: range.len() }
    }

    pub(crate) fn on_gpu(&self) -> bool {
        self.lease.block.gpu().is_some()
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Buffer({} bytes at {:#x})", self.len, self.address)
    }
}

/// Keeps memory from being reused while a lost peer might still touch it.
pub(crate) struct Quarantine(Arc<Lease>);

impl Quarantine {
    pub fn new(buffer: &Buffer) -> Self {
        buffer.lease.quarantines.fetch_add(1, Relaxed);
        Self(buffer.lease.clone())
    }
}

impl Drop for Quarantine {
    fn drop(&mut self) {
        self.0.quarantines.fetch_sub(1, Relaxed);
    }
}
