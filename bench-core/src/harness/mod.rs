//! What every benchmark binary of the suite needs: the job, its devices and its CSV.
//!
//! This is for the suite's own binaries, which are released together. It may change in any release.

mod devices;
mod identity;
mod job;
mod progress;
mod sheet;

pub use devices::{Hardware, Neighbourhood};
pub use identity::Identity;
pub use job::{Connected, Job};
pub use progress::Progress;
pub use sheet::{Sheet, rounded, text_cell};

/// A flag's value as it is typed, and as the CSV has it.
pub fn word(value: &impl clap::ValueEnum) -> String {
    crate::options::word(value)
}

/// The exit status of a run whose verification failed.
pub const EXIT_WRONG: u8 = 3;
