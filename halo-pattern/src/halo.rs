//! What a block reads around itself.

use crate::{Direction, Directions};

/// The ghost cells around every block. Start from [`uniform`](Self::uniform), and set what differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Halo {
    /// For each axis, the layers of cells that are read on its low side and on its high side.
    pub depth: [[u32; 2]; 3],
    /// Whether diagonal neighbours are read too.
    pub corners: bool,
    /// No direction is read but these. By default they are all, so that `depth` and `corners` decide.
    pub directions: Directions,
    /// The values in each cell. They travel together.
    pub fields: u32,
    /// The size of one value.
    pub value_bytes: u32,
}

impl Halo {
    /// This deep on both sides of the first `dimensions` axes, with no corners, and one `f64` in a cell.
    pub fn uniform(dimensions: usize, depth: u32) -> Self {
        let depth = [0, 1, 2].map(|axis| [if axis < dimensions { depth } else { 0 }; 2]);
        Self { depth, corners: false, directions: Directions::ALL, fields: 1, value_bytes: 8 }
    }

    /// The directions in which a block reads, if it has a neighbour there.
    pub fn reads(&self) -> Directions {
        let reaches = |direction: &Direction| {
            let mut steps = direction.steps().into_iter().zip(self.depth);
            steps.all(|(step, depth)| step == 0 || depth[usize::from(step > 0)] > 0)
        };
        (self.directions & if self.corners { Directions::ALL } else { Directions::FACES })
            .iter()
            .filter(reaches)
            .collect()
    }
}
