//! The wire between ranks. Chare ids and iterations travel in the frames, never in tags.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::mem::MaybeUninit;

use mpi::ffi;

use super::{Direction, Lane, MAX_FRAME, Payload, Wire, WireEvents};
use crate::world::mpi::Channel;
use crate::world::mpi::calls::{Request, call, check_callable};
use crate::{Rank, Result};

const FRAMES_IN_FLIGHT: usize = 64;
/// MPI counts are `int`s, so payloads go in pieces.
const MAX_PIECE: usize = 16 << 20;
/// Matching slows down with every request that MPI holds, so the rest wait here.
const PIECES_IN_FLIGHT: usize = 128;

pub(crate) struct MpiWire {
    channel: Channel,
    /// Two receives are kept posted, so that reposting one is off the path of the next frame.
    inboxes: [Inbox; 2],
    next_inbox: usize,
    outgoing: BTreeMap<Rank, VecDeque<(Request, Vec<u8>)>>,
    spare: Vec<Vec<u8>>,
    payloads: BTreeMap<(Rank, Lane, Direction), Pieces>,
    unfinished: usize,
    broken: Vec<(Rank, String)>,
}

struct Inbox {
    /// `None` between a frame's arrival and the repost.
    request: Option<Request>,
    bytes: Vec<u8>,
}

/// Only the oldest piece is tested, since they are matched in order.
#[derive(Default)]
struct Pieces {
    /// With the payload's id on its last piece.
    posted: VecDeque<(Request, Option<u64>)>,
    waiting: VecDeque<Payload>,
    /// The ids of receives that were withdrawn before MPI had them.
    withdrawn: Vec<u64>,
}

impl MpiWire {
    pub fn new(channel: Channel) -> Result<Self> {
        let mut wire = Self {
            channel,
            inboxes: [(); 2].map(|()| Inbox { request: None, bytes: vec![0; MAX_FRAME] }),
            next_inbox: 0,
            outgoing: BTreeMap::new(),
            spare: Vec::new(),
            payloads: BTreeMap::new(),
            unfinished: 0,
            broken: Vec::new(),
        };
        wire.repost()?;
        Ok(wire)
    }

    /// Fails once the world has been finalized, or on a thread that may not call MPI.
    #[inline(always)]
    pub fn check_usable(&self) -> Result<()> {
        self.channel.check_usable()
    }

    fn repost(&mut self) -> Result<()> {
        for turn in 0..2 {
            let inbox = &mut self.inboxes[(self.next_inbox + turn) % 2];
            if inbox.request.is_none() {
                let (bytes, mut request) = (inbox.bytes.as_mut_ptr().cast(), Request::null());
                // SAFETY: the inbox is not touched or freed until the request is complete or cancelled.
                unsafe {
                    let (byte, anyone) = (ffi::RSMPI_UINT8_T, ffi::RSMPI_ANY_SOURCE);
                    let (tag, frames) = (self.channel.frame_tag(), self.channel.frames.0);
                    call!(MPI_Irecv(bytes, MAX_FRAME as c_int, byte, anyone, tag, frames, &mut request.0))?;
                }
                inbox.request = Some(request);
            }
        }
        Ok(())
    }
}

impl Pieces {
    /// Returns how many payloads it finished.
    fn advance(&mut self, channel: &Channel, moved: &mut Vec<u64>) -> Result<usize> {
        let before = moved.len();
        moved.append(&mut self.withdrawn);
        loop {
            self.refill(channel)?;
            let Some((request, id)) = self.posted.front_mut() else { break };
            if !request.is_complete()? {
                break;
            }
            moved.extend(*id);
            self.posted.pop_front();
        }
        Ok(moved.len() - before)
    }

    /// Takes back the newest `count` receives. A cancelled piece completes like any other.
    fn withdraw(&mut self, mut count: usize) -> Result<()> {
        while count > 0
            && let Some(payload) = self.waiting.pop_back()
        {
            match self.posted.back_mut() {
                // Its first pieces are posted, and the last of them ends it.
                Some((_, id @ None)) if self.waiting.is_empty() => *id = Some(payload.id),
                _ => {
                    self.withdrawn.push(payload.id);
                    count -= 1;
                }
            }
        }
        if count == 0 {
            return Ok(());
        }
        for (request, id) in self.posted.iter_mut().rev() {
            match (id, count) {
                (Some(_), 0) => break,
                (Some(_), _) => count -= 1,
                (None, _) => {}
            }
            // SAFETY: the request is live until it is tested.
            unsafe { call!(MPI_Cancel(&mut request.0))? };
        }
        Ok(())
    }

    fn refill(&mut self, channel: &Channel) -> Result<()> {
        while self.posted.len() < PIECES_IN_FLIGHT
            && let Some(payload) = self.waiting.front_mut()
        {
            let (len, mut request) = (payload.len.min(MAX_PIECE), Request::null());
            let (address, count) = (payload.address as *mut _, len as c_int);
            let (peer, tag, comm) =
                (payload.peer.0 as c_int, channel.payload_tag(payload.lane as c_int), channel.bulk.0);
            // SAFETY: `Wire::post`'s caller keeps the memory until the payload is reported.
            unsafe {
                let byte = ffi::RSMPI_UINT8_T;
                match payload.direction {
                    Direction::Send => {
                        call!(MPI_Isend(address, count, byte, peer, tag, comm, &mut request.0))?
                    }
                    Direction::Receive => {
                        call!(MPI_Irecv(address, count, byte, peer, tag, comm, &mut request.0))?
                    }
                }
            }
            payload.address += len as u64;
            payload.len -= len;
            let finished = if payload.len == 0 { self.waiting.pop_front() } else { None };
            self.posted.push_back((request, finished.map(|payload| payload.id)));
        }
        Ok(())
    }
}

