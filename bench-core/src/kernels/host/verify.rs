//! The host's work outside the timed loop: the start, the plain reference and the final comparison.

use std::sync::Arc;

use device_buffer::HostKernel;

use super::HostChares;
use super::parts::ReferenceArgs;
use super::results::Comparison;
use super::rows::AnyStencil;
use crate::kernels::layout::{Block, Counts, ReferenceBox, pitch};

impl HostChares {
    /// The rows of a tile: each one's first cell in the grid, and its offset in the field.
    fn rows_of(&self, block: &Block, tile: u32) -> impl Iterator<Item = ([u32; 3], usize)> + use<> {
        let layout = &self.storage.layout;
        let (y, z) = (tile % layout.tiles[1] * layout.tile[1], tile / layout.tiles[1]);
        let Block { origin, size, .. } = *block;
        let rows = y..if z < size[2] { size[1].min(y + layout.tile[1]) } else { 0 };
        rows.map(move |y| {
            let offset = (z as usize * size[1] as usize + y as usize) * pitch(size) as usize;
            ([origin[0], origin[1] + y, origin[2] + z], offset)
        })
    }

    pub(super) fn fill(&self, slot: u32, tile: u32) {
        let block = &self.storage.blocks[slot as usize];
        // SAFETY: these are the chare's own, and nothing else runs on them before the start.
        let cells = |address: u64, offset, len| unsafe {
            std::slice::from_raw_parts_mut((address as *mut f64).add(offset), len)
        };
        for ([x0, y, z], offset) in self.rows_of(block, tile) {
            let [first, second] = block.field.map(|field| cells(field, offset, pitch(block.size) as usize));
            for (x, cell) in (0..).zip(&mut *first) {
                *cell = if x < block.size[0] { self.start.value([x0 + x, y, z]) } else { 0.0 };
            }
            second.copy_from_slice(first);
        }
    }

    pub(super) fn compare(
        &self,
        slot: u32,
        iteration: u32,
        tile: u32,
        reference: &ReferenceBox,
        counts: &mut Counts,
    ) {
        let (block, grid) = (&self.storage.blocks[slot as usize], self.start.grid);
        let width = block.size[0] as usize;
        // SAFETY: the run is over, so nothing writes the fields, and the caller keeps the reference.
        let cells = |address: u64, offset| unsafe {
            std::slice::from_raw_parts((address as *const f64).add(offset), width)
        };
        let mut found = Comparison::default();
        for (first, offset) in self.rows_of(block, tile) {
            let [row, before] =
                [iteration, !iteration].map(|parity| cells(block.field[parity as usize % 2], offset));
            found.add_row(self.start.index(first), row, before);
            if reference.address != 0 {
                found.compare_row(row, cells(reference.address, reference.index(first, grid) as usize));
                counts.cells_compared += row.len() as u64;
            }
        }
        self.storage.add_comparison(found);
    }
}

/// Rows of one dense array. It shares nothing with the tuned kernels but the rule.
pub(super) struct Reference(pub Arc<dyn AnyStencil>);

impl HostKernel for Reference {
    fn run(&self, args: &[u64], part: usize) {
        let args @ &ReferenceArgs { start, to, from, .. } = ReferenceArgs::of(args);
        let [width, height, _] = to.size.map(|side| side as usize);
        let outside = vec![1.0; width];
        for (index, [y, z]) in args.rows_of(part) {
            // SAFETY: the launch's caller keeps both arrays, and each part writes only its own rows.
            let output =
                unsafe { std::slice::from_raw_parts_mut((to.address as *mut f64).add(index * width), width) };
            if from == 0 {
                output
                    .iter_mut()
                    .enumerate()
                    .for_each(|(x, cell)| *cell = start.value(to.global([x, y, z], start.grid)));
                continue;
            }
            // SAFETY: as above; nothing writes this array meanwhile.
            let row = |y, z| unsafe {
                std::slice::from_raw_parts((from as *const f64).add((z * height + y) * width), width)
            };
            let next_to = |axis: usize, place: usize, side: usize| match (side, to.wraps >> axis & 1 == 1) {
                (0, wraps) => place.checked_sub(1).or(wraps.then_some(to.size[axis] as usize - 1)),
                _ if place + 1 < to.size[axis] as usize => Some(place + 1),
                (_, wraps) => wraps.then_some(0),
            };
            let ends = [next_to(0, 0, 0), next_to(0, width - 1, 1)].map(|x| x.map_or(1.0, |x| row(y, z)[x]));
            let [up, down] = [0, 1].map(|side| next_to(1, y, side).map_or(&outside[..], |y| row(y, z)));
            let [front, back] = [0, 1].map(|side| next_to(2, z, side).map_or(&outside[..], |z| row(y, z)));
            self.0.reference_row(row(y, z), ends, [up, down, front, back], output);
        }
    }
}
