//! The engine that moves the dependency checks onto the device. It needs no scheduler: a launch
//! takes every chare through several iterations, and counters on the device hold each task back.
//!
//! A *task* is one chare in one *phase*, and an iteration has one phase or two. A task may run once its
//! chare and the neighbours have finished the phase before. That one count is both the arrival of their
//! messages and the source completion of the send set that the task packs.

mod skew;

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use device_buffer::{Buffer, Event, Port, Stream};
use halo_pattern::{Grid, Halo};

use super::Engine;
use crate::config::{Execution, Iteration, Settings};
use crate::kernels::fused::{COUNTER_STRIDE, DataflowBatch, DataflowTask};
use crate::kernels::{Kernels, SlotRange, upload};
use crate::runtime::driver::{Driver, Goal, PeParts};
use crate::runtime::observers::Observers;
use crate::runtime::work::Work;
use crate::{Exchange, Failure, Result, Reuse};

/// The tables of tasks are kept below this length, whatever the number of chares and iterations.
const MAX_TASKS: u64 = 1 << 23;
const MAX_TICKETS: u64 = 1 << 30;
const MAX_DEPTH: u64 = 32;
/// Both fields of the window, a square or a cube, fill this much of the last-level cache. The
/// host's is shared with all else that runs there.
const GPU_CACHE_SHARE: f64 = 0.5;
const HOST_CACHE_SHARE: f64 = 0.25;
const LAUNCHES_AHEAD: usize = 2;

struct DataflowDriver {
    kernels: Rc<Kernels>,
    stream: Stream,
    grid: Grid,
    /// By block id.
    slots: Vec<u32>,
    /// See [`skew::order`].
    window: [u32; 3],
    phases: u32,
    /// The most iterations in one launch.
    depth: u32,
    /// The tasks of a launch, by its number of iterations.
    orders: BTreeMap<u32, Buffer>,
    counters: Buffer,
    /// The tickets that the kernel's launches have taken so far; see `kernels/fused/cuda/dataflow.cu`.
    tickets: u32,
    next: Iteration,
    goal: Iteration,
    /// A launch ends at this iteration, so that a fault can be injected.
    fault_at: Option<Iteration>,
    in_flight: VecDeque<Event>,
    observers: Observers,
}

pub(super) struct Dataflow;

impl Engine for Dataflow {
    fn driver(&self, parts: PeParts) -> Result<Box<dyn Driver>> {
        Ok(Box::new(DataflowDriver::new(parts)?))
    }

    fn refuse(
        &self,
        Settings { problem, decomposition, execution, balancing, checks, .. }: &Settings,
    ) -> Result<()> {
        let obstacles = [
            (decomposition.pes() > 1, "several ranks or PEs: its counters live on one device, in one launch"),
            (execution.is_staged(), "the staged path: it reads send sets where they lie (add -a)"),
            (
                execution.reuse == Some(Reuse::Unguarded),
                "unguarded: its counters always guard the send sets (add -a)",
            ),
            (execution.synchronous, "-y: it has no point at which all chares are at one iteration"),
            (problem.exchange != Exchange::Halo, "-n or -e: the exchange is part of its update"),
            (
                !problem.is_fused(),
                "this halo: it has kernels only for one-deep faces of one f64 field, with an update",
            ),
            (
                problem.pattern.halo().reads() != Halo::uniform(problem.dimensions, 1).reads(),
                "a stencil such as upwind: its counters assume traffic both ways along every axis",
            ),
            (
                balancing.repeats_updates(problem),
                "--imbalance or --work: its one launch does each update once",
            ),
            (execution.bundles, "--coalesce on: none of its messages leaves the PE"),
            (!checks.lag.delay.is_zero(), "--lag: no scheduler stands between its gets and the device"),
        ];
        if let Some((_, why)) = obstacles.iter().find(|(applies, _)| *applies) {
            return Err(Failure::Usage(format!(
                "the dataflow engine cannot run {why}; use --engine batched"
            )));
        }
        crate::failure::require!(
            !execution.is_simulated,
            "--simulate tries the scheduler, which dataflow does not use; use another --engine"
        );
        Ok(())
    }

    fn why_chares_stay(&self) -> Option<&'static str> {
        Some("all of them share one launch on one device")
    }

    fn dataflow_phases(&self, execution: &Execution) -> Option<u32> {
        Some(phases(execution))
    }

    fn device_bytes(&self, chares: u64) -> u64 {
        (chares * 2 * MAX_DEPTH).min(MAX_TASKS) * size_of::<DataflowTask>() as u64 * 4
            + chares * 4 * COUNTER_STRIDE as u64
    }
}

