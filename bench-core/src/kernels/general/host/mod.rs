//! The general path on the host: cutting its launches into units for the threads.
//!
//! A *unit* is a share of one group of coupled fields of one chare. Where a whole group makes a good unit,
//! one launch unpacks, sweeps and packs it while it is in the cache. Else each step is a launch.

mod boxes;
mod compiled;
mod line;
mod messages;
mod one_pass;
mod real;
mod star;
mod sweep;
mod update;
mod verify;

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
pub(crate) use compiled::CompiledRule;
use device_buffer::{Device, HostKernel, Stream, Transfer};
use halo_pattern::{CellBox, volume};
use one_pass::OnePass;
pub(crate) use one_pass::is_one_pass;
use real::Real;
use star::Star;
pub(crate) use sweep::HostRule;
use verify::Reference;

use super::{GeneralSpec, Region};
use crate::kernels::host::parts::{self, PART_CELLS};
use crate::kernels::layout::{Block, Counts, DataflowBatch, InitialField, ReferenceBox, SlotRange};
use crate::kernels::{KernelSpec, Launcher, Part, Program, Storage, Task};
use crate::{Failure, Precision, Result};

/// A larger unit would keep a PE that runs it from polling for more than about a millisecond.
const MOST_UNIT_CELLS: u64 = 256 << 10;
/// A smaller group of fields is still in the second-level cache when it is packed, unless it was streamed.
const LEAST_STREAMED_BYTES: u64 = 256 << 10;

struct HostProgram<T> {
    general: GeneralSpec,
    rule: Arc<dyn HostRule>,
    reference: Arc<dyn HostKernel>,
    cache_bytes: u64,
    precision: PhantomData<T>,
}

pub(crate) fn build(spec: &KernelSpec, general: &GeneralSpec, device: &Device) -> Result<Arc<dyn Program>> {
    Ok(match general.precision {
        Precision::F32 => Arc::new(HostProgram::<f32>::new(spec, general, device)?),
        Precision::F64 => Arc::new(HostProgram::<f64>::new(spec, general, device)?),
    })
}

impl<T: Real> HostProgram<T> {
    fn new(spec: &KernelSpec, general: &GeneralSpec, device: &Device) -> Result<Self> {
        Ok(Self {
            general: general.clone(),
            rule: general.compiled.clone().unwrap_or_else(|| Arc::new(Star::new(&general.rule))),
            reference: Arc::new(Reference::<T>::new(general.clone(), spec.stencil.clone())),
            cache_bytes: device.info()?.cache_bytes as u64,
            precision: PhantomData,
        })
    }
}

impl<T: Real> Program for HostProgram<T> {
    fn bind(&self, spec: &KernelSpec, storage: &Arc<Storage>) -> Box<dyn Launcher> {
        let (general, threads) = (&self.general, u64::from(spec.threads.div_ceil(spec.pes_per_rank)));
        let (layout, groups) = (&general.layout, u64::from(general.groups()));
        let group_cells = volume(spec.grid.block()) * u64::from(general.rule.coupled_fields());
        let message_values =
            layout.reads.iter().map(|from| u64::from(layout.shapes[0].received[from.index()].values));
        let ghost_cells = message_values.sum::<u64>() * layout.exchanged.len() as u64 / groups;
        let overflows = |pe_bytes: u64| pe_bytes * u64::from(spec.pes_per_rank) > self.cache_bytes;
        let streaming =
            overflows(storage.field_bytes()) && layout.arrays_bytes(0) / groups >= LEAST_STREAMED_BYTES;
        // With no sweeps, a chare touches only its edges, its ghosts and the two copies of its messages.
        let ghost_bytes = ghost_cells * groups * u64::from(layout.value_bytes) * storage.blocks.len() as u64;
        let streams_messages =
            overflows(if general.exchange_only { 4 * ghost_bytes } else { storage.field_bytes() });
        // Every thread should get two units, unless they would be too small to pay for claiming them.
        let wanted = if threads == 1 {
            1
        } else {
            (2 * threads).div_ceil((groups * storage.blocks.len() as u64).max(1))
        };
        let cut = |cells: u64| match spec.is_simulated {
            true => Cut { shares: 2, units_per_part: 1 },
            false => {
                let shares =
                    wanted.min(cells.div_ceil(PART_CELLS)).max(cells.div_ceil(MOST_UNIT_CELLS)).max(1);
                Cut { shares, units_per_part: PART_CELLS.div_ceil(cells.div_ceil(shares).max(1)) }
            }
        };
        let mut by_cells = cut(group_cells);
        let one_pass = general.one_pass.then(|| {
            let wanted = if spec.is_simulated { 2 } else { wanted.min(group_cells.div_ceil(PART_CELLS)) };
            OnePass::new(general.rule.dimensions, spec.grid.block(), general.levels.most, wanted)
        });
        if let Some(shares) = one_pass.map(OnePass::tiles) {
            by_cells =
                Cut { shares, units_per_part: by_cells.units_per_part.div_ceil(general.levels.most.into()) };
        }
        Box::new(HostLauncher {
            chares: Arc::new(HostChares::<T> {
                general: general.clone(),
                rule: self.rule.clone(),
                storage: storage.clone(),
                start: spec.initial,
                streaming,
                streams_messages,

                one_pass,
                precision: PhantomData,
            }),
            by_cells,
            by_ghosts: cut(ghost_cells),
            unpacks: spec.moves_cells && storage.blocks.iter().any(|block| !block.remote().is_empty()),
            general: general.clone(),
            threads,
            args: RefCell::default(),
        })
    }

