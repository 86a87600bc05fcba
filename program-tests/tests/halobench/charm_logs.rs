//! Charm++'s logs. Those in `data/charm` follow its print formats, with invented times.

use crate::common::{Outcome, Scratch};

/// The named columns of each case, joined by spaces, with `?` for an unknown value.
fn cases_of(log: &str, columns: &[&str]) -> (Vec<String>, Outcome) {
    let scratch = Scratch::new();
    scratch.write("in.log", log);
    let outcome = scratch.run("report in.log --out out").exits(0);
    let rows = scratch.rows("out/summary.csv");
    let cases = rows.iter().map(|row| {
        let cell = |name: &&str| row.get(*name).map(String::as_str).filter(|cell| !cell.is_empty());
        columns.iter().map(|name| cell(name).unwrap_or("?")).collect::<Vec<_>>().join(" ")
    });
    (cases.collect(), outcome)
}

const SMP: &str = "Charm++> Running in SMP mode: 2 processes, 4 worker threads (PEs) + 1 comm threads per process, 8 PEs total\n";
const TITLE: &str = "\n[CUDA 2D Jacobi example]\n";
const GRID: &str =
    "Grid: 64 x 64, Block: 8 x 8, Chares: 8 x 8, Iterations: 100, Warm-up: 10, Zerocopy: 1, Print: 0\n";
const TIMES: &str = "\nInit time: 0.210 s\nTotal time: 1.000 s\nAverage iteration time: 100.000 us\n";

fn plain_run() -> String {
    [SMP, TITLE, GRID, TIMES].concat()
}

#[test]
fn only_the_line_that_counts_ranks_sets_them() {
    let (cases, outcome) =
        cases_of(include_str!("../../data/charm/charm-pemap.log"), &["ranks", "pes", "devices", "runs"]);
    assert_eq!(cases, ["1 1 1 1", "2 2 ? 1", "4 4 ? 1"]);
    outcome.says("does not say how many GPUs 2 runs used");
}

#[test]
fn each_banner_gives_its_counts_or_leaves_them_unknown() {
    let banners = [
        (SMP, "2 8"),
        (
            "Reconverse> Starting Reconverse with 2 processes, 8 PEs (1 PE = 1 thread), and 4 PEs per process\n",
            "2 8",
        ),
        ("Reconverse> Starting Reconverse with 1 process, 1 PE\n", "1 1"),
        ("Charm++> Running in non-SMP mode: 3 processes (PEs)\n", "3 3"),
        (
            "Charm++: standalone mode (not using charmrun)\nCharm++> Running in Multicore mode: 4 threads (PEs)\n",
            "1 4",
        ),
        ("Charm++> Running in SMP mode: numNodes 2,  3 worker threads per process\n", "? ?"),
        ("", "? ?"),
    ];
    let affinity =
        "Charm++> cpuaffinity PE-core map (OS indices): 0-7\nCharm++> set PE 0 on node 0 to PU P#0\n";
    for (banner, counts) in banners {
        let log = [banner, affinity, TITLE, GRID, TIMES].concat();
        assert_eq!(cases_of(&log, &["ranks", "pes"]).0, [counts], "{banner}");
    }
}

#[test]
fn devices_are_those_that_the_runtime_counts() {
    let columns = ["ranks", "hosts", "devices", "chares", "runs"];
    let (cases, outcome) = cases_of(include_str!("../../data/charm/charm-devices.log"), &columns);
    assert_eq!(cases, ["6 1 6 6 3", "12 2 12 12 3", "24 4 24 24 3"]);
    assert!(!outcome.stderr.contains("how many GPUs"));
    outcome.says("from 6 ranks to 24").says("73.1% less time (95% interval 73.1% to 73.1%)");

    // Each rank sees only its own GPU.
    let config = "Charm++> Running on 1 hosts\nHAPI> Config: 1 device(s) per process, 4 PE(s) per device, 2 device(s) per host\n";
    let result = "JACOBI_OD_RESULT pes=8 nodes=2 phys_nodes=1 visible_devices=1 chares=64 iters=100 avg_iter_us=100.00 zerocopy=1\n";
    assert_eq!(cases_of(&[SMP, config, TITLE, GRID, TIMES, result].concat(), &columns).0, ["2 1 2 64 1"]);
}

#[test]
fn times_are_converted_to_microseconds() {
    let columns = ["reuse", "runs", "time_us_median"];
    let (cases, _) = cases_of(include_str!("../../data/charm/charm-milliseconds.log"), &columns);
    assert_eq!(cases, ["staged 3 14220", "zero-copy 3 9120"]);
    for time in ["1500000 ns", "1500 µs", "1,5 ms", "1.5ms/iter", "1.5e-03 s"] {
        assert_eq!(cases_of(&plain_run().replace("100.000 us", time), &columns).0, ["zero-copy 1 1500"]);
    }
    let scratch = Scratch::new();
    for time in ["100.0", "100.0 m", "nan us", "-1 ms", ""] {
        scratch.write("in.log", plain_run().replace("100.000 us", time));
        scratch.run("report in.log --out out").exits(1).says("in.log, line 8").says("is not a time");
    }
}

