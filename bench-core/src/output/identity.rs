//! The cells that say where a row came from.

use std::ffi::OsString;
use std::time::SystemTime;

use bench_schema::Column::*;
use bench_schema::Row;
use device_buffer::{DeviceInfo, Transport, World};

const COMMIT: &str = env!("HALOBENCH_COMMIT");

pub(crate) fn version() -> String {
    let built = Transport::ZERO_COPY.iter().filter(|transport| transport.missing_feature().is_none());
    let of_transports = built.filter_map(|transport| transport.facts()?.feature);
    let features = ["cuda"].into_iter().chain(cfg!(feature = "mpi").then_some("mpi")).chain(of_transports);
    let features = Vec::from_iter(features);
    format!("{} (commit {COMMIT}; features: {})", env!("CARGO_PKG_VERSION"), features.join(", "))
}

/// What the job knows of itself.
pub(crate) struct Origin<'a> {
    pub program: &'a str,
    pub args: &'a [OsString],
    pub world: &'a World,
    pub hosts: usize,
    pub on_gpu: bool,
}

impl Origin<'_> {
    /// What every row of the launch begins as.
    pub fn row(&self, device: &DeviceInfo, label: Option<&str>) -> Row {
        let args = Vec::from_iter(self.args.iter().skip(1).map(|arg| arg.to_string_lossy()));
        let words = std::iter::once(self.program).chain(args.iter().map(AsRef::as_ref));
        let mut row = Row::default();
        row.set(Schema, 1_u8)
            .set(Benchmark, self.program)
            .set(Version, env!("CARGO_PKG_VERSION"))
            .set(Commit, if COMMIT == "unknown" { "" } else { COMMIT })
            // The letter keeps a spreadsheet from reading it as a number.
            .set(RunId, format!("r{:012x}", fastrand::u64(..1 << 48)))
            .set(Label, label)
            .set(Host, self.world.host_name())
            .set(Hosts, self.hosts)
            .set(Ranks, self.world.size())
            .set(Device, if self.on_gpu { "cuda" } else { "host" })
            .set(DeviceName, &device.name)
            .set(Driver, &device.driver)
            .set(MpiLibrary, self.world.library())
            .set(Command, shlex::try_join(words).ok());
        row
    }
}

/// A copy of a row, with the time now.
pub fn stamped(row: &Row) -> Row {
    let mut row = row.clone();
    row.set(Timestamp, humantime::format_rfc3339_seconds(SystemTime::now()).to_string());
    row
}
