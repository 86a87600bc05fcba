//! Gives the program a run path to its MPI, and Cray's GPU library where that is needed.
//! The other benchmarks link to this file, and a program of your own can copy it.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    for arg in std::env::var("DEP_BENCH_CORE_LINK_ARGS").unwrap_or_default().split_terminator('\t') {
        println!("cargo::rustc-link-arg={arg}");
    }
}
