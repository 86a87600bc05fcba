//! What the benchmarks write and `halobench` reads, defined once for both.
//!
//! [`Column`] is the table of CSV columns. A benchmark fills a [`Row`] by column and gives it to a [`CsvAppender`].
//! [`Warning`], [`Incident`] and [`Status`] are the other things that a run tells a script. [`with_engines`] is the list
//! of engines.
//!
//! This crate serves the suite's own programs, which are released together. It may change in any release; the files
//! that it describes stay compatible.

mod appender;
mod columns;
mod engines;
pub mod files;
mod incident;
mod layout;
mod row;
mod signals;
mod status;
pub mod warning;

pub use appender::{AppendError, CsvAppender};
pub use columns::{Column, Kind};
pub use engines::{EngineFacts, Messaging};
pub use incident::{Incident, IncidentKind};
pub use layout::RowKind;
pub use row::{Cell, Row, gpu_uuid, protect, rounded, unprotect};
pub use status::Status;
pub use warning::Warning;
