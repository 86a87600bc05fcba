//! Measuring the time that a device works, and slowing it on purpose. Both cost one load while they are off.
//!
//! They serve the suite's own binaries, and may change in any release.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use super::{Backend, Device};
use crate::Result;

/// The time that a device has worked for this process.
///
/// On the host it is summed over the threads. On a GPU, work that overlaps counts once, and as a kernel if any of it is.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Busy {
    /// In kernels that do more than copy.
    pub computing: Duration,
    /// In copies, and in kernels launched through [`Stream::as_copy`](crate::Stream::as_copy).
    pub copying: Duration,
}

#[derive(Default)]
pub(crate) struct MeterSwitches {
    measures: AtomicBool,
    /// Each piece of work is followed by a stall of this many times its length.
    stall_factor: AtomicU32,
    /// Whether either of those is set.
    is_on: AtomicBool,
}

impl MeterSwitches {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub fn measures(&self) -> bool {
        self.measures.load(Relaxed)
    }

    pub fn stall_factor(&self) -> u32 {
        self.stall_factor.load(Relaxed)
    }
}

#[doc(hidden)]
impl Device {
    fn switch(&self, set: impl FnOnce(&MeterSwitches)) {
        let switches = match &self.0 {
            Backend::Host(host) => &host.queues.meter.switches,
            Backend::Cuda(gpu) => &gpu.meter.switches,
        };
        set(switches);
        switches.is_on.store(switches.measures() || switches.stall_factor() > 0, Relaxed);
    }

    /// Whether the time of all work from now on is added to [`busy`](Self::busy).
    pub fn set_measuring(&self, measures: bool) {
        self.switch(|switches| switches.measures.store(measures, Relaxed));
    }

    /// The time so far. Call it while the device is idle.
    pub fn busy(&self) -> Result<Busy> {
        match &self.0 {
            Backend::Host(host) => Ok(host.queues.meter.busy()),
            Backend::Cuda(gpu) => gpu.meter.busy(gpu.context()),
        }
    }

    /// From now on, every kernel and copy takes this many times as long. 1 restores the full speed.
    pub fn slow_down(&self, factor: u32) -> Result<()> {
        if let Backend::Cuda(gpu) = &self.0
            && factor > 1
        {
            gpu.meter.prepare_stalls(self)?;
        }
        self.switch(|switches| switches.stall_factor.store(factor.saturating_sub(1), Relaxed));
        Ok(())
    }
}
