//! Exactly-once delivery of records to one peer, across broken connections. No I/O and no clock.
//!
//! Records are numbered, and kept until the peer's count of handled ones passes them. Breaking the
//! connection starts a new epoch: frames of an older one are lost, both ends exchange their counts
//! in a `Hello`, and each sends again what the other lacks.
//!
//! Anything in the endpoint may `push`. Only `connection.rs` writes frames, and reports those that arrive.
//!
//! # Invariants
//!
//! - `first <= next <= end`: the log begins with the oldest record that the peer is not known to have.
//! - A record is handled only in the current epoch, and only if its number is `received`.

use std::collections::VecDeque;

use super::codec::MAX_RECORD;
use super::frame::{Header, Record};
use crate::wire::MAX_FRAME;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Unopened,
    /// Waiting for the peer's `Hello`.
    Connecting,
    Connected,
}

#[derive(Default)]
pub(super) struct Link {
    state: State,
    epoch: u32,
    /// Whether a frame of this epoch has shown that the peer's end is connected too.
    confirmed: bool,
    /// Whether the peer still needs such a frame.
    owes_frame: bool,
    log: VecDeque<Record>,
    /// The number of the log's first record.
    first: u64,
    /// The number of the next record to transmit.
    next: u64,
    received: u64,
}

/// What a peer's `Hello` calls for.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Greeting {
    Stale,
    /// It answers ours.
    Answer,
    /// It opens a new epoch, and needs an answer.
    Call,
}

impl Link {
    pub fn push(&mut self, record: Record) {
        self.log.push_back(record);
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn is_unopened(&self) -> bool {
        self.state == State::Unopened
    }

    pub fn is_confirmed(&self) -> bool {
        self.confirmed
    }

    pub fn has_unsent(&self) -> bool {
        self.next < self.end()
    }

    /// The number of the first record that has not been put in a frame.
    pub fn next(&self) -> u64 {
        self.next
    }

    /// How many records the peer is known to have handled.
    pub fn delivered(&self) -> u64 {
        self.first
    }

    /// How many records have ever been pushed.
    pub fn end(&self) -> u64 {
        self.first + self.log.len() as u64
    }

    /// Starts a new epoch, whose `Hello` must then be sent. False if one is being started already.
    pub fn reopen(&mut self) -> bool {
        if self.state == State::Connecting {
            return false;
        }
        (self.state, self.epoch, self.confirmed) = (State::Connecting, self.epoch + 1, false);
        true
    }

    pub fn hello(&self, card: Vec<u8>) -> Header {
        Header::Hello { epoch: self.epoch, received: self.received, card }
    }

    pub fn handle_hello(&mut self, epoch: u32, peer_received: u64) -> Greeting {
        let greeting = match epoch.cmp(&self.epoch) {
            std::cmp::Ordering::Greater => Greeting::Call,
            std::cmp::Ordering::Equal if self.state == State::Connecting => Greeting::Answer,
            _ => return Greeting::Stale,
        };
        (self.state, self.epoch, self.confirmed, self.owes_frame) = (State::Connected, epoch, false, true);
        self.forget_delivered(peer_received);
        self.next = self.first;
        greeting
    }

    /// Whether a `Records` frame belongs to this connection.
    pub fn handle_records(&mut self, epoch: u32, peer_received: u64) -> bool {
        let current = self.state == State::Connected && epoch == self.epoch;
        if current {
            self.confirmed = true;
            self.forget_delivered(peer_received);
        }
        current
    }

    /// Whether record `number` is the next to be handled; if so, it now counts as handled.
    pub fn accept(&mut self, number: u64) -> bool {
        let expected = number == self.received;
        self.received += u64::from(expected);
        expected
    }

    fn forget_delivered(&mut self, peer_received: u64) {
        let delivered = peer_received.clamp(self.first, self.end());
        (self.first..delivered).for_each(|_| drop(self.log.pop_front()));
        self.first = delivered;
        self.next = self.next.max(delivered);
    }

    /// The offers that the peer lacks, if it has handled `peer_received` records.
    pub fn undelivered_offers(&self, peer_received: u64) -> usize {
        let lacking = self.log.iter().skip(peer_received.saturating_sub(self.first) as usize);
        lacking.filter(|record| matches!(record, Record::Offer { .. })).count()
    }

    pub fn abandon(&mut self) {
        self.forget_delivered(u64::MAX);
        (self.confirmed, self.owes_frame) = (false, false);
    }

    pub fn has_frame(&self) -> bool {
        self.state == State::Connected && (self.owes_frame || self.has_unsent())
    }

    /// Replaces `bytes` with the next frame of records.
    pub fn write_frame(&mut self, bytes: &mut Vec<u8>) {
        debug_assert!(self.state == State::Connected && (self.first..=self.end()).contains(&self.next));
        self.owes_frame = false;
        bytes.clear();
        Header::Records { epoch: self.epoch, first: self.next, received: self.received }.append_to(bytes);
        for record in self.log.range((self.next - self.first) as usize..) {
            if bytes.len() + MAX_RECORD > MAX_FRAME {
                break;
            }
            record.append_to(bytes);
            self.next += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct End {
        link: Link,
        inbox: VecDeque<Vec<u8>>,
        pushed: u64,
        handled: Vec<u64>,
    }

    fn greet(from: &Link, to: &mut End) {
        let mut bytes = Vec::new();
        from.hello(Vec::new()).append_to(&mut bytes);
        to.inbox.push_back(bytes);
    }

    fn transmit(this: &mut End, other: &mut End) {
        if this.link.has_frame() {
            let mut bytes = Vec::new();
            this.link.write_frame(&mut bytes);
            assert!(bytes.len() <= MAX_FRAME);
            other.inbox.push_back(bytes);
        }
    }

    fn receive(this: &mut End, other: &mut End) {
        let Some(bytes) = this.inbox.pop_front() else { return };
        let mut rest = &bytes[..];
        match Header::take(&mut rest).unwrap() {
            Header::Hello { epoch, received, .. }
                if this.link.handle_hello(epoch, received) == Greeting::Call =>
            {
                greet(&this.link, other);
            }
            Header::Records { epoch, first, received } if this.link.handle_records(epoch, received) => {
                for number in first.. {
                    let Ok(Record::Ack { part, .. }) = Record::take(&mut rest) else { break };
                    this.handled.extend(this.link.accept(number).then_some(part));
                }
            }
            _ => {}
        }
    }

    #[test]
    fn every_record_is_handled_once_and_in_order_however_the_connection_breaks() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut a, mut b) = (End::default(), End::default());
            assert!(a.link.reopen());
            greet(&a.link, &mut b);
            for step in 0..1000 {
                let (this, other) = if rng.bool() { (&mut a, &mut b) } else { (&mut b, &mut a) };
                match rng.u32(..10) {
                    0 if step < 500 && this.link.reopen() => greet(&this.link, other),
                    1 | 2 if step < 500 => {
                        for _ in 0..rng.u32(..4).pow(6) {
                            this.link.push(Record::Ack { part: this.pushed, read: false });
                            this.pushed += 1;
                        }
                    }
                    3..=5 => transmit(this, other),
                    _ => receive(this, other),
                }
            }
            assert!(a.handled.iter().copied().eq(0..b.pushed), "seed {seed}");
            assert!(b.handled.iter().copied().eq(0..a.pushed), "seed {seed}");
        }
    }
}
