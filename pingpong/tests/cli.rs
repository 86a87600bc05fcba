//! The real binary on two ranks.

use std::collections::BTreeSet;

use test_support::{Launch, Need, need};

fn pingpong(flags: &str) -> Launch {
    Launch::new(env!("CARGO_BIN_EXE_pingpong"), flags)
}

/// Returns the modes that ran.
fn every_row_passes(flags: &str, sizes: usize) -> BTreeSet<String> {
    let rows = pingpong(&format!("-i 6 --window 4 {flags}")).ranks(2).measured(0).rows();
    for row in &rows {
        // Ten round trips and three windows, with the warm-up.
        assert_eq!((row.text("verified"), row.text("messages_checked")), ("pass", "32"));
        assert!(
            row.number("latency_p99_us") >= row.number("latency_p50_us")
                && row.number("bandwidth_mb_s") > 0.0
        );
    }
    let modes: BTreeSet<_> = rows
        .iter()
        .map(|row| ["transport", "registration", "completions"].map(|c| row.text(c)).join(" "))
        .collect();
    assert_eq!(rows.len(), modes.len() * sizes);
    modes
}

#[test]
fn every_mode_and_size_passes() {
    need!(Need::Mpi);
    let modes = every_row_passes("--device host --nic none", 23);
    assert!(
        modes.len() == 11 && modes.contains("ipc per-message 0") && modes.contains("plain-mpi  "),
        "{modes:?}"
    );
}

#[test]
fn every_mode_passes_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    assert_eq!(every_row_passes("--device cuda --nic none --min-size 3001 --max-size 6002", 2).len(), 11);
}

#[test]
fn every_registration_passes_on_verbs() {
    need!(Need::Verbs);
    assert_eq!(every_row_passes("--transport verbs --min-size 4096 --max-size 8192", 2).len(), 6);
}

#[test]
fn the_flags_of_the_network_are_recorded() {
    need!(Need::Mpi);
    let flags = "--device host --transport mpi --max-size 1 -i 2 --mpi-device-pointers=off --gpudirect off --nic-pkey 18";
    let row = pingpong(flags).ranks(2).passes();
    let columns = ["mpi_device_pointers", "gpudirect", "nic_pkey", "nic_service_level", "nic_traffic_class"];
    assert_eq!(columns.map(|column| row.text(column)), ["off", "off", "0x0012", "", ""]);
}

#[test]
fn mistakes_are_named() {
    pingpong("").exits(2).says(&["needs", "ranks"]);
    pingpong("--min-size 9 --max-size 8").exits(2).says(&["--min-size is more than --max-size"]);
    pingpong("--min-size 1M --max-size 1023KiB").exits(2).says(&["--min-size is more than --max-size"]);
    pingpong("--min-size 1K --max-size 1024").exits(2).says(&["needs", "ranks"]);
    for size in ["0", "5G", "4 cows", "99999999999999G"] {
        pingpong("--max-size").arg(size).exits(2).says(&["such as 8, 4K or 1M"]);
    }
    pingpong("+ppn 2").exits(2).says(&["does not take +ppn"]);
    pingpong("-h").exits(0).says(&["Examples:"]);
}
