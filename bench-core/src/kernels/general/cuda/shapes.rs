//! The shapes of the kernel that applies the rule: the built-in one, and the candidates that `--tune` tries.

use super::pass::{PassKernel, strip_levels, strip_registers};
use super::rule::Schedule;
use crate::Result;
use crate::failure::require;
use crate::kernel_shape::KernelShape;
use crate::kernel_shape::Knob::{Ahead, Blocks, Cells, Lanes, Patch, Planes, Rows, Threads};
use crate::rule::TracedRule;

/// Built-in shapes, by the kernel's name as `--tune` prints it. Any other kernel has its [`Shapes::estimate`].
/// None has been timed on a GPU, so these equal their estimates.
///
/// To enter a winner, copy the two parts of `--tune`'s line `tuning: KERNEL: the winner is SHAPE` here, and run
/// `scripts/kernel-report --record`, since the kernel's registers and instructions change. The built-in number of
/// bundle groups is `GROUPS` in `config/decomposition.rs`.
const BUILT_IN: &[(&str, &str)] = &[
    ("3D star, radius 1, 27 points, f64", "patch=4+threads=128+blocks=3+lanes=32+planes=64"),
    ("3D star, radius 4, 25 points, f64", "patch=2+threads=128+blocks=3+lanes=16+planes=64"),
    ("2D jacobi, radius 1, 5 points, f64, 4 levels", "cells=2+rows=128+ahead=3"),
    ("2D jacobi, radius 1, 5 points, f64, 8 levels", "cells=2+rows=128+ahead=3"),
    ("3D jacobi, radius 1, 7 points, f64, 4 levels", "cells=6+rows=128+ahead=2"),
];

/// What a sweep's patch may hold if three thread blocks share a multiprocessor. A vector is four registers.
const MAX_HELD_VECTORS: u32 = 20;
/// What a thread can have.
const MAX_REGISTERS: u32 = 255;

/// The shapes of one kernel.
pub(crate) struct Shapes<'a> {
    pub rule: &'a TracedRule,
    /// K.
    pub round_levels: u32,
    pub value_bytes: u32,
}

