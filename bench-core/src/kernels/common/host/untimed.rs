//! The host's work outside the timed loop: the start, the final comparison, the fault and the bare copy.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use device_buffer::{HostKernel, Stream, Transfer};
use halo_pattern::{CellBox, volume};

use super::parts::{ChareKernel, ChareLauncher, Cut, PART_CELLS};
use super::real::Real;
use super::reference::Reference;
use super::results::Comparison;
use super::start::Start;
use crate::kernels::common::arrays::FieldArrays;
use crate::kernels::{Block, Counts, KernelSpec, ReferenceBox, SlotRange, Storage, UntimedKernels};
use crate::rule::Footprint;
use crate::{Precision, Result};

pub(crate) fn build(spec: &KernelSpec) -> Arc<dyn UntimedKernels> {
    match spec.arrays.precision {
        Precision::F32 => Arc::new(HostUntimed::<f32>::new(spec)),
        Precision::F64 => Arc::new(HostUntimed::<f64>::new(spec)),
    }
}

struct HostUntimed<T> {
    arrays: FieldArrays,
    start: Start,
    /// The cells of the largest block.
    block_cells: u64,
    threads: u64,
    reference: Arc<Reference<T>>,
}

impl<T: Real> HostUntimed<T> {
    fn new(spec: &KernelSpec) -> Self {
        Self {
            arrays: spec.arrays.clone(),
            start: Start::of(spec),
            block_cells: volume(spec.grid.block()),
            threads: spec.threads_per_pe(),
            reference: Arc::new(Reference::new(spec)),
        }
    }

    fn launch(
        &self,
        stream: &Stream,
        storage: &Arc<Storage>,
        header: Header,
        ranges: &[SlotRange],
    ) -> Result<()> {
        let shares = self.block_cells.div_ceil(PART_CELLS);
        let cut = Cut {
            units_per_chare: u64::from(self.arrays.fields) * shares,
            units_per_part: PART_CELLS.div_ceil(self.block_cells),
        };
        let (arrays, start, storage) = (self.arrays.clone(), self.start.clone(), storage.clone());
        let chares = Chares::<T> { arrays, start, storage, shares, precision: PhantomData };
        ChareLauncher::new(Arc::new(chares)).launch(stream, cut, header, ranges)
    }
}

impl<T: Real> UntimedKernels for HostUntimed<T> {
    fn fill(&self, stream: &Stream, storage: &Arc<Storage>) -> Result<()> {
        let header = Header { fills: 1, reference: ReferenceBox::default() };
        self.launch(stream, storage, header, &[SlotRange::all(storage.blocks.len(), 0)])
    }

    unsafe fn compare(
        &self,
        stream: &Stream,
        storage: &Arc<Storage>,
        ranges: &[SlotRange],
        reference: ReferenceBox,
    ) -> Result<()> {
        self.launch(stream, storage, Header { fills: 0, reference }, ranges)
    }

    unsafe fn reference(&self, stream: &Stream, from: Option<u64>, to: ReferenceBox) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.reference.clone().launch(stream, from, to) }
    }

    unsafe fn flip(&self, stream: &Stream, address: u64) -> Result<()> {
        Ok(stream.launch_host(&(Arc::new(Flip(self.arrays.precision)) as _), &[address], 1)?)
    }

    unsafe fn copy(&self, stream: &Stream, Transfer { from, to, len }: Transfer) -> Result<()> {
        let share = len.div_ceil(self.threads).next_multiple_of(64).max(64);
        let parts = len.div_ceil(share) as usize;
        Ok(stream.launch_host(&(Arc::new(Memcpy) as _), &[from, to, len, share], parts)?)
    }
}

/// One PE's chares, to fill or to compare. A unit is a share of the rows of one field.
struct Chares<T> {
    arrays: FieldArrays,
    start: Start,
    storage: Arc<Storage>,
    shares: u64,
    precision: PhantomData<T>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    /// 1 to fill, and 0 to compare.
    fills: u64,
    reference: ReferenceBox,
}

struct Unit<'a> {
    block: &'a Block,
    field: u32,
    share: u64,
}

impl<T: Real> ChareKernel for Chares<T> {
    type Header = Header;

    fn storage(&self) -> &Storage {
        &self.storage
    }

    fn work(&self, header: &Header, range: &SlotRange, slot: u32, unit: u64, counts: &mut Counts) {
        let block = &self.storage.blocks[slot as usize];
        let unit = Unit { block, field: (unit / self.shares) as u32, share: unit % self.shares };
        match header.fills {
            0 => self.compare(&unit, range.iteration, &header.reference, counts),
            _ => self.fill(&unit),
        }
    }
}

fn own_cells(block: &Block) -> CellBox {
    CellBox { origin: [0; 3], size: block.size }
}

fn row_count(cells: CellBox) -> u64 {
    u64::from(cells.size[1]) * u64::from(cells.size[2])
}

/// The first cell of one of a box's rows, which are numbered through all its planes.
fn row_start(CellBox { origin: [x, y, z], size }: CellBox, row: u64) -> [i64; 3] {
    let height = u64::from(size[1]);
    [x, y + (row % height) as i64, z + (row / height) as i64]
}

impl<T: Real> Chares<T> {
    /// A unit's share of a box's rows.
    fn rows_of(&self, unit: &Unit, cells: CellBox) -> Range<u64> {
        row_count(cells) * unit.share / self.shares..row_count(cells) * (unit.share + 1) / self.shares
    }

