//! Start-up: every path is tried before it is chosen, and all ranks reach the same choice.

use super::trials::{Member, Trial, Trials};
use super::verbs::Nic;
use super::{Path, Transport};
use crate::world::{Patience, Process};
use crate::{Config, Device, Error, GpuDirect, Rank, Result, World};

/// What the survey found.
#[derive(Default)]
pub(crate) struct Routes {
    pub processes: Vec<Process>,
    pub paths: Vec<Path>,
    pub nic: Option<Nic>,
    /// Whether the NIC can read and write GPU memory.
    pub gpu_direct: bool,
    /// Whether MPI may be given addresses on the endpoint's GPU.
    pub mpi_device_pointers: bool,
    /// Every fallback that was taken, in words.
    pub notes: Vec<String>,
}

pub(crate) fn survey(world: &World, device: &Device, config: &Config, patience: Patience) -> Result<Routes> {
    let Introduction { devices, members, gpu_direct } = introduce(world, device, config, patience)?;
    let processes: Vec<_> = members.iter().map(|member| member.process.clone()).collect();
    let mut trials = Trials { world, members: &members, devices: &devices, patience };
    let mut routes = Routes::default();

    let tries_ipc = world.size() > 1 && matches!(config.transport, Transport::Auto | Transport::Ipc);
    let ipc_failures = if tries_ipc { trials.ipc()? } else { vec![Vec::new(); world.size()] };
    let ipc_failure = first_ipc_failure(&ipc_failures);
    let no_ipc = ipc_failure.clone().or_else(|| {
        let other = processes.iter().find(|process| !process.shares_host_with(&processes[0]))?;
        Some(format!("the ranks are on several hosts ({} and {})", processes[0].host, other.host))
    });
    match (config.transport, no_ipc) {
        (Transport::Ipc, Some(why)) => {
            return Err(Error::Unavailable(format!(
                "ipc cannot be used: {why}; use the auto or mpi transport"
            )));
        }
        (Transport::Verbs, _) => routes.add_nic(&mut trials, config, gpu_direct)?,
        (Transport::Auto, Some(_)) => {
            routes
                .notes
                .extend(ipc_failure.map(|why| format!("not using ipc everywhere on one host: {why}")));
            routes.add_nic(&mut trials, config, gpu_direct)?;
        }
        _ => {}
    }

    let me = world.rank().index();
    let failed = |a: usize, b: usize| ipc_failures[a].iter().any(|(peer, _)| peer.index() == b);
    let by_ipc = |peer: usize| {
        processes[me].shares_host_with(&processes[peer]) && !failed(me, peer) && !failed(peer, me)
    };
    let path = |peer| match config.transport {
        _ if peer == me => Path::Local,
        Transport::Auto | Transport::Ipc if by_ipc(peer) => Path::Ipc,
        _ if routes.nic.is_some() => Path::Verbs,
        _ => Path::Mpi,
    };
    routes.paths = (0..world.size()).map(path).collect();
    routes.choose_mpi_memory(world, device, config);
    // The trials may have left another GPU's context current.
    device.make_current()?;
    Ok(Routes { processes, ..routes })
}

struct Introduction {
    /// This rank's, the endpoint's own first.
    devices: Vec<Device>,
    members: Vec<Member>,
    /// What the ranks ask for together: off if none has a GPU, or one of those that have says so.
    gpu_direct: GpuDirect,
}

fn introduce(world: &World, device: &Device, config: &Config, patience: Patience) -> Result<Introduction> {
    let has_trials = world.size() > 1 || config.transport == Transport::Verbs;
    let others = config.other_gpus.iter().filter(|_| has_trials).map(|&ordinal| Device::cuda(ordinal));
    let devices: Result<Vec<_>> = std::iter::once(Ok(device.clone())).chain(others).collect();
    let gpu_address = device.gpu().and_then(|gpu| gpu.info().ok()?.pci_bus_id);
    let opened: Trial<_> = devices.as_ref().map_err(Error::to_string).map(|devices| {
        let asks_for = |wish| config.gpu_direct == wish && devices.iter().any(Device::is_cuda);
        [GpuDirect::Off, GpuDirect::On, GpuDirect::Auto].map(asks_for)
    });
    let all = world.all_gather(&(Member { process: Process::this(), gpu_address }, opened), patience)?;
    let (mut members, mut asked) = (Vec::new(), [false; 3]);
    for (rank, (member, opened)) in all.into_iter().enumerate() {
        let wishes = opened.map_err(|why| Error::Unavailable(format!("on rank {rank}: {why}")))?;
        asked = std::array::from_fn(|wish| asked[wish] || wishes[wish]);
        members.push(member);
    }
    let gpu_direct = match asked {
        [false, true, _] => GpuDirect::On,
        [false, false, true] => GpuDirect::Auto,
        _ => GpuDirect::Off,
    };
    Ok(Introduction { devices: devices?, members, gpu_direct })
}

fn first_ipc_failure(failures: &[Vec<(Rank, String)>]) -> Option<String> {
    failures.iter().enumerate().find_map(|(rank, failures)| {
        let (peer, why) = failures.first()?;
        Some(format!("rank {rank} cannot map the memory of rank {peer} ({why})"))
    })
}

impl Routes {
    /// Tries verbs, and then GPUDirect. What was asked for by name must work; the rest falls back, with a note.
    fn add_nic(&mut self, trials: &mut Trials, config: &Config, gpu_direct: GpuDirect) -> Result<()> {
        let mut nic = match trials.verbs(config)? {
            Ok(nic) => nic,
            Err(why) if config.transport == Transport::Verbs || gpu_direct == GpuDirect::On => {
                return Err(Error::Unavailable(format!("verbs cannot be used: {why}")));
            }
            Err(why) => {
                self.notes.push(format!("using mpi, not verbs: {why}"));
                return Ok(());
            }
        };
        self.notes.extend(nic.placement_warning());
        if gpu_direct != GpuDirect::Off {
            match trials.gpu_direct(&mut nic)? {
                Ok(()) => self.gpu_direct = trials.devices.iter().any(Device::is_cuda),
                Err(why) if gpu_direct == GpuDirect::On => {
                    return Err(Error::Unavailable(format!(
                        "GPUDirect RDMA cannot be used: {why}; with GPUDirect auto or off, gets pass through \
                         host memory"
                    )));
                }
                Err(why) => self
                    .notes
                    .push(format!("not using GPUDirect RDMA, so gets pass through host memory: {why}")),
            }
        }
        self.nic = Some(nic);
        Ok(())
    }

    /// Decides whether MPI gets GPU addresses, without asking it unless it will carry gets.
    fn choose_mpi_memory(&mut self, world: &World, device: &Device, config: &Config) {
        let carries_gets = self.paths.contains(&Path::Mpi) && config.transport != Transport::Staged;
        self.mpi_device_pointers =
            (carries_gets || config.mpi_device_pointers) && world.share_gpu_with_mpi(device, config);
        if carries_gets && device.is_cuda() && !self.mpi_device_pointers && !config.mpi_host_pointers_only {
            let why = match config.other_gpus.is_empty() {
                true => "this MPI is not known to be CUDA-aware",
                false => "MPI serves one GPU of a rank, and a rank has several",
            };
            self.notes.push(format!("{why}, so gets pass through host memory"));
        }
    }
}
