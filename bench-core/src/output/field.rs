//! The final field on rank 0, for `--dump` and `-p`.

use std::path::Path;

use bench_schema::files::replace;
use halo_pattern::BlockId;
use npyz::WriterBuilder;
use serde::{Deserialize, Serialize};

use crate::config::Problem;
use crate::{Precision, Result};

/// What every dump begins with.
pub(super) const OPENING: &[u8] = b"\x93NUMPY";

/// Consecutive rows of one field of a block, counted through all its planes.
#[derive(Serialize, Deserialize)]
pub(crate) struct Piece {
    pub block: u32,
    pub field: u32,
    pub first_row: usize,
    pub cells: Vec<f64>,
}

pub(crate) struct Field<'run> {
    problem: &'run Problem,
    /// Each field in turn. An `f32` is widened, which loses nothing.
    cells: Vec<f64>,
}

impl<'run> Field<'run> {
    /// All zeros, until its pieces are placed.
    pub fn new(problem: &'run Problem) -> Self {
        Self { problem, cells: vec![0.0; problem.values() as usize] }
    }

    fn index(&self, [x, y, z]: [usize; 3]) -> usize {
        (z * self.problem.grid().size()[1] as usize + y) * self.problem.grid().size()[0] as usize + x
    }

    pub fn place(&mut self, Piece { block, field, first_row, cells }: &Piece) {
        let (origin, size) = self.problem.grid().extent(BlockId(*block));
        let ([x, y, z], [width, height, _]) = (origin.map(|n| n as usize), size.map(|n| n as usize));
        for (row, cells) in (*first_row..).zip(cells.chunks(width)) {
            let start = *field as usize * self.problem.cells() as usize
                + self.index([x, y + row % height, z + row / height]);
            self.cells[start..start + width].copy_from_slice(cells);
        }
    }

    pub fn dump(&self, path: &Path) -> Result<()> {
        match self.problem.rule.precision {
            Precision::F32 => self.dump_as(path, |cell| cell as f32),
            Precision::F64 => self.dump_as(path, |cell| cell),
        }
    }

    fn dump_as<T: npyz::AutoSerialize>(&self, path: &Path, narrow: fn(f64) -> T) -> Result<()> {
        let (sides, fields) =
            (&self.problem.grid().size()[..self.problem.dimensions], self.problem.rule.fields);
        let shape: Vec<u64> =
            sides.iter().chain((fields > 1).then_some(&fields)).rev().map(|&side| side.into()).collect();
        let written = replace(path, |file| {
            let mut writer =
                npyz::WriteOptions::<T>::new().default_dtype().shape(&shape).writer(file).begin_nd()?;
            writer.extend(self.cells.iter().copied().map(narrow))?;
            writer.finish()
        });
        Ok(written?)
    }

    /// A block inside its ring of ghosts, as Charm++ prints it. In 3D, an empty line parts the planes.
    pub fn block_text(&self, chare: BlockId) -> String {
        let (grid, (origin, size)) = (self.problem.grid(), self.problem.grid().extent(chare));
        let span =
            |axis: usize| if axis < self.problem.dimensions { -1..i64::from(size[axis]) + 1 } else { 0..1 };
        let value = |at: [i64; 3]| {
            let global = [0, 1, 2].map(|axis| i64::from(origin[axis]) + at[axis]);
            let in_ring = (0..3).filter(|&axis| !(0..i64::from(size[axis])).contains(&at[axis])).count();
            let is_inside = |axis: usize| {
                grid.periodic()[axis] || (0..i64::from(grid.size()[axis])).contains(&global[axis])
            };
            match (0..3).all(is_inside) {
                _ if in_ring > 1 => 0.0,
                true => {
                    self.cells[self.index(
                        [0, 1, 2].map(|axis| global[axis].rem_euclid(grid.size()[axis].into()) as usize),
                    )]
                }
                false => self.problem.rule.conditions.outside(0),
            }
        };
        let mut text = format!("[{}]", self.problem.show(grid.position(chare), ","));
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
