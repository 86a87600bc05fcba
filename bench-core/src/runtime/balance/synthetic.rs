//! A balancing with loads that are given and not measured: for the simulator, the tests and the micro-benchmark.

use std::collections::BTreeSet;

use device_buffer::{Path, Rank};
use halo_pattern::{BlockId, Owners, volume};

use super::prices::Prices;
use super::{ChareLoad, Costs, DeviceLoad, Proposal, Situation};
use crate::Balancer;
use crate::config::{Move, Placement};

/// The time for one cell on a device of slowness 1.
const SECONDS_PER_CELL: f64 = 1e-6;

/// Each rank has one device.
pub(crate) struct GivenLoads {
    pub devices: Vec<DeviceLoad>,
    pub chares: Vec<Vec<ChareLoad>>,
    /// The path between any two ranks. Nothing is timed, so the same loads always give the same moves.
    pub path: Path,
    pub prices: Prices,
    bytes_of: Box<dyn Fn(BlockId) -> u64>,
}

impl GivenLoads {
    /// A chare takes `updates` times as long as one update of its cells, and a device `slowness` times as long as usual.
    pub fn new(
        placement: &Placement,
        updates: impl Fn(BlockId) -> f64,
        slowness: impl Fn(Rank) -> f64,
    ) -> Self {
        let (home, pattern) = (&placement.home, &placement.home.pattern);
        let mut chares = vec![Vec::new(); home.ranks as usize];
        for chare in (0..home.chares()).map(BlockId) {
            let (rank, cells) = (placement.pe_of(chare).rank, volume(pattern.grid().extent(chare).1) as f64);
            chares[rank.index()].push((chare, cells * updates(chare) * slowness(rank) * SECONDS_PER_CELL));
        }
        let device = |(rank, own): (u32, &Vec<ChareLoad>)| {
            let pes = rank * home.pes_per_rank..(rank + 1) * home.pes_per_rank;
            let senders = own.iter().flat_map(|&(chare, _)| pattern.senders_to(chare));
            let neighbours: BTreeSet<_> =
                senders.map(|sender| placement.owner(sender)).filter(|pe| !pes.contains(pe)).collect();
            DeviceLoad {
                seconds: own.iter().map(|(_, seconds)| seconds).sum(),
                seconds_per_cell: (!own.is_empty()).then(|| slowness(Rank(rank)) * SECONDS_PER_CELL),
                chares: own.len() as u32,
                most_chares: u32::MAX,
                neighbours: neighbours.into_iter().collect(),
                pes,
            }
        };
        let grid = *pattern.grid();
        Self {
            devices: (0..).zip(&chares).map(device).collect(),
            chares,
            path: Path::Ipc,
            prices: Prices::assumed(false, false),
            bytes_of: Box::new(move |chare| 8 * volume(grid.extent(chare).1)),
        }
    }

    pub fn situation<'a>(
        &'a self,
        balancer: Balancer,
        placement: &'a Placement,
        iterations_left: u32,
    ) -> Situation<'a> {
        let costs = Costs { prices: &self.prices, bytes_of: &self.bytes_of, iterations_left };
        Situation::new(balancer, &self.devices, placement, costs)
    }

    /// What the ranks would gather.
    pub fn proposals(&self, situation: &Situation) -> Vec<Proposal> {
        self.chares
            .iter()
            .enumerate()
            .flat_map(|(device, chares)| situation.propose(device, chares, &|_| self.path))
            .collect()
    }

    pub fn moves(&self, balancer: Balancer, placement: &Placement, iterations_left: u32) -> Vec<Move> {
        let situation = self.situation(balancer, placement, iterations_left);
        situation.decide(self.proposals(&situation))
    }
}
