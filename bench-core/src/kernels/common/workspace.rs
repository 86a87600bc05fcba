//! The private memory of one PE's tables and messages, which outlasts its migrations.
//!
//! On a GPU, allocating is slow and freeing waits for all the device's work. So where chares move, each table has
//! room to spare, and the table that a migration builds takes over the memory of the one before it. However
//! many chares move, a PE then makes six blocking copies and creates no stream, and allocates only if it outgrows that
//! room.

use device_buffer::{Buffer, Stream};

use crate::Result;
use crate::kernels::KernelSpec;

/// What a buffer holds. A PE has one of each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Messages,
    StagedMessages,
    Blocks,
    Addresses,
    Results,
    Findings,
    Loads,
    MessageTallies,
}

pub(crate) struct Workspace {
    /// Fills are enqueued here.
    pub stream: Stream,
    keeps_memory: bool,
    /// The first field's value outside the grid, as the bits of an `f64`.
    outside: u64,
    kept: Vec<(Purpose, Buffer)>,
}

impl Workspace {
    pub fn new(spec: &KernelSpec, stream: Stream) -> Self {
        let outside = spec.conditions.outside(0).to_bits();
        Self { stream, outside, keeps_memory: spec.migrates(), kept: Vec::new() }
    }

    /// The same memory, for the tables that a migration builds.
    pub fn hand_on(&mut self) -> Self {
        Self {
            stream: self.stream.clone(),
            keeps_memory: self.keeps_memory,
            outside: self.outside,
            kept: std::mem::take(&mut self.kept),
        }
    }

    /// What a PE whose chares move sets aside, of anything that it needs this much of now.
    pub fn with_spare(needed: usize) -> usize {
        needed + needed.div_ceil(2)
    }

    /// A buffer with unspecified contents. The last one for this purpose must not be used again.
    pub(super) fn take(&mut self, purpose: Purpose, len: usize) -> Result<Buffer> {
        let device = self.stream.device();
        let allocate = |len| match purpose {
            Purpose::StagedMessages | Purpose::Findings => device.allocate_staging(len),
            _ => device.allocate(len),
        };
        if !self.keeps_memory {
            return Ok(allocate(len)?);
        }
        let kept =
            self.kept.iter().position(|(own, _)| *own == purpose).map(|at| self.kept.swap_remove(at).1);
        let memory =
            kept.filter(|kept| kept.len() >= len).map_or_else(|| allocate(Self::with_spare(len)), Ok)?;
        // SAFETY: nothing reads or writes through the kept handle, and the storage that had the last alias has
        // handed its fields to a migration, after which nothing is launched on it.
        let mut whole = unsafe { memory.alias() };
        self.kept.push((purpose, memory));
        Ok(whole.split_to(len)?)
    }

    pub(super) fn upload(&mut self, purpose: Purpose, bytes: &[u8]) -> Result<Buffer> {
        let mut buffer = self.take(purpose, bytes.len())?;
        buffer.write(0, bytes)?;
        Ok(buffer)
    }

    /// At least `len` bytes, which are zero once the stream is idle.
    pub(super) fn zeroed(&mut self, purpose: Purpose, len: usize) -> Result<Buffer> {
        let buffer = self.take(purpose, len.next_multiple_of(8))?;
        self.filled(buffer, 0)
    }

    /// Once the stream is idle, every word is the value outside the grid, which the fused kernels read where no
    /// message lands. That also maps the pages before anything is timed.
    pub(super) fn prefilled(&self, buffer: Buffer) -> Result<Buffer> {
        self.filled(buffer, self.outside)
    }

    fn filled(&self, mut buffer: Buffer, word: u64) -> Result<Buffer> {
        // SAFETY: `Storage::new` ends by waiting for the stream, and a migration's gets come later on the same
        // stream. A failure before that ends the job.
        unsafe { buffer.fill(&self.stream, word)? };
        Ok(buffer)
    }
}
