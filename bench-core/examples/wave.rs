//! A rule of your own, written once for both devices: an acoustic wave, to eighth order in space, in f32.
//!
//!     cargo run --release --example wave -- --side 128 --block 64 --reuse callback-double
//!
//! The rule reads four cells each way in the present pressure, and only the cell itself in the past one.
//! So the halo is four deep, has no corners, and carries one of the two fields.

use bench_core::{Benchmark, HaloOptions, Number, Options, Precision, Rule, RuntimeOptions, TuningOptions};

const PRESENT: usize = 0;
const PAST: usize = 1;

/// The weights of the second derivative, by the distance from the cell.
const WEIGHTS: [f64; 5] = [-205.0 / 72.0, 8.0 / 5.0, -1.0 / 5.0, 8.0 / 315.0, -1.0 / 560.0];

struct Wave {
    /// The cells that sound crosses in one step.
    courant: f64,
}

impl Rule<2> for Wave {
    const PRECISION: Precision = Precision::F32;

    fn name(&self) -> String {
        format!("wave {}", self.courant)
    }

    #[inline(always)]
    fn update<N: Number>(&self, at: impl Fn(usize, [i32; 3]) -> N) -> [N; 2] {
        let present = at(PRESENT, [0, 0, 0]);
        let mut laplacian = present * (3.0 * WEIGHTS[0]);
        for r in 1..5 {
            let along_x = at(PRESENT, [-r, 0, 0]) + at(PRESENT, [r, 0, 0]);
            let along_y = at(PRESENT, [0, -r, 0]) + at(PRESENT, [0, r, 0]);
            let along_z = at(PRESENT, [0, 0, -r]) + at(PRESENT, [0, 0, r]);
            laplacian = laplacian + (along_x + along_y + along_z) * WEIGHTS[r as usize];
        }
        let next = present * 2.0 - at(PAST, [0, 0, 0]) + laplacian * (self.courant * self.courant);
        [next, present]
    }
}

/// An acoustic wave
#[derive(clap::Parser)]
#[command(name = "wave")]
struct Cli {
    /// The grid's width, height and depth
    #[arg(long)]
    side: Option<u64>,
    /// Timed iterations
    #[arg(long, default_value_t = 100)]
    iters: u32,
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
    bench_core::main(|Cli { side, iters, options, halo, runtime, tuning }| {
        let mut benchmark = Benchmark::with_rule(Wave { courant: 0.4 }, options);
        (benchmark.grid, benchmark.iterations) = ([side; 3], iters);
        (benchmark.halo, benchmark.runtime, benchmark.tuning) = (halo, runtime, tuning);
        Ok(benchmark)
    })
}
