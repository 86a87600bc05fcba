//! The time-skewed order of the dataflow engine.

use halo_pattern::{BlockId, Grid};

/// Every chare in each of `phases` phases, such that a chare and its neighbours have had one phase
/// before it has the next.
///
/// A window of `window` chares goes through all the phases, sliding back one chare in each, before
/// the next window starts. What it needs is then mostly what it has just written, and still in the
/// cache. A periodic axis has no end to slide from, so it is not cut.
pub(super) fn order(grid: &Grid, window: [u32; 3], phases: u32, mut visit: impl FnMut(BlockId, u32)) {
    let is_cut = |axis: usize| !grid.periodic()[axis] && window[axis] < grid.across()[axis];
    let starts = |axis: usize| {
        (0..if is_cut(axis) { grid.across()[axis] + phases - 1 } else { 1 }).step_by(window[axis] as usize)
    };
    let span = |axis: usize, start: u32, phase: u32| match is_cut(axis) {
        true => {
            start.saturating_sub(phase)..(start + window[axis]).saturating_sub(phase).min(grid.across()[axis])
        }
        false => 0..grid.across()[axis],
    };
    for z0 in starts(2) {
        for (y0, x0) in starts(1).flat_map(|y0| starts(0).map(move |x0| (y0, x0))) {
            for phase in 0..phases {
                for z in span(2, z0, phase) {
                    for y in span(1, y0, phase) {
                        span(0, x0, phase).for_each(|x| visit(grid.block_at([x, y, z]), phase));
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(500) })]

        #[test]
        fn the_order_is_complete_and_topological(
            size in [1..14u32, 1..14u32, 1..6u32],
            window in [1..6u32, 1..6u32, 1..6u32],
            phases in 1..12u32,
            periodic: bool,
        ) {
            let grid = Grid::new(size, [1; 3], [periodic; 3]).unwrap();
            let mut done = vec![0; grid.blocks() as usize];
            order(&grid, window, phases, |chare, phase| {
                assert_eq!(done[chare.0 as usize], phase);
                assert!(halo_pattern::Directions::FACES.iter().filter_map(|face| grid.neighbour(chare, face)).all(|other| done[other.0 as usize] >= phase));
                done[chare.0 as usize] += 1;
            });
            prop_assert!(done.iter().all(|&count| count == phases));
        }
    }
}
