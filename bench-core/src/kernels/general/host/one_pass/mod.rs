//! The five-point and the seven-point rule with `--exchange-every`: all the levels of a round in one pass
//! over memory.
//!
//! The new field is written past the cache, so each finished plane is copied into the outgoing messages
//! while it is still in the ring (see `wavefront.rs`). The update's pack then only seals them.

mod outgoing;
mod planes;
mod tiling;
mod wavefront;

use std::cell::RefCell;
use std::ops::Range;

use halo_pattern::Direction;
use outgoing::Outgoing;
use planes::Store;
use tiling::Tiling;
use wavefront::{Ring, Tile};

use super::{HostChares, Unit};
use crate::Precision;
use crate::kernels::common::host::real::Real;
use crate::rule::built_in::{FivePoint, SevenPoint};
use crate::rule::{Form, TracedRule};

/// The cells in a vector, and in a cache line.
const VECTOR: usize = 4;
const LINE: usize = 8;
/// The planes of each step, in 2D and in 3D. More share more loads, until the registers run out.
const PLANES_2D: usize = 4;
const PLANES_3D: usize = 2;

/// With more levels, a thread's ring would take hundreds of megabytes.
const MAX_LEVELS_3D: u32 = 16;

thread_local! {
    static SCRATCH: RefCell<(Ring, Vec<Outgoing>)> = RefCell::default();
}

/// Whether the host runs rounds of this many levels with this kernel.
pub(crate) fn is_one_pass(rule: &TracedRule, precision: Precision, levels: u32) -> bool {
    let fits = rule.dimensions == 2 || levels <= MAX_LEVELS_3D;
    levels > 1 && fits && rule.form == Form::Jacobi && precision == Precision::F64
}

/// How a run's blocks are cut for the one-pass kernel.
#[derive(Clone, Copy)]
pub(super) struct OnePass {
    is_3d: bool,
    tiling: Tiling,
}

impl OnePass {
    /// `wanted` is the least number of tiles in a block that keeps the threads busy.
    pub fn new(dimensions: usize, block: [u32; 3], levels: u32, wanted: u64) -> Self {
        let is_3d = dimensions == 3;
        Self { is_3d, tiling: Tiling::new(tile_axes(is_3d, block), levels, wanted as u32) }
    }

    /// The units of each field of a chare.
    pub fn tiles(self) -> u64 {
        self.tiling.count()
    }
}

/// From x, y and z to a tile's axes, on which a 2D block is a stack of planes of one row.
fn tile_axes<T>(is_3d: bool, [x, y, z]: [T; 3]) -> [T; 3] {
    if is_3d { [x, y, z] } else { [x, z, y] }
}

impl<T: Real> HostChares<T> {
    /// Takes a unit's tile through its round. If it `packs`, it also writes the tile's cells of the next messages.
    pub(super) fn update_in_one_pass(&self, OnePass { is_3d, tiling }: OnePass, unit: &Unit, packs: bool) {
        assert_eq!(size_of::<T>(), size_of::<f64>());
        let (general, &Unit { block, round, group: field, .. }) = (&self.general, unit);
        let size = tile_axes(is_3d, block.size);
        let cells = tiling.tile(size, unit.share);
        if cells.iter().any(Range::is_empty) {
            return;
        }
        let shape = &general.layout.shapes[block.shape as usize];
        let pitch = shape.array.pitch as usize;
        let plane = if is_3d { shape.array.plane as usize } else { pitch };
        let corner =
            shape.array.first as usize + cells[2].start * plane + cells[1].start * pitch + cells[0].start;
        let corner_in = |arrays| self.array(block, arrays, field).wrapping_add(corner).cast();
        let (levels, faces) = (general.levels.of(round) as usize, tile_axes(is_3d, FACES));
        let room = [0, 1, 2].map(|axis| {
            let in_block = [cells[axis].start, size[axis] as usize - cells[axis].end];
            [0, 1].map(
                |side| if block.receives().contains(faces[axis][side]) { levels } else { in_block[side] },
            )
        });

        SCRATCH.with_borrow_mut(|(ring, outgoing)| {
            outgoing.clear();
            outgoing.extend(block.sends().iter().filter(|_| packs).filter_map(|towards| {
                let message = &shape.sent[towards.index()];
                let (sides, steps) = (tile_axes(is_3d, message.size), tile_axes(is_3d, towards.steps()));
                let sent = [0, 1, 2].map(|axis| {
                    let start = if steps[axis] > 0 { size[axis] - sides[axis] } else { 0 };
                    start as usize..(start + sides[axis]) as usize
                });
                let values = self.storage.send_address(unit.slot, towards, round + 1) as *mut f64;
                Outgoing::new(values.wrapping_add((field * message.set_words) as usize), &sent, &cells)
            }));
            let tile = Tile {
                input: corner_in(unit.input),
                output: corner_in(general.cells(block, round + 1)),
                size: cells.each_ref().map(Range::len),
                steps: [pitch as isize, plane as isize],
                store: if self.streaming { Store::Streaming } else { Store::Cached },
                room,
                levels,
                outgoing,
            };
            // SAFETY: the fields are padded for a full round, with aligned rows, and each part lies in its message.
            unsafe {
                match is_3d {
                    true => ring.update::<_, PLANES_3D>(&SevenPoint, tile),
                    false => ring.update::<_, PLANES_2D>(&FivePoint, tile),
                }
            }
        });
    }
}

/// The low and the high face of each axis.
const FACES: [[Direction; 2]; 3] = [
    [Direction::LEFT, Direction::RIGHT],
    [Direction::TOP, Direction::BOTTOM],
    [Direction::FRONT, Direction::BACK],
];
