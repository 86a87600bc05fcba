//! One PE on one host thread, for the micro-benchmarks. It may change in any release.

use std::time::{Duration, Instant};

use device_buffer::{Device, Endpoint, Pool, Port, World};

use crate::driver::Goal;
use crate::pe::{Pe, Site};
use crate::plan::{Machine, Plan};
use crate::{Benchmark, Result, kernels};

/// A benchmark that is ready to iterate.
pub struct Rig {
    pe: Pe,
    port: Port,
    done: u32,
}

impl Rig {
    /// Allocates and starts the chares.
    pub fn new(benchmark: &Benchmark) -> Result<Self> {
        let (plan, device) =
            (Plan::new(benchmark, Machine { ranks: 1, on_gpu: false, cores: 1 })?, Device::host(0)?);
        let port = Endpoint::new(&World::solo(), &device, plan.endpoint.clone())?.port(0)?;
        let (program, pool) = (kernels::build(&plan, &device)?, Pool::new(&device));
        let pe = Pe::new(
            &plan,
            port.address(),
            Site { device: &device, program: program.as_ref(), pool: &pool },
            |_| {},
        )?;
        pe.start()?;
        Ok(Self { pe, port, done: 0 })
    }

    /// Returns the time that the iterations took, and the scheduler's part of it.
    pub fn iterate(&mut self, iterations: u32) -> Result<(Duration, Duration)> {
        self.done += iterations;
        let (driver, started) = (&mut self.pe.driver, Instant::now());
        driver.evidence().restart_times();
        driver.begin(&mut self.port, Goal::iterations(self.done), Duration::ZERO)?;
        while !driver.is_drained()? {
            if !driver.step(&mut self.port, Duration::ZERO)? {
                self.pe.stream.device().help();
            }
        }
        Ok((started.elapsed(), driver.evidence().busy))
    }
}
