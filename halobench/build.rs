//! Finds the commit for `--version` and the CSV, and passes on what `device-buffer` needs from the linker,
//! as `DEP_BENCH_CORE_LINK_ARGS`. `halobench` links to this file.

use std::process::Command;

fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git").args(args).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

fn main() {
    // A package records its commit, and may have been unpacked inside someone else's repository.
    let packaged = std::fs::read_to_string(".cargo_vcs_info.json").ok();
    let commit = match packaged {
        Some(info) => info.split('"').find(|word| word.len() == 40).map(str::to_owned),
        None => git(&["ls-files", "--error-unmatch", "build.rs"]).and_then(|_| git(&["rev-parse", "HEAD"])),
    };
    let log =
        git(&["rev-parse", "--git-path", "logs/HEAD"]).filter(|path| std::path::Path::new(path).exists());
    println!("cargo::rerun-if-changed={}", log.as_deref().unwrap_or("build.rs"));
    println!(
        "cargo::rustc-env=HALOBENCH_COMMIT={}",
        commit.as_deref().map_or("unknown", |commit| &commit[..7])
    );

    if let Ok(args) = std::env::var("DEP_DEVICE_BUFFER_LINK_ARGS") {
        args.split_terminator('\t').for_each(|arg| println!("cargo::rustc-link-arg={arg}"));
        println!("cargo::metadata=link_args={args}");
    }
}
