//! `--doctor`: what each rank finds, and why anything is unusable.

use std::fmt::Write;

use device_buffer::{Bytes, Device, Rank, Transport};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use crate::harness::{Job, Neighbourhood};
use crate::{Benchmark, Result};

pub(super) fn examine(job: &Job, benchmark: &Benchmark) -> u8 {
    let around = job.agree(Neighbourhood::survey(job, benchmark.options.basic.device));
    let config = job.agree(benchmark.options.network.config());
    let device = job.agree(around.open(1, 1)).swap_remove(0);
    let mut findings = job.agree(own_findings(job, &around, &device));

    let mut trials = Vec::new();
    for (name, transport) in [("ipc", Transport::Ipc), ("verbs", Transport::Verbs), ("auto", Transport::Auto)]
    {
        let mut config = config.clone();
        config.transport = transport;
        match job.connect(&device, config) {
            Ok(ranks) => {
                let endpoint = &ranks.endpoint;
                let nic = endpoint.nic().map(|nic| format!(", through {nic}")).unwrap_or_default();
                let notes: String = endpoint.notes().iter().map(|note| format!("; {note}")).collect();
                trials.push(format!("transport {name}: usable{nic}{notes}"));
                let paths = (0..job.world.size() as u32).filter_map(|peer| endpoint.path(Rank(peer)).ok());
                let mut paths: Vec<_> = paths.filter(|_| transport == Transport::Auto).collect();
                paths.sort();
                for same in paths.chunk_by(PartialEq::eq) {
                    let _ = write!(findings, "\n  auto reaches {} of the ranks by: {}", same.len(), same[0]);
                }
                ranks.or_fail(ranks.barrier());
            }
            Err(why) => trials.push(format!("transport {name}: unusable: {why}")),
        }
    }

    let mpi = match (job.world.library(), cfg!(feature = "mpi")) {
        (Some(library), _) => library,
        (None, true) => "built in, but not started, since no launcher was used".into(),
        (None, false) => "unusable: not built in; rebuild with `--features mpi`".into(),
    };
    job.say(&format!(
        "device: {}\nranks: {}, hosts: {}",
        if around.on_gpu() { "cuda" } else { "host" },
        job.world.size(),
        around.hosts
    ));
    job.say(&format!(
        "build: {}\nmpi: {mpi}\n{}",
        if cfg!(debug_assertions) { "debug" } else { "release" },
        trials.join("\n")
    ));
    job.all_gather(&findings).iter().for_each(|findings| job.say(findings));
    0
}

fn own_findings(job: &Job, around: &Neighbourhood, device: &Device) -> Result<String> {
    let (found, host) = (&around.all[job.world.rank().index()], Device::host(0)?);
    let limit = |resource, show: fn(u64) -> String| match getrlimit(resource) {
        Ok((soft, _)) if soft != RLIM_INFINITY => show(soft),
        _ => "unlimited".into(),
    };
    let gpu = match &found.gpus {
        Ok(count) if device.is_cuda() => {
            let (info, free) = (device.info()?, Bytes(device.available_memory()?));
            let (ordinal, mps) =
                (device.ordinal().unwrap_or(0), if info.under_mps { "under" } else { "without" });
            format!(
                "{count} visible; using GPU {ordinal}, {}, {}, {free} free, {mps} MPS",
                info.name, info.driver
            )
        }
        Ok(count) => format!("{count} visible, but another rank has none"),
        Err(why) => format!("unusable: {why}"),
    };
    Ok(format!(
        "rank {} on {}:\n  processor: {}, {} cores allowed, {} as this rank's share\n  memory: {} available\n  cuda: {gpu}\n  \
         limits: locked memory {}, open files {}",
        job.world.rank(),
        found.host,
        host.info()?.name,
        found.cpus.len(),
        around.cores,
        Bytes(host.available_memory()?),
        limit(Resource::RLIMIT_MEMLOCK, |bytes| Bytes(bytes).to_string()),
        limit(Resource::RLIMIT_NOFILE, |count| count.to_string()),
    ))
}
