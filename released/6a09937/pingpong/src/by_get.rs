//! Moving the payloads through an endpoint.

use bench_core::harness::Connected;
use bench_core::{Failure, Result};
use device_buffer::{Address, Notice, Port, Rank, Route, SendSet, Stream};

use crate::measure::Link;
use crate::payloads::{Payloads, at_home};

/// The tag of the empty message that ends a window.
const WINDOW_DONE: u64 = u64::MAX;

pub struct ByGet<'run> {
    ranks: &'run Connected<'run>,
    port: Port,
    stream: Stream,
    peer: Address,
    /// Whether the sender waits for source completions, rather than trusting the peer's reply.
    pub completions: bool,
    unfinished_sends: usize,
    /// Messages that have arrived, and that no call has waited for yet.
    arrived: usize,
}

impl<'run> ByGet<'run> {
    pub fn new(ranks: &'run Connected<'run>, stream: Stream) -> Result<Self> {
        let peer = Address { rank: Rank(1 - ranks.endpoint.rank().0), port: 0 };
        ranks.endpoint.connect(peer.rank)?;
        Ok(Self {
            ranks,
            port: ranks.endpoint.port(0)?,
            stream,
            peer,
            completions: true,
            unfinished_sends: 0,
            arrived: 0,
        })
    }

    fn leads(&self) -> bool {
        self.peer.rank == Rank(1)
    }

    fn send(&mut self, payloads: &mut Payloads, slot: usize, tag: u64) {
        if let Some(buffer) = payloads.sources[slot].take() {
            let route = Route::new(0..if tag == WINDOW_DONE { 0 } else { buffer.len() }, self.peer, tag);
            self.port.send_set(SendSet::new(buffer), &[route], &self.stream, slot as u64);
            self.unfinished_sends += 1;
        }
    }

    /// Handles notices until `arrivals` messages are here and, if asked, every send is complete.
    fn wait(&mut self, payloads: &mut Payloads, arrivals: usize, for_sends: bool) -> Result<()> {
        while self.arrived < arrivals || for_sends && self.unfinished_sends > 0 {
            match self.port.wait()? {
                Notice::Offer(offer) => {
                    let slot = if offer.tag() == WINDOW_DONE { 0 } else { offer.tag() as usize };
                    at_home(&mut payloads.sinks[slot])?;
                    if let Some(sink) = payloads.sinks[slot].take() {
                        self.port.get(offer, sink, &self.stream, slot as u64);
                    }
                }
                Notice::Got { token, buffer, outcome } => {
                    outcome.into_result()?;
                    payloads.sinks[token as usize] = Some(buffer);
                    self.arrived += 1;
                }
                Notice::Sent { token, set, outcome } => {
                    outcome.into_result()?;
                    payloads.sources[token as usize] = Some(set.into_buffer());
                    self.unfinished_sends -= 1;
                }
                Notice::Lost(error) => return Err(Failure::from(error)),
                _ => {}
            }
        }
        self.arrived -= arrivals;
        Ok(())
    }
}

impl Link for ByGet<'_> {
    fn round_trip(&mut self, payloads: &mut Payloads, slot: usize) -> Result<()> {
        if self.leads() {
            self.send(payloads, slot, slot as u64);
        }
        self.wait(payloads, 1, self.completions)?;
        if !self.leads() {
            self.send(payloads, slot, slot as u64);
        }
        Ok(())
    }

    fn window(&mut self, payloads: &mut Payloads, count: usize) -> Result<()> {
        if self.leads() {
            (0..count).for_each(|slot| self.send(payloads, slot, slot as u64));
            return self.wait(payloads, usize::from(!self.completions), self.completions);
        }
        self.wait(payloads, count, false)?;
        if !self.completions {
            self.send(payloads, 0, WINDOW_DONE);
        }
        Ok(())
    }

    fn drain(&mut self, payloads: &mut Payloads) -> Result<()> {
        self.wait(payloads, 0, true)
    }

    fn sum(&mut self, count: u64) -> Result<u64> {
        Ok(self.ranks.all_gather(&count)?.iter().sum())
    }
}