impl Wire for MpiWire {
    fn has_room(&self, peer: Rank) -> bool {
        self.outgoing.get(&peer).is_none_or(|frames| frames.len() < FRAMES_IN_FLIGHT)
    }

    fn send_frame(&mut self, peer: Rank, frame: &[u8]) {
        let mut bytes = self.spare.pop().unwrap_or_default();
        frame.clone_into(&mut bytes);
        let (count, to, mut request) = (bytes.len() as c_int, peer.0 as c_int, Request::null());
        // SAFETY: `outgoing` keeps the bytes until the request is complete.
        let sent = unsafe {
            call!(MPI_Isend(
                bytes.as_ptr().cast(),
                count,
                ffi::RSMPI_UINT8_T,
                to,
                self.channel.frame_tag(),
                self.channel.frames.0,
                &mut request.0
            ))
        };
        match sent {
            Ok(()) => {
                self.channel.frame_balance += 1;
                self.outgoing.entry(peer).or_default().push_back((request, bytes));
            }
            Err(error) => self.broken.push((peer, error.to_string())),
        }
    }

    fn receive_frame(&mut self, frame: &mut Vec<u8>) -> Result<Option<Rank>> {
        self.channel.check_usable()?;
        self.repost()?;
        let inbox = &mut self.inboxes[self.next_inbox];
        let Some(request) = &mut inbox.request else { return Ok(None) };
        let (mut complete, mut len, mut status) = (0, 0, MaybeUninit::<ffi::MPI_Status>::zeroed());
        // SAFETY: the request is live, and MPI fills the status in when it completes.
        let source = unsafe {
            call!(MPI_Test(&mut request.0, &mut complete, status.as_mut_ptr()))?;
            if complete == 0 {
                return Ok(None);
            }
            call!(MPI_Get_count(status.as_ptr(), ffi::RSMPI_UINT8_T, &mut len))?;
            status.assume_init().MPI_SOURCE
        };
        inbox.request = None;
        inbox.bytes[..len as usize].clone_into(frame);
        self.next_inbox ^= 1;
        self.channel.frame_balance -= 1;
        Ok(Some(Rank(source as u32)))
    }

    unsafe fn post(&mut self, payload: Payload) {
        let pieces = self.payloads.entry((payload.peer, payload.lane, payload.direction)).or_default();
        pieces.waiting.push_back(payload);
        self.unfinished += 1;
        if let Err(error) = pieces.refill(&self.channel) {
            self.broken.push((payload.peer, error.to_string()));
        }
    }

    fn withdraw_receives(&mut self, peer: Rank, lane: Lane, count: usize) {
        let pieces = self.payloads.get_mut(&(peer, lane, Direction::Receive));
        if let Some(Err(error)) = pieces.map(|pieces| pieces.withdraw(count)) {
            self.broken.push((peer, error.to_string()));
        }
    }

    #[inline]
    fn poll(&mut self, events: &mut WireEvents) {
        if self.unfinished > 0 || !self.outgoing.is_empty() || !self.broken.is_empty() {
            self.advance(events);
        }
    }
}

impl MpiWire {
    #[inline(never)]
    fn advance(&mut self, events: &mut WireEvents) {
        // A refused call says nothing of the peers or their requests. `receive_frame` reports it.
        if self.channel.check_usable().is_err() {
            return;
        }
        for (&peer, frames) in &mut self.outgoing {
            while let Some((request, _)) = frames.front_mut() {
                match request.is_complete() {
                    Ok(false) => break,
                    Ok(true) => {}
                    Err(error) => self.broken.push((peer, error.to_string())),
                }
                self.spare.extend(frames.pop_front().map(|(_, bytes)| bytes));
            }
        }
        if self.unfinished > 0 {
            self.payloads.retain(|&(peer, ..), pieces| {
                let finished = pieces.advance(&self.channel, &mut events.moved);
                finished
                    .map(|count| self.unfinished -= count)
                    .map_err(|e| self.broken.push((peer, e.to_string())))
                    .is_ok()
            });
        }
        events.broken.append(&mut self.broken);
    }
}

impl Drop for MpiWire {
    fn drop(&mut self) {
        self.channel.ended_cleanly = self.unfinished == 0 && check_callable().is_ok();
        // Memory whose request cannot be ended stays with MPI.
        for inbox in &mut self.inboxes {
            match inbox.request.as_mut().map_or(Ok(true), cancel) {
                Ok(cancelled) => self.channel.frame_balance -= i64::from(!cancelled),
                Err(_) => std::mem::forget(std::mem::take(&mut inbox.bytes)),
            }
        }
        for (mut request, bytes) in std::mem::take(&mut self.outgoing).into_values().flatten() {
            // Waiting could hang on a dead peer.
            if request.is_complete() != Ok(true) {
                // SAFETY: the request is live, and its bytes are never freed.
                let _ = unsafe { call!(MPI_Request_free(&mut request.0)) };
                std::mem::forget(bytes);
            }
        }
    }
}

/// Ends a receive. Returns false if a frame had arrived for it already.
fn cancel(request: &mut Request) -> Result<bool> {
    let (mut cancelled, mut status) = (0, MaybeUninit::<ffi::MPI_Status>::zeroed());
    // SAFETY: the request is live, and the wait fills the status in.
    unsafe {
        call!(MPI_Cancel(&mut request.0))?;
        call!(MPI_Wait(&mut request.0, status.as_mut_ptr()))?;
        call!(MPI_Test_cancelled(status.as_ptr(), &mut cancelled))?;
    }
    Ok(cancelled != 0)
}
