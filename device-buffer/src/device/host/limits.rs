//! What limits this process's host memory: the machine, its control groups and its resource limits.

use std::collections::BTreeSet;
use std::fs::read_to_string;
use std::path::Path;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use parking_lot::Mutex;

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
    /// As `/proc/self/cgroup` names it, and the folder that it is mounted in.
    controller: &'static str,
    limit: &'static str,
    used: &'static str,
    /// The line of `memory.stat` with the file cache that the kernel would give up.
    reclaimable: &'static str,
}

const VERSIONS: [GroupFiles; 2] = [
    GroupFiles {
        controller: "memory",
        limit: "memory.limit_in_bytes",
        used: "memory.usage_in_bytes",
        reclaimable: "total_inactive_file ",
    },
    GroupFiles { controller: "", limit: "memory.max", used: "memory.current", reclaimable: "inactive_file " },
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
        let membership = read_to_string("/proc/self/cgroup").unwrap_or_default();
        limits.extend(Self::of_groups(&membership, Path::new("/sys/fs/cgroup")));
        limits.extend(Self::of_resource(Resource::RLIMIT_AS, "`ulimit -v`", "VmSize:"));
        limits.extend(Self::of_resource(Resource::RLIMIT_DATA, "`ulimit -d`", "VmData:"));
        limits
    }

    /// Those of the process's groups, and of each group above them.
    fn of_groups(membership: &str, mounts: &Path) -> Vec<Self> {
        let mut limits = Vec::new();
        for (controllers, group) in
            membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'))
        {
            let is_named = |files: &&GroupFiles| controllers.split(',').any(|name| name == files.controller);
            let Some(files) = VERSIONS.iter().find(is_named) else { continue };
            limits.extend(Path::new(group).ancestors().filter_map(|group| {
                let folder = mounts.join(controllers).join(group.strip_prefix("/").ok()?);
                let (limit, used) =
                    (number(folder.join(files.limit), "")?, number(folder.join(files.used), "")?);
                let reclaimable = number(folder.join("memory.stat"), files.reclaimable).unwrap_or(0);
                Some(Self {
                    set_by: Some(format!("the memory limit of control group {}", group.display())),
                    is_shared: true,
                    available: limit.saturating_add(reclaimable).saturating_sub(used),
                })
            }));
        }
        limits
    }

    fn of_resource(resource: Resource, command: &str, used: &str) -> Option<Self> {
        let (limit, _) = getrlimit(resource).ok().filter(|&(limit, _)| limit != RLIM_INFINITY)?;
        let available = limit.saturating_sub(number("/proc/self/status", used)? << 10);
        Some(Self { set_by: Some(command.into()), is_shared: false, available })
    }
}

/// The error for `needed` bytes of some `kind` of host memory. It names the tightest of `limits`.
pub(crate) fn out_of_memory(kind: &'static str, needed: usize, limits: Vec<MemoryLimit>) -> Error {
    // The error's field is a static string, and a process has only a few limits.
    static PLACES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let tightest = limits.into_iter().min_by_key(|limit| limit.available);
    let available = tightest.as_ref().map_or(0, |limit| limit.available);
    let place = tightest.and_then(|limit| limit.set_by).map_or(kind, |set_by| {
        let (place, mut known) = (format!("{kind}, under {set_by}"), PLACES.lock());
        let place = known.get(place.as_str()).copied().unwrap_or_else(|| place.leak());
        known.insert(place);
        place
    });
    Error::OutOfMemory { place, needed: needed as u64, available }
}

/// What the tightest limit still allows.
pub(crate) fn available_memory() -> u64 {
    MemoryLimit::all().iter().map(|limit| limit.available).min().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_versions_of_control_groups_are_read_up_to_the_root() {
        let mounts = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("memory/slurm/job_7/memory.limit_in_bytes", "1000"),
            ("memory/slurm/job_7/memory.usage_in_bytes", "300"),
            ("memory/slurm/job_7/memory.stat", "inactive_file 1\ntotal_inactive_file 50"),
            ("cpu/slurm/memory.limit_in_bytes", "1"),
            ("cpu/slurm/memory.usage_in_bytes", "0"),
            ("box/inner/memory.max", "max"),
            ("box/inner/memory.current", "5"),
            ("box/memory.max", "90"),
            ("box/memory.current", "10"),
        ] {
            let path = mounts.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let limits = MemoryLimit::of_groups(
            "5:cpu:/slurm\n4:memory:/slurm/job_7/step_0\n0::/box/inner\n",
            mounts.path(),
        );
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
