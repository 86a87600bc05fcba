//! Ranks that die, stall, panic or lose their connection.

use std::process::Command;
use std::time::Duration;

use test_support::{Launch, Need, Ran, Row, launcher_spares_survivors, need, preloadable, signal, wait_for};

use crate::{SMALL, host, small_digest};

const MODES: [&str; 3] = ["-a", "", "-a --transport mpi"];
/// Each rank notes its process id, and then how it ended.
const REPORTING: [&str; 4] = [
    "sh",
    "-c",
    r#"env --default-signal=INT "$@" & echo $! >pid.$OMPI_COMM_WORLD_RANK; wait $!; echo "rank $OMPI_COMM_WORLD_RANK exited $?""#,
    "sh",
];

/// The survivor names the peer and its host, and every operation is accounted for.
pub fn assert_accounted(ran: &Ran, lost: u32) {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    ran.says(&[&format!("lost rank {lost} on host {}", host.trim())]);
    let ledger =
        ran.stderr.lines().find(|line| line.starts_with("operations: ")).unwrap_or_else(|| panic!("{ran}"));
    let counts: Vec<u64> = ledger.split(' ').filter_map(|word| word.parse().ok()).collect();
    assert!(counts.len() == 4 && counts[0] == counts[1..].iter().sum::<u64>(), "{ran}");
}

pub fn surviving(launch: Launch, folder: &tempfile::TempDir) -> Launch {
    launch.ranks(2).launcher_flag("--enable-recovery").wrapped(&REPORTING).within(folder)
}

pub fn survivor_of_a_kill_exits_4(mode: &str, victim: u32) {
    let folder = tempfile::tempdir().unwrap();
    let ran = surviving(host(&format!("{SMALL} {mode} --fault kill:{victim}@6")), &folder).run();
    assert_accounted(ran.says(&[&format!("rank {} exited 4", 1 - victim)]), victim);
}

pub fn a_stall_ends_the_job(mode: &str, victim: u32, timeout_s: u64) {
    let ran =
        host(&format!("{SMALL} {mode} --timeout {timeout_s}s --fault stall:{victim}@6")).ranks(2).exits(4);
    assert_accounted(ran.says(&[&format!("silent for {timeout_s}s")]), victim);
}

pub fn a_broken_link_changes_nothing(mode: &str, ranks: u32) {
    let ran = host(&format!("{SMALL} {mode} --map scatter --fault link:1@6")).ranks(ranks).measured(0);
    let row = ran.says(&["warning: the connection between rank 0 (", ") and rank 1 ("]).rows().remove(0);
    assert!(row.text("verified") == "pass" && row.text("warnings").contains("reconnected"), "{ran}");
    // Each get is acknowledged once, so none was handled twice.
    let acknowledged = row.number("acks_piggybacked") + row.number("acks_standalone");
    assert!(row.text("digest") == small_digest() && row.number("reconnects") > 0.0, "{row:?}");
    assert_eq!(acknowledged, row.number("transfers"));
}

#[test]
fn a_kill_ends_the_job_and_the_survivor_accounts_for_everything() {
    need!(Need::Mpi);
    for victim in 0..2 {
        // The launcher reports the signal, as a shell would or bare, or else the survivor's status.
        let ran = host(&format!("{SMALL} -a --fault kill:{victim}@6")).ranks(2).run();
        assert!(matches!(ran.status, Some(137 | 9 | 4)), "{ran}");
        assert!(!ran.says(&["Grid: 33 x 17"]).stdout.contains("Verification"), "{ran}");
    }
    if launcher_spares_survivors() {
        (0..2).for_each(|victim| MODES.iter().for_each(|mode| survivor_of_a_kill_exits_4(mode, victim)));
    }
}

#[test]
fn a_stall_is_given_up_after_the_timeout() {
    need!(Need::Mpi);
    (0..2).for_each(|victim| MODES.iter().for_each(|mode| a_stall_ends_the_job(mode, victim, 1)));
}

#[test]
fn a_panic_on_any_rank_ends_the_job_with_its_cause() {
    need!(Need::Mpi);
    for (rank, pes) in [(0, 1), (2, 2)] {
        let ran = host(&format!("{SMALL} -a --pes {pes} --fault panic:{rank}@4")).ranks(3).exits(1);
        ran.says(&[&format!("error on rank {rank}"), "internal error: --fault panic"]);
    }
}

#[test]
fn a_finalize_that_hangs_is_left_with_the_verdict_intact() {
    need!(Need::Mpi);
    let folder = tempfile::tempdir().unwrap();
    preloadable(&folder, "hang", "int pause(void); int MPI_Finalize(void) { for (;;) pause(); }");
    let launch = host(&format!("{SMALL} -a --fault corrupt:1@3")).ranks(2).within(&folder);
    launch
        .wrapped(&["env", "LD_PRELOAD=./hang.so"])
        .exits(3)
        .says(&["MPI did not shut down", "Verification: FAIL"]);
}

#[test]
fn what_mpi_prints_as_it_ends_stays_out_of_the_csv() {
    need!(Need::Mpi);
    let folder = tempfile::tempdir().unwrap();
    let source = r#"int dprintf(int, const char*, ...), PMPI_Finalize(void);
        int MPI_Finalize(void) { dprintf(1, "last words\n"); return PMPI_Finalize(); }"#;
    preloadable(&folder, "talk", source);
    let launch = host(&format!("{SMALL} -a")).ranks(2).within(&folder);
    let ran = launch.wrapped(&["env", "LD_PRELOAD=./talk.so"]).measured(0);
    assert!(ran.stderr.matches("last words").count() == 2 && ran.rows().len() == 1, "{ran}");
}

