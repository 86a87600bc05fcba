//! Buffers cut from a few large arenas, so that few registrations cover them all.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use range_alloc::RangeAllocator;

use super::drop_log::DropWatchers;
use super::{Block, Placement};
use crate::{Buffer, Device, Error, Result};

const ALIGNMENT: usize = 256;
/// Arenas double from the first size to the largest; a larger request gets one of its own size.
const FIRST_ARENA: usize = 2 << 20;
const LARGEST_ARENA: usize = 256 << 20;
const FIRST_SIMULATED_ARENA: usize = 16 << 10;

/// A source of device buffers that other ranks can read. Clones share the arenas.
///
/// The pool owns the memory's lifetime, not the permission to overwrite it: that comes with the
/// [`Buffer`].
#[derive(Clone)]
pub struct Pool(Arc<Arenas>);

pub(crate) struct Arenas {
    device: Device,
    placement: Placement,
    list: Mutex<Vec<Arena>>,
    /// Held while an arena is allocated. That is slow, and must not keep others from the list.
    growing: Mutex<()>,
    /// The registries in which an arena is registered.
    pub watchers: DropWatchers,
}

struct Arena {
    block: Arc<Block>,
    free: RangeAllocator<usize>,
}

fn padded(len: usize) -> Option<usize> {
    len.max(1).checked_next_multiple_of(ALIGNMENT)
}

impl Pool {
    /// An empty pool, which grows on demand.
    pub fn new(device: &Device) -> Self {
        Self::placed(device, Placement::Shareable)
    }

    pub(crate) fn placed(device: &Device, placement: Placement) -> Self {
        let (list, growing, watchers) = Default::default();
        Self(Arc::new(Arenas { device: device.clone(), placement, list, growing, watchers }))
    }

    /// A buffer with unspecified contents, aligned to 256 bytes.
    pub fn allocate(&self, len: usize) -> Result<Buffer> {
        if let Some(buffer) = self.cut(len) {
            return Ok(buffer);
        }
        let size = padded(len).ok_or_else(|| Error::Misuse(format!("no buffer can hold {len} bytes")))?;
        let _growing = self.0.growing.lock();
        loop {
            if let Some(buffer) = self.cut(len) {
                return Ok(buffer);
            }
            let first = if self.0.device.is_simulated() { FIRST_SIMULATED_ARENA } else { FIRST_ARENA };
            let arena_size = (first << self.arenas().min(16)).min(LARGEST_ARENA).max(size);
            let block = Arc::new(self.0.device.block(arena_size, self.0.placement)?);
            self.0.list.lock().push(Arena { block, free: RangeAllocator::new(0..arena_size) });
        }
    }

    /// As [`allocate`](Self::allocate), but only from the arenas that there are, so it calls no driver.
    pub(crate) fn cut(&self, len: usize) -> Option<Buffer> {
        let (size, mut list) = (padded(len)?, self.0.list.lock());
        list.iter_mut().filter(|arena| arena.block.len >= size).find_map(|arena| {
            let range = arena.free.allocate_range(size).ok()?;
            Some(Buffer::lease(arena.block.clone(), range, len, Some(self.0.clone())))
        })
    }

    /// The number of arenas so far.
    pub fn arenas(&self) -> usize {
        self.0.list.lock().len()
    }
}

impl Arenas {
    pub fn give_back(&self, block: &Block, range: Range<usize>) {
        if let Some(arena) = self.list.lock().iter_mut().find(|arena| arena.block.id == block.id) {
            arena.free.free_range(range);
        }
    }
}
