//! Rules that go where the examples do not, for the tests beside this folder.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bench_core::{
    Benchmark, Cells, Faces, HaloOptions, Number, Options, Rule, RuntimeOptions, Stencil, TuningOptions,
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

#[derive(clap::Parser)]
struct Cli {
    /// The rule's name, or a shift's field and offset, as in 0,1,-2,0
    rule: String,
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
    bench_core::main(|Cli { rule, options, halo, runtime, tuning }| {
        let mut benchmark = match Vec::from_iter(rule.split(',').flat_map(str::parse::<i32>))[..] {
            [field, dx, dy, dz] => Benchmark::with_rule(Shift(field as usize, [dx, dy, dz]), options),
            _ if rule == "drift" => Benchmark::new(Drift, options),
            _ if rule == "unstable" => Benchmark::with_rule(Unstable, options),
            _ if rule == "any-nan" => Benchmark::new(AnyNan, options),
            _ if rule == "planar" => Benchmark::with_rule(Planar, options),
            _ if rule == "limited" => Benchmark::with_rule(Limited, options),
            _ if rule == "fickle" => Benchmark::with_rule(Fickle, options),
            _ => Benchmark::with_rule(Lopsided, options),
        };
        (benchmark.grid, benchmark.halo, benchmark.runtime) = ([Some(37), Some(23), Some(64)], halo, runtime);
        (benchmark.warmup, benchmark.iterations, benchmark.tuning) = (1, 4, tuning);
        Ok(benchmark)
    })
}
