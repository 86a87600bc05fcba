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
    /// The launches that have not been observed, and whether each is an interior update.
    in_flight: VecDeque<(Event, bool)>,
    interior_in_flight: usize,
    /// Whether a get has been launched since the last event.
    unfenced: bool,
    has_boundary: bool,
    boundary_went_last: bool,
    filling: bool,
}

impl Batched {
    pub fn new(share: &Share, device: &Device, kernels: Rc<Kernels>) -> Result<Self> {
        Ok(Self {
            kernels,
            stream: device.stream(Default::default())?,
            in_flight: VecDeque::new(),
            interior_in_flight: 0,
            unfenced: false,
            has_boundary: share.boundary > 0,
            boundary_went_last: false,
            filling: true,
        })
    }

    fn fence(&mut self, interior: bool) -> Result<()> {
        self.in_flight.push_back((self.stream.record()?, interior));
        self.interior_in_flight += usize::from(interior);
        self.filling &= self.interior_in_flight < DEEP;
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
        self.boundary_went_last = work == Work::BoundaryUpdate;
        self.fence(work == Work::InteriorUpdate)
    }

    fn poll(&mut self, _: &mut Finished) -> Result<bool> {
        let before = self.in_flight.len();
        while let Some((event, interior)) = self.in_flight.front()
            && event.is_complete()?
        {
            self.interior_in_flight -= usize::from(*interior);
            self.in_flight.pop_front();
        }
        self.filling |= self.interior_in_flight <= SHALLOW;
        Ok(self.in_flight.len() < before)
    }

    /// Interior work in the queue delays the next boundary launch, which other PEs wait for. So it
    /// only follows a boundary launch, or fills a wait.
    fn has_room(&self) -> bool {
        match self.has_boundary {
            true => self.interior_in_flight < if self.boundary_went_last { 2 } else { 1 },
            false => self.filling,
        }
    }

    fn is_idle(&mut self) -> Result<bool> {
        if self.unfenced && self.in_flight.is_empty() {
            self.fence(false)?;
        }
        Ok(self.in_flight.is_empty())
    }

    fn stream(&self, _: u32, _: Work) -> (u32, &Stream) {
        (0, &self.stream)
    }

    fn last_update(&self) -> Option<&Event> {
        self.in_flight.back().map(|(event, _)| event)
    }
}
