//! The host's inner loops, built for each rule.
//!
//! They work through raw pointers, because the threads of a launch share the arrays.

use crate::Cells;
use crate::kernels::common::host::reference::RowRule;
use crate::kernels::common::host::simd::{Instructions, Line, Vector, prefetch, vectorised};
use crate::rule::{LANES, NearestRule};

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
    /// Where the new first and last row also go, unless that is null. A lone row counts as the last.
    pub outer_rows: [*mut f64; 2],
    /// With each row, one more cache line of both is prefetched. All at once, they would hold up the core.
    pub later_messages: [*const f64; 2],
    pub residence: Residence,
}

impl Rows {
    /// One of them, to be written to the cache and nowhere else.
    pub(super) fn only(&self, row: usize) -> Self {
        let at = |rows: *const f64| rows.wrapping_add(row * self.pitch);
        Self {
            input: at(self.input),
            output: at(self.output).cast_mut(),
            count: 1,
            above: if row == 0 { self.above } else { at(self.input).wrapping_sub(self.pitch) },
            below: if row + 1 == self.count { self.below } else { at(self.input).wrapping_add(self.pitch) },
            front: at(self.front),
            back: at(self.back),
            beside: self.beside.map(|ghosts| ghosts.wrapping_add(row)),
            outer_rows: [std::ptr::null_mut(); 2],
            residence: self.residence.min(Residence::FarCache),
            ..*self
        }
    }

    /// Copies the first and the last cell of each row of the output to the `edges`.
    pub(super) unsafe fn pack_edges(&self) {
        for row in 0..self.count {
            // SAFETY: the caller vouches for the rows.
            unsafe {
                self.edges[0].add(row).write(self.output.add(row * self.pitch).read());
                self.edges[1].add(row).write(self.output.add(row * self.pitch + self.width - 1).read());
            }
        }
    }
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
    /// Rows must be aligned to a cache line, and the input readable two cells past either end.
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
            Residence::NearCache => sweep_by_width::<Line<f64, I>, R>(rule, rows, Residence::NearCache),
            Residence::FarCache => sweep_by_width::<Line<f64, I>, R>(rule, rows, Residence::FarCache),
            Residence::Memory => sweep_by_width::<Line<f64, I>, R>(rule, rows, Residence::Memory),
        }
    }
}

#[inline(always)]
unsafe fn sweep_by_width<L: Vector<Value = f64>, R: NearestRule>(
    rule: &R,
    rows: &Rows,
    residence: Residence,
) {
    // SAFETY: the caller's promise. A row of a usual width, or one that fills its last line, takes fewer instructions.
    unsafe {
        match (rows.width, rows.width.is_multiple_of(LANES)) {
            (8, _) => sweep::<L, R>(rule, rows, residence, 8, LANES - 1),
            (16, _) => sweep::<L, R>(rule, rows, residence, 16, LANES - 1),
            (32, _) => sweep::<L, R>(rule, rows, residence, 32, LANES - 1),
            (_, true) => sweep::<L, R>(rule, rows, residence, rows.pitch, LANES - 1),
            (width, false) => sweep::<L, R>(rule, rows, residence, rows.pitch, (width - 1) % LANES),
        }
    }
}

/// A line of this array is negative in one lane: see [`Vector::blend`].
const ONE_LANE: [f64; 2 * LANES - 1] = {
    let mut mask = [0.0; 2 * LANES - 1];
    mask[LANES - 1] = -1.0;
    mask
};

/// `last_lane` is that of each row's last cell.
#[inline(always)]
unsafe fn sweep<L: Vector<Value = f64>, R: NearestRule>(
    rule: &R,
    rows: &Rows,
    residence: Residence,
    pitch: usize,
    last_lane: usize,
) {
    let &Rows { count, beside, edges, outer_rows, later_messages, .. } = rows;
    let (mut row, mut output, mut above, mut front, mut back) =
        (rows.input, rows.output, rows.above, rows.front, rows.back);
    let (last_x, mut copy) = (pitch - LANES, outer_rows[0]);
    // SAFETY: all offsets are within the rows described, or two cells past them, as the caller allows.
    unsafe {
        let (only_first, only_last) =
            (L::load(ONE_LANE[LANES - 1..].as_ptr()), L::load(ONE_LANE[LANES - 1 - last_lane..].as_ptr()));
        let mut below = row.wrapping_add(pitch);
        for r in 0..count {
            if r + 1 == count {
                (below, copy) = (rows.below, outer_rows[1]);
            }
            if R::DIMENSIONS == 2 && residence != Residence::NearCache {
                prefetch(later_messages[0].wrapping_add(r * LANES));
                prefetch(later_messages[1].wrapping_add(r * LANES));
            }
            macro_rules! line_at {
                ($x:expr, $is_first:expr, $is_last:expr) => {{
                    if residence != Residence::NearCache {
                        prefetch(
                            if R::DIMENSIONS == 3 { back } else { row.wrapping_add(pitch) }
                                .wrapping_add($x + PREFETCH_CELLS),
                        );
                    }
                    let [mut left, mut right] = L::load_beside(row.add($x));
                    if $is_first {
                        left = left.blend(L::constant(beside[0].add(r).read()), only_first);
                    }
                    if $is_last {
                        right = right.blend(L::constant(beside[1].add(r).read()), only_last);
                    }
                    let (centre, up, down) =
                        (L::load(row.add($x)), L::load(above.add($x)), L::load(below.add($x)));
                    let [front, back] = match R::DIMENSIONS {
                        3 => [L::load(front.add($x)), L::load(back.add($x))],
                        _ => [L::constant(0.0); 2],
                    };
                    let next = rule.update_line(&[centre, left, right, up, down, front, back]);
                    if residence == Residence::FarCache {
                        prefetch(output.wrapping_add($x + PREFETCH_CELLS));
                    }
                    match residence {
                        Residence::Memory => next.stream(output.add($x)),
                        _ => next.store(output.add($x)),
                    }
                    if !copy.is_null() {
                        next.store(copy.add($x));
                    }
                    if $is_first {
                        edges[0].add(r).write(next.lane(0));
                    }
                    if $is_last {
                        edges[1].add(r).write(next.lane(last_lane));
                    }
                }};
            }
            if last_x == 0 {
                line_at!(0, true, true);
            } else {
                line_at!(0, true, false);
                let mut x = LANES;
                while x < last_x {
                    line_at!(x, false, false);
                    x += LANES;
                }
                line_at!(last_x, false, true);
            }
            (above, row, below) = (row, below, below.wrapping_add(pitch));
            (output, copy) = (output.wrapping_add(pitch), std::ptr::null_mut());
            (front, back) = (front.wrapping_add(pitch), back.wrapping_add(pitch));
        }
    }
}
