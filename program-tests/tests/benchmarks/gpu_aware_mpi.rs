//! GPU addresses in MPI, against a stand-in for the libraries that take them or wrongly claim to.

use std::path::PathBuf;

use tempfile::TempDir;
use test_support::{Launch, Need, need, simulator};

use crate::{SMALL, on, small_digest, stand_ins};

const GIVEN_GPU_MEMORY: &str = "MPI was given GPU addresses";
const GIVEN_HOST_MEMORY: &str = "MPI was given host addresses only";

struct StandIn {
    library: PathBuf,
    folder: TempDir,
}

impl StandIn {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { library: stand_ins::build("mpi", folder.path()), folder }
    }

    fn launch(&self, mpi: &str, device: &str, flags: &str) -> Launch {
        stand_ins::preloaded(on(device, flags), &self.library).ranks(2).env("STAND_IN_MPI", mpi)
    }

    /// Takes the name of Cray's GPU transport layer.
    fn pose_as_gtl(&mut self) {
        let renamed = self.folder.path().join("libmpi_gtl_cuda.so");
        std::fs::rename(std::mem::replace(&mut self.library, renamed.clone()), renamed).unwrap();
    }
}

/// Asserts that the run is right, and whether its gets passed through host memory. Returns its messages.
fn passes_by_mpi(launch: Launch, staged: bool) -> String {
    let ran = launch.measured(0);
    let row = ran.says(&[if staged { GIVEN_HOST_MEMORY } else { GIVEN_GPU_MEMORY }]).rows().remove(0);
    assert!(row.number("bytes_mpi") > 0.0 && row.text("digest") == small_digest(), "{ran}");
    assert_eq!(row.number("bytes_staged"), if staged { row.number("bytes_mpi") } else { 0.0 });
    ran.stderr
}

#[test]
fn mpi_never_has_gpu_memory_without_its_context_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let Some(_) = simulator() else { return };
    let stand_in = StandIn::new();
    let aware =
        |flags: &str| stand_in.launch("aware", "cuda", &format!("{SMALL} -a --transport mpi {flags}"));
    // While a rank verifies or waits, its background thread has the endpoint to itself.
    passes_by_mpi(aware("--lag 25ms --reps 2"), false);
    let several_gpus = aware("+ppn 2 --mpi-device-pointers").env("CUDA_SIM_DEVICES", "4");
    assert!(passes_by_mpi(several_gpus, true).contains("a rank has several"));
}

#[test]
fn a_wrong_claim_to_be_cuda_aware_can_be_overruled_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let Some(_) = simulator() else { return };
    let stand_in = StandIn::new();
    let crash = stand_in.launch("mistaken", "cuda", "--doctor").run();
    assert!(crash.status != Some(0) && !crash.stdout.contains("transport mpi:"), "{crash}");
    crash.says(&["if the job ends here, give --mpi-device-pointers=off"]);
    let overruled = format!("{SMALL} -a --transport mpi --mpi-device-pointers=off");
    passes_by_mpi(stand_in.launch("aborting", "cuda", &overruled), true);
    stand_in.launch("aborting", "cuda", &format!("{SMALL} -a --transport ipc")).passes();
}

#[test]
fn mpi_is_not_asked_about_gpus_on_the_host() {
    need!(Need::Mpi);
    let stand_in = StandIn::new();
    stand_in.launch("aborting", "host", &format!("{SMALL} -a --transport mpi")).passes();
    stand_in.launch("aborting", "host", "--doctor").exits(0).says(&["transport mpi: usable"]);
}

#[test]
fn a_cray_that_lacks_its_gpu_transport_layer_is_told_what_to_do() {
    need!(Need::Mpi);
    let mut stand_in = StandIn::new();
    let launch = |stand_in: &StandIn, mpi, enabled| {
        stand_in.launch(mpi, "host", &format!("{SMALL} -a")).env("MPICH_GPU_SUPPORT_ENABLED", enabled)
    };
    launch(&stand_in, "cray", "1").exits(1).says(&[
        "MPI_Init would abort",
        "craype-accel",
        "libmpi_gtl_cuda.so",
    ]);
    launch(&stand_in, "cray", "0").passes();
    launch(&stand_in, "aware", "1").passes();
    stand_in.pose_as_gtl();
    launch(&stand_in, "cray", "1").passes();
}

#[test]
fn a_cray_with_its_gpu_transport_layer_gets_gpu_addresses_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let Some(_) = simulator() else { return };
    let mut stand_in = StandIn::new();
    stand_in.pose_as_gtl();
    let launch = stand_in.launch("cray", "cuda", &format!("{SMALL} -a --transport mpi"));
    passes_by_mpi(launch.env("MPICH_GPU_SUPPORT_ENABLED", "1"), false);
}
