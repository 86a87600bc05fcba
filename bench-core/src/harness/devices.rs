//! What each rank has, and which part of its host is its own.

use device_buffer::Device;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::Job;
use crate::{DeviceKind, Failure, Result};

/// What one rank finds.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Hardware {
    pub(crate) host: String,
    /// Tells hosts apart even where their names are equal.
    pub(crate) host_key: String,
    pub(crate) cpus: Vec<usize>,
    /// The number of visible GPUs, or why none can be used.
    pub(crate) gpus: std::result::Result<usize, String>,
}

/// What all ranks found, seen from this one.
pub struct Neighbourhood {
    pub(crate) all: Vec<Hardware>,
    pub(crate) hosts: usize,
    /// This rank's place among those on its host, and their number.
    place: usize,
    on_host: usize,
    /// This rank's share of the cores that it may use.
    pub(crate) cores: u32,
    /// The GPUs that this rank sees, if the job runs on GPUs.
    gpus: Option<usize>,
}

impl Neighbourhood {
    /// Chooses the kind of device, the same for every rank. Collective.
    pub fn survey(job: &Job, kind: DeviceKind) -> Result<Self> {
        let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
        let own = Hardware {
            host: job.world.host_name(),
            host_key: Device::host(0)
                .and_then(|host| host.info())
                .map(|info| info.identity)
                .unwrap_or_default(),
            cpus: (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect(),
            gpus: match kind {
                DeviceKind::Host => Err("not asked for".into()),
                _ => Device::cuda_count().map_err(|error| error.to_string()),
            },
        };
        let all = job.all_gather(&own);
        let without_gpu =
            all.iter().enumerate().find_map(|(rank, found)| Some((rank, found, found.gpus.as_ref().err()?)));
        if let Some((rank, found, why)) = without_gpu {
            let whom =
                if all.len() > 1 { format!(" on rank {rank} ({})", found.host) } else { String::new() };
            // A machine with no driver at all needs no explanation.
            let expected = all
                .iter()
                .all(|found| found.gpus.as_ref().is_err_and(|why| why.starts_with("no CUDA driver")));
            match kind {
                DeviceKind::Cuda => {
                    return Err(Failure::CannotRun(format!(
                        "--device cuda cannot be used{whom}: {why}, or use --device host"
                    )));
                }
                DeviceKind::Auto if !expected => {
                    job.warn(&format!("using the host, since CUDA cannot be used{whom}: {why}"))
                }
                _ => {}
            }
        }

        let is_local = |other: &&Hardware| other.host_key == own.host_key;
        let rivals = all
            .iter()
            .filter(is_local)
            .filter(|other| other.cpus.iter().any(|cpu| own.cpus.contains(cpu)))
            .count();
        let usable = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Self {
            hosts: all.iter().map(|found| &found.host_key).collect::<std::collections::BTreeSet<_>>().len(),
            place: all[..job.world.rank().index()].iter().filter(is_local).count(),
            on_host: all.iter().filter(is_local).count(),
            cores: (usable / rivals.max(1)).max(1) as u32,
            gpus: own.gpus.as_ref().ok().copied().filter(|_| without_gpu.is_none()),
            all,
        })
    }

    /// Whether the job runs on GPUs.
    pub fn on_gpu(&self) -> bool {
        self.gpus.is_some()
    }

    /// This rank's devices, at most one for each PE. On the host, the PEs are among the `threads`.
    ///
    /// The ranks of a host divide its GPUs by their place, and share them if there are too few.
    pub fn open(&self, pes: u32, threads: u32) -> Result<Vec<Device>> {
        let Some(gpus) = self.gpus else {
            return Ok(vec![Device::host(threads.saturating_sub(pes) as usize)?]);
        };
        let first = self.place * gpus / self.on_host;
        let own = first..((self.place + 1) * gpus / self.on_host).max(first + 1);
        Ok(own.take(pes as usize).map(Device::cuda).collect::<std::result::Result<_, _>>()?)
    }
}
