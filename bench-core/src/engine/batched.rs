//! One stream, and one launch for whichever chares are ready, each at its own iteration.

use std::collections::VecDeque;
use std::rc::Rc;

use device_buffer::{Device, Event, Stream};

use super::{Engine, Finished, Work};
use crate::Result;
use crate::kernels::Kernels;
use crate::kernels::layout::Run;
use crate::share::Share;

/// A PE on its own fills the queue to the first depth whenever it has drained to the second.
/// Scheduling several iterations in a row finds the chares in the cache.
const DEEP: usize = 12;
const SHALLOW: usize = 4;

pub(super) struct Batched {
    kernels: Rc<Kernels>,
    stream: Stream,
    /// The updates that have not been observed.
    in_flight: VecDeque<Event>,
    /// Whether a get has been launched since the last event.
    unfenced: bool,
    has_boundary: bool,
    filling: bool,
}

impl Batched {
    pub fn new(share: &Share, device: &Device, kernels: Rc<Kernels>) -> Result<Self> {
        Ok(Self {
            kernels,
            stream: device.stream(Default::default())?,
            in_flight: VecDeque::new(),
            unfenced: false,
            has_boundary: share.boundary > 0,
            filling: true,
        })
    }

    fn fence(&mut self) -> Result<()> {
        self.in_flight.push_back(self.stream.record()?);
        self.filling &= self.in_flight.len() < DEEP;
        self.unfenced = false;
        Ok(())
    }
}

impl Engine for Batched {
    fn submit(&mut self, work: Work, runs: &[Run], finished: &mut Finished) -> Result<()> {
        if work == Work::Get {
            finished.gets.extend_from_slice(runs);
            self.unfenced = true;
            return self.kernels.get(&self.stream, runs);
        }
        finished.updates.extend_from_slice(runs);
        self.kernels.update(&self.stream, runs)?;
        self.fence()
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

    /// With other PEs, chares become ready in dribs and drabs. While the device is busy, they gather
    /// until the whole boundary or the whole interior can go in one launch.
    fn has_room(&self, all_are_ready: &dyn Fn() -> bool) -> bool {
        if self.has_boundary { self.in_flight.is_empty() || all_are_ready() } else { self.filling }
    }

    fn is_idle(&mut self) -> Result<bool> {
        if self.unfenced && self.in_flight.is_empty() {
            self.fence()?;
        }
        Ok(self.in_flight.is_empty())
    }

    fn stream(&self, _: u32, _: Work) -> (u32, &Stream) {
        (0, &self.stream)
    }

    fn last_update(&self) -> Option<&Event> {
        self.in_flight.back()
    }
}
