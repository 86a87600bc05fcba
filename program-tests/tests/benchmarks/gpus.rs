//! Which GPUs, NVRTC and driver a run takes, on machines that cuda-sim poses as, and how often it calls the driver.

use std::path::{Path, PathBuf};

use test_support::{Launch, Need, cuda_seed, need, preloadable, simulator, simulator_report};

use crate::{SMALL, on, small_digest};

#[test]
fn no_gpu_is_shared_while_another_idles_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let Some(_) = simulator() else { return };
    // What each rank sees, its PEs, and how many of the four GPUs the job can use.
    let cases = [
        ("0,1,2,3 0,1,2,3", 2, 4),
        ("0,1 0,1 2,3 2,3", 1, 4),
        ("0,1 1,0", 1, 2),
        ("0,1 2,3", 2, 4),
        ("0,1 1,2 0", 1, 3),
        ("1,2,3,0 2,1", 2, 4),
    ];
    // The three seeds divide them.
    for (lists, pes, gpus) in cases.into_iter().skip(cuda_seed() as usize % 3).step_by(3) {
        let see = format!(
            "lists=({lists}); CUDA_VISIBLE_DEVICES=${{lists[${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}]}} exec \"$@\""
        );
        let ran = on("cuda", &format!("{SMALL} -a +ppn {pes}"))
            .ranks(lists.split(' ').count() as u32)
            .wrapped(&["bash", "-c", &see, "bash"])
            .env("CUDA_SIM_DEVICES", "4")
            .measured(0);
        let row = &ran.rows()[0];
        assert_eq!(
            (row.number("devices"), row.text("digest")),
            (gpus.into(), &small_digest()[..]),
            "{lists}"
        );
        assert!(!ran.stderr.contains("MPS"), "{lists}: {ran}");
    }
}

/// Toolkits whose NVRTC is cuda-sim's, posing as other versions.
struct Toolkits(tempfile::TempDir);

impl Toolkits {
    fn new() -> Option<Self> {
        let (simulator, toolkits) = (simulator()?, Self(tempfile::tempdir().unwrap()));
        for version in ["12.0", "12.9", "13.0"] {
            let (libraries, file) = (toolkits.libraries(version), format!("libnvrtc.so.{version}"));
            std::fs::create_dir_all(&libraries).unwrap();
            std::fs::copy(simulator.join("libnvrtc.so"), libraries.join(&file)).unwrap();
            for link in ["libnvrtc.so", &file[..file.len() - 2]] {
                std::os::unix::fs::symlink(&file, libraries.join(link)).unwrap();
            }
        }
        Some(toolkits)
    }

    fn libraries(&self, version: &str) -> PathBuf {
        self.0.path().join(version).join("lib64")
    }

    /// With one toolkit as `CUDA_HOME`, and another first on the loader's path.
    fn launch(&self, flags: &str, [home, on_path]: [&str; 2], gpu: &str, driver: &str) -> Launch {
        on("cuda", flags)
            .wrapped(&["env", "-u", "NVRTC_LIBRARY"])
            .env("CUDA_HOME", &self.0.path().join(home).display().to_string())
            .env("LD_LIBRARY_PATH", &first_on_loaders_path(&self.libraries(on_path)))
            .env("CUDA_SIM_COMPUTE_CAPABILITY", gpu)
            .env("CUDA_SIM_DRIVER_VERSION", driver)
    }
}

pub fn first_on_loaders_path(folder: &Path) -> String {
    format!("{}:{}", folder.display(), std::env::var("LD_LIBRARY_PATH").unwrap_or_default())
}

#[test]
fn the_first_nvrtc_that_suits_is_taken_on_cuda() {
    need!(Need::Cuda);
    let Some(toolkits) = Toolkits::new() else { return };
    for (versions, gpu, driver, taken, because) in [
        (["12.9", "13.0"], "90", "12090", "12.9", "for sm_90"),
        (["12.9", "13.0"], "90", "13000", "12.9", "for sm_90"),
        (["13.0", "12.9"], "90", "13000", "13.0", "for sm_90"),
        (["13.0", "12.9"], "90", "12040", "12.9", "is too new for the driver"),
        (["12.9", "13.0"], "70", "13000", "12.9", "for sm_70"),
        (["13.0", "12.9"], "70", "13000", "12.9", "no longer supports this GPU"),
        (["none", "12.0"], "100", "12080", "12.0", "as PTX for compute_90"),
    ] {
        let named =
            format!("NVRTC {taken} ({}/libnvrtc.so.{})", toolkits.libraries(taken).display(), &taken[..2]);
        let target = if gpu == "100" { "as PTX" } else { "for" };
        toolkits
            .launch("--doctor", versions, gpu, driver)
            .exits(0)
            .says(&[&format!("{named} {target}"), because]);
    }
}

