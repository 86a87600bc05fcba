//! The memory of the chares' cells. Each chare has two fields, which its updates read and write in turn.

use std::collections::HashMap;

use device_buffer::{Buffer, Pool};
use halo_pattern::{BlockId, Table};
use parking_lot::Mutex;

use super::arrays::ArraySteps;
use super::host::simd::LINE_BYTES;
use super::workspace::Workspace;
use crate::kernels::KernelSpec;
use crate::{Failure, Result};

/// Between fields on a GPU, and at both ends on either device: host kernels read a little past a row.
const GAP: usize = 256;
/// A processor first tells a load from an earlier store by the address modulo this.
const ALIAS_BYTES: usize = 4096;
/// Where chares move, a PE has spare fields for one more chare in this many, and for at least one.
/// Allocating them during a migration would cost more than the move.
const CHARES_PER_SPARE: usize = 4;

/// From one of a chare's fields to whatever follows it.
fn stride(spec: &KernelSpec, chare: BlockId) -> usize {
    let bytes = spec.field_bytes(spec.grid.extent(chare).1) as usize;
    if spec.on_gpu { bytes.next_multiple_of(GAP) } else { bytes }
}

/// From a PE's first fields, which take `bytes`, to its second ones. So a launch reads one stream and writes another.
///
/// On the host, a load waits if a store that has just gone out looks as if it had the same address. So the output lies
/// as far as it can from every row that an update reads. With 32² blocks that saves a third of the time.
fn to_second_fields(spec: &KernelSpec, bytes: usize) -> usize {
    if spec.on_gpu {
        return bytes;
    }
    let (ArraySteps { pitch, plane, .. }, value_bytes) =
        (spec.arrays.shapes[0], spec.arrays.precision.bytes());
    let steps = [0, pitch, if spec.grid.block()[2] > 1 { plane } else { 0 }];
    let steps = steps.map(|step| (step * u64::from(value_bytes)) as usize % ALIAS_BYTES);
    // The two fields swap roles, so being behind a row is no better than being ahead of it.
    let clearance = |skew: &usize| {
        let distances = steps.iter().flat_map(|step| [skew + step, skew + ALIAS_BYTES - step]);
        distances.map(|distance| (distance % ALIAS_BYTES).min(ALIAS_BYTES - distance % ALIAS_BYTES)).min()
    };
    bytes.next_multiple_of(ALIAS_BYTES)
        + (0..ALIAS_BYTES).step_by(LINE_BYTES).max_by_key(clearance).unwrap_or(0)
}

pub(super) struct Fields {
    /// The start and the end of memory that holds fields and nothing else. It has room for all that the PE began with.
    pub span: [u64; 2],
    memory: Memory,
}

enum Memory {
    Fixed(Buffer),
    /// Gone once a migration has taken them.
    Movable(Mutex<Option<MovableFields>>),
}

impl Fields {
    /// The bytes for one chare, with its share of the spare ones.
    pub fn bytes_per_chare(spec: &KernelSpec, chare: BlockId) -> u64 {
        let fair_share = spec.chares_per_pe();
        match spec.migrates() {
            true => 2 * (stride(spec, BlockId(0)) * (fair_share + spare(spec)) / fair_share) as u64,
            false => 2 * stride(spec, chare) as u64,
        }
    }

    /// Also returns each slot's two addresses. `kept` holds the fields of chares that have begun their work.
    pub fn new(
        spec: &KernelSpec,
        table: &Table,
        pool: &Pool,
        workspace: &Workspace,
        kept: Option<MovableFields>,
    ) -> Result<(Self, Vec<[u64; 2]>)> {
        if spec.migrates() {
            let movable = kept.map_or_else(|| MovableFields::new(spec, table, pool, workspace), Ok)?;
            let addresses =
                table.blocks().iter().map(|&id| Ok(movable.of(id)?.each_ref().map(Buffer::address)));
            let addresses = addresses.collect::<Result<_>>()?;
            return Ok((
                Self { span: movable.span, memory: Memory::Movable(Mutex::new(Some(movable))) },
                addresses,
            ));
        }
        let one_each = table.blocks().iter().map(|&id| stride(spec, id)).sum::<usize>();
        let to_second = to_second_fields(spec, one_each);
        let memory = workspace.stream.device().allocate(2 * (GAP + to_second))?;
        let mut next = memory.address() + GAP as u64;
        let place = |&id: &BlockId| {
            let first = next;
            next += stride(spec, id) as u64;
            [first, first + to_second as u64]
        };
        let addresses = table.blocks().iter().map(place).collect();
        Ok((Self { span: span_of(&memory), memory: Memory::Fixed(memory) }, addresses))
    }

