//! The final field on rank 0: gathering it, `--dump` and `-p`.

use std::path::Path;
use std::sync::Arc;

use npyz::WriterBuilder;

use crate::Result;
use crate::grid::{ChareId, Grid, volume};
use crate::harness::Connected;
use crate::harness::files::replace;
use crate::kernels::storage::Storage;
use crate::plan::Plan;

/// What every dump begins with.
pub(super) const OPENING: &[u8] = b"\x93NUMPY";

/// All ranks together send about this many cells at a time.
const CELLS_PER_ROUND: usize = 8 << 20;

/// Rows of a chare, counted through all its planes, from this one on.
type Piece = (ChareId, usize, Vec<f64>);

pub(crate) struct Field {
    grid: Grid,
    cells: Vec<f64>,
}

impl Field {
    /// Collective. Only rank 0 gets cells.
    pub fn gather(plan: &Plan, ranks: &Connected, storages: &[Arc<Storage>]) -> Result<Self> {
        let own_share = CELLS_PER_ROUND / plan.placement.ranks as usize;
        let slots =
            storages.iter().flat_map(|storage| (0..storage.blocks.len()).map(move |slot| (storage, slot)));
        let mut pieces = slots.flat_map(|(storage, slot)| {
            let block = storage.blocks[slot];
            let (rows, step) =
                (block.size[1] as usize * block.size[2] as usize, own_share.div_ceil(block.size[0] as usize));
            (0..rows).step_by(step).map(move |first| -> Result<Piece> {
                Ok((
                    ChareId(block.id),
                    first,
                    storage.read_rows(slot, plan.total_iterations(), first..rows.min(first + step))?,
                ))
            })
        });
        let len = if ranks.job.is_root() { volume(plan.grid.size) as usize } else { 0 };
        let mut field = Self { grid: plan.grid, cells: vec![0.0; len] };
        loop {
            let (mut round, mut cells) = (Vec::new(), 0);
            while cells < own_share
                && let Some(piece) = pieces.next().transpose()?
            {
                cells += piece.2.len();
                round.push(piece);
            }
            ranks.gather(&round)?.iter().flatten().for_each(|piece| field.place(piece));
            if !ranks.all_gather(&(cells >= own_share))?.contains(&true) {
                return Ok(field);
            }
        }
    }

    fn index(&self, [x, y, z]: [usize; 3]) -> usize {
        (z * self.grid.size[1] as usize + y) * self.grid.size[0] as usize + x
    }

    fn place(&mut self, (chare, first, cells): &Piece) {
        let (origin, size) = self.grid.extent(*chare);
        let ([x, y, z], [width, height, _]) = (origin.map(|n| n as usize), size.map(|n| n as usize));
        for (row, cells) in (*first..).zip(cells.chunks(width)) {
            let start = self.index([x, y + row % height, z + row / height]);
            self.cells[start..start + width].copy_from_slice(cells);
        }
    }

    pub fn dump(&self, path: &Path) -> Result<()> {
        let shape: Vec<u64> =
            self.grid.size[..self.grid.dimensions].iter().rev().map(|&side| side.into()).collect();
        replace(path, |file| {
            let mut writer =
                npyz::WriteOptions::<f64>::new().default_dtype().shape(&shape).writer(file).begin_nd()?;
            writer.extend(self.cells.iter().copied())?;
            writer.finish()
        })
    }

    /// A block inside its ring of ghosts, as Charm++ prints it. In 3D, an empty line parts the planes.
    pub fn block_text(&self, chare: ChareId) -> String {
        let (grid, (origin, size)) = (&self.grid, self.grid.extent(chare));
        let span = |axis: usize| if axis < grid.dimensions { -1..i64::from(size[axis]) + 1 } else { 0..1 };
        let value = |at: [i64; 3]| {
            let global = [0, 1, 2].map(|axis| i64::from(origin[axis]) + at[axis]);
            let in_ring = (0..3).filter(|&axis| !(0..i64::from(size[axis])).contains(&at[axis])).count();
            match (0..3).all(|axis| (0..i64::from(grid.size[axis])).contains(&global[axis])) || grid.periodic
            {
                _ if in_ring > 1 => 0.0,
                true => {
                    self.cells[self.index(
                        [0, 1, 2].map(|axis| global[axis].rem_euclid(grid.size[axis].into()) as usize),
                    )]
                }
                false => 1.0,
            }
        };
        let mut text = format!("[{}]", grid.show(grid.position(chare), ","));
        for z in span(2) {
            for y in span(1) {
                text.push('\n');
                text.extend(span(0).map(|x| format!("{:.6} ", value([x, y, z]))));
            }
            text.extend((z + 1 < span(2).end).then_some('\n'));
        }
        text
    }
}
