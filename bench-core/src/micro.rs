//! What the micro-benchmarks time. It may change in any release.

use std::time::{Duration, Instant};

use device_buffer::{Device, Endpoint, Pool, Port, World};

use crate::config::{Machine, Placement, Settings};
use crate::runtime::balance::synthetic::GivenLoads;
use crate::runtime::{DeviceResources, Goal, Pe, kernel_spec};
use crate::{Balancer, Benchmark, Result, kernels};

/// A benchmark that is ready to iterate.
pub struct Rig {
    pe: Pe,
    port: Port,
    done: u32,
}

impl Rig {
    /// Allocates and starts the chares.
    pub fn new(benchmark: &Benchmark) -> Result<Self> {
        let settings = Settings::resolve(benchmark, Machine { ranks: 1, on_gpu: false, cores: 1 })?;
        let (spec, device) = (kernel_spec(benchmark, &settings)?, Device::host(0)?);
        let port = Endpoint::new(&World::solo(), &device, settings.execution.endpoint.clone())?.port(0)?;
        let (program, pool) = (kernels::build(&spec, &device)?, Pool::new(&device));
        let shared =
            DeviceResources { device: &device, spec: &spec, program: &program, pool: &pool, ranks: None };
        let pe = Pe::new(&settings, port.address(), &shared, |_| {})?;
        pe.start()?;
        Ok(Self { pe, port, done: 0 })
    }

    /// Returns the time that the iterations took, and the scheduler's part of it.
    pub fn iterate(&mut self, iterations: u32) -> Result<(Duration, Duration)> {
        self.done += iterations;
        let (driver, started) = (&mut self.pe.driver, Instant::now());
        driver.observers().restart_times();
        driver.begin(&mut self.port, Goal::iterations(self.done), Duration::ZERO)?;
        while !driver.is_drained()? {
            if !driver.step(&mut self.port, Duration::ZERO)? {
                self.pe.stream.device().help();
            }
        }
        Ok((started.elapsed(), driver.observers().take_counters().busy))
    }
}

/// One rank's whole share in choosing owners by `refine`, when one rank in twenty is three times as slow.
/// Each call returns the moves.
pub fn choosing_owners(benchmark: &Benchmark, ranks: u32) -> Result<impl Fn() -> usize> {
    let settings = Settings::resolve(benchmark, Machine { ranks, on_gpu: false, cores: 1 })?;
    let placement = Placement::at_home(settings.decomposition);
    let loads = GivenLoads::new(&placement, |_| 1.0, |rank| if rank.0 % 20 == 0 { 3.0 } else { 1.0 });
    let gathered = loads.proposals(&loads.situation(Balancer::Refine, &placement, 1000));
    Ok(move || {
        let situation = loads.situation(Balancer::Refine, &placement, 1000);
        std::hint::black_box(situation.propose(0, &loads.chares[0], &|_| loads.path));
        placement.after(&situation.decide(gathered.clone())).homecoming().len()
    })
}
