//! How fields, messages and tables lie in device memory. `cuda/tables.cu` mirrors these types.
//!
//! These kernels are *fused*: one pass checks, updates, packs and seals, for a halo of one-deep faces.
//! A field holds no ghost cells, so its rows stay aligned. A chare's *send set* and its *ghost set* each
//! have room for one message for every face. A message is its cells and then, if it is checked, one
//! *seal* for each tile that borders the face (see `hash::seal`). So the thread or warp that packs or
//! consumes a tile seals or checks it alone.

use bytemuck::{Pod, Zeroable};
use halo_pattern::{Direction, Directions, Grid, Halo, Pattern, Shape, volume};
use serde::{Deserialize, Serialize};

use super::halos::MessageSizes;
use crate::failure::require;
use crate::{Failure, Result};

pub(crate) const MAX_FACES: usize = 6;
/// Rows are padded to whole cache lines.
pub(crate) const ROW_ALIGNMENT: u32 = 8;
/// The width and height of a warp's tile.
pub(crate) const GPU_TILE: [u32; 2] = [64, 8];
pub(crate) const HOST_TILE_CELLS: u32 = 16 << 10;

/// Kernels index a block's halos and tiles with 32 bits.
const MAX_FACE_CELLS: u64 = 1 << 28;

/// The words from one row to the next.
pub(crate) fn pitch(size: [u32; 3]) -> u32 {
    size[0].next_multiple_of(ROW_ALIGNMENT)
}

pub(crate) fn field_words(size: [u32; 3]) -> u64 {
    volume([pitch(size), size[1], size[2]])
}

/// The words of one message.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MessageSize {
    /// With the padding of its rows.
    pub cells: u32,
    pub seals: u32,
}

impl MessageSize {
    pub fn words(self) -> u32 {
        self.cells + self.seals
    }
}

/// What is the same for every block. A tile lies in one plane of z.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    /// Those that the grid's dimensions have.
    pub faces: Directions,
    pub tile: [u32; 2],
    /// The tiles along each axis of the largest block.
    pub tiles: [u32; 3],
    /// By the block's shape, and by face.
    pub messages: [[MessageSize; MAX_FACES]; Shape::COUNT],
    /// In words, within a send set or a ghost set.
    pub face_offsets: [u32; MAX_FACES],
    pub set_words: u32,
    pub sealed: bool,
}

impl Layout {
    pub fn new(grid: Grid, dimensions: usize, on_gpu: bool, sealed: bool) -> Result<Self> {
        // The kernels load every face, whether or not the rule uses it, so each has room.
        let pattern = Pattern::new(grid, Halo::uniform(dimensions, 1)).map_err(Failure::internal)?;
        // A face of x is packed as a column, and the others as padded rows.
        let cells_of = |shape: Shape, face: Direction| match face.axis() {
            Some(0) => volume(shape.target(face).size),
            _ => field_words(shape.target(face).size),
        };
        let largest =
            pattern.halo().reads().iter().map(|face| cells_of(pattern.shapes()[0], face)).max().unwrap_or(0);
        require!(
            largest <= MAX_FACE_CELLS,
            "a block's face would have {largest} cells, and the most is {MAX_FACE_CELLS}; use smaller blocks"
        );
        let host_tile = [pitch(grid.block()), (HOST_TILE_CELLS / pitch(grid.block())).max(16)];
        let (faces, tile) = (pattern.halo().reads(), if on_gpu { GPU_TILE } else { host_tile });
        let tiles_of = |size: [u32; 3]| [size[0].div_ceil(tile[0]), size[1].div_ceil(tile[1]), size[2]];
        let messages = pattern.shapes().map(|shape| {
            let mut sizes = [MessageSize::default(); MAX_FACES];
            for face in faces.iter() {
                let seals = if sealed { volume(tiles_of(shape.target(face).size)) } else { 0 };
                sizes[face.index()] =
                    MessageSize { cells: cells_of(shape, face) as u32, seals: seals as u32 };
            }
            sizes
        });
        let (mut face_offsets, mut set_words) = ([0; MAX_FACES], 0);
        for face in faces.iter() {
            face_offsets[face.index()] = set_words;
            set_words += messages[0][face.index()].words().next_multiple_of(ROW_ALIGNMENT);
        }
        Ok(Self { faces, tile, tiles: tiles_of(grid.block()), messages, face_offsets, set_words, sealed })
    }

    /// The message that a block sends, or receives, through a face.
    #[inline]
    pub fn message(&self, block: &Block, face: Direction) -> MessageSize {
        self.messages[block.shape as usize][face.index()]
    }

    pub fn face_offset_bytes(&self, face: Direction) -> usize {
        8 * self.face_offsets[face.index()] as usize
    }

    /// What `Halos` is to allocate. Where no neighbour is on another PE, its offsets are `face_offsets`.
    pub fn message_sizes(&self) -> MessageSizes {
        let words = |sizes: [MessageSize; MAX_FACES]| {
            std::array::from_fn(|from| sizes.get(from).map_or(0, |size| size.words()))
        };
        MessageSizes { directions: self.faces, words: self.messages.map(words), buffers_every_ghost: true }
    }
}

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

/// One task of the dataflow engine. Its phase counts from the start of the launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct DataflowTask {
    pub slot: u32,
    pub phase: u32,
}

/// A launch of the dataflow engine.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct DataflowBatch {
    /// The address of the tasks, in an order in which none waits for a later one.
    pub tasks: u64,
    /// The address of the counters, `COUNTER_STRIDE` apart: the tickets, then each slot's finished pieces.
    pub counters: u64,
    pub task_count: u32,
    pub first_ticket: u32,
    pub first_iteration: u32,
    /// 1 if updates read the send sets in place. With one send set it is 2: a get, then an update.
    pub phases: u32,
}

/// In 32-bit words: each counter has a sector to itself.
pub(crate) const COUNTER_STRIDE: usize = 8;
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
