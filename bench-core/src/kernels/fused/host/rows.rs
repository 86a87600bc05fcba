//! The host's inner loops, built for each rule.
//!
//! They work through raw pointers, because the threads of a launch share the arrays.

use crate::Cells;
use crate::kernels::common::host::reference::RowRule;
use crate::kernels::common::host::simd::{Instructions, Line, Vector, fence, prefetch, vectorised};
use crate::rule::{LANES, Lanes, NearestRule};

/// The processor's own prefetcher starts too late on a tile that is not in its cache.
const PREFETCH_CELLS: usize = 256;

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

/// A [`NearestRule`] with its type erased, so that only the loops below are generic.
pub(crate) trait AnyStencil: RowRule {
    /// See [`NearestRule::cuda`].
    fn cuda(&self) -> String;
    /// Rows must be aligned to a cache line, and the input readable one cell past either end.
    unsafe fn update_rows(&self, rows: &Rows);
    /// As `update_rows`, for only the first and the last cell of each row.
    unsafe fn update_ends(&self, rows: &Rows);
}

impl<R: NearestRule> AnyStencil for R {
    fn cuda(&self) -> String {
        NearestRule::cuda(self)
    }

    unsafe fn update_rows(&self, rows: &Rows) {
        self.check_reads();
        // SAFETY: the caller's promise.
        unsafe { update_rows(self, rows) }
    }

    unsafe fn update_ends(&self, rows: &Rows) {
        let &Rows { pitch, count, width, .. } = rows;
        for (r, (side, x)) in (0..count).flat_map(|r| [(r, (0, 0)), (r, (1, width - 1))]) {
            let at = r * pitch + x;
            // SAFETY: all offsets are within the rows described.
            unsafe {
                let cell = rows.input.add(at);
                let plane = |rows: *const f64| if R::DIMENSIONS == 3 { *rows.add(at) } else { 0.0 };
                let next = self.update_cell(Cells {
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
}

vectorised! {
    unsafe fn update_rows[R: NearestRule](rule: &R, rows: &Rows) = sweep_by_residence[R];
}

#[inline(always)]
unsafe fn sweep_by_residence<I: Instructions, R: NearestRule>(rule: &R, rows: &Rows) {
    // SAFETY: the caller's promise. With the residence a constant, each loop is compiled apart.
    unsafe {
        match rows.residence {
            Residence::NearCache => sweep::<Line<f64, I>, R>(rule, rows, Residence::NearCache),
            Residence::FarCache => sweep::<Line<f64, I>, R>(rule, rows, Residence::FarCache),
            Residence::Memory => {
                sweep::<Line<f64, I>, R>(rule, rows, Residence::Memory);
                fence();
            }
        }
    }
}

#[inline(always)]
unsafe fn sweep<L: Vector<Value = f64>, R: NearestRule>(rule: &R, rows: &Rows, residence: Residence) {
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
                    if residence != Residence::NearCache {
                        let next_input = match R::DIMENSIONS {
                            3 => rows.back.add(r * pitch),
                            _ => row.wrapping_add(pitch),
                        };
                        prefetch(next_input.wrapping_add($x + PREFETCH_CELLS));
                    }
                    let (centre, up, down) = (load(row.add($x)), load(above.add($x)), load(below.add($x)));
                    let (mut left, mut right) = (load(row.sub(one).add($x)), load(row.add(one).add($x)));
                    let plane = |rows: *const f64| {
                        if R::DIMENSIONS == 3 { load(rows.add(r * pitch + $x)) } else { [0.0; LANES] }
                    };
                    for i in 0..LANES {
                        left[i] = if $first && i == 0 { ghost_left } else { left[i] };
                        right[i] = if $last && i == last_lane { ghost_right } else { right[i] };
                    }
                    let cells = [centre, left, right, up, down, plane(rows.front), plane(rows.back)];
                    let next = rule.update_line::<L>(&cells);
                    if residence == Residence::FarCache {
                        prefetch(output.wrapping_add($x + PREFETCH_CELLS));
                    }
                    match residence {
                        Residence::Memory => L::load(next.as_ptr()).stream(output.add($x)),
                        _ => output.add($x).cast::<Lanes>().write(next),
                    }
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
