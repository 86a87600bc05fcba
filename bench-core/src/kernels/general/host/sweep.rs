//! Applying a rule to a box of cells on the host.
//!
//! A box is cut into *tiles* of [`ROWS`] rows by one cache line. That is eight AVX vectors, whose sums are
//! independent, so that a long chain of additions does not wait for each result. In 3D a tile's rows lie
//! in consecutive planes, so they find each other's neighbours along z in the first-level cache. A
//! *strip* is the tiles of some rows of those planes.

use crate::Precision;
use crate::kernels::common::host::real::Real;
use crate::kernels::common::host::simd::{
    Instructions, LINE_BYTES, Line, Vector, fence, prefetch, vectorised,
};

pub(super) const ROWS: usize = 4;
/// A sweep goes through all planes of a band of rows, which is so narrow that a strip reads at most this
/// much. The next strip then finds most of its input in the second-level cache.
const BAND_BYTES: usize = 400 << 10;
const MIN_BAND_ROWS: usize = 8;
/// How far ahead lines are prefetched.
const PREFETCH_BYTES: usize = 1024;

/// Cells to update, in each of the fields that the rule couples.
#[derive(Clone, Copy)]
pub(crate) struct SweepBox {
    /// The box's first cell, in the first field.
    pub input: *const u8,
    pub output: *mut u8,
    pub size: [usize; 3],
    /// The values from a cell to the next row, plane and field.
    pub input_steps: [usize; 3],
    pub output_steps: [usize; 3],
    /// That of the rule.
    pub reach: [[u32; 2]; 3],
    /// Whether the input is in the cache, and so is not prefetched.
    pub is_input_cached: bool,
    /// Whether to write aligned cache lines past the cache, which saves reading them first.
    pub streaming: bool,
}

/// A rule's loops for the host, with its type erased.
pub(crate) trait HostRule: Send + Sync {
    /// Writes the box's cells and no others. The input must be readable within the reach of the box, and
    /// for a cache line after that.
    unsafe fn sweep(&self, precision: Precision, cells: &SweepBox);
}

/// How a rule computes a tile.
pub(super) trait TileRule {
    const FIELDS: usize = 1;

    /// `rows` are the offsets of the tile's rows from `input`. Those past the box repeat its last one.
    /// `store` takes a field, a row and its new values.
    unsafe fn tile<L: Vector>(
        &self,
        cells: &SweepBox,
        input: *const L::Value,
        rows: [usize; ROWS],
        store: impl Fn(usize, usize, L),
    );
}

/// Tiles that lie side by side along x, and then along the middle axis, which is neither x nor the outer
/// one. Offsets count values, and pairs are for the input and the output.
#[derive(Clone, Copy)]
struct Strip {
    first: [usize; 2],
    /// From a tile's first row to each of them.
    rows: [[usize; ROWS]; 2],
    /// Along the middle axis: the tiles, and the step from one to the next.
    count: usize,
    steps: [usize; 2],
    /// From a tile to the lines that are prefetched meanwhile.
    ahead: [usize; 2],
}

impl SweepBox {
    /// The axis along which a tile's rows lie. It is z, unless the box is flat.
    pub(super) fn outer_axis(&self) -> usize {
        if self.size[2] >= ROWS { 2 } else { 1 }
    }

    /// Its first `count` layers along y or z, and the rest.
    pub(super) fn split(&self, axis: usize, count: usize, precision: Precision) -> [Self; 2] {
        let (mut first, mut rest, value_bytes) = (*self, *self, precision.bytes() as usize);
        (first.size[axis], rest.size[axis]) = (count, self.size[axis] - count);
        rest.input = self.input.wrapping_add(count * self.input_steps[axis - 1] * value_bytes);
        rest.output = self.output.wrapping_add(count * self.output_steps[axis - 1] * value_bytes);
        [first, rest]
    }

