//! The host's timed work on one chare: its gets, and the check, update and pack of a tile.

use halo_pattern::{Direction, Directions};

use super::HostChares;
use super::rows::{Residence, Rows};
use crate::kernels::common::hash::seal;
use crate::kernels::common::host::checksum::checksum;
use crate::kernels::common::host::results::ReadSeal;
use crate::kernels::common::tables::LINE_WORDS;
use crate::kernels::fused::layout::{HOST_TILE_CELLS, pitch};
use crate::kernels::{Block, Counts};

/// The most rows that a host tile has.
const MAX_ROWS: usize = (HOST_TILE_CELLS / LINE_WORDS) as usize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    FromGhosts,
    /// Read neighbours' send sets where they lie.
    InPlace,
    PackOnly,
    /// The parts of an update from the ghosts; see [`UpdatePart`](crate::kernels::UpdatePart).
    Interior,
    Rim,
    Cells,
}

/// A tile's part of one message, in cells.
#[derive(Clone, Copy)]
struct MessageSpan {
    first: usize,
    rows: usize,
    width: usize,
    pitch: usize,
    seal: usize,
}

impl MessageSpan {
    unsafe fn checksum(&self, message: *const f64) -> u32 {
        let (rows, width) =
            if self.width == self.pitch { (1, self.rows * self.width) } else { (self.rows, self.width) };
        (0..rows).fold(0, |sum, row| {
            let first = self.first + row * self.pitch;
            // SAFETY: the caller vouches for the message.
            sum.wrapping_add(unsafe { checksum(message.add(first).cast(), first, width) })
        })
    }
}

impl HostChares {
    #[inline(always)]
    fn sent_to(&self, block: &Block, face: Direction, iteration: u32) -> *mut f64 {
        self.storage.readable_address(block.neighbours[face.index()], face.opposite(), iteration) as *mut f64
    }

    /// Returns the words that it copied.
    fn copy_message(&self, block: &Block, face: Direction, from: *const f64, to: *mut f64) -> u64 {
        let words = self.layout.message(block, face).words();
        // SAFETY: both are messages of this face, in the storage. Under a policy with no gate, another
        // thread may be packing the source. That is the deliberate race, and a data race in Rust's terms;
        // the words are only ever used as cells and seals, never as an address or a length.
        unsafe { std::ptr::copy_nonoverlapping(from, to, words as usize) };
        words.into()
    }

    pub(super) fn get(&self, slot: u32, iteration: u32, faces: Directions, counts: &mut Counts) {
        let block = &self.storage.blocks[slot as usize];
        for face in (faces & block.receives() & block.local()).iter() {
            let (from, to) = (
                self.sent_to(block, face, iteration),
                self.storage.ghost_address(slot, face, iteration) as *mut f64,
            );
            counts.local_words += self.copy_message(block, face, from, to);
        }
    }

    pub(super) fn stage(&self, slot: u32, iteration: u32) {
        let (storage, message) = (&self.storage, iteration.wrapping_add(1));
        let block = &storage.blocks[slot as usize];
        for face in (block.sends() & block.local()).iter() {
            let (from, to) =
                (storage.send_address(slot, face, message), storage.readable_address(slot, face, message));
            self.copy_message(block, face, from as *const f64, to as *mut f64);
        }
    }

