//! What moves one PE's chares on: the scheduler, or the dataflow engine.

use std::time::Duration;

use device_buffer::Port;
use hdrhistogram::Histogram;

use crate::Result;
use crate::chare::Iteration;
use crate::options::EngineKind;
use crate::plan::Plan;
use crate::record::trace::Tracer;
use crate::share::Share;

/// Where every chare is to stop: after this many exchanges, and this many updates.
#[derive(Clone, Copy, Default)]
pub(crate) struct Goal {
    pub exchanges: Iteration,
    pub updates: Iteration,
}

impl Goal {
    pub fn iterations(count: Iteration) -> Self {
        Self { exchanges: count, updates: count }
    }
}

/// None of these calls blocks, and time comes from the caller. So the simulator drives them too.
pub(crate) trait Driver {
    /// Whatever `begin` needs that should not be timed.
    fn prepare(&mut self, _: Goal) -> Result<()> {
        Ok(())
    }
    /// Every PE must have drained before any begins again.
    fn begin(&mut self, port: &mut Port, goal: Goal, now: Duration) -> Result<()>;
    /// Returns whether anything moved.
    fn step(&mut self, port: &mut Port, now: Duration) -> Result<bool>;
    /// Whether the goal is reached, the device is idle, and no send or get is outstanding.
    fn is_drained(&mut self) -> Result<bool>;
    fn waits_for_device(&mut self) -> Result<bool>;
    /// The iteration of the chare that is furthest on.
    fn newest(&self) -> Iteration;
    fn evidence(&mut self) -> &mut Evidence;
}

/// What a driver has seen. `None` is what it cannot know.
pub(crate) struct Evidence {
    /// Without driver calls, kernels and idle polling.
    pub busy: Duration,
    pub gate_waits: Option<u64>,
    pub max_skew: Option<u32>,
    /// Nanoseconds between the completions of the slowest chare.
    pub iteration_times: Option<Histogram<u32>>,
    /// By slot, the time spent publishing; only for `--placement`.
    pub send_times: Option<Vec<Duration>>,
    pub tracer: Option<Tracer>,
}

impl Evidence {
    pub fn new(plan: &Plan, share: &Share) -> Self {
        let scheduled = plan.engine != EngineKind::Dataflow;
        let timed = scheduled && plan.options.simulate.is_none();
        Self {
            busy: Duration::ZERO,
            gate_waits: scheduled.then_some(0),
            max_skew: scheduled.then_some(0),
            // Up to a day, to three digits, in a fixed amount of memory.
            iteration_times: timed.then(|| Histogram::new_with_bounds(1, 1 << 46, 3).ok()).flatten(),
            send_times: (scheduled && plan.options.placement).then(|| vec![Duration::ZERO; share.ids.len()]),
            tracer: plan.options.trace.is_some().then(|| Tracer::new(plan, share)),
        }
    }

    /// Forgets the times of the warm-up.
    pub fn restart_times(&mut self) {
        self.busy = Duration::ZERO;
        self.iteration_times.iter_mut().for_each(Histogram::reset);
        self.send_times.iter_mut().for_each(|times| times.fill(Duration::ZERO));
    }
}
