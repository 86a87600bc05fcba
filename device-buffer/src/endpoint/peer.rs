//! What an endpoint keeps for one other rank.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::clock::Clock;
use super::core::{GetKey, PartKey};
use super::frame::{Record, Source};
use super::link::Link;
use super::liveness::Watch;
use crate::buffer::Block;
use crate::quarantine::Quarantine;
use crate::transport::ipc::{Export, Mapping};
use crate::{Device, Error, Liveness, Rank, Result};

/// With this many waiting, acknowledgements go at once.
const MAX_HELD_ACKS: usize = 4096;
/// Nor do they wait longer than this, whatever the next message itself is waiting for.
const MAX_ACK_HOLD: Duration = Duration::from_millis(200);

/// The ranks met so far, in order. Every message looks its peer up several times.
#[derive(Default)]
pub(super) struct Peers {
    ranks: Vec<Rank>,
    peers: Vec<Peer>,
}

impl Peers {
    #[inline]
    pub fn of(&mut self, rank: Rank) -> &mut Peer {
        let place = self.ranks.binary_search(&rank).unwrap_or_else(|place| self.meet(rank, place));
        &mut self.peers[place]
    }

    #[cold]
    fn meet(&mut self, rank: Rank, place: usize) -> usize {
        self.ranks.insert(place, rank);
        self.peers.insert(place, Peer::default());
        place
    }

    pub fn nth(&mut self, place: usize) -> Option<(Rank, &mut Peer)> {
        self.ranks.get(place).copied().zip(self.peers.get_mut(place))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Rank, &mut Peer)> {
        self.ranks.iter().copied().zip(&mut self.peers)
    }
}

/// How long the oldest acknowledgement has waited for a message to ride on.
#[derive(Clone, Copy, Default)]
enum Hold {
    #[default]
    NotYet,
    OnePass,
    Since(Duration),
}

#[derive(Default)]
pub(super) struct Peer {
    pub link: Link,
    pub watch: Watch,
    pub loss: Option<Loss>,
    /// Each part, and whether it was read.
    acks: Vec<(u64, bool)>,
    hold: Hold,
    /// Parts that wait only for the device: a message to this peer is coming soon.
    pub unpublished: usize,
    pub open_gets: usize,
    /// The number of the record after the newest acknowledgement.
    acks_end: u64,
    pub delayed: VecDeque<DelayedFrame>,
    /// Requested parts, which the wire must carry in this order.
    pub serving: VecDeque<PartKey>,
    /// How many payloads this rank has requested from the peer, and how many it has posted for it.
    pub requested: u64,
    pub served: u64,
    /// RDMA reads that wait for a connection.
    pub parked: Vec<GetKey>,
    pub regions: BTreeMap<u64, Region>,
    /// Our memory that the peer has been told to unmap. CUDA forbids freeing it sooner.
    pub revoking: BTreeMap<u64, Arc<Block>>,
    pub quarantine: Vec<Quarantine>,
}

/// A frame that the configured latency holds back.
pub(super) struct DelayedFrame {
    pub due: Duration,
    /// No record in it, or in a later frame of its connection, has a lower number.
    pub first_record: u64,
    pub bytes: Vec<u8>,
}

pub(super) struct Loss {
    pub error: Error,
    pub liveness: Liveness,
    pub farewell_sent: bool,
    /// Whether the peer is known to touch this rank's memory no more.
    pub has_let_go: bool,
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

    fn mapped(&self, gpu: Option<usize>) -> Option<&Arc<Mapping>> {
        self.mappings.iter().find(|(ordinal, _)| *ordinal == gpu).map(|(_, mapping)| mapping)
    }

    pub fn mapping(&mut self, device: &Device) -> Result<Arc<Mapping>> {
        if let Some(mapping) = self.mapped(device.ordinal()) {
            return Ok(mapping.clone());
        }
        let mapping = Arc::new(self.export.map(device)?);
        self.mappings.push((device.ordinal(), mapping.clone()));
        Ok(mapping)
    }
}

impl Peer {
    /// Where the host's cores can read an offer of this peer's, without mapping anything first.
    #[inline]
    pub fn host_address(&self, source: &Source) -> Option<u64> {
        match source {
            _ if self.loss.is_some() => None,
            Source::Address { address, gpu: None } => Some(*address),
            Source::Region { region, offset } => {
                Some(self.regions.get(region)?.mapped(None)?.address() + offset)
            }
            _ => None,
        }
    }

    pub fn acknowledge(&mut self, part: u64, read: bool) {
        if self.loss.is_none() {
            self.acks.push((part, read));
        }
    }

    pub fn revoke(&mut self, region: u64, block: &Arc<Block>) {
        match &self.loss {
            None => self.link.push(Record::Revoke { region }),
            Some(loss) if loss.has_let_go => return,
            // A peer that is only silent still has it mapped.
            Some(_) => {}
        }
        self.revoking.insert(region, block.clone());
    }

    /// Moves the held acknowledgements to the link if it is time. Returns how many ride on another
    /// message, and how many go alone.
    ///
    /// They sit out one pass even when nothing is coming, since the user may be about to reply.
    pub fn release_acks(&mut self, clock: &Clock, may_hold: bool) -> (u64, u64) {
        let (count, ride) = (self.acks.len(), self.link.has_unsent());
        if count == 0 || may_hold && !ride && count < MAX_HELD_ACKS && self.holds_on(clock) {
            return (0, 0);
        }
        self.hold = Hold::NotYet;
        self.acks.drain(..).for_each(|(part, read)| self.link.push(Record::Ack { part, read }));
        self.acks_end = self.link.end();
        if ride { (count as u64, 0) } else { (0, count as u64) }
    }

    /// Whether a released acknowledgement among the first `end` records may still be in this process.
    pub fn awaits_acks(&self, end: u64, wire_has_room: bool) -> bool {
        let end = end.min(self.acks_end);
        let is_delayed = self.delayed.front().is_some_and(|frame| frame.first_record < end);
        self.link.delivered() < end && (self.link.next() < end || is_delayed || !wire_has_room)
    }

    fn holds_on(&mut self, clock: &Clock) -> bool {
        self.hold = match self.hold {
            Hold::NotYet => Hold::OnePass,
            _ if self.unpublished == 0 => return false,
            Hold::OnePass => Hold::Since(clock.now()),
            Hold::Since(start) => return clock.now() < start.saturating_add(MAX_ACK_HOLD),
        };
        true
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        !self.acks.is_empty() || self.link.has_unsent() || self.link.has_frame() || !self.delayed.is_empty()
    }

    pub fn abandon(&mut self) {
        self.link.abandon();
        self.acks.clear();
        self.delayed.clear();
        self.serving.clear();
        self.regions.clear();
    }
}
