//! Applying a rule to a box of cells on the host. The instruction set is chosen at run time.
//!
//! A box is cut into *tiles* of [`ROWS`] rows by one cache line. That is eight AVX vectors, whose sums are
//! independent, so that a long chain of additions does not wait for each result.

use super::real::Real;
use crate::rule::{Operand, Rule};
use crate::{Cells, Precision, Stencil};

pub(super) const ROWS: usize = 4;
/// In 3D a sweep goes through all planes of a band of rows, which is so narrow that the planes that a
/// rule reads take about this much of the second-level cache.
const BAND_BYTES: usize = 384 << 10;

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
    /// Whether to write aligned cache lines past the cache, which saves reading them first.
    pub streaming: bool,
}

/// A rule's loops for the host, with its type erased.
pub(crate) trait HostRule: Send + Sync {
    /// Writes the box's cells and no others. The input must be readable within the reach of the box, and
    /// for a cache line after that.
    unsafe fn sweep(&self, precision: Precision, cells: &SweepBox);
}

/// How a rule computes a tile of `LANES` values in each row.
pub(super) trait TileRule<T: Real> {
    const FIELDS: usize = 1;

    /// `rows` are the offsets of the tile's rows from `input`. Those past the box repeat its last one.
    /// `store` takes a field, a row and its new values.
    unsafe fn tile<const LANES: usize>(
        &self,
        cells: &SweepBox,
        input: *const T,
        rows: [usize; ROWS],
        store: impl Fn(usize, usize, [T; LANES]),
    );
}

/// See [`HostRule::sweep`].
pub(super) unsafe fn sweep_in_either(
    rule: &(impl TileRule<f32> + TileRule<f64>),
    precision: Precision,
    cells: &SweepBox,
) {
    // SAFETY: the caller's promise.
    unsafe {
        match precision {
            Precision::F32 => sweep::<f32, 16>(rule, cells),
            Precision::F64 => sweep::<f64, 8>(rule, cells),
        }
    }
}

unsafe fn sweep<T: Real, const LANES: usize>(rule: &impl TileRule<T>, cells: &SweepBox) {
    // SAFETY: the caller's promise, and the processor has what each version needs.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            return sweep_with_avx2::<T, LANES>(rule, cells);
        }
        each_tile(rule, cells, |to, line: [T; LANES]| to.cast::<[T; LANES]>().write(line));
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn sweep_with_avx2<T: Real, const LANES: usize>(rule: &impl TileRule<T>, cells: &SweepBox) {
    use std::arch::x86_64::{_mm_sfence, _mm256_loadu_pd, _mm256_stream_pd};
    // SAFETY: the caller's promise. The fence orders the streaming stores before the sweep counts as done.
    unsafe {
        each_tile(rule, cells, |to, line: [T; LANES]| {
            let (to, from) = (to.cast::<f64>(), line.as_ptr().cast::<f64>());
            _mm256_stream_pd(to, _mm256_loadu_pd(from));
            _mm256_stream_pd(to.add(4), _mm256_loadu_pd(from.add(4)));
        });
        if cells.streaming {
            _mm_sfence();
        }
    }
}

/// Asks for a cache line, which need not exist.
#[inline(always)]
pub(super) fn prefetch<T>(_line: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_line.cast())
    };
}

#[inline(always)]
unsafe fn each_tile<T: Real, const LANES: usize, R: TileRule<T>>(
    rule: &R,
    cells: &SweepBox,
    stream: impl Fn(*mut T, [T; LANES]),
) {
    // A copy, which the compiler knows that no store changes.
    let cells = &{ *cells };
    let &SweepBox {
        size: [width, height, depth],
        input_steps: [pitch, plane, stride],
        output_steps,
        reach,
        ..
    } = cells;
    let (input, output) = (cells.input.cast::<T>(), cells.output.cast::<T>());
    let streaming =
        cells.streaming && output.addr() % 64 == 0 && output_steps.iter().all(|step| step % LANES == 0);
    let planes_read = (reach[2][0] + reach[2][1] + 1) as usize;
    let band = match planes_read {
        1 => height,
        _ => height.div_ceil(
            (planes_read * height * pitch * R::FIELDS * size_of::<T>()).div_ceil(BAND_BYTES).max(1),
        ),
    };
    let band = band.max(1).next_multiple_of(2 * ROWS);
    // From a tile to the cells that it is the first to read.
    let lead = reach[2][1] as usize * plane + reach[1][1] as usize * pitch;
    for top in (0..height).step_by(band) {
        let bottom = height.min(top + band);
        for z in 0..depth {
            for y in (top..bottom).step_by(ROWS) {
                let last = bottom - y - 1;
                let rows = [0, last.min(1), last.min(2), last.min(3)];
                let (from, to) = (z * plane + y * pitch, z * output_steps[1] + y * output_steps[0]);
                let [next_from, next_to] = match y + ROWS < bottom {
                    true => [from + ROWS * pitch, to + ROWS * output_steps[0]],
                    false => {
                        [(z + 1) * plane + top * pitch, (z + 1) * output_steps[1] + top * output_steps[0]]
                    }
                };
                // The processor's own prefetcher starts too late on rows this short.
                let prefetch_input = |x: usize| {
                    for field in 0..R::FIELDS {
                        for row in 0..ROWS {
                            prefetch(input.wrapping_add(field * stride + next_from + lead + row * pitch + x));
                        }
                    }
                };
                let mut x = 0;
                while x < width {
                    prefetch_input(x);
                    let offsets = [0, rows[1] * pitch, rows[2] * pitch, rows[3] * pitch];
                    // SAFETY: the tile begins in the box, and only its values in the box are stored.
                    unsafe {
                        rule.tile(
                            cells,
                            input.add(from + x),
                            offsets,
                            #[inline(always)]
                            |field, row, line: [T; LANES]| {
                                let at = field * output_steps[2] + rows[row] * output_steps[0] + x;
                                if width - x < LANES {
                                    store_some(output.add(to + at), line, width - x);
                                } else if streaming {
                                    stream(output.add(to + at), line);
                                } else {
                                    prefetch(output.wrapping_add(next_to + at));
                                    output.add(to + at).cast::<[T; LANES]>().write(line);
                                }
                            },
                        )
                    };
                    x += LANES;
                }
                prefetch_input(x);
            }
        }
    }
}