#[test]
fn gpus_older_and_newer_than_an_nvrtc_run_on_cuda() {
    need!(Need::Cuda);
    let Some(toolkits) = Toolkits::new() else { return };
    for (versions, gpu) in [(["12.9", "13.0"], "70"), (["12.0", "12.0"], "100")] {
        let row = toolkits.launch(&format!("{SMALL} -a"), versions, gpu, "13000").passes();
        assert_eq!([row.text("device"), row.text("digest")], ["cuda", &small_digest()]);
    }
}

#[test]
fn an_nvrtc_that_cannot_serve_is_named_on_cuda() {
    need!(Need::Cuda);
    let Some(toolkits) = Toolkits::new() else { return };
    let stub = preloadable(&toolkits.0, "libnvrtc", "int nvrtcVersion() { return 11; }");
    let too_new = toolkits.libraries("13.0").join("libnvrtc.so").display().to_string();
    for (file, cause) in [
        (&too_new[..], "no longer supports this GPU"),
        (&stub, "is a stub"),
        ("/nowhere.so", "cannot be loaded"),
    ] {
        let v100 = on("cuda", SMALL).env("CUDA_SIM_COMPUTE_CAPABILITY", "70").env("NVRTC_LIBRARY", file);
        v100.exits(1).says(&["no NVRTC suits this GPU (sm_70)", file, cause, "set NVRTC_LIBRARY"]);
    }
}

/// As the toolkit's `stubs/libcuda.so`, which answers every call with `CUDA_ERROR_STUB_LIBRARY`.
fn stub_driver(folder: &Path) -> String {
    preloadable(folder, "libcuda", "int cuInit() { return 34; } int cuGetErrorName() { return 34; }")
}

#[test]
fn the_driver_is_found_behind_the_toolkits_stub_on_cuda() {
    need!(Need::Cuda);
    let stubs = tempfile::tempdir().unwrap();
    stub_driver(stubs.path());
    let path = first_on_loaders_path(stubs.path());
    let row = on("auto", &format!("{SMALL} -a")).env("LD_LIBRARY_PATH", &path).passes();
    assert_eq!([row.text("device"), row.text("digest")], ["cuda", &small_digest()]);
}

#[test]
fn a_stub_that_hides_the_driver_is_named() {
    let stubs = tempfile::tempdir().unwrap();
    let hiding = stubs.path().join("libcuda.so.1");
    std::os::unix::fs::symlink(stub_driver(stubs.path()), &hiding).unwrap();
    let path = first_on_loaders_path(stubs.path());
    let named = format!("{} is the CUDA toolkit's stub", hiding.display());
    for (device, status, outcome) in [("cuda", 1, "cannot be used"), ("auto", 0, "warning: using the host")] {
        let ran = on(device, SMALL).env("LD_LIBRARY_PATH", &path).exits(status);
        ran.says(&[outcome, &named, "out of LD_LIBRARY_PATH"]);
    }
}

/// The calls that two ranks make to the driver in one iteration, with this many chares along each side.
fn driver_calls_per_iteration(side: u32, mode: &str) -> f64 {
    // How often a rank polls depends on how long the simulated GPU takes.
    const POLLS: [&str; 2] = ["cuEventQuery", "cuCtxSetCurrent"];
    let [short, long] = [2, 6].map(|iterations| {
        let flags = format!("-W {side} -H {side} -w 1 -h 1 -u 0 -i {iterations} -a --verify off {mode}");
        let (_, mut calls) = simulator_report(on("cuda", &flags).ranks(2), "CUDA_SIM_CALLS", 0);
        calls.retain(|name, _| name.starts_with("cu") && !POLLS.contains(&name.as_str()));
        calls.values().sum::<u64>() as f64
    });
    (long - short) / 4.0
}

/// Each seed takes one mode.
#[test]
fn driver_calls_grow_with_the_chares_only_without_bundles_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let Some(_) = simulator() else { return };
    let modes = [("--map compact", false), ("--map scatter", false), ("--map scatter --coalesce off", true)];
    let (mode, grows) = modes[cuda_seed() as usize % modes.len()];
    let [few, many] = [16, 40].map(|side| driver_calls_per_iteration(side, mode));
    assert!(few > 0.0 && (many > 2.0 * few) == grows, "{mode}: {few} calls for 256 chares, {many} for 1,600");
}

#[test]
fn the_simulator_counts_the_launches_of_every_kernel_that_is_loaded_on_cuda() {
    need!(Need::Cuda);
    let Some(_) = simulator() else { return };
    let (_, calls) = simulator_report(on("cuda", "-W 8 -H 8 --block 8 -u 2 -i 3 -a"), "CUDA_SIM_CALLS", 0);
    assert_eq!([calls["kernel update"], calls["kernel flip"]], [5, 0]);
    let kernels = calls.iter().filter(|(name, _)| name.starts_with("kernel "));
    assert_eq!(kernels.map(|(_, count)| count).sum::<u64>(), calls["cuLaunchKernel"]);
}
