//! How a destructor tells an endpoint that something has ended.
//!
//! A destructor may run on any thread, and even under the endpoint's own lock, so it cannot take that
//! lock. It leaves an entry in a log, which the endpoint reads in its next pass.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

#[derive(Debug, Default)]
pub(crate) struct DropLog<Entry> {
    /// Lets a pass look without the lock.
    has_entries: AtomicBool,
    entries: Mutex<Vec<Entry>>,
}

impl<Entry> DropLog<Entry> {
    #[cold]
    pub fn push(&self, entry: Entry) {
        let mut entries = self.entries.lock();
        entries.push(entry);
        self.has_entries.store(true, Relaxed);
    }

    #[inline]
    pub fn has_entries(&self) -> bool {
        self.has_entries.load(Relaxed)
    }

    pub fn take(&self) -> Vec<Entry> {
        let mut entries = self.entries.lock();
        self.has_entries.store(false, Relaxed);
        std::mem::take(&mut entries)
    }
}

/// The logs that are to hear of its owner's end, each with the id that it knows the owner by.
#[derive(Default)]
pub(crate) struct DropWatchers(Mutex<Vec<(Weak<DropLog<u64>>, u64)>>);

impl DropWatchers {
    pub fn add(&self, log: &Arc<DropLog<u64>>, id: u64) {
        let mut watchers = self.0.lock();
        // A pool may outlive any number of endpoints.
        watchers.retain(|(log, _)| log.strong_count() > 0);
        watchers.push((Arc::downgrade(log), id));
    }
}

impl Drop for DropWatchers {
    fn drop(&mut self) {
        for (log, id) in self.0.get_mut().drain(..) {
            log.upgrade().inspect(|log| log.push(id));
        }
    }
}