#[test]
fn a_run_reconnects_after_its_link_breaks() {
    need!(Need::Mpi);
    for mode in ["-a", "", "--reuse callback --transport mpi", "-a --latency 2ms --registration per-message"]
    {
        (2..4).for_each(|ranks| a_broken_link_changes_nothing(mode, ranks));
    }
}

#[test]
fn a_peer_that_is_only_slow_is_alive() {
    need!(Need::Mpi);
    // Rank 1 has no chare, so it waits through all of rank 0's reference and iterations.
    let row = host("-W 1024 -H 1024 -w 1024 -h 1024 -i 100 -a --timeout 400ms").ranks(2).passes();
    assert_eq!(row.text("chares"), "1");
    host("-W 8 -H 4 -w 4 -h 4 -i 1 -u 0 -a --lag 1500ms --timeout 400ms").ranks(2).passes();
}

#[test]
fn a_signal_in_the_middle_of_a_large_staged_transfer_is_survived() {
    need!(Need::Mpi);
    if !launcher_spares_survivors() {
        return;
    }
    for (name, victim) in [("INT", 0), ("INT", 1), ("KILL", 0), ("KILL", 1)] {
        // One face of 256 MiB that goes only from rank 0 to rank 1, again and again.
        let folder = tempfile::tempdir().unwrap();
        let flags = "-W 33554432 -H 2 -w 33554432 -h 1 --stencil upwind -i 100000 --verify off --threads 1";
        let launch = surviving(host(flags), &folder).env("OMPI_MCA_btl_vader_single_copy_mechanism", "none");
        let child = launch.spawn();
        let pid = |rank: u32| {
            std::fs::read_to_string(folder.path().join(format!("pid.{rank}"))).unwrap_or_default()
        };
        // The receiver's staging memory is touched only as a message arrives, so the transfer is under
        // way when that takes its resident size past what it had when the fields and halos were filled.
        wait_for("the transfer", || {
            let status =
                std::fs::read_to_string(format!("/proc/{}/status", pid(1).trim())).unwrap_or_default();
            let resident = status
                .lines()
                .find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse::<u64>().ok());
            resident.is_some_and(|kib| kib > (8 * 256 + 80) << 10)
        });
        signal(name, &pid(victim));
        assert_accounted(launch.finish(child).says(&[&format!("rank {} exited 4", 1 - victim)]), victim);
    }
}

#[test]
fn an_interrupt_keeps_finished_rows_and_no_signal_leaves_shared_memory() {
    need!(Need::Mpi);
    for name in ["INT", "TERM"] {
        let folder = tempfile::tempdir().unwrap();
        let launch = host("-W 64 -H 64 -i 2000 -a --reps 1000000 --csv rows.csv").ranks(2).within(&folder);
        let (child, rows) =
            (launch.spawn(), || std::fs::read_to_string(folder.path().join("rows.csv")).unwrap_or_default());
        wait_for("two rows", || rows().lines().count() > 2);
        // What a rank has mapped under no name cannot outlive it.
        let maps = Command::new("sh")
            .args(["-c", r#"for p in /proc/[0-9]*; do [ "$p/cwd" -ef "$0" ] && cat $p/maps; done"#])
            .arg(folder.path())
            .output();
        let maps = String::from_utf8(maps.unwrap().stdout).unwrap();
        let ours: Vec<_> = maps.lines().filter(|line| line.contains("device-buffer")).collect();
        assert!(
            !ours.is_empty() && ours.iter().all(|line| line.ends_with("/memfd:device-buffer (deleted)")),
            "{ours:?}"
        );
        signal(name, &child.id().to_string());
        launch.finish(child);
        let kept = Row::parse(&rows());
        assert!(kept.len() >= 2 && kept.iter().all(|row| row.text("verified") == "pass"));
        assert!(rows().ends_with('\n'));
    }
}

#[test]
fn time_spent_suspended_is_not_the_devices_silence() {
    let folder = tempfile::tempdir().unwrap();
    // Two tiles for three threads, so that the PE often has nothing to do but wait for the others.
    let flags =
        "-W 262144 -H 32 -w 262144 -h 32 -i 1000000 -u 0 -a --verify messages --threads 3 --timeout 500ms";
    let launch = host(flags).wrapped(&["sh", "-c", r#"echo $$ >pid; exec "$@" >out"#, "sh"]).within(&folder);
    let (child, read) =
        (launch.spawn(), |name| std::fs::read_to_string(folder.path().join(name)).unwrap_or_default());
    wait_for("the start", || read("out").contains("Engine:"));
    for _ in 0..6 {
        std::thread::sleep(Duration::from_millis(250));
        signal("STOP", &read("pid"));
        std::thread::sleep(Duration::from_millis(550));
        signal("CONT", &read("pid"));
    }
    signal("TERM", &read("pid"));
    let ran = launch.finish(child);
    assert!([None, Some(143)].contains(&ran.status) && !ran.stderr.contains("error"), "{ran}");
}