/// With one send set, a chare must copy its ghosts in a phase of their own, before its neighbours pack again.
fn phases(execution: &Execution) -> u32 {
    if execution.gate().sets == 1 { 2 } else { 1 }
}

impl DataflowDriver {
    fn new(PeParts { settings, table, kernels, device, .. }: PeParts) -> Result<Self> {
        let (grid, phases) = (*settings.problem.grid(), phases(&settings.execution));
        let cache_share = if device.is_cuda() { GPU_CACHE_SHARE } else { HOST_CACHE_SHARE };
        let cells = cache_share * device.info()?.cache_bytes as f64 / 16.0;
        let side = cells.powf(1.0 / settings.problem.dimensions as f64);
        let window = grid.block().map(|block| ((side / f64::from(block)).round() as u32).max(1));
        let tasks = u64::from(grid.blocks()) * u64::from(phases);
        let most = (MAX_TASKS / tasks)
            .min(MAX_TICKETS / tasks / u64::from(kernels.tickets(1)? - kernels.tickets(0)?));
        let mut slots = vec![0; table.blocks().len()];
        table.blocks().iter().zip(0..).for_each(|(id, slot)| slots[id.0 as usize] = slot);
        Ok(Self {
            stream: device.stream(Default::default())?,
            counters: upload(device, &vec![0; 4 * COUNTER_STRIDE * (slots.len() + 1)])?,
            depth: most.clamp(1, MAX_DEPTH) as u32,
            fault_at: settings.checks.fault.map(|fault| fault.iteration),
            observers: Observers::of_launches(settings, &table, kernels.clone()),
            orders: BTreeMap::new(),
            in_flight: VecDeque::new(),
            tickets: 0,
            next: 0,
            goal: 0,
            kernels,
            grid,
            slots,
            window,
            phases,
        })
    }

    /// The iterations of the launch that starts at `first`. Launches are of nearly equal length.
    fn length_from(&self, first: Iteration, goal: Iteration) -> u32 {
        let left = self.fault_at.filter(|&fault| fault > first).map_or(goal, |fault| fault.min(goal)) - first;
        left.div_ceil(left.div_ceil(self.depth))
    }

    fn launch(&mut self, now: Duration) -> Result<()> {
        self.observers.scheduling_begins();
        let length = self.length_from(self.next, self.goal);
        let tasks = &self.orders[&length];
        let batch = DataflowBatch {
            tasks: tasks.address(),
            counters: self.counters.address(),
            task_count: (tasks.len() / size_of::<DataflowTask>()) as u32,
            first_ticket: self.tickets,
            first_iteration: self.next,
            phases: self.phases,
        };
        self.tickets = self.tickets.wrapping_add(self.kernels.tickets(batch.task_count)?);
        self.observers.scheduling_ends();
        self.observers.before_launch_in_place(self.next, &self.stream)?;
        // SAFETY: the tasks and the counters are kept until the stream is idle; see `drop`.
        unsafe { self.kernels.launch_dataflow(&self.stream, batch)? };
        self.in_flight.push_back(self.stream.record()?);
        let all = [SlotRange::all(self.slots.len(), self.next)];
        self.observers.after_launch(now, Work::InteriorUpdate, &all, &|_, _| (0, &self.stream))?;
        self.next += length;
        Ok(())
    }
}

impl Driver for DataflowDriver {
    fn prepare(&mut self, goal: Goal) -> Result<()> {
        let mut first = self.next;
        while first < goal.updates {
            let length = self.length_from(first, goal.updates);
            if !self.orders.contains_key(&length) {
                let mut tasks = Vec::new();
                skew::order(&self.grid, self.window, length * self.phases, |chare, phase| {
                    tasks.push(DataflowTask { slot: self.slots[chare.0 as usize], phase });
                });
                self.orders.insert(length, upload(self.stream.device(), bytemuck::cast_slice(&tasks))?);
            }
            first += length;
        }
        Ok(())
    }

    fn begin(&mut self, _: &mut Port, goal: Goal, _: Duration) -> Result<()> {
        self.goal = goal.updates;
        Ok(())
    }

    fn step(&mut self, _: &mut Port, now: Duration) -> Result<bool> {
        if self.next < self.goal && self.in_flight.len() < LAUNCHES_AHEAD {
            return self.launch(now).map(|()| true);
        }
        let completed = self.in_flight.front().map_or(Ok(false), Event::is_complete)?;
        if completed {
            self.in_flight.pop_front();
        }
        self.observers.polled(now, completed)?;
        Ok(completed)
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

impl Drop for DataflowDriver {
    fn drop(&mut self) {
        let _ = self.stream.synchronize();
    }
}
