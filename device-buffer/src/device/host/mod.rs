//! The host device: ordinary memory, and queues served by worker threads.

mod control_groups;
mod limits;
mod memory;
mod meter;
mod queues;

use std::fs::read_to_string;
use std::sync::Arc;
use std::thread::JoinHandle;

pub use control_groups::CpuQuota;
pub use limits::MemoryLimit;
pub(crate) use limits::{available_memory, out_of_memory};
pub(crate) use memory::{Memory, SharedFile};
pub use queues::HostKernel;
pub(crate) use queues::{Queue, Queues};

use super::DeviceInfo;
use crate::{Error, Result};

pub(crate) struct Host {
    pub queues: Arc<Queues>,
    workers: Vec<JoinHandle<()>>,
}

impl Host {
    pub fn new(workers: usize) -> Result<Self> {
        let mut host = Self { queues: Arc::new(Queues::new(None)), workers: Vec::new() };
        let may_spin =
            workers > 0 && std::thread::available_parallelism().is_ok_and(|cores| workers < cores.get());
        for index in 0..workers {
            let queues = host.queues.clone();
            let worker = std::thread::Builder::new()
                .name(format!("compute {index}"))
                .spawn(move || queues.serve(may_spin));
            host.workers.push(worker.map_err(|error| {
                Error::Unavailable(format!("cannot start compute thread {index}: {error}; use fewer threads"))
            })?);
        }
        Ok(host)
    }

    /// A device that moves only when it is helped, on a stream picked by `seed`.
    pub fn simulated(seed: u64) -> Self {
        Self { queues: Arc::new(Queues::new(Some(seed))), workers: Vec::new() }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.queues.stop();
        // A kernel may hold the last handle, so a worker can find itself here.
        let this_thread = std::thread::current().id();
        for worker in self.workers.drain(..).filter(|worker| worker.thread().id() != this_thread) {
            let _ = worker.join();
        }
    }
}

/// Starts bringing the cache line at `address` to this core. Any address is harmless.
#[inline]
pub(crate) fn prefetch(address: u64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint, and never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address as *const i8, std::arch::x86_64::_MM_HINT_T0);
    }
    let _ = address;
}

pub(crate) fn info() -> DeviceInfo {
    let cpuinfo = read_to_string("/proc/cpuinfo").unwrap_or_default();
    let name = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    let cache_kib = |level| {
        let text = read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{level}/size")).ok()?;
        text.trim().strip_suffix('K')?.parse::<usize>().ok()
    };
    DeviceInfo {
        name: name.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).to_owned(),
        driver: format!("Linux {}", read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default().trim()),
        identity: crate::process::Process::this().host_key(),
        cache_bytes: (0..5).filter_map(cache_kib).max().unwrap_or(8192) << 10,
        ..DeviceInfo::default()
    }
}
