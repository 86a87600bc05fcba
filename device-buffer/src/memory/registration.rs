//! Registrations of this rank's memory, kept for as long as the [`Registration`] mode says.
//!
//! What a registration is, its *handle*, is up to each transport: an IPC export, or a NIC's memory region.
//! A transport looks in its [`Cache`]. If that has nothing, it makes the handle for the [`Extent`] that it
//! is told, without the endpoint's lock, and brings it to the cache. The endpoint's one [`Registry`] counts
//! for all of them, and hears when a cached registration's buffer or pool is dropped.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::drop_log::DropLog;
use super::{Block, Buffer};
use crate::device::fresh_id;
use crate::{Error, Registration, Result};

/// A live registration. It ends when the last operation or cache entry lets go.
pub(crate) struct Registered<Handle> {
    /// Never reused.
    pub id: u64,
    pub base: u64,
    /// Declared before the block, so that it ends first.
    pub handle: Handle,
    pub block: Arc<Block>,
    live: Arc<AtomicUsize>,
}

impl<Handle> Drop for Registered<Handle> {
    fn drop(&mut self) {
        self.live.fetch_sub(1, Relaxed);
    }
}

/// The memory that one registration covers.
pub(crate) struct Extent {
    pub block: Arc<Block>,
    pub base: u64,
    pub len: usize,
}

/// The limit and the counts of an endpoint's registrations.
pub(crate) struct Registry {
    pub mode: Registration,
    limit: Option<usize>,
    live: Arc<AtomicUsize>,
    total: u64,
    peak: usize,
    /// The keys of the cached registrations whose buffers or pools are gone.
    pub freed: Arc<DropLog<u64>>,
}

impl Registry {
    pub fn new(mode: Registration, limit: Option<usize>) -> Self {
        Self { mode, limit, live: Arc::default(), total: 0, peak: 0, freed: Arc::default() }
    }

    /// What must be registered for `buffer`'s sake, if the limit allows one more.
    pub fn extent(&self, buffer: &Buffer, mode: Registration) -> Result<Extent> {
        let needed = self.live.load(Relaxed) + 1;
        if let Some(limit) = self.limit.filter(|&limit| needed > limit) {
            return Err(Error::RegistrationLimit { needed, limit });
        }
        let (lease, block) = (&buffer.lease, buffer.lease.block.clone());
        let (base, len) = match mode {
            Registration::PerMessage => (buffer.address(), buffer.len()),
            Registration::Pool if lease.pool.is_some() => (block.address, block.len),
            _ => (block.address + lease.range.start as u64, lease.range.len()),
        };
        Ok(Extent { block, base, len })
    }

    /// The registrations made, the most at once, and those live now.
    pub fn counts(&self) -> (u64, u64, u64) {
        (self.total, self.peak as u64, self.live.load(Relaxed) as u64)
    }

    pub fn restart_counts(&mut self) {
        (self.total, self.peak) = (0, self.live.load(Relaxed));
    }
}

/// A registration that outlives its message, and whatever its transport notes about it.
pub(crate) struct Cached<Handle, Note> {
    pub registered: Arc<Registered<Handle>>,
    pub note: Note,
}

/// One transport's cached registrations, by the id of their block or lease.
pub(crate) struct Cache<Handle, Note>(pub BTreeMap<u64, Cached<Handle, Note>>);

/// No block or lease has the id 0, so under `PerMessage` nothing is ever found.
#[inline]
fn key(buffer: &Buffer, mode: Registration) -> u64 {
    match mode {
        Registration::PerMessage => 0,
        Registration::Pool if buffer.lease.pool.is_some() => buffer.lease.block.id,
        _ => buffer.lease.id,
    }
}

impl<Handle, Note: Default> Cache<Handle, Note> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    #[inline]
    pub fn find(&mut self, buffer: &Buffer, mode: Registration) -> Option<&mut Cached<Handle, Note>> {
        self.0.get_mut(&key(buffer, mode))
    }

    /// Counts `handle`, which covers `buffer`'s extent, and keeps it unless it is for one message.
    pub fn admit(
        &mut self,
        registry: &mut Registry,
        buffer: &Buffer,
        mode: Registration,
        handle: Handle,
    ) -> Result<Arc<Registered<Handle>>> {
        // Another thread may have taken the last place while the handle was being made.
        let Extent { block, base, .. } = registry.extent(buffer, mode)?;
        registry.total += 1;
        registry.peak = registry.peak.max(registry.live.fetch_add(1, Relaxed) + 1);
        let registered =
            Arc::new(Registered { id: fresh_id(), base, handle, block, live: registry.live.clone() });
        if mode != Registration::PerMessage {
            let (lease, key) = (&buffer.lease, key(buffer, mode));
            let pool = lease.pool.as_ref().filter(|_| mode == Registration::Pool);
            let owner =
                pool.map_or_else(|| &**lease.watchers.get_or_init(Box::default), |pool| &pool.watchers);
            owner.add(&registry.freed, key);
            let old = self.0.insert(key, Cached { registered: registered.clone(), note: Note::default() });
            debug_assert!(old.is_none(), "the caller has looked in the cache under the same lock");
        }
        Ok(registered)
    }
}
