//! `--fault`: a rank that receives slowly, or that spoils one message.

use std::time::Instant;

use bench_core::harness::SLOWDOWN;
use bench_core::{Failure, Fault, Result};
use device_buffer::Rank;

/// The fault of this rank, if it has one.
pub struct Injector {
    fault: Option<Fault>,
    round_trips: u64,
}

impl Injector {
    pub fn new(fault: Option<Fault>, rank: Rank, ranks: usize) -> Result<Self> {
        match fault {
            Some(fault) if !fault.slows() && !fault.corrupts() => {
                Err(Failure::Usage(format!("--fault {fault} is for the stencils; use slow or corrupt")))
            }
            Some(fault) if fault.place().0.index() >= ranks => Err(Failure::Usage(format!(
                "--fault {fault} names a rank that does not exist; the last is {}",
                ranks - 1
            ))),
            _ => Ok(Self { fault: fault.filter(|fault| fault.place().0 == rank), round_trips: 0 }),
        }
    }

    /// A fault strikes with the batch that holds its round trip.
    pub fn begin_round_trips(&mut self, count: usize) {
        self.round_trips += count as u64;
    }

    fn is_due(&self) -> bool {
        self.fault.is_some_and(|fault| u64::from(fault.place().1) < self.round_trips)
    }

    pub fn slows(&self) -> bool {
        self.is_due() && self.fault.is_some_and(Fault::slows)
    }

    /// True once.
    pub fn corrupts(&mut self) -> bool {
        self.is_due() && self.fault.take_if(|fault| fault.corrupts()).is_some()
    }

    /// What to warn of, if the run has ended before the fault's round trip.
    pub fn unspent(&self) -> Option<String> {
        let fault = self.fault.filter(|_| !self.is_due())?;
        Some(format!(
            "--fault {fault} never struck: that rank made only {} round trips; name an earlier one",
            self.round_trips
        ))
    }
}

/// Which ends of a pair are slow.
#[derive(Clone, Copy, Default)]
pub struct Slow {
    pub own: bool,
    pub peer: bool,
}

/// Makes the receiving that began at `started` take as long as it would on a slow rank, whatever its path.
pub fn stretch(started: Option<Instant>) {
    let Some(started) = started else { return };
    let length = started.elapsed() * SLOWDOWN;
    while started.elapsed() < length {
        std::hint::spin_loop();
    }
}
