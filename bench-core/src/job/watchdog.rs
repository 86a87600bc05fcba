//! A limit on calls that have none of their own, such as `MPI_Init`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

/// Time is counted in these, so a suspension of the process counts as one.
const TICK: Duration = Duration::from_millis(50);

/// Acts from a thread of its own, unless it is fed or dropped in time.
pub struct Watchdog {
    fed: Arc<AtomicBool>,
    _stop: Sender<()>,
}

impl Watchdog {
    /// Without a thread to spare there is no watch, which is no reason to fail.
    pub(super) fn start(limit: Duration, act: impl FnOnce() + Send + 'static) -> Self {
        let (fed, (_stop, stopped)) = (Arc::<AtomicBool>::default(), channel());
        let watchdog = Self { fed: fed.clone(), _stop };
        let _ = std::thread::Builder::new().name("watchdog".into()).spawn(move || {
            let mut waited = Duration::ZERO;
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                waited = if fed.swap(false, Relaxed) { Duration::ZERO } else { waited + TICK };
                if waited >= limit {
                    return act();
                }
            }
        });
        watchdog
    }

    /// Starts the time again.
    pub fn feed(&self) {
        self.fed.store(true, Relaxed);
    }
}