    /// Copies out the bytes at `address`, which is in one of this chare's fields.
    pub fn read(&self, chare: BlockId, parity: usize, address: u64, bytes: &mut [u8]) -> Result<()> {
        let mut read = |memory: &Buffer| Ok(memory.read((address - memory.address()) as usize, bytes)?);
        match &self.memory {
            Memory::Fixed(memory) => read(memory),
            Memory::Movable(movable) => {
                read(&movable.lock().as_ref().ok_or_else(not_here)?.of(chare)?[parity])
            }
        }
    }

    /// No kernel may use them through this storage any more.
    pub fn take_movable(&self) -> Result<MovableFields> {
        match &self.memory {
            Memory::Fixed(_) => None,
            Memory::Movable(movable) => movable.lock().take(),
        }
        .ok_or_else(not_here)
    }
}

fn span_of(memory: &Buffer) -> [u64; 2] {
    [memory.address(), memory.address() + memory.len() as u64]
}

fn spare(spec: &KernelSpec) -> usize {
    spec.chares_per_pe().div_ceil(CHARES_PER_SPARE)
}

fn not_here() -> Failure {
    Failure::internal("a chare's cells are not on the PE that owns it")
}

/// Fields that other ranks can read, each a buffer of its own and as large as a whole block needs.
///
/// A chare that leaves gives its fields to those that arrive. So a PE needs memory only for the most chares that it
/// ever holds, and a few spare fields: with those, some get can always start, even if every chare is moving.
pub(crate) struct MovableFields {
    by_chare: HashMap<BlockId, [Buffer; 2]>,
    pub free: Vec<Buffer>,
    span: [u64; 2],
    /// In use, free or travelling.
    count: usize,
}

impl MovableFields {
    fn new(spec: &KernelSpec, table: &Table, pool: &Pool, workspace: &Workspace) -> Result<Self> {
        let (chares, mut fields) =
            (table.blocks(), Self { by_chare: HashMap::new(), free: Vec::new(), span: [0; 2], count: 0 });
        fields.make_room(spec, chares.len() + spare(spec) - 1, pool, workspace)?;
        // They are dealt in the order that fixed fields have.
        let mut dealt: Vec<_> = fields.free.drain(..).map(Some).collect();
        for (slot, &id) in chares.iter().enumerate() {
            let places = [slot, dealt.len() / 2 + slot];
            let [first, second] = places.map(|place| dealt[place].take().ok_or_else(not_here));
            fields.by_chare.insert(id, [first?, second?]);
        }
        fields.free.extend(dealt.into_iter().flatten());
        Ok(fields)
    }

    /// Allocates what this many chares and one more lack. The new fields are filled on the workspace's stream.
    pub fn make_room(
        &mut self,
        spec: &KernelSpec,
        chares: usize,
        pool: &Pool,
        workspace: &Workspace,
    ) -> Result<()> {
        let (lacking, stride) = ((2 * (chares + 1)).saturating_sub(self.count), stride(spec, BlockId(0)));
        if lacking == 0 {
            return Ok(());
        }
        let (each, to_second) = (lacking / 2, to_second_fields(spec, lacking / 2 * stride));
        let mut memory = workspace.prefilled(pool.allocate(2 * (GAP + to_second))?)?;
        if self.count == 0 {
            self.span = span_of(&memory);
        }
        for gap in [GAP, to_second - each * stride] {
            memory.split_to(gap)?;
            (0..each).try_for_each(|_| memory.split_to(stride).map(|field| self.free.push(field)))?;
        }
        self.count += lacking;
        Ok(())
    }

    fn of(&self, chare: BlockId) -> Result<&[Buffer; 2]> {
        self.by_chare.get(&chare).ok_or_else(not_here)
    }

    pub fn remove(&mut self, chare: BlockId) -> Result<[Buffer; 2]> {
        self.by_chare.remove(&chare).ok_or_else(not_here)
    }

    pub fn insert(&mut self, chare: BlockId, fields: [Buffer; 2]) {
        self.by_chare.insert(chare, fields);
    }
}
