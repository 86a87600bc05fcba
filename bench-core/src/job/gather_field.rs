//! Bringing the final field to rank 0, a bounded amount at a time.

use std::sync::Arc;

use super::connected::Connected;
use crate::Result;
use crate::config::Problem;
use crate::kernels::{KernelSpec, Storage};
use crate::output::{Field, Piece};

/// All ranks together send about this many cells at a time.
const CELLS_PER_ROUND: usize = 8 << 20;

/// Collective. Only rank 0 gets the field.
pub(super) fn gather_field<'run>(
    problem: &'run Problem,
    spec: &KernelSpec,
    ranks: &Connected,
    storages: &[Arc<Storage>],
) -> Result<Option<Field<'run>>> {
    let own_share = CELLS_PER_ROUND / ranks.job.world.size();
    let slots =
        storages.iter().flat_map(|storage| (0..storage.blocks.len()).map(move |slot| (storage, slot)));
    let mut pieces = slots.flat_map(|(storage, slot)| {
        let block = storage.blocks[slot];
        let (rows, step) =
            (block.size[1] as usize * block.size[2] as usize, own_share.div_ceil(block.size[0] as usize));
        let starts = (0..problem.rule.fields)
            .flat_map(move |field| (0..rows).step_by(step).map(move |row| (field, row)));
        starts.map(move |(field, first_row)| -> Result<Piece> {
            let rows = first_row..rows.min(first_row + step);
            let cells = spec.arrays.read_rows(storage, slot, problem.rounds().total(), field, rows)?;
            Ok(Piece { block: block.id, field, first_row, cells })
        })
    });
    let mut field = ranks.job.is_root().then(|| Field::new(problem));
    loop {
        let (mut round, mut cells) = (Vec::new(), 0);
        while cells < own_share
            && let Some(piece) = pieces.next().transpose()?
        {
            cells += piece.cells.len();
            round.push(piece);
        }
        let gathered = ranks.gather(&round)?;
        field.iter_mut().for_each(|field| gathered.iter().flatten().for_each(|piece| field.place(piece)));
        if !ranks.all_gather(&(cells >= own_share))?.contains(&true) {
            return Ok(field);
        }
    }
}
