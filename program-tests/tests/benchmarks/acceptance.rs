//! From real runs to `halobench check`. Whether a healthy run is left in peace depends on the machine's quiet, so
//! scripts/test-check tries that.

use std::fs;

use serde_json::Value;
use test_support::{Launch, Need, Ran, Row, need, program};

use crate::{halobench, host, on};

const FILES: &str = "--csv job.csv --per-rank-csv ranks.csv";

/// The lines that have this cause.
fn culprits<'a>(ran: &'a Ran, cause: &str) -> Vec<&'a str> {
    ran.stdout.lines().filter(|line| line.contains(cause)).collect()
}

fn a_corrupting_rank_is_named(device: &str, ranks: &[u32]) {
    for rank in ranks {
        let folder = tempfile::tempdir().unwrap();
        let flags = format!("-W 16 -H 16 -w 4 -h 4 -a -i 30 --fault corrupt:{rank}@3 {FILES}");
        on(device, &flags).ranks(4).within(&folder).exits(3);
        let rows = Row::read(folder.path().join("ranks.csv"));
        assert!(
            rows.iter().filter(|row| row.number("bad_cells") > 0.0).count() > 1,
            "the error did not spread"
        );
        for files in ["ranks.csv", "job.csv", "job.csv ranks.csv"] {
            let checked = halobench(&format!("check {files}")).within(&folder).exits(3);
            let named = culprits(&checked, "WRONG VALUES");
            assert!(named.len() == 1 && named[0].starts_with(&format!("rank {rank} (host ")), "{checked}");
            assert_eq!(named[0].contains("GPU"), device == "cuda" && files != "job.csv", "{checked}");
        }
    }
}

#[test]
fn each_corrupting_rank_is_named() {
    need!(Need::Mpi);
    a_corrupting_rank_is_named("host", &[0, 1, 2, 3]);
}

#[test]
fn a_corrupting_rank_is_named_with_its_gpu_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    a_corrupting_rank_is_named("cuda", &[2]);
}

#[test]
fn a_slow_rank_is_warned_of_and_has_the_slowest_solo_update() {
    need!(Need::Mpi);
    let folder = tempfile::tempdir().unwrap();
    let flags = format!("-W 256 -H 256 -w 64 -h 64 -a -i 5 -u 1 --reps 7 --fault slow:2@0 {FILES}");
    host(&flags).ranks(4).within(&folder).exits(0).says(&["rank 2", "halobench check"]);
    let read = |name| Row::read(folder.path().join(name));
    assert!(
        read("job.csv")
            .iter()
            .any(|row| row.text("slow_ranks") == "2" && row.text("warnings").contains("slow-rank"))
    );
    // A busy machine can only add time, so the best sample counts.
    let rows = read("ranks.csv");
    let best = |rank: &&str| {
        let own = rows.iter().filter(|row| row.text("rank") == *rank);
        own.map(|row| row.number("solo_ns_per_cell")).fold(f64::MAX, f64::min)
    };
    assert_eq!(["0", "1", "2", "3"].into_iter().max_by(|a, b| best(a).total_cmp(&best(b))), Some("2"));
}

#[test]
fn a_throttled_link_is_named_as_a_link_on_two_hosts() {
    need!(Need::TwoHosts);
    let folder = tempfile::tempdir().unwrap();
    // Other tests share these hosts, so the throttled ones are new.
    let throttled = format!(
        "PATH=$PATH:/usr/sbin:/sbin; tc qdisc add dev veth1 root tbf rate 40mbit burst 32k latency 1s && \
         mpirun -n 4 '{}' --device host --transport auto --registration pool --source-completions on --one-at-a-time \
         --min-size 256K --max-size 256K --window 2 -i 2 --reps 3 --csv pairs.csv",
        program("pingpong").display()
    );
    let tool = concat!(env!("CARGO_MANIFEST_DIR"), "/../tools/with-two-hosts");
    Launch::new(tool, "sh -c").arg(throttled).within(&folder).exits(0);
    let checked = halobench("check pairs.csv").within(&folder).exits(3);
    let named = culprits(&checked, "SLOW (path mpi)");
    assert!(named.len() == 1 && named[0].starts_with("the link between host first-"), "{checked}");
    checked.says(&["(rank 0, rank 2)", "(rank 1, rank 3)"]);
}

#[test]
fn the_acceptance_sweep_measures_the_allocation_and_ends_with_its_verdict() {
    need!(Need::Mpi);
    let folder = tempfile::tempdir().unwrap();
    let sweep = |flags: &str| halobench(flags).within(&folder).env("SLURM_NTASKS", "3");
    let commands = sweep("sweep acceptance --dry-run").exits(0);
    assert_eq!(commands.stdout.matches("-n 3 ").count(), 2, "{commands}");
    let without_tasks =
        sweep("sweep acceptance --dry-run").env("SLURM_NTASKS", "").env("SLURM_JOB_NUM_NODES", "2");
    without_tasks.exits(0).says(&["mapping_policy=node"]);

    // The same plan, but small.
    let plan = include_str!("../../../halobench/plans/acceptance.toml")
        .replace("2048", "256")
        .replace("repetitions = 5", "repetitions = 2")
        .replace("-i 64", "-i 2 --window 2");
    fs::write(folder.path().join("plan.toml"), plan).unwrap();
    let ran = sweep("sweep plan.toml --out out --min-bandwidth 900TB/s").exits(3);
    assert!(ran.stdout.trim_end().lines().last().unwrap().starts_with("REJECTED"), "{ran}");
    let read = |name: &str| fs::read_to_string(folder.path().join("out").join(name)).unwrap();
    // In each repetition: a row for each rank; the job's row, and six paths at two sizes.
    assert_eq!(
        ["per-rank.csv", "results.csv"].map(|name| Row::parse(&read(name)).len()),
        [2 * 3, 2 * (1 + 6 * 2)]
    );
    let summary: Value = serde_json::from_str(&read("summary.json")).unwrap();
    assert!(summary["verified"] == "pass" && summary["machine"]["verdict"] == "rejected", "{summary}");
    assert!(
        ["ranks", "pairs"].iter().all(|plot| read(&format!("plots/{plot}.svg")).contains("beside its peers"))
    );
    sweep("check out").exits(3).says(&["LIMIT MISSED"]);
    let lenient = "--min-bandwidth 1B/s --max-latency 1h --max-iteration-time 1h --tolerance 100000";
    sweep(&format!("check out {lenient} --hosts 2")).exits(1).says(&["Only 1 of 2 hosts", "UNDECIDED"]);
    sweep(&format!("check out {lenient}")).exits(0).says(&["ACCEPTED"]);
    fs::write(folder.path().join("out/criteria.json"), r#"{"is_unfinished": true}"#).unwrap();
    sweep(&format!("check out {lenient}")).exits(1).says(&["did not finish"]);
}
