//! The host's inner loops, built for each stencil. The instruction set is chosen at run time.
//!
//! They work through raw pointers, because the threads of a launch share the arrays.

use crate::kernels::hash::{KEY_STEP, seal_key, seal_term};
use crate::kernels::layout::ROW_ALIGNMENT;
use crate::{Cells, Stencil};

const LANES: usize = ROW_ALIGNMENT as usize;
type Lanes = [f64; LANES];

/// Consecutive rows of one plane, with all that lies around them.
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    pub input: *const f64,
    pub output: *mut f64,
    pub width: usize,
    pub pitch: usize,
    pub count: usize,
    /// The row before the first, and the one after the last.
    pub above: *const f64,
    pub below: *const f64,
    /// The same rows of the planes on either side; unused in 2D.
    pub front: *const f64,
    pub back: *const f64,
    /// A cell for each row: the ghosts to the left and the right, and where the new edges go.
    pub beside: [*const f64; 2],
    pub edges: [*mut f64; 2],
    pub residence: Residence,
}

/// Where an update expects to find its fields.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Residence {
    /// So near the core that prefetching only costs instructions.
    NearCache,
    FarCache,
    /// It writes past the cache, which saves reading the output first.
    Memory,
}

/// A [`Stencil`] with its type erased, so that only the loops below are generic.
pub(crate) trait AnyStencil: Send + Sync {
    fn dimensions(&self) -> usize;

    fn update_cell(&self, cells: Cells) -> f64;
    fn cuda(&self) -> String;
    /// Rows must be aligned to a cache line, and the input readable one cell past either end.
    unsafe fn update_rows(&self, rows: &Rows);
    /// As `update_rows`, for only the first and the last cell of each row.
    unsafe fn update_ends(&self, rows: &Rows);
    /// One row of the plain reference. `around` is the rows above, below, in front and behind.
    fn reference_row(&self, row: &[f64], ends: [f64; 2], around: [&[f64]; 4], output: &mut [f64]);
}

impl<S: Stencil> AnyStencil for S {
    fn dimensions(&self) -> usize {
        S::DIMENSIONS
    }

    fn update_cell(&self, cells: Cells) -> f64 {
        self.update(cells)
    }

    fn cuda(&self) -> String {
        Stencil::cuda(self)
    }

    unsafe fn update_rows(&self, rows: &Rows) {
        // SAFETY: the caller's promise, and the processor has what each version needs.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if is_x86_feature_detected!("avx2") {
                return avx2::update_rows(self, rows);
            }
            sweep(self, rows, |_| {}, |to, lanes| to.cast::<Lanes>().write(lanes));
        }
    }

    unsafe fn update_ends(&self, rows: &Rows) {
        let &Rows { pitch, count, width, .. } = rows;
        for (r, (side, x)) in (0..count).flat_map(|r| [(r, (0, 0)), (r, (1, width - 1))]) {
            let at = r * pitch + x;
            // SAFETY: all offsets are within the rows described.
            unsafe {
                let cell = rows.input.add(at);
                let plane = |rows: *const f64| if S::DIMENSIONS == 3 { *rows.add(at) } else { 0.0 };
                let next = self.update(Cells {
                    centre: *cell,
                    left: if x == 0 { *rows.beside[0].add(r) } else { *cell.sub(1) },
                    right: if x + 1 == width { *rows.beside[1].add(r) } else { *cell.add(1) },
                    up: if r == 0 { *rows.above.add(x) } else { *cell.sub(pitch) },
                    down: if r + 1 == count { *rows.below.add(x) } else { *cell.add(pitch) },
                    front: plane(rows.front),
                    back: plane(rows.back),
                });
                rows.output.add(at).write(next);
                rows.edges[side].add(r).write(next);
            }
        }
    }

    fn reference_row(&self, row: &[f64], ends: [f64; 2], around: [&[f64]; 4], output: &mut [f64]) {
        let width = row.len();
        let ([up, down, front, back], output) = (around.map(|other| &other[..width]), &mut output[..width]);
        let cell = |x: usize, left, right| {
            let (front, back) = if S::DIMENSIONS == 3 { (front[x], back[x]) } else { (0.0, 0.0) };
            self.update(Cells { centre: row[x], left, right, up: up[x], down: down[x], front, back })
        };
        output[0] = cell(0, ends[0], *row.get(1).unwrap_or(&ends[1]));
        for x in 1..width - 1 {
            output[x] = cell(x, row[x - 1], row[x + 1]);
        }
        if width > 1 {
            output[width - 1] = cell(width - 1, row[width - 2], ends[1]);
        }
    }
}

