//! Making memory readable by other ranks, for as long as the mode says.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::buffer::Block;
use crate::device::fresh_id;
use crate::drop_log::DropLog;
use crate::transport::ipc::Export;
use crate::transport::verbs::{self, Nic};
use crate::{Buffer, Error, Rank, Result};

/// When memory is registered (exported, on `ipc`), and for how long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Registration {
    /// A whole arena on its first remote use, until its pool is dropped.
    #[default]
    Pool,
    /// Each buffer on its first remote use, until it is freed.
    Once,
    /// Each message for its own duration, at both ends.
    PerMessage,
}

/// A live registration. It ends when the last operation or cache entry lets go.
pub(crate) struct Registered<Proof> {
    /// Never reused, so memory that is freed and allocated again cannot meet its old registration.
    pub id: u64,
    pub base: u64,
    pub proof: Proof,
    pub block: Arc<Block>,
    live: Arc<AtomicUsize>,
}

impl<Proof> Drop for Registered<Proof> {
    fn drop(&mut self) {
        self.live.fetch_sub(1, Relaxed);
    }
}

struct Cached<Proof> {
    registered: Arc<Registered<Proof>>,
    /// The peers that have been sent it, and so must unmap it.
    told: Vec<Rank>,
}

/// The registrations of one kind that outlive a message, by the id of their block or lease.
type Cache<Proof> = BTreeMap<u64, Cached<Proof>>;

struct Ledger {
    mode: Registration,
    limit: Option<usize>,
    live: Arc<AtomicUsize>,
    total: u64,
    peak: usize,
    /// The keys of the cached registrations whose buffers or pools are gone.
    freed: Arc<DropLog<u64>>,
}

pub(crate) struct Registry {
    ledger: Ledger,
    exports: Cache<Export>,
    regions: Cache<verbs::Registration>,
}

/// What covers `buffer` under `mode`: its key in a cache, its address and its length.
#[inline]
fn extent(buffer: &Buffer, mode: Registration) -> (u64, u64, usize) {
    let (lease, block) = (&buffer.lease, &buffer.lease.block);
    match mode {
        Registration::PerMessage => (0, buffer.address(), buffer.len()),
        Registration::Pool if lease.pool.is_some() => (block.id, block.address, block.len),
        _ => (lease.id, block.address + lease.range.start as u64, lease.range.len()),
    }
}

impl Ledger {
    fn cover<Proof>(
        &mut self,
        cache: &mut Cache<Proof>,
        buffer: &Buffer,
        mode: Registration,
        register: impl FnOnce(&Block, u64, usize) -> Result<Proof>,
    ) -> Result<Arc<Registered<Proof>>> {
        let (lease, block) = (&buffer.lease, &buffer.lease.block);
        let arena = lease.pool.as_ref().filter(|_| mode == Registration::Pool);
        let (key, base, len) = extent(buffer, mode);
        if let Some(cached) = cache.get(&key) {
            return Ok(cached.registered.clone());
        }
        let needed = self.live.load(Relaxed) + 1;
        if let Some(limit) = self.limit.filter(|&limit| needed > limit) {
            return Err(Error::RegistrationLimit { needed, limit });
        }
        let proof = register(block, base, len)?;
        self.live.fetch_add(1, Relaxed);
        self.total += 1;
        self.peak = self.peak.max(needed);
        let registered = Arc::new(Registered {
            id: fresh_id(),
            base,
            proof,
            block: block.clone(),
            live: self.live.clone(),
        });
        if mode != Registration::PerMessage {
            let owner =
                arena.map_or_else(|| &**lease.watchers.get_or_init(Box::default), |pool| &pool.watchers);
            owner.add(&self.freed, key);
            cache.insert(key, Cached { registered: registered.clone(), told: Vec::new() });
        }
        Ok(registered)
    }
}

impl Registry {
    pub fn new(mode: Registration, limit: Option<usize>) -> Self {
        let ledger = Ledger { mode, limit, live: Arc::default(), total: 0, peak: 0, freed: Arc::default() };
        Self { ledger, exports: Cache::new(), regions: Cache::new() }
    }

