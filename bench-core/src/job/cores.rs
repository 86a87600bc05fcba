//! The cores that ranks may use: those that the launcher allows each, within the quotas of their control groups.

use std::collections::{BTreeMap, BTreeSet};

use device_buffer::CpuQuota;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::output::CoreLimit;

/// What one rank may use.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Allowance {
    /// Empty if the system does not say.
    pub cpus: Vec<usize>,
    pub quotas: Vec<CpuQuota>,
}

impl Allowance {
    pub fn of_this_process() -> Self {
        let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
        let cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect();
        Self { cpus, quotas: CpuQuota::all() }
    }

    /// This process's even share of whichever limit is tightest, and at least one core. It is one of `on_host`.
    pub fn share(&self, on_host: &[&Self]) -> u32 {
        let sharers =
            |shares: &dyn Fn(&Self) -> bool| on_host.iter().filter(|other| shares(other)).count().max(1);
        // The standard library's count has a quota in it already, but does not know who else draws on that.
        let cpus = match self.quotas.is_empty() || self.cpus.is_empty() {
            true => std::thread::available_parallelism().map_or(1, usize::from),
            false => self.cpus.len(),
        };
        let of_cpus = cpus / sharers(&|other| other.cpus.iter().any(|cpu| self.cpus.contains(cpu)));
        let of_quota = |quota: &CpuQuota| {
            quota.cores as usize
                / sharers(&|other| other.quotas.iter().any(|it| it.identity == quota.identity))
        };
        self.quotas.iter().map(of_quota).fold(of_cpus, usize::min).max(1) as u32
    }
}

/// Every limit on some ranks of one host: all their cores, each set of cores that some are bound to, and each quota.
pub(super) fn limits(host: &str, ranks: &[(usize, &Allowance)]) -> Vec<CoreLimit> {
    let limit = |ranks, cores, quota_of| CoreLimit { host: host.into(), ranks, cores, quota_of };
    let (mut bound, mut under_quota) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    for &(rank, Allowance { cpus, quotas }) in ranks {
        bound.entry(cpus).or_default().push(rank);
        for quota in quotas {
            let new = || limit(Vec::new(), quota.cores, Some(quota.group.clone()));
            under_quota.entry(quota.identity).or_insert_with(new).ranks.push(rank);
        }
    }
    let all_cpus = BTreeSet::from_iter(bound.keys().copied().flatten()).len();
    let of_host = limit(ranks.iter().map(|&(rank, _)| rank).collect(), all_cpus as f64, None);
    let of_sets = bound.into_iter().map(|(cpus, ranks)| limit(ranks, cpus.len() as f64, None));
    let all = std::iter::once(of_host).chain(of_sets).chain(under_quota.into_values());
    all.filter(|limit| limit.cores > 0.0).collect()
}
