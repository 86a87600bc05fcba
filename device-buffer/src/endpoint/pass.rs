//! The endpoint's lock, and the pass that moves everything on.
//!
//! Every poll, wait and patience makes a pass, on whichever thread calls it.
//!
//! # Invariants
//!
//! - The threads of a rank share the lock, so nothing under it waits for a GPU. A GPU's launches, copies, events and
//!   their queries, allocations, exports, mappings and their ends all run inside [`Locked::unlocked`], and a
//!   free is put off until the lock is let go. MPI's calls, which do not block, are made under it.
//!   So are making a context current, and ending a registration with the NIC.
//! - Only a method of [`Locked`] can let the lock go, and a method of [`Core`] never does. Meanwhile other
//!   threads do anything, so after it every key is looked up again, and a peer may have been lost.

use std::ops::{Deref, DerefMut};

use parking_lot::MutexGuard;

use super::core::{AfterUnmap, Core, Step, from_wire};
use super::device_work::{Caller, StreamBatch};
use super::frame::Record;
use super::{Liveness, Notice, Outcome};
use crate::memory::DeferredFrees;
use crate::memory::staging::StagingArea;
use crate::transport::provider::{Event, Ticket};
use crate::{Buffer, Device, Result};

/// A pass stops querying after it has found this many streams still busy. The next goes on from there.
const BUSY_STREAMS_PER_PASS: usize = 8;

pub(super) struct Locked<'a> {
    // In this order, so that the lock is free when the frees run.
    core: MutexGuard<'a, Core>,
    frees: DeferredFrees,
}

impl Deref for Locked<'_> {
    type Target = Core;

    #[inline(always)]
    fn deref(&self) -> &Core {
        &self.core
    }
}

impl DerefMut for Locked<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Core {
        &mut self.core
    }
}

impl<'a> Locked<'a> {
    #[inline(always)]
    pub fn new(core: MutexGuard<'a, Core>) -> Self {
        Self { core, frees: DeferredFrees::begin() }
    }

    /// Runs `work` while other threads may use the endpoint.
    pub fn unlocked<T>(&mut self, work: impl FnOnce() -> T) -> T {
        debug_assert!(self.services.events.is_empty(), "events are handled in the order of their causes");
        MutexGuard::unlocked(&mut self.core, || self.frees.suspend(work))
    }

    /// A staging buffer that `device` can reach. The lock is let go only if its pool must grow.
    pub fn allocate_staging(&mut self, device: &Device, len: usize) -> Result<Buffer> {
        let known = self.staging.get(&device.ordinal());
        if let Some(buffer) = known.and_then(|area| area.pool.cut(len)) {
            return Ok(buffer);
        }
        let area = match known.cloned() {
            Some(area) => area,
            None => {
                let new = self.unlocked(|| StagingArea::new(device))?;
                self.staging.entry(device.ordinal()).or_insert(new).clone()
            }
        };
        self.unlocked(|| area.pool.allocate(len))
    }