    pub(super) fn update_tile(&self, mode: Mode, slot: u32, iteration: u32, tile: u32, counts: &mut Counts) {
        let (block, layout) = (&self.storage.blocks[slot as usize], &self.layout);
        let [width, height, depth] = block.size.map(|side| side as usize);
        let (band, z) = ((tile % layout.tiles[1]) as usize, (tile / layout.tiles[1]) as usize);
        let y = band * layout.tile[1] as usize;
        if y >= height || z >= depth {
            return;
        }
        let (pitch, count) = (pitch(block.size) as usize, (height - y).min(layout.tile[1] as usize));
        let bands = height.div_ceil(layout.tile[1] as usize);
        let span = |face: Direction| {
            let cells = layout.message(block, face).cells as usize;
            match face.axis() {
                Some(0) => MessageSpan {
                    first: z * height + y,
                    rows: 1,
                    width: count,
                    pitch: count,
                    seal: cells + z * bands + band,
                },
                Some(1) => MessageSpan { first: z * pitch, rows: 1, width, pitch, seal: cells + z },
                _ => MessageSpan { first: y * pitch, rows: count, width, pitch, seal: cells + band },
            }
        };
        let at_edge = [true, true, y == 0, y + count == height, z == 0, z + 1 == depth];
        let borders: Directions = layout.faces.iter().filter(|face| at_edge[face.index()]).collect();
        // Unless a face of z leads to another PE, few of the tile's cells need its messages. The interior then does the
        // whole tile with stand-ins for those ghosts, and the rim does the tile's outline again.
        let remote = borders & block.remote();
        let only_outline = !remote.is_empty() && remote.iter().all(|face| face.axis() != Some(2));
        let exchanged = match mode {
            Mode::Interior if only_outline => Directions::NONE,
            Mode::Interior if !remote.is_empty() => return,
            Mode::Rim if remote.is_empty() => return,
            Mode::Cells => Directions::NONE,
            _ => borders,
        };
        let (receives, packs) = (exchanged & block.receives(), exchanged & block.sends());
        let ghost = |face: Direction| match mode == Mode::InPlace && receives.contains(face) {
            true => self.sent_to(block, face, iteration),
            false => self.storage.ghost_address(slot, face, iteration) as *mut f64,
        };
        let parity = iteration as usize % 2;
        let packed =
            |face: Direction| self.storage.send_address(slot, face, iteration.wrapping_add(1)) as *mut f64;
        let mut unsent = std::mem::MaybeUninit::<[f64; MAX_ROWS]>::uninit();
        let unsent = unsent.as_mut_ptr().cast::<f64>();

        // SAFETY: every offset is within the chare's fields and messages, which the storage keeps.
        unsafe {
            let corner = (z * height + y) * pitch;
            let input = (block.field[parity ^ usize::from(mode == Mode::PackOnly)] as *const f64).add(corner);
            let next_to = |face: Direction, inner: isize| match borders.contains(face) {
                true if mode == Mode::Interior && remote.contains(face) => input,
                true => ghost(face).add(span(face).first).cast_const(),
                false => input.wrapping_offset(inner),
            };
            let pack_target = |face: Direction| {
                if packs.contains(face) { packed(face).add(span(face).first) } else { unsent }
            };
            let plane = (height * pitch) as isize;
            let rows = Rows {
                input,
                output: (block.field[parity ^ 1] as *mut f64).add(corner),
                width,
                pitch,
                count,
                above: next_to(Direction::TOP, -(pitch as isize)),
                below: next_to(Direction::BOTTOM, (count * pitch) as isize),
                front: next_to(Direction::FRONT, -plane),
                back: next_to(Direction::BACK, plane),
                beside: [next_to(Direction::LEFT, 0), next_to(Direction::RIGHT, 0)],
                edges: [pack_target(Direction::LEFT), pack_target(Direction::RIGHT)],
                residence: self.residence,
            };

            for face in receives.iter().filter(|_| layout.sealed && mode != Mode::PackOnly) {
                let (sum, sealed) =
                    (span(face).checksum(ghost(face)), ghost(face).add(span(face).seal).cast::<u64>().read());
                if sealed != seal(sum, block.senders[face.index()], face.opposite(), iteration) {
                    self.storage.report(
                        slot,
                        face,
                        block.senders[face.index()],
                        0,
                        iteration,
                        ReadSeal { sum, sealed },
                    );
                }
                let is_first = u64::from(span(face).first == 0);
                counts.messages_checked += is_first;
                counts.later_seals_checked += 1 - is_first;
            }
            for face in receives.iter().filter(|_| mode == Mode::InPlace) {
                let MessageSpan { rows, pitch, .. } = span(face);
                counts.local_words += (rows * pitch) as u64 + u64::from(layout.sealed);
            }
            let update = |rows: &Rows| {
                if mode == Mode::PackOnly { copy_rows(rows) } else { self.stencil.update_rows(rows) }
            };
            // Faces of rows are computed again from the cache, which beats reading streamed output back.
            let pack = |face: Direction, part: Rows| {
                if packs.contains(face) {
                    update(&Rows {
                        output: pack_target(face),
                        edges: [unsent; 2],
                        residence: self.residence.min(Residence::FarCache),
                        ..part
                    });
                }
            };
            if mode == Mode::Rim && only_outline {
                for (face, row) in [(Direction::TOP, 0), (Direction::BOTTOM, count - 1)] {
                    if remote.contains(face) {
                        update(&Rows {
                            output: rows.output.add(row * pitch),
                            edges: [unsent; 2],
                            ..rows.only(row)
                        });
                    }
                }
                if (receives | packs).iter().any(|face| face.axis() == Some(0)) {
                    self.stencil.update_ends(&rows);
                }
            } else {
                update(&rows);
            }
            pack(Direction::BOTTOM, rows.only(count - 1));
            pack(Direction::TOP, rows.only(0));
            pack(Direction::FRONT, rows);
            pack(Direction::BACK, rows);
            for face in packs.iter().filter(|_| layout.sealed) {
                let sealed =
                    seal(span(face).checksum(packed(face)), block.id, face, iteration.wrapping_add(1));
                packed(face).add(span(face).seal).cast::<u64>().write(sealed);
            }
        }
    }
}

impl Rows {
    fn only(&self, row: usize) -> Self {
        let at = |rows: *const f64| rows.wrapping_add(row * self.pitch);
        Self {
            input: at(self.input),
            count: 1,
            above: if row == 0 { self.above } else { at(self.input).wrapping_sub(self.pitch) },
            below: if row + 1 == self.count { self.below } else { at(self.input).wrapping_add(self.pitch) },
            front: at(self.front),
            back: at(self.back),
            beside: self.beside.map(|ghosts| ghosts.wrapping_add(row)),
            ..*self
        }
    }
}

unsafe fn copy_rows(rows: &Rows) {
    // SAFETY: the caller vouches for the rows.
    unsafe {
        if rows.input != rows.output {
            std::ptr::copy_nonoverlapping(rows.input, rows.output, rows.count * rows.pitch);
        }
        for row in 0..rows.count {
            rows.edges[0].add(row).write(rows.input.add(row * rows.pitch).read());
            rows.edges[1].add(row).write(rows.input.add(row * rows.pitch + rows.width - 1).read());
        }
    }
}
