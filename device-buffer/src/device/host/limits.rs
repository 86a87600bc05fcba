//! What limits this process's host memory: the machine, its control groups and its resource limits.

use std::fs::read_to_string;
use std::path::Path;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::control_groups::ControlGroup;
use crate::Error;

/// One limit on the host memory that this process may take.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryLimit {
    /// What sets it, in words; `None` for the machine's own memory.
    pub set_by: Option<String>,
    /// Whether other processes of the host with the same `set_by` draw on the same bytes.
    pub is_shared: bool,
    /// The bytes that it still allows.
    pub available: u64,
}

/// Where a version of Linux's control groups keeps a group's memory figures.
struct GroupFiles {
    limit: &'static str,
    used: &'static str,
    /// The line of `memory.stat` with the file cache that the kernel would give up.
    reclaimable: &'static str,
}

/// Version 1, then version 2.
const VERSIONS: [GroupFiles; 2] = [
    GroupFiles {
        limit: "memory.limit_in_bytes",
        used: "memory.usage_in_bytes",
        reclaimable: "total_inactive_file ",
    },
    GroupFiles { limit: "memory.max", used: "memory.current", reclaimable: "inactive_file " },
];

/// The number on the line that begins with `name`.
fn number(path: impl AsRef<Path>, name: &str) -> Option<u64> {
    let text = read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

impl MemoryLimit {
    /// Every limit that applies now.
    pub fn all() -> Vec<Self> {
        let machine = number("/proc/meminfo", "MemAvailable:").map_or(u64::MAX, |kib| kib << 10);
        let mut limits = vec![Self { set_by: None, is_shared: true, available: machine }];
        limits.extend(ControlGroup::all("memory").iter().filter_map(Self::of_group));
        limits.extend(Self::of_resource(Resource::RLIMIT_AS, "`ulimit -v`", "VmSize:"));
        limits.extend(Self::of_resource(Resource::RLIMIT_DATA, "`ulimit -d`", "VmData:"));
        limits
    }

    fn of_group(ControlGroup { name, folder, is_version_2, .. }: &ControlGroup) -> Option<Self> {
        let files = &VERSIONS[usize::from(*is_version_2)];
        let (limit, used) = (number(folder.join(files.limit), "")?, number(folder.join(files.used), "")?);
        let reclaimable = number(folder.join("memory.stat"), files.reclaimable).unwrap_or(0);
        Some(Self {
            set_by: Some(format!("the memory limit of control group {name}")),
            is_shared: true,
            available: limit.saturating_add(reclaimable).saturating_sub(used),
        })
    }

    fn of_resource(resource: Resource, command: &str, used: &str) -> Option<Self> {
        let (limit, _) = getrlimit(resource).ok().filter(|&(limit, _)| limit != RLIM_INFINITY)?;
        let available = limit.saturating_sub(number("/proc/self/status", used)? << 10);
        Some(Self { set_by: Some(command.into()), is_shared: false, available })
    }
}

/// The error for `needed` bytes of one kind of host memory. It names the tightest of `limits`.
pub(crate) fn out_of_memory(place: &'static str, needed: usize, limits: Vec<MemoryLimit>) -> Error {
    let tightest = limits.into_iter().min_by_key(|limit| limit.available);
    let (limit, available) = tightest.map_or((None, 0), |limit| (limit.set_by, limit.available));
    Error::OutOfMemory { place, limit, needed: needed as u64, available }
}

/// What the tightest limit still allows.
pub(crate) fn available_memory() -> u64 {
    MemoryLimit::all().iter().map(|limit| limit.available).min().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::super::control_groups::tests::mounts_with;
    use super::*;

    #[test]
    fn both_versions_of_control_groups_are_read_up_to_the_root() {
        let mounts = mounts_with(&[
            ("memory/slurm/job_7/memory.limit_in_bytes", "1000"),
            ("memory/slurm/job_7/memory.usage_in_bytes", "300"),
            ("memory/slurm/job_7/memory.stat", "inactive_file 1\ntotal_inactive_file 50"),
            ("cpu/slurm/memory.limit_in_bytes", "1"),
            ("cpu/slurm/memory.usage_in_bytes", "0"),
            ("box/inner/memory.max", "max"),
            ("box/inner/memory.current", "5"),
            ("box/memory.max", "90"),
            ("box/memory.current", "10"),
        ]);
        let membership = "5:cpu:/slurm\n4:memory:/slurm/job_7/step_0\n0::/box/inner\n";
        let groups = ControlGroup::listed("memory", membership, mounts.path());
        let limits = Vec::from_iter(groups.iter().filter_map(MemoryLimit::of_group));
        let found: Vec<_> =
            limits.iter().map(|limit| (limit.set_by.as_deref().unwrap(), limit.available)).collect();
        assert_eq!(
            found,
            [
                ("the memory limit of control group /slurm/job_7", 750),
                ("the memory limit of control group /box", 80)
            ]
        );
    }
}
