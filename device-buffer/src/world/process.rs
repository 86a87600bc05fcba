//! What the operating system and the launcher say about a process.

use std::fs::{read_link, read_to_string};

use serde::{Deserialize, Serialize};

/// Each launcher's variable for the number of processes that it started.
const SIZE_VARIABLES: [&str; 6] = [
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "PALS_LOCAL_SIZE",
    "FLUX_JOB_SIZE",
    "SLURM_STEP_NUM_TASKS",
];

pub(super) fn launched_copies() -> Option<usize> {
    SIZE_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse().ok())
}

/// Initialising MPI alone is slow, and fails where there is no network, so it is done only if needed.
#[cfg(feature = "mpi")]
pub(super) fn has_launcher() -> bool {
    const OTHERS: [&str; 6] = ["PMIX_RANK", "PMI_RANK", "PMI_FD", "PMI_PORT", "PALS_RANKID", "ALPS_APP_PE"];
    SIZE_VARIABLES.iter().chain(&OTHERS).any(|name| std::env::var_os(name).is_some())
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Process {
    pub host: String,
    boot: String,
    pid_namespace: String,
    pid: u32,
}

impl Process {
    pub fn this() -> Self {
        let line = |path| read_to_string(path).unwrap_or_default().trim().to_owned();
        Self {
            host: line("/proc/sys/kernel/hostname"),
            boot: line("/proc/sys/kernel/random/boot_id"),
            pid_namespace: read_link("/proc/self/ns/pid").unwrap_or_default().display().to_string(),
            pid: std::process::id(),
        }
    }

    /// Tells hosts apart even where their names are equal.
    pub fn host_key(&self) -> String {
        format!("{} {}", self.host, self.boot)
    }

    pub fn shares_host_with(&self, other: &Self) -> bool {
        self.host == other.host && self.boot == other.boot
    }

    /// Whether `observer` can see that this process has ended. Silence from another host proves nothing.
    pub fn is_proven_dead(&self, observer: &Self) -> bool {
        if !self.shares_host_with(observer) || self.pid_namespace != observer.pid_namespace {
            return false;
        }
        match read_to_string(format!("/proc/{}/stat", self.pid)) {
            Ok(stat) => stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(['Z', 'X'])),
            Err(error) => error.kind() == std::io::ErrorKind::NotFound,
        }
    }
}
