//! `pingpong`: every mode, every pair of ranks, and its faults.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};

use test_support::{Launch, Need, Row, need, program, signal};

fn pingpong(flags: &str) -> Launch {
    Launch::new(program("pingpong"), flags)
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

const BRIEF: &str = "--registration pool --source-completions on --min-size 8 --max-size 8 -i 2 --window 2";

fn pair(row: &Row) -> [u32; 2] {
    ["rank_a", "rank_b"].map(|column| row.number(column) as u32)
}

/// Asserts that each transport measured each direction of each pair once, and no rank twice in a turn.
fn measures_every_pair(ranks: u32, transports: usize, flags: &str) -> Vec<Row> {
    let rows = pingpong(&format!("{BRIEF} {flags}")).ranks(ranks).measured(0).rows();
    let paths: BTreeSet<_> = rows.iter().map(|row| (row.text("transport"), pair(row))).collect();
    assert_eq!([paths.len(), rows.len()], [transports * (ranks * (ranks - 1)) as usize; 2]);
    let busy =
        rows.iter().flat_map(|row| pair(row).map(|rank| (row.text("transport"), row.text("turn"), rank)));
    assert_eq!(busy.collect::<BTreeSet<_>>().len(), 2 * rows.len());
    assert!(rows.iter().all(|row| row.text("verified") == "pass" && !row.text("host_b").is_empty()));
    rows
}

#[test]
fn more_ranks_measure_every_pair_in_both_directions() {
    need!(Need::Mpi);
    measures_every_pair(3, 4, "--device host --nic none");
    let rows = measures_every_pair(4, 1, "--device host --transport auto --one-at-a-time");
    assert_eq!(rows.iter().map(|row| row.text("turn")).collect::<BTreeSet<_>>().len(), 12);
}

#[test]
fn every_pair_is_measured_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let rows = measures_every_pair(3, 2, "--device cuda --transport ipc,plain-mpi");
    assert!(rows.iter().all(|row| !row.text("gpu_uuid_b").is_empty()));
}

#[test]
fn each_pair_takes_its_own_path_on_two_hosts() {
    need!(Need::TwoHosts);
    for row in measures_every_pair(4, 1, "--device host --transport auto") {
        assert_eq!(
            row.text("transport"),
            if row.text("host_a") == row.text("host_b") { "ipc" } else { "mpi" }
        );
    }
}

#[test]
fn a_sample_has_every_rank_and_is_the_same_in_each_repetition() {
    need!(Need::Mpi);
    let rows = pingpong(&format!("{BRIEF} --device host --transport ipc --sample 2 --reps 2"))
        .ranks(6)
        .measured(0)
        .rows();
    let [first, second] =
        ["0", "1"].map(|rep| BTreeSet::from_iter(rows.iter().filter(|row| row.text("rep") == rep).map(pair)));
    assert!(first == second && first.len() == 6 * 2, "{first:?} {second:?}");
    assert!((0..6).all(|rank| first.iter().any(|pair| pair[0] == rank)));
}

#[test]
fn a_corrupt_message_is_put_down_to_its_reader() {
    need!(Need::Mpi);
    for (transport, rank) in [("ipc", 0), ("plain-mpi", 2)] {
        let flags = format!("{BRIEF} --device host --transport {transport} --fault corrupt:{rank}@5");
        let rows = pingpong(&flags).ranks(3).measured(3).rows();
        let ends = rows
            .iter()
            .flat_map(|row| pair(row).into_iter().zip(["bad_at_a", "bad_at_b"].map(|it| row.number(it))));
        assert_eq!(Vec::from_iter(ends.filter(|(_, bad)| *bad > 0.0)), [(rank, 1.0)]);
    }
}

#[test]
fn a_corruption_that_never_struck_is_inconclusive() {
    need!(Need::Mpi);
    for (ranks, length) in [(2, "--reps 2"), (3, "--duration 1ms")] {
        let flags = format!("{BRIEF} --device host --transport ipc {length} --fault corrupt:1@1000000");
        let ran = pingpong(&flags).ranks(ranks).measured(1);
        let rows = ran.says(&["never struck", "Verification: INCONCLUSIVE"]).rows();
        assert_eq!(rows.last().unwrap().text("verified"), "inconclusive", "{ran}");
    }
}

#[test]
fn the_first_bad_message_is_told_while_the_run_goes_on() {
    need!(Need::Mpi);
    for (transport, path) in [("ipc", "ipc"), ("plain-mpi", "mpi")] {
        let endless = "--device host --min-size 4M -i 10000000 --window 2 --fault corrupt:1@0";
        let launch = pingpong(&format!("{endless} --transport {transport}")).ranks(2);
        let mut child = launch.spawn();
        let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let line = lines.find(|line| line.starts_with("warning: bad message")).unwrap();
        signal("TERM", &child.id().to_string());
        assert!(!launch.finish(child).stdout.contains("fail"));
        for phrase in ["on rank 1 (host ", &format!("path {path})"), "than rank 0 sent"] {
            assert!(line.contains(phrase), "{line}");
        }
    }
}

#[test]
fn a_soak_ends_together_with_one_verdict() {
    need!(Need::Mpi);
    let ran = pingpong(&format!("{BRIEF} --device host --transport ipc --duration 3s")).ranks(3).measured(0);
    let rows = ran.rows();
    let reps = rows.last().unwrap().number("rep") as usize + 1;
    assert!(reps > 1 && rows.len() == 6 * reps, "{ran}");
    let ran = pingpong(&format!("{BRIEF} --device host --transport ipc --duration 200ms")).ranks(2).exits(0);
    assert_eq!(ran.stdout.matches("Verification: PASS").count(), 1, "{ran}");
}

#[test]
fn a_fault_that_cannot_strike_is_refused() {
    need!(Need::Mpi);
    pingpong("--fault slow:2@0").ranks(2).exits(2).says(&["the last is 1"]);
    pingpong("--fault stall:1@0").ranks(2).exits(2).says(&["use slow or corrupt"]);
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
