//! Latency and windowed bandwidth of device buffers between pairs of ranks, with every payload checked.

mod alarm;
mod by_get;
mod fault;
mod measure;
mod pairs;
mod payloads;
#[cfg(feature = "mpi")]
mod plain_mpi;
mod record;
mod run;
mod way;

use std::path::PathBuf;
use std::time::Duration;

use bench_core::harness::{Job, time};
use bench_core::{DeviceKind, Fault, NetworkOptions, RegistrationMode};
use clap::value_parser;
use way::Way;

const EXAMPLES: &str = "\
Examples:
  mpirun -n 2 pingpong --csv pingpong.csv
  mpirun -n 2 pingpong --transport ipc,plain-mpi --registration pool --max-size 4K
  mpirun -n 8 pingpong --transport auto --registration pool --source-completions on --size-factor 1024 --reps 3 --csv pairs.csv

Two ranks measure from rank 0 to rank 1. More measure every pair in both directions, and `halobench check` names a
slow rank or link from their rows.";

/// The largest message.
const MAX_SIZE: u64 = 1 << 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Completions {
    /// The sender waits until it hears that its buffer has been read
    On,
    /// It trusts the peer's reply
    Off,
}

/// Latency and bandwidth of device buffers between pairs of ranks, with every payload checked
#[derive(clap::Parser)]
#[command(after_help = EXAMPLES)]
struct Cli {
    /// The paths to measure, separated by commas [default: all that work here, but auto]
    #[arg(long, value_name = "LIST", value_enum, value_delimiter = ',')]
    transport: Vec<Way>,
    /// The registration modes, for the transports that register memory
    #[arg(
        long,
        value_name = "LIST",
        value_enum,
        value_delimiter = ',',
        default_value = "pool,once,per-message"
    )]
    registration: Vec<RegistrationMode>,
    /// Whether gets are measured with source completions, without, or both ways
    #[arg(long, value_name = "LIST", value_enum, value_delimiter = ',', default_value = "on,off")]
    source_completions: Vec<Completions>,
    /// The first size. K, M and G are powers of 1024
    #[arg(long, value_name = "BYTES", default_value_t = 1, value_parser = size)]
    min_size: u64,
    /// No size is larger
    #[arg(long, value_name = "BYTES", default_value = "4M", value_parser = size)]
    max_size: u64,
    /// Each size is this many times the last
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u32).range(2..))]
    size_factor: u32,
    /// Round trips for each size, and as many messages for its bandwidth [default: 512, and fewer from 256 KiB on]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000_000))]
    iters: Option<u32>,
    /// Messages in flight for the bandwidth
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u32).range(1..=4096))]
    window: u32,
    /// Where the buffers are
    #[arg(long, value_enum, default_value_t)]
    device: DeviceKind,
    /// Measure one pair while the others rest, instead of rounds of disjoint pairs
    #[arg(long)]
    one_at_a_time: bool,
    /// Pair each rank with about N ranks of other hosts, and at most N of its own [default: with all]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    sample: Option<u32>,
    /// Seeds the choice of --sample
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Repeat every measurement; a row each [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    reps: Option<u32>,
    /// Soak: repeat every measurement until this much time has passed, such as 10m
    #[arg(long, value_name = "TIME", value_parser = time)]
    duration: Option<Duration>,
    /// Inject slow or corrupt; iterations are that rank's round trips, from 0 and with the warm-up
    #[arg(long, value_name = "KIND:RANK@ITER")]
    fault: Option<Fault>,
    /// Append the rows; - is standard output
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Text for the label column
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    label: Option<String>,
    #[command(flatten)]
    network: NetworkOptions,
}

impl Cli {
    /// Whether no size follows this one.
    fn is_largest(&self, bytes: u64) -> bool {
        bytes.saturating_mul(self.size_factor.into()) > self.max_size
    }
}

fn size(typed: &str) -> Result<u64, &'static str> {
    let (digits, unit) = typed.split_at(typed.find(|c: char| !c.is_ascii_digit()).unwrap_or(typed.len()));
    let power = ["", "K", "M", "G"]
        .iter()
        .position(|prefix| unit.trim_end_matches("iB").eq_ignore_ascii_case(prefix));
    let bytes =
        power.zip(digits.parse::<u64>().ok()).and_then(|(power, count)| count.checked_mul(1 << (10 * power)));
    bytes.filter(|bytes| (1..=MAX_SIZE).contains(bytes)).ok_or("give 1 to 4G bytes, such as 8, 4K or 1M")
}

fn main() -> std::process::ExitCode {
    let (job, cli) = Job::start();
    let status = run::run(&job, &cli);
    job.finish(status)
}