impl Shapes<'_> {
    /// Tells apart the kernels that may want different shapes.
    pub fn name(&self) -> String {
        let TracedRule { dimensions, name, .. } = self.rule;
        let radius = self.rule.reach().into_iter().flatten().max().unwrap_or(0);
        let (points, bits) = (self.rule.points().count(), 8 * self.value_bytes);
        let levels = self.strip_levels().map(|levels| format!(", {levels} levels")).unwrap_or_default();
        format!("{dimensions}D {name}, radius {radius}, {points} points, f{bits}{levels}")
    }

    pub fn built_in(&self) -> KernelShape {
        let name = self.name();
        let listed = BUILT_IN.iter().find(|(kernel, _)| *kernel == name);
        self.estimate()
            .with(listed.and_then(|(_, shape)| shape.parse::<KernelShape>().ok()).unwrap_or_default())
    }

    /// The built-in shape, with those values of `forced` that concern the kernel.
    pub fn forced(&self, forced: &KernelShape) -> Result<KernelShape> {
        let shape = self.built_in().with(forced.clone());
        require!(
            self.rule.dimensions == 2 || shape.get(Cells) != Some(2),
            "in --kernel-shape, cells is 2; in 3D it must be at least 4"
        );
        Ok(shape)
    }

    /// The built-in shape comes first. Of shapes that are the same on a block of this size, only one is kept.
    ///
    /// After a change to them or to a kernel, run `scripts/kernel-report --candidates`, which fails if one spills.
    pub fn candidates(&self, block: [u32; 3]) -> Vec<KernelShape> {
        let others = self.strip_levels().map_or_else(|| self.sweeps(), |levels| self.strips(levels));
        let (mut candidates, mut seen) = (Vec::new(), Vec::new());
        for shape in [self.built_in(), self.estimate()].into_iter().chain(others) {
            let kernel = PassKernel::new(self.rule, self.round_levels, self.value_bytes, &shape);
            // With no multiprocessors to fill, tiles are as long as the shape allows.
            let tiling = kernel.tiling(block, 0, 1, 0);
            let launch = (kernel.source, tiling.size);
            if !seen.contains(&launch) {
                seen.push(launch);
                candidates.push(shape);
            }
        }
        candidates
    }

    fn strip_levels(&self) -> Option<u32> {
        strip_levels(self.rule, self.round_levels)
    }

    /// The shape that counts of registers and loads suggest.
    fn estimate(&self) -> KernelShape {
        match (self.strip_levels(), self.rule.dimensions) {
            (Some(_), 2) => KernelShape::from_iter([(Cells, 16 / self.value_bytes), (Rows, 128), (Ahead, 3)]),
            (Some(_), _) => KernelShape::from_iter([(Cells, 6), (Rows, 128), (Ahead, 2)]),
            (None, dimensions) => {
                let (held, tallest) = (self.held_vectors(), if dimensions == 2 { 8 } else { 4 });
                let patch = 1 << (MAX_HELD_VECTORS / held).clamp(1, tallest).ilog2();
                self.sweep(patch, 128, if held <= MAX_HELD_VECTORS { 3 } else { 2 })
            }
        }
    }

    /// The vectors that a sweep's patch holds for each of its rows.
    fn held_vectors(&self) -> u32 {
        Schedule::of_sweep(self.rule).carried() + self.rule.coupled_fields()
    }

    /// A tile also loads the cells around it, mostly from the L2 cache. Long rows suit memory best, so this has
    /// the widest tile that loads at most a sixth more than the squarest.
    fn sweep(&self, patch: u32, threads: u32, blocks: u32) -> KernelShape {
        let [across, down, _] = self.rule.reach().map(|[low, high]| f64::from(low + high));
        let loaded = |lanes: u32| {
            1.0 + across / f64::from(lanes * 16 / self.value_bytes)
                + down / f64::from(threads / lanes * patch)
        };
        let least = [8, 16, 32].map(loaded).into_iter().fold(f64::MAX, f64::min);
        let lanes = [32, 16].into_iter().find(|&lanes| loaded(lanes) <= least * 7.0 / 6.0).unwrap_or(8);
        let planes = (self.rule.dimensions == 3).then_some((Planes, 64));
        [(Patch, patch), (Threads, threads), (Blocks, blocks), (Lanes, lanes)]
            .into_iter()
            .chain(planes)
            .collect()
    }

    /// Only `patch`, `threads` and `blocks` change the source, so these take at most four modules.
    fn sweeps(&self) -> Vec<KernelShape> {
        let estimate = self.estimate();
        let patch = estimate[Patch];
        let mut modules = vec![estimate.clone()];
        match patch {
            // A larger tile has less around it.
            1 => modules.push(self.sweep(1, 256, 1)),
            // A lower patch leaves registers for more threads, which hide more of memory's latency.
            _ => modules.extend([self.sweep(patch / 2, 128, 4), self.sweep(patch / 2, 256, 2)]),
        }
        // A higher one loads fewer rows twice. It has about one more vector in flight for each point of the rule.
        let vectors = 2 * patch * self.held_vectors() + self.rule.points().count() as u32;
        if patch < 8 && 4 * vectors <= MAX_REGISTERS {
            modules.push(self.sweep(2 * patch, 128, 2));
        }
        let of_two_widths = |shape: KernelShape| {
            let other = shape.with([(Lanes, if shape[Lanes] == 32 { 16 } else { 2 * shape[Lanes] })]);
            [shape, other]
        };
        let of_other_depths = [32, 128].map(|planes| estimate.with([(Planes, planes)]));
        modules.into_iter().flat_map(of_two_widths).chain(of_other_depths).collect()
    }

    /// Only `cells` and `ahead` change the source, so these take at most four modules.
    fn strips(&self, levels: u32) -> Vec<KernelShape> {
        let estimate = self.estimate();
        let cells = estimate[Cells];
        // A wider or longer strip overlaps its neighbours less. A narrower or shorter one fills the GPU more evenly.
        let (modules, other_rows, extreme_rows) = match self.rule.dimensions {
            2 => ([(cells, 3), (cells, 6), (2 * cells, 2), (2 * cells, 4)], 256, &[64, 512][..]),
            _ => ([(6, 2), (6, 1), (4, 2), (8, 1)], 64, &[32][..]),
        };
        let modules = modules.map(|(cells, ahead)| estimate.with([(Cells, cells), (Ahead, ahead)]));
        // In 3D the compiler takes up to this many more, for the rows that warps trade.
        let spare = if self.rule.dimensions == 3 { 24 } else { 0 };
        let fits =
            |shape: &KernelShape| strip_registers(shape, levels, self.value_bytes) + spare <= MAX_REGISTERS;
        let of_two_lengths = |shape: KernelShape| [shape.clone(), shape.with([(Rows, other_rows)])];
        let extremes = extreme_rows.iter().map(|&rows| estimate.with([(Rows, rows)]));
        modules.into_iter().filter(fits).flat_map(of_two_lengths).chain(extremes).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rule::Form;
    use crate::rule::built_in::{FivePoint, SevenPoint, star};

    /// Calls `visit` for the kernel of each of the suite's own rules, at each K and precision.
    fn for_each_kernel(mut visit: impl FnMut(&Shapes)) {
        let stars = (1..=8).flat_map(|radius| {
            [(2, false), (2, true), (3, false), (3, true)]
                .map(|(axes, corners)| (star(axes, [radius; 3], corners), 1))
        });
        let crosses = [TracedRule::of(&FivePoint, Form::Jacobi), TracedRule::of(&SevenPoint, Form::Jacobi)];
        let crosses = crosses.iter().flat_map(|rule| (1..=16).map(|levels| (rule.clone(), levels)));
        for (rule, round_levels) in stars.chain(crosses) {
            for value_bytes in [4, 8] {
                visit(&Shapes { rule: &rule, round_levels, value_bytes });
            }
        }
    }

    #[test]
    fn each_listed_shape_is_the_built_in_one_of_a_kernel() {
        let mut built_in = Vec::new();
        for_each_kernel(|shapes| built_in.push((shapes.name(), shapes.built_in().to_string())));
        for &(name, shape) in BUILT_IN {
            assert!(built_in.contains(&(name.into(), shape.into())), "{name}: {shape}");
        }
    }

    #[test]
    fn candidates_are_few_and_can_be_forced_and_the_built_in_one_is_first() {
        for_each_kernel(|shapes| {
            let candidates = shapes.candidates([512, 512, if shapes.rule.dimensions == 3 { 512 } else { 1 }]);
            assert!((3..=11).contains(&candidates.len()), "{}: {candidates:?}", shapes.name());
            assert_eq!(candidates[0], shapes.built_in());
            for shape in candidates {
                assert_eq!(shapes.forced(&shape.to_string().parse().unwrap()), Ok(shape));
            }
        });
    }
}
