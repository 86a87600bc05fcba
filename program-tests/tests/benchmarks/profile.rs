//! `--profile`: the device's time in updates, in copies and idle.

use test_support::{Need, Row, need};

use crate::{SMALL, host, on, rank_rows};

const PARTS: [&str; 3] = ["busy_update_us", "busy_copy_us", "idle_us"];
const LATENCY_US: f64 = 5000.0;

/// Idle time is the rest of an iteration, so it is the two measured parts that can be wrong: they must fit in it.
fn parts_of(row: &Row) -> [f64; 3] {
    let [update, copy, idle] = PARTS.map(|column| row.number(column));
    assert!(update > 0.0 && update + copy <= row.number("avg_iter_us"), "{row:?}");
    [update, copy, idle]
}

fn a_wait_for_messages_is_idle(device: &str, modes: &[&str], least_idle_us: f64) {
    for mode in modes {
        let launch = on(device, &format!("{SMALL} {mode} --profile --latency {LATENCY_US}us"));
        let (ran, ranks) = rank_rows(launch.clone().ranks(2), 0);
        if device == "cuda" && ran.rows()[0].number("devices") < 2.0 {
            // Ranks that share the only GPU get no profile, so one rank must do.
            parts_of(&launch.measured(0).rows()[0]);
            continue;
        }
        assert_eq!(ranks.len(), 2);
        for row in ran.says(&["us in updates"]).rows().iter().chain(&ranks) {
            let [_, copy, idle] = parts_of(row);
            assert!(copy > 0.0 && idle > least_idle_us, "{row:?}");
        }
    }
}

#[test]
fn a_wait_for_messages_is_idle_on_the_host() {
    need!(Need::Mpi);
    let modes = ["-a", "--pes 2 --threads 3", "-a --engine per-chare", "--engine plain-mpi"];
    a_wait_for_messages_is_idle("host", &modes, LATENCY_US / 2.0);
}

#[test]
fn a_wait_for_messages_is_idle_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    // A simulated GPU's work may take as long as the latency.
    a_wait_for_messages_is_idle("cuda", &["-a --pes 2"], 0.0);
}

#[test]
fn large_blocks_spend_their_time_in_updates() {
    let large = "-W 2048 -H 2048 -w 1024 -h 1024 -i 10 -a --verify off --profile";
    for threads in [1, 3] {
        let row = host(&format!("{large} --threads {threads}")).measured(0).rows().remove(0);
        let [update, ..] = parts_of(&row);
        // It is the mean over the threads, and on a busy machine one of them may do all the work.
        assert!(update * f64::from(threads) > row.number("avg_iter_us") / 2.0, "{row:?}");
    }
}

#[test]
fn a_run_that_moves_no_cells_has_no_time_in_copies() {
    for flags in ["-n", "-a --engine dataflow"] {
        assert_eq!(parts_of(&host(&format!("{SMALL} {flags} --profile")).measured(0).rows()[0])[1], 0.0);
    }
}

#[test]
fn without_the_flag_nothing_is_measured() {
    let row = host(&format!("{SMALL} -a")).passes();
    assert_eq!(PARTS.map(|column| row.text(column)), [""; 3]);
}
