//! `--tune` and `--kernel-shape` on the CUDA kernels.
//!
//! Each candidate takes seconds to compile, so these tests share a few kernels.

use test_support::{Launch, Need, need, simulator};

use crate::tuning::{plant, shape_of, stored, timed, tuned};
use crate::{jacobi3d, on, overdecomp};

const STRIPS: &str = "-W 16 -H 16 --block 8 -u 0 -i 7 -a --exchange-every 3";

/// Each trial is checked against the reference, so a run that ends well has shown that all its candidates are right.
fn tunes(program: fn(&str) -> Launch, problem: &str, candidates: usize) {
    let store = tempfile::NamedTempFile::new().unwrap();
    let launch = |device| program(&format!("--device {device} -i 2 -a {problem}"));
    let ran = tuned(launch("cuda"), store.path()).measured(0);
    assert_eq!(timed(&ran).len(), candidates, "{ran}");
    assert_eq!(stored(store.path()), [shape_of(&ran)]);
    assert_eq!(ran.rows()[0].text("digest"), launch("host").passes().text("digest"));
}

#[test]
fn every_candidate_of_a_sweep_gives_the_references_bits_on_cuda() {
    need!(Need::Cuda);
    // The block is just large enough for all candidates to differ.
    tunes(jacobi3d, "-x 35 -y 5 -z 66 -c 1 --corners", 10);
}

#[test]
fn every_candidate_of_the_strips_gives_the_references_bits_on_cuda() {
    need!(Need::Cuda);
    tunes(overdecomp, "-W 10 -H 260 --block 10,260 --periodic --exchange-every 3", 10);
    // Long strips are slow to simulate in 3D, so these four are the candidates whose sources differ.
    tunes(jacobi3d, "-x 6 -y 12 -z 4 -c 1 --exchange-every 3", 4);
}

#[test]
fn ranks_tune_the_kernel_and_then_the_groups_and_reuse_each_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let store = tempfile::NamedTempFile::new().unwrap();
    let tune = |ranks| tuned(on("cuda", STRIPS).ranks(ranks), store.path()).measured(0);
    let first = tune(2);
    assert_eq!(timed(&first)[4..], ["groups=4", "groups=1"], "{first}");
    assert_eq!(stored(store.path()).join("+"), shape_of(&first));

    plant(store.path(), 0, "cells=4+rows=128+ahead=2");
    plant(store.path(), 1, "groups=1");
    for (ranks, shape) in [(2, "cells=4+rows=128+ahead=2+groups=1"), (1, "cells=4+rows=128+ahead=2")] {
        let again = tune(ranks);
        assert!(timed(&again).is_empty() && shape_of(&again) == shape, "{again}");
    }
    let untuned = on("cuda", STRIPS).env("HALOBENCH_TUNING", store.path().to_str().unwrap()).passes();
    assert_eq!(untuned.text("kernel_shape"), timed(&first)[0]);
}

#[test]
fn a_candidate_that_gives_wrong_values_fails_the_run_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let Some(_) = simulator() else { return };
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("nvrtc.c"), include_str!("stand_ins/miscompiler.c")).unwrap();
    let real = std::env::var("NVRTC_LIBRARY").unwrap();
    let compile = "-shared -fPIC nvrtc.c -o nvrtc.so -ldl -Wl,--no-as-needed";
    Launch::new("cc", compile).arg(real).within(&folder).exits(0);
    let [library, store] = ["nvrtc.so", "tuning.json"].map(|name| folder.path().join(name));
    let miscompiled =
        |flags| on("cuda", &format!("{STRIPS} {flags}")).env("NVRTC_LIBRARY", library.to_str().unwrap());

    // The run's own checks would not see it, since the wrong values are sealed as they are.
    let wrong = "--kernel-shape cells=2+rows=128+ahead=6";
    let ran = tuned(miscompiled("--verify messages").ranks(2), &store).measured(3);
    ran.says(&["ahead=6 gave WRONG VALUES", "cells differ from the reference", "1 of 4 candidates", wrong]);
    assert!(timed(&ran).len() == 3 && ran.stdout.is_empty() && !store.exists(), "{ran}");
    miscompiled(wrong).exits(3);
}

#[test]
fn a_forced_shape_reaches_the_kernel_on_cuda() {
    need!(Need::Cuda);
    let folder = tempfile::tempdir().unwrap();
    let launch = on("cuda", &format!("{STRIPS} --kernel-shape ahead=6,rows=5"));
    let row = launch.env("CUDA_SIM_SOURCES", folder.path().to_str().unwrap()).passes();
    assert_eq!(row.text("forced_shape"), "rows=5+ahead=6");
    assert!(row.text("kernel_shape").ends_with("+rows=5+ahead=6"), "{row:?}");
    if std::env::var_os("CUDA_SIM_HOME").is_some() {
        assert!(std::fs::read_to_string(folder.path().join("rule.cu")).unwrap().contains("LOADS_AHEAD = 6;"));
    }

    on("cuda", &format!("{STRIPS} --kernel-shape patch=2")).exits(2).says(&["its shape is cells="]);
    let too_few = "--device cuda -x 8 -y 8 -z 8 --exchange-every 2 --kernel-shape cells=2";
    jacobi3d(too_few).exits(2).says(&["in 3D it must be at least 4"]);
}

#[test]
fn a_grid_with_no_room_for_the_reference_is_not_tuned_on_cuda() {
    need!(Need::Cuda);
    let Some(_) = simulator() else { return };
    // Two fields of 8 MiB fit, and a third does not.
    let launch = on("cuda", "-W 1024 -H 1024 --block 1024 -i 3 -u 0 -a --exchange-every 3 --verify messages");
    let store = tempfile::NamedTempFile::new().unwrap();
    let ran = tuned(launch.env("CUDA_SIM_MEMORY_MB", "22"), store.path()).exits(1);
    ran.says(&["--tune checks each candidate against a reference, and there is not enough memory on GPU 0"]);
}
