//! What the operating system says about a process.

use std::fs::{read_link, read_to_string};

use serde::{Deserialize, Serialize};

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
