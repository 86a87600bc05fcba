//! One PE's scheduler: it polls, wakes the chares that got an event, and hands their requests to the engine.
//!
//! One [`step`](Driver::step) does, in this order:
//!
//! 1. **Listen.** The port's notices become events of boundary chares (`remote_edges`). Work that the
//!    engine has finished becomes events of chares on this PE (`local_chares`).
//! 2. **Get.** Chares with a published message start their gets: one launch for those within the PE, and
//!    an operation of the endpoint for each bundle from another PE.
//! 3. **Update.** Chares that have their ghosts and are past their gate update and pack, the boundary
//!    first. A slab is claimed before the first launch that packs it, and sent after the last.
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
use halo_pattern::Owners;
use local_chares::LocalChares;
use remote_edges::{EdgeEvent, Receivers, RemoteEdges, Senders};

use super::driver::{Driver, Goal, PeParts};
use super::observers::Observers;
use super::work::Work;
use crate::Result;
use crate::config::Iteration;
use crate::kernels::SlotRange;

/// A large boundary goes in several launches, so that publishing one overlaps computing the next.
/// With bundles, each launch is one group's. Without, it has this many chares.
const BOUNDARY_LAUNCH_CHARES: usize = 48;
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
    /// Whether all chares share one stream. The interior is then kept at most one iteration ahead of the
    /// foremost boundary chare.
    fn has_one_stream(&self) -> bool;
}

pub(super) struct Scheduler {
    chares: LocalChares,
    remote: RemoteEdges,
    dispatcher: Box<dyn Dispatcher>,
    observers: Observers,
    goal: Goal,
    /// The chares of the launch that is being made.
    launch: Vec<SlotRange>,
    /// What chares have just asked of other PEs, one chare each.
    remote_gets: Vec<SlotRange>,
    /// The slot after each launch of the boundary, if all its chares are ready.
    launch_ends: Vec<u32>,
    /// Whether chares on several streams share a slab. An update must then be observed before its slabs move on.
    slabs_await_observation: bool,
    finished: Finished,
}

impl Scheduler {
    pub fn new(parts: PeParts, dispatcher: Box<dyn Dispatcher>) -> Result<Self> {
        let PeParts { settings, table, kernels, slabs, first, .. } = parts;
        let decomposition = &settings.decomposition;
        let (gate, bundles, boundary) =
            (settings.execution.gate(), settings.execution.bundles, table.boundary());
        let slabs_await_observation = bundles && !dispatcher.has_one_stream();
        let lags = |slot: u32| settings.checks.lag.applies_to(table.blocks()[slot as usize]);
        let is_off_rank = |pe| decomposition.address(pe).rank != decomposition.address(table.pe()).rank;
        let lengths: Vec<_> = match bundles {
            true => boundary
                .chunk_by(|&a, &b| decomposition.group(a) == decomposition.group(b))
                .map(<[_]>::len)
                .collect(),
            false => boundary.chunks(BOUNDARY_LAUNCH_CHARES).map(<[_]>::len).collect(),
        };
        let add_up = |end: &mut u32, length| {
            *end += length as u32;
            Some(*end)
        };
        Ok(Self {
            remote: RemoteEdges {
                senders: Senders::new(slabs.outgoing, boundary.len(), gate, first, |pe| {
                    decomposition.address(pe)
                }),
                receivers: Receivers::new(
                    slabs.incoming,
                    &table,
                    first,
                    slabs_await_observation,
                    lags,
                    is_off_rank,
                ),
            },
            launch_ends: lengths.into_iter().scan(0, add_up).collect(),
            observers: Observers::of_scheduler(settings, &table, kernels),
            chares: LocalChares::new(table, gate, first, dispatcher.has_one_stream()),
            slabs_await_observation,
            dispatcher,
            goal: Goal::iterations(first),
            launch: Vec::new(),
            remote_gets: Vec::new(),
            finished: Finished::default(),
        })
    }

