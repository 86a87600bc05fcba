//! How far apart a PE's chares are, and when the slowest completes each iteration.

use std::collections::VecDeque;
use std::time::Duration;

use device_buffer::Event;

use crate::Result;
use crate::chare::Iteration;
use crate::driver::Evidence;
use crate::kernels::layout::Run;

pub(super) struct Pace {
    oldest: Iteration,
    /// How many chares have finished each number of updates, from `oldest` on.
    counts: VecDeque<i64>,
    /// For each step of the slowest chare, what shows that the device has made it.
    unobserved: VecDeque<Option<Event>>,
    last_completion: Duration,
}

impl Pace {
    pub fn new(chares: usize) -> Self {
        Self {
            oldest: 0,
            counts: [chares as i64].into(),
            unobserved: VecDeque::new(),
            last_completion: Duration::ZERO,
        }
    }

    pub fn newest(&self) -> Iteration {
        self.oldest + self.counts.len() as u32 - 1
    }

    pub fn restart_clock(&mut self, now: Duration) {
        self.last_completion = now;
    }

    /// A chare's updates may be reported out of order, so a count can be negative for a while.
    pub fn on_updates(&mut self, runs: &[Run], event: Option<&Event>, evidence: &mut Evidence) {
        for run in runs {
            let from = (run.iteration - self.oldest) as usize;
            self.counts.resize(self.counts.len().max(from + 2), 0);
            self.counts[from] -= i64::from(run.count);
            self.counts[from + 1] += i64::from(run.count);
        }
        while self.counts[0] == 0 {
            self.counts.pop_front();
            self.oldest += 1;
            self.unobserved.push_back(event.cloned());
        }
        evidence.max_skew = evidence.max_skew.max(Some(self.newest() - self.oldest));
    }

    /// Completions that are seen together share the time since the last ones evenly.
    pub fn poll(&mut self, now: Duration, evidence: &mut Evidence) -> Result<()> {
        let mut seen = 0;
        while let Some(event) = self.unobserved.front()
            && event.as_ref().map_or(Ok(true), Event::is_complete)?
        {
            self.unobserved.pop_front();
            seen += 1;
        }
        if let Some(times) = evidence.iteration_times.as_mut().filter(|_| seen > 0) {
            let each = (now - std::mem::replace(&mut self.last_completion, now)) / seen;
            times.saturating_record_n(each.as_nanos() as u64, seen);
        }
        Ok(())
    }
}
