//! What a run writes, and where.

use std::path::PathBuf;

use crate::Benchmark;

#[derive(Clone)]
pub(crate) struct Output {
    pub csv: Option<PathBuf>,
    pub per_rank_csv: Option<PathBuf>,
    pub dump: Option<PathBuf>,
    pub trace: Option<PathBuf>,
    pub label: Option<String>,
    /// `-p`: print the final field.
    pub print: bool,
    /// Print where each chare ran.
    pub placement: bool,
    /// Measure where the device's time goes.
    pub profile: bool,
}

impl Output {
    pub(super) fn resolve(benchmark: &Benchmark) -> Self {
        let options = benchmark.options.clone();
        Self {
            csv: options.basic.csv,
            per_rank_csv: options.per_rank_csv,
            dump: options.basic.dump,
            trace: options.trace,
            label: options.label,
            print: benchmark.print,
            placement: options.placement,
            profile: benchmark.runtime.profile,
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.csv, &self.per_rank_csv, &self.dump, &self.trace].into_iter().flatten()
    }

    /// Whether rank 0 must gather the final field.
    pub fn needs_field(&self) -> bool {
        self.print || self.dump.is_some()
    }
}
