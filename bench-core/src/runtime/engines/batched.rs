//! One stream, and one launch for whichever chares are ready, each at its own iteration.

use std::collections::VecDeque;
use std::rc::Rc;

use device_buffer::{Event, Stream};

use super::Engine;
use crate::Result;
use crate::kernels::{Kernels, SlotRange};
use crate::runtime::driver::{Driver, PeParts};
use crate::runtime::imbalance::Imbalance;
use crate::runtime::scheduler::{Dispatcher, Finished, Scheduler};
use crate::runtime::work::Work;

/// A PE on its own fills the queue to the first depth whenever it has drained to the second.
/// Scheduling several iterations in a row finds the chares in the cache.
const DEEP: usize = 12;
const SHALLOW: usize = 4;

struct OneStream {
    kernels: Rc<Kernels>,
    imbalance: Imbalance,
    stream: Stream,
    /// The updates that have not been observed.
    in_flight: VecDeque<Event>,
    has_get_after_last_event: bool,
    has_boundary: bool,
    /// Whether the queue is being filled, or left to drain.
    filling: bool,
}

pub(super) struct Batched;

impl Engine for Batched {
    fn driver(&self, parts: PeParts) -> Result<Box<dyn Driver>> {
        let dispatcher = OneStream {
            kernels: parts.kernels.clone(),
            imbalance: Imbalance::new(parts.settings, &parts.table),
            stream: parts.streams.take(Default::default())?,
            in_flight: VecDeque::new(),
            has_get_after_last_event: false,
            has_boundary: !parts.table.boundary().is_empty(),
            filling: true,
        };
        Ok(Box::new(Scheduler::new(parts, Box::new(dispatcher))?))
    }

    fn can_get_in_update(&self) -> bool {
        true
    }
}

impl OneStream {
    fn record_event(&mut self) -> Result<()> {
        self.in_flight.push_back(self.stream.record()?);
        self.filling &= self.in_flight.len() < DEEP;
        self.has_get_after_last_event = false;
        Ok(())
    }
}

impl Dispatcher for OneStream {
    fn submit(&mut self, work: Work, ranges: &[SlotRange], finished: &mut Finished) -> Result<()> {
        // A source completes with the launch that reads it.
        if (work == Work::Get) != self.kernels.gets_in_update {
            finished.gets.extend_from_slice(ranges);
        }
        if work == Work::Get {
            self.has_get_after_last_event = true;
            return self.kernels.get(&self.stream, ranges);
        }
        finished.updates.extend_from_slice(ranges);
        self.kernels.update(&self.stream, ranges)?;
        self.imbalance.repeat(&self.kernels, &self.stream, ranges)?;
        self.record_event()
    }

    fn poll(&mut self, _: &mut Finished) -> Result<bool> {
        let before = self.in_flight.len();
        while let Some(event) = self.in_flight.front()
            && event.is_complete()?
        {
            self.in_flight.pop_front();
        }
        self.filling |= self.in_flight.len() <= SHALLOW;
        Ok(self.in_flight.len() < before)
    }

    /// With other PEs, chares become ready a few at a time. While the device is busy, they gather
    /// until the whole boundary or the whole interior can go in one launch.
    fn has_room(&self, all_are_ready: &dyn Fn() -> bool) -> bool {
        if self.has_boundary { self.in_flight.is_empty() || all_are_ready() } else { self.filling }
    }

    fn is_idle(&mut self) -> Result<bool> {
        if self.has_get_after_last_event && self.in_flight.is_empty() {
            self.record_event()?;
        }
        Ok(self.in_flight.is_empty())
    }

    fn stream(&self, _: u32, _: Work) -> (u32, &Stream) {
        (0, &self.stream)
    }

    fn last_update(&self) -> Option<&Event> {
        self.in_flight.back()
    }

    fn has_one_stream(&self) -> bool {
        true
    }
}
