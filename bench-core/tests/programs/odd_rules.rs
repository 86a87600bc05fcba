//! Rules that go where the examples do not, for the tests beside this folder.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bench_core::{
    Benchmark, Cells, Faces, HaloOptions, ModelOptions, Number, Options, Rule, RuntimeOptions, Stencil,
    TuningOptions,
};

/// Three coupled fields, every operation, and a footprint that differs on each side and has diagonals.
struct Lopsided;

impl Rule<3> for Lopsided {
    const DIMENSIONS: usize = 2;

    fn name(&self) -> String {
        "lopsided".into()
    }

    #[inline(always)]
    fn update<N: Number>(&self, at: impl Fn(usize, [i32; 3]) -> N) -> [N; 3] {
        let (a, b, c) = (at(0, [-3, 0, 0]), at(2, [1, 2, 0]), at(1, [0, 0, 0]));
        [
            (a * 0.3 + b * c).abs().sqrt(),
            (-a).max(b - 0.7) / (c * c + 1.5),
            (N::from(0.9) - at(2, [-1, 1, 0])).min(a / 1.1),
        ]
    }
}

/// Reads one field at one offset.
struct Shift(usize, [i32; 3]);

impl Rule for Shift {
    const DIMENSIONS: usize = 2;

    fn name(&self) -> String {
        "shift".into()
    }

    fn update<N: Number>(&self, at: impl Fn(usize, [i32; 3]) -> N) -> [N; 1] {
        [at(self.0, self.1)]
    }
}

struct Drift;

impl Stencil for Drift {
    fn name(&self) -> String {
        "drift".into()
    }

    fn reads(&self) -> Faces {
        Faces::RIGHT | Faces::UP
    }

    fn update(&self, c: Cells) -> f64 {
        c.right * 0.6 + c.up * 0.3 - c.centre * 0.1
    }

    fn cuda(&self) -> String {
        "right * 0.6 + up * 0.3 - centre * 0.1".into()
    }
}

/// Some cells of its first field become NaN, and some of its second overflow.
struct Unstable;

impl Rule<2> for Unstable {
    const DIMENSIONS: usize = 2;

    fn name(&self) -> String {
        "unstable".into()
    }

    fn update<N: Number>(&self, at: impl Fn(usize, [i32; 3]) -> N) -> [N; 2] {
        let square = at(1, [0, 1, 0]) * at(1, [0, 1, 0]);
        [(at(0, [-1, 0, 0]) - 0.1).sqrt(), square * square * 1024.0]
    }
}

/// Makes every cell a NaN, whose sign and payload differ from one evaluation to the next, as two devices' may.
struct AnyNan;

impl Stencil for AnyNan {
    fn name(&self) -> String {
        "any-nan".into()
    }

    fn update(&self, _: Cells) -> f64 {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        f64::from_bits(0x7ff8 << 48 | CALLS.fetch_add(1, Relaxed).rotate_right(1))
    }

    fn cuda(&self) -> String {
        "__longlong_as_double(0xfff8ull << 48 | (unsigned)clock64())".into()
    }
}

/// Has three dimensions, and reads only along x and y.
struct Planar;

impl Rule for Planar {
    fn name(&self) -> String {
        "planar".into()
    }

    fn update<N: Number>(&self, at: impl Fn(usize, [i32; 3]) -> N) -> [N; 1] {
        [(at(0, [-1, 0, 0]) + at(0, [1, 0, 0]) + at(0, [0, -1, 0]) + at(0, [0, 1, 0])) * 0.25]
    }
}

/// Every operation, on a cell and its four nearest neighbours.
struct Limited;

impl Rule for Limited {
    const DIMENSIONS: usize = 2;

    fn name(&self) -> String {
        "limited".into()
    }

    #[inline(always)]
    fn update<N: Number>(&self, at: impl Fn(usize, [i32; 3]) -> N) -> [N; 1] {
        let (centre, slope) = (at(0, [0; 3]), (at(0, [-1, 0, 0]) - at(0, [1, 0, 0])).abs().sqrt());
        let other = (-at(0, [0, -1, 0])).max(at(0, [0, 1, 0]) - 0.7) / (centre * centre + 1.5);
        [(slope * 0.6 + other).min(N::from(0.5))]
    }
}

/// Reads to its left when it is first called, and after that to its right.
struct Fickle;

impl Rule for Fickle {
    const DIMENSIONS: usize = 2;

    fn name(&self) -> String {
        "fickle".into()
    }