    /// Runs `work`, unless the endpoint has failed; its error is the endpoint's failure.
    #[inline(always)]
    pub fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        work(self).map_err(|error| self.fail(error))
    }

    /// One pass over everything that can move. It waits for no peer and no stream.
    pub fn progress(&mut self, caller: Caller) -> Result<()> {
        self.guarded(|core| {
            if !core.device_work.is_empty() {
                core.enqueue(caller)?;
                core.take_device_steps()?;
            }
            if !core.releases.is_empty() && !core.is_unmapping {
                core.unmap();
            }
            if !core.postponed_gets.is_empty() {
                core.resume_postponed_gets();
            }
            if core.dropped_offers.has_entries() {
                core.decline_dropped_offers();
            }
            core.wires().enter_context()?;
            core.transmit()?;
            core.receive()?;
            if !core.unposted_arrivals.is_empty() {
                core.receive_pushed_bytes();
                core.wires().enter_context()?;
            }
            core.poll_transports()?;
            core.sweep_registrations();
            if core.watchful {
                core.keep_watch(false);
            }
            core.flush(caller)
        })
    }

    /// Returns when all that `caller` has posted is on its streams.
    #[inline(always)]
    pub fn flush(&mut self, caller: Caller) -> Result<()> {
        if self.device_work.is_empty() { Ok(()) } else { self.enqueue(caller) }
    }

    #[inline(never)]
    fn enqueue(&mut self, caller: Caller) -> Result<()> {
        loop {
            let mut batch = std::mem::take(&mut self.spare_batch);
            let is_complete = self.device_work.take_batch(caller, &mut batch);
            let on_gpu = batch.iter().any(StreamBatch::is_on_gpu);
            let mut run = || batch.iter_mut().try_for_each(StreamBatch::run);
            if on_gpu {
                self.unlocked(run)?
            } else {
                run()?
            }
            if batch.is_empty() && !is_complete {
                self.unlocked(std::thread::yield_now);
            }
            let Core { device_work, gets, mailboxes, .. } = &mut **self;
            for stream_batch in batch.drain(..) {
                device_work.finish(stream_batch, |step| {
                    if let Step::FinishGet(key) = step
                        && let Some(get) = gets.get(*key)
                    {
                        mailboxes[usize::from(get.origin.port)]
                            .post(Notice::Ordered { token: get.origin.token });
                    }
                });
            }
            self.spare_batch = batch;
            match &self.fault {
                // The thread that failed will never finish its batch.
                Some(fault) => return Err(fault.clone()),
                None if is_complete => return Ok(()),
                None => {}
            }
        }
    }

    #[inline(never)]
    fn take_device_steps(&mut self) -> Result<()> {
        let (mut unvisited, mut busy) = (self.device_work.fenced_streams(), 0);
        while unvisited > 0
            && busy < BUSY_STREAMS_PER_PASS
            && let Some((stream, mark)) = self.device_work.next_query()
        {
            let query = || stream.has_reached(mark);
            if !if stream.device().is_cuda() { self.unlocked(query) } else { query() }? {
                self.device_work.still_busy((stream, mark));
                (unvisited, busy) = (unvisited - 1, busy + 1);
                continue;
            }
            let mut steps = std::mem::take(&mut self.spare_steps);
            unvisited -= usize::from(!self.device_work.pass_fence(stream, &mut steps));
            for step in steps.drain(..) {
                match step {
                    Step::Publish(part) => self.publish(part),
                    Step::Serve(part) => self.serve(part),
                    Step::Read(get) => self.start_read(get),
                    Step::FinishGet(get) => self.end_copy(get),
                }
            }
            self.spare_steps = steps;
        }
        Ok(())
    }

    /// Unmaps what is due to be, and then does what had to wait for that.
    ///
    /// One thread at a time does this. Another could otherwise tell a peer that a region is unmapped while
    /// this one is still closing a mapping of it.
    #[inline(never)]
    fn unmap(&mut self) {
        let (mappings, next_steps): (Vec<_>, Vec<_>) = std::mem::take(&mut self.releases).into_iter().unzip();
        self.is_unmapping = true;
        self.unlocked(|| drop(mappings));
        self.is_unmapping = false;
        for next_step in next_steps {
            match next_step {
                AfterUnmap::FinishGet(get) => self.finish_get(get, Outcome::Done),
                AfterUnmap::Tell(rank, message) => {
                    let peer = self.peer(rank);
                    peer.releases -= 1;
                    message.into_iter().for_each(|message| peer.push_unless_lost(Record::Message(message)));
                }
            }
        }
    }
}

impl Core {
    #[inline(always)]
    fn poll_transports(&mut self) -> Result<()> {
        self.services.payloads.poll(&mut self.services.events);
        self.take_events();
        if std::mem::take(&mut self.services.wants_poll) { self.poll_providers() } else { Ok(()) }
    }

    #[inline(never)]
    fn poll_providers(&mut self) -> Result<()> {
        let polled = self.transports.all().try_for_each(|provider| provider.poll(&mut self.services));
        self.take_events();
        polled
    }

    /// Follows every call to a provider.
    #[inline(always)]
    pub fn take_events(&mut self) {
        if !self.services.events.is_empty() {
            self.handle_events();
        }
    }

    #[inline(never)]
    fn handle_events(&mut self) {
        while let Some(event) = self.services.events.pop_front() {
            match event {
                Event::Landed(Ticket::Get(get)) => self.land(from_wire(get)),
                Event::Landed(Ticket::Arrival(arrival)) => self.deliver_arrival(from_wire(arrival)),
                Event::Failed(Ticket::Get(get), error) => {
                    self.finish_get(from_wire(get), Outcome::Failed(error))
                }
                Event::Cancelled(Ticket::Get(get)) => self.cancel_get(from_wire(get)),
                Event::Failed(Ticket::Arrival(arrival), _) | Event::Cancelled(Ticket::Arrival(arrival)) => {
                    drop(self.arrivals.remove(from_wire(arrival)))
                }
                Event::Request { from, part, get } => {
                    self.peer(from).push_unless_lost(Record::Request { part, get })
                }
                Event::Tell(rank, message) => self.peer(rank).push_unless_lost(Record::Message(message)),
                Event::Release(rank, mapping, message) => {
                    self.peer(rank).releases += 1;
                    self.releases.push((mapping, AfterUnmap::Tell(rank, message)));
                }
                Event::Reconnect(rank) => drop(self.reopen(rank).map_err(|error| self.fail(error))),
                Event::Broken(rank, cause) => drop(self.give_up(rank, Liveness::Dead, cause)),
            }
        }
    }

    /// Ends the cached registrations whose buffers or pools have been dropped.
    #[inline(always)]
    pub fn sweep_registrations(&mut self) {
        if self.services.registry.freed.has_entries() {
            self.unregister_freed();
        }
    }

    #[cold]
    fn unregister_freed(&mut self) {
        let keys = self.services.registry.freed.take();
        self.transports.all().for_each(|provider| provider.unregister(&mut self.services, &keys));
        self.take_events();
    }
}
