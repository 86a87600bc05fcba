//! What a run writes: rows, lines, dumps, traces and warnings.
//!
//! Each rank makes [`reports`], and rank 0's [`Writer`] turns them into all of these.

mod console;
mod core_limit;
mod field;
mod identity;
mod lines;
mod progress;
pub(crate) mod reports;
mod row;
mod slow_ranks;
mod soak;
mod trace;
pub(crate) mod verdict;
pub(crate) mod warnings;
mod writer;

pub(crate) use console::{Console, complain};
pub use core_limit::CoreLimit;
pub(crate) use field::{Field, Piece};
pub use identity::stamped;
pub(crate) use identity::{Origin, version};
pub use progress::Progress;
pub use slow_ranks::much_slower;
pub use soak::SoakClock;
pub use warnings::of_fallback;
pub(crate) use writer::Writer;
