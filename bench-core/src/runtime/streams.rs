//! The streams of one PE's driver, which outlast its migrations.

use device_buffer::{Device, Stream, StreamOptions};

use crate::Result;

/// A migration builds a new driver. That asks for the same streams in the same order as the first, and gets the first's.
pub(super) struct Streams {
    device: Device,
    created: Vec<Stream>,
    taken: usize,
}

impl Streams {
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), created: Vec::new(), taken: 0 }
    }

    /// The same streams, for the next driver. They must be idle.
    pub fn hand_on(&mut self) -> Self {
        Self { created: std::mem::take(&mut self.created), ..Self::new(&self.device) }
    }

    pub fn take(&mut self, options: StreamOptions) -> Result<Stream> {
        if self.taken == self.created.len() {
            self.created.push(self.device.stream(options)?);
        }
        self.taken += 1;
        Ok(self.created[self.taken - 1].clone())
    }
}
