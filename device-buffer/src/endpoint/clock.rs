//! An endpoint's time. It is read only when something waits for it, so that a pass stays short.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::wire::memory::Fabric;

pub(crate) enum Clock {
    /// With its start.
    Real(Instant),
    Virtual(Arc<Mutex<Fabric>>),
}

impl Clock {
    pub(super) fn now(&self) -> Duration {
        match self {
            Self::Real(start) => start.elapsed(),
            Self::Virtual(fabric) => fabric.lock().now,
        }
    }
}
