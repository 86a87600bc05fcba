//! Steps that wait for a stream. All that are posted between two flushes share one copy and one event.

use std::collections::VecDeque;

use crate::{Result, Stream, Transfer};

pub(super) struct DeviceWork<Step> {
    /// Only streams with something to wait for are here.
    lanes: Vec<(Stream, Lane<Step>)>,
    spare: Vec<Lane<Step>>,
    unflushed: bool,
}

struct Lane<Step> {
    transfers: Vec<Transfer>,
    steps: VecDeque<Step>,
    /// Each mark, and how many steps it releases.
    fences: VecDeque<(u64, usize)>,
    unfenced: usize,
}

impl<Step> DeviceWork<Step> {
    pub fn new() -> Self {
        Self { lanes: Vec::new(), spare: Vec::new(), unflushed: false }
    }

    /// Releases `step` when the work now on `stream`, and then `transfer`, have been observed.
    ///
    /// The transfer's memory must stay allocated until the step is released.
    pub unsafe fn copy_then(&mut self, stream: &Stream, transfer: Transfer, step: Step) {
        self.lane(stream, step).transfers.push(transfer);
    }

    /// Releases `step` when the work now on `stream` has been observed.
    pub fn then(&mut self, stream: &Stream, step: Step) {
        self.lane(stream, step);
    }

    fn lane(&mut self, stream: &Stream, step: Step) -> &mut Lane<Step> {
        let place = self.place(stream).unwrap_or_else(|place| {
            let empty = || Lane {
                transfers: Vec::new(),
                steps: VecDeque::new(),
                fences: VecDeque::new(),
                unfenced: 0,
            };
            self.lanes.insert(place, (stream.clone(), self.spare.pop().unwrap_or_else(empty)));
            place
        });
        self.unflushed = true;
        let lane = &mut self.lanes[place].1;
        lane.steps.push_back(step);
        lane.unfenced += 1;
        lane
    }

    /// Whether a step on `stream` has nothing to wait for, and may be taken by the caller at once.
    #[inline]
    pub fn is_caught_up(&self, stream: &Stream) -> bool {
        stream.is_idle_on_host() && self.place(stream).is_err()
    }

    fn place(&self, stream: &Stream) -> Result<usize, usize> {
        self.lanes.binary_search_by_key(&stream.id(), |(stream, _)| stream.id())
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    pub fn is_flushed(&self) -> bool {
        !self.unflushed
    }

    /// Enqueues what has been posted.
    pub fn flush(&mut self) -> Result<()> {
        for (stream, lane) in self.lanes.iter_mut().filter(|(_, lane)| lane.unfenced > 0) {
            if !lane.transfers.is_empty() {
                // SAFETY: the promise made to `copy_then`.
                unsafe { stream.copy(&lane.transfers)? };
                lane.transfers.clear();
            }
            lane.fences.push_back((stream.mark()?, std::mem::take(&mut lane.unfenced)));
        }
        self.unflushed = false;
        Ok(())
    }

    pub fn poll(&mut self, released: &mut Vec<Step>) -> Result<()> {
        let before = released.len();
        for (stream, lane) in &mut self.lanes {
            while let Some(&(mark, count)) = lane.fences.front()
                && stream.reached(mark)?
            {
                lane.fences.pop_front();
                released.extend(lane.steps.drain(..count));
            }
        }
        if released.len() > before {
            self.spare
                .extend(self.lanes.extract_if(.., |(_, lane)| lane.steps.is_empty()).map(|(_, lane)| lane));
        }
        Ok(())
    }
}
