//! Frames through shared memory, for peers on the `ipc` path. MPI's matching would cost more than
//! the rest of a small get.
//!
//! Each rank writes only its own memory, and maps its peers' read-only.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};

use super::mpi::MpiWire;
use super::{Lane, MAX_FRAME, Payload, Wire, WireEvents};
use crate::memory::Placement;
use crate::memory::export::{Export, Mapping};
use crate::{Buffer, Device, Patience, Rank, Result, World};

const SLOTS: u64 = 32;
/// A word that holds the frame's number and length, and then the frame.
const SLOT_BYTES: u64 = 4096;
/// The slots to one peer, and then the count of that peer's frames that have been read.
const CHANNEL_BYTES: u64 = (SLOTS + 1) * SLOT_BYTES;
const _: () = assert!(8 + MAX_FRAME as u64 <= SLOT_BYTES);

struct Channel {
    peer: Rank,
    ours: u64,
    theirs: Mapping,
    written: u64,
    /// What the peer had read when that was last looked up.
    known_read: u64,
    read: u64,
    /// Frames that found every slot taken.
    overflow: VecDeque<Vec<u8>>,
}

/// The word at the start of a slot; slot `SLOTS` holds the count.
///
/// The channel must be mapped for as long as the result is used, and a peer's may only be loaded.
unsafe fn word<'any>(channel: u64, slot: u64) -> &'any AtomicU64 {
    // SAFETY: the caller's promise; the word is aligned, and only ever touched atomically.
    unsafe { AtomicU64::from_ptr((channel + slot * SLOT_BYTES) as *mut u64) }
}

/// Only a relaxed load is sure to work on read-only memory.
fn acquire(word: &AtomicU64) -> u64 {
    let value = word.load(Ordering::Relaxed);
    std::sync::atomic::fence(Ordering::Acquire);
    value
}

// The first frame each way touches every slot, so that no later one waits for a page fault.
impl Channel {
    fn try_write(&mut self, frame: &[u8]) -> bool {
        // SAFETY: both channels are mapped, and the peer has finished with the slot.
        unsafe {
            if self.written - self.known_read == SLOTS {
                self.known_read = acquire(word(self.theirs.address(), SLOTS));
                if self.written - self.known_read == SLOTS {
                    return false;
                }
            }
            if self.written == 0 {
                (0..SLOTS).for_each(|slot| word(self.ours, slot).store(0, Ordering::Relaxed));
            }
            let header = word(self.ours, self.written % SLOTS);
            std::ptr::copy_nonoverlapping(
                frame.as_ptr(),
                header.as_ptr().add(1).cast(),
                frame.len().min(MAX_FRAME),
            );
            self.written += 1;
            header.store(self.written << 16 | frame.len() as u64, Ordering::Release);
        }
        true
    }

    fn try_read(&mut self, frame: &mut Vec<u8>) -> bool {
        // SAFETY: both channels are mapped, and the peer leaves the slot alone until the count passes it.
        unsafe {
            let header = word(self.theirs.address(), self.read % SLOTS);
            let found = acquire(header);
            if found >> 16 != self.read + 1 {
                return false;
            }
            if self.read == 0 {
                (0..=SLOTS)
                    .for_each(|slot| _ = std::hint::black_box(acquire(word(self.theirs.address(), slot))));
            }
            std::slice::from_raw_parts(
                header.as_ptr().add(1).cast::<u8>(),
                MAX_FRAME.min(found as u16 as usize),
            )
            .clone_into(frame);
            self.read += 1;
            word(self.ours, SLOTS).store(self.read, Ordering::Release);
        }
        true
    }
}

pub(crate) struct SharedWire {
    /// For payloads, and for frames to the other peers.
    inner: MpiWire,
    has_other_peers: bool,
    /// In rank order.
    channels: Vec<Channel>,
    /// The channel to look at first, so that none starves.
    turn: usize,
    _memory: Buffer,
}

impl SharedWire {
    /// Returns `inner` as it is, unless every rank can map all its `peers`, which are in order. Collective.
    pub fn around(
        inner: MpiWire,
        world: &World,
        peers: &[Rank],
        patience: Patience,
    ) -> Result<Box<dyn Wire>> {
        let host = Device::host(0)?;
        let memory =
            host.block(peers.len() * CHANNEL_BYTES as usize, Placement::Shareable).map(Buffer::whole).ok();
        let ours = |index: usize| Some(memory.as_ref()?.address() + index as u64 * CHANNEL_BYTES);
        let export = |(index, &peer)| {
            Some((
                peer,
                Export::new(&memory.as_ref()?.lease.block, ours(index)?, CHANNEL_BYTES as usize).ok()?,
            ))
        };
        let exports: Vec<Vec<_>> =
            world.all_gather(&peers.iter().enumerate().filter_map(export).collect(), patience)?;
        let open = |(index, &peer): (usize, &Rank)| {
            let (_, export) = exports[peer.index()].iter().find(|(reader, _)| *reader == world.rank())?;
            let (ours, theirs) = (ours(index)?, export.map(&host).ok()?);
            Some(Channel {
                peer,
                ours,
                theirs,
                written: 0,
                known_read: 0,
                read: 0,
                overflow: VecDeque::new(),
            })
        };
        let channels: Option<Vec<_>> = peers.iter().enumerate().map(open).collect();
        let everywhere = !world.all_gather(&channels.is_some(), patience)?.contains(&false);
        Ok(match channels.zip(memory).filter(|_| everywhere && !peers.is_empty()) {
            Some((channels, _memory)) => Box::new(Self {
                inner,
                has_other_peers: peers.len() + 1 < world.size(),
                channels,
                turn: 0,
                _memory,
            }),
            None => Box::new(inner),
        })
    }

    fn find(&self, peer: Rank) -> Option<usize> {
        self.channels.binary_search_by_key(&peer, |channel| channel.peer).ok()
    }
}

impl Wire for SharedWire {
    fn has_room(&self, peer: Rank) -> bool {
        self.find(peer)
            .map_or_else(|| self.inner.has_room(peer), |index| self.channels[index].overflow.is_empty())
    }

    fn send_frame(&mut self, peer: Rank, frame: &[u8]) {
        let Some(index) = self.find(peer) else { return self.inner.send_frame(peer, frame) };
        let channel = &mut self.channels[index];
        if !channel.overflow.is_empty() || !channel.try_write(frame) {
            channel.overflow.push_back(frame.to_vec());
        }
    }

    fn receive_frame(&mut self, frame: &mut Vec<u8>) -> Result<Option<Rank>> {
        // These frames need no MPI, but a misuse should not wait to show until the job spans hosts.
        self.inner.check_usable()?;
        for _ in 0..self.channels.len() {
            self.turn = if self.turn + 1 == self.channels.len() { 0 } else { self.turn + 1 };
            if self.channels[self.turn].try_read(frame) {
                return Ok(Some(self.channels[self.turn].peer));
            }
        }
        if self.has_other_peers { self.inner.receive_frame(frame) } else { Ok(None) }
    }

    unsafe fn post(&mut self, payload: Payload) {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.inner.post(payload) }
    }

    fn withdraw_receives(&mut self, peer: Rank, lane: Lane, count: usize) {
        self.inner.withdraw_receives(peer, lane, count);
    }

    fn poll(&mut self, events: &mut WireEvents) {
        for channel in &mut self.channels {
            while let Some(frame) = channel.overflow.pop_front() {
                if !channel.try_write(&frame) {
                    channel.overflow.push_front(frame);
                    break;
                }
            }
        }
        self.inner.poll(events);
    }
}
