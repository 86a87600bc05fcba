//! Rules that go where the examples do not, for `tests/rules.rs`.

use bench_core::{Benchmark, Cells, Faces, HaloOptions, Number, Options, Rule, Stencil};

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

#[derive(clap::Parser)]
struct Cli {
    /// lopsided, drift, or a shift's field and offset, as in 0,1,-2,0
    rule: String,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    halo: HaloOptions,
}

fn main() -> std::process::ExitCode {
    bench_core::main(|Cli { rule, options, halo }| {
        let mut benchmark = match Vec::from_iter(rule.split(',').flat_map(str::parse::<i32>))[..] {
            [field, dx, dy, dz] => Benchmark::with_rule(Shift(field as usize, [dx, dy, dz]), options),
            _ if rule == "drift" => Benchmark::new(Drift, options),
            _ => Benchmark::with_rule(Lopsided, options),
        };
        (benchmark.grid, benchmark.halo) = ([Some(37), Some(23), None], halo);
        (benchmark.warmup, benchmark.iterations) = (1, 4);
        Ok(benchmark)
    })
}