    unsafe fn reference(
        &self,
        stream: &Stream,
        start: InitialField,
        from: Option<u64>,
        to: ReferenceBox,
    ) -> Result<()> {
        parts::launch_reference(stream, &self.reference, start, from, to, self.general.layout.fields)
    }
}

/// How a launch is cut.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Cut {
    /// The units of each group of fields.
    shares: u64,
    units_per_part: u64,
}

/// The steps that a launch does to each unit, in this order.
const FILL: u32 = 1;
const GET: u32 = 2;
const UNPACK: u32 = 4;
const SWEEP: u32 = 8;
const PACK: u32 = 16;
const STAGE: u32 = 32;
const COMPARE: u32 = 64;

/// The kernel's arguments are this, and then slot ranges.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    steps: u32,
    /// An index of [`PARTS`], or one past them if the launch is no update.
    part: u32,
    /// The first level to sweep, and the one after the last.
    levels: [u32; 2],
    cut: Cut,
    reference: ReferenceBox,
}

const PARTS: [Part; 4] = [Part::Whole, Part::Interior, Part::Rim, Part::Cells];

struct HostLauncher {
    chares: Arc<dyn HostKernel>,
    general: GeneralSpec,
    by_cells: Cut,
    by_ghosts: Cut,
    /// Whether any message comes from another PE.
    unpacks: bool,
    threads: u64,
    args: RefCell<Vec<u64>>,
}

impl Launcher for HostLauncher {
    fn launch(&self, stream: &Stream, task: Task, ranges: &[SlotRange]) -> Result<u64> {
        let chares = ranges.iter().map(|range| u64::from(range.count)).sum::<u64>();
        let part = PARTS.iter().position(|&part| matches!(task, Task::Update(asked) if asked == part));
        let reference = if let Task::Compare(reference) = task { reference } else { ReferenceBox::default() };
        let launch = |steps: u32, levels: [u32; 2]| -> Result<u64> {
            if steps == 0 {
                return Ok(0);
            }
            let cut = if steps & (FILL | SWEEP | COMPARE) == 0 { self.by_ghosts } else { self.by_cells };
            let header = Header { steps, part: part.unwrap_or(PARTS.len()) as u32, levels, cut, reference };
            let units = chares * u64::from(self.general.groups()) * cut.shares;
            let mut args = self.args.borrow_mut();
            parts::write_args(&mut args, &header, ranges);
            stream.launch_host(&self.chares, &args, units.div_ceil(cut.units_per_part) as usize)?;
            Ok(1)
        };
        let steps = match task {
            Task::Fill => FILL,
            Task::Pack => PACK,
            Task::Stage => STAGE,
            Task::Get => GET,
            Task::Compare(_) => COMPARE,
            Task::Update(part) => {
                let exchanges = if self.unpacks { UNPACK | PACK } else { PACK };
                (if part == Part::Cells { 0 } else { exchanges })
                    | if self.general.exchange_only { 0 } else { SWEEP }
            }
        };
        let levels = self.general.levels.most;
        if steps & SWEEP == 0 || self.by_cells.shares == 1 {
            return launch(steps, [0, levels]);
        }
        let at_once = if self.general.one_pass { levels } else { 1 };
        let sweeps = (0..levels).step_by(at_once as usize).map(|level| (SWEEP, [level, level + at_once]));
        let all = [(steps & UNPACK, [0; 2])].into_iter().chain(sweeps).chain([(steps & PACK, [0; 2])]);
        all.map(|(steps, levels)| launch(steps, levels)).sum()
    }

    unsafe fn flow(&self, _: &Stream, _: DataflowBatch) -> Result<u64> {
        Err(Failure::internal("the general path has no dataflow kernel"))
    }

    fn tickets(&self, _: u32) -> u32 {
        0
    }

