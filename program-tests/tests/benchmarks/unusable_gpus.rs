//! `--device auto` never passes over a GPU that does not work.

use test_support::{Launch, Need, need, preloadable};

use crate::gpus::first_on_loaders_path;
use crate::{SMALL, host, host_name, on, pingpong};

/// A stencil, the doctor and `pingpong`, all left to choose their device.
fn programs() -> [Launch; 3] {
    [on("auto", &format!("{SMALL} -a")), on("auto", "--doctor"), pingpong("--transport ipc")]
}

fn is_refused(launch: Launch, rank: u32, error: &str) {
    let who = format!("CUDA cannot be used on rank {rank} (host {})", host_name());
    let ran = launch.exits(1);
    assert!(!ran.says(&[&who, error, "--device host"]).stdout.contains("pass"), "{ran}");
}

#[test]
fn a_driver_that_does_not_start_ends_the_job() {
    need!(Need::Mpi);
    let folder = tempfile::tempdir().unwrap();
    let driver = preloadable(&folder, "driver", include_str!("stand_ins/dead_driver.c"));
    std::fs::rename(driver, folder.path().join("libcuda.so.1")).unwrap();
    let path = first_on_loaders_path(folder.path());
    for launch in programs() {
        is_refused(launch.ranks(2).env("LD_LIBRARY_PATH", &path), 0, "CUDA_ERROR_SYSTEM_NOT_READY");
    }
    is_refused(on("auto", SMALL).env("LD_LIBRARY_PATH", &path), 0, "CUDA_ERROR_SYSTEM_NOT_READY");
    let row = host(SMALL).env("LD_LIBRARY_PATH", &path).passes();
    assert!(!row.text("warnings").contains("no-gpu-visible"), "{row:?}");
}

#[test]
fn a_rank_that_sees_no_gpu_ends_the_job_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let hide = r#"[ "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" != 1 ] || export CUDA_VISIBLE_DEVICES=; exec "$@""#;
    for launch in programs() {
        is_refused(launch.ranks(2).wrapped(&["sh", "-c", hide, "sh"]), 1, "CUDA_ERROR_NO_DEVICE");
    }
}

#[test]
fn the_host_is_taken_where_no_rank_sees_a_gpu_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    for launch in [on("auto", SMALL), pingpong("--transport ipc")] {
        let ran = launch.ranks(2).env("CUDA_VISIBLE_DEVICES", "").measured(0);
        let row = ran.says(&["using the host, since no rank has a GPU"]).rows().remove(0);
        assert!(row.text("device") == "host" && row.text("warnings").contains("no-gpu-visible"), "{ran}");
    }
}
