//! The fused kernels: one pass over a tile checks its ghosts, updates its cells, and packs and seals its faces.
//!
//! They take a rule that reads only a cell's nearest neighbours, on one field of `f64`, with an exchange in every
//! iteration.

pub(crate) mod cuda;
pub(crate) mod host;
mod layout;

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
pub(crate) use host::AnyStencil;
pub(crate) use layout::Layout;

/// All that only the fused kernels need to know of a run.
#[derive(Clone)]
pub(crate) struct FusedSpec {
    pub stencil: Arc<dyn AnyStencil>,
    pub layout: Layout,
}

/// One task of the dataflow engine. Its phase counts from the start of the launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct DataflowTask {
    pub slot: u32,
    pub phase: u32,
}

/// A launch of the dataflow engine.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct DataflowBatch {
    /// The address of the tasks, in an order in which none waits for a later one.
    pub tasks: u64,
    /// The address of the counters, `COUNTER_STRIDE` apart: the tickets, then each slot's finished pieces.
    pub counters: u64,
    pub task_count: u32,
    pub first_ticket: u32,
    pub first_iteration: u32,
    /// 1 if updates read the send sets in place. With one send set it is 2: a get, then an update.
    pub phases: u32,
}

/// In 32-bit words: each counter has a sector to itself.
pub(crate) const COUNTER_STRIDE: usize = 8;
