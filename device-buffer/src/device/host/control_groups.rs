//! The control groups of either version that this process is in, and their quotas of processor time.

use std::fs::{File, read_to_string};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// One of the process's groups, or one above it.
pub(super) struct ControlGroup {
    /// As `/proc/self/cgroup` has it, such as `/slurm/job_7`.
    pub name: String,
    pub folder: PathBuf,
    pub is_version_2: bool,
    /// Its folder's device and inode. Names do not tell groups apart, since each container calls its own `/`.
    identity: [u64; 2],
}

impl ControlGroup {
    /// Those that a controller such as `memory` may limit, from the process's own up to the root.
    pub fn all(controller: &str) -> Vec<Self> {
        let membership = read_to_string("/proc/self/cgroup").unwrap_or_default();
        Self::listed(controller, &membership, Path::new("/sys/fs/cgroup"))
    }

    /// The same, from the text of `/proc/self/cgroup` and the folder in which groups are mounted.
    pub fn listed(controller: &str, membership: &str, mounts: &Path) -> Vec<Self> {
        let mut groups = Vec::new();
        for (controllers, own) in
            membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'))
        {
            let is_version_2 = controllers.is_empty();
            if !is_version_2 && !controllers.split(',').any(|name| name == controller) {
                continue;
            }
            // The kernel may list `cpuacct,cpu` for a mount named `cpu,cpuacct`. The link `cpu` leads there too.
            let places = [controllers, if is_version_2 { "" } else { controller }];
            groups.extend(Path::new(own).ancestors().filter_map(|group| {
                places.into_iter().find_map(|place| {
                    let folder = mounts.join(place).join(group.strip_prefix("/").ok()?);
                    let found = File::open(&folder).ok()?.metadata().ok()?;
                    let (name, identity) = (group.display().to_string(), [found.dev(), found.ino()]);
                    Some(Self { name, folder, is_version_2, identity })
                })
            }));
        }
        groups
    }
}

/// A limit on the processor time that the processes of a control group may take between them.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct CpuQuota {
    /// The group's name.
    pub group: String,
    /// The same in all processes of a host that draw on this quota, and in no others.
    pub identity: [u64; 2],
    /// How many cores it can keep busy.
    pub cores: f64,
}

impl CpuQuota {
    /// Every quota that applies to this process.
    pub fn all() -> Vec<Self> {
        ControlGroup::all("cpu").into_iter().filter_map(Self::of).collect()
    }

    fn of(group: ControlGroup) -> Option<Self> {
        let read = |file| read_to_string(group.folder.join(file)).ok();
        let text = match group.is_version_2 {
            true => read("cpu.max")?,
            false => format!("{} {}", read("cpu.cfs_quota_us")?, read("cpu.cfs_period_us")?),
        };
        // A group without a quota has `max`, or -1.
        let mut numbers = text.split_whitespace().map(|word| word.parse::<u64>().ok());
        let (quota_us, period_us) = (numbers.next()??, numbers.next()??);
        Some(Self { group: group.name, identity: group.identity, cores: quota_us as f64 / period_us as f64 })
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// A folder with these files and their texts.
    pub fn mounts_with(files: &[(&str, &str)]) -> tempfile::TempDir {
        let mounts = tempfile::tempdir().unwrap();
        for (file, text) in files {
            let path = mounts.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        mounts
    }

    #[test]
    fn quotas_of_both_versions_are_read_up_to_the_root() {
        let mounts = mounts_with(&[
            ("cpu/slurm/job_7/cpu.cfs_quota_us", "-1\n"),
            ("cpu/slurm/job_7/cpu.cfs_period_us", "100000\n"),
            ("cpu/slurm/cpu.cfs_quota_us", "150000\n"),
            ("cpu/slurm/cpu.cfs_period_us", "100000\n"),
            ("box/inner/cpu.max", "max 100000\n"),
            ("cpu.max", "25000 50000\n"),
        ]);
        let membership = "5:cpuacct,cpu:/slurm/job_7/step_0\n4:cpuset:/slurm\n0::/box/inner\n";
        let quotas =
            ControlGroup::listed("cpu", membership, mounts.path()).into_iter().filter_map(CpuQuota::of);
        let found = Vec::from_iter(quotas.map(|quota| (quota.group, quota.cores)));
        assert_eq!(found, [("/slurm".into(), 1.5), ("/".into(), 0.5)]);
    }
}
