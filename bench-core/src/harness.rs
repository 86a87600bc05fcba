//! What every benchmark binary of the suite needs: the job, its devices and its CSV.
//!
//! This is for the suite's own binaries, which are released together. It may change in any release.

pub use crate::config::Repetitions;
pub use crate::config::flags::{time, word};
pub use crate::job::{Binding, Connected, Job, Resources, SLOWDOWN, Watchdog};
pub use crate::output::{CoreLimit, Progress, SoakClock, much_slower, of_fallback, stamped};
pub use crate::verify::Outcome;
