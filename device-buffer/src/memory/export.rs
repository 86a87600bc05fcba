//! Mapping another process's memory on the same host.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memmap2::MmapRaw;
use serde::{Deserialize, Serialize};

use super::block::{Backing, Block};
use crate::device::{cuda, host};
use crate::{Device, Error, Result};

/// All that a peer needs to map a range.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Export {
    memory: Exported,
    offset: u64,
    len: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Exported {
    Host(host::SharedFile),
    Cuda(cuda::IpcHandle),
}

pub(crate) enum Mapping {
    Host(MmapRaw, MapSlot),
    Cuda(cuda::Imported, u64),
}

/// The mappings that Linux allows a process.
static MAX_MAP_COUNT: LazyLock<usize> = LazyLock::new(|| {
    let setting = std::fs::read_to_string("/proc/sys/vm/max_map_count");
    setting.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(usize::MAX)
});
static MAP_SLOTS_TAKEN: AtomicUsize = AtomicUsize::new(0);

/// The right to one of those. Some are left for the rest of the process, which would abort if its heap
/// could get none.
pub(crate) struct MapSlot(());

impl MapSlot {
    fn take() -> Result<Self> {
        let (slot, taken, limit) = (Self(()), MAP_SLOTS_TAKEN.fetch_add(1, Relaxed), *MAX_MAP_COUNT);
        if taken < limit - limit / 16 {
            return Ok(slot);
        }
        Err(Error::Unavailable(format!(
            "cannot map the peer's memory: {taken} of its buffers are mapped already, and vm.max_map_count \
             allows a process {limit} mappings in all; use pool registration, which needs one per arena, \
             or raise that limit"
        )))
    }
}

impl Drop for MapSlot {
    fn drop(&mut self) {
        MAP_SLOTS_TAKEN.fetch_sub(1, Relaxed);
    }
}

impl Export {
    pub fn new(block: &Block, address: u64, len: usize) -> Result<Self> {
        let shared_file = || match &block.backing {
            Backing::Host(memory) => memory.export(),
            _ => None,
        };
        let (memory, offset) = match block.gpu() {
            Some(gpu) => gpu.export(address).map(|(handle, offset)| (Exported::Cuda(handle), offset))?,
            None => shared_file().map(|file| (Exported::Host(file), address - block.address)).ok_or_else(
                || {
                    Error::Unavailable(
                        "another process cannot map this host memory; take it from a Pool".into(),
                    )
                },
            )?,
        };
        Ok(Self { memory, offset, len })
    }

    /// Maps the range for `device`'s streams to read.
    pub fn map(&self, device: &Device) -> Result<Mapping> {
        match (&self.memory, device.gpu()) {
            (Exported::Cuda(handle), Some(gpu)) => Ok(Mapping::Cuda(gpu.import(handle)?, self.offset)),
            (Exported::Host(file), None) => {
                let failed = |error| Error::Transport(format!("cannot map the peer's memory: {error}"));
                let slot = MapSlot::take()?;
                Ok(Mapping::Host(file.map(self.offset, self.len).map_err(failed)?, slot))
            }
            _ => Err(Error::Transport("the peer's buffer is on another kind of device".into())),
        }
    }
}

impl Mapping {
    pub fn address(&self) -> u64 {
        match self {
            Self::Host(map, _) => map.as_ptr() as u64,
            Self::Cuda(imported, offset) => imported.base() + offset,
        }
    }
}
