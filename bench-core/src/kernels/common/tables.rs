//! The plain data that the runtime and the kernels of both devices share. `cuda/shared.cu` mirrors these types.

use bytemuck::{Pod, Zeroable};
use halo_pattern::{Direction, Directions};
use serde::{Deserialize, Serialize};

pub(crate) const MAX_FACES: usize = 6;
/// The 8-byte words of a cache line.
pub(crate) const LINE_WORDS: u32 = 8;

/// A chare as its kernels see it. Pairs of addresses go by the parity of the iteration.
///
/// Where a PE lists its messages' addresses, those replace `send`, `ghost` and `source`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Block {
    pub field: [u64; 2],
    pub send: [u64; 2],
    pub ghost: u64,
    pub receives: u32,
    pub sends: u32,
    pub size: [u32; 3],
    pub id: u32,
    /// Where neighbours on this PE read: the send set, or its copy in host memory.
    pub source: [u64; 2],
    pub origin: [u32; 3],
    /// The directions whose neighbour is on this PE.
    pub local: u32,
    /// The index of its [`Shape`].
    pub shape: u32,
    /// Each neighbour's slot, for the faces in `local`, and else [`NO_SLOT`].
    pub neighbours: [u32; MAX_FACES],
    /// Each neighbour's id.
    pub senders: [u32; MAX_FACES],
    pub padding: [u32; 3],
}

pub(crate) const NO_SLOT: u32 = u32::MAX;

impl Block {
    pub fn receives(&self) -> Directions {
        Directions::from_bits(self.receives)
    }

    pub fn sends(&self) -> Directions {
        Directions::from_bits(self.sends)
    }

    pub fn local(&self) -> Directions {
        Directions::from_bits(self.local)
    }

    /// The directions in which it exchanges with another PE.
    pub fn remote(&self) -> Directions {
        Directions::from_bits((self.receives | self.sends) & !self.local)
    }
}

/// Consecutive slots at one iteration: the descriptor of a launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct SlotRange {
    pub first: u32,
    pub count: u32,
    pub iteration: u32,
    /// For gets. Those that a chare does not receive from its own PE are ignored.
    pub directions: u32,
}

impl SlotRange {
    pub fn one(slot: u32, iteration: u32, directions: Directions) -> Self {
        Self { first: slot, count: 1, iteration, directions: directions.bits() }
    }

    /// The first `count` slots, with every direction.
    pub fn all(count: usize, iteration: u32) -> Self {
        Self { count: count as u32, ..Self::one(0, iteration, Directions::ALL) }
    }

    pub fn slots(&self) -> std::ops::Range<u32> {
        self.first..self.first + self.count
    }

    /// The same, one slot at a time.
    pub fn singly(self) -> impl Iterator<Item = Self> {
        self.slots().map(move |first| Self { first, count: 1, ..self })
    }

    pub fn directions(&self) -> Directions {
        Directions::from_bits(self.directions)
    }

    /// Adds a slot to a list of ranges, in the last one if it fits there.
    pub fn append(ranges: &mut Vec<Self>, slot: u32, iteration: u32, directions: Directions) {
        match ranges.last_mut() {
            Some(last)
                if (last.slots().end, last.iteration, last.directions)
                    == (slot, iteration, directions.bits()) =>
            {
                last.count += 1
            }
            _ => ranges.push(Self::one(slot, iteration, directions)),
        }
    }
}

/// The measured iterations add to a chare's tallies of load in turn, so that one disturbed iteration can be told from the rest.
pub(crate) const LOAD_TALLIES: usize = 2;
pub(crate) const FINDINGS_KEPT: usize = 3;

/// Kernels spread their counting over this many sets of counters, so that none is contended.
pub(crate) const COUNT_SHARDS: usize = 256;

/// What the checks have found, and how much was checked.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct CheckResults {
    pub counts: [Counts; COUNT_SHARDS],
    /// Messages from this PE, then those from others.
    pub bad_messages: [u64; 2],
    pub bad_cells: u64,
    /// The cells that the last update changed.
    pub moving_cells: u64,
    /// Those that are NaN or infinite.
    pub nonfinite_cells: u64,
    pub digest: u64,
}

/// Work that is counted by the code that does it, so that a kernel which skips some is found out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub(crate) struct Counts {
    /// The checks of a message's first seal, which is one for each message.
    pub messages_checked: u64,
    /// The checks of its other seals.
    pub later_seals_checked: u64,
    /// The words that chares took from neighbours on their own PE.
    pub local_words: u64,
    /// The cells of the final field that were compared with the reference.
    pub cells_compared: u64,
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            messages_checked: sum.messages_checked + part.messages_checked,
            later_seals_checked: sum.later_seals_checked + part.later_seals_checked,
            local_words: sum.local_words + part.local_words,
            cells_compared: sum.cells_compared + part.cells_compared,
        })
    }
}

/// The first few bad messages from this PE, then from others. They lie in host memory, where a PE
/// can see them while the device runs on.
pub(crate) type Findings = [[FindingSlot; FINDINGS_KEPT]; 2];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct FindingSlot {
    pub finding: Finding,
    /// Set to 1 after the finding is in place.
    pub written: u32,
}

/// A message that failed its check.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub(crate) struct Finding {
    pub reader: u32,
    /// The index of the direction in which the sender lies.
    pub direction: u32,
    pub expected: u32,
    pub found: u32,
    /// 1 if the cells agree with their seal, which is then another message's.
    pub intact: u32,
    pub sender: u32,
    /// The field of the first cells that were found wrong.
    pub field: u32,
}

impl Finding {
    pub fn direction(&self) -> Direction {
        Direction::from_index(self.direction as usize).unwrap_or(Direction::LEFT)
    }
}

/// How the grid begins.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct InitialField {
    pub seed: u64,
    pub grid: [u32; 3],
    /// 0 for all zeros.
    pub noise: u32,
}

/// A dense box of the plain reference. It may wrap around the grid's edges.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ReferenceBox {
    /// 0 for none.
    pub address: u64,
    pub origin: [u32; 3],
    pub size: [u32; 3],
    /// A bit for each axis that is whole and periodic.
    pub wraps: u64,
}

impl ReferenceBox {
    /// The place in the grid of one of its cells.
    #[inline]
    pub fn global(&self, cell: [usize; 3], grid: [u32; 3]) -> [u32; 3] {
        [0, 1, 2].map(|axis| (self.origin[axis] + cell[axis] as u32) % grid[axis])
    }

    /// The index in one of its fields of a cell of the grid.
    pub fn index(&self, cell: [u32; 3], grid: [u32; 3]) -> u64 {
        let [x, y, z] =
            [0, 1, 2].map(|axis| u64::from((cell[axis] + grid[axis] - self.origin[axis]) % grid[axis]));
        (z * u64::from(self.size[1]) + y) * u64::from(self.size[0]) + x
    }
}
