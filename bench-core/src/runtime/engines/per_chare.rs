//! Charm++'s way: each chare has a compute stream and a higher-priority communication stream,
//! ordered by events, and makes its own launches. The kernels are the same as for `batched`.

use std::collections::VecDeque;
use std::rc::Rc;

use device_buffer::{Event, Stream, StreamOptions};

use super::Engine;
use crate::Result;
use crate::config::Execution;
use crate::kernels::{Kernels, SlotRange, Workspace};
use crate::runtime::driver::{Driver, PeParts};
use crate::runtime::imbalance::Imbalance;
use crate::runtime::scheduler::{Dispatcher, Finished, Scheduler};
use crate::runtime::work::Work;

/// A poll stops after this many events that are not complete, so that it stays short.
const MISSES_PER_POLL: usize = 8;

struct OwnStreams {
    kernels: Rc<Kernels>,
    imbalance: Imbalance,
    /// For each chare: communication, then compute.
    streams: Vec<[Stream; 2]>,
    one_stream: bool,
    in_flight: VecDeque<(Event, Work, SlotRange)>,
}

pub(super) struct PerChare;

impl Engine for PerChare {
    fn driver(&self, parts: PeParts) -> Result<Box<dyn Driver>> {
        let Execution { one_stream, nonblocking, .. } = parts.settings.execution;
        let mut stream = |high_priority| {
            let mut options = StreamOptions::default();
            (options.high_priority, options.blocking) = (high_priority, !nonblocking);
            parts.streams.take(options)
        };
        let pair = |_| -> Result<_> {
            let compute = stream(false)?;
            Ok([if one_stream { compute.clone() } else { stream(true)? }, compute])
        };
        // A migration creates no stream. Chares that outnumber the spare ones share.
        let (chares, home) = (parts.table.blocks().len(), &parts.settings.decomposition);
        let pairs = match parts.settings.balancing.is_on() {
            true => Workspace::with_spare(home.chares().div_ceil(home.pes()) as usize),
            false => chares,
        };
        let pairs: Vec<_> = (0..pairs).map(pair).collect::<Result<_>>()?;
        let streams = pairs.iter().cycle().take(chares).cloned().collect();
        let dispatcher = OwnStreams {
            kernels: parts.kernels.clone(),
            imbalance: Imbalance::new(parts.settings, &parts.table),
            streams,
            one_stream,
            in_flight: VecDeque::new(),
        };
        Ok(Box::new(Scheduler::new(parts, Box::new(dispatcher))?))
    }

    fn streams_per_chare(&self, execution: &Execution) -> Option<u8> {
        Some(if execution.one_stream { 1 } else { 2 })
    }
}

impl Dispatcher for OwnStreams {
    fn submit(&mut self, work: Work, ranges: &[SlotRange], _: &mut Finished) -> Result<()> {
        for chare in ranges.iter().flat_map(|range| range.singly()) {
            let [communication, compute] = &self.streams[chare.first as usize];
            let event = if work == Work::Get {
                self.kernels.get(communication, &[chare])?;
                communication.record()?
            } else {
                if !self.one_stream {
                    compute.wait_for(&communication.record()?)?;
                }
                self.kernels.update(compute, &[chare])?;
                self.imbalance.repeat(&self.kernels, compute, &[chare])?;
                let updated = compute.record()?;
                // The next gets must not land on the ghosts that this update reads.
                communication.wait_for(&updated)?;
                updated
            };
            self.in_flight.push_back((event, work, chare));
        }
        Ok(())
    }

    fn poll(&mut self, finished: &mut Finished) -> Result<bool> {
        let (before, mut misses) = (self.in_flight.len(), 0);
        for _ in 0..before {
            let Some((event, work, chare)) = self.in_flight.pop_front() else { break };
            if event.is_complete()? {
                if work == Work::Get { &mut finished.gets } else { &mut finished.updates }.push(chare);
                continue;
            }
            self.in_flight.push_back((event, work, chare));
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

    fn has_one_stream(&self) -> bool {
        false
    }
}
