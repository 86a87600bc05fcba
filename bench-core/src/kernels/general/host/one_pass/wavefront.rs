//! All the levels of a round, in one pass over a tile.
//!
//! The pass goes along the grid's last axis, whose layers are called *planes* here; in 2D a plane is one
//! row. Each step computes a few planes of every level, each level one plane behind the one before it. So
//! only the first level reads memory, and only the last writes it.
//!
//! The levels share a *ring* of planes that stays in the cache, and work in place: plane `z` of a level
//! overwrites plane `z - 1` of the level before, whose last use it is. It lies one row earlier there (in
//! 2D, one cache line), so that a store only ever lands on cells that the loop has passed.

use std::ops::Range;

use super::outgoing::Outgoing;
use super::planes::{Planes, Store};
use super::{LINE, VECTOR};
use crate::Rule;
use crate::kernels::common::host::simd::{Instructions, Vector, fence, vectorised};

/// The value of a cell outside the grid.
const OUTSIDE: f64 = 1.0;

/// A box of a block's own cells. Its axes are x, the rows of a plane, and the planes.
#[derive(Clone, Copy)]
pub(super) struct Tile<'a> {
    /// Its first cell before the round and after it. Both are aligned to a cache line.
    pub input: *const f64,
    pub output: *mut f64,
    pub size: [usize; 3],
    /// In the fields, the cells from one row to the next, and from one plane to the next.
    pub steps: [isize; 2],
    /// The cells of the grid that lie before the tile and after it, or any number from `levels` up.
    pub room: [[usize; 2]; 3],
    pub levels: usize,
    pub store: Store,
    pub outgoing: &'a [Outgoing],
}

/// The cells of one level, placed from the tile's first.
struct Level {
    /// Those that the rule computes.
    inside: [Range<isize>; 3],
    /// Those that the next level reads. Any that are not `inside` lie outside the grid.
    needed: [Range<isize>; 3],
    meets_edge: bool,
    /// What the inner loop goes through: see [`Planes`].
    xs: Range<isize>,
    rows: Range<isize>,
    /// The place of its cell at x = 0 in row 0, in a slot of the ring.
    offset: usize,
}

/// A thread's memory for the levels of a tile.
#[derive(Default)]
pub(super) struct Ring {
    cells: Vec<f64>,
    /// The start of each slot, which holds one plane. The list goes round more than once, so that
    /// consecutive slots need no remainder.
    slots: Vec<*mut f64>,
    slot_count: usize,
    /// The cells from a row to the next, and by which a level lies before the one that it overwrites.
    pitch: usize,
    shift: usize,
    levels: Vec<Level>,
}

impl Ring {
    /// Updates a tile, `PLANES` planes at a time, and copies its new cells into the outgoing messages.
    ///
    /// The input must have `levels` layers of cells around the tile, or one where that is outside the
    /// grid, and be readable to the ends of their cache lines and one cell more. The output and the messages
    /// must hold the tile's cells.
    pub unsafe fn update<R: Rule, const PLANES: usize>(&mut self, rule: &R, tile: Tile) {
        self.lay_out(&tile, R::DIMENSIONS == 3, PLANES);
        // SAFETY: the caller's promise.
        unsafe { pass::<R, PLANES>(self, rule, tile) }
    }

