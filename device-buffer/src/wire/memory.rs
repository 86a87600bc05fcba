//! A wire inside one process: a rank's way to itself, and the simulator's network.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Direction, Lane, Payload, Wire, WireEvents};
use crate::{Rank, Result};

/// Few, so that tests and simulations often meet a full queue.
const FRAMES_IN_FLIGHT: usize = 8;

pub(crate) struct Fabric {
    pub now: Duration,
    pub max_delay: Duration,
    rng: fastrand::Rng,
    inboxes: BTreeMap<Rank, Inbox>,
}

/// The sends and the receives that have been posted, with when each is due.
type Ends = [VecDeque<(Duration, Payload)>; 2];

/// What is on its way to one rank.
#[derive(Default)]
struct Inbox {
    /// By sender: when each frame is due.
    frames: BTreeMap<Rank, VecDeque<(Duration, Vec<u8>)>>,
    /// By sender.
    payloads: BTreeMap<(Rank, Lane), Ends>,
    moved: Vec<u64>,
    spare: Vec<Vec<u8>>,
    dead: bool,
}

impl Fabric {
    pub fn shared(seed: u64, max_delay: Duration) -> Arc<Mutex<Self>> {
        let rng = fastrand::Rng::with_seed(seed);
        Arc::new(Mutex::new(Self { now: Duration::ZERO, max_delay, rng, inboxes: BTreeMap::new() }))
    }

    pub fn kill(&mut self, rank: Rank) {
        self.inboxes.entry(rank).or_default().dead = true;
    }

    fn due(&mut self) -> Duration {
        // Mostly quick, now and then slow.
        match self.max_delay.is_zero() {
            true => self.now,
            false => self.now.saturating_add(self.max_delay.mul_f64(self.rng.f64().powi(3))),
        }
    }

    fn is_dead(&self, rank: Rank) -> bool {
        self.inboxes.get(&rank).is_some_and(|inbox| inbox.dead)
    }
}

pub(crate) struct MemoryWire {
    pub fabric: Arc<Mutex<Fabric>>,
    pub rank: Rank,
}

impl Wire for MemoryWire {
    fn has_room(&self, peer: Rank) -> bool {
        let fabric = self.fabric.lock();
        let frames = fabric.inboxes.get(&peer).and_then(|inbox| inbox.frames.get(&self.rank));
        frames.is_none_or(|frames| frames.len() < FRAMES_IN_FLIGHT)
    }

    fn send_frame(&mut self, peer: Rank, frame: &[u8]) {
        let mut fabric = self.fabric.lock();
        let due = fabric.due();
        let inbox = fabric.inboxes.entry(peer).or_default();
        let mut bytes = inbox.spare.pop().unwrap_or_default();
        frame.clone_into(&mut bytes);
        inbox.frames.entry(self.rank).or_default().push_back((due, bytes));
    }

    fn receive_frame(&mut self, frame: &mut Vec<u8>) -> Result<Option<Rank>> {
        let fabric = &mut *self.fabric.lock();
        let inbox = fabric.inboxes.entry(self.rank).or_default();
        for (&sender, frames) in &mut inbox.frames {
            if frames.front().is_some_and(|(due, _)| *due <= fabric.now) {
                inbox.spare.extend(frames.pop_front().map(|(_, bytes)| std::mem::replace(frame, bytes)));
                return Ok(Some(sender));
            }
        }
        Ok(None)
    }

    unsafe fn post(&mut self, payload: Payload) {
        let (sender, receiver) = match payload.direction {
            Direction::Send => (self.rank, payload.peer),
            Direction::Receive => (payload.peer, self.rank),
        };
        let mut fabric = self.fabric.lock();
        let due = fabric.due();
        let ends =
            fabric.inboxes.entry(receiver).or_default().payloads.entry((sender, payload.lane)).or_default();
        ends[payload.direction as usize].push_back((due, payload));
    }

    fn poll(&mut self, events: &mut WireEvents) {
        let fabric = &mut *self.fabric.lock();
        let mut payloads = std::mem::take(&mut fabric.inboxes.entry(self.rank).or_default().payloads);
        for (&(sender, _), [sends, receives]) in &mut payloads {
            while let (Some(&(due, from)), Some(&(_, to))) = (sends.front(), receives.front())
                && due <= fabric.now
                && !fabric.is_dead(sender)
            {
                // SAFETY: both ends keep their memory until they are told, or their wire is dropped.
                unsafe {
                    std::ptr::copy(from.address as *const u8, to.address as *mut u8, from.len.min(to.len))
                };
                fabric.inboxes.entry(sender).or_default().moved.push(from.id);
                events.moved.push(to.id);
                sends.pop_front();
                receives.pop_front();
            }
        }
        let inbox = fabric.inboxes.entry(self.rank).or_default();
        inbox.payloads = payloads;
        events.moved.append(&mut inbox.moved);
    }

    fn withdraw_receives(&mut self, peer: Rank, lane: Lane, count: usize) {
        let mut fabric = self.fabric.lock();
        let inbox = fabric.inboxes.entry(self.rank).or_default();
        if let Some([_, receives]) = inbox.payloads.get_mut(&(peer, lane)) {
            let kept = receives.len().saturating_sub(count);
            inbox.moved.extend(receives.drain(kept..).map(|(_, payload)| payload.id));
        }
    }

    fn knows_dead(&self, peer: Rank) -> bool {
        self.fabric.lock().is_dead(peer)
    }
}

impl Drop for MemoryWire {
    fn drop(&mut self) {
        self.fabric.lock().kill(self.rank);
    }
}
