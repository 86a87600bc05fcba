//! One PE's device memory.

use std::sync::atomic::{AtomicU32, Ordering::Acquire};

use bytemuck::Zeroable;
use device_buffer::{Buffer, Device, Pool};

use super::layout::{Block, FINDINGS_KEPT, Finding, Findings, Layout, Tally, field_words, pitch};
use crate::Result;
use crate::face::Face;
use crate::grid::ChareId;
use crate::plan::Plan;
use crate::share::Share;

/// Between fields, and at both ends: host kernels read one cell past a row. Three cache lines also
/// keep a chare's two fields out of each other's cache sets.
const HOST_GAP: usize = 192;
const GPU_GAP: usize = 256;

pub(crate) struct Storage {
    pub layout: Layout,
    pub blocks: Vec<Block>,
    pub fields: Buffer,
    pub table: Buffer,
    /// The tally; then for each slot and face, one more than the last iteration that failed its check.
    pub tally: Buffer,
    pub findings: Buffer,
    _halos: Buffer,
    _staging: Option<Buffer>,
    /// Keeps the arenas for as long as a kernel might run.
    _pool: Pool,
}

/// The halos of a chare that exchanges with another PE. They come from the pool.
pub(crate) struct SharedHalos {
    pub sets: Vec<Buffer>,
    pub ghosts: Buffer,
}

fn field_stride(size: [u32; 3], on_gpu: bool) -> usize {
    let bytes = 8 * field_words(size) as usize;
    if on_gpu { bytes.next_multiple_of(GPU_GAP) } else { bytes + HOST_GAP }
}

impl Storage {
    /// The device bytes that a chare takes.
    pub fn bytes_per_chare(plan: &Plan, chare: ChareId) -> u64 {
        let halos = (plan.gate().sets as usize + 1) * plan.layout.set_bytes();
        (2 * field_stride(plan.grid.extent(chare).1, plan.on_gpu) + halos + size_of::<Block>() + 6 * 4) as u64
    }

    pub fn new(plan: &Plan, share: &Share, device: &Device, pool: &Pool) -> Result<(Self, Vec<SharedHalos>)> {
        let (layout, gate, count) = (plan.layout, plan.gate(), share.ids.len());
        let (set_bytes, sets) = (layout.set_bytes(), gate.sets as usize);
        let stride = |id: ChareId| field_stride(plan.grid.extent(id).1, plan.on_gpu);
        let field_bytes = share.ids.iter().map(|&id| stride(id)).sum::<usize>();
        let fields = device.allocate(2 * (GPU_GAP + field_bytes))?;
        let interior = count - share.boundary;
        let halos = device.allocate(interior * (sets + 1) * set_bytes)?;
        let staging =
            plan.is_staged().then(|| device.allocate_staging(count * sets * set_bytes)).transpose()?;
        let from_pool = |_| -> Result<_> {
            let sets = (0..sets).map(|_| pool.allocate(set_bytes)).collect::<Result<_, _>>()?;
            Ok(SharedHalos { sets, ghosts: pool.allocate(set_bytes)? })
        };
        let shared: Vec<_> = (0..share.boundary).map(from_pool).collect::<Result<_>>()?;

        let mut next_field = fields.address() + GPU_GAP as u64;
        let describe = |(slot, (&id, wiring)): (usize, (&ChareId, &crate::share::Wiring))| {
            // The sets of one parity lie together, as one iteration touches them.
            let private = |part: usize| {
                halos.address() + ((part * interior + slot - share.boundary) * set_bytes) as u64
            };
            let set_of = [0, 1].map(|parity| gate.set_of(parity));
            let send = set_of
                .map(|set| shared.get(slot).map_or_else(|| private(set), |own| own.sets[set].address()));
            let mirror = |staging: &Buffer| {
                set_of.map(|set| staging.address() + ((set * count + slot) * set_bytes) as u64)
            };
            // A GPU gets all first fields and then all second ones; the host, each chare's side by side.
            let field = [next_field, next_field + if plan.on_gpu { field_bytes } else { stride(id) } as u64];
            next_field += if plan.on_gpu { 1 } else { 2 } * stride(id) as u64;
            let (origin, size) = plan.grid.extent(id);
            Block {
                field,
                send,
                source: staging.as_ref().map_or(send, mirror),
                ghost: shared.get(slot).map_or_else(|| private(sets), |own| own.ghosts.address()),
                receives: wiring.receives.0.into(),
                sends: wiring.sends.0.into(),
                size,
                id: id.0,
                origin,
                local: wiring.local.0.into(),
                neighbours: wiring.neighbours,
                producers: [0, 1, 2, 3, 4, 5]
                    .map(|face| plan.grid.neighbour(id, Face(face)).map_or(0, |other| other.0)),
            }
        };
        let blocks: Vec<_> = share.ids.iter().zip(&share.wiring).enumerate().map(describe).collect();
        let table = upload(device, bytemuck::cast_slice(&blocks))?;
        let tally = upload(device, &vec![0; size_of::<Tally>() + count * 6 * 4])?;
        let mut findings = device.allocate_staging(size_of::<Findings>())?;
        findings.write(0, bytemuck::bytes_of(&Findings::zeroed()))?;
        Ok((
            Self {
                findings,
                layout,
                blocks,
                fields,
                table,
                tally,
                _halos: halos,
                _staging: staging,
                _pool: pool.clone(),
            },
            shared,
        ))
    }

    /// The address of the marks that follow the tally.
    pub fn last_bad(&self) -> u64 {
        self.tally.address() + size_of::<Tally>() as u64
    }

    pub fn read_tally(&self) -> Result<Tally> {
        let mut tally = Tally::zeroed();
        self.tally.read(0, bytemuck::bytes_of_mut(&mut tally))?;
        Ok(tally)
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
