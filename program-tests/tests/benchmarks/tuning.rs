//! `--tune`, its store and `--kernel-shape`, on the bundle groups of the host. `tuned_halos.rs` has the kernels.

use std::fs;
use std::path::Path;

use test_support::{Launch, Need, Ran, need};

use crate::{SMALL, host, small_digest};

pub fn tuned(launch: Launch, store: &Path) -> Launch {
    launch.arg("--tune").env("HALOBENCH_TUNING", store.to_str().unwrap())
}

/// The candidates that have a time on standard error.
pub fn timed(ran: &Ran) -> Vec<&str> {
    let lines =
        ran.stderr.lines().filter(|line| line.starts_with("tuning: ") && line.contains(" us per iteration"));
    lines.map(|line| line.rsplit(": ").next().unwrap().split(' ').next().unwrap()).collect()
}

pub fn shape_of(ran: &Ran) -> String {
    ran.rows()[0].text("kernel_shape").into()
}

/// The shapes in a store.
pub fn stored(store: &Path) -> Vec<String> {
    let text = fs::read_to_string(store).unwrap();
    text.split(r#""shape": ""#).skip(1).map(|rest| rest.split('"').next().unwrap().into()).collect()
}

/// Makes `shape` the winner of the store's nth entry, since a test cannot choose which is fastest.
pub fn plant(store: &Path, nth: usize, shape: &str) {
    let old = format!("\"{}\"", stored(store)[nth]);
    fs::write(store, fs::read_to_string(store).unwrap().replace(&old, &format!("\"{shape}\""))).unwrap();
}

fn two_pes(flags: &str) -> Launch {
    host(&format!("{SMALL} -a --pes 2 --threads 2 {flags}"))
}

#[test]
fn a_winner_is_stored_and_reused_and_only_under_the_flag() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join("halobench/tuning.json");
    let in_cache = |flags| {
        two_pes(flags).env("HALOBENCH_TUNING", "").env("XDG_CACHE_HOME", folder.path().to_str().unwrap())
    };
    let first = in_cache("--tune").measured(0);
    assert_eq!(timed(&first), ["groups=4", "groups=1", "groups=2", "groups=8"], "{first}");
    assert_eq!(stored(&store), [shape_of(&first)]);
    let cells =
        ["tune", "forced_shape", "iters", "digest"].map(|column| first.rows()[0].text(column).to_owned());
    assert_eq!(cells, ["1", "", "9", &small_digest()]);

    plant(&store, 0, "groups=8");
    let again = in_cache("--tune --verify messages --reps 2").measured(0);
    assert!(timed(again.says(&["groups=8 is stored in", "Kernel shape: groups=8"])).is_empty(), "{again}");
    assert_eq!(shape_of(&again), "groups=8");
    let plain = in_cache("").passes();
    assert_eq!([plain.text("tune"), plain.text("kernel_shape")], ["0", "groups=4"]);

    assert_eq!(timed(&in_cache("--tune --map scatter").measured(0)).len(), 4);
    assert_eq!(stored(&store).len(), 2);
}

#[test]
fn all_ranks_take_rank_0s_shape_whatever_their_own_files_say() {
    need!(Need::Mpi);
    let folder = tempfile::tempdir().unwrap();
    let [of_0, of_1] = ["0", "1"].map(|rank| folder.path().join(rank));
    let launch =
        |flags| host(&format!("{SMALL} -a --map scatter --threads 1 {flags}")).ranks(2).within(&folder);
    let own_file = r#"HALOBENCH_TUNING=${OMPI_COMM_WORLD_RANK:-$PMI_RANK} exec "$@""#;
    let tune = || launch("--tune").wrapped(&["sh", "-c", own_file, "sh"]).measured(0);
    assert_eq!(timed(&tune()).len(), 4);
    assert!(!of_1.exists());

    fs::copy(&of_0, &of_1).unwrap();
    plant(&of_0, 0, "groups=1");
    plant(&of_1, 0, "groups=8");
    // Each group sends the other rank one bundle in each of the 12 iterations.
    let row = tune().rows().remove(0);
    assert_eq!(
        ["kernel_shape", "transfers", "digest"].map(|name| row.text(name)),
        ["groups=1", "24", &small_digest()]
    );
    let row = launch("--kernel-shape groups=2").passes();
    assert_eq!(
        ["kernel_shape", "forced_shape", "transfers"].map(|name| row.text(name)),
        ["groups=2", "groups=2", "48"]
    );

    fs::remove_file(&of_0).unwrap();
    assert_eq!(timed(&tune()).len(), 4);
    assert_eq!(stored(&of_1), ["groups=8"]);

    let only_1 = r#"[ "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" != 1 ] || set -- "$@" --tune; exec "$@""#;
    launch("").wrapped(&["sh", "-c", only_1, "sh"]).exits(2).says(&["give all ranks the same flags"]);
}

