//! The state behind an endpoint's lock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use slotmap::{Key, KeyData, SlotMap, new_key_type};

use super::clock::Clock;
use super::device_work::{DeviceWork, StreamBatch};
use super::gets::Get;
use super::liveness::WatchedTime;
use super::notice::DroppedOffers;
use super::peer::{Peer, Peers};
use super::sends::{Send, SendPart};
use super::{Notice, Offer, Outcome};
use crate::memory::registration::Registry;
use crate::memory::staging::StagingArea;
use crate::transport::Transports;
use crate::transport::payloads::Payloads;
use crate::transport::provider::{Descriptor, Hold, Services};
use crate::wire::{Wire, Wires};
use crate::{Buffer, Config, Device, Error, Rank, Result, Stats};

// Keys carry a generation, so a stale one from the wire finds nothing.
new_key_type! {
    pub(super) struct SendKey;
    pub(super) struct PartKey;
    pub(super) struct GetKey;
    pub(super) struct ArrivalKey;
}

pub(super) fn to_wire(key: impl Key) -> u64 {
    key.data().as_ffi()
}

pub(super) fn from_wire<K: Key>(id: u64) -> K {
    KeyData::from_ffi(id).into()
}

/// What to do when a stream has got to some point.
pub(super) enum Step {
    Publish(PartKey),
    Serve(PartKey),
    Read(GetKey),
    FinishGet(GetKey),
}

/// What to do when a peer's memory has been unmapped.
pub(super) enum AfterUnmap {
    FinishGet(GetKey),
    Tell(Rank, Option<Descriptor>),
}

#[cold]
pub(super) fn unknown_transport() -> Error {
    Error::Transport("the two ranks do not agree on a transport; give all ranks the same one".into())
}

/// What waits for a port's next poll.
#[derive(Default)]
pub(super) struct Mailbox {
    pub notices: VecDeque<Notice>,
    /// Sends whose callbacks are due, by token.
    pub callbacks: VecDeque<(u64, Buffer, Outcome)>,
    /// Its port has been dropped, so whatever comes for it is dropped too.
    pub closed: bool,
}

impl Mailbox {
    #[inline(always)]
    pub fn post(&mut self, notice: Notice) {
        if !self.closed {
            self.notices.push_back(notice);
        }
    }
}

pub(super) struct Core {
    pub rank: Rank,
    pub size: usize,
    pub config: Config,
    /// Where pushed bytes are staged, before any get names a device.
    pub device: Device,
    pub clock: Clock,

    // The transports and the wires come before the operations, so that they let go of the memory first.
    pub transports: Transports,
    pub services: Services,
    /// By the ordinal of each device that has needed one.
    pub staging: BTreeMap<Option<usize>, StagingArea>,
    pub peers: Peers,

    pub sends: SlotMap<SendKey, Send>,
    pub parts: SlotMap<PartKey, SendPart>,
    pub gets: SlotMap<GetKey, Get>,
    pub postponed_gets: VecDeque<GetKey>,
    /// Pushed offers, each with its port: those whose receives have been posted, and the others.
    pub arrivals: SlotMap<ArrivalKey, (u16, Offer)>,
    pub unposted_arrivals: VecDeque<(u16, Offer)>,
    pub is_posting_arrivals: bool,
    pub device_work: DeviceWork<Step>,
    /// Mappings that the next pass drops, without the lock.
    pub releases: Vec<(Hold, AfterUnmap)>,
    pub is_unmapping: bool,

    pub mailboxes: Vec<Mailbox>,
    pub dropped_offers: DroppedOffers,
    /// A clone of that from the last offer that was read, which saves the next one two atomic operations.
    spare_drop_log: Option<DroppedOffers>,

    /// Whether a check is open or a peer is lost, so that even a caller that only polls keeps the watch.
    pub watchful: bool,
    /// When the watch is next kept for a caller that polls, and for one that waits.
    pub next_watch: [Duration; 2],
    pub watched: WatchedTime,
    pub first_loss: Option<Error>,
    /// Once the device or the wire has failed, every call reports it.
    pub fault: Option<Error>,

    pub stats: Stats,
    /// How often the connection to each peer was made again.
    pub reconnected: BTreeMap<Rank, u64>,

