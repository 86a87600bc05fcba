//! How far apart a PE's chares are, and when the slowest completes each iteration.

use std::collections::VecDeque;
use std::time::Duration;

use device_buffer::Event;
use hdrhistogram::Histogram;

use crate::Result;
use crate::config::{Iteration, Rounds};
use crate::kernels::SlotRange;

pub(super) struct IterationTracker {
    rounds: Rounds,
    oldest: Iteration,
    /// How many chares have finished each number of updates, from `oldest` on.
    counts: VecDeque<i64>,
    /// For each step of the slowest chare, what shows that the device has made it.
    unobserved: VecDeque<Option<Event>>,
    last_completion: Duration,
    max_skew: u32,
    /// Nanoseconds between the completions of the slowest chare.
    times: Option<Histogram<u32>>,
}

impl IterationTracker {
    pub fn new(chares: usize, is_timed: bool, rounds: Rounds) -> Self {
        Self {
            rounds,
            oldest: 0,
            counts: [chares as i64].into(),
            unobserved: VecDeque::new(),
            last_completion: Duration::ZERO,
            max_skew: 0,
            // Up to a day, to three digits, in a fixed amount of memory.
            times: is_timed.then(|| Histogram::new_with_bounds(1, 1 << 46, 3).ok()).flatten(),
        }
    }

    /// The same, once every chare has done `first` updates and a migration has left the PE this many.
    pub fn continued(self, chares: usize, first: Iteration) -> Self {
        Self { oldest: first, counts: [chares as i64].into(), unobserved: VecDeque::new(), ..self }
    }

    pub fn newest(&self) -> Iteration {
        self.oldest + self.counts.len() as u32 - 1
    }

    /// The largest gap in iterations that there has been between two chares.
    pub fn max_skew(&self) -> u32 {
        self.max_skew
    }

    /// The median and the 99th percentile.
    pub fn percentiles(&self) -> Option<[Duration; 2]> {
        let times = self.times.as_ref().filter(|times| !times.is_empty())?;
        Some([0.5, 0.99].map(|share| Duration::from_nanos(times.value_at_quantile(share))))
    }

    pub fn restart_times(&mut self) {
        self.times.iter_mut().for_each(Histogram::reset);
    }

    pub fn restart_clock(&mut self, now: Duration) {
        self.last_completion = now;
    }

    /// A chare's updates may be reported out of order, so a count can be negative for a while.
    pub fn on_updates(&mut self, ranges: &[SlotRange], event: Option<&Event>) {
        for range in ranges {
            let from = (range.iteration - self.oldest) as usize;
            self.counts.resize(self.counts.len().max(from + 2), 0);
            self.counts[from] -= i64::from(range.count);
            self.counts[from + 1] += i64::from(range.count);
        }
        while self.counts[0] == 0 {
            self.counts.pop_front();
            self.oldest += 1;
            self.unobserved.push_back(event.cloned());
        }
        self.max_skew = self.max_skew.max(self.counts.len() as u32 - 1);
    }

    /// Completions that are seen together share the time since the last ones evenly.
    pub fn poll(&mut self, now: Duration) -> Result<()> {
        let (first, mut seen) = (self.oldest - self.unobserved.len() as u32, 0);
        while let Some(event) = self.unobserved.front()
            && event.as_ref().map_or(Ok(true), Event::is_complete)?
        {
            self.unobserved.pop_front();
            seen += 1;
        }
        let seen = self.rounds.iterations_before(first + seen) - self.rounds.iterations_before(first);
        if let Some(times) = self.times.as_mut().filter(|_| seen > 0) {
            let each = (now - std::mem::replace(&mut self.last_completion, now)) / seen;
            times.saturating_record_n(each.as_nanos() as u64, seen);
        }
        Ok(())
    }
}
