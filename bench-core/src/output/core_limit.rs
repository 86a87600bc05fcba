//! A limit on the cores of some ranks, and the warning for when they exceed it.

/// Some ranks of one host, and the cores that they have between them.
#[derive(Clone, Debug, PartialEq)]
pub struct CoreLimit {
    pub(crate) host: String,
    /// The ranks that draw on it.
    pub ranks: Vec<usize>,
    /// A quota's need not be whole.
    pub cores: f64,
    /// The control group whose quota it is; `None` for cores that the ranks are allowed to run on.
    pub quota_of: Option<String>,
}

impl CoreLimit {
    /// Whether several ranks draw on it, and it has less than a core for each.
    pub fn is_shared_by_too_many(&self) -> bool {
        self.ranks.len() > 1 && self.ranks.len() as f64 > self.cores
    }

    /// What to warn of, if its ranks keep this many threads busy and that is too many.
    pub fn complaint(&self, threads: usize) -> Option<String> {
        let Self { host, cores, .. } = self;
        let remedy = match &self.quota_of {
            None => "; use fewer ranks or threads, or allow more cores (mpirun --bind-to none, srun \
                     --cpus-per-task)"
                .into(),
            Some(group) => format!(
                ", by the CPU quota of control group {group}; use fewer ranks or threads, or raise the \
                 quota (docker --cpus, systemd's CPUQuota)"
            ),
        };
        let (shown, ending) = (bench_schema::rounded(*cores), if *cores == 1.0 { "" } else { "s" });
        let busy = if threads == 1 { "1 busy thread".into() } else { format!("{threads} busy threads") };
        (threads as f64 > *cores)
            .then(|| format!("{busy} on {host} may use only {shown} core{ending}{remedy}"))
    }
}