#[inline(always)]
unsafe fn sweep<S: Stencil>(
    stencil: &S,
    rows: &Rows,
    prefetch: impl Fn(*const f64),
    store: impl Fn(*mut f64, Lanes),
) {
    let &Rows { pitch, count, .. } = rows;
    // A compiler that sees the side loads overlap the centre's builds them by shuffles, which cost more than loading.
    let one = std::hint::black_box(1);
    let (last_x, last_lane) = (pitch - LANES, (rows.width - 1) % LANES);
    // SAFETY: all offsets are within the rows described, or one cell past them, as the caller allows.
    unsafe {
        let load = |from: *const f64| from.cast::<Lanes>().read_unaligned();
        for r in 0..count {
            let (row, output) = (rows.input.add(r * pitch), rows.output.add(r * pitch));
            let above = if r == 0 { rows.above } else { row.sub(pitch) };
            let below = if r + 1 == count { rows.below } else { row.add(pitch) };
            let [ghost_left, ghost_right] = rows.beside.map(|ghosts| ghosts.add(r).read());
            macro_rules! lanes_at {
                ($x:expr, $first:expr, $last:expr) => {{
                    prefetch(if S::DIMENSIONS == 3 {
                        rows.back.add(r * pitch + $x)
                    } else {
                        row.wrapping_add(pitch + $x)
                    });
                    let (centre, up, down) = (load(row.add($x)), load(above.add($x)), load(below.add($x)));
                    let (left, right) = (load(row.sub(one).add($x)), load(row.add(one).add($x)));
                    let plane = |rows: *const f64| {
                        if S::DIMENSIONS == 3 { load(rows.add(r * pitch + $x)) } else { [0.0; LANES] }
                    };
                    let (front, back) = (plane(rows.front), plane(rows.back));
                    let mut next = [0.0; LANES];
                    for i in 0..LANES {
                        next[i] = stencil.update(Cells {
                            centre: centre[i],
                            left: if $first && i == 0 { ghost_left } else { left[i] },
                            right: if $last && i == last_lane { ghost_right } else { right[i] },
                            up: up[i],
                            down: down[i],
                            front: front[i],
                            back: back[i],
                        });
                    }
                    store(output.add($x), next);
                    next
                }};
            }
            let (first, last);
            if last_x == 0 {
                first = lanes_at!(0, true, true);
                last = first;
            } else {
                first = lanes_at!(0, true, false);
                let mut x = LANES;
                while x < last_x {
                    lanes_at!(x, false, false);
                    x += LANES;
                }
                last = lanes_at!(last_x, false, true);
            }
            rows.edges[0].add(r).write(first[0]);
            rows.edges[1].add(r).write(last[last_lane]);
        }
    }
}

/// The checksum of `count` words, of which the first has index `first` in its message.
pub(crate) unsafe fn checksum(words: *const u64, first: usize, count: usize) -> u32 {
    // SAFETY: the caller vouches for the cells, and the processor has what each version needs.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            return avx2::checksum(words, first, count);
        }
        sum_terms(words, first, count)
    }
}

#[inline(always)]
unsafe fn sum_terms(words: *const u64, first: usize, count: usize) -> u32 {
    // Only the low half of the sum matters, but 64-bit lanes need no shuffles.
    let (mut sum, mut key) = (0u64, seal_key(first));
    for index in 0..count {
        // SAFETY: the caller vouches for the cells.
        sum += u64::from(seal_term(key, unsafe { words.add(index).read() }));
        key = key.wrapping_add(KEY_STEP);
    }
    sum as u32
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch, _mm_sfence, _mm256_loadu_pd, _mm256_stream_pd};

    use super::{Lanes, Residence, Rows, Stencil, sum_terms, sweep};

    /// The processor's own prefetcher starts too late on a tile that is not in its cache.
    const PREFETCH_CELLS: usize = 256;

    #[target_feature(enable = "avx2")]
    pub unsafe fn update_rows<S: Stencil>(stencil: &S, rows: &Rows) {
        // SAFETY: the caller's promise. The fence orders the streaming stores before the tile counts as done.
        unsafe {
            let prefetch =
                |cell: *const f64| _mm_prefetch::<_MM_HINT_T0>(cell.wrapping_add(PREFETCH_CELLS).cast());
            if rows.residence == Residence::NearCache {
                sweep(stencil, rows, |_| {}, |to, lanes| to.cast::<Lanes>().write(lanes));
            } else if rows.residence == Residence::Memory {
                sweep(stencil, rows, prefetch, |to, lanes| {
                    _mm256_stream_pd(to, _mm256_loadu_pd(lanes.as_ptr()));
                    _mm256_stream_pd(to.add(4), _mm256_loadu_pd(lanes.as_ptr().add(4)));
                });
                _mm_sfence();
            } else {
                sweep(stencil, rows, prefetch, |to, lanes| {
                    prefetch(to);
                    to.cast::<Lanes>().write(lanes);
                });
            }
        }
    }

    #[target_feature(enable = "avx2")]
    pub unsafe fn checksum(words: *const u64, first: usize, count: usize) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { sum_terms(words, first, count) }
    }
}
