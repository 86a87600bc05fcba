//! Keeping exported GPU memory until no other process has it mapped, even past its endpoint's end.
//!
//! CUDA forbids freeing it sooner. While an endpoint lives, it asks its peers to unmap and waits for
//! their answers. A dropped one hears no answers, and must not block. So each endpoint holds a small
//! anonymous file open for as long as it may have anything mapped. Its peers see through `/proc` when
//! that file is closed, be it by a drop or by the process's end.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::buffer::Block;
use crate::device::host::{Memory, SharedFile};
use crate::{Path, Patience, Rank, Result, World};

/// The exports of dropped endpoints, by the file of a peer that may have them mapped. If that file
/// cannot be seen, they are kept until this process ends.
static ORPHANS: Mutex<BTreeMap<Option<SharedFile>, Vec<Arc<Block>>>> = Mutex::new(BTreeMap::new());

/// The peers that can map this rank's memory, and this rank's own file.
#[derive(Default)]
pub(crate) struct Importers {
    own: Option<Memory>,
    files: BTreeMap<Rank, SharedFile>,
}

impl Importers {
    /// Collective. Another collective call must follow, so that no file is closed before all have looked.
    pub fn gather(world: &World, paths: &[Path], patience: Patience) -> Result<Self> {
        let own = paths.contains(&Path::Ipc).then(|| Memory::shareable(1).ok()).flatten();
        let files = world.all_gather(&own.as_ref().and_then(Memory::export), patience)?;
        free_unmapped();
        let visible = |((rank, path), file): ((u32, &Path), Option<SharedFile>)| {
            Some((Rank(rank), file.filter(|file| *path == Path::Ipc && file.is_open() == Some(true))?))
        };
        Ok(Self { own, files: (0..).zip(paths).zip(files).filter_map(visible).collect() })
    }

    /// Keeps `block` until `peer` has dropped its endpoint. A mapping of host memory keeps its own pages.
    pub fn keep_for(&self, peer: Rank, block: &Arc<Block>) {
        if block.gpu().is_some() {
            ORPHANS.lock().entry(self.files.get(&peer).cloned()).or_default().push(block.clone());
        }
    }

    /// For an endpoint that leaves a mapping behind.
    pub fn stay_for_good(&mut self) {
        std::mem::forget(self.own.take());
    }
}

impl Drop for Importers {
    fn drop(&mut self) {
        free_unmapped();
    }
}

/// Frees the exports of dropped endpoints that no peer has mapped any more.
pub(crate) fn free_unmapped() {
    ORPHANS.lock().retain(|file, _| file.as_ref().and_then(SharedFile::is_open) != Some(false));
}
