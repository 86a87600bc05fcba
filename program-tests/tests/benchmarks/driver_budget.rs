//! The timed loop takes no memory from the driver, and makes no copy that the host waits for.

use std::collections::BTreeMap;

use test_support::{Need, need, share_of_seed, simulator, simulator_report};

use crate::on;

/// Events are left out: they are recycled, and how many exist depends on how far the host runs ahead.
/// So are frees, since a process may exit before its last ones.
fn is_costly(call: &str) -> bool {
    let takes = ["Alloc", "HostRegister", "IpcGet", "IpcOpen", "ModuleLoad", "StreamCreate"];
    let copies = call.starts_with("cuMemcpy") || call.starts_with("cuMemset");
    takes.iter().any(|word| call.contains(word))
        || copies && !call.contains("Async")
        || call == "pageable-async-copies"
}

fn costly_calls(ranks: u32, flags: &str, iterations: u32) -> BTreeMap<String, u64> {
    let launch = on("cuda", &format!("-W 16 -H 16 --block 8 -u 4 -i {iterations} {flags}")).ranks(ranks);
    let (_, mut calls) = simulator_report(launch, "CUDA_SIM_CALLS", 0);
    calls.retain(|call, _| is_costly(call));
    calls
}

fn more_iterations_cost_no_more(ranks: u32, cases: &[&str]) {
    for flags in share_of_seed(cases) {
        let [short, long] = [8, 40].map(|iterations| costly_calls(ranks, flags, iterations));
        assert!(short["cuMemAlloc_v2"] > 0, "{flags}");
        assert_eq!(short, long, "{flags}");
    }
}

#[test]
fn iterations_add_no_allocation_or_blocking_copy_within_a_rank_on_cuda() {
    need!(Need::Cuda);
    let Some(_) = simulator() else { return };
    let cases = [
        "",
        "-a",
        "-a +p2",
        "-a --engine per-chare",
        "-a --engine dataflow",
        "--engine plain-mpi",
        "-a --radius 2 --corners",
        "-a --radius 2 --corners --engine per-chare",
        "-a --exchange-every 4",
    ];
    more_iterations_cost_no_more(1, &cases);
}

#[test]
fn iterations_add_no_allocation_or_blocking_copy_between_ranks_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let Some(_) = simulator() else { return };
    let cases = [
        "",
        "-a --transport ipc",
        "-a --transport mpi",
        "-a --engine per-chare",
        "-a --engine per-chare --transport mpi",
        "--engine plain-mpi",
        "-a --radius 2 --corners --map scatter",
        "--radius 2 --corners --engine plain-mpi",
        "-a --exchange-every 4",
    ];
    more_iterations_cost_no_more(2, &cases);
}

/// The counts do show a cost for each message, where a flag asks for one.
#[test]
fn registering_each_message_exceeds_the_budget_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let Some(_) = simulator() else { return };
    let [short, long] = [2, 4].map(|iterations| costly_calls(2, "-a --registration per-message", iterations));
    assert!(long.values().sum::<u64>() > short.values().sum(), "{short:?} and {long:?}");
}
