//! What moves one PE's chares on: the scheduler, or an engine that needs none.

use std::rc::Rc;
use std::time::Duration;

use device_buffer::{Device, Endpoint, Port, World};
use halo_pattern::Table;

use super::observers::Observers;
use super::streams::Streams;
use crate::Result;
use crate::config::{Iteration, Settings};
use crate::kernels::Kernels;
use crate::kernels::halos::Slabs;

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

/// What a PE hands to the driver of its engine.
pub(super) struct PeParts<'a> {
    pub settings: &'a Settings,
    pub table: Rc<Table>,
    pub kernels: Rc<Kernels>,
    pub device: &'a Device,
    /// An engine that moves chares takes its streams from here.
    pub streams: &'a mut Streams,
    pub slabs: Slabs,
    /// The updates that every chare has done. Each has packed the messages that follow them.
    pub first: Iteration,
    /// The job's ranks, unless they are simulated.
    pub ranks: Option<(&'a World, &'a Endpoint)>,
}

/// For each goal, the caller calls `prepare`, then `begin`, then `step` until `is_drained`.
///
/// None of these calls blocks, and time comes from the caller. So the simulator drives them too.
pub(crate) trait Driver {
    /// Whatever `begin` needs that should not be timed.
    fn prepare(&mut self, _: Goal) -> Result<()> {
        Ok(())
    }
    /// Every PE of the job must have drained before any begins again.
    fn begin(&mut self, port: &mut Port, goal: Goal, now: Duration) -> Result<()>;
    /// Returns whether anything moved.
    fn step(&mut self, port: &mut Port, now: Duration) -> Result<bool>;
    /// Whether the goal is reached, the device is idle, and no send or get is outstanding.
    fn is_drained(&mut self) -> Result<bool>;
    fn waits_for_device(&mut self) -> Result<bool>;
    /// The iteration of the chare that is furthest on.
    fn newest(&self) -> Iteration;
    fn observers(&mut self) -> &mut Observers;
}
