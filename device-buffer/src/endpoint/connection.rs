//! Frames in and out, and making a broken connection again.
//!
//! `link.rs` decides what to send and what counts as new. This file carries that out on the wires, and hands
//! each record to its handler.

use std::time::Duration;

use super::Offer;
use super::core::{Core, from_wire};
use super::frame::{Header, Record};
use super::link::Greeting;
use super::peer::{DelayedFrame, Peer};
use crate::wire::Wire;
use crate::{Address, Rank, Result};

/// A flood of frames must not keep the caller from its own work.
const FRAMES_PER_PASS: usize = 64;

/// Sends a frame now, or holds it until `due`.
fn emit(
    wire: &mut dyn Wire,
    rank: Rank,
    peer: &mut Peer,
    due: Option<Duration>,
    first_record: u64,
    frame: &[u8],
) {
    match due {
        Some(due) => peer.delayed.push_back(DelayedFrame { due, first_record, bytes: frame.to_vec() }),
        None => wire.send_frame(rank, frame),
    }
}

impl Core {
    #[inline(always)]
    fn due(&self, peer: Rank) -> Option<Duration> {
        (peer != self.rank && !self.config.latency.is_zero())
            .then(|| self.clock.now().saturating_add(self.config.latency))
    }

    /// Sends a frame that stands outside the numbered records, and so waits for no connection or room.
    pub fn signal(&mut self, rank: Rank, header: &Header) {
        let mut bytes = Vec::new();
        header.append_to(&mut bytes);
        // The next pass reports a failure.
        let _ = self.wires().enter_context();
        let (due, peer) = (self.due(rank), self.peers.of(rank));
        let next_record = peer.link.next();
        emit(self.services.payloads.wires.to(rank), rank, peer, due, next_record, &bytes);
    }

    /// Opens the connection, or breaks it and opens it anew.
    pub fn reopen(&mut self, rank: Rank) -> Result<()> {
        let peer = self.peer(rank);
        if peer.loss.is_none() && peer.link.reopen() { self.greet(rank) } else { Ok(()) }
    }

    fn greet(&mut self, rank: Rank) -> Result<()> {
        let provider = self.transports.provider(self.transports.chosen_provider(rank));
        let card = provider.map(|provider| provider.open_connection(rank)).transpose()?;
        let hello = self.peer(rank).link.hello(card.unwrap_or_default());
        self.signal(rank, &hello);
        Ok(())
    }

    #[inline]
    pub fn transmit(&mut self) -> Result<()> {
        if self.peers.iter_mut().any(|(_, peer)| peer.has_output()) { self.send_frames(true) } else { Ok(()) }
    }

    #[inline(never)]
    pub fn send_frames(&mut self, may_hold_acks: bool) -> Result<()> {
        let (own, remote_due) = (self.rank, self.due(Rank(u32::MAX)));
        let mut unopened = None;
        for (rank, peer) in self.peers.iter_mut() {
            let (riding, alone) = peer.release_acks(&self.clock, may_hold_acks && rank != own);
            if rank != own {
                self.stats.acks_piggybacked += riding;
                self.stats.acks_standalone += alone;
            }
            if peer.link.is_unopened() && peer.link.has_unsent() {
                unopened = Some(rank);
            }
            while peer.link.has_frame() && self.services.payloads.wires.to(rank).has_room(rank) {
                let (due, first_record) = (remote_due.filter(|_| rank != own), peer.link.next());
                peer.link.write_frame(&mut self.frame);
                emit(self.services.payloads.wires.to(rank), rank, peer, due, first_record, &self.frame);
            }
            while let Some(frame) = peer.delayed.front()
                && frame.due <= self.clock.now()
            {
                self.services.payloads.wires.to(rank).send_frame(rank, &frame.bytes);
                peer.delayed.pop_front();
            }
        }
        unopened.map_or(Ok(()), |rank| self.reopen(rank))
    }

    #[inline]
    pub fn receive(&mut self) -> Result<()> {
        for _ in 0..FRAMES_PER_PASS {
            let Some(sender) = self.services.payloads.wires.receive_frame(&mut self.frame)? else { break };
            let frame = std::mem::take(&mut self.frame);
            self.handle_frame(sender, &frame)?;
            self.frame = frame;
        }
        Ok(())
    }

    #[inline(never)]
    fn handle_frame(&mut self, rank: Rank, mut bytes: &[u8]) -> Result<()> {
        let peer = self.peer(rank);
        peer.watch.hear();
        match Header::take(&mut bytes)? {
            Header::Farewell(farewell_counts) => self.handle_farewell(rank, &farewell_counts),
            _ if peer.loss.is_some() => {}
            Header::Ping(number) => self.signal(rank, &Header::Pong(number)),
            Header::Pong(number) => self.handle_pong(rank, number),
            Header::Hello { epoch, received, card } => {
                match peer.link.handle_hello(epoch, received) {
                    Greeting::Stale => return Ok(()),
                    Greeting::Answer => {}
                    Greeting::Call => self.greet(rank)?,
                }
                if epoch > 1 {
                    self.stats.reconnects += 1;
                    *self.reconnected.entry(rank).or_default() += 1;
                }
                if let Some(provider) = self.transports.provider(self.transports.chosen_provider(rank)) {
                    provider.connect(rank, &card)?;
                }
            }
            Header::Records { epoch, first, received } => {
                let was_confirmed = peer.link.is_confirmed();
                if !peer.link.handle_records(epoch, received) {
                    return Ok(());
                }
                if !was_confirmed
                    && let Some(provider) = self.transports.provider(self.transports.chosen_provider(rank))
                {
                    provider.confirm_connection(&mut self.services, rank);
                    self.take_events();
                }
                let mut number = first;
                while !bytes.is_empty() {
                    let record = Record::take(&mut bytes)?;
                    if self.peer(rank).link.accept(number) {
                        self.handle_record(rank, record);
                    }
                    number += 1;
                }
            }
        }
        Ok(())
    }

    fn handle_record(&mut self, rank: Rank, record: Record) {
        match record {
            Record::Offer { part, from_port, to_port, tag, len, source } => {
                let from = Address { rank, port: from_port };
                let (host_address, pushed, on_drop) = (None, None, None);
                self.handle_offer(
                    to_port,
                    Offer { from, tag, len, part, source, host_address, pushed, on_drop },
                );
            }
            Record::Ack { part, read } => self.handle_ack(rank, from_wire(part), read),
            Record::Request { part, get } => self.handle_request(rank, from_wire(part), get),
            Record::Message(message) => {
                if let Some(provider) = self.transports.provider(message.provider) {
                    provider.hear(&mut self.services, rank, message);
                }
                self.take_events();
            }
        }
    }
}
