//! Engines turn the requests of chares into device work.

mod batched;
pub(crate) mod dataflow;
mod per_chare;
mod skew;

use std::rc::Rc;

use device_buffer::{Device, Event, Stream};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::kernels::Kernels;
use crate::kernels::layout::Run;
use crate::options::EngineKind;
use crate::plan::Plan;
use crate::share::Share;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Work {
    /// Gets from neighbours on this PE.
    Get,
    /// Updates of chares that exchange with another PE.
    BoundaryUpdate,
    InteriorUpdate,
}

/// Work whose neighbours on this PE may now act on it.
///
/// On a stream that they share it is enough that the work is *ordered*. Otherwise it is *observed*.
#[derive(Default)]
pub(crate) struct Finished {
    pub gets: Vec<Run>,
    pub updates: Vec<Run>,
}

/// An engine orders each chare's own work: its update after its gets, and its next gets after that.
pub(crate) trait Engine {
    fn submit(&mut self, work: Work, runs: &[Run], finished: &mut Finished) -> Result<()>;
    /// Returns whether the device has completed anything.
    fn poll(&mut self, finished: &mut Finished) -> Result<bool>;
    /// Whether updates may be submitted now. This bounds how far the scheduler runs ahead.
    fn has_room(&self, all_are_ready: &dyn Fn() -> bool) -> bool;
    /// Whether all that was submitted has been observed.
    fn is_idle(&mut self) -> Result<bool>;
    /// The stream for a chare's work, and its number.
    fn stream(&self, slot: u32, work: Work) -> (u32, &Stream);
    /// What completes with the updates that have finished so far, unless they are observed already.
    fn last_update(&self) -> Option<&Event>;
}

pub(crate) fn build(
    plan: &Plan,
    share: &Share,
    device: &Device,
    kernels: &Rc<Kernels>,
) -> Result<Box<dyn Engine>> {
    Ok(match plan.engine {
        EngineKind::PerChare => Box::new(per_chare::PerChare::new(plan, share, device, kernels.clone())?),
        _ => Box::new(batched::Batched::new(share, device, kernels.clone())?),
    })
}
