//! One PE's chares, in the order that it keeps them, and how each is wired to its neighbours.

use device_buffer::Address;

use crate::face::Faces;
use crate::grid::ChareId;
use crate::plan::Plan;

/// Stands in `Wiring::neighbours` for a face with no neighbour on this PE.
pub(crate) const ELSEWHERE: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub(crate) struct Wiring {
    /// Each neighbour's slot in the share.
    pub neighbours: [u32; 6],
    pub receives: Faces,
    pub sends: Faces,
    /// The faces whose neighbour is on this PE.
    pub local: Faces,
}

/// Slots go by distance from the PE's edge. Chares that are ready together are then neighbours in
/// the table, and a launch describes them in a few runs.
pub(crate) struct Share {
    pub pe: Address,
    pub ids: Vec<ChareId>,
    pub wiring: Vec<Wiring>,
    /// This many come first, sorted by id, because they exchange with another PE.
    pub boundary: usize,
}

impl Share {
    pub fn new(plan: &Plan, pe: Address) -> Self {
        let stretch = plan.placement.stretch(pe);
        let ids: Vec<_> = plan.placement.chares_of(pe).collect();
        let wire = |&id: &ChareId| {
            let mut neighbours = [ELSEWHERE; 6];
            for face in plan.grid.faces().iter() {
                let place = plan.grid.neighbour(id, face).map(|other| plan.placement.place_of(other));
                neighbours[face.index()] =
                    place.filter(|place| stretch.contains(place)).map_or(ELSEWHERE, |p| p - stretch.start);
            }
            let local = Faces::ALL.iter().filter(|face| neighbours[face.index()] != ELSEWHERE).collect();
            Wiring { neighbours, receives: plan.receives(id), sends: plan.sends(id), local }
        };
        let wiring: Vec<_> = ids.iter().map(wire).collect();

        let at_edge = |wiring: &Wiring| !(wiring.receives | wiring.sends).without(wiring.local).is_empty();
        let mut order: Vec<_> = (0..ids.len()).filter(|&index| at_edge(&wiring[index])).collect();
        order.sort_unstable_by_key(|&index| ids[index]);
        let boundary = order.len();
        let mut slots = vec![ELSEWHERE; ids.len()];
        order.iter().enumerate().for_each(|(slot, &index)| slots[index] = slot as u32);
        let mut next = 0;
        while let Some(&index) = order.get(next) {
            next += 1;
            for other in wiring[index].neighbours.into_iter().filter(|&other| other != ELSEWHERE) {
                if slots[other as usize] == ELSEWHERE {
                    slots[other as usize] = order.len() as u32;
                    order.push(other as usize);
                }
            }
        }
        for (index, slot) in slots.iter_mut().enumerate().filter(|(_, slot)| **slot == ELSEWHERE) {
            *slot = order.len() as u32;
            order.push(index);
        }

        let slot_of = |index: u32| slots.get(index as usize).copied().unwrap_or(ELSEWHERE);
        Self {
            pe,
            ids: order.iter().map(|&index| ids[index]).collect(),
            wiring: order
                .iter()
                .map(|&i| Wiring { neighbours: wiring[i].neighbours.map(slot_of), ..wiring[i] })
                .collect(),
            boundary,
        }
    }

    pub fn slot_of(&self, chare: ChareId) -> Option<u32> {
        self.ids.iter().position(|&id| id == chare).map(|slot| slot as u32)
    }
}