    // These are kept only for their capacity.
    pub frame: Vec<u8>,
    pub spare_steps: Vec<Step>,
    pub spare_batch: Vec<StreamBatch>,
}

impl Core {
    pub fn new(
        rank: Rank,
        size: usize,
        device: Device,
        config: Config,
        clock: Clock,
        transports: Transports,
        wire: Option<Box<dyn Wire>>,
    ) -> Self {
        Self {
            services: Services {
                registry: Registry::new(config.registration, config.registration_limit),
                payloads: Payloads::new(Wires::new(rank, wire)),
                events: VecDeque::new(),
                wants_poll: false,
            },
            rank,
            size,
            config,
            device,
            clock,
            transports,
            staging: BTreeMap::new(),
            peers: Peers::default(),
            sends: SlotMap::default(),
            parts: SlotMap::default(),
            gets: SlotMap::default(),
            postponed_gets: VecDeque::new(),
            arrivals: SlotMap::default(),
            unposted_arrivals: VecDeque::new(),
            is_posting_arrivals: false,
            device_work: DeviceWork::new(),
            releases: Vec::new(),
            is_unmapping: false,
            mailboxes: Vec::new(),
            dropped_offers: DroppedOffers::default(),
            spare_drop_log: None,
            watchful: false,
            next_watch: [Duration::ZERO; 2],
            watched: WatchedTime::default(),
            first_loss: None,
            fault: None,
            stats: Stats::default(),
            reconnected: BTreeMap::new(),
            frame: Vec::new(),
            spare_steps: Vec::new(),
            spare_batch: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn wires(&mut self) -> &mut Wires {
        &mut self.services.payloads.wires
    }

    /// Why nothing can be done with `rank` any more, if that is so.
    #[inline(always)]
    pub fn peer_error(&mut self, rank: Rank) -> Option<&Error> {
        self.peers.of(rank).loss.as_ref().map(|loss| &loss.error).or(self.fault.as_ref())
    }

    #[inline]
    pub fn peer(&mut self, rank: Rank) -> &mut Peer {
        self.peers.of(rank)
    }

    pub fn check_rank(&self, rank: Rank) -> Result<()> {
        match rank.index() < self.size {
            true => Ok(()),
            false => Err(Error::Misuse(format!("there is no rank {rank} in a job of {}", self.size))),
        }
    }

    #[inline]
    pub fn mailbox(&mut self, port: u16) -> &mut Mailbox {
        let port = usize::from(port);
        if self.mailboxes.len() <= port {
            self.add_mailboxes(port + 1);
        }
        &mut self.mailboxes[port]
    }

    #[cold]
    fn add_mailboxes(&mut self, total: usize) {
        // A port that is opened late still hears of every loss.
        let losses: Vec<_> =
            self.peers.iter_mut().filter_map(|(_, peer)| Some(peer.loss.as_ref()?.error.clone())).collect();
        let notices = || losses.iter().cloned().map(Notice::Lost).collect();
        self.mailboxes.resize_with(total, || Mailbox { notices: notices(), ..Mailbox::default() });
    }

    #[inline(always)]
    pub fn notify(&mut self, port: u16, notice: Notice) {
        self.mailbox(port).post(notice);
    }

    /// Hands an offer to the user. From here on, dropping it declines it.
    #[inline(always)]
    pub fn deliver(&mut self, port: u16, mut offer: Offer) {
        offer.on_drop = self.spare_drop_log.take().or_else(|| Some(self.dropped_offers.clone()));
        self.notify(port, Notice::Offer(offer));
    }

    /// Takes an offer back from the user, to answer it. False if it belongs to another endpoint.
    #[inline]
    pub fn redeem(&mut self, offer: &mut Offer) -> bool {
        let log = offer.on_drop.take_if(|log| Arc::ptr_eq(log, &self.dropped_offers));
        log.map(|log| self.spare_drop_log = Some(log)).is_some()
    }

    #[cold]
    pub fn decline_dropped_offers(&mut self) {
        for (rank, part) in self.dropped_offers.take() {
            self.peer(rank).acknowledge(part, false);
        }
    }
}

/// Who posted an operation.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub port: u16,
    pub token: u64,
}