    fn each_strip(&self, value_bytes: usize, fields: usize, visit: &dyn Fn(&Strip)) {
        let (size, outer, middle) = (self.size, self.outer_axis(), 3 - self.outer_axis());
        let along = |axis: usize| [self.input_steps[axis - 1], self.output_steps[axis - 1]];
        let (outer_steps, steps, [before, after]) =
            (along(outer), along(middle), self.reach[outer].map(|reach| reach as usize));
        let bytes_read = (before + ROWS + after) * size[middle] * size[0] * fields * value_bytes;
        let band = size[middle].div_ceil(bytes_read.div_ceil(BAND_BYTES).max(1)).max(MIN_BAND_ROWS);
        // The processor's own prefetcher starts too late.
        let mut ahead = match size[0] * value_bytes {
            PREFETCH_BYTES.. => [PREFETCH_BYTES / value_bytes; 2],
            _ if size[middle] == 1 => outer_steps.map(|step| ROWS * step),
            row_bytes => steps.map(|step| PREFETCH_BYTES.div_ceil(row_bytes).min(ROWS) * step),
        };
        ahead[0] = if self.is_input_cached { 0 } else { ahead[0] + after * outer_steps[0] };
        for start in (0..size[middle]).step_by(band) {
            for layer in (0..size[outer]).step_by(ROWS) {
                let last = size[outer] - layer - 1;
                visit(&Strip {
                    first: [0, 1].map(|side| layer * outer_steps[side] + start * steps[side]),
                    rows: outer_steps
                        .map(|step| [0, last.min(1) * step, last.min(2) * step, last.min(3) * step]),
                    count: band.min(size[middle] - start),
                    steps,
                    ahead,
                });
            }
        }
    }
}

/// See [`HostRule::sweep`].
pub(super) unsafe fn sweep<R: TileRule>(rule: &R, precision: Precision, cells: &SweepBox) {
    let value_bytes = precision.bytes() as usize;
    let is_aligned = |bytes: usize| bytes.is_multiple_of(LINE_BYTES);
    let streams = cells.streaming
        && is_aligned(cells.output.addr())
        && cells.output_steps.iter().all(|step| is_aligned(step * value_bytes));
    let sweep_strip: unsafe fn(&R, &SweepBox, &Strip) = match (precision, streams) {
        (Precision::F32, false) => sweep_strip::<R, f32, false>,
        (Precision::F32, true) => sweep_strip::<R, f32, true>,
        (Precision::F64, false) => sweep_strip::<R, f64, false>,
        (Precision::F64, true) => sweep_strip::<R, f64, true>,
    };
    // SAFETY: the caller's promise.
    cells.each_strip(value_bytes, R::FIELDS, &|strip| unsafe { sweep_strip(rule, cells, strip) });
    if streams {
        fence();
    }
}

vectorised! {
    unsafe fn sweep_strip[R: TileRule, T: Real, const STREAMS: bool](rule: &R, cells: &SweepBox, strip: &Strip)
        = each_tile[R, T, STREAMS];
}

#[inline(always)]
unsafe fn each_tile<I: Instructions, R: TileRule, T: Real, const STREAMS: bool>(
    rule: &R,
    cells: &SweepBox,
    strip: &Strip,
) {
    let lanes = Line::<T, I>::LANES;
    let &Strip { first, rows: [input_rows, output_rows], count, steps, ahead } = strip;
    let (width, input_field, output_field) = (cells.size[0], cells.input_steps[2], cells.output_steps[2]);
    let prefetch_input = |tile: *const T| {
        for field in 0..R::FIELDS {
            for row in input_rows {
                prefetch(tile.wrapping_add(ahead[0] + field * input_field + row));
            }
        }
    };
    for nth in 0..count {
        let mut input = cells.input.cast::<T>().wrapping_add(first[0] + nth * steps[0]);
        let mut output = cells.output.cast::<T>().wrapping_add(first[1] + nth * steps[1]);
        let mut left = width;
        while left > 0 {
            prefetch_input(input);
            // SAFETY: the tile begins in the box, and only its values in the box are stored.
            unsafe {
                rule.tile(
                    cells,
                    input,
                    input_rows,
                    #[inline(always)]
                    |field, row, line: Line<T, I>| {
                        let to = output.add(field * output_field + output_rows[row]);
                        if left < lanes {
                            line.store_first(left, to);
                        } else if STREAMS {
                            line.stream(to);
                        } else {
                            prefetch(to.wrapping_add(ahead[1]));
                            line.store(to);
                        }
                    },
                )
            };
            (input, output, left) =
                (input.wrapping_add(lanes), output.wrapping_add(lanes), left.saturating_sub(lanes));
        }
        // The line of ghosts between two rows.
        prefetch_input(input);
    }
}
