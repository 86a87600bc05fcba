//! Which kernel applies the rule, its source for a shape, and how a launch of it is cut into tiles.
//!
//! A *pass* is one launch that reads the cells and writes them again. `sweep.cu` does one level of any rule in
//! a pass, and `strips.cu` several levels of a five-point or seven-point rule: any rule of one field that reads
//! only a cell and its nearest neighbour on each side. That kernel also packs and seals, so a round on one GPU is
//! then two launches.
//!
//! A launch takes fewer `rows` or `planes` than its shape allows if it would otherwise not fill the GPU twice. A forced
//! shape that needs more registers than a thread can have gives the right values, slowly.

use super::parameters::Tiling;
use super::rule::Schedule;
use crate::kernel_shape::{KernelShape, Knob};
use crate::kernels::common::cuda::Divisor;
use crate::rule::TracedRule;

/// The most levels in a pass, in 2D and in 3D. More would not fit in registers.
const MAX_LEVELS: [u32; 2] = [16, 4];
/// The warps that share a tile of a 3D strip.
const TEAM_WARPS: u32 = 8;
/// Tiles begin at a multiple of this many bytes, so that no two store to one sector.
const SECTOR_BYTES: u32 = 32;
/// A launch takes shorter tiles rather than fill the GPU fewer times than this.
const FEWEST_WAVES: u64 = 2;

/// The levels of one pass of `strips.cu`, if that kernel suits the rule. A round's passes share its levels evenly.
pub(super) fn strip_levels(rule: &TracedRule, round_levels: u32) -> Option<u32> {
    let is_a_cross =
        rule.reach()[..rule.dimensions].iter().all(|&reach| reach == [1, 1]) && !rule.reads_diagonals();
    let passes = round_levels.div_ceil(MAX_LEVELS[rule.dimensions - 2]);
    (round_levels > 1 && is_a_cross && rule.coupled_fields() == 1).then(|| round_levels.div_ceil(passes))
}

/// Whether a GPU does all the levels of a round in one pass, and so needs no scratch arrays.
pub(crate) fn is_one_pass(rule: &TracedRule, round_levels: u32) -> bool {
    strip_levels(rule, round_levels) == Some(round_levels)
}

/// About as many registers as a thread of `strips.cu` needs.
pub(super) fn strip_registers(shape: &KernelShape, levels: u32, value_bytes: u32) -> u32 {
    let layers = 2 * levels + shape[Knob::Ahead] + 2;
    layers * shape[Knob::Cells] * value_bytes / 4 + 2 * levels + 52
}

/// The thread blocks that fit on a multiprocessor if each thread has about this many registers.
fn resident_blocks(threads: u32, registers: u32) -> u32 {
    ((64 << 10) / (threads * registers.next_multiple_of(8))).max(1)
}

#[derive(Clone, Copy)]
enum Kind {
    Sweep {
        most_lanes: u32,
        most_planes: u32,
        patch_rows: u32,
        warm_up: u32,
    },
    /// `most_cells` is what a team can store of a layer, along x and y.
    Strips {
        most_cells: [u32; 2],
        rows: u32,
        team_warps: u32,
    },
}

#[derive(Clone)]
pub(super) struct PassKernel {
    pub name: &'static str,
    /// Its constants and its code.
    pub source: String,
    pub levels: u32,
    pub threads: u32,
    /// The thread blocks that run at once on a multiprocessor, at least.
    blocks: u32,
    kind: Kind,
    dimensions: usize,
    reach: [[u32; 2]; 3],
    value_bytes: u32,
}

impl PassKernel {
    /// `shape` is one of the rule's [`Shapes`](super::Shapes).
    pub fn new(rule: &TracedRule, round_levels: u32, value_bytes: u32, shape: &KernelShape) -> Self {
        match strip_levels(rule, round_levels) {
            Some(levels) => Self::strips(rule, levels, value_bytes, shape),
            None => Self::sweep(rule, value_bytes, shape),
        }
    }

    fn sweep(rule: &TracedRule, value_bytes: u32, shape: &KernelShape) -> Self {
        let schedule = Schedule::of_sweep(rule);
        let (patch_rows, threads, blocks) = (shape[Knob::Patch], shape[Knob::Threads], shape[Knob::Blocks]);
        let (most_lanes, most_planes) = (shape[Knob::Lanes], shape.get(Knob::Planes).unwrap_or(1));
        let farthest_plane = |field| {
            let planes = rule.points().filter(|point| point.field == field).map(|point| point.offset[2]);
            planes.max().unwrap_or(0).to_string()
        };
        let farthest_planes: Vec<_> = (0..rule.results.len()).map(farthest_plane).collect();
        let constants = [
            ("VECTOR_CELLS", 16 / value_bytes),
            ("PATCH_ROWS", patch_rows),
            ("CARRIED", schedule.carried()),
            ("WARM_UP", schedule.warm_up),
        ];
        let code = [
            &format!("#define FARTHEST_PLANES {{{}}}", farthest_planes.join(", ")),
            &schedule.function("streamed_rule"),
            include_str!("sweep.cu"),
        ];
        let kind = Kind::Sweep { most_lanes, most_planes, patch_rows, warm_up: schedule.warm_up };
        let (dimensions, reach, source) = (rule.dimensions, rule.reach(), String::new());
        Self { name: "sweep", source, levels: 1, threads, blocks, kind, dimensions, reach, value_bytes }
            .with_source(&constants, &code)
    }

