//! How fields, messages and tables lie in device memory. `cuda/tables.cu` mirrors these types.
//!
//! A field holds no ghost cells, so its rows stay aligned. A send set and a ghost set each hold one
//! message for every face. A message is its cells and then, if it is sealed, one word for each tile
//! that borders the face: the iteration above a checksum of that tile's cells, the producer and the
//! face. So the kernel that packs or consumes a tile seals or checks it alone, in the same pass.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::face::{Face, Faces};
use crate::grid::Grid;

/// Rows are padded to whole cache lines.
pub(crate) const ROW_ALIGNMENT: u32 = 8;
/// A warp's tile; `cuda/update.cu` agrees.
const GPU_TILE: [u32; 2] = [64, 8];
pub(crate) const HOST_TILE_CELLS: u32 = 16 << 10;

pub(crate) fn pitch(size: [u32; 3]) -> u32 {
    size[0].next_multiple_of(ROW_ALIGNMENT)
}

pub(crate) fn field_words(size: [u32; 3]) -> u64 {
    u64::from(pitch(size)) * u64::from(size[1]) * u64::from(size[2])
}

/// The cells of a message, with the padding of its rows.
pub(crate) fn face_cells(size: [u32; 3], face: Face) -> u32 {
    match face.axis() {
        0 => size[1] * size[2],
        1 => pitch(size) * size[2],
        _ => pitch(size) * size[1],
    }
}

/// What is the same for every block. A tile lies in one plane of z.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub tile: [u32; 2],
    /// The tiles along each axis of the largest block.
    pub tiles: [u32; 3],
    /// In words, within a send set or a ghost set.
    pub face_offsets: [u32; 6],
    pub set_words: u32,
    pub sealed: bool,
}

impl Layout {
    pub fn new(grid: &Grid, on_gpu: bool, sealed: bool) -> Self {
        let host_tile = [pitch(grid.block), (HOST_TILE_CELLS / pitch(grid.block)).max(16)];
        let tile = if on_gpu { GPU_TILE } else { host_tile };
        let mut layout = Self { tile, tiles: [0; 3], face_offsets: [0; 6], set_words: 0, sealed };
        layout.tiles = layout.tiles_of(grid.block);
        for face in grid.faces().iter() {
            layout.face_offsets[face.index()] = layout.set_words;
            layout.set_words += layout.message_words(grid.block, face).next_multiple_of(ROW_ALIGNMENT);
        }
        layout
    }

    pub fn tiles_of(&self, size: [u32; 3]) -> [u32; 3] {
        [size[0].div_ceil(self.tile[0]), size[1].div_ceil(self.tile[1]), size[2]]
    }

    pub fn seals(&self, size: [u32; 3], face: Face) -> u32 {
        let tiles = self.tiles_of(size);
        if self.sealed { tiles[(face.axis() + 1) % 3] * tiles[(face.axis() + 2) % 3] } else { 0 }
    }

    pub fn message_words(&self, size: [u32; 3], face: Face) -> u32 {
        face_cells(size, face) + self.seals(size, face)
    }

    pub fn face_offset_bytes(&self, face: Face) -> usize {
        8 * self.face_offsets[face.index()] as usize
    }

    pub fn set_bytes(&self) -> usize {
        8 * self.set_words as usize
    }
}

/// A chare as its kernels see it. Pairs of addresses go by the parity of the iteration.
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
    pub local: u32,
    /// Each neighbour's slot, for the faces in `local`.
    pub neighbours: [u32; 6],
    /// Each neighbour's id.
    pub producers: [u32; 6],
}

/// Consecutive slots at one iteration: the descriptor of a launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Run {
    pub first: u32,
    pub count: u32,
    pub iteration: u32,
    /// For gets. Faces that a chare does not receive from its own PE are ignored.
    pub faces: u32,
}

impl Run {
    pub fn one(slot: u32, iteration: u32, faces: Faces) -> Self {
        Self { first: slot, count: 1, iteration, faces: faces.0.into() }
    }

    pub fn slots(&self) -> std::ops::Range<u32> {
        self.first..self.first + self.count
    }

    pub fn faces(&self) -> Faces {
        Faces(self.faces as u8)
    }

    /// Adds a slot to a list of runs.
    pub fn append(runs: &mut Vec<Self>, slot: u32, iteration: u32, faces: Faces) {
        match runs.last_mut() {
            Some(run) if run.slots().end == slot && run.iteration == iteration && run.faces() == faces => {
                run.count += 1
            }
            _ => runs.push(Self::one(slot, iteration, faces)),
        }
    }
}

/// One task of the dataflow engine. Its phase counts from the start of the launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct FlowTask {
    pub slot: u32,
    pub phase: u32,
}

/// A launch of the dataflow engine.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Flow {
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
pub(crate) const FINDINGS_KEPT: usize = 3;

/// Kernels spread their counting over this many sets of counters, so that none is contended.
pub(crate) const COUNT_SHARDS: usize = 256;

/// What the checks have found, and how much was checked.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Tally {
    pub counts: [Counts; COUNT_SHARDS],
    /// Messages from this PE, then those from others.
    pub bad_messages: [u64; 2],
    pub bad_cells: u64,
    /// The cells that the last update changed.
    pub moving_cells: u64,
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
    pub face: u32,
    pub expected: u32,
    pub found: u32,
    /// 1 if the cells agree with their seal, which is then another message's.
    pub intact: u32,
    pub producer: u32,
}

/// How the grid begins.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Start {
    pub seed: u64,
    pub grid: [u32; 3],
    /// 0 for all zeros.
    pub noise: u32,
}

/// A dense box of the grid, which may wrap around its edges.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Region {
    /// 0 for none.
    pub address: u64,
    pub origin: [u32; 3],
    pub size: [u32; 3],
    /// A bit for each axis that is whole and periodic.
    pub wraps: u64,
}
