//! One PE's scheduler: it polls, wakes the chares that got an event, and hands their requests to the engine.
//!
//! One [`step`](Driver::step) does, in this order:
//!
//! 1. **Listen.** The port's notices become events of boundary chares (`remote_edges`). Work that the
//!    engine has finished becomes events of chares on this PE (`local_chares`).
//! 2. **Get.** Chares with a published message start their gets: one launch for those within the PE, and
//!    an operation of the endpoint for each of the others.
//! 3. **Update.** Chares that have their ghosts and are past their gate update and pack, the boundary
//!    first. A boundary chare's send set is claimed before its launch, and sent after it.
//!
//! Work is *ordered* once it is enqueued, which permits more work on the same stream. It is *observed*
//! once the device has finished it, which anything that leaves the stream needs. The engine reports its
//! work as [`Finished`] at whichever point its streams require, and the endpoint sees to the rest.
//!
//! Traces, injected faults and time accounts have no part in this logic. They hear of it through [`Observers`].

mod local_chares;
mod remote_edges;
mod wake;

use std::time::Duration;

use device_buffer::{Event, Notice, Port, Stream};
use local_chares::LocalChares;
use remote_edges::{EdgeEvent, RemoteEdges};

use super::driver::{Driver, Goal, PeParts};
use super::observers::Observers;
use super::work::Work;
use crate::Result;
use crate::config::Iteration;
use crate::kernels::layout::SlotRange;

/// A large boundary goes in several launches, so that publishing one overlaps computing the next.
const BOUNDARY_LAUNCH_CHARES: u32 = 48;
/// The boundary goes first, since other PEs wait for it.
const UPDATES: [Work; 2] = [Work::BoundaryUpdate, Work::InteriorUpdate];

/// Work whose neighbours on this PE may now act on it.
///
/// On a stream that they share it is enough that the work is ordered. Otherwise it must be observed.
#[derive(Default)]
pub(super) struct Finished {
    pub gets: Vec<SlotRange>,
    pub updates: Vec<SlotRange>,
}

/// An engine's way of putting the scheduler's work on streams. It must order each chare's own work:
/// its update after its gets, and its next gets after that.
pub(super) trait Dispatcher {
    fn submit(&mut self, work: Work, ranges: &[SlotRange], finished: &mut Finished) -> Result<()>;
    /// Returns whether the device has completed anything.
    fn poll(&mut self, finished: &mut Finished) -> Result<bool>;
    /// Whether updates may be submitted now. This bounds how far the scheduler runs ahead of the device.
    fn has_room(&self, all_are_ready: &dyn Fn() -> bool) -> bool;
    /// Whether all that was submitted has been observed.
    fn is_idle(&mut self) -> Result<bool>;
    /// The stream for a chare's work, and its number.
    fn stream(&self, slot: u32, work: Work) -> (u32, &Stream);
    /// What completes with the updates that have finished so far, unless they are observed already.
    fn last_update(&self) -> Option<&Event>;
    /// Whether to keep the interior at most one iteration ahead of the foremost boundary chare.
    fn keeps_interior_close(&self) -> bool;
}

pub(super) struct Scheduler {
    chares: LocalChares,
    remote: RemoteEdges,
    dispatcher: Box<dyn Dispatcher>,
    observers: Observers,
    goal: Goal,
    /// The chares of the launch that is being made.
    launch: Vec<SlotRange>,
    /// Gets from other PEs that are yet to be posted, one chare each.
    remote_gets: Vec<SlotRange>,
    finished: Finished,
}

impl Scheduler {
    pub fn new(parts: PeParts, dispatcher: Box<dyn Dispatcher>) -> Result<Self> {
        let PeParts { settings, table, kernels, halos, .. } = parts;
        let gate = settings.execution.gate();
        Ok(Self {
            remote: RemoteEdges::new(&table, &settings.decomposition, gate, &kernels, halos)?,
            observers: Observers::of_scheduler(settings, &table, kernels),
            chares: LocalChares::new(table, gate, dispatcher.keeps_interior_close()),
            dispatcher,
            goal: Goal::default(),
            launch: Vec::new(),
            remote_gets: Vec::new(),
            finished: Finished::default(),
        })
    }