    pub fn is_per_message(&self) -> bool {
        self.ledger.mode == Registration::PerMessage
    }

    /// The export that covers `buffer`, if `peer` has been sent it already.
    #[inline]
    pub fn known_to(&self, buffer: &Buffer, peer: Rank) -> Option<&Registered<Export>> {
        let cached = self.exports.get(&extent(buffer, self.ledger.mode).0)?;
        cached.told.contains(&peer).then_some(&cached.registered)
    }

    /// An export that covers `buffer`, which the caller must send to `peer`.
    pub fn export_to(&mut self, buffer: &Buffer, peer: Rank) -> Result<Arc<Registered<Export>>> {
        let export = self.ledger.cover(&mut self.exports, buffer, self.ledger.mode, Export::new)?;
        if let Some(cached) = self.exports.get_mut(&extent(buffer, self.ledger.mode).0) {
            cached.told.push(peer);
        }
        Ok(export)
    }

    /// Staging buffers last for one message, so under `Once` it is their arena that is registered.
    pub fn register(
        &mut self,
        nic: &Nic,
        buffer: &Buffer,
        staging: bool,
    ) -> Result<Arc<Registered<verbs::Registration>>> {
        let mode = if staging && !self.is_per_message() { Registration::Pool } else { self.ledger.mode };
        // SAFETY: `Registered` keeps the block until the proof, which is declared first, has been dropped.
        self.ledger.cover(&mut self.regions, buffer, mode, |block, base, len| unsafe {
            register_with(nic, block, base, len)
        })
    }

    /// Whether anything registered has been freed since the last sweep.
    #[inline]
    pub fn may_be_stale(&self) -> bool {
        self.ledger.freed.has_entries()
    }

    /// Ends the registrations whose owners are gone, and names each peer that must unmap one.
    pub fn sweep(&mut self, revoke: impl FnMut(Rank, u64, &Arc<Block>)) {
        self.end(self.ledger.freed.take(), revoke);
    }

    /// As [`sweep`](Self::sweep), for every export.
    pub fn end_all(&mut self, revoke: impl FnMut(Rank, u64, &Arc<Block>)) {
        self.end(self.exports.keys().copied().collect(), revoke);
    }

    fn end(&mut self, keys: Vec<u64>, mut revoke: impl FnMut(Rank, u64, &Arc<Block>)) {
        for key in keys {
            self.regions.remove(&key);
            if let Some(Cached { registered, told }) = self.exports.remove(&key) {
                told.into_iter().for_each(|peer| revoke(peer, registered.id, &registered.block));
            }
        }
    }

    /// The registrations made, the most at once, and those live now.
    pub fn counts(&self) -> (u64, u64, u64) {
        (self.ledger.total, self.ledger.peak as u64, self.ledger.live.load(Relaxed) as u64)
    }

    pub fn restart_counts(&mut self) {
        (self.ledger.total, self.ledger.peak) = (0, self.ledger.live.load(Relaxed));
    }
}

/// Registers a range of `block` with the NIC: GPU memory by dma-buf, else by peer memory.
///
/// The block must outlive the result.
pub(crate) unsafe fn register_with(
    nic: &Nic,
    block: &Block,
    address: u64,
    len: usize,
) -> Result<verbs::Registration> {
    if let Some(gpu) = block.gpu() {
        use std::os::fd::AsRawFd;
        // SAFETY: the caller's promise.
        let by_dma_buf = |(fd, offset): (std::os::fd::OwnedFd, u64)| unsafe {
            nic.register(address, len, Some((fd.as_raw_fd(), offset))).ok()
        };
        if let Some(registration) = gpu.dma_buf(address, len).and_then(by_dma_buf) {
            return Ok(registration);
        }
        if !gpu.supports_peer_memory() {
            return Err(Error::Unavailable("the NIC cannot register this GPU's memory".into()));
        }
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { nic.register(address, len, None) }?)
}
