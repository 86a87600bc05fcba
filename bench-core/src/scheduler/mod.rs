//! One PE's scheduler: it polls, wakes the chares that got an event, and hands their requests to the engine.

mod border;
mod flock;
mod lag;
mod pace;
mod wake;

use std::rc::Rc;
use std::time::{Duration, Instant};

use border::{Border, News};
use device_buffer::{Notice, Port};
use flock::Flock;
use pace::Pace;

use crate::Result;
use crate::chare::Iteration;
use crate::driver::{Driver, Evidence, Goal};
use crate::engine::{Engine, Finished, Work};
use crate::face::Faces;
use crate::kernels::Kernels;
use crate::kernels::layout::Run;
use crate::kernels::storage::SharedHalos;
use crate::plan::Plan;
use crate::share::Share;

/// A large boundary goes in several launches, so that publishing one overlaps computing the next.
const BOUNDARY_LAUNCH_CHARES: u32 = 48;
/// The boundary goes first, since other PEs wait for it.
const UPDATES: [Work; 2] = [Work::BoundaryUpdate, Work::InteriorUpdate];

pub(crate) struct Scheduler {
    flock: Flock,
    border: Border,
    engine: Box<dyn Engine>,
    kernels: Rc<Kernels>,
    goal: Goal,
    pace: Pace,
    /// The slot and the iteration of `--fault corrupt`.
    corruption: Option<(u32, Iteration)>,
    evidence: Evidence,
    /// The part of the current step that was spent in the engine and the driver.
    excluded: Duration,
    runs: Vec<Run>,
    remote_gets: Vec<Run>,
    finished: Finished,
}

impl Scheduler {
    pub fn new(
        plan: &Plan,
        share: &Share,
        halos: Vec<SharedHalos>,
        engine: Box<dyn Engine>,
        kernels: Rc<Kernels>,
    ) -> Result<Self> {
        let victim = plan.victim.and_then(|victim| share.slot_of(victim));
        Ok(Self {
            flock: Flock::new(plan, share),
            border: Border::new(plan, share, halos)?,
            engine,
            kernels,
            goal: Goal::default(),
            pace: Pace::new(share.ids.len()),
            corruption: victim.zip(plan.options.fault.map(|fault| fault.iteration)),
            evidence: Evidence::new(plan, share),
            excluded: Duration::ZERO,
            runs: Vec::new(),
            remote_gets: Vec::new(),
            finished: Finished::default(),
        })
    }

    fn handle_notices(&mut self, port: &mut Port, first: Option<Notice>, now: Duration) -> Result<()> {
        let mut next = first.or_else(|| port.next_notice());
        while let Some(notice) = next {
            match self.border.interpret(notice)? {
                (slot, News::Published(message, face)) => self.flock.on_published(slot, message, face),
                (slot, News::Landed(face)) => self.flock.on_landed(slot, face.into()),
                (slot, News::Read(message, faces)) => {
                    self.evidence
                        .tracer
                        .iter_mut()
                        .for_each(|tracer| tracer.completed(now, slot, message, faces));
                    self.flock.on_read(slot, message, faces);
                }
                (slot, News::Wanted(message, face)) => {
                    self.remote_gets.push(Run::one(slot, message, face.into()))
                }
                (_, News::Nothing) => {}
            }
            next = port.next_notice();
        }
        Ok(())
    }

    /// Enqueues what was posted to the port, ahead of the next launch.
    fn flush(&mut self, port: &mut Port, now: Duration) -> Result<()> {
        let started = Instant::now();
        port.flush()?;
        self.excluded += started.elapsed();
        self.handle_notices(port, None, now)
    }

    fn submit(&mut self, work: Work, now: Duration) -> Result<()> {
        let started = Instant::now();
        if let Some((slot, iteration)) = self.corruption
            && work != Work::Get
            && self.runs.iter().any(|run| run.iteration == iteration && run.slots().contains(&slot))
        {
            self.kernels.corrupt(self.engine.stream(slot, Work::Get).1, slot, None)?;
        }
        self.engine.submit(work, &self.runs, &mut self.finished)?;
        if let Some(tracer) = self.evidence.tracer.as_mut().filter(|tracer| tracer.has_room()) {
            for &run in self.runs.iter().filter(|_| work == Work::Get) {
                self.flock.each_get(run, |slot, face, _| tracer.getting(now, slot, run.iteration, face));
            }
            tracer.submitted(now, self.engine.as_ref(), work, &self.runs)?;
        }
        self.excluded += started.elapsed();
        Ok(())
    }

    fn start_gets(&mut self, port: &mut Port, now: Duration) -> Result<()> {
        self.runs.clear();
        self.flock.take_gets(now, &mut self.runs, &mut self.remote_gets);
        if !self.runs.is_empty() {
            self.submit(Work::Get, now)?;
            self.pass_on_finished(now);
        }
        if self.remote_gets.is_empty() {
            return Ok(());
        }
        for run in self.remote_gets.drain(..) {
            for face in run.faces().iter() {
                self.evidence
                    .tracer
                    .iter_mut()
                    .for_each(|tracer| tracer.getting(now, run.first, run.iteration, face));
                self.border.get(
                    port,
                    run.first,
                    face,
                    run.iteration,
                    self.engine.stream(run.first, Work::Get).1,
                )?;
            }
        }
        self.flush(port, now)
    }

