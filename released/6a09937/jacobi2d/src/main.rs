//! The example to read: 2D Jacobi on chares, always with a safe exchange.

use bench_core::{BasicOptions, Benchmark, Jacobi2d, Options, Reuse};

const EXAMPLES: &str = "\
Examples:
  jacobi2d -W 12 -H 8 -w 4 -h 4 -i 7 -u 2 -p
  mpirun -n 2 jacobi2d -W 4096 -H 4096 -w 512 -h 512 -a --csv out.csv";

/// Overdecomposed 2D Jacobi that proves its own result
#[derive(clap::Parser)]
#[command(after_help = EXAMPLES)]
struct Cli {
    /// Grid width [default: 16384 on a GPU, 4096 on the host]
    #[arg(short = 'W', long, value_name = "CELLS")]
    grid_width: Option<u64>,
    /// Grid height [default: 16384 on a GPU, 4096 on the host]
    #[arg(short = 'H', long, value_name = "CELLS")]
    grid_height: Option<u64>,
    /// Block width [default: a quarter of the grid]
    #[arg(short = 'w', long, value_name = "CELLS")]
    block_width: Option<u64>,
    /// Block height [default: a quarter of the grid]
    #[arg(short = 'h', long, value_name = "CELLS")]
    block_height: Option<u64>,
    /// Timed iterations
    #[arg(short, long, value_name = "N", default_value_t = 100)]
    iters: u32,
    /// Warm-up iterations
    #[arg(short = 'u', long, value_name = "N", default_value_t = 10)]
    warmup: u32,
    /// Bulk-synchronous; also reports update and communication time
    #[arg(short = 'y', long)]
    sync: bool,
    /// Zero-copy gets from two send sets in turn [default: staged through host memory]
    #[arg(short, long)]
    zero_copy: bool,
    /// The same, and each repack waits for its source completions
    #[arg(short = 'a', long)]
    callback_safe: bool,
    /// Print each block inside its ghost ring
    #[arg(short, long)]
    print: bool,
    #[command(flatten)]
    basic: BasicOptions,
}

fn main() -> std::process::ExitCode {
    bench_core::main(|cli: Cli| {
        let mut options = Options::default();
        options.basic = cli.basic;
        // Two sets are enough here: every chare receives from all that it sends to, so a
        // neighbour's next message proves that its get of the last one is over.
        options.reuse =
            cli.callback_safe.then_some(Reuse::CallbackDouble).or(cli.zero_copy.then_some(Reuse::Double));

        let mut benchmark = Benchmark::new(Jacobi2d, options);
        benchmark.grid = [cli.grid_width, cli.grid_height, None];
        benchmark.block = [cli.block_width, cli.block_height, None];
        (benchmark.iterations, benchmark.warmup) = (cli.iters, cli.warmup);
        (benchmark.synchronous, benchmark.print) = (cli.sync, cli.print);
        Ok(benchmark)
    })
}
