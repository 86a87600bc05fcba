//! The host's part of `device/meter.rs`: the thread that does some work times it, and stalls after it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::device::meter::{Busy, MeterSwitches};

#[derive(Default)]
pub(crate) struct Meter {
    pub switches: MeterSwitches,
    /// Computing, then copying.
    nanoseconds: [AtomicU64; 2],
}

impl Meter {
    #[inline]
    pub fn run<T>(&self, is_copy: bool, work: impl FnOnce() -> T) -> T {
        let started = self.switches.is_on().then(Instant::now);
        let result = work();
        if let Some(started) = started {
            self.finish(is_copy, started);
        }
        result
    }

    fn finish(&self, is_copy: bool, started: Instant) {
        let stall_factor = self.switches.stall_factor();
        let length = started.elapsed() * (1 + stall_factor);
        while stall_factor > 0 && started.elapsed() < length {
            std::hint::spin_loop();
        }
        self.nanoseconds[usize::from(is_copy)].fetch_add(length.as_nanos() as u64, Relaxed);
    }

    pub fn busy(&self) -> Busy {
        let [computing, copying] =
            self.nanoseconds.each_ref().map(|sum| Duration::from_nanos(sum.load(Relaxed)));
        Busy { computing, copying }
    }
}
