//! Host memory for bytes that a transport cannot take from where they are.

use super::{Placement, Pool};
use crate::{Device, Result, Stream, StreamOptions};

/// Host memory that a device can reach, and a stream of that device on which only staging copies run.
#[derive(Clone)]
pub(crate) struct StagingArea {
    pub pool: Pool,
    pub stream: Stream,
}

impl StagingArea {
    pub fn new(device: &Device) -> Result<Self> {
        let stream = device.stream(StreamOptions { high_priority: true, blocking: false })?;
        Ok(Self { pool: Pool::placed(device, Placement::Staging), stream })
    }
}
