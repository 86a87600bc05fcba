//! Packing and sealing a unit's pieces of messages, and unpacking and checking them.

use std::mem::MaybeUninit;
use std::ops::Range;

use halo_pattern::Directions;

use super::boxes::Piece;
use super::{HostChares, Unit};
use crate::kernels::Counts;
use crate::kernels::common::hash::seal;
use crate::kernels::common::host::checksum::checksum;
use crate::kernels::common::host::real::Real;
use crate::kernels::common::host::results::ReadSeal;
use crate::kernels::common::host::simd::{fence, stream_words};
use crate::kernels::general::{HOST_PIECE_VALUES, MessageBox};

/// Of a shorter piece, too few cache lines are whole.
const LEAST_STREAMED_WORDS: usize = 64;

type PieceCopy = MaybeUninit<[u64; HOST_PIECE_VALUES as usize]>;

/// Where a piece lies in its message.
struct Place {
    /// Among the message's fields, and among the run's.
    nth: u32,
    field: u32,
    /// In the field's box.
    values: Range<usize>,
    words: Range<usize>,
    seal: usize,
}

impl<T: Real> HostChares<T> {
    /// Calls `visit` for each of the unit's pieces of a message.
    #[inline(always)]
    fn each_piece(&self, unit: &Unit, message: &MessageBox, mut visit: impl FnMut(Place)) {
        let exchanged = &self.general.layout.exchanged;
        let (fields, in_group) = (exchanged.len() as u32, exchanged.len() as u32 / self.general.groups());
        for nth in unit.group * in_group..(unit.group + 1) * in_group {
            for piece in unit.share_of(message.pieces) {
                let first = piece * HOST_PIECE_VALUES;
                let values = first as usize..message.values.min(first + HOST_PIECE_VALUES) as usize;
                let word = |value: usize| {
                    (nth * message.field_words) as usize + (value * size_of::<T>()).div_ceil(8)
                };
                let (words, seal) =
                    (word(values.start)..word(values.end), message.seal_word(fields, nth, piece));
                visit(Place { nth, field: exchanged[nth as usize], values, words, seal });
            }
        }
    }

    /// If the cells are `in_place` already, it only seals them.
    pub(super) fn pack(&self, unit: &Unit, in_place: bool) {
        let (general, block, next) = (&self.general, unit.block, unit.round.wrapping_add(1));
        let (shape, arrays) = (&general.layout.shapes[block.shape as usize], general.cells(block, next));
        let salt = if general.exchange_only { next } else { 0 };
        let mut own_copy = PieceCopy::uninit();
        for towards in block.sends().iter() {
            let (cells, message) = (
                &shape.sent[towards.index()],
                self.storage.send_address(unit.slot, towards, next) as *mut u64,
            );
            // SAFETY: the piece and its seal are in the message, and its box is in the chare's padded array.
            self.each_piece(unit, cells, |place| unsafe {
                let (in_message, words) = (message.add(place.words.start), place.words.len());
                // A piece that is streamed is first gathered and summed in the cache.
                let streams = self.streams_messages && !in_place && words >= LEAST_STREAMED_WORDS;
                let dense = if streams { own_copy.as_mut_ptr().cast() } else { in_message };
                if !(place.values.len() * size_of::<T>()).is_multiple_of(8) {
                    dense.add(words - 1).write(0);
                }
                if !in_place {
                    let array = self.array(block, arrays, place.field);
                    Piece { array, steps: &shape.array, cells, dense: dense.cast() }.pack(place.values, salt);
                }
                if general.layout.sealed {
                    let sum = checksum(dense, place.words.start, words);
                    message.add(place.seal).write(seal(sum, block.id, towards, next));
                }
                if streams {
                    stream_words(dense, in_message, words);
                }
            });
        }
        if self.streams_messages {
            fence();
        }
    }

    /// Takes the messages that the chare receives from these directions.
    pub(super) fn unpack(&self, unit: &Unit, directions: Directions, counts: &mut Counts) {
        let (general, storage, &Unit { slot, block, round, .. }) = (&self.general, &self.storage, unit);
        let (shape, arrays) = (&general.layout.shapes[block.shape as usize], general.cells(block, round));
        let (sealed, mut own_copy) = (general.layout.sealed, PieceCopy::uninit());
        for from in (directions & block.receives()).iter() {
            let Some(listed) = storage.listed(slot, from) else { continue };
            let (cells, is_local) = (&shape.received[from.index()], block.local().contains(from));
            let ghost = listed.ghost[round as usize % 2] as *mut u64;
            let message = match is_local {
                true => storage.readable_address(listed.neighbour_slot, from.opposite(), round) as *mut u64,
                false => ghost,
            };
            // SAFETY: as in `pack`. Under a policy with no gate, another thread may be packing a message on this
            // PE. That is the deliberate race, and a data race in Rust's terms; the words are only ever used as
            // cells and seals. They are read once, so that the check sees what the ghosts get.
            self.each_piece(unit, cells, |place| unsafe {
                let (mut dense, words) = (message.add(place.words.start), place.words.len());
                if is_local && sealed {
                    // The simulator gives every message a ghost buffer, for its witness to read.
                    let copy = if ghost.is_null() {
                        own_copy.as_mut_ptr().cast()
                    } else {
                        ghost.add(place.words.start)
                    };
                    copy.copy_from_nonoverlapping(dense, words);
                    dense = copy;
                }
                if sealed {
                    let (sum, found) =
                        (checksum(dense, place.words.start, words), message.add(place.seal).read());
                    if is_local && !ghost.is_null() {
                        ghost.add(place.seal).write(found);
                    }
                    if found != seal(sum, listed.neighbour_id, from.opposite(), round) {
                        storage.report(
                            slot,
                            from,
                            listed.neighbour_id,
                            place.field,
                            round,
                            ReadSeal { sum, sealed: found },
                        );
                    }
                    let is_first = u64::from(place.nth == 0 && place.values.start == 0);
                    counts.messages_checked += is_first;
                    counts.later_seals_checked += 1 - is_first;
                }
                counts.local_words += u64::from(is_local) * (words as u64 + u64::from(sealed));
                let array = self.array(block, arrays, place.field);
                Piece { array, steps: &shape.array, cells, dense: dense.cast() }
                    .unpack(place.values, is_local && self.streams_messages);
            });
        }
        if self.streams_messages {
            fence();
        }
    }

    pub(super) fn stage(&self, unit: &Unit) {
        let (storage, block, next) = (&self.storage, unit.block, unit.round.wrapping_add(1));
        let layout = &self.general.layout;
        for towards in (block.sends() & block.local()).iter() {
            let from = storage.send_address(unit.slot, towards, next) as *const u64;
            let to = storage.readable_address(unit.slot, towards, next) as *mut u64;
            // SAFETY: both are messages of this direction, in the storage.
            self.each_piece(
                unit,
                &layout.shapes[block.shape as usize].sent[towards.index()],
                |place| unsafe {
                    to.add(place.words.start)
                        .copy_from_nonoverlapping(from.add(place.words.start), place.words.len());
                    if layout.sealed {
                        to.add(place.seal).write(from.add(place.seal).read());
                    }
                },
            );
        }
    }
}