    fn strips(rule: &TracedRule, levels: u32, value_bytes: u32, shape: &KernelShape) -> Self {
        let cells = shape[Knob::Cells];
        let (columns, team_warps) = if rule.dimensions == 2 { (cells, 1) } else { (2, TEAM_WARPS) };
        let vector_cells = if (columns * value_bytes).is_multiple_of(16) { 16 / value_bytes } else { 2 };
        let (lane_rows, margin) = (cells / columns, levels.next_multiple_of(vector_cells));
        let sector = SECTOR_BYTES / value_bytes;
        let most_cells = [
            (32 * columns - 2 * margin) / sector * sector,
            (team_warps * lane_rows).saturating_sub(2 * levels),
        ];
        let constants = [
            ("VECTOR_CELLS", vector_cells),
            ("LANE_COLUMNS", columns),
            ("LANE_ROWS", lane_rows),
            ("LOADS_AHEAD", shape[Knob::Ahead]),
            ("TEAM_WARPS", team_warps),
            ("MARGIN", margin),
        ];
        let kind = Kind::Strips { most_cells, rows: shape[Knob::Rows], team_warps };
        let threads = 32 * team_warps.max(4);
        let blocks = resident_blocks(threads, strip_registers(shape, levels, value_bytes));
        let (dimensions, reach, source) = (rule.dimensions, rule.reach(), String::new());
        Self { name: "strips", source, levels, threads, blocks, kind, dimensions, reach, value_bytes }
            .with_source(
                &constants,
                &[include_str!("messages.cu"), include_str!("portions.cu"), include_str!("strips.cu")],
            )
    }

    fn with_source(self, constants: &[(&str, u32)], code: &[&str]) -> Self {
        let common = [("LEVELS", self.levels), ("PASS_THREADS", self.threads), ("PASS_BLOCKS", self.blocks)];
        let constants =
            common.iter().chain(constants).map(|(name, value)| format!("constexpr int {name} = {value};\n"));
        let reach = format!("#define REACH {:?}", self.reach).replace('[', "{").replace(']', "}");
        let source =
            [&constants.collect::<String>(), &reach, include_str!("tiles.cu"), &code.join("\n")].join("\n");
        Self { source, ..self }
    }

    /// Whether the pass that ends a round also packs and seals.
    pub fn packs(&self) -> bool {
        matches!(self.kind, Kind::Strips { .. })
    }

    /// The tiles of a pass over blocks of up to this size, with at most `levels_after` left of the round.
    /// `arrays` is the launch's chares times their groups of coupled fields.
    pub fn tiling(&self, block: [u32; 3], levels_after: u32, arrays: u64, multiprocessors: u32) -> Tiling {
        let sector = SECTOR_BYTES / self.value_bytes;
        let mut before = self.reach.map(|[low, _]| levels_after * low);
        before[0] = before[0].next_multiple_of(sector);
        let extent = [0, 1, 2].map(|axis| before[axis] + block[axis] + levels_after * self.reach[axis][1]);
        let evenly = |axis: usize, most: u32| extent[axis].div_ceil(extent[axis].div_ceil(most));
        // `shortest` is the length along the last axis at which a tile spends half its steps getting started.
        let (mut size, lanes, threads, shortest) = match self.kind {
            Kind::Sweep { most_lanes, most_planes, patch_rows, warm_up } => {
                let vector_cells = 16 / self.value_bytes;
                let lanes = extent[0].div_ceil(vector_cells).next_power_of_two().min(most_lanes);
                let patches_down = extent[1].div_ceil(patch_rows).min(self.threads).next_power_of_two();
                let threads = (lanes * patches_down).clamp(32, self.threads);
                let size = [lanes * vector_cells, threads / lanes * patch_rows, evenly(2, most_planes)];
                (size, lanes, threads, (self.dimensions == 3).then_some(warm_up.max(2)))
            }
            Kind::Strips { most_cells: [columns, team_rows], rows, team_warps } => {
                let height = evenly(1, if self.dimensions == 2 { rows } else { team_rows });
                let size = [evenly(0, columns).next_multiple_of(sector), height, evenly(2, rows)];
                (size, 32, 32 * team_warps, Some(2 * self.levels))
            }
        };
        let counts = |size: [u32; 3]| [0, 1, 2].map(|axis| extent[axis].div_ceil(size[axis]));
        let tiles = |size| counts(size).into_iter().product::<u32>();
        let enough = FEWEST_WAVES * u64::from(multiprocessors * self.blocks * self.threads / threads);
        let last = self.dimensions - 1;
        while shortest.is_some_and(|shortest| size[last] >= 2 * shortest)
            && arrays * u64::from(tiles(size)) < enough
        {
            size[last] = size[last].div_ceil(2);
        }
        Tiling {
            origin: before.map(|cells| -(cells as i32)),
            size,
            tiles: Divisor::new(tiles(size)),
            across: Divisor::new(counts(size)[0]),
            down: Divisor::new(counts(size)[1]),
            thread_bits: threads.ilog2(),
            lane_bits: lanes.ilog2(),
        }
    }
}