    fn lay_out(&mut self, tile: &Tile, is_3d: bool, planes_per_step: usize) {
        let (count, lead) = (tile.levels, tile.levels.next_multiple_of(VECTOR));
        let pitch = (lead + tile.size[0] + count).next_multiple_of(LINE);
        let (rows_around, shift) = if is_3d { (count, pitch) } else { (0, LINE) };
        let first_cell = count * shift + rows_around * pitch + lead.next_multiple_of(LINE);
        // An odd number of lines keeps the slots out of each other's cache sets.
        let slot_cells = (first_cell + (tile.size[1] + rows_around) * pitch) | LINE;
        let slot_count = 2 * (count - 1) + planes_per_step;
        (self.slot_count, self.pitch, self.shift) = (slot_count, pitch, shift);
        self.cells.resize(self.cells.len().max(slot_count * slot_cells + 2 * LINE), 0.0);
        let start =
            self.cells.as_mut_ptr().map_addr(|address| address.next_multiple_of(size_of::<[f64; LINE]>()));
        self.slots.clear();
        self.slots
            .extend((0..3 * slot_count + 2).map(|slot| start.wrapping_add(slot % slot_count * slot_cells)));

        self.levels.clear();
        self.levels.extend((0..count).map(|level| {
            let later = count - 1 - level;
            let with_layers_outside = |layers: usize| {
                [0, 1, 2].map(|axis| {
                    let reach = if axis == 1 && !is_3d { 0 } else { later };
                    let [low, high] = tile.room[axis].map(|room| reach.min(room + layers) as isize);
                    -low..tile.size[axis] as isize + high
                })
            };
            let (inside, needed) = (with_layers_outside(0), with_layers_outside(1));
            let (mut xs, mut rows) = (inside[0].clone(), inside[1].clone());
            if later > 0 {
                let vector = VECTOR as isize;
                xs = (xs.start & -vector)..((xs.end + vector - 1) & -vector);
                // Rows that nearly touch are faster as one long row.
                if is_3d && pitch as isize == tile.steps[0] && pitch < xs.len() + LINE {
                    xs.end += (rows.len() as isize - 1) * pitch as isize;
                    rows.end = rows.start + 1;
                }
            }
            Level {
                meets_edge: needed != inside,
                offset: first_cell - level * shift,
                inside,
                needed,
                xs,
                rows,
            }
        }));
    }

    #[inline(always)]
    unsafe fn pass<V: Vector<Value = f64>, R: Rule, const PLANES: usize>(&self, rule: &R, tile: Tile) {
        let (behind, planes) = (tile.levels as isize - 1, PLANES as isize);
        // The first level's first plane in each step, and its slot.
        let mut front_slot = 0;
        for front in (-behind..tile.size[2] as isize + behind).step_by(PLANES) {
            for (index, level) in self.levels.iter().enumerate() {
                let (first, slot) = (front - index as isize, front_slot + self.slot_count - 2 * index);
                // Each of the first levels fetches one plane for the next step.
                let soon = front + planes + 1 + (index % PLANES) as isize;
                let (inside, needed) = (&level.inside[2], &level.needed[2]);
                // SAFETY: the caller's promise.
                unsafe {
                    if inside.start <= first && first + planes <= inside.end {
                        self.advance::<V, R, PLANES>(rule, &tile, index, first, slot, soon);
                        continue;
                    }
                    for z in first.max(needed.start)..needed.end.min(first + planes) {
                        let slot = slot + (z - first) as usize;
                        match inside.contains(&z) {
                            true => self.advance::<V, R, 1>(rule, &tile, index, z, slot, soon),
                            false => level.fill_outside(z, self.slots[slot].add(level.offset), self.pitch),
                        }
                    }
                }
            }
            front_slot += PLANES;
            if front_slot >= self.slot_count {
                front_slot -= self.slot_count;
            }
        }
    }

