//! Libraries that are preloaded to pose as hardware, or as an MPI, that the machine does not have.

use std::path::{Path, PathBuf};
use std::process::Command;

use test_support::Launch;

/// Compiles `NAME.c` of this folder into `folder`.
pub fn build(name: &str, folder: &Path) -> PathBuf {
    let source = format!("{}/tests/benchmarks/stand_ins/{name}.c", env!("CARGO_MANIFEST_DIR"));
    let library = folder.join(format!("{name}.so"));
    let mut compile = Command::new(std::env::var("MPICC").unwrap_or("mpicc".into()));
    assert!(
        compile.args(["-shared", "-fPIC", &source, "-ldl", "-o"]).arg(&library).status().unwrap().success()
    );
    library
}

/// The ranks get the library, and `mpirun` does not.
pub fn preloaded(launch: Launch, library: &Path) -> Launch {
    launch.wrapped(&["env", &format!("LD_PRELOAD={}", library.display())])
}
