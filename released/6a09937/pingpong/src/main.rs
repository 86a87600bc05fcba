//! Latency and windowed bandwidth of device buffers between two ranks, with every payload checked.

mod by_get;
mod measure;
mod payloads;
#[cfg(feature = "mpi")]
mod plain_mpi;
mod run;

use std::path::PathBuf;

use bench_core::harness::Job;
use bench_core::{DeviceKind, NetworkOptions, RegistrationMode};
use clap::value_parser;

const EXAMPLES: &str = "\
Examples:
  mpirun -n 2 pingpong --csv pingpong.csv
  mpirun -n 2 pingpong --transport ipc,plain-mpi --registration pool --max-size 4K";

/// The largest message.
const MAX_SIZE: u64 = 1 << 32;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Way {
    /// Gets through CUDA IPC or shared memory
    Ipc,
    /// Gets by RDMA READ
    Verbs,
    /// Gets over MPI messages
    Mpi,
    /// Copied to host memory, and pushed by MPI
    Staged,
    /// MPI_Send and MPI_Recv of the same device buffers, with any staging that they need
    PlainMpi,
}

/// Latency and bandwidth of device buffers between two ranks, with every payload checked
#[derive(clap::Parser)]
#[command(after_help = EXAMPLES)]
struct Cli {
    /// The paths to measure, separated by commas [default: all that work here]
    #[arg(long, value_name = "LIST", value_enum, value_delimiter = ',')]
    transport: Vec<Way>,
    /// The registration modes for ipc and verbs
    #[arg(
        long,
        value_name = "LIST",
        value_enum,
        value_delimiter = ',',
        default_value = "pool,once,per-message"
    )]
    registration: Vec<RegistrationMode>,
    /// The first size; each after it is twice the last. K, M and G are powers of 1024
    #[arg(long, value_name = "BYTES", default_value_t = 1, value_parser = size)]
    min_size: u64,
    /// No size is larger
    #[arg(long, value_name = "BYTES", default_value = "4M", value_parser = size)]
    max_size: u64,
    /// Round trips for each size, and as many messages for its bandwidth [default: 512, and fewer from 256 KiB on]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000_000))]
    iters: Option<u32>,
    /// Messages in flight for the bandwidth
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u32).range(1..=4096))]
    window: u32,
    /// Where the buffers are
    #[arg(long, value_enum, default_value_t)]
    device: DeviceKind,
    /// Repeat every measurement; a row each
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    reps: u32,
    /// Append the rows; - is standard output
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Text for the label column
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    label: Option<String>,
    #[command(flatten)]
    network: NetworkOptions,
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
