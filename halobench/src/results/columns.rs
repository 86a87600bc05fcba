//! The columns that tell one case from another. Rows are pooled only when all of them agree.

/// How a cell is made canonical, so that `4096.0` and `4096`, or `IPC` and `ipc`, are one case.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    Keyword,
    /// Text that a spreadsheet may take for a number, and save as `13` or `13,0`.
    Release,
    /// A keyword or a whole number, such as `off` or `1`.
    Setting,
    Whole,
    Decimal,
}

macro_rules! columns {
    (environment { $($environment:tt)* } configuration { $($configuration:tt)* }) => {
        columns!($($environment)* $($configuration)*);
        const ENVIRONMENT_COLUMNS: usize = columns!(@count $($environment)*);
    };
    (@count $($column:ident $name:literal $kind:ident $usual:literal,)*) => { [$($name),*].len() };
    ($($column:ident $name:literal $kind:ident $usual:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Column { $($column),* }

        impl Column {
            pub const ALL: &[Column] = &[$(Column::$column),*];

            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }

            pub fn kind(self) -> Kind {
                [$(Kind::$kind),*][self as usize]
            }

            /// The value that goes without saying when a case is described.
            pub fn usual(self) -> &'static str {
                [$($usual),*][self as usize]
            }
        }
    };
}

// Cases are sorted and described in this order. A new benchmark option needs a line here, and one in
// `Setup::fill_defaults`.
columns! {
    environment {
        Label "label" Text "",
        Host "host" Text "",
        Device "device" Keyword "",
        DeviceName "device_name" Text "",
        Driver "driver" Release "",
        MpiLibrary "mpi_library" Text "",
        Version "version" Text "",
        Commit "commit" Text "",
        Hosts "hosts" Whole "1",
        Nic "nic" Text "",
        Runtime "log_runtime" Text "usual",
    }
    configuration {
        Benchmark "benchmark" Keyword "",
        LogSettings "log_settings" Text "none",
        GridW "grid_w" Whole "",
        GridH "grid_h" Whole "",
        GridD "grid_d" Whole "",
        Ranks "ranks" Whole "",
        Pes "pes" Whole "",
        Devices "devices" Whole "1",
        Threads "threads" Whole "",
        Engine "engine" Keyword "batched",
        Streams "streams" Whole "",
        Nonblocking "nonblocking" Whole "0",
        Stencil "stencil" Keyword "jacobi",
        Radius "radius" Whole "1",
        Corners "corners" Whole "0",
        Fields "fields" Whole "1",
        Precision "precision" Keyword "f64",
        ExchangeOnly "exchange_only" Whole "0",
        ExchangeEvery "exchange_every" Whole "1",
        Reuse "reuse" Keyword "",
        Transport "transport" Keyword "none",
        MpiDevicePointers "mpi_device_pointers" Setting "0",
        GpuDirect "gpudirect" Keyword "auto",
        NicServiceLevel "nic_service_level" Whole "0",
        NicTrafficClass "nic_traffic_class" Whole "0",
        NicPkey "nic_pkey" Setting "",
        Registration "registration" Keyword "pool",
        RegistrationLimit "registration_limit" Whole "",
        Coalesce "coalesce" Keyword "",
        Completions "completions" Whole "",
        Pairs "pairs" Keyword "",
        OneAtATime "one_at_a_time" Whole "0",
        Chares "chares" Whole "",
        BlockW "block_w" Whole "",
        BlockH "block_h" Whole "",
        BlockD "block_d" Whole "",
        Bytes "bytes" Whole "",
        Window "window" Whole "",
        Map "map" Keyword "compact",
        Imbalance "imbalance" Whole "0",
        Balancer "balancer" Keyword "none",
        BalanceEvery "balance_every" Whole "10",
        Periodic "periodic" Whole "0",
        Sync "sync" Whole "0",
        Exchange "exchange" Keyword "halo",
        Init "init" Keyword "noise",
        Verify "verify" Keyword "full",
        LagUs "lag_us" Decimal "0",
        LatencyUs "latency_us" Decimal "0",
        Fault "fault" Keyword "none",
        TimeoutS "timeout_s" Decimal "30",
        Traced "traced" Whole "0",
        Profile "profile" Whole "0",
        Placement "placement" Whole "0",
        Warmup "warmup" Whole "",
        Iters "iters" Whole "",
        Seed "seed" Whole "",
    }
}

impl Column {
    pub fn is_numeric(self) -> bool {
        matches!(self.kind(), Kind::Whole | Kind::Decimal)
    }

    /// Where a case ran.
    pub const ENVIRONMENT: &[Column] = Self::ALL.split_at(ENVIRONMENT_COLUMNS).0;
    /// What is exchanged, and how often. Cases that differ in these are different experiments.
    pub const HALO: &[Column] = &[
        Self::Radius,
        Self::Corners,
        Self::Fields,
        Self::Precision,
        Self::ExchangeOnly,
        Self::ExchangeEvery,
    ];
    /// What it was asked to do.
    pub const CONFIGURATION: &[Column] = Self::ALL.split_at(ENVIRONMENT_COLUMNS).1;
}
