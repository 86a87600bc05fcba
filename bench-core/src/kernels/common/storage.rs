//! One PE's device memory.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Acquire, Ordering::Relaxed};
use std::time::Instant;

use bytemuck::Zeroable;
use device_buffer::{Buffer, Device, Pool};
use halo_pattern::{BlockId, Direction, Directions, Owners, Pattern, Table};

use super::fields::{Fields, MovableFields};
use super::halos::{HaloBytes, Halos, MessageAddresses, Slabs};
use super::tables::{
    Block, CheckResults, FINDINGS_KEPT, Finding, Findings, LOAD_TALLIES, MAX_FACES, NO_SLOT,
};
use super::workspace::{Purpose, Workspace};
use crate::Result;
use crate::kernels::KernelSpec;

pub(crate) struct Storage {
    pub blocks: Vec<Block>,
    /// `stride` for each slot. It is empty unless [`KernelSpec::lists_addresses`]; a block then has them.
    addresses: Vec<MessageAddresses>,
    stride: usize,
    /// Where a block has them, each face's offset from the block's address; see `MessageSizes::face_offsets`.
    face_offsets: [u32; MAX_FACES],
    fields: Fields,
    /// A GPU's copies of `blocks` and `addresses`.
    pub device_blocks: Buffer,
    pub device_addresses: Buffer,
    /// The checks' results; then for each slot and direction, one more than the last iteration that failed its check.
    pub results: Buffer,
    pub findings: Buffer,
    /// For each slot, [`LOAD_TALLIES`] sums of the time of its updates, if [`KernelSpec::load_stride`] is not 0.
    pub loads: Buffer,
    /// For the general kernels on a GPU: a word for each field of each message that a chare sends, and that it receives.
    pub message_tallies: Buffer,
    load_stride: u32,
    _halos: Halos,
    /// Keeps the arenas for as long as a kernel might run.
    _pool: Pool,
}

impl Storage {
    /// The bytes of a chare's messages. `remote` is the directions whose neighbour is on another PE.
    pub fn halo_bytes(spec: &KernelSpec, pattern: &Pattern, chare: BlockId, remote: Directions) -> HaloBytes {
        let directions = [pattern.receives(chare), pattern.sends(chare), remote];
        HaloBytes::of(&spec.messages, pattern.shape_of(chare).index(), directions)
    }

    /// The device bytes that a chare takes.
    pub fn bytes_per_chare(spec: &KernelSpec, chare: BlockId, halo: HaloBytes) -> u64 {
        let messages = spec.send_sets as u64 * (halo.send + halo.outgoing)
            + halo.ghosts
            + spec.ghost_slabs() as u64 * halo.incoming;
        let for_direction =
            size_of::<u32>() + usize::from(spec.lists_addresses) * size_of::<MessageAddresses>();
        let tables = size_of::<Block>() + spec.messages.stride() * for_direction;
        // Where chares move, tables have room to spare, and new slabs are built before the old are freed.
        (messages + tables as u64) * (1 + u64::from(spec.migrates())) + Fields::bytes_per_chare(spec, chare)
    }

    /// The most that any chare takes, wherever its neighbours are.
    pub fn most_bytes_per_chare(spec: &KernelSpec) -> u64 {
        let directions = spec.messages.directions;
        Self::bytes_per_chare(spec, BlockId(0), HaloBytes::of(&spec.messages, 0, [directions; 3]))
    }

