//! The engine that moves the dependency checks onto the device. It needs no scheduler: a launch
//! takes every chare through several iterations, and counters on the device hold each task back.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use device_buffer::{Buffer, Device, Event, Port, Stream};

use super::{Work, skew};
use crate::Result;
use crate::chare::Iteration;
use crate::driver::{Driver, Evidence, Goal};
use crate::grid::{Grid, volume};
use crate::kernels::Kernels;
use crate::kernels::layout::{COUNTER_STRIDE, Flow, FlowTask, Run};
use crate::kernels::storage::upload;
use crate::plan::Plan;
use crate::share::Share;

/// The tables of tasks are kept below this length, whatever the number of chares and iterations.
const MAX_TASKS: u64 = 1 << 23;
const MAX_TICKETS: u64 = 1 << 30;
const MAX_DEPTH: u64 = 32;
/// Both fields of the window, a square or a cube, fill this much of the last-level cache. The
/// host's is shared with all else that runs there.
const GPU_CACHE_SHARE: f64 = 0.5;
const HOST_CACHE_SHARE: f64 = 0.25;
const LAUNCHES_AHEAD: usize = 2;

pub(crate) struct Dataflow {
    kernels: Rc<Kernels>,
    stream: Stream,
    grid: Grid,
    slots: Vec<u32>,
    window: [u32; 3],
    phases: u32,
    /// The most iterations in one launch.
    depth: u32,
    /// The tasks of a launch, by its number of iterations.
    orders: BTreeMap<u32, Buffer>,
    counters: Buffer,
    tickets: u32,
    next: Iteration,
    goal: Iteration,
    /// A launch ends at this iteration, so that a fault can be injected.
    fault_at: Option<Iteration>,
    victim: Option<u32>,
    in_flight: VecDeque<Event>,
    evidence: Evidence,
}

impl Dataflow {
    /// The device bytes that its tables take at most.
    pub fn table_bytes(plan: &Plan) -> u64 {
        let chares = u64::from(plan.grid.chares());
        (chares * 2 * MAX_DEPTH).min(MAX_TASKS) * size_of::<FlowTask>() as u64 * 4
            + chares * 4 * COUNTER_STRIDE as u64
    }

    pub fn new(plan: &Plan, share: &Share, device: &Device, kernels: Rc<Kernels>) -> Result<Self> {
        let (grid, phases) = (plan.grid, plan.dataflow_phases());
        let cells = if plan.on_gpu { GPU_CACHE_SHARE } else { HOST_CACHE_SHARE }
            * device.info()?.cache_bytes as f64
            / 16.0;
        let side = cells.powf(1.0 / grid.dimensions as f64);
        let window = grid.block.map(|block| ((side / f64::from(block)).round() as u32).max(1));
        let tasks = volume(grid.across) * u64::from(phases);
        let most =
            (MAX_TASKS / tasks).min(MAX_TICKETS / tasks / u64::from(kernels.tickets(1) - kernels.tickets(0)));
        let mut slots = vec![0; share.ids.len()];
        share.ids.iter().zip(0..).for_each(|(id, slot)| slots[id.0 as usize] = slot);
        Ok(Self {
            stream: device.stream(Default::default())?,
            counters: upload(device, &vec![0; 4 * COUNTER_STRIDE * (slots.len() + 1)])?,
            depth: most.clamp(1, MAX_DEPTH) as u32,
            fault_at: plan.options.fault.map(|fault| fault.iteration),
            victim: plan.victim.and_then(|victim| share.slot_of(victim)),
            evidence: Evidence::new(plan, share),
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
        let (started, length) = (Instant::now(), self.length_from(self.next, self.goal));
        let tasks = &self.orders[&length];
        let flow = Flow {
            tasks: tasks.address(),
            counters: self.counters.address(),
            task_count: (tasks.len() / size_of::<FlowTask>()) as u32,
            first_ticket: self.tickets,
            first_iteration: self.next,
            phases: self.phases,
        };
        self.tickets = self.tickets.wrapping_add(self.kernels.tickets(flow.task_count));
        self.evidence.busy += started.elapsed();
        if let Some(victim) = self.victim.filter(|_| self.fault_at == Some(self.next)) {
            self.kernels.corrupt(&self.stream, victim, Some(self.next))?;
        }
        // SAFETY: the tasks and the counters are kept until the stream is idle; see `drop`.
        unsafe { self.kernels.flow(&self.stream, flow)? };
        self.in_flight.push_back(self.stream.record()?);
        if let Some(tracer) = &mut self.evidence.tracer {
            let all = Run { count: self.slots.len() as u32, iteration: self.next, ..Run::default() };
            tracer.launched(now, (0, &self.stream), Work::InteriorUpdate, all)?;
        }
        self.next += length;
        Ok(())
    }
}

impl Driver for Dataflow {
    fn prepare(&mut self, goal: Goal) -> Result<()> {
        let mut first = self.next;
        while first < goal.updates {
            let length = self.length_from(first, goal.updates);
            if !self.orders.contains_key(&length) {
                let mut tasks = Vec::new();
                skew::order(&self.grid, self.window, length * self.phases, |chare, phase| {
                    tasks.push(FlowTask { slot: self.slots[chare.0 as usize], phase });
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
        self.evidence.tracer.as_mut().map_or(Ok(()), |tracer| tracer.poll(now))?;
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

    fn evidence(&mut self) -> &mut Evidence {
        &mut self.evidence
    }
}

impl Drop for Dataflow {
    fn drop(&mut self) {
        let _ = self.stream.synchronize();
    }
}
