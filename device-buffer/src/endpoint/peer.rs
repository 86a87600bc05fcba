//! What an endpoint keeps for one other rank.

use std::collections::VecDeque;
use std::time::Duration;

use super::clock::Clock;
use super::core::PartKey;
use super::frame::Record;
use super::link::Link;
use super::liveness::Watch;
use crate::memory::quarantine::Quarantine;
use crate::{Error, Liveness, Rank};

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
enum AckHold {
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
    hold: AckHold,
    /// Parts that wait only for the device: a message to this peer is coming soon.
    pub unpublished: usize,
    /// The gets, and the mappings about to be dropped, that may touch the peer's memory.
    pub open_gets: usize,
    pub releases: usize,
    /// The number of the record after the newest acknowledgement.
    acks_end: u64,
    pub delayed: VecDeque<DelayedFrame>,
    /// The parts that it has requested and that have not been served, each with its get, oldest first.
    pub requests: VecDeque<(PartKey, u64)>,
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
    /// What the transports have to say in the farewell, until that is sent.
    pub farewell_counts: Option<Vec<u64>>,
    /// Whether the peer is known to touch this rank's memory no more.
    pub has_released_memory: bool,
}

impl Peer {
    #[inline(always)]
    pub fn acknowledge(&mut self, part: u64, read: bool) {
        if self.loss.is_none() {
            self.acks.push((part, read));
        }
    }

    pub fn push_unless_lost(&mut self, record: Record) {
        if self.loss.is_none() {
            self.link.push(record);
        }
    }

    /// Moves the held acknowledgements to the link if it is time. Returns how many ride on another
    /// message, and how many go alone.
    ///
    /// They sit out one pass even when nothing is coming, since the user may be about to reply.
    #[inline(always)]
    pub fn release_acks(&mut self, clock: &Clock, may_hold: bool) -> (u64, u64) {
        let (count, ride) = (self.acks.len(), self.link.has_unsent());
        if count == 0 || may_hold && !ride && count < MAX_HELD_ACKS && self.holds_on(clock) {
            return (0, 0);
        }
        self.hold = AckHold::NotYet;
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
            AckHold::NotYet => AckHold::OnePass,
            _ if self.unpublished == 0 => return false,
            AckHold::OnePass => AckHold::Since(clock.now()),
            AckHold::Since(start) => return clock.now() < start.saturating_add(MAX_ACK_HOLD),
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
        self.requests.clear();
    }
}
