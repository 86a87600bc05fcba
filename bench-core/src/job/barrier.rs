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

    pub fn wait(&self) -> Result<()> {
        self.meet(|| self.ranks.barrier())
    }

    /// Waits for the rank's other PEs. The last to arrive runs `work` before any goes on. All keep the
    /// endpoint moving, since a PE that has yet to arrive may be waiting for an acknowledgement.
    pub fn meet(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let round = self.round.load(Acquire);
        if self.arrived.fetch_add(1, AcqRel) + 1 == self.pes {
            work()?;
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
