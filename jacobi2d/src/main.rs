//! The example to read: 2D Jacobi on chares, always with a safe exchange.

use bench_core::{BasicOptions, Benchmark, Jacobi2d, Options, Reuse};

const EXAMPLES: &str = "\
Examples:
  jacobi2d -W 12 -H 8 -w 4 -h 4 -i 7 -u 2 -p
  mpirun -n 2 jacobi2d -W 4096 -H 4096 -w 512 -h 512 -a --csv out.csv";

/// 2D Jacobi on many blocks (chares) for each device, with its result verified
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
    /// A barrier after each exchange and each update, which are then timed apart
    #[arg(short = 'y', long)]
    sync: bool,
    /// Neighbours read two send buffers in turn, in place (zero-copy) [default: copy through host memory]
    #[arg(short, long)]
    zero_copy: bool,
    /// The same, and a block refills a buffer only after its neighbours have read it
    #[arg(short = 'a', long)]
    callback_safe: bool,
    /// Print each block inside its ghost ring
    #[arg(short, long)]
    print: bool,
    /// Do as Charm++ does: launch for each block, register each message, start from zeros
    #[arg(long)]
    charm: bool,
    /// Scheduler threads in each rank; also +ppn N [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Resources")]
    pes: Option<u32>,
    #[command(flatten)]
    basic: BasicOptions,
}

fn main() -> std::process::ExitCode {
    bench_core::main(|cli: Cli| {
        let mut options = Options::default();
        (options.basic, options.charm, options.pes) = (cli.basic, cli.charm, cli.pes);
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
