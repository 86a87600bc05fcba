//! The columns that say where a row came from.

use std::time::SystemTime;

use device_buffer::{DeviceInfo, World};
use serde::Serialize;

use super::csv_appender::text_cell;

const COMMIT: &str = env!("HALOBENCH_COMMIT");

pub(crate) fn version() -> String {
    let features = [("cuda", true), ("mpi", cfg!(feature = "mpi")), ("verbs", cfg!(feature = "verbs"))];
    let features: Vec<_> = features.iter().filter_map(|(name, built)| built.then_some(*name)).collect();
    format!("{} (commit {COMMIT}; features: {})", env!("CARGO_PKG_VERSION"), features.join(", "))
}

/// The first columns of every CSV.
#[derive(Clone, Serialize)]
pub struct Identity {
    schema: u32,
    benchmark: String,
    version: &'static str,
    commit: &'static str,
    timestamp: String,
    run_id: String,
    label: String,
    host: String,
    hosts: usize,
    device: &'static str,
    device_name: String,
    driver: String,
    mpi_library: Option<String>,
    command: String,
}

/// What the job knows of itself.
pub(crate) struct Origin<'a> {
    pub program: &'a str,
    pub args: &'a [std::ffi::OsString],
    pub world: &'a World,
    pub hosts: usize,
    pub on_gpu: bool,
}

impl Identity {
    pub(crate) fn of(origin: Origin, device: &DeviceInfo, label: Option<&str>) -> Self {
        let quoted = |arg: &std::ffi::OsString| {
            let arg = arg.to_string_lossy();
            let plain =
                !arg.is_empty() && arg.chars().all(|c| c.is_alphanumeric() || "+-_./:@,=".contains(c));
            if plain { arg.into_owned() } else { format!("'{}'", arg.replace('\'', r"'\''")) }
        };
        let words: Vec<_> = std::iter::once(origin.program.to_owned())
            .chain(origin.args.iter().skip(1).map(quoted))
            .collect();
        Self {
            schema: 1,
            benchmark: origin.program.to_owned(),
            version: env!("CARGO_PKG_VERSION"),
            commit: if COMMIT == "unknown" { "" } else { COMMIT },
            timestamp: String::new(),
            // The letter keeps a spreadsheet from reading it as a number.
            run_id: format!("r{:012x}", fastrand::u64(..1 << 48)),
            label: text_cell(label.unwrap_or_default()),
            host: text_cell(&origin.world.host_name()),
            hosts: origin.hosts,
            device: if origin.on_gpu { "cuda" } else { "host" },
            device_name: device.name.clone(),
            driver: device.driver.clone(),
            mpi_library: origin.world.library(),
            command: words.join(" "),
        }
    }

    /// The same, with the time now.
    pub fn stamped(&self) -> Self {
        Self { timestamp: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(), ..self.clone() }
    }

    pub(crate) fn hosts(&self) -> usize {
        self.hosts
    }

    pub(crate) fn benchmark(&self) -> &str {
        &self.benchmark
    }

    pub(crate) fn run_id(&self) -> &str {
        &self.run_id
    }
}
