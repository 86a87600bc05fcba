//! A launch on chares, cut for the host's threads.
//!
//! A kernel cuts each chare into *units*, such as tiles. A *part* is some consecutive units, and threads claim
//! parts one at a time.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use device_buffer::{HostKernel, Stream};

use super::simd::fence;
use crate::Result;
use crate::kernels::{Counts, SlotRange, Storage, Task, UpdatePart};

/// A part is long enough to pay for claiming it, and short enough for a PE that runs it to poll soon.
pub(crate) const PART_CELLS: u64 = 32 << 10;

/// Host code that works on one PE's chares, a unit at a time.
pub(crate) trait ChareKernel: Send + Sync + 'static {
    /// What a launch tells it, in whole words.
    type Header: Pod;

    fn storage(&self) -> &Storage;
    /// Does unit number `unit` of the chare in `slot`, which is one of `range`. What it streams past the cache
    /// needs a fence only if it reads that back, since the part ends with one.
    fn work(&self, header: &Self::Header, range: &SlotRange, slot: u32, unit: u64, counts: &mut Counts);
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Cut {
    pub units_per_chare: u64,
    pub units_per_part: u64,
}

pub(crate) struct ChareLauncher<K> {
    kernel: Arc<dyn HostKernel>,
    /// The cut, the header and the slot ranges. It is kept so that a launch allocates nothing.
    args: RefCell<Vec<u64>>,
    of: PhantomData<K>,
}

impl<K: ChareKernel> ChareLauncher<K> {
    pub fn new(kernel: Arc<K>) -> Self {
        Self { kernel: Arc::new(ByUnit(kernel)), args: RefCell::default(), of: PhantomData }
    }

    #[inline]
    pub fn launch(&self, stream: &Stream, cut: Cut, header: K::Header, ranges: &[SlotRange]) -> Result<()> {
        let mut args = self.args.borrow_mut();
        args.clear();
        args.extend([cut.units_per_chare, cut.units_per_part]);
        args.extend_from_slice(bytemuck::cast_slice(&[header]));
        args.extend(ranges.iter().flat_map(|&range| bytemuck::cast::<_, [u64; 2]>(range)));
        let units = ranges.iter().map(|range| u64::from(range.count)).sum::<u64>() * cut.units_per_chare;
        Ok(stream.launch_host(&self.kernel, &args, units.div_ceil(cut.units_per_part) as usize)?)
    }
}

struct ByUnit<K>(Arc<K>);

impl<K: ChareKernel> HostKernel for ByUnit<K> {
    fn run(&self, args: &[u64], part: usize) {
        let (&Cut { units_per_chare, units_per_part }, args) = split_args(args);
        let (header, ranges) = split_args::<K::Header>(args);
        let (kernel, mut counts) = (&*self.0, Counts::default());
        let (mut skip, mut left) = (part as u64 * units_per_part, units_per_part);
        for range in bytemuck::cast_slice::<_, SlotRange>(ranges) {
            let units = u64::from(range.count) * units_per_chare;
            if skip < units {
                let (mut slot, mut unit) =
                    (range.first + (skip / units_per_chare) as u32, skip % units_per_chare);
                for _ in 0..left.min(units - skip) {
                    kernel.work(header, range, slot, unit, &mut counts);
                    (slot, unit) = if unit + 1 == units_per_chare { (slot + 1, 0) } else { (slot, unit + 1) };
                }
                left = left.saturating_sub(units - skip);
            }
            skip = skip.saturating_sub(units);
        }
        fence();
        kernel.storage().add_counts(part, counts);
    }
}

/// The value that a launch's arguments begin with, and the words after it.
#[inline]
pub(crate) fn split_args<T: Pod>(args: &[u64]) -> (&T, &[u64]) {
    let (first, rest) = args.split_at(size_of::<T>() / 8);
    (bytemuck::from_bytes(bytemuck::cast_slice(first)), rest)
}

/// A [`Task`] as a word of a launch's arguments.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct TaskWord(u64);

impl TaskWord {
    const TASKS: [Task; 7] = [
        Task::Get,
        Task::Update(UpdatePart::Whole),
        Task::Update(UpdatePart::Interior),
        Task::Update(UpdatePart::Rim),
        Task::Update(UpdatePart::Cells),
        Task::Pack,
        Task::Stage,
    ];

    #[inline]
    pub fn of(task: Task) -> Self {
        Self(Self::TASKS.iter().take_while(|&&other| other != task).count() as u64)
    }

    #[inline]
    pub fn task(self) -> Task {
        Self::TASKS[self.0 as usize]
    }
}
