//! Move little, keep neighbours together, and move nothing unless it pays.
//!
//! From the devices' totals alone, every rank plans the same *flows*: how much load each busy device sheds, and to
//! whom. Each such device then fills its flows with its own chares, peeling them from the side that faces the taker.
//! So no rank hears of a chare that stays.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use device_buffer::{Path, Rank};
use halo_pattern::{BlockId, Directions, Owners, volume};

use super::prices::Traffic;
use super::{ChareLoad, Costs, Proposal, Situation};

/// A device sheds load only if it has this much more than its share.
const TOLERANCE: f64 = 1.02;
/// Moves must shorten an iteration by this part of it, since measured loads are not more exact.
const MIN_GAIN: f64 = 0.03;

pub(super) struct Flow {
    from: usize,
    to: usize,
    /// As time on the device that sheds it.
    seconds: f64,
    most_chares: u32,
}

impl Situation<'_> {
    /// The flows, in the order of the devices that shed. Devices give to their neighbours first.
    pub(super) fn plan_flows(&self) -> Vec<Flow> {
        let (devices, per_cell) = (self.devices, &self.seconds_per_cell);
        // Load is counted in updates of one cell, which mean the same on every device.
        let cells = |device: usize| devices[device].seconds / per_cell[device];
        let even_seconds = (0..devices.len()).map(cells).sum::<f64>()
            / per_cell.iter().map(|seconds| 1.0 / seconds).sum::<f64>();
        let mut surplus: Vec<_> =
            (0..devices.len()).map(|device| cells(device) - even_seconds / per_cell[device]).collect();
        let mut room: Vec<_> =
            devices.iter().map(|device| device.most_chares.saturating_sub(device.chares)).collect();
        let mut by_load: Vec<_> = (0..devices.len()).collect();
        by_load.sort_by(|&a, &b| devices[b].seconds.total_cmp(&devices[a].seconds));
        let givers =
            by_load.iter().copied().take_while(|&device| devices[device].seconds > TOLERANCE * even_seconds);

        let mut flows = Vec::new();
        // Returns whether the giver has shed enough.
        let mut give = |from: usize, to: usize| {
            let per_chare = cells(from) / f64::from(devices[from].chares.max(1));
            let amount = surplus[from].min(-surplus[to]).min(per_chare * f64::from(room[to]));
            if amount > per_chare / 2.0 {
                let most_chares = room[to].min((4.0 * amount / per_chare) as u32);
                (surplus[from], surplus[to], room[to]) =
                    (surplus[from] - amount, surplus[to] + amount, room[to] - most_chares);
                flows.push(Flow { from, to, seconds: amount * per_cell[from], most_chares });
            }
            surplus[from] <= per_chare / 2.0
        };
        for from in givers.clone() {
            devices[from].neighbours.iter().for_each(|&pe| _ = give(from, self.device_of(pe)));
        }
        let mut takers = by_load.iter().rev().copied().peekable();
        for from in givers {
            while takers.next_if(|&to| !give(from, to)).is_some() {}
        }
        flows.sort_by_key(|flow| flow.from);
        flows
    }

    pub(super) fn fill_flows(
        &self,
        device: usize,
        chares: &[ChareLoad],
        path_to: &dyn Fn(Rank) -> Path,
    ) -> Vec<Proposal> {
        let own_flows = self.flows[self.flows.partition_point(|flow| flow.from < device)..].iter();
        let (grid, mut proposals) = (self.placement.home.pattern.grid(), Vec::new());
        let mut staying: HashMap<_, _> = chares.iter().copied().collect();
        let mut proposed_pes = HashMap::new();
        let around = |chare| Directions::FACES.iter().filter_map(move |face| grid.neighbour(chare, face));
        for flow in own_flows.take_while(|flow| flow.from == device) {
            let pes = &self.devices[flow.to].pes;
            let path = path_to(self.placement.home.address(pes.start).rank);
            let owner = |chare, proposed: &HashMap<_, _>| {
                proposed.get(&chare).copied().unwrap_or_else(|| self.placement.owner(chare))
            };
            // First come the chares that would leave the fewest faces between devices, and of those the heaviest.
            let rank = |chare: BlockId, staying: &HashMap<_, f64>, proposed: &HashMap<_, _>| {
                let pull = |other| {
                    i32::from(pes.contains(&owner(other, proposed))) - i32::from(staying.contains_key(&other))
                };
                let touches = around(chare).any(|other| pull(other) > 0);
                Some((
                    touches,
                    around(chare).map(pull).sum::<i32>(),
                    staying.get(&chare)?.to_bits(),
                    Reverse(chare),
                ))
            };
            let mut candidates: BinaryHeap<_> =
                chares.iter().filter_map(|&(chare, _)| rank(chare, &staying, &proposed_pes)).collect();
            let (mut seconds_left, mut room) = (flow.seconds, flow.most_chares);
            while let Some((.., Reverse(chare))) = candidates.pop().filter(|_| room > 0) {
                // A chare is listed again whenever a neighbour goes.
                let Some(&seconds) = staying.get(&chare) else { continue };
                if seconds > 2.0 * seconds_left {
                    break;
                }
                let beside =
                    around(chare).map(|other| owner(other, &proposed_pes)).find(|pe| pes.contains(pe));
                let to = beside.unwrap_or(pes.start + device as u32 % pes.len() as u32);
                proposals.push(Proposal { chare: chare.0, to, seconds, path });
                staying.remove(&chare);
                proposed_pes.insert(chare, to);
                (seconds_left, room) = (seconds_left - seconds, room - 1);
                candidates.extend(around(chare).filter_map(|other| rank(other, &staying, &proposed_pes)));
            }
        }
        proposals
    }

    /// Whether the iterations that are left would gain more than the moves cost.
    pub(super) fn repays(&self, proposals: &[Proposal]) -> bool {
        let cells_per_chare = volume(self.placement.home.pattern.grid().block()) as f64;
        let mut after: Vec<_> = self.devices.iter().map(|device| device.seconds).collect();
        let Costs { prices, bytes_of, iterations_left } = self.costs;
        // For each device: the chares that come or go, and their bytes.
        let mut moved = vec![(0, Traffic::new()); self.devices.len()];
        for &Proposal { chare, to, seconds, path } in proposals {
            let (from, to) = (self.device_with(BlockId(chare)), self.device_of(to));
            after[from] -= seconds;
            after[to] += self.seconds_after_move(seconds, from, to);
            for device in [from, to] {
                moved[device].0 += 1;
                *moved[device].1.entry(path).or_default() += bytes_of(BlockId(chare));
            }
        }
        let longest = |seconds: &mut dyn Iterator<Item = f64>| seconds.fold(0.0, f64::max);
        let before = longest(&mut self.devices.iter().map(|device| device.seconds));
        let gain = before - longest(&mut after.into_iter());
        let travel_s = longest(&mut moved.iter().map(|(_, traffic)| prices.travel_s(traffic)));
        let rebuild_s = longest(&mut (0..self.devices.len()).map(|device| {
            let update_s = self.seconds_per_cell[device] * cells_per_chare;
            prices.rebuild_s(self.devices[device].chares, moved[device].0, update_s)
        }));
        gain > MIN_GAIN * before && gain * f64::from(iterations_left) > travel_s + rebuild_s
    }
}
