//! Steps that wait for a stream. All that are posted between two flushes share one copy and one event.
//!
//! A rank may have a stream for each of many thousand chares, so no call here walks all of them.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use crate::{Device, Result, Stream, Transfer};

/// A poll stops after it has found this many streams still busy. The next goes on from there.
const BUSY_STREAMS_PER_POLL: usize = 8;

pub(super) struct DeviceWork<Step> {
    /// By the stream's id. Only streams with something to wait for are here.
    lanes: BTreeMap<u64, Lane<Step>>,
    spare: Vec<Lane<Step>>,
    /// The streams that have had steps since the last flush.
    unflushed: Vec<Stream>,
    /// The streams that have a fence, each with its oldest one's mark, in the order of their next query.
    fenced: VecDeque<(Stream, u64)>,
}

struct Lane<Step> {
    transfers: Vec<Transfer>,
    steps: VecDeque<Step>,
    /// Each mark, and how many steps it releases.
    fences: VecDeque<(u64, usize)>,
    unfenced: usize,
}

impl<Step> Lane<Step> {
    fn new() -> Self {
        Self { transfers: Vec::new(), steps: VecDeque::new(), fences: VecDeque::new(), unfenced: 0 }
    }
}

impl<Step> DeviceWork<Step> {
    pub fn new() -> Self {
        Self { lanes: BTreeMap::new(), spare: Vec::new(), unflushed: Vec::new(), fenced: VecDeque::new() }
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
        let lane =
            self.lanes.entry(stream.id()).or_insert_with(|| self.spare.pop().unwrap_or_else(Lane::new));
        if lane.unfenced == 0 {
            self.unflushed.push(stream.clone());
        }
        lane.steps.push_back(step);
        lane.unfenced += 1;
        lane
    }

    /// Whether a step on `stream` has nothing to wait for, and may be taken by the caller at once.
    #[inline]
    pub fn is_caught_up(&self, stream: &Stream) -> bool {
        stream.is_idle_on_host() && (self.lanes.is_empty() || !self.lanes.contains_key(&stream.id()))
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    pub fn is_flushed(&self) -> bool {
        self.unflushed.is_empty()
    }

    /// The device of a stream that is being waited for.
    pub fn awaited_device(&self) -> Option<Device> {
        self.fenced.front().map(|(stream, _)| stream.device().clone())
    }

    /// Enqueues what has been posted.
    pub fn flush(&mut self) -> Result<()> {
        for stream in self.unflushed.drain(..) {
            let Some(lane) = self.lanes.get_mut(&stream.id()) else { continue };
            if !lane.transfers.is_empty() {
                // SAFETY: the promise made to `copy_then`.
                unsafe { stream.copy(&lane.transfers)? };
                lane.transfers.clear();
            }
            let mark = stream.mark()?;
            if lane.fences.is_empty() {
                self.fenced.push_back((stream, mark));
            }
            lane.fences.push_back((mark, std::mem::take(&mut lane.unfenced)));
        }
        Ok(())
    }

    /// Adds the steps that it finds due to `released`. Its time depends only on their number.
    pub fn poll(&mut self, released: &mut Vec<Step>) -> Result<()> {
        let (mut unvisited, mut busy) = (self.fenced.len(), 0);
        while unvisited > 0
            && busy < BUSY_STREAMS_PER_POLL
            && let Some((stream, mark)) = self.fenced.pop_front()
        {
            if !stream.reached(mark)? {
                self.fenced.push_back((stream, mark));
                (unvisited, busy) = (unvisited - 1, busy + 1);
            } else if let Some(next) = self.pass_fence(&stream, released) {
                self.fenced.push_front((stream, next));
            } else {
                unvisited -= 1;
            }
        }
        Ok(())
    }

    /// Releases the steps behind the stream's oldest fence, and returns the mark of its next.
    fn pass_fence(&mut self, stream: &Stream, released: &mut Vec<Step>) -> Option<u64> {
        let Entry::Occupied(mut entry) = self.lanes.entry(stream.id()) else { return None };
        let lane = entry.get_mut();
        let (_, count) = lane.fences.pop_front()?;
        released.extend(lane.steps.drain(..count));
        let next = lane.fences.front().map(|&(mark, _)| mark);
        if lane.steps.is_empty() {
            self.spare.push(entry.remove());
        }
        next
    }
}