    fn handle_notices(&mut self, port: &mut Port, first: Option<Notice>, now: Duration) -> Result<()> {
        let mut next = first.or_else(|| port.next_notice());
        while let Some(notice) = next {
            match self.remote.interpret(notice)? {
                Some((slot, EdgeEvent::Published(message, from))) => {
                    self.chares.on_published(slot, message, from)
                }
                Some((slot, EdgeEvent::GetOrdered(from))) => self.chares.on_gets_ordered(slot, from.into()),
                Some((slot, EdgeEvent::SourceCompleted(message, readers))) => {
                    self.observers.remote_source_completed(now, SlotRange::one(slot, message, readers));
                    self.chares.on_source_completed(slot, message, readers.len());
                }
                Some((slot, EdgeEvent::MayGet(message, from))) => {
                    self.remote_gets.push(SlotRange::one(slot, message, from.into()))
                }
                None => {}
            }
            next = port.next_notice();
        }
        Ok(())
    }

    /// Has the endpoint enqueue what was posted to the port, ahead of the next launch.
    fn flush(&mut self, port: &mut Port, now: Duration) -> Result<()> {
        self.observers.calling_device(|| port.flush())?;
        self.handle_notices(port, None, now)
    }

    fn submit(&mut self, work: Work, now: Duration) -> Result<()> {
        let Self { observers, dispatcher, launch, finished, .. } = self;
        observers.before_launch(work, launch, &|slot, work| dispatcher.stream(slot, work))?;
        observers.calling_device(|| dispatcher.submit(work, launch, finished))?;
        observers.after_launch(now, work, launch, &|slot, work| dispatcher.stream(slot, work))
    }

    fn start_gets(&mut self, port: &mut Port, now: Duration) -> Result<()> {
        self.launch.clear();
        self.chares
            .take_gets(&mut self.launch, &mut self.remote_gets, |slot| self.observers.delays_gets(now, slot));
        if !self.launch.is_empty() {
            self.submit(Work::Get, now)?;
            self.pass_on_finished(now);
        }
        if self.remote_gets.is_empty() {
            return Ok(());
        }
        for gets in self.remote_gets.drain(..) {
            self.observers.remote_gets_started(now, gets);
            let stream = self.dispatcher.stream(gets.first, Work::Get).1;
            for from in gets.directions().iter() {
                self.remote.get(port, gets.first, from, gets.iteration, stream)?;
            }
        }
        self.flush(port, now)
    }

    fn start_updates(&mut self, port: &mut Port, work: Work, now: Duration) -> Result<()> {
        let most = if work == Work::BoundaryUpdate { BOUNDARY_LAUNCH_CHARES } else { u32::MAX };
        while self.chares.wants(work) {
            self.launch.clear();
            let on_gated = |slot| self.observers.reached_gate(now, slot);
            self.chares.take_updates(work, self.goal.updates, most, &mut self.launch, on_gated);
            if self.launch.is_empty() {
                continue;
            }
            for range in self.launch.iter().filter(|_| work == Work::BoundaryUpdate) {
                range.slots().try_for_each(|slot| self.remote.claim_send_set(slot, range.iteration + 1))?;
            }
            self.submit(work, now)?;
            for index in 0..self.launch.len() {
                let range = self.launch[index];
                self.send(port, SlotRange { iteration: range.iteration + 1, ..range }, now)?;
            }
            if work == Work::BoundaryUpdate {
                self.flush(port, now)?;
            }
        }
        self.pass_on_finished(now);
        Ok(())
    }

