//! The flags that choose a kernel's shape.

use clap::Args;

/// Flags that a program may flatten beside [`Options`](crate::Options), and pass on in
/// [`Benchmark::tuning`](crate::Benchmark::tuning). They stand apart so that they cannot clash with a program's own.
#[derive(Args, Clone, Debug, Default)]
#[non_exhaustive]
#[command(next_help_heading = "Tuning")]
pub struct TuningOptions {
    /// Use the best shape for this case: the stored one, or else time and check each candidate, and store the winner
    /// in the file that HALOBENCH_TUNING names [default: the built-in shape]
    #[arg(long)]
    pub tune: bool,
    /// Use this shape, as the column kernel_shape has it, or any part of it, such as cells=4+rows=256
    #[arg(long, value_name = "SHAPE")]
    pub kernel_shape: Option<String>,
}