/// The first `count` values of a line, in moves of fixed sizes: a call of `memcpy` would spill every vector.
#[inline(always)]
unsafe fn store_some<T: Real, const LANES: usize>(to: *mut T, line: [T; LANES], count: usize) {
    let mut done = 0;
    for size in [8, 4, 2, 1] {
        if size < LANES && count & size != 0 {
            // SAFETY: the sizes add up to `count`, which is less than the line's.
            unsafe { to.add(done).copy_from_nonoverlapping(line.as_ptr().add(done), size) };
            done += size;
        }
    }
}

/// A [`Rule`], called for each cell of a line in a loop that the compiler vectorises.
pub(crate) struct CompiledRule<R, const FIELDS: usize>(pub R);

impl<const FIELDS: usize, R: Rule<FIELDS>> HostRule for CompiledRule<R, FIELDS> {
    unsafe fn sweep(&self, precision: Precision, cells: &SweepBox) {
        // SAFETY: the caller's promise.
        unsafe { sweep_in_either(self, precision, cells) }
    }
}

impl<T: Real, const FIELDS: usize, R: Rule<FIELDS>> TileRule<T> for CompiledRule<R, FIELDS> {
    const FIELDS: usize = FIELDS;

    #[inline(always)]
    unsafe fn tile<const LANES: usize>(
        &self,
        &SweepBox { input_steps: [pitch, plane, stride], reach, .. }: &SweepBox,
        input: *const T,
        rows: [usize; ROWS],
        store: impl Fn(usize, usize, [T; LANES]),
    ) {
        for (row, offset) in rows.into_iter().enumerate() {
            let mut lines = [[T::ONE; LANES]; FIELDS];
            for lane in 0..LANES {
                let next = self.0.update(
                    #[inline(always)]
                    |field: usize, [dx, dy, dz]: [i32; 3]| {
                        // The arguments are constants, so the compiler moves this test out of the loops.
                        let is_within =
                            |step: i32, sides: [u32; 2]| step.unsigned_abs() <= sides[usize::from(step > 0)];
                        if !(field < FIELDS
                            && is_within(dx, reach[0])
                            && is_within(dy, reach[1])
                            && is_within(dz, reach[2]))
                        {
                            strayed();
                        }
                        let step = dz as isize * plane as isize + dy as isize * pitch as isize + dx as isize;
                        // SAFETY: it is within the reach of the tile.
                        Operand(unsafe { input.add(field * stride + offset + lane).offset(step).read() })
                    },
                );
                for (line, next) in lines.iter_mut().zip(next) {
                    line[lane] = next.0;
                }
            }
            for (field, line) in lines.into_iter().enumerate() {
                store(field, row, line);
            }
        }
    }
}

#[cold]
fn strayed() -> ! {
    panic!("the rule read a cell that it did not read when it was first called; every call must do the same")
}

/// A user's [`Stencil`] takes only `f64`; see `TracedRule::of_stencil`.
impl<S: Stencil> HostRule for S {
    unsafe fn sweep(&self, precision: Precision, cells: &SweepBox) {
        assert_eq!(precision, Precision::F64);
        // SAFETY: the caller's promise.
        unsafe { sweep::<f64, 8>(&OnStencil(self), cells) }
    }
}

struct OnStencil<'a, S>(&'a S);

impl<S: Stencil> TileRule<f64> for OnStencil<'_, S> {
    #[inline(always)]
    unsafe fn tile<const LANES: usize>(
        &self,
        &SweepBox { input_steps: [pitch, plane, _], reach, .. }: &SweepBox,
        input: *const f64,
        rows: [usize; ROWS],
        store: impl Fn(usize, usize, [f64; LANES]),
    ) {
        for (row, offset) in rows.into_iter().enumerate() {
            let mut line = [0.0; LANES];
            for (lane, next) in line.iter_mut().enumerate() {
                // SAFETY: each is within the reach of the tile.
                *next = unsafe {
                    let cell = input.add(offset + lane);
                    let before = |axis: usize, step: usize| *cell.sub(reach[axis][0] as usize * step);
                    let after = |axis: usize, step: usize| *cell.add(reach[axis][1] as usize * step);
                    let (front, back) =
                        if S::DIMENSIONS == 3 { (before(2, plane), after(2, plane)) } else { (0.0, 0.0) };
                    let (left, right, up, down) =
                        (before(0, 1), after(0, 1), before(1, pitch), after(1, pitch));
                    self.0.update(Cells { centre: *cell, left, right, up, down, front, back })
                };
            }
            store(0, row, line);
        }
    }
}
