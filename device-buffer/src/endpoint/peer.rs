//! What an endpoint keeps for one other rank.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::core::{GetKey, PartKey};
use super::frame::Record;
use super::link::Link;
use super::liveness::Watch;
use crate::buffer::{Block, Quarantine};
use crate::transport::ipc::{Export, Mapping};
use crate::{Device, Error, Liveness, Result};

/// With this many waiting, acknowledgements go at once.
const MAX_HELD_ACKS: usize = 4096;
/// Nor do they wait longer than this, whatever the next message itself is waiting for.
const MAX_ACK_HOLD: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Peer {
    pub link: Link,
    pub watch: Watch,
    pub loss: Option<Loss>,
    acks: Vec<Record>,
    acks_held_since: Option<Duration>,
    /// Parts that wait only for the device: a message to this peer is coming soon.
    pub unpublished: usize,
    pub open_gets: usize,
    /// Frames held back by the configured latency, with when each is due.
    pub delayed: VecDeque<(Duration, Vec<u8>)>,
    /// Requested parts, which the wire must carry in this order.
    pub serving: VecDeque<PartKey>,
    /// RDMA reads that wait for a connection.
    pub parked: Vec<GetKey>,
    pub regions: BTreeMap<u64, Region>,
    /// Our memory that the peer has been told to unmap. CUDA forbids freeing it sooner.
    pub revoking: BTreeMap<u64, Arc<Block>>,
    pub quarantine: Vec<Quarantine>,
}

pub(super) struct Loss {
    pub error: Error,
    pub liveness: Liveness,
    pub farewell_sent: bool,
}

/// A range of the peer's memory, with a mapping for each of our devices that has read it.
pub(super) struct Region {
    export: Export,
    mappings: Vec<(Option<usize>, Arc<Mapping>)>,
}

impl Region {
    pub fn new(export: Export) -> Self {
        Self { export, mappings: Vec::new() }
    }

    pub fn mapping(&mut self, device: &Device) -> Result<Arc<Mapping>> {
        if let Some((_, mapping)) = self.mappings.iter().find(|(ordinal, _)| *ordinal == device.ordinal()) {
            return Ok(mapping.clone());
        }
        let mapping = Arc::new(self.export.map(device)?);
        self.mappings.push((device.ordinal(), mapping.clone()));
        Ok(mapping)
    }
}

impl Peer {
    pub fn acknowledge(&mut self, part: u64, read: bool) {
        if self.loss.is_none() {
            self.acks.push(Record::Ack { part, read });
        }
    }

    pub fn revoke(&mut self, region: u64, block: &Arc<Block>) {
        if self.loss.is_none() {
            self.link.push(Record::Revoke { region });
            self.revoking.insert(region, block.clone());
        }
    }

    /// Moves the held acknowledgements to the link if it is time. Returns how many ride on another
    /// message, and how many go alone.
    ///
    /// They sit out one pass even when nothing is coming, since the user may be about to reply.
    pub fn release_acks(&mut self, now: Duration, may_hold: bool) -> (u64, u64) {
        let count = self.acks.len();
        if count == 0 {
            return (0, 0);
        }
        let ride = self.link.has_unsent();
        let overdue =
            self.acks_held_since.is_some_and(|since| self.unpublished == 0 || now >= since + MAX_ACK_HOLD);
        if may_hold && !ride && !overdue && count < MAX_HELD_ACKS {
            self.acks_held_since.get_or_insert(now);
            return (0, 0);
        }
        self.acks_held_since = None;
        self.acks.drain(..).for_each(|ack| self.link.push(ack));
        if ride { (count as u64, 0) } else { (0, count as u64) }
    }

    pub fn abandon(&mut self) {
        self.link.abandon();
        self.acks.clear();
        self.delayed.clear();
        self.serving.clear();
        self.regions.clear();
    }
}