    /// Also returns the memory of the messages to and from other PEs. After a migration, `kept` has the chares' cells,
    /// and the workspace's memory is taken from the storage before this one.
    pub fn new(
        spec: &KernelSpec,
        table: &Table,
        owners: &impl Owners,
        pool: &Pool,
        workspace: &mut Workspace,
        kept: Option<MovableFields>,
    ) -> Result<(Self, Slabs)> {
        let (count, stride) = (table.blocks().len(), spec.messages.stride());
        let (fields, field_addresses) = Fields::new(spec, table, pool, workspace, kept)?;
        let mut halos = Halos::new(spec, table, workspace)?;
        let mut addresses = Vec::with_capacity(if spec.lists_addresses { count * stride } else { stride });

        let describe = |(slot, field)| {
            let first = addresses.len();
            halos.place(spec, table, slot, &mut addresses);
            let block = describe_block(table, slot, field, &addresses[first..]);
            addresses.truncate(if spec.lists_addresses { usize::MAX } else { 0 });
            block
        };
        let blocks: Vec<_> = field_addresses.into_iter().enumerate().map(describe).collect();
        let slabs = Slabs::new(spec, table, owners, pool, workspace, &mut addresses)?;
        let mut for_gpu = |purpose, bytes| workspace.upload(purpose, if spec.on_gpu { bytes } else { &[] });
        let tallied_fields =
            spec.general().filter(|_| spec.on_gpu).map_or(0, |general| general.layout.exchanged.len());
        let tallies = if spec.load_stride > 0 { count * LOAD_TALLIES } else { 0 };
        let storage = Self {
            device_blocks: for_gpu(Purpose::Blocks, bytemuck::cast_slice(&blocks))?,
            device_addresses: for_gpu(Purpose::Addresses, bytemuck::cast_slice(&addresses))?,
            findings: workspace.upload(Purpose::Findings, bytemuck::bytes_of(&Findings::zeroed()))?,
            results: workspace
                .zeroed(Purpose::Results, size_of::<CheckResults>() + count * stride * size_of::<u32>())?,
            loads: workspace.zeroed(Purpose::Loads, tallies * size_of::<u64>())?,
            message_tallies: workspace
                .zeroed(Purpose::MessageTallies, count * stride * tallied_fields * 2 * size_of::<u64>())?,
            load_stride: spec.load_stride,
            face_offsets: spec.messages.face_offsets(),
            blocks,
            addresses,
            stride,
            fields,
            _halos: halos,
            _pool: pool.clone(),
        };
        workspace.stream.synchronize()?;
        Ok((storage, slabs))
    }

    /// A chare's entry for a direction, if the addresses are listed.
    #[inline(always)]
    pub fn listed(&self, slot: u32, direction: Direction) -> Option<&MessageAddresses> {
        self.addresses.get(slot as usize * self.stride + direction.index())
    }

    /// A message in one of a block's sets. Where every ghost is buffered, all messages within the PE lie there.
    #[inline(always)]
    pub fn in_set(&self, set: u64, face: Direction) -> u64 {
        set + 8 * u64::from(self.face_offsets[face.index()])
    }

    /// Where a chare packs a message.
    #[inline(always)]
    pub fn send_address(&self, slot: u32, towards: Direction, message: u32) -> u64 {
        let parity = message as usize % 2;
        match self.listed(slot, towards) {
            Some(listed) => listed.send[parity],
            None => self.in_set(self.blocks[slot as usize].send[parity], towards),
        }
    }

    /// Where its neighbour on this PE reads that message.
    #[inline(always)]
    pub fn readable_address(&self, slot: u32, towards: Direction, message: u32) -> u64 {
        let parity = message as usize % 2;
        match self.listed(slot, towards) {
            Some(listed) => listed.readable[parity],
            None => self.in_set(self.blocks[slot as usize].source[parity], towards),
        }
    }

    /// Where a message to a chare lands.
    #[inline(always)]
    pub fn ghost_address(&self, slot: u32, from: Direction, message: u32) -> u64 {
        match self.listed(slot, from) {
            Some(listed) => listed.ghost[message as usize % 2],
            None => self.in_set(self.blocks[slot as usize].ghost, from),
        }
    }

    /// The address of the marks that follow the checks' results.
    pub fn last_bad(&self) -> u64 {
        self.results.address() + size_of::<CheckResults>() as u64
    }

    /// The address of one of them.
    pub fn last_bad_of(&self, slot: u32, from: Direction) -> u64 {
        self.last_bad() + (size_of::<u32>() * (slot as usize * self.stride + from.index())) as u64
    }

