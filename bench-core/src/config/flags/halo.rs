//! The flags that describe a halo.

use clap::{Args, ValueEnum, value_parser};

use super::axes::{Radii, largest_radius};

pub(crate) const MAX_RADIUS: u32 = 32;
pub(crate) const MAX_FIELDS: u32 = 1024;
pub(crate) const MAX_EXCHANGE_EVERY: u32 = 64;

/// The floating-point type of the fields, and of every operation on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum Precision {
    /// 4 bytes
    F32,
    /// 8 bytes
    F64,
}

impl Precision {
    pub(crate) fn bytes(self) -> u32 {
        if self == Self::F32 { 4 } else { 8 }
    }
}

/// The flags that describe a halo and its block, for [`Benchmark::halo`](crate::Benchmark::halo).
///
/// They are not among [`Options`](super::Options), so that a program may have a `--block` of its own.
#[derive(Args, Clone, Debug, Default)]
#[non_exhaustive]
#[command(next_help_heading = "Halo")]
pub struct HaloOptions {
    /// A block's width, height and, in 3D, depth; one number is every side
    #[arg(long, value_name = "X,Y[,Z]", value_delimiter = ',', action = clap::ArgAction::Set)]
    pub block: Vec<u64>,
    /// A radius for each axis, in place of `radius`.
    // It must come before that field, which takes the flag's text away.
    #[command(flatten)]
    pub radii: Radii,
    /// The rule reaches this many cells along every axis, or along each, as in 3,3,0; 0 to 32 [default: 1]
    #[arg(long, value_name = "R|X,Y[,Z]", value_parser = largest_radius)]
    pub radius: Option<u32>,
    /// The rule also reads diagonal neighbours: a block has 8 in 2D, and 26 in 3D
    #[arg(long)]
    pub corners: bool,
    /// Independent fields, which travel in one message; 1 to 1,024 [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_FIELDS)))]
    pub fields: Option<u32>,
    /// The type of each value [default: f64]
    #[arg(long, value_enum)]
    pub precision: Option<Precision>,
    /// Pack, transfer, unpack and check, with no update
    #[arg(long)]
    pub exchange_only: bool,
    /// Iterations for each exchange, with halos K times as deep; 1 to 64 [default: 1]
    #[arg(long, value_name = "K", value_parser = value_parser!(u32).range(1..=i64::from(MAX_EXCHANGE_EVERY)))]
    pub exchange_every: Option<u32>,
}
