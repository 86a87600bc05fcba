//! The bytes that two-sided transports have on the wires.
//!
//! The table keeps each payload's memory until its wire reports it, whatever becomes of its operation.

use std::collections::VecDeque;

use slotmap::{DefaultKey, Key, KeyData, SlotMap};

use super::provider::{Event, Ticket};
use crate::memory::quarantine::{Access, Quarantine};
use crate::wire::{Direction, Lane, Payload, WireEvents, Wires};
use crate::{Buffer, Rank};

enum Purpose {
    /// For this part.
    Send(u64),
    Receive(Ticket),
    /// Its operation was cancelled, but the wire may yet touch the memory.
    Cancelled(#[expect(dead_code, reason = "held for its drop")] Quarantine),
}

struct InFlight {
    peer: Rank,
    memory: Buffer,
    purpose: Purpose,
}

pub(crate) struct Payloads {
    // The wires come first, so that they let go of the memory before it is freed.
    pub wires: Wires,
    in_flight: SlotMap<DefaultKey, InFlight>,
    reported: WireEvents,
}

impl Payloads {
    pub fn new(wires: Wires) -> Self {
        Self { wires, in_flight: SlotMap::new(), reported: WireEvents::default() }
    }

    pub fn send(&mut self, to: Rank, lane: Lane, bytes: Buffer, part: u64) {
        self.post(lane, Direction::Send, InFlight { peer: to, memory: bytes, purpose: Purpose::Send(part) });
    }

    /// Ends in `Landed`, or in `Cancelled` if the peer is lost first.
    pub fn receive(&mut self, from: Rank, lane: Lane, landing: Buffer, ticket: Ticket) {
        let purpose = Purpose::Receive(ticket);
        self.post(lane, Direction::Receive, InFlight { peer: from, memory: landing, purpose });
    }

    fn post(&mut self, lane: Lane, direction: Direction, payload: InFlight) {
        let (peer, address, len) = (payload.peer, payload.memory.address(), payload.memory.len());
        let id = self.in_flight.insert(payload).data().as_ffi();
        // The payload must take its place in the order whatever happens. The next pass reports a failure.
        let _ = self.wires.enter_context();
        // SAFETY: the table keeps the memory until the wire reports this id.
        unsafe { self.wires.to(peer).post(Payload { id, peer, lane, direction, address, len }) };
    }

    #[inline(always)]
    pub fn poll(&mut self, events: &mut VecDeque<Event>) {
        self.wires.poll(&mut self.reported);
        if !self.reported.moved.is_empty() || !self.reported.broken.is_empty() {
            self.report(events);
        }
    }

    #[inline(never)]
    fn report(&mut self, events: &mut VecDeque<Event>) {
        for id in self.reported.moved.drain(..) {
            let payload = self.in_flight.remove(KeyData::from_ffi(id).into());
            if let Some(InFlight { purpose: Purpose::Receive(ticket), .. }) = payload {
                events.push_back(Event::Landed(ticket));
            }
        }
        events.extend(self.reported.broken.drain(..).map(|(peer, cause)| Event::Broken(peer, cause)));
    }

    /// Ends the receives from a lost peer, and quarantines all that its payloads may still touch. A part
    /// that is not open any more has been read, and its owner has the bytes back.
    pub fn lose(&mut self, peer: Rank, is_open: impl Fn(u64) -> bool, events: &mut VecDeque<Event>) {
        for payload in self.in_flight.values_mut().filter(|payload| payload.peer == peer) {
            let late = match payload.purpose {
                Purpose::Send(part) if is_open(part) => Access::Read,
                Purpose::Receive(ticket) => {
                    events.push_back(Event::Cancelled(ticket));
                    Access::Write
                }
                _ => continue,
            };
            payload.purpose = Purpose::Cancelled(Quarantine::new(&payload.memory, late));
        }
    }

    /// Never frees what is in flight, since no poll will follow.
    pub fn abandon(&mut self) {
        self.in_flight.drain().for_each(std::mem::forget);
    }
}
