//! The baseline: the same device buffers through MPI's own send and receive, as an application would.

use std::time::{Duration, Instant};

use bench_core::harness::{Job, Watchdog};
use bench_core::{Failure, Result};
use device_buffer::{Buffer, Config, Error, Stream, Transfer, deadline};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Destination, Source};

use crate::fault::{Slow, stretch};
use crate::measure::{Figures, IDLE_SLEEP, Link, Role};
use crate::payloads::{Payloads, at_home};

/// No endpoint may exist meanwhile, since these calls do not take its lock on MPI.
pub struct PlainMpi<'run> {
    job: &'run Job,
    world: SimpleCommunicator,
    role: Role,
    stream: Stream,
    /// Whether MPI is given the device's addresses.
    direct: bool,
    staging: Vec<Buffer>,
    timeout: Duration,
    /// MPI's blocking calls have no deadline, so during a measurement this ends the job if they stop returning.
    watchdog: Option<Watchdog>,
}

/// MPI must be able to reach the buffer, and nothing else may use it while the slice lives.
unsafe fn bytes<'any>(buffer: &Buffer) -> &'any mut [u8] {
    // SAFETY: the caller's promise. Only MPI looks through the slice.
    unsafe { std::slice::from_raw_parts_mut(buffer.address() as *mut u8, buffer.len()) }
}

impl<'run> PlainMpi<'run> {
    pub fn new(job: &'run Job, stream: Stream, config: &Config) -> Self {
        Self {
            job,
            world: SimpleCommunicator::world(),
            role: Role::default(),
            direct: !stream.device().is_cuda() || job.world.share_gpu_with_mpi(stream.device(), config),
            stream,
            staging: Vec::new(),
            timeout: config.timeout,
            watchdog: None,
        }
    }

    /// What MPI is given for a slot's buffer. Each call's messages have distinct slots.
    fn exposed<'any>(&mut self, buffer: &Buffer, slot: usize) -> Result<&'any mut [u8]> {
        self.watchdog.iter().for_each(Watchdog::feed);
        if buffer.len() > i32::MAX as usize {
            return Err(Failure::CannotRun("plain MPI cannot send 2 GiB at once; lower --max-size".into()));
        }
        self.staging.retain(|staged| staged.len() == buffer.len());
        while !self.direct && self.staging.len() <= slot {
            self.staging.push(self.stream.device().allocate_staging(buffer.len())?);
        }
        // SAFETY: this is host memory, or MPI accepts the device's; the callers finish before they return.
        Ok(unsafe { bytes(if self.direct { buffer } else { &self.staging[slot] }) })
    }

    fn stage(&self, from: u64, to: u64, len: usize) -> Result<()> {
        if !self.direct {
            // SAFETY: both buffers outlive the wait.
            unsafe { self.stream.copy(&[Transfer { from, to, len: len as u64 }])? };
            self.stream.synchronize()?;
        }
        Ok(())
    }

    fn outgoing<'any>(&mut self, payloads: &mut Payloads, slot: usize) -> Result<&'any [u8]> {
        let source = at_home(&mut payloads.sources[slot])?;
        let exposed = self.exposed(source, slot)?;
        self.stage(source.address(), exposed.as_ptr() as u64, source.len())?;
        Ok(exposed)
    }

    fn peer(&self) -> mpi::topology::Process<'_> {
        self.world.process_at_rank(self.role.peer.0 as i32)
    }
}

impl Link for PlainMpi<'_> {
    fn meet(&mut self, role: Role) -> Result<String> {
        let silence = format!("rank {} has been silent for {:?}", role.peer, self.timeout);
        (self.role, self.watchdog) = (role, Some(self.job.watch(self.timeout, Failure::PeerLost(silence))));
        Ok("mpi".into())
    }

    /// MPI does not say.
    fn reconnects(&self) -> u64 {
        0
    }

    fn round_trip(&mut self, payloads: &mut Payloads, slot: usize, slow: Slow) -> Result<()> {
        for sends in [self.role.leads, !self.role.leads] {
            if sends {
                let message = self.outgoing(payloads, slot)?;
                self.peer().send(message);
            } else {
                let sink = at_home(&mut payloads.sinks[slot])?;
                let landing = self.exposed(sink, slot)?;
                let started = slow.own.then(|| self.peer().probe()).map(|_| Instant::now());
                self.peer().receive_into(landing);
                self.stage(landing.as_ptr() as u64, sink.address(), sink.len())?;
                stretch(started);
            }
        }
        Ok(())
    }

    fn window(&mut self, payloads: &mut Payloads, count: usize, slow: Slow) -> Result<()> {
        use mpi::request::{StaticScope, WaitGuard};
        if self.role.leads {
            let send = |slot| {
                let message = self.outgoing(payloads, slot)?;
                Ok(WaitGuard::from(self.peer().immediate_send(StaticScope, message)))
            };
            drop((0..count).map(send).collect::<Result<Vec<_>>>()?);
            self.peer().receive::<u8>();
            return Ok(());
        }
        let started = slow.own.then(Instant::now);
        let post = |slot| {
            let sink = at_home(&mut payloads.sinks[slot])?;
            let landing = self.exposed(sink, slot)?;
            let staged = landing.as_ptr() as u64;
            Ok((
                WaitGuard::from(self.peer().immediate_receive_into(StaticScope, landing)),
                staged,
                sink.address(),
            ))
        };
        for (arrival, staged, sink) in (0..count).map(post).collect::<Result<Vec<_>>>()? {
            drop(arrival);
            self.stage(staged, sink, payloads.len())?;
        }
        stretch(started);
        self.peer().send(&0u8);
        Ok(())
    }

    fn drain(&mut self, _: &mut Payloads) -> Result<()> {
        Ok(())
    }

    fn swap(&mut self, number: u64) -> Result<u64> {
        self.watchdog.iter().for_each(Watchdog::feed);
        Ok(mpi::point_to_point::send_receive(&number, &self.peer(), &self.peer()).0)
    }

    fn end_turn(&mut self, figures: Option<Figures>, limit: Duration) -> Result<Vec<Option<Figures>>> {
        self.watchdog = None;
        // With two ranks, nobody waits for another pair.
        let limit = self.timeout + if self.job.world.size() == 2 { Duration::ZERO } else { limit };
        let mut within_limit = deadline(limit);
        let mut rest = || {
            std::thread::sleep(IDLE_SLEEP);
            within_limit()
        };
        let all = self.job.world.gather(&figures, &mut rest);
        all.and_then(|all| self.job.world.barrier(&mut rest).map(|()| all)).map_err(|error| match error {
            Error::Timeout(_) => Failure::PeerLost(format!(
                "a rank has not ended its turn in {limit:?}; if it is only slow, raise --timeout"
            )),
            error => error.into(),
        })
    }
}
