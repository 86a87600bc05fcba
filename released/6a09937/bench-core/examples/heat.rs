//! A stencil of your own, on everything that the suite has: heat flow that is faster along x.
//!
//!     cargo run --release --example heat -- --side 1024 --along-x 0.3 --reuse callback-double

use bench_core::{Benchmark, Cells, Options, Stencil};

struct Heat {
    along_x: f64,
    along_y: f64,
}

impl Stencil for Heat {
    fn name(&self) -> String {
        format!("heat {} {}", self.along_x, self.along_y)
    }

    #[inline]
    fn update(&self, c: Cells) -> f64 {
        c.centre
            + self.along_x * (c.left + c.right - 2.0 * c.centre)
            + self.along_y * (c.up + c.down - 2.0 * c.centre)
    }

    // The same operations in the same order. `{:?}` prints enough digits to give the same bits.
    fn cuda(&self) -> String {
        let Self { along_x, along_y } = self;
        format!(
            "centre + {along_x:?} * (left + right - 2.0 * centre) + {along_y:?} * (up + down - 2.0 * centre)"
        )
    }
}

/// Anisotropic heat flow
#[derive(clap::Parser)]
#[command(name = "heat")]
struct Cli {
    /// The grid's width and height
    #[arg(long)]
    side: Option<u64>,
    /// A block's width and height
    #[arg(long)]
    block: Option<u64>,
    /// Timed iterations
    #[arg(long, default_value_t = 100)]
    iters: u32,
    /// The coefficient along x
    #[arg(long, default_value_t = 0.3)]
    along_x: f64,
    /// The coefficient along y
    #[arg(long, default_value_t = 0.1)]
    along_y: f64,
    #[command(flatten)]
    options: Options,
}

fn main() -> std::process::ExitCode {
    bench_core::main(|Cli { side, block, iters, along_x, along_y, options }| {
        let mut benchmark = Benchmark::new(Heat { along_x, along_y }, options);
        benchmark.grid = [side; 3];
        benchmark.block = [block; 3];
        benchmark.iterations = iters;
        Ok(benchmark)
    })
}
