//! 2D Jacobi on chares, with every policy, engine and fault as a flag.

use bench_core::{
    Benchmark, Exchange, HaloOptions, Jacobi2d, ModelOptions, Options, RegistrationMode, Reuse,
    RuntimeOptions, TuningOptions, Upwind, imply,
};

const EXAMPLES: &str = "\
Examples:
  A verified run on two ranks, with a row of CSV:
    mpirun -n 2 jacobi-overdecomp -W 4096 -H 4096 -w 512 -h 512 -a --csv out.csv
  The race, caught (exit status 3):
    jacobi-overdecomp -W 256 -H 256 -w 32 -h 32 -i 20 --lag 5ms -z
  A Charm++ command line, as the same experiment:
    jacobi-overdecomp -W 2048 -H 2048 -w 512 -h 512 -z -a +p2 --charm
  A thousand schedules of four virtual ranks:
    jacobi-overdecomp -i 6 -u 0 -a --simulate 4 --schedules 1000

Exit status: 0 passed, 1 could not run, 2 bad usage, 3 verification failed, 4 a peer was lost.";

#[derive(Clone, Copy, clap::ValueEnum)]
enum StencilKind {
    /// (left + right + up + down + centre) * 0.2
    Jacobi,
    /// (left + up) * 0.25 + centre * 0.5, whose traffic goes one way
    Upwind,
}

/// 2D halo exchange among many blocks (chares) on each device, measured and verified
#[derive(clap::Parser)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("imbalance", |arg| arg.short('m')), mut_arg("balance_every", |arg| arg.short('l')))]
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
    /// Neighbours read send buffers in place (zero-copy). Alone it is --reuse unguarded, which can race
    #[arg(short, long)]
    zero_copy: bool,
    /// Safe zero-copy: a block refills a send buffer only after its neighbours have read it (--reuse callback-double)
    #[arg(short = 'a', long)]
    callback_safe: bool,
    /// Print each block inside its ghost ring
    #[arg(short, long)]
    print: bool,
    /// Exchange nothing; turns the checks off
    #[arg(short, long, conflicts_with = "empty_messages")]
    no_exchange: bool,
    /// Exchange messages of no bytes; turns the checks off
    #[arg(short, long)]
    empty_messages: bool,
    /// One stream for each block; implies --engine per-chare
    #[arg(short = 's', long)]
    one_stream: bool,
    /// Non-blocking streams; implies --engine per-chare
    #[arg(short = 'f', long)]
    nonblocking: bool,
    /// The same as --registration pool
    #[arg(short = 'P', long)]
    pool: bool,
    /// The same as --registration once
    #[arg(short, long)]
    register_once: bool,
    /// The rule for each cell
    #[arg(long, value_enum, default_value = "jacobi", help_heading = "Problem")]
    stencil: StencilKind,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    halo: HaloOptions,
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    runtime: RuntimeOptions,
    #[command(flatten)]
    tuning: TuningOptions,
}

fn main() -> std::process::ExitCode {
    bench_core::main(|cli: Cli| {
        let mut options = cli.options;
        imply("-a", cli.callback_safe, &mut options.reuse, Reuse::CallbackDouble)?;
        options.reuse = options.reuse.or(cli.zero_copy.then_some(Reuse::Unguarded));
        imply("-P", cli.pool, &mut options.registration, RegistrationMode::Pool)?;
        imply("-r", cli.register_once, &mut options.registration, RegistrationMode::Once)?;

        let mut benchmark = match cli.stencil {
            StencilKind::Jacobi => Benchmark::new(Jacobi2d, options),
            StencilKind::Upwind => Benchmark::new(Upwind, options),
        };
        benchmark.grid = [cli.grid_width, cli.grid_height, None];
        benchmark.block = [cli.block_width, cli.block_height, None];
        (benchmark.iterations, benchmark.warmup) = (cli.iters, cli.warmup);
        (benchmark.synchronous, benchmark.print) = (cli.sync, cli.print);
        (benchmark.one_stream, benchmark.nonblocking) = (cli.one_stream, cli.nonblocking);
        benchmark.exchange = match (cli.no_exchange, cli.empty_messages) {
            (true, _) => Exchange::None,
            (_, true) => Exchange::Empty,
            _ => Exchange::Halo,
        };
        (benchmark.halo, benchmark.runtime, benchmark.tuning) = (cli.halo, cli.runtime, cli.tuning);
        benchmark.model = cli.model;
        Ok(benchmark)
    })
}
