//! Finds the commit that `--version` prints.

use std::{fs, path::Path, process::Command};

fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git").args(args).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn checkout_commit() -> Option<String> {
    // An unpacked crate may sit inside somebody else's repository, which does not track it.
    git(&["ls-files", "--error-unmatch", "build.rs"])?;
    for moves_with_head in ["HEAD", "logs/HEAD"] {
        let path = git(&["rev-parse", "--git-path", moves_with_head])?;
        if Path::new(&path).exists() {
            println!("cargo::rerun-if-changed={path}");
        }
    }
    git(&["rev-parse", "--short=7", "HEAD"])
}

fn packaged_commit() -> Option<String> {
    let info = fs::read_to_string(".cargo_vcs_info.json").ok()?;
    let sha = info.split('"').skip_while(|part| *part != "sha1").nth(2)?;
    sha.get(..7).map(str::to_owned)
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let commit = checkout_commit().or_else(packaged_commit).unwrap_or_else(|| "unknown".into());
    println!("cargo::rustc-env=HALOBENCH_COMMIT={commit}");
}
