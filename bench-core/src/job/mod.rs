//! A process's whole life: join the launcher, pick devices, check the limits, and then run the
//! repetitions, the doctor or the simulator.

mod alarm;
mod balancing;
mod barrier;
mod binding;
mod connected;
mod cores;
mod device_context;
mod doctor;
mod gather_field;
mod gpu_deal;
mod inject;
mod launch;
mod measure;
mod memory;
mod resources;
mod run;
mod sharing;
mod simulate;
mod solo;
mod tune;
mod watchdog;

pub use binding::Binding;
pub use connected::Connected;
pub use inject::SLOWDOWN;
pub use launch::Job;
pub use resources::Resources;
pub(crate) use run::run;
pub(crate) use simulate::simulate;
pub use watchdog::Watchdog;
