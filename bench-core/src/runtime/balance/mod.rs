//! Choosing new owners for the chares. All of it is pure: measured loads and owners in, moves out.
//!
//! The unit is the device, since the PEs of one device share it. A balancing takes two exchanges between ranks.
//! First every rank learns each device's [`DeviceLoad`], and has its own devices [`propose`](Situation::propose).
//! Then every rank learns all the proposals, and [`decide`](Situation::decide)s alike.

mod greedy;
pub(crate) mod history;
pub(crate) mod prices;
mod refine;
pub(crate) mod synthetic;
#[cfg(test)]
mod tests;
mod trigger;

use std::ops::Range;

use device_buffer::{Path, Rank};
use halo_pattern::{BlockId, Owners};
use prices::Prices;
use serde::{Deserialize, Serialize};
pub(crate) use trigger::Trigger;

use crate::Balancer;
use crate::config::{Move, Placement};

/// One device, as measured.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DeviceLoad {
    /// The numbers of its PEs.
    pub pes: Range<u32>,
    /// Its busy time in one iteration.
    pub seconds: f64,
    /// Its speed: the time to update one cell once. `None` if it has no chare to try that on.
    pub seconds_per_cell: Option<f64>,
    /// The chares that it holds, and the most that its memory would.
    pub chares: u32,
    pub most_chares: u32,
    /// The PEs of other devices that its chares exchange with.
    pub neighbours: Vec<u32>,
}

/// A chare, and its part of its device's busy time.
pub(crate) type ChareLoad = (BlockId, f64);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Proposal {
    chare: u32,
    /// A PE's number. `greedy` proposes every chare, and chooses this later.
    to: u32,
    /// The chare's load where it is.
    seconds: f64,
    /// The way that it would go. Only its own rank knows that, and only `refine` asks.
    path: Path,
}

/// What `refine` weighs a gain against.
#[derive(Clone, Copy)]
pub(crate) struct Costs<'a> {
    pub prices: &'a Prices,
    /// The bytes that travel when a chare moves.
    pub bytes_of: &'a dyn Fn(BlockId) -> u64,
    /// The iterations that are left to repay the moves.
    pub iterations_left: u32,
}

pub(crate) struct Situation<'a> {
    balancer: Balancer,
    devices: &'a [DeviceLoad],
    placement: &'a Placement,
    costs: Costs<'a>,
    /// Each device's time for one cell; where that is unknown, the mean of the others'.
    seconds_per_cell: Vec<f64>,
    flows: Vec<refine::Flow>,
}

impl<'a> Situation<'a> {
    /// The devices are in the order of their PEs.
    pub fn new(
        balancer: Balancer,
        devices: &'a [DeviceLoad],
        placement: &'a Placement,
        costs: Costs<'a>,
    ) -> Self {
        let known =
            || devices.iter().filter_map(|device| device.seconds_per_cell.filter(|&seconds| seconds > 0.0));
        let usual = if known().count() > 0 { known().sum::<f64>() / known().count() as f64 } else { 1e-9 };
        let of_device =
            |device: &DeviceLoad| device.seconds_per_cell.filter(|&seconds| seconds > 0.0).unwrap_or(usual);
        let seconds_per_cell = devices.iter().map(of_device).collect();
        let mut situation = Self { balancer, devices, placement, costs, seconds_per_cell, flows: Vec::new() };
        if balancer == Balancer::Refine {
            situation.flows = situation.plan_flows();
        }
        situation
    }

    fn device_of(&self, pe: u32) -> usize {
        self.devices.partition_point(|device| device.pes.end <= pe)
    }

    fn device_with(&self, chare: BlockId) -> usize {
        self.device_of(self.placement.owner(chare))
    }

    /// The time that some load takes once it has moved to another device.
    fn seconds_after_move(&self, seconds: f64, from: usize, to: usize) -> f64 {
        seconds * self.seconds_per_cell[to] / self.seconds_per_cell[from]
    }

    /// What one device would do with its chares. Under `refine` that names only those that it would send away.
    /// `path_to` gives the path from the device's rank to another.
    pub fn propose(
        &self,
        device: usize,
        chares: &[ChareLoad],
        path_to: &dyn Fn(Rank) -> Path,
    ) -> Vec<Proposal> {
        let all = |shift: u32| {
            let pe = |chare| (self.placement.owner(chare) + shift) % self.placement.home.pes();
            chares
                .iter()
                .map(|&(chare, seconds)| Proposal {
                    chare: chare.0,
                    to: pe(chare),
                    seconds,
                    path: Path::Local,
                })
                .collect()
        };
        match self.balancer {
            Balancer::Refine => self.fill_flows(device, chares, path_to),
            Balancer::Greedy => all(0),
            Balancer::Rotate => all(1),
            Balancer::None => Vec::new(),
        }
    }

    /// The moves, from the proposals of all devices in their order.
    pub fn decide(&self, mut proposals: Vec<Proposal>) -> Vec<Move> {
        if self.balancer == Balancer::Greedy {
            self.deal_greedily(&mut proposals);
        }
        proposals.retain(|proposal| self.placement.owner(BlockId(proposal.chare)) != proposal.to);
        if !self.fits(&proposals) || self.balancer == Balancer::Refine && !self.repays(&proposals) {
            return Vec::new();
        }
        proposals.iter().map(|proposal| Move { chare: BlockId(proposal.chare), to: proposal.to }).collect()
    }

    fn fits(&self, proposals: &[Proposal]) -> bool {
        let mut chares: Vec<_> = self.devices.iter().map(|device| i64::from(device.chares)).collect();
        for proposal in proposals {
            chares[self.device_with(BlockId(proposal.chare))] -= 1;
            chares[self.device_of(proposal.to)] += 1;
        }
        chares.iter().zip(self.devices).all(|(&chares, device)| chares <= device.most_chares.into())
    }
}

/// The greatest of some loads over their mean.
pub(crate) fn load_ratio(seconds: &[f64]) -> f64 {
    let (most, sum) = (seconds.iter().copied().fold(0.0, f64::max), seconds.iter().sum::<f64>());
    if sum > 0.0 { most * seconds.len() as f64 / sum } else { 1.0 }
}
