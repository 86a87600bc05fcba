//! The buffers of one size. Each message of a batch has its own, so it can be checked afterwards,
//! outside the timed part.

use bench_core::{Failure, Result};
use device_buffer::{Buffer, Pool, Rank};

pub struct Payloads {
    /// `None` while in flight.
    pub sources: Vec<Option<Buffer>>,
    pub sinks: Vec<Option<Buffer>>,
    len: usize,
    /// The number of the latest batch. The ranks of a pair keep theirs equal.
    pub batch: u64,
    scratch: Vec<u64>,
}

/// Every byte differs from what the slot held in the batch before, so a stale one shows.
fn word(sender: Rank, slot: usize, batch: u64, index: usize) -> u64 {
    let place = (index as u64 + 1) << 12 | slot as u64;
    let mixed = (place ^ u64::from(sender.0) << 42).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    // The top bytes depend on all of the place, and on the sender.
    (mixed ^ mixed >> 32 ^ mixed >> 56) ^ (batch % 256 * 0x0101_0101_0101_0101)
}

pub fn at_home(slot: &mut Option<Buffer>) -> Result<&mut Buffer> {
    slot.as_mut().ok_or_else(|| Failure::CannotRun("internal error: a buffer is still in flight".into()))
}

impl Payloads {
    pub fn new(pool: &Pool, slots: usize, len: usize) -> Result<Self> {
        let buffers = || (0..slots).map(|_| Ok(Some(pool.allocate(len)?))).collect::<Result<_>>();
        Ok(Self { sources: buffers()?, sinks: buffers()?, len, batch: 0, scratch: vec![0; len.div_ceil(8)] })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Begins a batch in which this rank sends `count` messages.
    pub fn fill(&mut self, sender: Rank, count: usize) -> Result<()> {
        self.batch += 1;
        for (slot, source) in self.sources.iter_mut().enumerate().take(count) {
            self.scratch
                .iter_mut()
                .enumerate()
                .for_each(|(index, cell)| *cell = word(sender, slot, self.batch, index));
            at_home(source)?.write(0, &bytemuck::cast_slice(&self.scratch)[..self.len])?;
        }
        Ok(())
    }

    /// `--fault corrupt`.
    pub fn flip_a_received_bit(&mut self) -> Result<()> {
        let (sink, mut byte) = (at_home(&mut self.sinks[0])?, [0]);
        sink.read(0, &mut byte)?;
        Ok(sink.write(0, &[byte[0] ^ 1])?)
    }

    /// How many of the batch's first `count` messages are not what `sender` filled in.
    pub fn count_bad(&mut self, sender: Rank, count: usize) -> Result<u64> {
        let (mut bad, last) = (0, self.scratch.len() - 1);
        for (slot, sink) in self.sinks.iter_mut().enumerate().take(count) {
            // The bytes past the end are not read, so they must already be right.
            self.scratch[last] = word(sender, slot, self.batch, last);
            at_home(sink)?.read(0, &mut bytemuck::cast_slice_mut(&mut self.scratch)[..self.len])?;
            let differences = self
                .scratch
                .iter()
                .enumerate()
                .map(|(index, cell)| cell ^ word(sender, slot, self.batch, index));
            bad += u64::from(differences.fold(0, |any, difference| any | difference) != 0);
        }
        Ok(bad)
    }
}

#[cfg(test)]
mod tests {
    use device_buffer::Device;

    use super::*;

    #[test]
    fn stale_misplaced_and_damaged_payloads_are_counted() {
        for len in [1, 8, 1003] {
            let mut payloads = Payloads::new(&Pool::new(&Device::host(0).unwrap()), 3, len).unwrap();
            payloads.fill(Rank(1), 3).unwrap();
            std::mem::swap(&mut payloads.sources, &mut payloads.sinks);
            assert_eq!(payloads.count_bad(Rank(1), 3), Ok(0));
            assert_eq!(payloads.count_bad(Rank(3), 3), Ok(3));

            payloads.sinks.swap(0, 1);
            assert_eq!(payloads.count_bad(Rank(1), 3), Ok(2));
            payloads.sinks.swap(0, 1);

            let (sink, mut byte) = (payloads.sinks[2].as_mut().unwrap(), [0]);
            sink.read(len - 1, &mut byte).unwrap();
            sink.write(len - 1, &[byte[0] ^ 1]).unwrap();
            assert_eq!(payloads.count_bad(Rank(1), 3), Ok(1));

            payloads.fill(Rank(1), 3).unwrap();
            assert_eq!(payloads.count_bad(Rank(1), 2), Ok(2));
        }
    }
}