    fn update<N: Number>(&self, at: impl Fn(usize, [i32; 3]) -> N) -> [N; 1] {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        [at(0, if CALLS.fetch_add(1, Relaxed) == 0 { [-1, 0, 0] } else { [1, 0, 0] })]
    }
}

/// Maxwell's equations on a staggered grid: E is fields 0 to 2, and H is 3 to 5.
struct Yee;

impl Rule<6> for Yee {
    fn name(&self) -> String {
        "yee".into()
    }

    fn update<N: Number>(&self, at: impl Fn(usize, [i32; 3]) -> N) -> [N; 6] {
        std::array::from_fn(|field| {
            let (other, sign) = if field < 3 { (3, -1) } else { (0, 1) };
            let difference = |component: usize, axis: usize| {
                let mut offset = [0; 3];
                offset[axis % 3] = sign;
                at(other + component % 3, [0; 3]) - at(other + component % 3, offset)
            };
            at(field, [0; 3]) + (difference(field + 2, field + 1) - difference(field + 1, field + 2)) * 0.25
        })
    }
}

/// Three fields that are read to different depths, with their own starts and their own values outside the grid.
struct Layered;

impl Rule<3> for Layered {
    const DIMENSIONS: usize = 2;

    fn name(&self) -> String {
        "layered".into()
    }

    fn update<N: Number>(&self, at: impl Fn(usize, [i32; 3]) -> N) -> [N; 3] {
        [at(0, [-3, 0, 0]) - at(1, [1, -1, 0]), at(2, [0; 3]) + at(1, [-1, 0, 0]), at(0, [2, 1, 0])]
    }

    fn start<N: Number>(&self, field: usize, [x, y, _]: [N; 3], noise: N) -> N {
        [noise, x * 0.1 + noise, (x - y).abs().sqrt()][field]
    }

    fn outside(&self, field: usize) -> f64 {
        [0.0, 1.0, -0.3][field]
    }
}

/// The same for the fused kernels.
struct ColdWall;

impl Rule for ColdWall {
    const DIMENSIONS: usize = 2;

    fn name(&self) -> String {
        "cold-wall".into()
    }

    fn update<N: Number>(&self, at: impl Fn(usize, [i32; 3]) -> N) -> [N; 1] {
        [(at(0, [-1, 0, 0]) + at(0, [1, 0, 0]) + at(0, [0, -1, 0]) + at(0, [0, 1, 0])) * 0.25]
    }

    fn start<N: Number>(&self, _: usize, [x, y, _]: [N; 3], noise: N) -> N {
        x + y * 100.0 + noise
    }

    fn outside(&self, _: usize) -> f64 {
        -40.0
    }
}

#[derive(clap::Parser)]
struct Cli {
    /// The rule's name, or a shift's field and offset, as in 0,1,-2,0
    rule: String,
    /// Every side of the grid [default: 37 x 23 x 64]
    #[arg(long)]
    side: Option<u64>,
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    halo: HaloOptions,
    #[command(flatten)]
    runtime: RuntimeOptions,
    #[command(flatten)]
    tuning: TuningOptions,
}

fn main() -> std::process::ExitCode {
    bench_core::main(|Cli { rule, side, model, options, halo, runtime, tuning }| {
        let mut benchmark = match Vec::from_iter(rule.split(',').flat_map(str::parse::<i32>))[..] {
            [field, dx, dy, dz] => Benchmark::with_rule(Shift(field as usize, [dx, dy, dz]), options),
            _ if rule == "drift" => Benchmark::new(Drift, options),
            _ if rule == "unstable" => Benchmark::with_rule(Unstable, options),
            _ if rule == "any-nan" => Benchmark::new(AnyNan, options),
            _ if rule == "planar" => Benchmark::with_rule(Planar, options),
            _ if rule == "limited" => Benchmark::with_rule(Limited, options),
            _ if rule == "fickle" => Benchmark::with_rule(Fickle, options),
            _ if rule == "yee" => Benchmark::with_rule(Yee, options),
            _ if rule == "layered" => Benchmark::with_rule(Layered, options),
            _ if rule == "cold-wall" => Benchmark::with_rule(ColdWall, options),
            _ => Benchmark::with_rule(Lopsided, options),
        };
        benchmark.grid = [37, 23, 64].map(|default| side.or(Some(default)));
        (benchmark.halo, benchmark.model, benchmark.runtime) = (halo, model, runtime);
        (benchmark.warmup, benchmark.iterations, benchmark.tuning) = (1, 4, tuning);
        Ok(benchmark)
    })
}
