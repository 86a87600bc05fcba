//! Which ranks use the same device.
//!
//! A GPU's timers run on while it does another process's work. So what a rank times on a shared GPU is not its own.

use std::collections::HashMap;

use super::device_context::DeviceContext;
use super::launch::Job;
use crate::Result;

/// How one of a rank's devices is shared.
#[derive(Clone, Copy, Default)]
pub(super) struct Sharing {
    /// The ranks that use it, and how many of those come before this one.
    pub ranks: usize,
    pub place: usize,
    /// The most ranks on any one GPU of the job; 0 on the host.
    pub most_on_a_gpu: usize,
}

impl Sharing {
    /// Enters each device's. Collective.
    pub fn find(job: &Job, contexts: &mut [DeviceContext]) {
        let identify = |context: &DeviceContext| Ok(context.device.info()?.identity);
        let own: Vec<_> = job.agree(contexts.iter().map(identify).collect::<Result<_>>());
        let mut users = HashMap::<_, Vec<_>>::new();
        for (rank, identities) in job.all_gather(&own).into_iter().enumerate() {
            identities.into_iter().for_each(|identity| users.entry(identity).or_default().push(rank));
        }
        let most = users.values().map(Vec::len).max().unwrap_or(0);
        for (context, identity) in contexts.iter_mut().zip(&own) {
            context.sharing = Self {
                ranks: users[identity].len(),
                place: users[identity].partition_point(|&rank| rank < job.world.rank().index()),
                most_on_a_gpu: if context.device.is_cuda() { most } else { 0 },
            };
        }
    }

    /// Whether the devices' busy times can be measured. It is the same on every rank, so that no figure is compared
    /// with one of another kind.
    pub fn can_meter(self) -> bool {
        self.most_on_a_gpu <= 1
    }
}
