//! Host memory for bytes that a transport cannot take from where they are.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::{Buffer, Placement, Pool};
use crate::{Device, Result, Stream, StreamOptions};

/// A staging buffer, and a stream of its device on which nothing but staging copies runs.
pub(crate) struct Staged {
    pub buffer: Buffer,
    pub stream: Stream,
}

/// A pool and a stream for each device met so far, by its ordinal.
#[derive(Default)]
pub(crate) struct StagingPools(Mutex<BTreeMap<Option<usize>, (Pool, Stream)>>);

impl StagingPools {
    /// Memory that `device` can reach. This may call the driver, and holds no lock meanwhile.
    pub fn allocate(&self, device: &Device, len: usize) -> Result<Staged> {
        let known = self.0.lock().get(&device.ordinal()).cloned();
        let (pool, stream) = match known {
            Some(known) => known,
            None => {
                let stream = device.stream(StreamOptions { high_priority: true, blocking: false })?;
                let new = (Pool::placed(device, Placement::Staging), stream);
                self.0.lock().entry(device.ordinal()).or_insert(new).clone()
            }
        };
        Ok(Staged { buffer: pool.allocate(len)?, stream })
    }
}
