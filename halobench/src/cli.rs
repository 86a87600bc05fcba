//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

const VERSION: &str =
    concat!(env!("CARGO_PKG_VERSION"), " (commit ", env!("HALOBENCH_COMMIT"), "; features: none)");

/// Sweep the halo-exchange benchmarks, plot their results and compare two sets of them.
#[derive(Parser)]
#[command(version = VERSION, after_help = "\
Examples:
  halobench sweep quick --out out/quick
  halobench report results.csv charm.log --out out/report
  halobench compare out/before out/after")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run every case of a plan, then report. Run it again to resume
    #[command(after_help = "\
Built-in plans:
  quick           chare counts, reuse policies and the race, in under a minute
  overdecomp      how many chares per device, in 2D and 3D
  reuse           each policy's cost, and its verdict under lag on both stencils
  transports      each path between ranks, under the stencil and under pingpong
  latency-hiding  how much added latency more chares hide
  scaling         strong and weak

Exit status: 0 all as expected, races caught in unsafe modes included; 1 a launch failed; 2 bad plan;
3 a safe mode failed verification; 4 a launch hung or lost a peer.

Examples:
  halobench sweep quick --out out/quick
  halobench sweep scaling --launcher 'srun --gpus-per-node 4' --out out/scaling
  halobench sweep my-plan.toml --dry-run")]
    Sweep(SweepArgs),
    /// Turn results into answers, a table, plots and one page
    #[command(after_help = "\
Examples:
  halobench report results.csv --out out/report
  halobench report out/quick charm-logs/*.log --out out/both")]
    Report(ReportArgs),
    /// Tell whether NEW is slower than OLD, or newly wrong
    #[command(after_help = "\
Exit status: 0 no regression; 1 cannot tell (no match, too few repetitions, a launch newly failed);
3 a regression.

Examples:
  halobench compare old.csv new.csv --threshold 10%
  halobench compare out/mpis out/mpis --old-label openmpi --new-label mpich")]
    Compare(CompareArgs),
    /// Print shell completions
    #[command(after_help = "Example:\n  source <(halobench completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct SweepArgs {
    /// A built-in plan's name, or a TOML file
    pub plan: PathBuf,
    /// Where results.csv and report.html go
    #[arg(long, value_name = "DIR", required_unless_present = "dry_run")]
    pub out: Option<PathBuf>,
    /// mpirun or srun, with any flags of its own, or none [default: mpirun for several ranks, if installed]
    #[arg(long, value_name = "COMMAND")]
    pub launcher: Option<String>,
    /// Print each case's command, and measure nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Run again the launches that are recorded as failed or hung
    #[arg(long)]
    pub retry_failed: bool,
}

#[derive(Args)]
pub struct ReportArgs {
    /// Benchmark CSV files, Charm++ logs, or directories that a sweep wrote
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Where report.html, summary.csv and plots/ go
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
}

#[derive(Args)]
pub struct CompareArgs {
    /// The baseline: a CSV file, a Charm++ log, or a directory that a sweep wrote
    pub old: PathBuf,
    /// The results to judge
    pub new: PathBuf,
    /// The slowdown that counts as a regression
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = percent)]
    pub threshold: f64,
    /// Use only the rows of OLD with this label
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub old_label: Option<String>,
    /// Use only the rows of NEW with this label
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub new_label: Option<String>,
}

fn percent(typed: &str) -> Result<f64, String> {
    match typed.trim_end_matches('%').trim().parse::<f64>() {
        Ok(value) if value > 0.0 && value < 1.0 && !typed.ends_with('%') => {
            Err(format!("it could be a fraction or a percentage; write {}% or {value}%", value * 100.0))
        }
        Ok(value) if value.is_finite() && value >= 0.0 => Ok(value),
        _ => Err("expected a percentage such as 5%".into()),
    }
}
