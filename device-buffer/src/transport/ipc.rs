//! Mapping another process's memory on the same host.

use memmap2::MmapRaw;
use serde::{Deserialize, Serialize};

use crate::buffer::{Backing, Block};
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
    Host(MmapRaw),
    Cuda(cuda::Imported, u64),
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
            (Exported::Host(file), None) => file
                .map(self.offset, self.len)
                .map(Mapping::Host)
                .map_err(|error| Error::Transport(format!("cannot map the peer's memory: {error}"))),
            _ => Err(Error::Transport("the peer's buffer is on another kind of device".into())),
        }
    }
}

impl Mapping {
    pub fn address(&self) -> u64 {
        match self {
            Self::Host(map) => map.as_ptr() as u64,
            Self::Cuda(imported, offset) => imported.base() + offset,
        }
    }
}
