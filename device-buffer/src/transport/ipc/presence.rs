//! How a dropped endpoint learns that its peers have unmapped its GPU memory.
//!
//! While an endpoint lives, it asks them and waits for their answers. A dropped one hears no answers, and
//! must not block. So each endpoint holds a small anonymous file open for as long as it may have anything
//! mapped. Its peers see through `/proc` when that file is closed, be it by a drop or by the process's end.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::device::host::{Memory, SharedFile};
use crate::{Patience, Rank, Result, World};

pub(super) struct Presence {
    /// This rank's file. Every mapping holds a clone.
    pub own: Arc<Option<Memory>>,
    /// The files of the peers, as far as this process can see them.
    pub files: BTreeMap<Rank, SharedFile>,
}

impl Presence {
    /// Collective. Another collective call must follow, so that no file is closed before all have looked.
    pub fn gather(world: &World, peers: &[Rank], patience: Patience) -> Result<Self> {
        let own = Memory::shareable(1).ok();
        let files = world.all_gather(&own.as_ref().and_then(Memory::export), patience)?;
        let visible = |&peer: &Rank| {
            Some((peer, files[peer.index()].clone().filter(|file| file.is_open() == Some(true))?))
        };
        Ok(Self { own: Arc::new(own), files: peers.iter().filter_map(visible).collect() })
    }
}
