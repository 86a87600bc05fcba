//! The two measurements of one size between one pair.

use std::time::{Duration, Instant};

use bench_core::Result;
use device_buffer::Rank;
use serde::{Deserialize, Serialize};

use crate::alarm::Alarm;
use crate::fault::{Injector, Slow};
use crate::payloads::Payloads;

/// How long a rank that waits for other pairs sleeps between looks, so that it leaves them the cores.
pub const IDLE_SLEEP: Duration = Duration::from_micros(500);

/// This rank's part in a pair.
#[derive(Clone, Copy, Default)]
pub struct Role {
    pub peer: Rank,
    /// Whether it sends first, and sends the windows.
    pub leads: bool,
}

/// A way of moving the payloads. Both ranks of a pair make the same calls.
pub trait Link {
    /// Begins a measurement, and returns the name of its path.
    fn meet(&mut self, role: Role) -> Result<String>;
    /// How often the connection to the peer has broken and been made again.
    fn reconnects(&self) -> u64;
    /// One message each way, from and to `slot`.
    fn round_trip(&mut self, payloads: &mut Payloads, slot: usize, slow: Slow) -> Result<()>;
    /// `count` messages from the leader at once. It returns when it knows that all have arrived.
    fn window(&mut self, payloads: &mut Payloads, count: usize, slow: Slow) -> Result<()>;
    /// Returns when every buffer is back.
    fn drain(&mut self, payloads: &mut Payloads) -> Result<()>;
    /// Trades a number for the peer's, which also brings the two together.
    fn swap(&mut self, number: u64) -> Result<u64>;
    /// Ends a turn on every rank of the job, and gives rank 0 what the leaders measured, by rank.
    /// No healthy pair takes longer than `limit`.
    fn end_turn(&mut self, figures: Option<Figures>, limit: Duration) -> Result<Vec<Option<Figures>>>;
}

/// The times are the leader's.
#[derive(Serialize, Deserialize)]
pub struct Figures {
    pub path: String,
    /// Half a round trip: the median and the 99th percentile.
    pub latency_us: [f64; 2],
    pub bandwidth_mb_s: f64,
    pub messages: u64,
    /// Those that the leader read, and those that its peer read.
    pub bad_messages: [u64; 2],
    /// Since the ranks connected for this transport and registration mode.
    pub reconnects: u64,
}

pub fn measure(
    link: &mut dyn Link,
    payloads: &mut Payloads,
    rank: Rank,
    role: Role,
    iterations: usize,
    fault: &mut Injector,
    alarm: &mut Alarm,
) -> Result<Figures> {
    let (window, path) = (payloads.sources.len(), link.meet(role)?);
    let mut count_bad = |payloads: &mut Payloads, count| {
        let bad = payloads.count_bad(role.peer, count);
        bad.inspect(|&bad| {
            if bad > 0 {
                alarm.go_off(rank, role.peer, &path);
            }
        })
    };
    // The two may have had different numbers of peers.
    payloads.batch = payloads.batch.max(link.swap(payloads.batch)?);
    let begin =
        |link: &mut dyn Link, own: bool| link.swap(own.into()).map(|peer| Slow { own, peer: peer == 1 });
    // The first batch of each kind warms up: it connects, registers and maps.
    let batches = || {
        std::iter::once(window)
            .chain((0..iterations).step_by(window).map(|done| window.min(iterations - done)))
    };
    let (mut trips, mut messages, mut bad) = (Vec::with_capacity(window + iterations), 0, 0);
    for count in batches() {
        payloads.fill(rank, count)?;
        fault.begin_round_trips(count);
        let slow = begin(link, fault.slows())?;
        for slot in 0..count {
            let started = Instant::now();
            link.round_trip(payloads, slot, slow)?;
            trips.push(started.elapsed());
        }
        link.drain(payloads)?;
        link.swap(0)?;
        if fault.corrupts() {
            payloads.flip_a_received_bit()?;
        }
        bad += count_bad(payloads, count)?;
        messages += 2 * count as u64;
    }

    let mut streaming = Duration::ZERO;
    for batch in 0..=iterations.div_ceil(window) {
        let (sent, received) = if role.leads { (window, 0) } else { (0, window) };
        payloads.fill(rank, sent)?;
        let slow = begin(link, fault.slows())?;
        let started = Instant::now();
        link.window(payloads, window, slow)?;
        streaming += if batch > 0 { started.elapsed() } else { Duration::ZERO };
        link.drain(payloads)?;
        link.swap(0)?;
        bad += count_bad(payloads, received)?;
        messages += window as u64;
    }

    let trips = &mut trips[window..];
    trips.sort();
    Ok(Figures {
        path,
        latency_us: [50, 99]
            .map(|percent| trips[(iterations * percent).div_ceil(100) - 1].as_secs_f64() * 1e6 / 2.0),
        bandwidth_mb_s: (iterations.next_multiple_of(window) * payloads.len()) as f64
            / 1e6
            / streaming.as_secs_f64(),
        messages,
        bad_messages: [bad, link.swap(bad)?],
        reconnects: link.reconnects(),
    })
}
