//! What the host's fused and general kernels share: a launch's arguments, its *parts*, which threads claim
//! one at a time, and the launches that know nothing of fields.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use device_buffer::{HostKernel, Stream, Transfer};

use crate::kernels::layout::{InitialField, ReferenceBox, SlotRange};
use crate::{Precision, Result};

/// A part is long enough to pay for claiming it, and short enough for a PE that runs it to poll soon.
pub(crate) const PART_CELLS: u64 = 32 << 10;

/// The arguments of a launch on chares: a header of whole words, and then slot ranges.
#[inline]
pub(crate) fn write_args(args: &mut Vec<u64>, header: &impl Pod, ranges: &[SlotRange]) {
    args.clear();
    args.extend_from_slice(bytemuck::cast_slice(std::slice::from_ref(header)));
    args.extend(ranges.iter().flat_map(|&range| bytemuck::cast::<_, [u64; 2]>(range)));
}

#[inline]
pub(crate) fn read_args<Header: Pod>(args: &[u64]) -> (&Header, &[SlotRange]) {
    let (header, ranges) = args.split_at(size_of::<Header>() / 8);
    (bytemuck::from_bytes(bytemuck::cast_slice(header)), bytemuck::cast_slice(ranges))
}

/// Calls `visit` for each unit of work in a part, with its range, its slot, and its number in that chare.
#[inline(always)]
pub(crate) fn each_unit(
    ranges: &[SlotRange],
    units_per_chare: u64,
    units_per_part: u64,
    part: usize,
    mut visit: impl FnMut(&SlotRange, u32, u64),
) {
    let (mut skip, mut left) = (part as u64 * units_per_part, units_per_part);
    for range in ranges {
        let units = u64::from(range.count) * units_per_chare;
        for unit in skip..units.min(skip + left) {
            visit(range, range.first + (unit / units_per_chare) as u32, unit % units_per_chare);
            left -= 1;
        }
        skip = skip.saturating_sub(units);
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ReferenceArgs {
    pub start: InitialField,
    pub to: ReferenceBox,
    /// 0 for the start.
    pub from: u64,
    rows_per_part: u64,
}

impl ReferenceArgs {
    pub fn of(args: &[u64]) -> &Self {
        bytemuck::from_bytes(bytemuck::cast_slice(args))
    }

    /// A part's rows of the box: each one's index, and its y and z.
    pub fn rows_of(&self, part: usize) -> impl Iterator<Item = (usize, [usize; 2])> + use<> {
        let ([_, height, depth], count) =
            (self.to.size.map(|side| side as usize), self.rows_per_part as usize);
        (part * count..((part + 1) * count).min(height * depth))
            .map(move |index| (index, [index % height, index / height]))
    }
}

pub(crate) fn launch_reference(
    stream: &Stream,
    kernel: &Arc<dyn HostKernel>,
    start: InitialField,
    from: Option<u64>,
    to: ReferenceBox,
    fields: u32,
) -> Result<()> {
    let rows_per_part = (4 * PART_CELLS).div_ceil(u64::from(to.size[0]) * u64::from(fields));
    let args = ReferenceArgs { start, to, from: from.unwrap_or(0), rows_per_part };
    let parts = (u64::from(to.size[1]) * u64::from(to.size[2])).div_ceil(rows_per_part);
    Ok(stream.launch_host(kernel, bytemuck::cast_slice(&[args]), parts as usize)?)
}

/// See `Launcher::flip`.
pub(crate) unsafe fn flip(stream: &Stream, address: u64, precision: Precision) -> Result<u64> {
    stream.launch_host(&(Arc::new(Flip(precision)) as _), &[address], 1)?;
    Ok(1)
}

/// See `Launcher::copy`.
pub(crate) unsafe fn copy(stream: &Stream, Transfer { from, to, len }: Transfer, threads: u64) -> Result<()> {
    let share = len.div_ceil(threads).next_multiple_of(64).max(64);
    Ok(stream.launch_host(&(Arc::new(Memcpy) as _), &[from, to, len, share], len.div_ceil(share) as usize)?)
}

/// The mantissa's highest bit, so that rounding does not hide the fault from the field check.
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
