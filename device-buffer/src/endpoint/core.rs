//! The state behind an endpoint's lock, and the pass that moves it on.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use slotmap::{Key, KeyData, SlotMap, new_key_type};

use super::clock::Clock;
use super::device_work::DeviceWork;
use super::gets::Get;
use super::liveness::WatchedTime;
use super::notice::DroppedOffers;
use super::peer::{Peer, Peers};
use super::sends::{Part, Send};
use super::wires::Wires;
use super::{Config, Notice, Offer, Outcome, Stats};
use crate::device::Placement;
use crate::quarantine::Quarantine;
use crate::registration::Registry;
use crate::transport::importers::Importers;
use crate::transport::survey::Routes;
use crate::wire::{Direction, Lane, Payload, Wire, WireNews};
use crate::{Buffer, Device, Error, Path, Pool, Rank, Result, Stream, StreamOptions};

// Keys carry a generation, so a stale one from the wire finds nothing.
new_key_type! {
    pub(super) struct SendKey;
    pub(super) struct PartKey;
    pub(super) struct GetKey;
    pub(super) struct PayloadKey;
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
    StartGet(GetKey),
    FinishGet(GetKey),
}

/// What to do when the wire has moved a payload. Each keeps the payload's memory until then.
pub(super) enum Moved {
    /// A staging buffer, or the bytes of a part.
    Release(Option<PartKey>, Buffer),
    Deliver(u16, Offer),
    Land(GetKey, Buffer),
    /// Its operation was cancelled, but the wire may yet touch the memory.
    Lift(#[expect(dead_code, reason = "held for its drop")] Quarantine),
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

pub(super) struct Core {
    pub rank: Rank,
    pub size: usize,
    pub config: Config,
    /// Where pushed bytes are staged, before any get names a device.
    pub device: Device,
    pub clock: Clock,
    /// Whether a check is open or a peer is lost, so that even a caller that only polls keeps the watch.
    pub watchful: bool,
    /// When the watch is next kept for a caller that polls, and for one that waits.
    pub next_watch: [Duration; 2],
    pub watched: WatchedTime,
    // The wires and the NIC come before the operations, so that they let go of the memory first.
    pub wires: Wires,
    pub routes: Routes,
    pub peers: Peers,
    /// After the peers, whose memory must be unmapped before they are told so.
    pub importers: Importers,
    /// The GPU whose addresses the wire has been given.
    pub wire_gpu: Option<Device>,
    pub mailboxes: Vec<Mailbox>,
    dropped_offers: DroppedOffers,
    /// A clone of that from the last offer that was read, which saves the next one two atomic operations.
    spare_drop_log: Option<DroppedOffers>,
    pub sends: SlotMap<SendKey, Send>,
    pub parts: SlotMap<PartKey, Part>,
    pub gets: SlotMap<GetKey, Get>,
    /// How many gets hold a mapping of their own, and those that wait for one of them to end.
    pub mapped_gets: usize,
    pub unmapped_gets: VecDeque<GetKey>,
    pub payloads: SlotMap<PayloadKey, (Rank, Moved)>,
    pub device_work: DeviceWork<Step>,
    /// The ports and tokens of gets that become ordered with the next flush.
    pub ordering: Vec<(u16, u64)>,
    pub registry: Registry,
    /// By the ordinal of each device met so far: a pool of staging buffers, and a stream of our own.
    pub stagers: BTreeMap<Option<usize>, (Pool, Stream)>,
    pub stats: Stats,
    /// How often the connection to each peer was made again.
    pub reconnected: BTreeMap<Rank, u64>,
    pub first_loss: Option<Error>,
    /// Once the device or the wire has failed, every call reports it.
    pub fault: Option<Error>,
    pub frame: Vec<u8>,
    steps: Vec<Step>,
    news: WireNews,
    reads: Vec<(u64, u32, Result<(), String>)>,
}

impl Core {
    pub fn new(
        rank: Rank,
        size: usize,
        device: Device,
        config: Config,
        clock: Clock,
        wire: Option<Box<dyn Wire>>,
        routes: Routes,
    ) -> Self {
        Self {
            registry: Registry::new(config.registration, config.registration_limit),
            wires: Wires::new(rank, wire),
            rank,
            size,
            config,
            device,
            clock,
            watchful: false,
            next_watch: [Duration::ZERO; 2],
            watched: WatchedTime::default(),
            routes,
            peers: Peers::default(),
            importers: Importers::default(),
            wire_gpu: None,
            mailboxes: Vec::new(),
            dropped_offers: DroppedOffers::default(),
            spare_drop_log: None,
            sends: SlotMap::default(),
            parts: SlotMap::default(),
            gets: SlotMap::default(),
            mapped_gets: 0,
            unmapped_gets: VecDeque::new(),
            payloads: SlotMap::default(),
            device_work: DeviceWork::new(),
            ordering: Vec::new(),
            stagers: BTreeMap::new(),
            stats: Stats::default(),
            reconnected: BTreeMap::new(),
            first_loss: None,
            fault: None,
            frame: Vec::new(),
            steps: Vec::new(),
            news: WireNews::default(),
            reads: Vec::new(),
        }
    }

    /// The simulator lists one path for all its ranks.
    pub fn path(&self, peer: Rank) -> Path {
        if peer == self.rank {
            Path::Local
        } else {
            self.routes.paths[peer.index().min(self.routes.paths.len() - 1)]
        }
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
        let mailbox = self.mailbox(port);
        if !mailbox.closed {
            mailbox.notices.push_back(notice);
        }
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
        let log = offer.on_drop.take_if(|log| std::sync::Arc::ptr_eq(log, &self.dropped_offers));
        log.map(|log| self.spare_drop_log = Some(log)).is_some()
    }

    #[cold]
    pub fn decline_dropped_offers(&mut self) {
        for (rank, part) in self.dropped_offers.take() {
            self.peer(rank).acknowledge(part, false);
        }
    }

    /// Runs `work`, unless the endpoint has failed; its error is the endpoint's failure.
    #[inline]
    pub fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        work(self).map_err(|error| self.fail(error))
    }

    /// One pass over everything that can move. It never blocks.
    pub fn progress(&mut self) -> Result<()> {
        self.guarded(|core| {
            core.flush()?;
            if !core.device_work.is_empty() {
                core.take_device_steps()?;
            }
            if core.dropped_offers.has_entries() {
                core.decline_dropped_offers();
            }
            core.enter_wire_context()?;
            core.transmit()?;
            core.receive()?;
            core.enter_wire_context()?;
            core.wires.poll(&mut core.news);
            if !core.news.moved.is_empty() || !core.news.broken.is_empty() {
                core.take_news();
            }
            if core.routes.nic.as_ref().is_some_and(|nic| nic.has_reads()) {
                core.take_reads()?;
            }
            core.sweep_registrations();
            if core.watchful {
                core.keep_watch(false);
            }
            core.flush()
        })
    }

    #[inline]
    pub fn flush(&mut self) -> Result<()> {
        if self.device_work.is_flushed() { Ok(()) } else { self.enqueue() }
    }

    #[inline(never)]
    fn enqueue(&mut self) -> Result<()> {
        self.device_work.flush()?;
        for (port, token) in self.ordering.drain(..) {
            let mailbox = &mut self.mailboxes[usize::from(port)];
            mailbox.notices.extend((!mailbox.closed).then_some(Notice::Ordered { token }));
        }
        Ok(())
    }

    #[inline(never)]
    fn take_device_steps(&mut self) -> Result<()> {
        self.device_work.poll(&mut self.steps)?;
        let mut steps = std::mem::take(&mut self.steps);
        for step in steps.drain(..) {
            match step {
                Step::Publish(part) => self.publish(part),
                Step::Serve(part) => self.serve(part),
                Step::StartGet(get) => self.start_get(get),
                Step::FinishGet(get) => self.finish_get(get, Outcome::Done),
            }
        }
        self.steps = steps;
        if !self.unmapped_gets.is_empty() {
            self.begin_unmapped_gets();
        }
        Ok(())
    }

    /// Hands a payload to the wire. `then` must keep `bytes` allocated.
    pub fn post_payload(
        &mut self,
        peer: Rank,
        lane: Lane,
        direction: Direction,
        bytes: (u64, usize),
        then: Moved,
    ) {
        let id = to_wire(self.payloads.insert((peer, then)));
        let (address, len) = bytes;
        // The payload must take its place in the order whatever happens. The pass reports a failure.
        let _ = self.enter_wire_context();
        // SAFETY: `payloads` keeps the memory until the wire reports this id.
        unsafe { self.wires.to(peer).post(Payload { id, peer, lane, direction, address, len }) };
    }

    #[inline(never)]
    fn take_news(&mut self) {
        let mut news = std::mem::take(&mut self.news);
        for (peer, cause) in news.broken.drain(..) {
            self.give_up(peer, crate::Liveness::Dead, cause);
        }
        for id in news.moved.drain(..) {
            match self.payloads.remove(from_wire(id)) {
                Some((_, Moved::Deliver(port, offer))) => self.deliver(port, offer),
                Some((_, Moved::Land(get, _))) => self.land(get),
                _ => {}
            }
        }
        self.news = news;
    }

    #[inline(never)]
    fn take_reads(&mut self) -> Result<()> {
        let Some(nic) = &mut self.routes.nic else { return Ok(()) };
        let mut reads = std::mem::take(&mut self.reads);
        nic.poll(&mut reads)?;
        for (get, _, result) in reads.drain(..) {
            self.finish_read(from_wire(get), result)?;
        }
        self.reads = reads;
        Ok(())
    }

    #[inline]
    pub fn sweep_registrations(&mut self) {
        if self.registry.may_be_stale() {
            self.registry.sweep(|peer, region, block| self.peers.of(peer).revoke(region, block));
        }
    }

    /// A staging buffer that `device` can reach.
    pub fn staging(&mut self, device: &Device, len: usize) -> Result<Buffer> {
        if let Some((pool, _)) = self.stagers.get(&device.ordinal()) {
            return pool.allocate(len);
        }
        let stream = device.stream(StreamOptions { high_priority: true, blocking: false })?;
        let stager = (Pool::placed(device, Placement::Staging), stream);
        self.stagers.entry(device.ordinal()).or_insert(stager).0.allocate(len)
    }
}

/// Who posted an operation.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub port: u16,
    pub token: u64,
}
