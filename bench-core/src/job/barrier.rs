//! The barrier of every PE in the job.

use std::sync::atomic::{AtomicU32, Ordering::AcqRel, Ordering::Acquire, Ordering::Release};

use super::connected::Connected;
use crate::Result;

pub(super) struct PeBarrier<'run> {
    ranks: &'run Connected<'run>,
    pes: u32,
    arrived: AtomicU32,
    round: AtomicU32,
}

impl<'run> PeBarrier<'run> {
    pub fn new(ranks: &'run Connected<'run>, pes: u32) -> Self {
        Self { ranks, pes, arrived: AtomicU32::new(0), round: AtomicU32::new(0) }
    }

    /// The last PE of the rank to arrive waits for the other ranks. All keep the endpoint moving,
    /// since a PE that has yet to arrive may be waiting for an acknowledgement.
    pub fn wait(&self) -> Result<()> {
        let round = self.round.load(Acquire);
        if self.arrived.fetch_add(1, AcqRel) + 1 == self.pes {
            self.ranks.barrier()?;
            self.arrived.store(0, Release);
            self.round.store(round.wrapping_add(1), Release);
            return Ok(());
        }
        let mut keep_moving = self.ranks.endpoint.patience();
        while self.round.load(Acquire) == round {
            keep_moving()?;
        }
        Ok(())
    }
}