    fn handle_notices(&mut self, port: &mut Port, first: Option<Notice>, now: Duration) -> Result<()> {
        let Self { remote, chares, observers, .. } = self;
        let mut next = first.or_else(|| port.next_notice());
        while let Some(notice) = next {
            remote.interpret(notice, |slot, event| match event {
                EdgeEvent::Published(message, from) => chares.on_published(slot, message, from),
                EdgeEvent::GetOrdered(from) => chares.on_gets_ordered(slot, from.into()),
                EdgeEvent::SourceCompleted(message, readers) => {
                    observers.remote_source_completed(now, SlotRange::one(slot, message, readers));
                    chares.on_source_completed(slot, message, readers.len());
                }
            })?;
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
            self.pass_on_finished(port, now)?;
        }
        for gets in self.remote_gets.drain(..) {
            let in_place = self.remote.receivers.ask(gets.first, gets.directions(), gets.iteration);
            if !in_place.is_empty() {
                self.chares.on_gets_ordered(gets.first, in_place);
            }
        }
        if !self.remote.receivers.may_start_gets() {
            return Ok(());
        }
        let Self { remote, dispatcher, observers, .. } = self;
        remote.receivers.start_gets(
            port,
            |slot| dispatcher.stream(slot, Work::Get).1,
            |message, is_off_rank, readers| observers.remote_get_started(now, message, is_off_rank, readers),
        )?;
        self.flush(port, now)
    }

    fn start_updates(&mut self, port: &mut Port, work: Work, now: Duration) -> Result<()> {
        let at_boundary = work == Work::BoundaryUpdate;
        while let Some(first) = self.chares.first_to_update(work) {
            let launch_ends = &self.launch_ends[self.launch_ends.partition_point(|&end| end <= first)..];
            let end = launch_ends.first().copied().unwrap_or(u32::MAX);
            self.launch.clear();
            let on_gated = |slot| self.observers.reached_gate(now, slot);
            self.chares.take_updates(work, self.goal.updates, end, &mut self.launch, on_gated);
            if self.launch.is_empty() {
                continue;
            }
            for range in self.launch.iter().filter(|_| at_boundary) {
                range.slots().try_for_each(|slot| self.remote.senders.claim(slot, range.iteration + 1))?;
            }
            self.submit(work, now)?;
            for index in 0..self.launch.len() {
                let range = self.launch[index];
                if range.iteration + 1 < self.goal.exchanges {
                    self.observers.packed(now, SlotRange { iteration: range.iteration + 1, ..range });
                }
                if at_boundary && !self.slabs_await_observation {
                    self.move_slabs_on(port, range)?;
                }
            }
            if at_boundary {
                self.flush(port, now)?;
            }
        }
        self.pass_on_finished(port, now)
    }

    /// These updates have consumed their ghosts, and packed. The last messages of a goal wait for the next goal.
    fn move_slabs_on(&mut self, port: &mut Port, updates: SlotRange) -> Result<()> {
        for slot in updates.first..updates.slots().end.min(self.chares.boundary()) {
            self.remote.receivers.consumed(slot, updates.iteration);
            self.remote.senders.packed(slot, updates.iteration + 1);
            self.send_packed(port, slot)?;
        }
        Ok(())
    }

    /// Posts the slabs that this chare was the last to pack.
    #[inline]
    fn send_packed(&mut self, port: &mut Port, slot: u32) -> Result<()> {
        if !self.remote.senders.may_send() {
            return Ok(());
        }
        let stream = self.dispatcher.stream(slot, Work::BoundaryUpdate).1;
        self.observers.publishing(slot, || self.remote.senders.send_packed(port, self.goal.exchanges, stream))
    }

    /// Tells neighbours on this PE of the work that the engine reports.
    fn pass_on_finished(&mut self, port: &mut Port, now: Duration) -> Result<()> {
        for gets in self.finished.gets.drain(..) {
            self.chares.complete_sources(gets);
            self.observers.local_sources_completed(now, gets);
        }
        if self.finished.updates.is_empty() {
            return Ok(());
        }
        self.observers.updates_finished(&self.finished.updates, self.dispatcher.last_update());
        for index in 0..self.finished.updates.len() {
            let range = self.finished.updates[index];
            if self.slabs_await_observation {
                self.move_slabs_on(port, range)?;
            }
            if range.iteration + 1 < self.goal.exchanges {
                let messages = SlotRange { iteration: range.iteration + 1, ..range };
                self.observers.publishing_all(messages, |messages| self.chares.publish(messages));
            }
            self.chares.after_updates(range);
        }
        self.finished.updates.clear();
        Ok(())
    }

    fn has_work(&self) -> bool {
        self.chares.wants(Work::Get)
            || self.remote.receivers.may_start_gets()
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
            self.observers.packed(now, held_over);
            for slot in 0..self.chares.boundary() {
                self.remote.senders.reconsider(slot);
                self.send_packed(port, slot)?;
            }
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
            self.pass_on_finished(port, now)?;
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