    /// The `nth` array in one of `Block.field`.
    fn array(&self, block: &Block, parity: usize, nth: u32) -> *mut T {
        let stride = self.arrays.shapes[block.shape as usize].stride;
        (block.field[parity] as *mut T).wrapping_add(nth as usize * stride as usize)
    }

    /// A cell's place in the grid.
    fn global(&self, block: &Block, cell: [i64; 3]) -> [u32; 3] {
        let grid = self.start.noise.grid;
        [0, 1, 2]
            .map(|axis| (i64::from(block.origin[axis]) + cell[axis]).rem_euclid(grid[axis].into()) as u32)
    }

    fn fill(&self, unit @ &Unit { block, field, .. }: &Unit) {
        let (steps, cells) = (self.arrays.shapes[block.shape as usize], own_cells(block));
        let rows = self.rows_of(unit, cells);
        // A unit takes all from its first cell to the next unit's, and the outer ones take the rest.
        let [first, end] = [rows.start, rows.end].map(|row| match row {
            0 => 0,
            _ if row == row_count(cells) => steps.stride as usize,
            _ => steps.index(row_start(cells, row)),
        });
        // SAFETY: these are the unit's own, and nothing else runs on them before the start.
        let values = |parity, nth| unsafe {
            std::slice::from_raw_parts_mut(self.array(block, parity, nth).add(first), end - first)
        };
        let (start, outside) = (values(0, field), self.start.outside(field));
        start.fill(outside);
        for cell in rows.map(|row| row_start(cells, row)) {
            let row = &mut start[steps.index(cell) - first..][..block.size[0] as usize];
            let [first_x, y, z] = self.global(block, cell);
            (first_x..).zip(row).for_each(|(x, value)| *value = self.start.value(field, [x, y, z]));
        }
        values(1, field).copy_from_slice(start);
        if self.arrays.has_scratch {
            (0..2).for_each(|parity| values(parity, self.arrays.fields + field).fill(outside));
        }
    }

    fn compare(&self, unit: &Unit, rounds: u32, reference: &ReferenceBox, counts: &mut Counts) {
        let (&Unit { block, field, .. }, grid) = (unit, self.start.noise.grid);
        let (steps, cells) = (self.arrays.shapes[block.shape as usize], own_cells(block));
        // SAFETY: the run is over, so nothing writes the fields, and the caller keeps the reference.
        let row_at = |array: *const T, index: usize| unsafe {
            std::slice::from_raw_parts(array.add(index), block.size[0] as usize)
        };
        let [last, before] =
            [rounds, !rounds].map(|rounds| self.array(block, self.arrays.with_state(rounds), field));
        let mut found = Comparison::default();
        for cell in self.rows_of(unit, cells).map(|row| row_start(cells, row)) {
            let (row, first) = (row_at(last, steps.index(cell)), self.global(block, cell));
            found.add_row(self.start.noise.index_in(field, first), row, row_at(before, steps.index(cell)));
            if reference.address != 0 {
                let index = u64::from(field) * volume(reference.size) + reference.index(first, grid);
                found.compare_row(row, row_at(reference.address as *const T, index as usize));
                counts.cells_compared += row.len() as u64;
            }
        }
        if let Some(footprint) = &self.arrays.exchange_only
            && reference.address != 0
        {
            found.bad += self.compare_ghosts(unit, footprint, rounds, counts);
        }
        self.storage.add_comparison(found);
    }

    /// Returns how many differ from what the last messages of a run with no updates must have brought.
    fn compare_ghosts(&self, unit: &Unit, footprint: &Footprint, rounds: u32, counts: &mut Counts) -> u64 {
        let &Unit { block, field, .. } = unit;
        let (steps, values) = (self.arrays.shapes[block.shape as usize], self.array(block, 0, field));
        let mut bad = 0;
        for from in block.receives().iter() {
            let ghosts = footprint.ghosts(field, from, block.size);
            for [first, y, z] in self.rows_of(unit, ghosts).map(|row| row_start(ghosts, row)) {
                for cell in (first..first + i64::from(ghosts.size[0])).map(|x| [x, y, z]) {
                    let start: T = self.start.value(field, self.global(block, cell));
                    // SAFETY: it is a ghost of the array, which nothing writes any more.
                    let ghost = unsafe { values.add(steps.index(cell)).read() };
                    bad += u64::from(ghost.bits() != start.bits_plus(rounds - 1).bits());
                    counts.cells_compared += 1;
                }
            }
        }
        bad
    }
}

struct Flip(Precision);

impl HostKernel for Flip {
    fn run(&self, args: &[u64], _: usize) {
        // SAFETY: `flip`'s caller vouches for the cell.
        unsafe {
            match self.0 {
                Precision::F32 => *(args[0] as *mut u32) ^= 1 << 22,
                Precision::F64 => *(args[0] as *mut u64) ^= 1 << 51,
            }
        }
    }
}

/// One `memcpy` for each thread. Smaller pieces would miss its streaming stores and flatter the ratio.
struct Memcpy;

impl HostKernel for Memcpy {
    fn run(&self, args: &[u64], part: usize) {
        let (from, to, offset) = (args[0], args[1], part as u64 * args[3]);
        // SAFETY: `copy`'s caller vouches for both ranges.
        unsafe {
            std::ptr::copy_nonoverlapping(
                (from + offset) as *const u8,
                (to + offset) as *mut u8,
                args[3].min(args[2] - offset) as usize,
            )
        };
    }
}
