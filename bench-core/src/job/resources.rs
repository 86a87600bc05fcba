//! What each rank has, and which part of its host is its own.

use std::collections::{BTreeMap, BTreeSet};

use bench_schema::{Incident, Row};
use device_buffer::{Device, DeviceInfo};
use serde::{Deserialize, Serialize};

use super::cores::{self, Allowance};
use super::gpu_deal::deal;
use super::launch::Job;
use crate::output::{CoreLimit, Origin};
use crate::{DeviceKind, Failure, Result};

/// What one rank finds.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Hardware {
    pub(crate) host: String,
    /// Tells hosts apart even where their names are equal.
    pub(crate) host_key: String,
    pub(crate) allowance: Allowance,
    /// The number of visible GPUs, or why none can be used.
    pub(crate) gpus: std::result::Result<usize, String>,
    /// The UUID of each, by ordinal.
    gpu_identities: Vec<String>,
    has_cuda_driver: bool,
    /// Whether it has one, usable or not.
    has_gpu: bool,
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
    /// Why the job must not run, if it has GPUs that it cannot use.
    pub(super) refusal: Option<Failure>,
}

impl Resources {
    /// Chooses the kind of device, the same for every rank. `auto` takes the host only where no rank has a GPU, so that
    /// a GPU that does not start is never passed over. Collective.
    pub fn discover(job: &Job, kind: DeviceKind) -> Result<Self> {
        let resources = Self::find(job, kind);
        resources.refusal.clone().map_or(Ok(resources), Err)
    }

    /// The same, but where the GPUs cannot be used it takes the host and keeps the reason.
    pub(super) fn find(job: &Job, kind: DeviceKind) -> Self {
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
            allowance: Allowance::of_this_process(),
            gpus: gpus.clone().map(|identities| identities.len()),
            gpu_identities: gpus.unwrap_or_default(),
            has_cuda_driver: kind != DeviceKind::Host && Device::has_cuda_driver(),
            has_gpu: kind != DeviceKind::Host && Device::has_gpu(),
        };
        let all = job.all_gather(&own);
        let unusable = unusable_gpus(&all);
        let wants_gpus = kind == DeviceKind::Cuda || all.iter().any(|found| found.has_gpu);
        let refusal = (wants_gpus && !unusable.is_empty()).then(|| {
            Failure::CannotRun(format!(
                "{}\nMend that, or give --device host to measure the cores",
                unusable.join("\n")
            ))
        });
        // Machines with no driver at all need no explanation.
        if let Some(Hardware { gpus: Err(why), .. }) =
            all.iter().find(|found| found.has_cuda_driver && !wants_gpus)
        {
            job.warn(&format!("using the host, since no rank has a GPU: {why}"));
        }

        let is_local = |other: &&Hardware| other.host_key == own.host_key;
        let neighbours = Vec::from_iter(all.iter().filter(is_local).map(|other| &other.allowance));
        Self {
            hosts: all.iter().map(|found| &found.host_key).collect::<BTreeSet<_>>().len(),
            place: all[..job.world.rank().index()].iter().filter(is_local).count(),
            on_host: (0..all.len()).filter(|&rank| is_local(&&all[rank])).collect(),
            cores: own.allowance.share(&neighbours),
            on_gpu: unusable.is_empty(),
            refusal,
            all,
        }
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

    /// Every limit on the cores of any ranks of the job.
    pub fn core_limits(&self) -> Vec<CoreLimit> {
        let mut hosts = BTreeMap::<_, Vec<_>>::new();
        for (rank, found) in self.all.iter().enumerate() {
            hosts.entry(&found.host_key).or_default().push((rank, &found.allowance));
        }
        hosts.values().flat_map(|ranks| cores::limits(&self.all[ranks[0].0].host, ranks)).collect()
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
        let (rank, host) = (self.on_host[self.place], &self.all[self.on_host[self.place]].host);
        let unusable = |error: device_buffer::Error| {
            Failure::CannotRun(Incident::unusable_gpu(rank, host, &error.to_string()))
        };
        own.into_iter().map(|ordinal| Device::cuda(ordinal).map_err(unusable)).collect()
    }

    /// On GPUs: how many the ranks of this rank's host see between them.
    pub fn host_gpus(&self) -> Option<usize> {
        let seen = self.on_host.iter().flat_map(|&rank| &self.all[rank].gpu_identities);
        self.on_gpu.then(|| BTreeSet::from_iter(seen).len())
    }

    /// Whether `auto` took the host although some rank has a CUDA driver.
    pub fn has_driver_but_no_gpu(&self) -> bool {
        !self.on_gpu && self.all.iter().any(|found| found.has_cuda_driver)
    }

    /// The cells that say where this launch's rows came from.
    pub fn identity(&self, job: &Job, device: &DeviceInfo, label: Option<&str>) -> Row {
        let Self { hosts, on_gpu, .. } = *self;
        Origin { program: &job.name, args: &job.args, world: &job.world, hosts, on_gpu }.row(device, label)
    }
}

/// A line for each host and reason why a rank cannot use CUDA.
fn unusable_gpus(all: &[Hardware]) -> Vec<String> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (rank, found) in all.iter().enumerate() {
        if let Err(why) = &found.gpus {
            alike.entry((&found.host, why)).or_default().push(rank);
        }
    }
    let line = |((host, why), ranks): ((&String, &String), Vec<usize>)| match ranks.len() - 1 {
        0 => Incident::unusable_gpu(ranks[0], host, why),
        more => {
            Incident::unusable_gpu(ranks[0], host, &format!("{why} (and so for {more} more of its ranks)"))
        }
    };
    alike.into_iter().map(line).collect()
}