    fn start_updates(&mut self, port: &mut Port, work: Work, now: Duration) -> Result<()> {
        let most = if work == Work::BoundaryUpdate { BOUNDARY_LAUNCH_CHARES } else { u32::MAX };
        while self.flock.wants(work) {
            self.runs.clear();
            let Evidence { gate_waits, tracer, .. } = &mut self.evidence;
            self.flock.take_updates(work, self.goal.updates, most, &mut self.runs, |slot| {
                gate_waits.iter_mut().for_each(|waits| *waits += 1);
                tracer.iter_mut().for_each(|tracer| tracer.gated(now, slot));
            });
            tracer.iter_mut().for_each(|tracer| tracer.updating(&self.runs));
            if self.runs.is_empty() {
                continue;
            }
            self.submit(work, now)?;
            for index in 0..self.runs.len() {
                let run = self.runs[index];
                self.send(port, run, run.iteration + 1, now)?;
            }
            if work == Work::BoundaryUpdate {
                self.flush(port, now)?;
            }
        }
        self.pass_on_finished(now);
        Ok(())
    }

    /// Posts the run's messages to other PEs. The last message of a goal waits for the next goal.
    fn send(&mut self, port: &mut Port, run: Run, message: Iteration, now: Duration) -> Result<()> {
        if message >= self.goal.exchanges {
            return Ok(());
        }
        self.evidence.tracer.iter_mut().for_each(|tracer| tracer.packed(now, run.slots(), message));
        for slot in run.first..run.slots().end.min(self.flock.boundary) {
            let stream = self.engine.stream(slot, Work::BoundaryUpdate).1;
            charge(&mut self.evidence, slot, || self.border.send(port, slot, message, stream))?;
        }
        Ok(())
    }

    /// Tells neighbours on this PE of the work that the engine reports.
    fn pass_on_finished(&mut self, now: Duration) {
        for run in self.finished.gets.drain(..) {
            self.flock.complete_sources(run);
            if let Some(tracer) = self.evidence.tracer.as_mut().filter(|tracer| tracer.has_room()) {
                self.flock.each_get(run, |_, face, sender| {
                    tracer.completed(now, sender, run.iteration, face.opposite().into())
                });
            }
        }
        if self.finished.updates.is_empty() {
            return;
        }
        self.pace.on_updates(&self.finished.updates, self.engine.last_update(), &mut self.evidence);
        for run in self.finished.updates.drain(..) {
            for slot in run.slots() {
                if run.iteration + 1 < self.goal.exchanges {
                    charge(&mut self.evidence, slot, || self.flock.publish(slot, run.iteration + 1));
                }
                self.flock.after_update(slot);
            }
        }
    }

    fn has_requests(&self) -> bool {
        self.flock.wants(Work::Get)
            || !self.remote_gets.is_empty()
            || UPDATES.into_iter().any(|work| self.can_start(work))
    }

    fn can_start(&self, work: Work) -> bool {
        self.flock.wants(work) && self.engine.has_room(&|| self.flock.all_want(work))
    }
}

/// Counts the time of `sending` against a chare, if that was asked for.
fn charge<T>(evidence: &mut Evidence, slot: u32, sending: impl FnOnce() -> T) -> T {
    let started = evidence.send_times.as_ref().map(|_| Instant::now());
    let result = sending();
    if let Some((times, started)) = evidence.send_times.as_mut().zip(started) {
        times[slot as usize] += started.elapsed();
    }
    result
}

impl Driver for Scheduler {
    fn begin(&mut self, port: &mut Port, goal: Goal, now: Duration) -> Result<()> {
        let before = std::mem::replace(&mut self.goal, goal);
        self.flock.begin(goal.exchanges - before.exchanges, goal.updates - before.updates);
        if goal.exchanges > before.exchanges {
            self.pace.restart_clock(now);
            let all = Run { count: self.flock.len(), ..Run::one(0, before.exchanges, Faces::ALL) };
            self.send(port, all, before.exchanges, now)?;
            all.slots().for_each(|slot| self.flock.publish(slot, before.exchanges));
        }
        Ok(())
    }

    fn step(&mut self, port: &mut Port, now: Duration) -> Result<bool> {
        if self.flock.boundary > 0 {
            port.poll()?;
        }
        let completed = self.engine.poll(&mut self.finished)?;
        self.flock.free_laggards(now);
        let notice = port.next_notice();
        let busy = notice.is_some()
            || self.has_requests()
            || !self.finished.gets.is_empty()
            || !self.finished.updates.is_empty();
        if busy {
            let started = Instant::now();
            self.handle_notices(port, notice, now)?;
            self.pass_on_finished(now);
            // All gets go first: under `callback` they open the gates of the updates.
            self.start_gets(port, now)?;
            let ready = UPDATES.map(|work| self.can_start(work));
            for (work, _) in UPDATES.into_iter().zip(ready).filter(|(_, ready)| *ready) {
                self.start_updates(port, work, now)?;
            }
            self.evidence.busy += started.elapsed().saturating_sub(std::mem::take(&mut self.excluded));
        }
        if completed {
            self.pace.poll(now, &mut self.evidence)?;
        }
        self.evidence.tracer.as_mut().map_or(Ok(()), |tracer| tracer.poll(now))?;
        Ok(busy || completed)
    }

    fn is_drained(&mut self) -> Result<bool> {
        Ok(self.flock.gets_left == 0
            && self.flock.updates_left == 0
            && self.border.is_drained()
            && self.engine.is_idle()?)
    }

    fn waits_for_device(&mut self) -> Result<bool> {
        Ok(!self.engine.is_idle()?)
    }

    fn newest(&self) -> Iteration {
        self.pace.newest()
    }

    fn evidence(&mut self) -> &mut Evidence {
        &mut self.evidence
    }
}
