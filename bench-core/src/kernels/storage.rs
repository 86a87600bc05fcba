//! One PE's device memory.

use std::sync::atomic::{AtomicU32, Ordering::Acquire};

use bytemuck::Zeroable;
use device_buffer::{Buffer, Device, Pool};
use halo_pattern::{BlockId, Directions, Table};

use super::KernelSpec;
use super::layout::{
    Block, CheckResults, FINDINGS_KEPT, Finding, Findings, Layout, MAX_FACES, NO_SLOT, field_words, pitch,
};
use crate::Result;

/// Between fields, and at both ends: host kernels read one cell past a row. Three cache lines also
/// keep a chare's two fields out of each other's cache sets.
const HOST_GAP: usize = 192;
const GPU_GAP: usize = 256;
/// A chare's marks of the messages that failed their checks.
const MARK_BYTES: usize = MAX_FACES * size_of::<u32>();

pub(crate) struct Storage {
    pub layout: Layout,
    pub blocks: Vec<Block>,
    pub fields: Buffer,
    /// The device's copy of `blocks`.
    pub device_blocks: Buffer,
    /// The checks' results; then for each slot and face, one more than the last iteration that failed its check.
    pub results: Buffer,
    pub findings: Buffer,
    _halos: Buffer,
    _staging: Option<Buffer>,
    /// Keeps the arenas for as long as a kernel might run.
    _pool: Pool,
}

/// The halos of a chare that exchanges with another PE. They come from the pool, which other ranks can read.
pub(crate) struct PooledHalos {
    pub sets: Vec<Buffer>,
    pub ghosts: Buffer,
}

fn field_stride(size: [u32; 3], on_gpu: bool) -> usize {
    let bytes = 8 * field_words(size) as usize;
    if on_gpu { bytes.next_multiple_of(GPU_GAP) } else { bytes + HOST_GAP }
}

impl Storage {
    /// The device bytes that a chare takes.
    pub fn bytes_per_chare(spec: &KernelSpec, chare: BlockId) -> u64 {
        let halos = (spec.send_sets + 1) * spec.layout.set_bytes();
        (2 * field_stride(spec.grid.extent(chare).1, spec.on_gpu) + halos + size_of::<Block>() + MARK_BYTES)
            as u64
    }

    /// Also returns the halos of each boundary chare, for the runtime to send and to get into.
    pub fn new(
        spec: &KernelSpec,
        table: &Table,
        device: &Device,
        pool: &Pool,
    ) -> Result<(Self, Vec<PooledHalos>)> {
        let (layout, count, boundary) = (spec.layout, table.blocks().len(), table.boundary().len());
        let (set_bytes, sets) = (layout.set_bytes(), spec.send_sets);
        let stride = |id: BlockId| field_stride(spec.grid.extent(id).1, spec.on_gpu);
        let field_bytes = table.blocks().iter().map(|&id| stride(id)).sum::<usize>();
        let fields = device.allocate(2 * (GPU_GAP + field_bytes))?;
        let interior = count - boundary;
        let halos = device.allocate(interior * (sets + 1) * set_bytes)?;
        let staging =
            spec.is_staged.then(|| device.allocate_staging(count * sets * set_bytes)).transpose()?;
        let from_pool = |_| -> Result<_> {
            let sets = (0..sets).map(|_| pool.allocate(set_bytes)).collect::<Result<_, _>>()?;
            Ok(PooledHalos { sets, ghosts: pool.allocate(set_bytes)? })
        };
        let pooled: Vec<_> = (0..boundary).map(from_pool).collect::<Result<_>>()?;

        let mut next_field = fields.address() + GPU_GAP as u64;
        let describe = |(slot, &id): (usize, &BlockId)| {
            // The sets of one parity lie together, as one iteration touches them.
            let private =
                |part: usize| halos.address() + ((part * interior + slot - boundary) * set_bytes) as u64;
            let set_of = [0, 1].map(|parity| parity % sets);
            let send = set_of
                .map(|set| pooled.get(slot).map_or_else(|| private(set), |own| own.sets[set].address()));
            let mirror = |staging: &Buffer| {
                set_of.map(|set| staging.address() + ((set * count + slot) * set_bytes) as u64)
            };
            // A GPU gets all first fields and then all second ones; the host, each chare's side by side.
            let field = [next_field, next_field + if spec.on_gpu { field_bytes } else { stride(id) } as u64];
            next_field += if spec.on_gpu { 1 } else { 2 } * stride(id) as u64;
            let (origin, size) = spec.grid.extent(id);
            let (around, mut neighbours, mut senders) =
                (table.neighbours()[slot], [NO_SLOT; MAX_FACES], [0; MAX_FACES]);
            table.each_local_neighbour(slot as u32, Directions::FACES, |face, other| {
                neighbours[face.index()] = other
            });
            for (face, sender) in around.receives.iter().zip(table.pattern().senders_to(id)) {
                senders[face.index()] = sender.0;
            }
            Block {
                field,
                send,
                source: staging.as_ref().map_or(send, mirror),
                ghost: pooled.get(slot).map_or_else(|| private(sets), |own| own.ghosts.address()),
                receives: around.receives.bits(),
                sends: around.sends.bits(),
                local: around.local.bits() as u16,
                shape: table.pattern().shape_of(id).index() as u16,
                id: id.0,
                size,
                origin,
                neighbours,
                senders,
            }
        };
        let blocks: Vec<_> = table.blocks().iter().enumerate().map(describe).collect();
        let device_blocks = upload(device, bytemuck::cast_slice(&blocks))?;
        let results = upload(device, &vec![0; size_of::<CheckResults>() + count * MARK_BYTES])?;
        let mut findings = device.allocate_staging(size_of::<Findings>())?;
        findings.write(0, bytemuck::bytes_of(&Findings::zeroed()))?;
        Ok((
            Self {
                findings,
                layout,
                blocks,
                fields,
                device_blocks,
                results,
                _halos: halos,
                _staging: staging,
                _pool: pool.clone(),
            },
            pooled,
        ))
    }

    /// The address of the marks that follow the checks' results.
    pub fn last_bad(&self) -> u64 {
        self.results.address() + size_of::<CheckResults>() as u64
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

    /// Some rows of a chare's field after `iteration` updates, without their padding.
    pub fn read_rows(&self, slot: usize, iteration: u32, rows: std::ops::Range<usize>) -> Result<Vec<f64>> {
        let block = &self.blocks[slot];
        let pitch = pitch(block.size) as usize;
        let mut padded = vec![0.0; rows.len() * pitch];
        let offset =
            (block.field[iteration as usize % 2] - self.fields.address()) as usize + 8 * rows.start * pitch;
        self.fields.read(offset, bytemuck::cast_slice_mut(&mut padded))?;
        Ok(padded.chunks(pitch).flat_map(|row| &row[..block.size[0] as usize]).copied().collect())
    }
}

pub(crate) fn upload(device: &Device, bytes: &[u8]) -> Result<Buffer> {
    let mut buffer = device.allocate(bytes.len())?;
    buffer.write(0, bytes)?;
    Ok(buffer)
}