#[test]
fn whatever_a_log_says_of_its_configuration_keeps_cases_apart() {
    let (cases, _) =
        cases_of(include_str!("../../data/charm/charm-persistent.log"), &["reuse", "runs", "time_us_median"]);
    assert_eq!(cases, ["persistent 3 5002", "staged 3 15002"]);

    // Each edit, and words that must name the case that it makes.
    let edits = [
        ("Jacobi example]", "Jacobi imbalance example]", "Jacobi imbalance example"),
        ("[CUDA 2D Jacobi example]", "Jacobi with graphs", "Jacobi with graphs"),
        ("Print: 0", "Print: 0, Fusion: 0", "Fusion: 0"),
        ("Print: 0", "Print: 0, Weights: 1,2", "Weights: 1,2"),
        ("Zerocopy: 1", "Zerocopy: 2", "Zerocopy: 2"),
        ("Grid:", "Fields: 3, Grid:", "Fields: 3"),
        ("Print: 0\n", "Print: 0\nusing channels\n", "using channels"),
        ("Init time", "Imbalance: 1.5\nInit time", "Imbalance: 1.5"),
        ("total\n", "total\nCharmLB> GreedyRefineLB created.\n", "GreedyRefineLB created"),
        ("total\n", "total\n[0] TreeLB: Using PE_Root tree with: Greedy\n", "with: Greedy"),
        ("Total time", "CharmLB> MetisLB created.\nTotal time", "MetisLB created"),
        ("total\n", "total\nHAPI> Enabling P2P access between devices\n", "Enabling P2P"),
        ("total\n", "total\nCharm++> cpuaffinity PE-core map (OS indices): 0-7\n", "0-7"),
        ("+ 1 comm", "+ 0 comm", "0 comm threads"),
    ];
    for (before, after, name) in edits {
        let log = [plain_run(), plain_run().replace(before, after)].concat().repeat(2);
        let prefixed: String = log.lines().map(|line| format!("[1,0]<stdout>:{line}\n")).collect();
        for log in [log, prefixed] {
            let (cases, _) = cases_of(&log, &["runs", "log_settings", "log_runtime"]);
            assert!(
                cases.len() == 2 && cases.iter().all(|case| case.starts_with("2 ")),
                "{after}: {cases:?}"
            );
            assert_eq!(cases.iter().filter(|case| case.contains(name)).count(), 1, "{cases:?}");
        }
    }

    let result = "JACOBI_OD_RESULT pes=1 nodes=1 phys_nodes=1 visible_devices=1 chares=4 iters=9 avg_iter_us=7.00 zerocopy=1";
    let log = ["", " srcack=0 comm_us=1.25", " graphs=1", " devpool=1", " devpool=1 prereg=1"];
    let (cases, _) =
        cases_of(&log.map(|more| format!("{result}{more}\n")).concat(), &["log_settings", "runs"]);
    assert_eq!(cases, ["graphs=1 1", "none 2", "none 1", "prereg=1 1"]);
}

#[test]
fn what_differs_between_repetitions_does_not_split_them() {
    let run = |n: u32| {
        format!(
            "# Run {n}\nCharmrun> started all node programs in 1.{n} seconds.\n{SMP}\
             Charm++> cpu topology info is gathered in 0.00{n} seconds.\n[node{n}:41{n}] 1 more process has sent help\n\
             {TITLE}{GRID}\nInit time: 0.2{n} s\nCharmLB> GreedyLB: PE [0] strategy starting at 0.{n}\nStep: {n}\n\
             Total time: 1.{n} s\nAverage iteration time: 10{n}.0 us\nComm time per iteration: {n}.0 us\n\
             [0,0]\n0.{n} 1.0\nHAPI> exit {n}\n[Partition 0][Node 0] End of program\n"
        )
    };
    assert_eq!(cases_of(&(1..=3).map(run).collect::<String>(), &["runs", "time_us_median"]).0, ["3 102"]);
}

#[test]
fn colours_and_no_break_spaces_change_nothing() {
    let coloured: String = plain_run().lines().map(|line| format!("\x1b[32m{line}\x1b[0m\n")).collect();
    let log = [plain_run(), "\x1b]broken\n".into(), coloured, plain_run().replace(' ', "\u{a0}")].concat();
    assert_eq!(cases_of(&log, &["ranks", "pes", "runs"]).0, ["2 8 3"]);
}

#[test]
fn a_run_that_crashed_lends_nothing_to_the_next() {
    let crashed = [SMP, "CharmLB> MetisLB created.\n", TITLE, GRID, "Segmentation fault\n"].concat();
    assert_eq!(cases_of(&[plain_run(), crashed.clone(), plain_run()].concat(), &["runs"]).0, ["2"]);
    assert_eq!(cases_of(&[&crashed, TITLE, GRID, TIMES].concat(), &["ranks", "log_settings"]).0, ["? none"]);
}

#[test]
fn two_builds_of_charm_are_compared_and_two_experiments_are_not() {
    let scratch = Scratch::new();
    let log = |more: &str| plain_run().replace("total\n", &format!("total\n{more}\n")).repeat(3);
    scratch.write("old.log", log("Converse/Charm++ Commit ID: v7"));
    scratch.write(
        "new.log",
        log("Converse/Charm++ Commit ID: v8\nHAPI> P2P access between devices not enabled"),
    );
    scratch
        .run("compare old.log new.log")
        .exits(0)
        .says("\"v7\" -> \"v8\"")
        .says("\"usual\" -> \"P2P access");
    scratch.write("new.log", log("CharmLB> MetisLB created."));
    scratch.run("compare old.log new.log").exits(1).says("no match");
}
