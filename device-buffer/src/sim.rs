//! Real endpoints over a seeded virtual network and virtual devices, in virtual time.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::device::Backend;
use crate::device::host::Host;
use crate::endpoint::Clock;
use crate::wire::memory::{Fabric, MemoryWire};
use crate::{Config, Device, Endpoint, Rank};

/// A job of virtual ranks in one thread. The same seed and the same calls give the same run.
///
/// Nothing moves by itself. Time passes in [`advance`](Self::advance), an endpoint moves when a port
/// is polled, and a device takes one small step in each [`Device::help`], on a stream that the seed
/// picks. Its copies go in two halves, so reads can tear. Frames between two ranks keep their order,
/// and others overtake them. The ports' blocking waits have no use here.
pub struct Simulation {
    fabric: Arc<Mutex<Fabric>>,
    seed: u64,
    ranks: usize,
}

impl Simulation {
    /// A network of `ranks` that delays each message by up to `max_delay`.
    pub fn new(seed: u64, ranks: usize, max_delay: Duration) -> Self {
        Self { fabric: Fabric::shared(seed, max_delay), seed, ranks }
    }

    /// Brings up one rank; call it once for each.
    ///
    /// Gets are one-sided, unless the transport is `Mpi` or `Staged`.
    ///
    /// # Safety
    /// Virtual ranks read each other's memory by address. So once an endpoint with unfinished sends
    /// or gets has been dropped, no device of this simulation may be helped or waited for. Nor may a
    /// rank that has been [killed](Self::kill) be polled, or its device helped.
    pub unsafe fn start(&self, rank: Rank, config: Config) -> (Device, Endpoint) {
        let device = Device(Backend::Host(Arc::new(Host::simulated(self.seed ^ u64::from(rank.0) << 32))));
        let wire = Box::new(MemoryWire { fabric: self.fabric.clone(), rank });
        let endpoint =
            Endpoint::simulated(rank, self.ranks, &device, config, Clock::Virtual(self.fabric.clone()), wire);
        (device, endpoint)
    }

    /// Lets time pass, and returns the time since the start.
    pub fn advance(&self, by: Duration) -> Duration {
        let mut fabric = self.fabric.lock();
        fabric.now = fabric.now.saturating_add(by);
        fabric.now
    }

    /// Lets the other ranks see that `rank` has died. The caller stops polling it.
    pub fn kill(&self, rank: Rank) {
        self.fabric.lock().kill(rank);
    }
}