#[test]
fn a_store_that_cannot_be_used_is_left_alone_and_the_run_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    let [damaged, pipe] = ["damaged", "pipe"].map(|name| folder.path().join(name));
    fs::write(&damaged, r#"{"winners": {"cut sh"#).unwrap();
    Launch::new("mkfifo", "").arg(&pipe).exits(0);
    for (store, why) in [
        (&*damaged, "is damaged"),
        (&pipe, "is not a file of winners"),
        (folder.path(), "is not a file of winners"),
        (&damaged.join("below"), "cannot read"),
        (Path::new("/proc/halobench/tuning.json"), "cannot write"),
    ] {
        let ran = tuned(two_pes(""), store).measured(0);
        ran.says(&[why, store.to_str().unwrap(), "used but not stored", "HALOBENCH_TUNING to another file"]);
        assert!(timed(&ran).contains(&&*shape_of(&ran)), "{ran}");
    }
    assert_eq!(fs::read_to_string(&damaged).unwrap(), r#"{"winners": {"cut sh"#);
    let untuned = two_pes("").env("HALOBENCH_TUNING", damaged.to_str().unwrap()).exits(0);
    assert!(!untuned.stderr.contains("damaged"), "{untuned}");
}

#[test]
fn a_stored_shape_that_is_no_candidate_is_replaced() {
    let store = tempfile::NamedTempFile::new().unwrap();
    let tune = || tuned(two_pes(""), store.path()).measured(0);
    tune();
    for shape in ["groups=0", "groups=3", "cells=2", "warps=4"] {
        plant(store.path(), 0, shape);
        let ran = tune();
        assert_eq!(stored(store.path()), [shape_of(ran.says(&[shape, "is no candidate of this build"]))]);
    }
}

#[test]
fn jobs_that_share_a_store_keep_each_others_winners() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join("tuning.json");
    let jobs = [2, 3, 4].map(|fields| tuned(two_pes(&format!("--fields {fields}")), &store));
    for (job, child) in jobs.iter().zip(jobs.each_ref().map(Launch::spawn)) {
        assert_eq!(job.finish(child).says(&["stored it in"]).status, Some(0));
    }
    assert_eq!(stored(&store).len(), 3);
}

#[test]
fn what_disturbs_the_run_does_not_disturb_its_trials() {
    for (flags, status) in [
        ("-a --fault corrupt:0@2", 3),
        ("-z --lag 5ms -i 20", 3),
        ("-a -n", 0),
        ("-a -y --balancer rotate --balance-every 3 --imbalance 2 --duration 1ms", 0),
    ] {
        let store = tempfile::NamedTempFile::new().unwrap();
        let ran =
            tuned(host(&format!("-W 64 -H 64 --block 8 --pes 2 {flags}")), store.path()).measured(status);
        assert_eq!(stored(store.path()), [shape_of(&ran)], "{ran}");
    }
}

#[test]
fn a_case_with_nothing_to_tune_says_so_and_runs() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join("tuning.json");
    for (flags, shape) in [
        ("--radius 2", "fixed"),
        ("--pes 2 --coalesce off", "fixed"),
        ("--engine plain-mpi", "fixed"),
        ("--pes 2 --block 8,16", "groups=4"),
    ] {
        let ran = tuned(host(&format!("-W 16 -H 16 -i 2 {flags}")), &store).measured(0);
        assert_eq!(shape_of(ran.says(&["this case has nothing to tune"])), shape);
    }
    assert!(!store.exists());
}

#[test]
fn a_shape_that_cannot_be_had_is_refused() {
    for (flags, why) in [
        ("--kernel-shape groups=0", "groups is \"0\"; it must be from 1 to 64"),
        ("--kernel-shape cells=3", "an even number from 2 to 16"),
        ("--kernel-shape threads=96", "64, 128 or 256"),
        ("--kernel-shape 2,128,3", "is not NAME=NUMBER"),
        ("--kernel-shape=", "is not NAME=NUMBER"),
        ("--kernel-shape groups=1+groups=2", "groups is given twice"),
        ("--kernel-shape rows=64", "gives rows, which this case does not have: its shape is groups=4"),
        ("--kernel-shape groups=2 --coalesce off", "its shape is fixed"),
        ("--kernel-shape groups=2 --tune", "both choose the shape"),
    ] {
        two_pes(flags).exits(2).says(&[why]);
    }
    host("--simulate 2 --tune").exits(2).says(&["--tune has nothing to measure"]);
}

#[test]
fn any_number_of_groups_is_safe_in_the_simulator() {
    for groups in [1, 2, 8, 64] {
        let flags =
            format!("--simulate 3 --schedules 10 -a --block 2 -i 4 -u 0 --kernel-shape groups={groups}");
        host(&flags).exits(0).says(&["10 passed"]);
    }
}
