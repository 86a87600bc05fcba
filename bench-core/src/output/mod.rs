//! What a run writes: rows, lines, dumps, traces and warnings.
//!
//! Each rank makes [`reports`], and rank 0's [`Writer`] turns them into all of these.

mod console;
mod csv_appender;
mod field;
mod files;
mod identity;
mod progress;
mod rank_row;
pub(crate) mod reports;
mod row;
mod signals;
mod slow_ranks;
mod soak;
mod trace;
pub(crate) mod verdict;
mod warnings;
mod writer;

pub(crate) use console::{Console, complain};
pub use csv_appender::{CsvAppender, rounded, text_cell};
pub(crate) use field::{Field, Piece};
pub use identity::Identity;
pub(crate) use identity::{Origin, version};
pub use progress::Progress;
pub use slow_ranks::much_slower;
pub use soak::SoakClock;
pub(crate) use writer::Writer;
