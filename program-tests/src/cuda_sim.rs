//! For tests that need what only cuda-sim offers.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::{Launch, Ran, cuda_seed, say_skipped};

/// The folder of cuda-sim's libraries. On a real GPU it says that the test is skipped.
pub fn simulator() -> Option<PathBuf> {
    let home = std::env::var_os("CUDA_SIM_HOME").map(PathBuf::from);
    if home.is_none() {
        say_skipped("needs cuda-sim, since a real GPU cannot pose as another, count calls or name faults");
    }
    home
}

/// A third of the cases for each of the three seeds that `scripts/test` uses, or all if no seed is set.
pub fn share_of_seed<T>(cases: &[T]) -> impl Iterator<Item = &T> {
    let is_shared = std::env::var_os("CUDA_SIM_SEED").is_some();
    let (first, step) = if is_shared { (cuda_seed() as usize % 3, 3) } else { (0, 1) };
    cases.iter().skip(first).step_by(step)
}

/// Runs it with `--csv -`, and asserts its exit status. `variable` is `CUDA_SIM_CALLS` or `CUDA_SIM_LAUNCHES`.
/// Returns the count that ends each line of that report, summed over the ranks, by the rest of the line.
#[track_caller]
pub fn simulator_report(launch: Launch, variable: &str, status: i32) -> (Ran, BTreeMap<String, u64>) {
    let folder = tempfile::tempdir().unwrap();
    let ran = launch.env(variable, folder.path().to_str().unwrap()).measured(status);
    let mut counts = BTreeMap::new();
    for file in folder.path().read_dir().unwrap() {
        for line in std::fs::read_to_string(file.unwrap().path()).unwrap().lines() {
            let (name, count) = line.rsplit_once(' ').unwrap();
            *counts.entry(name.to_owned()).or_default() += count.parse::<u64>().unwrap();
        }
    }
    (ran, counts)
}
