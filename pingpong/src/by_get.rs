//! Moving the payloads through an endpoint.

use std::time::{Duration, Instant};

use bench_core::harness::Connected;
use bench_core::{Failure, Result};
use device_buffer::{Address, MpiRequests, Notice, Port, Route, SendSet, Stream};

use crate::fault::{Slow, stretch};
use crate::measure::{Figures, IDLE_SLEEP, Link, Role};
use crate::payloads::{Payloads, at_home};

/// The tag of the empty message that ends a window.
const WINDOW_DONE: u64 = u64::MAX;

pub struct ByGet<'run> {
    ranks: &'run Connected<'run>,
    port: Port,
    stream: Stream,
    role: Role,
    /// For `swap`, with the number that goes and the one that comes. A failure ends the job while both still stand.
    requests: MpiRequests,
    swapped: Box<[u64; 2]>,
    /// Whether the sender waits for source completions, rather than trusting the peer's reply.
    pub completions: bool,
    unfinished_sends: usize,
    /// Messages that have arrived, and that no call has waited for yet.
    arrived: usize,
}

impl<'run> ByGet<'run> {
    pub fn new(ranks: &'run Connected<'run>, stream: Stream) -> Result<Self> {
        Ok(Self {
            ranks,
            port: ranks.endpoint.port(0)?,
            stream,
            role: Role::default(),
            requests: ranks.job.world.mpi_requests(&mut ranks.endpoint.patience())?,
            swapped: Box::default(),
            completions: true,
            unfinished_sends: 0,
            arrived: 0,
        })
    }

    fn send(&mut self, payloads: &mut Payloads, slot: usize, tag: u64) {
        if let Some(buffer) = payloads.sources[slot].take() {
            let peer = Address { rank: self.role.peer, port: 0 };
            let route = Route::new(0..if tag == WINDOW_DONE { 0 } else { buffer.len() }, peer, tag);
            self.port.send_set(SendSet::new(buffer), &[route], &self.stream, slot as u64);
            self.unfinished_sends += 1;
        }
    }

    /// Handles notices until `arrivals` messages are here and, if asked, every send is complete.
    fn wait(
        &mut self,
        payloads: &mut Payloads,
        arrivals: usize,
        for_sends: bool,
        is_slow: bool,
    ) -> Result<()> {
        let mut first_get = None;
        while self.arrived < arrivals || for_sends && self.unfinished_sends > 0 {
            match self.port.wait()? {
                Notice::Offer(offer) => {
                    let slot = if offer.tag() == WINDOW_DONE { 0 } else { offer.tag() as usize };
                    at_home(&mut payloads.sinks[slot])?;
                    if is_slow {
                        first_get.get_or_insert_with(Instant::now);
                    }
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
        stretch(first_get);
        Ok(())
    }
}

impl Link for ByGet<'_> {
    fn meet(&mut self, role: Role) -> Result<String> {
        self.role = role;
        self.ranks.endpoint.connect(role.peer)?;
        Ok(self.ranks.endpoint.path(role.peer)?.to_string())
    }

    fn reconnects(&self) -> u64 {
        let of_peer = self.ranks.endpoint.reconnected().into_iter().find(|(peer, _)| *peer == self.role.peer);
        of_peer.map_or(0, |(_, times)| times)
    }

    fn round_trip(&mut self, payloads: &mut Payloads, slot: usize, slow: Slow) -> Result<()> {
        if self.role.leads {
            self.send(payloads, slot, slot as u64);
        }
        self.wait(payloads, 1, self.completions, slow.own)?;
        if !self.role.leads {
            self.send(payloads, slot, slot as u64);
        }
        Ok(())
    }

    fn window(&mut self, payloads: &mut Payloads, count: usize, slow: Slow) -> Result<()> {
        // A slow reader's completions leave before its delay, so it replies too.
        let is_replied_to = !self.completions || if self.role.leads { slow.peer } else { slow.own };
        if self.role.leads {
            (0..count).for_each(|slot| self.send(payloads, slot, slot as u64));
            return self.wait(payloads, usize::from(is_replied_to), self.completions, false);
        }
        self.wait(payloads, count, false, slow.own)?;
        if is_replied_to {
            self.send(payloads, 0, WINDOW_DONE);
        }
        Ok(())
    }

    fn drain(&mut self, payloads: &mut Payloads) -> Result<()> {
        self.wait(payloads, 0, true, false)
    }

    fn swap(&mut self, number: u64) -> Result<u64> {
        *self.swapped = [number, 0];
        let address = self.swapped.as_mut_ptr() as u64;
        // SAFETY: both numbers are left alone until the requests are complete.
        unsafe {
            self.requests.receive(self.role.peer, address + 8, 8)?;
            self.requests.send(self.role.peer, address, 8)?;
        }
        let mut keep_moving = self.ranks.endpoint.patience();
        while !self.requests.are_complete()? {
            keep_moving()?;
        }
        Ok(self.swapped[1])
    }

    /// The endpoint tells a slow peer from a lost one, so it needs no limit.
    fn end_turn(&mut self, figures: Option<Figures>, _: Duration) -> Result<Vec<Option<Figures>>> {
        let (world, mut keep_moving) = (&self.ranks.job.world, self.ranks.endpoint.patience());
        let mut rest = || {
            std::thread::sleep(IDLE_SLEEP);
            keep_moving()
        };
        let all = world.gather(&figures, &mut rest)?;
        world.barrier(&mut rest)?;
        Ok(all)
    }
}
