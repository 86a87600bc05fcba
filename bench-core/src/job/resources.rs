//! What each rank has, and which part of its host is its own.

use device_buffer::{Device, DeviceInfo};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::gpu_deal::deal;
use super::launch::Job;
use crate::output::{Identity, Origin};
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
    /// The UUID of each, by ordinal.
    gpu_identities: Vec<String>,
    has_cuda_driver: bool,
}

/// What all ranks found, seen from this one.
pub struct Resources {
    pub(crate) all: Vec<Hardware>,
    pub(crate) hosts: usize,
    /// The ranks on this rank's host, and this rank's place among them.
    on_host: Vec<usize>,
    place: usize,
    /// This rank's share of the cores that it may use.
    pub(crate) cores: u32,
    on_gpu: bool,
}

impl Resources {
    /// Chooses the kind of device, the same for every rank. Collective.
    pub fn discover(job: &Job, kind: DeviceKind) -> Result<Self> {
        let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
        let gpus = match kind {
            DeviceKind::Host => Err("not asked for".into()),
            _ => Device::cuda_identities().map_err(|error| error.to_string()),
        };
        let own = Hardware {
            host: job.world.host_name(),
            host_key: Device::host(0)
                .and_then(|host| host.info())
                .map(|info| info.identity)
                .unwrap_or_default(),
            cpus: (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect(),
            gpus: gpus.clone().map(|identities| identities.len()),
            gpu_identities: gpus.unwrap_or_default(),
            has_cuda_driver: kind != DeviceKind::Host && Device::has_cuda_driver(),
        };
        let all = job.all_gather(&own);
        let without_gpu =
            all.iter().enumerate().find_map(|(rank, found)| Some((rank, found, found.gpus.as_ref().err()?)));
        if let Some((rank, found, why)) = without_gpu {
            let whom =
                if all.len() > 1 { format!(" on rank {rank} ({})", found.host) } else { String::new() };
            match kind {
                DeviceKind::Cuda => {
                    return Err(Failure::CannotRun(format!(
                        "--device cuda cannot be used{whom}: {why}, or use --device host"
                    )));
                }
                // Machines with no driver at all need no explanation.
                DeviceKind::Auto if all.iter().any(|found| found.has_cuda_driver) => {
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
            on_host: (0..all.len()).filter(|&rank| is_local(&&all[rank])).collect(),
            cores: (usable / rivals.max(1)).max(1) as u32,
            on_gpu: without_gpu.is_none(),
            all,
        })
    }

    #[deprecated = "renamed to discover"]
    #[doc(hidden)]
    pub fn survey(job: &Job, kind: DeviceKind) -> Result<Self> {
        Self::discover(job, kind)
    }

    /// Whether the job runs on GPUs.
    pub fn on_gpu(&self) -> bool {
        self.on_gpu
    }

    /// Each rank's host, as the lowest rank on it.
    pub fn hosts_of_ranks(&self) -> Vec<usize> {
        let mut lowest = std::collections::HashMap::new();
        self.all
            .iter()
            .enumerate()
            .map(|(rank, found)| *lowest.entry(&found.host_key).or_insert(rank))
            .collect()
    }

    /// Whether this rank's host has more ranks than the cores that they may use.
    pub fn lacks_cores(&self) -> bool {
        let cpus = self.on_host.iter().flat_map(|&rank| &self.all[rank].cpus);
        (1..self.on_host.len()).contains(&cpus.collect::<std::collections::BTreeSet<_>>().len())
    }

    /// This rank's devices, at most one for each PE. On the host, the PEs are among the `threads`.
    ///
    /// The ranks of a host divide the GPUs that they see, and share them only if there are too few.
    /// Every rank must give the same `pes`.
    pub fn open(&self, pes: u32, threads: u32) -> Result<Vec<Device>> {
        if !self.on_gpu {
            return Ok(vec![Device::host(threads.saturating_sub(pes) as usize)?]);
        }
        let visible: Vec<_> = self.on_host.iter().map(|&rank| &self.all[rank].gpu_identities[..]).collect();
        let own = deal(&visible, pes as usize).swap_remove(self.place);
        Ok(own.into_iter().map(Device::cuda).collect::<std::result::Result<_, _>>()?)
    }
}

impl Identity {
    /// One for each launch.
    pub fn new(job: &Job, resources: &Resources, device: &DeviceInfo, label: Option<&str>) -> Self {
        let Resources { hosts, on_gpu, .. } = *resources;
        Self::of(
            Origin { program: &job.name, args: &job.args, world: &job.world, hosts, on_gpu },
            device,
            label,
        )
    }
}
