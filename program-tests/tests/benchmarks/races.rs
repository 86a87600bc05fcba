//! The checks can fail, and fail exactly where a policy is unsafe.

use std::io::{BufRead, BufReader};

use test_support::{Need, need, signal};

use crate::{RACE, SMALL, digest, host, host_name, on};

const REPORT: [&str; 5] = [
    "read its",
    "face from chare (",
    "expected iteration",
    "overwritten before the get read it",
    "-a fixes this",
];

fn caught_twenty_times(ranks: u32) {
    for _ in 0..20 {
        let ran = host(&format!("{RACE} -z")).ranks(ranks).measured(3);
        let row = ran.says(&REPORT).rows().remove(0);
        assert!(row.text("verified") == "fail" && row.number("bad_messages") > 0.0);
    }
}

fn safe_twenty_times(ranks: u32) {
    for policy in ["double", "callback", "callback-double"] {
        let rows = host(&format!("{RACE} --reuse {policy} --reps 20")).ranks(ranks).measured(0).rows();
        let expected = digest(256, 256, 30);
        assert_eq!(rows.len(), 20);
        for row in &rows {
            assert_eq!((row.text("verified"), row.text("digest")), ("pass", expected.as_str()));
        }
        // The passes count only if the lag drew the chares apart, as it does for the race. A rank that loses its core
        // can sit the lag out, so no single repetition has to show that.
        let most = |column| rows.iter().map(|row| row.number(column)).fold(0.0, f64::max);
        assert!(most("max_skew") >= if policy == "callback" { 1.0 } else { 2.0 }, "{policy}: {rows:?}");
        // Between ranks an acknowledgement may come after the next ghosts, so there even the second set can be awaited.
        if policy != "callback-double" || ranks == 1 {
            assert_eq!(most("gate_waits") > 0.0, policy == "callback", "{policy}: {rows:?}");
        }
    }
}

#[test]
fn the_race_is_caught_every_time_on_one_rank() {
    caught_twenty_times(1);
}

#[test]
fn the_race_is_caught_every_time_on_two_ranks() {
    need!(Need::Mpi);
    caught_twenty_times(2);
}

#[test]
fn safe_policies_pass_under_the_same_lag_on_one_rank() {
    safe_twenty_times(1);
}

#[test]
fn safe_policies_pass_under_the_same_lag_on_two_ranks() {
    need!(Need::Mpi);
    safe_twenty_times(2);
}

#[test]
fn the_race_makes_the_field_wrong() {
    let row = host(&format!("{RACE} -z --verify field")).measured(3).rows().remove(0);
    assert!(row.number("bad_cells") > 0.0 && row.text("bad_messages").is_empty());
}

#[test]
fn an_unguarded_pass_is_called_luck() {
    host(&format!("{SMALL} -z")).exits(0).says(&["This was luck", "warning: unguarded"]);
    assert!(!host(&format!("{SMALL} -a")).exits(0).stdout.contains("luck"));
}

fn only_callbacks_save_one_way_traffic(device: &str, lagging: &str) {
    for engine in ["batched", "per-chare"] {
        let flags = format!("{lagging} --engine {engine}");
        on(device, &format!("{flags} -z")).exits(3).says(&REPORT);
        on(device, &format!("{flags} --stencil upwind --reuse double"))
            .exits(3)
            .says(&["Under the double policy", "-a fixes this"]);
        assert!(on(device, &format!("{flags} --stencil upwind -a")).passes().number("gate_waits") > 0.0);
    }
}

#[test]
fn double_buffering_fails_on_upwind_and_callbacks_do_not() {
    only_callbacks_save_one_way_traffic("host", RACE);
}

#[test]
fn double_buffering_fails_on_upwind_and_callbacks_do_not_on_cuda() {
    need!(Need::Cuda);
    only_callbacks_save_one_way_traffic("cuda", "-W 48 -H 48 -w 16 -h 16 -i 6 -u 0 --lag 100ms");
}

#[test]
fn the_race_between_ranks_is_caught_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let flags = "-W 64 -H 32 -w 32 -h 32 -i 8 -u 0 --lag 100ms";
    on("cuda", &format!("{flags} -z")).ranks(2).exits(3).says(&REPORT).says(&["on rank 0", "on rank 1"]);
    assert!(on("cuda", &format!("{flags} --reuse callback")).ranks(2).passes().number("gate_waits") > 0.0);
}

#[test]
fn one_way_traffic_cannot_run_away_on_the_staged_path() {
    need!(Need::Mpi);
    let row = host("-W 32 -H 8 -w 8 -h 8 -i 100 --stencil upwind --lag 1ms").ranks(2).passes();
    assert!(row.number("gate_waits") > 0.0 && row.number("max_skew") <= 3.0, "{row:?}");
}

fn one_flipped_bit_is_found(device: &str, modes: &[&str]) {
    for mode in modes {
        let ran = on(device, &format!("{SMALL} {mode} --fault corrupt:0@5")).measured(3);
        let row = ran.says(&["expected iteration 5, found 5", "torn or corrupt"]).rows().remove(0);
        assert!(row.number("bad_messages") == 1.0 && row.number("bad_cells") > 0.0, "{ran}");
    }
}

#[test]
fn one_flipped_bit_fails_every_engine_and_either_check() {
    let dataflow = ["-a --engine dataflow", "--reuse callback --engine dataflow"];
    one_flipped_bit_is_found("host", &[&["", "-a", "-a -s", "-a -f +p3"], &dataflow[..]].concat());
    for check in ["messages", "field"] {
        host(&format!("{SMALL} -a --verify {check} --fault corrupt:0@0")).exits(3);
    }
}

#[test]
fn one_flipped_bit_is_found_on_cuda() {
    need!(Need::Cuda);
    one_flipped_bit_is_found("cuda", &["-a", "-a --engine dataflow"]);
}

#[test]
fn one_flipped_bit_on_rank_1_fails_the_job() {
    need!(Need::Mpi);
    host(&format!("{SMALL} -a --fault corrupt:1@11"))
        .ranks(2)
        .exits(3)
        .says(&["on rank 1 read its", "1 of 1440 messages bad"]);
}

fn a_bad_message_is_told_while_the_run_goes_on(device: &str, ranks: u32, flags: &str, told: &[&str]) {
    let launch =
        on(device, &format!("-W 16 -H 16 -w 8 -h 8 -a -i 100000000 --verify messages {flags}")).ranks(ranks);
    let mut child = launch.spawn();
    let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    let line = lines.find(|line| line.starts_with("warning: bad message")).unwrap();
    signal("TERM", &child.id().to_string());
    assert!(!launch.finish(child).stdout.contains("Verification"));
    for phrase in told.iter().chain(&[&host_name()[..], "expected iteration 20, found 20", "torn or corrupt"])
    {
        assert!(line.contains(phrase), "{line}");
    }
}

#[test]
fn a_bad_message_in_a_long_run_is_told_at_once() {
    need!(Need::Mpi);
    a_bad_message_is_told_while_the_run_goes_on(
        "host",
        2,
        "--fault corrupt:1@20 --map scatter",
        &["on rank 1 (", "path ipc"],
    );
    a_bad_message_is_told_while_the_run_goes_on(
        "host",
        1,
        "--fault corrupt:0@20 --engine dataflow",
        &["path local"],
    );
}

#[test]
fn a_bad_message_in_a_long_run_is_told_at_once_on_cuda() {
    need!(Need::Cuda);
    a_bad_message_is_told_while_the_run_goes_on("cuda", 1, "--fault corrupt:0@20", &[", GPU ", "path local"]);
}
