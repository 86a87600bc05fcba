//! A benchmark finds its MPI with no `LD_LIBRARY_PATH`. `scripts/test-install` tries that with a private MPI.

use test_support::{Launch, Need, need, program};

#[test]
fn each_benchmark_finds_its_mpi_and_has_a_run_path_to_the_wrappers_folders() {
    need!(Need::Mpi);
    let wrapper = Launch::new(std::env::var("MPICC").unwrap_or("mpicc".into()), "-show").exits(0).stdout;
    let wrapper = wrapper.replace('"', "");
    // A wrapper names no folder if the loader knows it. CUDA's stubs must never be loaded.
    let folders = wrapper.split_whitespace().filter_map(|word| word.strip_prefix("-L"));
    let folders = Vec::from_iter(folders.filter(|folder| !folder.ends_with("stubs")));
    for benchmark in ["jacobi-overdecomp", "jacobi2d", "jacobi3d", "pingpong"].map(program) {
        let loaded = Launch::new("env", "-u LD_LIBRARY_PATH ldd").arg(&benchmark).exits(0);
        let mpi = loaded.stdout.lines().find(|line| line.trim_start().starts_with("libmpi"));
        assert!(mpi.is_some_and(|line| line.contains("=> /")), "{loaded}");

        let dynamic = Launch::new("readelf", "--dynamic").arg(&benchmark).exits(0);
        let entries = dynamic.stdout.lines().filter(|line| line.contains("(RUNPATH)"));
        let run_path = Vec::from_iter(entries.flat_map(|line| line.split(['[', ':', ']'])));
        assert!(folders.iter().all(|folder| run_path.contains(folder)), "{wrapper}{dynamic}");
    }
}
