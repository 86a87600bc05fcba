//! The names in the `warnings` column, what each means, and the limits at which a run warns.

/// A shorter measurement is [`Warning::TooShort`].
pub const SHORTEST_TRUSTED_US: f64 = 5000.0;
/// Repetitions whose slowest takes more times as long as their fastest are [`Warning::Noisy`].
pub const WIDEST_TRUSTED_SPREAD: f64 = 1.15;
/// A 99th percentile of more times the median is a [`Warning::LongTail`].
pub const HIGHEST_TRUSTED_TAIL: f64 = 3.0;

macro_rules! warnings {
    ($($warning:ident $name:literal $meaning:literal,)*) => {
        /// A reason to doubt a measurement.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Warning { $(#[doc = $meaning] $warning),* }

        impl Warning {
            /// Every one.
            pub const ALL: &[Warning] = &[$(Warning::$warning),*];

            /// Its word in the `warnings` column.
            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }

            /// What it means, and what to do about it.
            pub fn meaning(self) -> &'static str {
                [$($meaning),*][self as usize]
            }
        }
    };
}

warnings! {
    DebugBuild "debug-build" "The benchmark was a debug build, so its times mean little. Build with --release.",
    SimulatedDevice "simulated-device" "The device was a simulator, so its times mean nothing. Measure on a GPU.",
    NoGpuVisible "no-gpu-visible" "There was a CUDA driver but no GPU, so the cores were measured. Check nvidia-smi, or give --device host.",
    Oversubscribed "oversubscribed" "There were more busy threads than cores. Use fewer ranks or threads, or allow more cores.",
    TimeSliced "time-sliced" "Ranks took turns on one GPU. Start NVIDIA's MPS, or give each rank a GPU.",
    BusyTimeWithheld "busy-time-withheld" "Ranks shared a GPU, whose timers count every rank's kernels, so there is no profile and no load for a balancer. Give each rank a GPU.",
    VerbsFallback "verbs-fallback" "There were RDMA devices, but they could not be used, so MPI carried the gets. Run --doctor to see why.",
    GpuDirectFallback "gpudirect-fallback" "The NICs could not read GPU memory, so gets passed through host memory. Run --doctor to see why.",
    IdlePes "idle-pes" "Some scheduler threads (PEs) had no block to work on. Use more blocks, or fewer ranks or PEs.",
    TooShort "too-short" "Under 5 ms was timed. Raise the number of iterations with -i.",
    LongTail "long-tail" "The slowest iterations took over 3 times the median. Look for other load on the machine.",
    Noisy "noisy" "The repetitions differ by over 15%. Look for other load on the machine, or raise -i.",
    Converged "converged" "Most cells had stopped changing, so a stale value could pass the check. Use --init noise.",
    Nonfinite "nonfinite" "Cells became NaN or infinite, so a wrong value could pass the checks. Make the rule stable, or run fewer iterations.",
    NoHaloBetweenRanks "no-halo-between-ranks" "No halo crossed between the ranks, so no transport was measured. Cut the grid along an axis that the rule reads, with --block.",
    LatencyUnused "latency-unused" "No message went between ranks, so --latency delayed nothing. Run on two ranks or more.",
    BalancerUnused "balancer-unused" "There was only one device, so the balancer had nothing to even out. Run on two ranks or more.",
    Reconnected "reconnected" "A connection broke and was made again, and the times include the pause. Check that link.",
    SlowRank "slow-rank" "A rank took twice as long as its peers or more. Run with --per-rank-csv, and halobench check that file.",
}

impl Warning {
    /// The warning that has this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|warning| warning.name() == name)
    }

    /// The cell that lists these, each once.
    pub fn cell(warnings: impl IntoIterator<Item = Self>) -> String {
        let names = std::collections::BTreeSet::from_iter(warnings.into_iter().map(Self::name));
        Vec::from_iter(names).join("+")
    }
}
