//! Where a block's cells lie in its memory, as the code outside the timed loop sees both families of kernels.
//!
//! Each of `Block.field` is one *array* for each field, one after another. An array holds the block's own cells
//! among padding and, for the general kernels, ghosts. Those start as the field's value outside the grid.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use halo_pattern::Shape;

use super::storage::Storage;
use crate::rule::Footprint;
use crate::{Precision, Result};

/// The array of one field of a block. All count values.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ArraySteps {
    /// From one row to the next, and from one plane to the next.
    pub pitch: u64,
    pub plane: u64,
    /// The index of the block's first own cell.
    pub first: u64,
    /// From one field's array to the next.
    pub stride: u64,
}

impl ArraySteps {
    /// The index of a cell, which is placed from the block's first.
    pub fn index(&self, [x, y, z]: [i64; 3]) -> usize {
        (self.first as i64 + z * self.plane as i64 + y * self.pitch as i64 + x) as usize
    }
}

#[derive(Clone)]
pub(crate) struct FieldArrays {
    /// By `Block.shape`.
    pub shapes: [ArraySteps; Shape::COUNT],
    pub precision: Precision,
    pub fields: u32,
    /// Whether a scratch array for each field follows the fields' own.
    pub has_scratch: bool,
    /// If the run only exchanges, the ghosts that are compared at its end. It uses only `Block.field[0]`.
    pub exchange_only: Option<Arc<Footprint>>,
}

impl FieldArrays {
    /// The arrays in each of `Block.field`.
    pub fn count(&self) -> u32 {
        self.fields * (1 + u32::from(self.has_scratch))
    }

    /// The bytes of each of `Block.field`.
    pub fn bytes(&self, shape: usize) -> u64 {
        self.shapes[shape].stride * u64::from(self.count() * self.precision.bytes())
    }

    /// The bytes of all the values of one cell.
    pub fn cell_bytes(&self) -> u64 {
        u64::from(self.fields * self.precision.bytes())
    }

    /// Which of `Block.field` has all a chare's state after this many rounds.
    pub fn with_state(&self, round: u32) -> usize {
        if self.exchange_only.is_some() { 0 } else { round as usize % 2 }
    }

    /// Some rows of one of a chare's fields after this many rounds, without what lies between them.
    pub fn read_rows(
        &self,
        storage: &Storage,
        slot: usize,
        round: u32,
        field: u32,
        rows: Range<usize>,
    ) -> Result<Vec<f64>> {
        let (block, value_bytes) = (&storage.blocks[slot], self.precision.bytes() as usize);
        let (array, [width, height, _]) =
            (self.shapes[block.shape as usize], block.size.map(|side| side as usize));
        let offset = |row: usize| {
            let in_array = array.index([0, (row % height) as i64, (row / height) as i64]);
            (field as usize * array.stride as usize + in_array) * value_bytes
        };
        let (first, row_bytes) = (offset(rows.start), width * value_bytes);
        let mut padded = vec![0; offset(rows.end - 1) + row_bytes - first];
        storage.read_field(slot, self.with_state(round), first, &mut padded)?;
        let values = rows.flat_map(|row| padded[offset(row) - first..][..row_bytes].chunks(value_bytes));
        let widen = |bytes: &[u8]| match self.precision {
            Precision::F32 => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
            Precision::F64 => bytemuck::pod_read_unaligned::<f64>(bytes),
        };
        Ok(values.map(widen).collect())
    }
}
