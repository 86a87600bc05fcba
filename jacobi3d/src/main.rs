//! 3D Jacobi: six faces, or any halo, on the same chares, engines, transports and checks.

mod d3q19;

use bench_core::{
    Benchmark, HaloOptions, Jacobi3d, ModelOptions, Options, RegistrationMode, Reuse, RuntimeOptions,
    TuningOptions, imply,
};

const EXAMPLES: &str = "\
Examples:
  mpirun -n 2 jacobi3d -x 128 -y 128 -z 128 -c 64 -a --csv out.csv
  jacobi3d -x 32 -y 32 -z 32 -c 64 -i 20 --reuse unguarded --lag 5ms
  mpirun -n 2 jacobi3d -x 64 -y 64 -z 64 --block 16 --radius 4 --corners --fields 11 -a
  mpirun -n 2 jacobi3d -x 144 -y 72 -z 50 --process-grid 2,1,1 --periodic=x --radius 3,3,0 --fields 6 -a";

#[derive(Clone, Copy, clap::ValueEnum)]
enum StencilKind {
    /// The mean of a cell and its six neighbours
    Jacobi,
    /// Lattice Boltzmann: 19 coupled fields, of which each neighbour gets five or one
    D3q19,
}

/// 3D halo exchange among many blocks (chares) on each device, measured and verified
#[derive(clap::Parser)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("imbalance", |arg| arg.short('m')), mut_arg("balance_every", |arg| arg.short('l')))]
struct Cli {
    /// Grid width [default: 512 on a GPU, 256 on the host]
    #[arg(short = 'x', long, value_name = "CELLS")]
    grid_width: Option<u64>,
    /// Grid height [default: 512 on a GPU, 256 on the host]
    #[arg(short = 'y', long, value_name = "CELLS")]
    grid_height: Option<u64>,
    /// Grid depth [default: 512 on a GPU, 256 on the host]
    #[arg(short = 'z', long, value_name = "CELLS")]
    grid_depth: Option<u64>,
    /// Blocks, cut for the fewest halo bytes [default: blocks of a quarter of each side; with --charm, one for each PE]
    #[arg(short, long, value_name = "N")]
    chares: Option<u64>,
    /// Timed iterations
    #[arg(short, long, value_name = "N", default_value_t = 100)]
    iters: u32,
    /// Warm-up iterations
    #[arg(short, long, value_name = "N", default_value_t = 10)]
    warmup: u32,
    /// Neighbours read send buffers in place (zero-copy). Alone it is --reuse double
    #[arg(short = 'd', long)]
    zero_copy: bool,
    /// Safe zero-copy: a block refills a send buffer only after its neighbours have read it (--reuse callback-double)
    #[arg(short = 'a', long)]
    callback_safe: bool,
    /// The same as --registration once
    #[arg(short = 's', long)]
    register_once: bool,
    /// Print each block inside its ghosts
    #[arg(short, long)]
    print: bool,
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
        options.reuse = options.reuse.or(cli.zero_copy.then_some(Reuse::Double));
        imply("-s", cli.register_once, &mut options.registration, RegistrationMode::Once)?;

        let mut benchmark = match cli.stencil {
            StencilKind::Jacobi => Benchmark::new(Jacobi3d, options),
            StencilKind::D3q19 => Benchmark::with_rule(d3q19::D3q19, options),
        };
        benchmark.grid = [cli.grid_width, cli.grid_height, cli.grid_depth];
        (benchmark.chares, benchmark.print) = (cli.chares, cli.print);
        (benchmark.iterations, benchmark.warmup) = (cli.iters, cli.warmup);
        (benchmark.halo, benchmark.runtime, benchmark.tuning) = (cli.halo, cli.runtime, cli.tuning);
        benchmark.model = cli.model;
        Ok(benchmark)
    })
}
