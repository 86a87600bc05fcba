//! What runs between the start of the timer and its end: chares, their scheduler and the engines.
//!
//! A [`Pe`] is one scheduler thread's chares with their memory. Its [`Driver`](driver::Driver) moves them on, and never
//! blocks or reads a clock of its own for that, so real runs and the simulator step the same code.

pub(crate) mod balance;
mod bundle;
mod chare;
mod driver;
pub(crate) mod engines;
#[cfg(test)]
mod exhaustive;
mod imbalance;
mod migration;
pub(crate) mod observers;
mod pe;
mod scheduler;
mod spec;
mod streams;
#[cfg(test)]
mod swapped_fields;
mod work;

pub(crate) use driver::Goal;
pub(crate) use migration::{Census, Migration};
pub(crate) use pe::{DeviceResources, Pe};
pub(crate) use spec::{kernel_shape, kernel_spec, pass_shapes};
