//! The binary finds its MPI with no `LD_LIBRARY_PATH`. `scripts/test-install` tries that with a private MPI.

use test_support::{Launch, Need, need};

#[test]
fn the_binary_has_a_run_path_to_the_wrappers_folders() {
    need!(Need::Mpi);
    let wrapper = Launch::new(std::env::var("MPICC").unwrap_or("mpicc".into()), "-show").exits(0).stdout;
    let folder = wrapper.split_whitespace().find_map(|word| word.strip_prefix("-L")).unwrap_or_default();
    let dynamic = Launch::new("readelf", "--dynamic").arg(crate::PROGRAM).exits(0).stdout;
    let run_path = dynamic.lines().find(|line| line.contains("(RUNPATH)"));
    // A wrapper names no folder if the loader knows it.
    assert!(run_path.unwrap_or_default().contains(folder.trim_matches('"')), "{wrapper}{dynamic}");
}
