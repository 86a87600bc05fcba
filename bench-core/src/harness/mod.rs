//! What every benchmark binary of the suite needs: the job, its devices and its CSV.
//!
//! This is for the suite's own binaries, which are released together. It may change in any release.

mod devices;
pub(crate) mod files;
mod gpu_deal;
mod identity;
mod job;
mod progress;
mod sheet;
mod signals;
mod watchdog;

pub use devices::Neighbourhood;
pub use identity::Identity;
pub use job::{Connected, Job};
pub use progress::Progress;
pub use sheet::{Sheet, rounded, text_cell};
pub use watchdog::Watchdog;

pub use crate::options::word;

/// The exit status of a run whose verification failed.
pub const EXIT_WRONG: u8 = 3;
