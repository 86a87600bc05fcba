//! The cuts that cannot run, each with flags that would work.
//!
//! A halo reaches only the nearest neighbours, so no block that has one may be thinner than it.

use halo_pattern::{Grid, Pattern, volume};

use super::cut::{Cutter, Request, SIDES, factors};
use super::flags::AXES;
use crate::failure::require;
use crate::rule::Form;
use crate::{Failure, Map, Result};

impl Cutter {
    /// Says how K bears on a refusal. `thinnest` is the block that is too thin.
    fn too_thin(&self, why: String, thinnest: [u32; 3], has_neighbours: [bool; 3]) -> Failure {
        let (every, radii) = (self.rule.levels, self.rule.radii());
        let fitting = |axis: usize| thinnest[axis].checked_div(radii[axis]).filter(|_| has_neighbours[axis]);
        Failure::Usage(match (0..3).filter_map(fitting).min() {
            _ if every == 1 => why,
            Some(largest @ 1..) => {
                format!(
                    "with --exchange-every {every}, {why}, or a smaller K: the largest K that fits is {largest}"
                )
            }
            _ => format!("with --exchange-every {every}, {why}; no smaller K fits either"),
        })
    }

    /// No cut can help an axis that wraps and is thinner than its own halo.
    pub(super) fn refuse_flat_periodic_axis(&self) -> Result<()> {
        let depth = self.depth();
        let is_flat = |axis: usize| self.periodic[axis] && self.size[axis] < depth[axis];
        let Some(axis) = (0..3).find(|&axis| is_flat(axis)) else { return Ok(()) };
        let remedy = match self.rule.traced.form {
            Form::Jacobi | Form::Star { .. } => {
                let radii = [0, 1, 2].map(|axis| if is_flat(axis) { 0 } else { self.rule.radii()[axis] });
                format!("--radius {}", self.show(radii))
            }
            _ => match Vec::from_iter(
                (0..3).filter(|&axis| self.periodic[axis] && !is_flat(axis)).map(|axis| AXES[axis]),
            ) {
                wrapping if wrapping.is_empty() => "--periodic=none".into(),
                wrapping => format!("--periodic={}", wrapping.join(",")),
            },
        };
        let (side, size, depth) = (SIDES[axis], self.size[axis], depth[axis]);
        let why = format!(
            "the grid {side}, {size}, is less than the halo's depth, {depth}, and that axis is periodic; \
             use {remedy}, or a grid {side} of at least {depth}"
        );
        Err(self.too_thin(why, self.size, self.periodic))
    }

    pub(super) fn with_halo(&self, grid: Grid) -> Result<Pattern> {
        Pattern::new(grid, self.rule.halo()).map_err(|error| {
            let halo_pattern::Error::ThinBlock { axis, thinnest, depth, .. } = error else {
                return Failure::Usage(error.to_string());
            };
            let which = if thinnest == grid.block()[axis] { "the block" } else { "the last block's" };
            let remedy = match (self.request, self.process_grid) {
                (Request::Size(_), None) => {
                    let side =
                        |axis: usize| nearest_side(self.size[axis], grid.block()[axis], self.depth()[axis]);
                    format!("a size such as --block {}", self.show([0, 1, 2].map(side)))
                }
                _ => self.fewer_blocks(grid.across()),
            };
            let why = format!(
                "{which} {}, {thinnest}, is less than the halo's depth, {depth}; use {remedy}",
                SIDES[axis]
            );
            self.too_thin(
                why,
                grid.last_block(),
                [0, 1, 2].map(|axis| grid.across()[axis] > 1 || self.periodic[axis]),
            )
        })
    }

    /// The nearest `--blocks` that gives each rank of the process grid a block, and has none too thin.
    pub(super) fn fewer_blocks(&self, across: [u32; 3]) -> String {
        let (least, most) = (self.process_grid.unwrap_or([1; 3]), self.most_across());
        let nearest = self.show([0, 1, 2].map(|axis| across[axis].min(most[axis]).max(least[axis])));
        let instead =
            if matches!(self.request, Request::Size(_)) { " in place of the block's size" } else { "" };
        format!("--blocks {nearest}{instead}")
    }