    /// Posts these chares' messages to other PEs. The last messages of a goal wait for the next goal.
    fn send(&mut self, port: &mut Port, messages: SlotRange, now: Duration) -> Result<()> {
        if messages.iteration >= self.goal.exchanges {
            return Ok(());
        }
        self.observers.packed(now, messages);
        for slot in messages.first..messages.slots().end.min(self.chares.boundary()) {
            let stream = self.dispatcher.stream(slot, Work::BoundaryUpdate).1;
            self.observers.publishing(slot, || self.remote.send(port, slot, messages.iteration, stream))?;
        }
        Ok(())
    }

    /// Tells neighbours on this PE of the work that the engine reports.
    fn pass_on_finished(&mut self, now: Duration) {
        for gets in self.finished.gets.drain(..) {
            self.chares.complete_sources(gets);
            self.observers.local_sources_completed(now, gets);
        }
        if self.finished.updates.is_empty() {
            return;
        }
        self.observers.updates_finished(&self.finished.updates, self.dispatcher.last_update());
        for range in self.finished.updates.drain(..) {
            if range.iteration + 1 < self.goal.exchanges {
                let messages = SlotRange { iteration: range.iteration + 1, ..range };
                self.observers.publishing_all(messages, |messages| self.chares.publish(messages));
            }
            self.chares.after_updates(range);
        }
    }

    fn has_work(&self) -> bool {
        self.chares.wants(Work::Get)
            || !self.remote_gets.is_empty()
            || UPDATES.into_iter().any(|work| self.can_start(work))
            || !self.finished.gets.is_empty()
            || !self.finished.updates.is_empty()
    }

    fn can_start(&self, work: Work) -> bool {
        self.chares.wants(work) && self.dispatcher.has_room(&|| self.chares.all_want(work))
    }
}

impl Driver for Scheduler {
    fn begin(&mut self, port: &mut Port, goal: Goal, now: Duration) -> Result<()> {
        debug_assert!(self.chares.is_drained() && self.remote.is_drained());
        let before = std::mem::replace(&mut self.goal, goal);
        self.chares.begin(goal.exchanges - before.exchanges, goal.updates - before.updates);
        if goal.exchanges > before.exchanges {
            self.observers.exchanges_begin(now);
            let held_over = SlotRange::all(self.chares.len(), before.exchanges);
            self.send(port, held_over, now)?;
            self.chares.publish(held_over);
        }
        Ok(())
    }

    fn step(&mut self, port: &mut Port, now: Duration) -> Result<bool> {
        if self.chares.boundary() > 0 {
            port.poll()?;
        }
        let completed = self.dispatcher.poll(&mut self.finished)?;
        while let Some(slot) = self.observers.next_undelayed(now) {
            self.chares.wake_to_get(slot);
        }
        let notice = port.next_notice();
        let busy = notice.is_some() || self.has_work();
        if busy {
            self.observers.scheduling_begins();
            self.handle_notices(port, notice, now)?;
            self.pass_on_finished(now);
            // All gets go first: under `callback` they open the gates of the updates.
            self.start_gets(port, now)?;
            let ready = UPDATES.map(|work| self.can_start(work));
            for (work, _) in UPDATES.into_iter().zip(ready).filter(|(_, ready)| *ready) {
                self.start_updates(port, work, now)?;
            }
            self.observers.scheduling_ends();
        }
        self.observers.polled(now, completed)?;
        Ok(busy || completed)
    }

    fn is_drained(&mut self) -> Result<bool> {
        Ok(self.chares.is_drained() && self.remote.is_drained() && self.dispatcher.is_idle()?)
    }

    fn waits_for_device(&mut self) -> Result<bool> {
        Ok(!self.dispatcher.is_idle()?)
    }

    fn newest(&self) -> Iteration {
        self.observers.newest()
    }

    fn observers(&mut self) -> &mut Observers {
        &mut self.observers
    }
}
