//! What only large grids reach on a GPU: the geometry of their launches, and their prefetches.

use test_support::{Launch, Need, need, share_of_seed, simulator, simulator_report};

use crate::{jacobi3d, overdecomp};

const H100_MULTIPROCESSORS: u64 = 132;

/// For a grid of 16384² or 512³ cells: the block's side, the ranks, more flags, and the kernel that does the work.
type Case = (u32, u32, &'static str, &'static str);

/// `per-chare` launches one block at a time, so it takes large ones.
const FLAT: [Case; 13] = [
    (128, 1, "-a", "update"),
    (16384, 1, "-a", "update"),
    (128, 2, "--map scatter", "update"),
    (4096, 1, "-a --engine per-chare", "update"),
    (128, 1, "-a --engine dataflow", "dataflow"),
    (128, 2, "--engine plain-mpi", "update_interior"),
    (128, 2, "-a --radius 2 --corners", "sweep"),
    (4096, 1, "-a --radius 2 --corners --engine per-chare", "sweep"),
    (16384, 1, "--radius 2 --corners --engine plain-mpi", "sweep"),
    (128, 1, "-a --exchange-every 4", "strips"),
    (4096, 1, "-a --exchange-every 4 --engine per-chare", "strips"),
    (128, 2, "--exchange-every 4 --engine plain-mpi", "strips"),
    (128, 1, "-a --radius 2 --corners --exchange-only", "pack"),
];
const DEEP: [Case; 11] = [
    (16, 1, "-a", "update"),
    (512, 1, "-a", "update"),
    (256, 1, "-a --engine per-chare", "update"),
    (128, 1, "-a --engine dataflow", "dataflow"),
    (256, 2, "--engine plain-mpi", "update_interior"),
    (128, 2, "-a --corners", "sweep"),
    (256, 1, "-a --corners --engine per-chare", "sweep"),
    (256, 2, "--corners --engine plain-mpi", "sweep"),
    (128, 1, "-a --exchange-every 3", "strips"),
    (256, 1, "-a --exchange-every 3 --engine per-chare", "strips"),
    (256, 2, "--exchange-every 3 --engine plain-mpi", "strips"),
];

/// The simulator refuses a launch that a GPU would, and this build's arithmetic panics if it overflows.
fn launches_fit(grid: impl Fn(&str) -> Launch, cases: &[Case]) {
    for (block, ranks, flags, kernel) in share_of_seed(cases) {
        let flags = format!("--device cuda -i 4 --block {block} {flags}");
        let launch = grid(&flags)
            .ranks(*ranks)
            .env("CUDA_SIM_SKIP_KERNELS", "1")
            .env("CUDA_SIM_MEMORY_MB", "81920")
            .env("CUDA_SIM_MULTIPROCESSORS", &H100_MULTIPROCESSORS.to_string());
        let (ran, launches) = simulator_report(launch, "CUDA_SIM_LAUNCHES", 3);
        // It ran to its end, where the checks found that nothing was computed.
        assert_ne!(ran.rows()[0].text("verified"), "pass", "{ran}");
        let grids = launches.keys().filter_map(|line| line.strip_prefix(&format!("{kernel} ")));
        let blocks = |grid: &str| grid.split(' ').take(3).map(|side| side.parse::<u64>().unwrap()).product();
        assert!(grids.map(blocks).max() >= Some(H100_MULTIPROCESSORS), "{flags} idles an H100: {launches:?}");
    }
}

#[test]
fn launches_fit_an_h100_in_2d_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let Some(_) = simulator() else { return };
    launches_fit(|flags| overdecomp(&format!("-W 16384 -H 16384 -u 0 {flags}")), &FLAT);
}

#[test]
fn launches_fit_an_h100_in_3d_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let Some(_) = simulator() else { return };
    launches_fit(|flags| jacobi3d(&format!("-x 512 -y 512 -z 512 -w 0 {flags}")), &DEEP);
}

/// `update` prefetches its table 1,024 thread blocks ahead, and its rows 393,216 cells ahead.
#[test]
fn a_grid_large_enough_to_prefetch_passes_on_cuda() {
    need!(Need::Cuda);
    // With several PEs, the messages' addresses are in a table of their own.
    let cases = ["-W 1024 -H 600 --block 100,70", "-W 70 -H 69 --block 2", "-W 100 -H 99 --block 2 +p2"];
    for flags in share_of_seed(&cases) {
        crate::on("cuda", &format!("{flags} -a -u 0 -i 2 --verify messages")).passes();
    }
}
