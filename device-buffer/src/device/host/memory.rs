//! Host allocations. Shareable ones are anonymous files, so no name outlives the process.

use std::alloc::Layout;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use memmap2::{Advice, MmapOptions, MmapRaw};
use nix::sys::memfd::{MFdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use super::{MemoryLimit, out_of_memory};
use crate::{Error, Result};

const HUGE_PAGE: usize = 2 << 20;

pub(crate) enum Memory {
    Heap { address: u64, layout: Layout },
    Huge(MmapRaw),
    File { map: MmapRaw, file: File },
}

/// Where another process on this host finds a shareable allocation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SharedFile {
    pid: u32,
    fd: i32,
    inode: u64,
}

impl Memory {
    pub fn private(len: usize) -> Result<Self> {
        if len < HUGE_PAGE {
            let layout = Layout::from_size_align(len, 256).map_err(|_| exhausted(len))?;
            // SAFETY: callers ask for at least one byte.
            let address = unsafe { std::alloc::alloc_zeroed(layout) } as u64;
            return if address == 0 { Err(exhausted(len)) } else { Ok(Self::Heap { address, layout }) };
        }
        let map = MmapOptions::new().len(len).map_anon().map_err(|_| exhausted(len))?;
        // Only speed depends on this.
        let _ = map.advise(Advice::HugePage);
        Ok(Self::Huge(map.into()))
    }

    pub fn shareable(len: usize) -> Result<Self> {
        let unavailable = |error: std::io::Error| {
            Error::Unavailable(format!(
                "cannot create {} of shared memory: {error}; check `ulimit -n` and `ulimit -f`",
                crate::Bytes(len as u64)
            ))
        };
        let file =
            memfd_create(c"device-buffer", MFdFlags::MFD_CLOEXEC).map_err(|e| unavailable(e.into()))?;
        let file = File::from(file);
        // A file past the size limit would raise a signal instead of an error.
        let (largest, _) = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_FSIZE)
            .map_err(|e| unavailable(e.into()))?;
        // The file's pages are taken only when they are touched, and it is then too late to fail.
        let mut limits: Vec<_> = MemoryLimit::all().into_iter().filter(|limit| limit.is_shared).collect();
        limits.push(MemoryLimit { set_by: Some("`ulimit -f`".into()), is_shared: false, available: largest });
        if limits.iter().any(|limit| limit.available < len as u64) {
            return Err(out_of_memory("shared", len, limits));
        }
        file.set_len(len as u64).map_err(unavailable)?;
        let map = MmapOptions::new().len(len).map_raw(&file).map_err(|error| match error.kind() {
            std::io::ErrorKind::OutOfMemory => out_of_memory("shared", len, MemoryLimit::all()),
            _ => unavailable(error),
        })?;
        Ok(Self::File { map, file })
    }

    pub fn address(&self) -> u64 {
        match self {
            Self::Heap { address, .. } => *address,
            Self::Huge(map) | Self::File { map, .. } => map.as_ptr() as u64,
        }
    }

    pub fn export(&self) -> Option<SharedFile> {
        let Self::File { file, .. } = self else { return None };
        Some(SharedFile { pid: std::process::id(), fd: file.as_raw_fd(), inode: file.metadata().ok()?.ino() })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Self::Heap { address, layout } = *self {
            // SAFETY: `private` allocated it with this layout.
            unsafe { std::alloc::dealloc(address as *mut u8, layout) };
        }
    }
}

impl SharedFile {
    fn path(&self) -> String {
        format!("/proc/{}/fd/{}", self.pid, self.fd)
    }

    /// Whether its owner still has it open; `None` if this process may not look.
    pub fn is_open(&self) -> Option<bool> {
        match std::fs::metadata(self.path()) {
            Ok(file) => Some(file.ino() == self.inode),
            Err(error) => (error.kind() == std::io::ErrorKind::NotFound).then_some(false),
        }
    }

    /// Maps part of the exporter's memory, read-only.
    pub fn map(&self, offset: u64, len: usize) -> std::io::Result<MmapRaw> {
        let file = File::open(self.path())?;
        if file.metadata()?.ino() != self.inode {
            return Err(std::io::Error::other("the exporter has freed it"));
        }
        MmapOptions::new().offset(offset).len(len).map_raw_read_only(&file)
    }
}

fn exhausted(len: usize) -> Error {
    out_of_memory("host", len, MemoryLimit::all())
}
