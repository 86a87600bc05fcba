//! The baseline: what an MPI code does, with the suite's kernels and checks but no chares, offers or gets.
//!
//! Each rank exchanges one message with each neighbouring rank. In iteration `i` it
//!
//! 1. posts its receives, and once messages `i` are packed, its sends;
//! 2. copies the messages between its own blocks, if it has several, and updates the *interior*: all that
//!    needs no message from another rank;
//! 3. waits for the sends and receives, and updates the rest, the *rim*, which packs messages `i + 1`.

mod exchange;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use device_buffer::{Event, Notice, Port, Stream};
use exchange::MpiExchange;

use super::Engine;
use crate::Result;
use crate::config::flags::FaultKind;
use crate::config::{Iteration, Settings};
use crate::failure::require;
use crate::kernels::{Kernels, SlotRange, UpdatePart};
use crate::runtime::driver::{Driver, Goal, PeParts};
use crate::runtime::imbalance::Imbalance;
use crate::runtime::observers::Observers;
use crate::runtime::work::Work;

/// A rank with no neighbours queues this many iterations, so that its device never waits for it.
const ITERATIONS_AHEAD: usize = 4;
/// MPI's requests never fail for a silent peer. The endpoint notices one, and is asked this often.
const WATCH_PERIOD: Duration = Duration::from_millis(5);

pub(super) struct PlainMpi;

impl Engine for PlainMpi {
    fn driver(&self, parts: PeParts) -> Result<Box<dyn Driver>> {
        let PeParts { settings, table, kernels, device, slabs, first, ranks, .. } = parts;
        Ok(Box::new(PlainMpiDriver {
            exchange: MpiExchange::new(slabs, device, ranks, &settings.execution.endpoint)?,
            observers: Observers::of_updates(settings, &table, kernels.clone()),
            imbalance: Imbalance::new(settings, &table),
            stream: device.stream(Default::default())?,
            has_local_edges: table.neighbours().iter().any(|around| !around.local.is_empty()),
            blocks: table.blocks().len(),
            boundary: table.boundary().len(),
            next: first,
            goal: first,
            awaits_messages: false,
            in_flight: VecDeque::new(),
            next_watch: Duration::ZERO,
            kernels,
        }))
    }

    fn refuse(&self, Settings { decomposition, execution, checks, .. }: &Settings) -> Result<()> {
        let obstacles = [
            (
                decomposition.pes_per_rank > 1,
                "has no scheduler threads; drop --pes and +p, and use --threads or more ranks",
            ),
            (
                execution.synchronous,
                "updates while its messages travel, so -y has no phases to time; drop -y",
            ),
            (!checks.lag.delay.is_zero(), "makes no gets for --lag to delay; drop it, or use --latency"),
            (execution.is_simulated, "needs real MPI, which --simulate does not have; use another --engine"),
            (
                checks.fault.is_some_and(|fault| fault.kind == FaultKind::Link),
                "has no connection of its own for --fault link to break; use another fault",
            ),
        ];
        let obstacle = obstacles.iter().find(|(applies, _)| *applies);
        require!(obstacle.is_none(), "the plain-mpi engine {}", obstacle.map_or("", |(_, why)| why));
        Ok(())
    }

    fn why_chares_stay(&self) -> Option<&'static str> {
        Some("it stands for a code whose ranks keep their cells")
    }

    fn splits_updates(&self) -> bool {
        true
    }
}

struct PlainMpiDriver {
    kernels: Rc<Kernels>,
    imbalance: Imbalance,
    stream: Stream,
    exchange: MpiExchange,
    observers: Observers,
    has_local_edges: bool,
    /// The blocks, and of those, the first ones that exchange with another rank.
    blocks: usize,
    boundary: usize,
    /// The first iteration that is not wholly enqueued.
    next: Iteration,
    goal: Iteration,
    /// The interior of `next` is enqueued, and its rim waits for messages.
    awaits_messages: bool,
    /// The end of each iteration that has not been observed.
    in_flight: VecDeque<Event>,
    next_watch: Duration,
}