    /// Computes `N` planes of a level, from plane `z` on, into the slots from `slot` on.
    #[inline(always)]
    unsafe fn advance<V: Vector<Value = f64>, R: Rule, const N: usize>(
        &self,
        rule: &R,
        tile: &Tile,
        index: usize,
        z: isize,
        slot: usize,
        prefetched_plane: isize,
    ) {
        let (level, slots) = (&self.levels[index], &self.slots[slot..slot + N + 2]);
        let in_field = |z: isize| tile.input.wrapping_offset(z * tile.steps[1]);
        let input = |nth: usize| match index {
            0 => in_field(z - 1 + nth as isize),
            _ => slots[nth].wrapping_add(level.offset + self.shift).cast_const(),
        };
        let planes = Planes::<N> {
            before: input(0),
            input: std::array::from_fn(|nth| input(nth + 1)),
            after: input(N + 1),
            output: std::array::from_fn(|nth| slots[nth].wrapping_add(level.offset)),
            input_pitch: if index == 0 { tile.steps[0] } else { self.pitch as isize },
            output_pitch: self.pitch as isize,
            xs: level.xs.clone(),
            rows: level.rows.clone(),
            field: tile.output.wrapping_offset(z * tile.steps[1]),
            field_steps: tile.steps,
            prefetch: in_field(prefetched_plane),
        };
        // SAFETY: the ring holds each level's cells in whole vectors, and the caller vouches for the rest.
        unsafe {
            let is_last = index + 1 == tile.levels;
            planes.update::<V, R>(rule, is_last.then_some(tile.store));
            if is_last {
                for message in tile.outgoing {
                    message.copy_from(z as usize, &planes.output, self.pitch);
                }
            } else if level.meets_edge {
                for (z, plane) in (z..).zip(planes.output) {
                    level.fill_outside(z, plane, self.pitch);
                }
            }
        }
    }
}

vectorised! {
    unsafe fn pass[R: Rule, const PLANES: usize](ring: &Ring, rule: &R, tile: Tile) = pass_and_fence[R, PLANES];
}

#[inline(always)]
unsafe fn pass_and_fence<I: Instructions, R: Rule, const PLANES: usize>(ring: &Ring, rule: &R, tile: Tile) {
    const { assert!(I::F64::LANES == VECTOR) };
    // SAFETY: the caller's promise.
    unsafe { ring.pass::<I::F64, R, PLANES>(rule, tile) };
    fence();
}

impl Level {
    /// Writes those cells of plane `z` that lie outside the grid. `plane` must hold all that are needed.
    unsafe fn fill_outside(&self, z: isize, plane: *mut f64, pitch: usize) {
        let ([xs, rows, zs], [needed_xs, needed_rows, _]) = (&self.inside, &self.needed);
        // SAFETY: the caller's promise.
        let fill = |x: isize, y: isize| unsafe { plane.offset(y * pitch as isize + x).write(OUTSIDE) };
        let fill_row = |y| needed_xs.clone().for_each(|x| fill(x, y));
        if !zs.contains(&z) {
            return needed_rows.clone().for_each(fill_row);
        }
        (needed_rows.start..rows.start).chain(rows.end..needed_rows.end).for_each(fill_row);
        for x in (needed_xs.start..xs.start).chain(xs.end..needed_xs.end) {
            rows.clone().for_each(|y| fill(x, y));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::common::host::simd::Portable;
    use crate::rule::built_in::SevenPoint;

    /// The tests of whole runs reach only the version that this processor takes.
    #[test]
    fn the_portable_version_gives_the_same_bits() {
        const SIDE: usize = 32;
        #[derive(Clone, Copy, PartialEq)]
        #[repr(align(64))]
        struct Row([f64; SIDE]);

        let mut random = fastrand::Rng::with_seed(1);
        let before: Vec<_> = (0..SIDE * SIDE).map(|_| Row([(); SIDE].map(|()| random.f64()))).collect();
        let after = |is_portable| {
            let (mut after, mut ring, corner) =
                (before.clone(), Ring::default(), 8 * (SIDE * SIDE + SIDE + 1));
            let tile = Tile {
                input: before.as_ptr().cast::<f64>().wrapping_add(corner),
                output: after.as_mut_ptr().cast::<f64>().wrapping_add(corner),
                size: [13, 5, 7],
                steps: [SIDE, SIDE * SIDE].map(|step| step as isize),
                room: [[3, 1], [0, 3], [3, 0]],
                levels: 3,
                store: Store::Streaming,
                outgoing: &[],
            };
            ring.lay_out(&tile, true, 2);
            // SAFETY: there are 8 cells around the tile.
            unsafe {
                match is_portable {
                    true => pass_and_fence::<Portable, _, 2>(&ring, &SevenPoint, tile),
                    false => ring.update::<_, 2>(&SevenPoint, tile),
                }
            }
            after
        };
        assert!(after(true) == after(false) && after(true) != before);
    }
}