    unsafe fn flip(&self, stream: &Stream, address: u64) -> Result<u64> {
        // SAFETY: the caller's promise.
        unsafe { parts::flip(stream, address, self.general.precision) }
    }

    unsafe fn copy(&self, stream: &Stream, transfer: Transfer) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { parts::copy(stream, transfer, self.threads) }
    }
}

/// One PE's chares, as a kernel.
struct HostChares<T> {
    general: GeneralSpec,
    rule: Arc<dyn HostRule>,
    storage: Arc<Storage>,
    start: InitialField,
    /// Whether a round's last level is written past the cache.
    streaming: bool,
    /// The same for the messages that are packed, and for the ghosts that gets fill.
    streams_messages: bool,

    one_pass: Option<OnePass>,
    precision: PhantomData<T>,
}

#[derive(Clone, Copy)]
struct Unit<'a> {
    slot: u32,
    block: &'a Block,
    round: u32,
    group: u32,
    share: u64,
    shares: u64,
}

impl Unit<'_> {
    /// Its share of this many things.
    #[inline]
    fn share_of(&self, count: u32) -> Range<u32> {
        let bound = |share: u64| (u64::from(count) * share / self.shares) as u32;
        if self.shares == 1 { 0..count } else { bound(self.share)..bound(self.share + 1) }
    }

    /// Its share of a box: some planes, or in 2D some rows.
    fn band_of(&self, mut cells: CellBox) -> CellBox {
        let axis = if cells.size[2] > 1 { 2 } else { 1 };
        let band = self.share_of(cells.size[axis]);
        cells.origin[axis] += i64::from(band.start);
        cells.size[axis] = band.len() as u32;
        cells
    }
}

impl<T: Real> HostChares<T> {
    /// The fields of a unit's group.
    fn fields_of(&self, unit: &Unit) -> Range<u32> {
        let coupled = self.general.rule.coupled_fields();
        unit.group * coupled..(unit.group + 1) * coupled
    }

    /// One field's padded array, among those at `arrays`.
    #[inline]
    fn array(&self, block: &Block, arrays: u64, field: u32) -> *mut T {
        let stride = self.general.layout.shapes[block.shape as usize].array.stride;
        (arrays as *mut T).wrapping_add(field as usize * stride as usize)
    }

    fn work_on(&self, unit: &Unit, header: &Header, range: &SlotRange, counts: &mut Counts) {
        let (block, is_boundary) = (unit.block, !unit.block.remote().is_empty());
        let (steps, region) = match (PARTS.get(header.part as usize), is_boundary) {
            (Some(Part::Interior), true) => (header.steps & SWEEP, Region::Interior),
            (Some(Part::Rim), true) => (header.steps, Region::Rim),
            (Some(Part::Rim), false) => return,
            _ => (header.steps, Region::Whole),
        };
        if steps & FILL != 0 {
            self.fill(unit);
        }
        if steps & GET != 0 {
            self.unpack(unit, range.directions() & block.local(), counts);
        }
        if steps & UNPACK != 0 {
            self.unpack(unit, block.remote(), counts);
        }
        // The one-pass kernel writes the cells of the next messages itself.
        let one_pass = self.one_pass.zip(PARTS.get(header.part as usize));
        if steps & SWEEP != 0 {
            match one_pass {
                None => self.sweeps(unit, header.levels[0]..header.levels[1], region),
                Some(_) if region == Region::Interior => {}
                Some((kernel, &part)) => self.update_in_one_pass(kernel, unit, part != Part::Cells),
            }
        }
        if steps & PACK != 0 {
            self.pack(unit, one_pass.is_some());
        }
        if steps & STAGE != 0 {
            self.stage(unit);
        }
        if steps & COMPARE != 0 {
            self.compare(unit, &header.reference, counts);
        }
    }
}

impl<T: Real> HostKernel for HostChares<T> {
    fn run(&self, args: &[u64], part: usize) {
        let (header, ranges) = parts::read_args::<Header>(args);
        let (Cut { shares, units_per_part }, mut counts) = (header.cut, Counts::default());
        let units_per_chare = u64::from(self.general.groups()) * shares;
        parts::each_unit(ranges, units_per_chare, units_per_part, part, |range, slot, nth| {
            let (block, round) = (&self.storage.blocks[slot as usize], range.iteration);
            let unit = Unit { slot, block, round, group: (nth / shares) as u32, share: nth % shares, shares };
            let mut work = || self.work_on(&unit, header, range, &mut counts);
            if (header.part as usize) < PARTS.len() {
                self.storage.as_load_of(slot, round, work)
            } else {
                work()
            }
        });
        self.storage.add_counts(part, counts);
    }
}
