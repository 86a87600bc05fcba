//! The baseline: the same device buffers through MPI's own send and receive, as an application would.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use bench_core::{Failure, Result};
use device_buffer::{Buffer, Stream, Transfer, World};
use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Source};

use crate::measure::Link;
use crate::payloads::{Payloads, at_home};

/// No endpoint may exist meanwhile, since these calls do not take its lock on MPI.
pub struct PlainMpi {
    world: SimpleCommunicator,
    stream: Stream,
    /// Whether MPI is given the device's addresses.
    direct: bool,
    staging: Vec<Buffer>,
    calls: Arc<AtomicU64>,
    _watchdog: Sender<()>,
}

/// MPI must be able to reach the buffer, and nothing else may use it while the slice lives.
unsafe fn bytes<'any>(buffer: &Buffer) -> &'any mut [u8] {
    // SAFETY: the caller's promise. Only MPI looks through the slice.
    unsafe { std::slice::from_raw_parts_mut(buffer.address() as *mut u8, buffer.len()) }
}

impl PlainMpi {
    /// MPI's blocking calls have no deadline, so a thread ends the job if they stop returning.
    pub fn new(world: &World, stream: Stream, device_pointers: bool, timeout: Duration) -> Self {
        let (calls, (watchdog, stopped)) = (Arc::<AtomicU64>::default(), channel());
        let (watched, job) = (calls.clone(), world.clone());
        std::thread::spawn(move || {
            let mut seen = u64::MAX;
            while stopped.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
                if std::mem::replace(&mut seen, watched.load(Relaxed)) == seen {
                    eprintln!("pingpong: error: rank {} has been silent for {timeout:?}", 1 - job.rank().0);
                    job.abort(4);
                }
            }
        });
        let direct = !stream.device().is_cuda() || device_pointers || world.is_cuda_aware();
        Self {
            world: SimpleCommunicator::world(),
            stream,
            direct,
            staging: Vec::new(),
            calls,
            _watchdog: watchdog,
        }
    }

    /// What MPI is given for a slot's buffer. Each call's messages have distinct slots.
    fn exposed<'any>(&mut self, buffer: &Buffer, slot: usize) -> Result<&'any mut [u8]> {
        self.calls.fetch_add(1, Relaxed);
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
        self.world.process_at_rank(1 - self.world.rank())
    }
}

impl Link for PlainMpi {
    fn round_trip(&mut self, payloads: &mut Payloads, slot: usize) -> Result<()> {
        for turn in 0..2 {
            if turn == self.world.rank() {
                let message = self.outgoing(payloads, slot)?;
                self.peer().send(message);
            } else {
                let sink = at_home(&mut payloads.sinks[slot])?;
                let landing = self.exposed(sink, slot)?;
                self.peer().receive_into(landing);
                self.stage(landing.as_ptr() as u64, sink.address(), sink.len())?;
            }
        }
        Ok(())
    }

    fn window(&mut self, payloads: &mut Payloads, count: usize) -> Result<()> {
        use mpi::request::{StaticScope, WaitGuard};
        if self.world.rank() == 0 {
            let send = |slot| {
                let message = self.outgoing(payloads, slot)?;
                Ok(WaitGuard::from(self.peer().immediate_send(StaticScope, message)))
            };
            drop((0..count).map(send).collect::<Result<Vec<_>>>()?);
            self.peer().receive::<u8>();
            return Ok(());
        }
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
        self.peer().send(&0u8);
        Ok(())
    }

    fn drain(&mut self, _: &mut Payloads) -> Result<()> {
        Ok(())
    }

    fn sum(&mut self, count: u64) -> Result<u64> {
        let mut sum = 0;
        self.world.all_reduce_into(&count, &mut sum, SystemOperation::sum());
        Ok(sum)
    }
}
