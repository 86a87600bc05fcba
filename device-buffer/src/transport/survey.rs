//! Start-up: every path is tried before it is chosen, and all ranks reach the same choice.

use super::trials::{register, try_ipc, try_verbs};
use super::verbs::Nic;
use super::{Path, Transport};
use crate::world::{Patience, Process};
use crate::{Config, Device, Error, Result, World};

/// What the survey found.
#[derive(Default)]
pub(crate) struct Routes {
    pub processes: Vec<Process>,
    pub paths: Vec<Path>,
    pub nic: Option<Nic>,
    /// Whether the NIC can register GPU memory.
    pub gpu_direct: bool,
    /// Whether MPI may be given GPU addresses.
    pub mpi_device_pointers: bool,
    /// Every fallback that was taken, in words.
    pub notes: Vec<String>,
}

pub(crate) fn survey(world: &World, device: &Device, config: &Config, patience: Patience) -> Result<Routes> {
    let me = world.rank().index();
    let processes = world.all_gather(&Process::this(), patience)?;
    let mut notes = Vec::new();
    let mut ipc_failures = vec![Vec::new(); world.size()];
    if world.size() > 1 && matches!(config.transport, Transport::Auto | Transport::Ipc) {
        ipc_failures = try_ipc(world, device, &processes, patience)?;
    }
    let by_ipc = |a: usize, b: usize| {
        let failed = |a: usize, b: usize| ipc_failures[a].iter().any(|(peer, _)| peer.index() == b);
        processes[a].shares_host_with(&processes[b]) && !failed(a, b) && !failed(b, a)
    };
    let ipc_failure = ipc_failures.iter().enumerate().find_map(|(rank, failures)| {
        failures
            .first()
            .map(|(peer, why)| format!("rank {rank} cannot map the memory of rank {peer} ({why})"))
    });
    let elsewhere = processes.iter().find(|process| !process.shares_host_with(&processes[0]));
    let no_ipc = ipc_failure.clone().or_else(|| {
        elsewhere
            .map(|other| format!("the ranks are on several hosts ({} and {})", processes[0].host, other.host))
    });

    let mut nic = None;
    match (config.transport, no_ipc) {
        (Transport::Ipc, Some(why)) => {
            return Err(Error::Unavailable(format!(
                "ipc cannot be used: {why}; use the auto or mpi transport"
            )));
        }
        (Transport::Verbs, _) => {
            let unusable = |why| Error::Unavailable(format!("verbs cannot be used: {why}"));
            nic = Some(try_verbs(world, config, &processes, patience)?.map_err(unusable)?);
        }
        (Transport::Auto, Some(_)) => {
            notes.extend(ipc_failure.map(|why| format!("not using ipc everywhere on one host: {why}")));
            match try_verbs(world, config, &processes, patience)? {
                Ok(working) => nic = Some(working),
                Err(why) => notes.push(format!("using mpi, not verbs: {why}")),
            }
        }
        _ => {}
    }

    let path = |peer| match config.transport {
        _ if peer == me => Path::Local,
        Transport::Auto | Transport::Ipc if by_ipc(me, peer) => Path::Ipc,
        _ if nic.is_some() => Path::Verbs,
        _ => Path::Mpi,
    };
    let paths: Vec<_> = (0..world.size()).map(path).collect();
    let registers = |nic| device.allocate(1 << 16).and_then(|probe| register(nic, &probe));
    let gpu_direct = device.is_cuda() && nic.as_ref().is_some_and(|nic| registers(nic).is_ok());
    let mpi_device_pointers = config.mpi_device_pointers || world.is_cuda_aware();
    if device.is_cuda() && paths.contains(&Path::Verbs) && !gpu_direct {
        notes.push("the NIC cannot register GPU memory (no dma-buf, no peer memory), so gets pass through host memory".into());
    }
    if device.is_cuda()
        && paths.contains(&Path::Mpi)
        && !mpi_device_pointers
        && config.transport != Transport::Staged
    {
        notes.push("this MPI is not known to be CUDA-aware, so gets pass through host memory".into());
    }
    Ok(Routes { processes, paths, nic, gpu_direct, mpi_device_pointers, notes })
}
