//! Run a stencil on overdecomposed chares, verify it, and measure it.
//!
//! A benchmark is a [`Stencil`] and a command line. It gets every engine, transport, check and
//! output of the suite:
//!
//! ```no_run
//! use bench_core::{Benchmark, Jacobi2d, Options};
//!
//! #[derive(clap::Parser)]
//! struct Cli {
//!     #[command(flatten)]
//!     options: Options,
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     bench_core::main(|cli: Cli| Ok(Benchmark::new(Jacobi2d, cli.options)))
//! }
//! ```
//!
//! `examples/heat.rs` brings a stencil of its own.

mod benchmark;
mod chare;
mod driver;
mod engine;
mod face;
mod failure;
mod grid;
#[doc(hidden)]
pub mod harness;
mod kernels;
#[doc(hidden)]
pub mod micro;
mod options;
mod pe;
mod placement;
mod plan;
mod record;
mod run;
mod scheduler;
mod share;
mod simulate;
mod stencil;
mod verify;

use std::process::ExitCode;

pub use benchmark::Benchmark;
pub use face::Faces;
pub use failure::{Failure, Result};
pub use options::{
    BasicOptions, DeviceKind, EngineKind, Exchange, Fault, Init, Map, NetworkOptions, Options,
    RegistrationMode, Reuse, TransportKind, Verify, imply,
};
pub use stencil::{Cells, Jacobi2d, Jacobi3d, Stencil, Upwind};

/// The whole of a benchmark's `main`: joins the job, parses `Cli`, and runs what `describe` makes of it.
///
/// It adds `--help`, `--version`, `--completions` and Charm++'s `+p` options to the command line.
/// A failure on any rank, or a panic, ends the whole job from within.
pub fn main<Cli: clap::Parser>(describe: impl FnOnce(Cli) -> Result<Benchmark>) -> ExitCode {
    let (job, cli) = harness::Job::start();
    let benchmark = job.agree(describe(cli));
    let status = match benchmark.options.simulate {
        Some(ranks) => job.agree(simulate::simulate(&job, &benchmark, ranks)),
        None => run::run(&job, &benchmark),
    };
    job.finish(status)
}
