//! The boxes of the grid in which a device computes the reference.
//!
//! A cell's final value depends on the cells within the rule's reach for each iteration, so a box needs that
//! margin around the chares that it serves. One box around all of a device's chares can be far larger
//! than they are, as when they end one column of the map and begin the next. So there may be several.

use device_buffer::Address;
use halo_pattern::{BlockId, volume};

use crate::config::{Decomposition, Iteration, Problem};
use crate::kernels::ReferenceBox;

/// Each box costs a launch in every iteration. Chares that need more are scattered, and get one box.
const MAX_BOXES: usize = 16;

/// Cells from `low` up to `high`, which hold the chares from `first_place` in the map's line up
/// to the next box's.
#[derive(Clone, Copy)]
struct ChareBox {
    first_place: u32,
    low: [u32; 3],
    high: [u32; 3],
}

impl ChareBox {
    fn of(decomposition: &Decomposition, chare: BlockId) -> Self {
        let (low, size) = decomposition.pattern.grid().extent(chare);
        Self {
            first_place: decomposition.place_of(chare),
            low,
            high: [0, 1, 2].map(|axis| low[axis] + size[axis]),
        }
    }

    fn joined(self, next: Self) -> Self {
        Self {
            first_place: self.first_place,
            low: [0, 1, 2].map(|axis| self.low[axis].min(next.low[axis])),
            high: [0, 1, 2].map(|axis| self.high[axis].max(next.high[axis])),
        }
    }

    fn with_margin(&self, problem: &Problem) -> ReferenceBox {
        let mut region = ReferenceBox::default();
        for (axis, reach) in problem.rule.reach.into_iter().enumerate() {
            let [below, above] = reach.map(|reach| i64::from(reach) * i64::from(problem.updates()));
            let side = i64::from(problem.grid().size()[axis]);
            let (mut start, mut end) =
                (i64::from(self.low[axis]) - below, i64::from(self.high[axis]) + above);
            if !problem.grid().periodic()[axis] {
                (start, end) = (start.max(0), end.min(side));
            } else if end - start >= side {
                (start, end) = (0, side);
                region.wraps |= 1 << axis;
            }
            (region.origin[axis], region.size[axis]) = (start.rem_euclid(side) as u32, (end - start) as u32);
        }
        region
    }
}

#[derive(Clone)]
pub(crate) struct Cover {
    /// Each box, with the place of its first chare in the map's line; in that order.
    pub(super) boxes: Vec<(u32, ReferenceBox)>,
    /// The updates that their margins allow, which are the run's.
    pub(super) updates: Iteration,
    cell_bytes: u64,
}

impl Cover {
    /// For these PEs, in order. `None` if they have no chare.
    pub fn new(problem: &Problem, decomposition: &Decomposition, pes: &[Address]) -> Option<Self> {
        let cells = |chares: &ChareBox| volume(chares.with_margin(problem).size);
        let mut boxes: Vec<ChareBox> = Vec::new();
        for chare in pes.iter().flat_map(|&pe| decomposition.chares_of(pe)) {
            let mut chares = ChareBox::of(decomposition, chare);
            while let Some(last) =
                boxes.pop_if(|last| cells(&last.joined(chares)) <= cells(last) + cells(&chares))
            {
                chares = last.joined(chares);
            }
            boxes.push(chares);
        }
        let whole = boxes.iter().copied().reduce(ChareBox::joined)?;
        if boxes.len() > MAX_BOXES || cells(&whole) <= boxes.iter().map(cells).sum() {
            boxes = vec![whole];
        }
        Some(Self {
            boxes: boxes.iter().map(|chares| (chares.first_place, chares.with_margin(problem))).collect(),
            updates: problem.updates(),
            cell_bytes: problem.rule.cell_bytes(),
        })
    }

    pub(super) fn bytes_of(&self, region: &ReferenceBox) -> u64 {
        self.cell_bytes * volume(region.size)
    }

    /// The bytes that the reference keeps.
    pub fn bytes(&self) -> u64 {
        self.boxes.iter().map(|(_, region)| self.bytes_of(region)).sum()
    }

    /// The bytes that it needs besides while it is computed.
    pub fn scratch_bytes(&self) -> u64 {
        self.boxes.iter().map(|(_, region)| self.bytes_of(region)).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use device_buffer::Rank;

    use super::*;
    use crate::config::{Machine, Settings};
    use crate::{Benchmark, Jacobi2d, Jacobi3d, Options};

    /// The most cells that any rank's reference holds, over an even share of the grid.
    fn worst_excess(mut benchmark: Benchmark, side: u64, block: u64, ranks: u32) -> f64 {
        (benchmark.grid, benchmark.block) = ([Some(side); 3], [Some(block); 3]);
        (benchmark.warmup, benchmark.iterations) = (0, 3);
        let Settings { problem, decomposition, .. } =
            Settings::resolve(&benchmark, Machine { ranks, on_gpu: false, cores: 1 }).unwrap();
        let bytes = |rank| {
            Cover::new(&problem, &decomposition, &[Address { rank: Rank(rank), port: 0 }]).unwrap().bytes()
        };
        (0..ranks).map(bytes).max().unwrap() as f64 * f64::from(ranks) / (8 * problem.cells()) as f64
    }

    #[test]
    fn under_compact_the_reference_shrinks_with_every_rank_count() {
        for ranks in 1..=64 {
            let flat = worst_excess(Benchmark::new(Jacobi2d, Options::default()), 8192, 256, ranks);
            let deep = worst_excess(Benchmark::new(Jacobi3d, Options::default()), 2048, 128, ranks);
            assert!(flat < 1.12 && deep < 1.15, "{ranks} ranks: {flat} and {deep}");
        }
    }
}
