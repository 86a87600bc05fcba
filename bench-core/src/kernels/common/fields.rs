//! The memory of the chares' cells. Each chare has two fields, which its updates read and write in turn.

use std::collections::HashMap;

use device_buffer::{Buffer, Pool};
use halo_pattern::{BlockId, Table};
use parking_lot::Mutex;

use super::workspace::Workspace;
use crate::kernels::KernelSpec;
use crate::{Failure, Result};

/// Between fields, and at both ends: host kernels read a little past a row. Three cache lines also
/// keep a chare's two fields out of each other's cache sets.
const HOST_GAP: usize = 192;
const GPU_GAP: usize = 256;
/// Where chares move, a PE has spare fields for one more chare in this many, and for at least one.
/// Allocating them during a migration would cost more than the move.
const CHARES_PER_SPARE: usize = 4;

/// From one of a chare's fields to whatever follows it.
fn stride(spec: &KernelSpec, chare: BlockId) -> usize {
    let bytes = spec.field_bytes(spec.grid.extent(chare).1) as usize;
    if spec.on_gpu { bytes.next_multiple_of(GPU_GAP) } else { bytes + HOST_GAP }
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
        let memory = workspace.stream.device().allocate(2 * (GPU_GAP + one_each))?;
        let mut next = memory.address() + GPU_GAP as u64;
        // A GPU gets all first fields and then all second ones; the host, each chare's side by side.
        let place = |&id: &BlockId| {
            let (first, own) = (next, stride(spec, id) as u64);
            next += if spec.on_gpu { own } else { 2 * own };
            [first, first + if spec.on_gpu { one_each as u64 } else { own }]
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
        let mut dealt: Vec<_> = fields.free.drain(..2 * chares.len()).map(Some).collect();
        for (slot, &id) in chares.iter().enumerate() {
            let places = if spec.on_gpu { [slot, chares.len() + slot] } else { [2 * slot, 2 * slot + 1] };
            let [first, second] = places.map(|place| dealt[place].take().ok_or_else(not_here));
            fields.by_chare.insert(id, [first?, second?]);
        }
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
        let mut memory = workspace.prefilled(pool.allocate(2 * GPU_GAP + lacking * stride)?)?;
        if self.count == 0 {
            self.span = span_of(&memory);
        }
        memory.split_to(GPU_GAP)?;
        (0..lacking).try_for_each(|_| memory.split_to(stride).map(|field| self.free.push(field)))?;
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
