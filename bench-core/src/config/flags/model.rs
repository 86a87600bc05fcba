//! The flags that say how an application is cut, and how much it computes.

use clap::{ArgAction, Args, value_parser};

pub(crate) const MAX_WORK: u32 = 10_000;

/// Flags that a program may flatten beside [`Options`](crate::Options), and pass on in
/// [`Benchmark::model`](crate::Benchmark::model). They stand apart so that they cannot clash with a program's own.
#[derive(Args, Clone, Debug, Default)]
#[non_exhaustive]
#[command(next_help_heading = "Halo")]
pub struct ModelOptions {
    /// Instead of a block's size: this many blocks along each axis, which differ by at most one cell
    #[arg(long, value_name = "NX,NY[,NZ]", value_delimiter = ',', action = ArgAction::Set)]
    pub blocks: Vec<u32>,
    /// The ranks along each axis, numbered along x first. Each has a box of blocks [default: few halo bytes between ranks]
    #[arg(long, value_name = "PX,PY[,PZ]", value_delimiter = ',', action = ArgAction::Set)]
    pub process_grid: Vec<u32>,
    /// Do every update N times, with the same result, to stand for a costlier rule [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_WORK)))]
    pub work: Option<u32>,
}