    /// The largest number up to `count` into which the grid can be cut.
    fn most_parts(&self, count: u32) -> u32 {
        let most = volume(self.most_across()).min(count.into()) as u32;
        (1..=most).rev().find(|&parts| factors(parts).any(|across| self.fits(across))).unwrap_or(1)
    }

    pub(super) fn no_cut_into(&self, chares: u32) -> Failure {
        if let Some(ranks) = self.process_grid {
            return Failure::Usage(format!(
                "{chares} blocks as thick as the halo cannot be shared evenly by --process-grid {0}; \
                 ask for {1}, or give --blocks {0} instead",
                self.show(ranks),
                self.ranks
            ));
        }
        let what = if matches!(self.request, Request::OneForEachRank) { "ranks" } else { "blocks" };
        let [size, depth] = [self.size, self.depth()].map(|sides| self.show(sides).replace(',', " x "));
        let every = if self.rule.levels > 1 { "a smaller --exchange-every, " } else { "" };
        Failure::Usage(format!(
            "a grid of {size} cannot be cut into {chares} blocks that are as thick as the halo, {depth}; \
             use {} {what}, {every}or a larger grid",
            self.most_parts(chares)
        ))
    }

    pub(super) fn refuse_process_grid(&self, map: Map) -> Result<()> {
        let Some(asked) = self.process_grid else { return Ok(()) };
        require!(
            map == Map::Compact,
            "--process-grid and --map both deal the blocks to the ranks; drop one of them"
        );
        // It must suit the blocks too, if they were given.
        let has_blocks = |ranks: [u32; 3]| match self.request {
            Request::Across(across) => (0..3).all(|axis| ranks[axis] <= across[axis]),
            Request::Size(sides) => (0..3).all(|axis| {
                sides[axis].is_none_or(|side| {
                    u64::from(ranks[axis] - 1).saturating_mul(side) < self.size[axis].into()
                })
            }),
            Request::Chares(chares) => u32::try_from(chares).is_ok_and(|chares| {
                factors(chares).any(|across| {
                    self.fits(across) && (0..3).all(|axis| across[axis].is_multiple_of(ranks[axis]))
                })
            }),
            Request::OneForEachRank => true,
        };
        let remedy = || {
            let best_for =
                |ranks| self.cheapest(factors(ranks).filter(|&grid| self.fits(grid) && has_blocks(grid)));
            let best = (1..=self.most_parts(self.ranks)).rev().find_map(best_for).unwrap_or([1; 3]);
            let fewer = if volume(best) < self.ranks.into() {
                format!(" on {} ranks", volume(best))
            } else {
                String::new()
            };
            format!("use --process-grid {}{fewer}", self.show(best))
        };
        let product = asked.iter().map(|&ranks| u128::from(ranks)).product::<u128>();
        require!(
            product == self.ranks.into(),
            "--process-grid {} is {product} ranks, and the job has {}; {}{}",
            self.show(asked),
            self.ranks,
            if !asked.contains(&0) && self.fits(asked) && has_blocks(asked) {
                format!("start {product} ranks, or ")
            } else {
                String::new()
            },
            remedy()
        );
        for (axis, name) in AXES.into_iter().enumerate() {
            require!(
                asked[axis] <= self.most_across()[axis],
                "--process-grid puts {} ranks along {name}, which has {} cells, and each needs {} for its halo; {}",
                asked[axis],
                self.size[axis],
                self.depth()[axis].max(1),
                remedy()
            );
        }
        Ok(())
    }

    pub(super) fn refuse_rank_without_blocks(&self, grid: &Grid) -> Result<()> {
        let (ranks, across) = (self.process_grid.unwrap_or([1; 3]), grid.across());
        for (axis, name) in AXES.into_iter().enumerate() {
            require!(
                ranks[axis] <= across[axis],
                "--process-grid puts {} ranks along {name}, and the blocks there number {}; use {}",
                ranks[axis],
                across[axis],
                self.fewer_blocks(across)
            );
        }
        Ok(())
    }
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
    use halo_pattern::Halo;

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
