//! `--duration`.

use std::fs;
use std::time::{Duration, Instant};

use test_support::{Need, Row, need, signal, wait_for};

use crate::{SMALL, host, small_digest};

#[test]
fn a_soak_lasts_its_time_and_ends_with_one_verdict() {
    need!(Need::Mpi);
    let (folder, started) = (tempfile::tempdir().unwrap(), Instant::now());
    let flags = format!("{SMALL} -a --duration 2s --csv job.csv --per-rank-csv ranks.csv");
    let ran = host(&flags).ranks(3).within(&folder).exits(0);
    assert!(started.elapsed() >= Duration::from_secs(2));
    let [job, ranks] = ["job.csv", "ranks.csv"].map(|name| Row::read(folder.path().join(name)));
    assert!(job.len() > 1 && ranks.len() == 3 * job.len(), "{ran}");
    for (rep, row) in job.iter().enumerate() {
        assert_eq!(
            (row.number("rep"), row.number("duration"), row.text("digest")),
            (rep as f64, 2.0, &small_digest()[..])
        );
    }
    assert_eq!(ran.stdout.matches("Verification:").count(), 1, "{ran}");
    ran.says(&[&format!("Soak: {} repetitions", job.len()), "Verification: PASS"]);
}

#[test]
fn a_soak_goes_on_after_a_wrong_value_and_fails() {
    let ran = host(&format!("{SMALL} -a --duration 1s --fault corrupt:0@2")).exits(3);
    assert!(
        ran.stdout.matches("Verification:").count() == 1 && !ran.stdout.contains(" 1 repetition "),
        "{ran}"
    );
    ran.says(&["Verification: FAIL"]);
}

#[test]
fn sigterm_keeps_every_finished_row() {
    need!(Need::Mpi);
    for ranks in [1, 2] {
        let folder = tempfile::tempdir().unwrap();
        let soak = host(&format!("{SMALL} -a --duration 1h --csv job.csv")).ranks(ranks).within(&folder);
        let (child, read) =
            (soak.spawn(), || fs::read_to_string(folder.path().join("job.csv")).unwrap_or_default());
        wait_for("five rows", || read().lines().count() > 5);
        let before = read();
        signal("TERM", &child.id().to_string());
        let (ran, after) = (soak.finish(child), read());
        // MPICH's launcher may exit with 0 after it has passed a signal on.
        assert!((ranks > 1 || ran.status != Some(0)) && !ran.stdout.contains("Verification"), "{ran}");
        assert!(after.starts_with(&before) && after.ends_with('\n'), "{ran}");
        for (rep, row) in Row::parse(&after).iter().enumerate() {
            assert_eq!((row.number("rep"), row.text("verified")), (rep as f64, "pass"));
        }
    }
}

#[test]
fn a_duration_that_cannot_be_meant_is_refused() {
    for (flags, complaint) in [("1s --reps 2", "--reps"), ("1s --simulate 2", "--simulate"), ("10", "unit")] {
        host(&format!("{SMALL} --duration {flags}")).exits(2).says(&[complaint]);
    }
}
