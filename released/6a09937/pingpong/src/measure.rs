//! The two measurements of one size on one link.

use std::time::{Duration, Instant};

use bench_core::Result;
use device_buffer::Rank;

use crate::payloads::Payloads;

/// A way of moving the payloads. Both ranks make the same calls, and rank 0 sends first.
pub trait Link {
    /// One message each way, from and to `slot`.
    fn round_trip(&mut self, payloads: &mut Payloads, slot: usize) -> Result<()>;
    /// `count` messages from rank 0 at once. Rank 0 returns when it knows that all have arrived.
    fn window(&mut self, payloads: &mut Payloads, count: usize) -> Result<()>;
    /// Returns when every buffer is back.
    fn drain(&mut self, payloads: &mut Payloads) -> Result<()>;
    /// Sums a count over both ranks, which also brings them together.
    fn sum(&mut self, count: u64) -> Result<u64>;
}

/// The times are rank 0's.
pub struct Figures {
    /// Half a round trip: the median and the 99th percentile.
    pub latency_us: [f64; 2],
    pub bandwidth_mb_s: f64,
    pub messages: u64,
    pub bad_messages: u64,
}

pub fn measure(
    link: &mut dyn Link,
    payloads: &mut Payloads,
    rank: Rank,
    iterations: usize,
) -> Result<Figures> {
    let (window, peer) = (payloads.sources.len(), Rank(1 - rank.0));
    // The first batch of each kind warms up: it connects, registers and maps.
    let batches = || {
        std::iter::once(window)
            .chain((0..iterations).step_by(window).map(|done| window.min(iterations - done)))
    };
    let (mut trips, mut messages, mut bad) = (Vec::with_capacity(window + iterations), 0, 0);
    for count in batches() {
        payloads.fill(rank, count)?;
        link.sum(0)?;
        for slot in 0..count {
            let started = Instant::now();
            link.round_trip(payloads, slot)?;
            trips.push(started.elapsed());
        }
        link.drain(payloads)?;
        link.sum(0)?;
        bad += payloads.count_bad(peer, count)?;
        messages += 2 * count as u64;
    }

    let mut streaming = Duration::ZERO;
    for batch in 0..=iterations.div_ceil(window) {
        let (sent, received) = if rank == Rank(0) { (window, 0) } else { (0, window) };
        payloads.fill(rank, sent)?;
        link.sum(0)?;
        let started = Instant::now();
        link.window(payloads, window)?;
        streaming += if batch > 0 { started.elapsed() } else { Duration::ZERO };
        link.drain(payloads)?;
        link.sum(0)?;
        bad += payloads.count_bad(peer, received)?;
        messages += window as u64;
    }

    let trips = &mut trips[window..];
    trips.sort();
    Ok(Figures {
        latency_us: [50, 99]
            .map(|percent| trips[(iterations * percent).div_ceil(100) - 1].as_secs_f64() * 1e6 / 2.0),
        bandwidth_mb_s: (iterations.next_multiple_of(window) * payloads.len()) as f64
            / 1e6
            / streaming.as_secs_f64(),
        messages,
        bad_messages: link.sum(bad)?,
    })
}