    /// Runs some of a chare's update on the host, and adds its time to the chare's load if that is being measured.
    #[inline(always)]
    pub fn timed_for_balancer(&self, slot: u32, iteration: u32, work: impl FnOnce()) {
        let is_measured = self.load_stride > 0 && iteration.is_multiple_of(self.load_stride);
        let started = is_measured.then(Instant::now);
        work();
        if let Some(started) = started {
            let tally = slot as usize * LOAD_TALLIES + (iteration / self.load_stride) as usize % LOAD_TALLIES;
            // SAFETY: each slot has that many tallies, which kernels touch only atomically.
            let tally = unsafe { AtomicU64::from_ptr((self.loads.address() as *mut u64).add(tally)) };
            tally.fetch_add(started.elapsed().as_nanos() as u64, Relaxed);
        }
    }

    pub fn read_results(&self) -> Result<CheckResults> {
        let mut results = CheckResults::zeroed();
        self.results.read(0, bytemuck::bytes_of_mut(&mut results))?;
        Ok(results)
    }

    /// The bad messages that have been described so far. It makes no call to the device.
    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        let slots = self.findings.address() as *mut Findings;
        (0..2).flat_map(move |kind| {
            // SAFETY: the slots are host memory that lives as long as `self`. Each finding is written
            // once, before its flag, and read only after that.
            (0..FINDINGS_KEPT).map_while(move |nth| unsafe {
                let slot = &raw mut (*slots)[kind][nth];
                (AtomicU32::from_ptr(&raw mut (*slot).written).load(Acquire) != 0).then(|| (*slot).finding)
            })
        })
    }

    /// The bytes of all its fields.
    pub fn field_bytes(&self) -> u64 {
        self.fields.span[1] - self.fields.span[0]
    }

    /// The start and the end of memory that holds fields and nothing else.
    pub fn field_span(&self) -> [u64; 2] {
        self.fields.span
    }

    /// Copies out the bytes at `offset` in one of a chare's `Block.field`.
    pub fn read_field(&self, slot: usize, parity: usize, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let block = &self.blocks[slot];
        self.fields.read(BlockId(block.id), parity, block.field[parity] + offset as u64, bytes)
    }

    /// Hands the fields over to a migration. The device must be idle, and nothing more may be launched on this storage.
    pub fn take_fields(&self) -> Result<MovableFields> {
        self.fields.take_movable()
    }

    /// Each slot's tallies of load, since this storage was made.
    pub fn read_loads(&self) -> Result<Vec<[u64; LOAD_TALLIES]>> {
        let mut loads = vec![[0; LOAD_TALLIES]; self.blocks.len()];
        self.loads.read(0, bytemuck::cast_slice_mut(&mut loads))?;
        Ok(loads)
    }
}

/// `own` is the chare's addresses, by direction.
fn describe_block(table: &Table, slot: usize, field: [u64; 2], own: &[MessageAddresses]) -> Block {
    let (id, around) = (table.blocks()[slot], table.neighbours()[slot]);
    let ((origin, size), first) =
        (table.pattern().grid().extent(id), own.first().copied().unwrap_or(Zeroable::zeroed()));
    Block {
        field,
        send: first.send,
        source: first.readable,
        ghost: first.ghost[0],
        receives: around.receives.bits(),
        sends: around.sends.bits(),
        local: around.local.bits(),
        shape: table.pattern().shape_of(id).index() as u32,
        id: id.0,
        size,
        origin,
        neighbours: std::array::from_fn(|face| own.get(face).map_or(NO_SLOT, |own| own.neighbour_slot)),
        senders: std::array::from_fn(|face| own.get(face).map_or(0, |own| own.neighbour_id)),
        padding: [0; 3],
    }
}

pub(crate) fn upload(device: &Device, bytes: &[u8]) -> Result<Buffer> {
    let mut buffer = device.allocate(bytes.len())?;
    buffer.write(0, bytes)?;
    Ok(buffer)
}
