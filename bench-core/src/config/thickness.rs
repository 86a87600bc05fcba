//! A halo reaches only the nearest neighbours, so no block may be thinner than it.

use halo_pattern::{Grid, Halo, Pattern};

use crate::{Failure, Result};

const SIDES: [&str; 3] = ["width", "height", "depth"];

/// The pattern, or a refusal with a size that would work.
pub(super) fn pattern_of(grid: Grid, halo: Halo, dimensions: usize) -> Result<Pattern> {
    Pattern::new(grid, halo).map_err(|error| {
        let halo_pattern::Error::ThinBlock { axis, thinnest, depth, .. } = error else {
            return Failure::Usage(error.to_string());
        };
        let which = if thinnest == grid.block()[axis] { "the block" } else { "the last block's" };
        let remedy = remedy(&grid, halo.depth.map(|[low, high]| low.max(high)), dimensions);
        Failure::Usage(format!(
            "{which} {}, {thinnest}, is less than the halo's depth, {depth}; use {remedy}",
            SIDES[axis]
        ))
    })
}

fn remedy(grid: &Grid, depth: [u32; 3], dimensions: usize) -> String {
    let (size, periodic) = (grid.size(), grid.periodic());
    if let Some(axis) = (0..3).find(|&axis| periodic[axis] && size[axis] < depth[axis]) {
        return format!("a grid {} of at least {}, since that axis is periodic", SIDES[axis], depth[axis]);
    }
    let sides =
        (0..dimensions).map(|axis| nearest_side(size[axis], grid.block()[axis], depth[axis]).to_string());
    format!("a size such as --block {}", Vec::from_iter(sides).join(","))
}

/// The block's side nearest to `asked` that cuts an axis of `size` cells into none thinner than `depth`.
fn nearest_side(size: u32, asked: u32, depth: u32) -> u32 {
    let works = |&side: &u32| {
        side == size
            || (depth.max(1)..size).contains(&side) && (size.is_multiple_of(side) || size % side >= depth)
    };
    (0..size).flat_map(|step| [asked + step, asked.saturating_sub(step)]).find(works).unwrap_or(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advised_side_always_works_and_a_good_one_is_kept() {
        for (size, depth) in (1..40).flat_map(|size| (1..10).map(move |depth| (size, depth))) {
            let works = |side| {
                Pattern::new(Grid::new([size; 3], [side; 3], [false; 3]).unwrap(), Halo::uniform(3, depth))
                    .is_ok()
            };
            for asked in 1..=size {
                let advised = nearest_side(size, asked, depth);
                assert!(works(advised) && (advised == asked) == works(asked), "{size} {asked} {depth}");
            }
        }
    }
}
