//! Charm++'s way: each chare has a compute stream and a higher-priority communication stream,
//! ordered by events, and makes its own launches. The kernels are the same as for `batched`.

use std::collections::VecDeque;
use std::rc::Rc;

use device_buffer::{Device, Event, Stream, StreamOptions};

use super::{Engine, Finished, Work};
use crate::Result;
use crate::kernels::Kernels;
use crate::kernels::layout::Run;
use crate::plan::Plan;
use crate::share::Share;

/// A poll stops after this many events that are not complete, so that it stays short.
const MISSES_PER_POLL: usize = 8;

pub(super) struct PerChare {
    kernels: Rc<Kernels>,
    /// For each chare: communication, then compute.
    streams: Vec<[Stream; 2]>,
    one_stream: bool,
    in_flight: VecDeque<(Event, Work, Run)>,
}

impl PerChare {
    pub fn new(plan: &Plan, share: &Share, device: &Device, kernels: Rc<Kernels>) -> Result<Self> {
        let stream = |high_priority| {
            let mut options = StreamOptions::default();
            (options.high_priority, options.blocking) = (high_priority, !plan.nonblocking);
            device.stream(options)
        };
        let pair = |_| -> Result<_> {
            let compute = stream(false)?;
            Ok([if plan.one_stream { compute.clone() } else { stream(true)? }, compute])
        };
        let streams = share.ids.iter().map(pair).collect::<Result<_>>()?;
        Ok(Self { kernels, streams, one_stream: plan.one_stream, in_flight: VecDeque::new() })
    }
}

impl Engine for PerChare {
    fn submit(&mut self, work: Work, runs: &[Run], _: &mut Finished) -> Result<()> {
        for run in
            runs.iter().flat_map(|run| run.slots().map(|slot| Run::one(slot, run.iteration, run.faces())))
        {
            let [communication, compute] = &self.streams[run.first as usize];
            let event = if work == Work::Get {
                self.kernels.get(communication, &[run])?;
                communication.record()?
            } else {
                if !self.one_stream {
                    compute.wait_for(&communication.record()?)?;
                }
                self.kernels.update(compute, &[run])?;
                let updated = compute.record()?;
                // The next gets must not land on the ghosts that this update reads.
                communication.wait_for(&updated)?;
                updated
            };
            self.in_flight.push_back((event, work, run));
        }
        Ok(())
    }

    fn poll(&mut self, finished: &mut Finished) -> Result<bool> {
        let (before, mut misses) = (self.in_flight.len(), 0);
        for _ in 0..before {
            let Some((event, work, run)) = self.in_flight.pop_front() else { break };
            if event.is_complete()? {
                if work == Work::Get { &mut finished.gets } else { &mut finished.updates }.push(run);
                continue;
            }
            self.in_flight.push_back((event, work, run));
            misses += 1;
            if misses == MISSES_PER_POLL {
                break;
            }
        }
        Ok(self.in_flight.len() < before)
    }

    fn has_room(&self, _: &dyn Fn() -> bool) -> bool {
        true
    }

    fn is_idle(&mut self) -> Result<bool> {
        Ok(self.in_flight.is_empty())
    }

    fn stream(&self, slot: u32, work: Work) -> (u32, &Stream) {
        let which = work != Work::Get || self.one_stream;
        (2 * slot + u32::from(which), &self.streams[slot as usize][usize::from(which)])
    }

    fn last_update(&self) -> Option<&Event> {
        None
    }
}
