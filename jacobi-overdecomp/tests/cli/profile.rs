//! `--profile`: the device's time in updates, in copies and idle.

use test_support::{Need, Row, need};

use crate::{SMALL, host, on};

const PARTS: [&str; 3] = ["busy_update_us", "busy_copy_us", "idle_us"];

fn parts_of(row: &Row) -> [f64; 3] {
    let parts = PARTS.map(|column| row.number(column));
    assert!(
        (parts.iter().sum::<f64>() - row.number("avg_iter_us")).abs() < 0.01 && parts[0] > 0.0,
        "{row:?}"
    );
    parts
}

fn the_parts_add_up_for_the_job_and_each_rank(device: &str, modes: &[&str]) {
    for mode in modes {
        let folder = tempfile::tempdir().unwrap();
        let flags = format!("{SMALL} {mode} --profile --latency 5ms --per-rank-csv ranks.csv");
        let ran = on(device, &flags).ranks(2).within(&folder).measured(0);
        if device == "cuda" && ran.rows()[0].number("devices") < 2.0 {
            // Ranks that share the only GPU get no profile, so one rank must do.
            parts_of(&on(device, &flags).within(&folder).measured(0).rows()[0]);
            continue;
        }
        let ranks = Row::parse(&std::fs::read_to_string(folder.path().join("ranks.csv")).unwrap());
        assert_eq!(ranks.len(), 2);
        for row in ran.says(&["us in updates"]).rows().iter().chain(&ranks) {
            let [_, copy, idle] = parts_of(row);
            assert!(copy > 0.0 && idle > 0.0, "{row:?}");
        }
    }
}

#[test]
fn the_parts_add_up_on_the_host() {
    need!(Need::Mpi);
    let modes = ["-a", "--pes 2 --threads 3", "-a --engine per-chare", "--engine plain-mpi"];
    the_parts_add_up_for_the_job_and_each_rank("host", &modes);
}

#[test]
fn the_parts_add_up_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    the_parts_add_up_for_the_job_and_each_rank("cuda", &["-a --pes 2"]);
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
