//! Device memory and its lifetime.
//!
//! A [`Block`] is one allocation from the system. A lease is the right to a range of it, from a
//! [`Pool`] or whole, and a [`Buffer`] is a range of a lease. Each keeps the one before it alive.
//!
//! # Invariants
//!
//! - The buffers that safe code holds never overlap. The endpoint's own views of a buffer exist only
//!   while an operation holds that buffer, or under a quarantine.
//! - A block is freed only when no buffer, registration or quarantine refers to it, and no other process
//!   can have it mapped on a GPU.
//! - A registration's id is never reused, so new memory at an old address meets no old registration.

mod block;
mod buffer;
pub(crate) mod drop_log;
pub(crate) mod export;
pub(crate) mod orphans;
mod pool;
pub(crate) mod quarantine;
pub(crate) mod registration;
pub(crate) mod staging;

pub(crate) use block::{Block, DeferredFrees, Placement, gpus_with_buffers};
pub use buffer::Buffer;
pub use pool::Pool;