impl PlainMpiDriver {
    /// Launches some work on the first `slots` blocks.
    fn launch(&mut self, work: Work, part: UpdatePart, slots: usize, now: Duration) -> Result<()> {
        let ranges = [SlotRange::all(slots, self.next)];
        let Self { kernels, stream, observers, .. } = self;
        observers.calling_device(|| match work {
            Work::Get => kernels.get(stream, &ranges),
            _ => kernels.update_part(stream, part, &ranges),
        })?;
        observers.after_launch(now, work, &ranges, &|_, _| (0, stream))
    }

    fn begin_iteration(&mut self, now: Duration) -> Result<()> {
        self.exchange.begin(self.next, &self.stream, &mut self.observers)?;
        if self.has_local_edges {
            self.launch(Work::Get, UpdatePart::Whole, self.blocks, now)?;
        }
        self.observers.before_part(UpdatePart::Interior, self.next, &self.stream)?;
        self.awaits_messages = true;
        self.launch(Work::InteriorUpdate, UpdatePart::Interior, self.blocks, now)?;
        let whole = SlotRange {
            first: self.boundary as u32,
            ..SlotRange::all(self.blocks - self.boundary, self.next)
        };
        self.imbalance.repeat(&self.kernels, &self.stream, &[whole])
    }

    fn end_iteration(&mut self, now: Duration) -> Result<()> {
        if self.boundary > 0 {
            self.observers.before_part(UpdatePart::Rim, self.next, &self.stream)?;
            self.launch(Work::BoundaryUpdate, UpdatePart::Rim, self.boundary, now)?;
            self.imbalance.repeat(
                &self.kernels,
                &self.stream,
                &[SlotRange::all(self.boundary, self.next)],
            )?;
        }
        self.in_flight.push_back(self.stream.record()?);
        if self.blocks > 0 {
            self.observers.updates_finished(&[SlotRange::all(self.blocks, self.next)], self.in_flight.back());
        }
        (self.next, self.awaits_messages) = (self.next + 1, false);
        Ok(())
    }

    fn watch_peers(&mut self, port: &mut Port, now: Duration) -> Result<()> {
        if now < self.next_watch || self.boundary == 0 {
            return Ok(());
        }
        self.next_watch = now + WATCH_PERIOD;
        port.poll()?;
        match port.next_notice() {
            Some(Notice::Lost(error)) => Err(error.into()),
            _ => Ok(()),
        }
    }
}

impl Driver for PlainMpiDriver {
    fn begin(&mut self, _: &mut Port, goal: Goal, now: Duration) -> Result<()> {
        self.goal = goal.updates;
        self.observers.exchanges_begin(now);
        Ok(())
    }

    fn step(&mut self, port: &mut Port, now: Duration) -> Result<bool> {
        self.watch_peers(port, now)?;
        let completed = self.in_flight.front().map_or(Ok(false), Event::is_complete)?;
        if completed {
            self.in_flight.pop_front();
        }
        let ends = self.awaits_messages && self.exchange.has_arrived(&self.stream, now)?;
        let begins = (ends || !self.awaits_messages)
            && self.next + u32::from(ends) < self.goal
            && self.in_flight.len() < ITERATIONS_AHEAD;
        if ends || begins {
            self.observers.scheduling_begins();
            ends.then(|| self.end_iteration(now)).transpose()?;
            begins.then(|| self.begin_iteration(now)).transpose()?;
            self.observers.scheduling_ends();
        }
        self.observers.polled(now, completed)?;
        Ok(completed || ends || begins)
    }

    fn is_drained(&mut self) -> Result<bool> {
        Ok(self.next == self.goal && self.in_flight.is_empty())
    }

    fn waits_for_device(&mut self) -> Result<bool> {
        Ok(!self.in_flight.is_empty())
    }

    fn newest(&self) -> Iteration {
        self.next
    }

    fn observers(&mut self) -> &mut Observers {
        &mut self.observers
    }
}
