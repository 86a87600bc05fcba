//! Sweeps over shell scripts that stand in for the benchmarks and the launcher.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use test_support::program;

use super::{Outcome, Scratch};

/// `halobench` beside the stand-ins in a directory of their own, which is all of PATH.
pub fn install(with_mpirun: bool) -> Scratch {
    let scratch = Scratch::new();
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/halobench/common");
    fs::create_dir(scratch.path("my bin")).unwrap();
    fs::hard_link(program("halobench"), scratch.path("my bin/halobench")).unwrap();
    let link = |target: &Path, name: &str| symlink(target, scratch.path("my bin").join(name)).unwrap();
    for benchmark in ["jacobi-overdecomp", "jacobi3d", "pingpong"] {
        link(&scripts.join("stand-in"), benchmark);
    }
    link(&which::which("sleep").unwrap(), "sleep");
    link(&scripts.join("launcher"), "srun");
    if with_mpirun {
        link(&scripts.join("launcher"), "mpirun");
    }
    scratch
}

pub fn command(scratch: &Scratch, plan: &str) -> Command {
    let mut command = Command::new(scratch.path("my bin/halobench"));
    command.args(["sweep", plan, "--out", "out"]).current_dir(scratch.path(""));
    command.env("PATH", scratch.path("my bin")).env("CALLS", scratch.path("calls"));
    command
}

pub fn sweep(scratch: &Scratch, plan: &str) -> Outcome {
    scratch.write("plan.toml", plan);
    Outcome::of(&mut command(scratch, "plan.toml"))
}

pub fn column(scratch: &Scratch, name: &str) -> Vec<String> {
    scratch.rows("out/results.csv").iter().map(|row| row[name].clone()).collect()
}
