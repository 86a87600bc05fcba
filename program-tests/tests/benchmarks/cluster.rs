//! The paths between hosts: MPI across two network namespaces, and RDMA on Soft-RoCE.

use std::process::Command;

use test_support::{Need, need, simulator};

use crate::faults::{a_broken_link_changes_nothing, a_stall_ends_the_job, survivor_of_a_kill_exits_4};
use crate::{RACE, SMALL, digest, host, on, small_digest};

fn safe_policies_agree(transport: &str, cases: &[(u32, &str)]) {
    for (ranks, policy) in cases {
        let row = host(&format!("{SMALL} --reuse {policy} --transport {transport}")).ranks(*ranks).passes();
        assert_eq!((row.text("digest"), row.text("transport")), (small_digest().as_str(), transport));
        for path in ["ipc", "mpi", "verbs", "staged"] {
            assert_eq!(row.number(&format!("bytes_{path}")) > 0.0, path == transport, "{row:?}");
        }
    }
}

/// Each rank has one chare, so any race is between ranks.
fn the_race_crosses_ranks(transport: &str) {
    let flags = format!("-W 64 -H 32 -w 32 -h 32 -i 6 -u 0 --lag 100ms -z --transport {transport}");
    host(&flags).ranks(2).exits(3).says(&["on rank 0", "on rank 1", "overwritten before the get read it"]);
}

const EVERY_POLICY: [(u32, &str); 6] = [
    (2, "double"),
    (2, "callback"),
    (2, "callback-double"),
    (3, "double"),
    (3, "callback -r"),
    (3, "callback-double"),
];

#[test]
fn gets_over_mpi_are_right_and_can_race() {
    need!(Need::Mpi);
    safe_policies_agree("mpi", &EVERY_POLICY);
    the_race_crosses_ranks("mpi");
}

#[test]
fn device_memory_is_staged_for_mpi_unless_it_is_vouched_for_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let ran = on("cuda", &format!("{SMALL} -a --transport mpi")).ranks(2).measured(0);
    let row = ran.rows().remove(0);
    let staged = ran.stderr.contains("not known to be CUDA-aware");
    assert_eq!(row.number("bytes_staged"), if staged { row.number("bytes_mpi") } else { 0.0 });
    assert!(row.number("bytes_mpi") > 0.0 && row.text("digest") == small_digest());
}

#[test]
fn auto_tries_ipc_before_it_chooses_it() {
    need!(Need::Mpi);
    // Ranks that cannot see each other's processes cannot map each other's memory.
    let isolate = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"];
    if !Command::new(isolate[0])
        .args(&isolate[1..])
        .arg("true")
        .output()
        .is_ok_and(|output| output.status.success())
    {
        return test_support::say_skipped("needs the right to make namespaces");
    }
    let isolated = |flags: &str| {
        host(&format!("{SMALL} -a {flags}"))
            .ranks(2)
            .wrapped(&isolate)
            .env("OMPI_MCA_btl", "self,tcp")
            .env("OMPI_MCA_btl_tcp_if_include", "lo")
            .env("UCX_TLS", "self,tcp")
            .env("UCX_NET_DEVICES", "lo")
    };
    let ran = isolated("--nic none").run();
    // MPICH 4.0 can hang in `MPI_Finalize` over TCP, and its launcher then gives a status of its own.
    assert!(ran.status == Some(0) || ran.stderr.contains("MPI did not shut down"), "{ran}");
    ran.says(&[
        "cannot map the memory of rank",
        "using mpi, not verbs",
        "Transport: mpi",
        "Verification: PASS",
    ]);
    isolated("--transport ipc").exits(1).says(&["ipc cannot be used", "use the auto or mpi transport"]);
}

#[test]
fn auto_never_picks_ipc_across_hosts_on_two_hosts() {
    need!(Need::TwoHosts);
    for (ranks, flags, paths) in
        [(2, "-a", "mpi"), (2, "", "mpi"), (4, "-a --map scatter --periodic -W 9 -H 9 -w 1 -h 1", "ipc+mpi")]
    {
        let row =
            host(&if ranks == 2 { format!("{SMALL} {flags}") } else { flags.into() }).ranks(ranks).passes();
        assert_eq!(
            (row.text("hosts"), row.text("transport"), row.number("bytes_ipc") > 0.0),
            ("2", paths, ranks == 4)
        );
    }
    host(&format!("{SMALL} -a --transport ipc")).ranks(2).exits(1).says(&["several hosts"]);
}

#[test]
fn lag_many_chares_and_many_iterations_pass_on_two_hosts() {
    need!(Need::TwoHosts);
    assert_eq!(host(&format!("{RACE} -a")).ranks(2).passes().text("digest"), digest(256, 256, 30));
    the_race_crosses_ranks("auto");
    for policy in ["-a", ""] {
        let row =
            host(&format!("-W 512 -H 256 -w 4 -h 4 -i 3 -u 0 --map scatter {policy}")).ranks(2).passes();
        assert_eq!((row.text("chares"), row.text("digest")), ("8192", digest(512, 256, 3).as_str()));
    }
    assert_eq!(
        host("-W 16 -H 8 -w 8 -h 8 -i 70000 -u 0 -a").ranks(2).passes().text("messages_checked"),
        "140000"
    );
}

#[test]
fn a_stalled_host_is_given_up_on_two_hosts() {
    need!(Need::TwoHosts);
    host(&format!("{SMALL} -a --timeout 1s --fault stall:1@6"))
        .ranks(2)
        .exits(4)
        .says(&["lost rank 1 on host", "silent for 1s"]);
    a_broken_link_changes_nothing("-a", 3);
}

#[test]
fn chares_move_and_plain_mpi_runs_on_two_hosts() {
    need!(Need::TwoHosts);
    crate::migration::rotating_keeps_the_bits_between_ranks("-a");
    assert_eq!(host(&format!("{SMALL} --engine plain-mpi")).ranks(2).passes().text("digest"), small_digest());
}

#[test]
fn rdma_reads_are_right_and_can_race_on_verbs() {
    need!(Need::Verbs);
    // A launch takes seconds in the emulated guest, so each policy gets one.
    safe_policies_agree("verbs", &[EVERY_POLICY[0], EVERY_POLICY[4], EVERY_POLICY[2]]);
    the_race_crosses_ranks("verbs");
    let row = host("-W 16 -H 8 -w 8 -h 8 -i 2000 -u 0 -a --transport verbs --registration per-message")
        .ranks(2)
        .passes();
    // Both ends of each of 4,000 messages.
    assert_eq!(
        ["registrations_total", "registrations_live", "nic"].map(|column| row.text(column)),
        ["8000", "0", "rxe0:1:1"]
    );
}

#[test]
fn single_messages_and_moving_chares_are_right_on_verbs() {
    need!(Need::Verbs);
    safe_policies_agree("verbs", &[(2, "callback-double --coalesce off")]);
    crate::migration::rotating_keeps_the_bits_between_ranks("-a --transport verbs");
}

#[test]
fn faults_behave_as_on_ipc_on_verbs() {
    need!(Need::Verbs);
    let mode = "-a --transport verbs";
    a_broken_link_changes_nothing(mode, 3);
    a_stall_ends_the_job(mode, 0, 3);
    if test_support::launcher_spares_survivors() {
        survivor_of_a_kill_exits_4(mode, 1);
    }
    host(&format!("{SMALL} {mode} --fault corrupt:1@3")).ranks(2).exits(3);
    host(&format!("{SMALL} {mode} --fault panic:1@3")).ranks(2).exits(1);
}

#[test]
fn an_unusable_nic_gives_one_message_on_verbs() {
    need!(Need::Verbs);
    let launch = host(&format!("{SMALL} -a --transport verbs")).ranks(2);
    let once = |launch: &test_support::Launch, phrases: &[&str]| {
        let ran = launch.exits(1);
        assert_eq!(ran.says(phrases).stderr.matches("verbs cannot be used").count(), 1, "{ran}");
    };
    once(&launch.clone().arg("--nic").arg("mlx9"), &["mlx9", "rxe0"]);
    once(
        &launch.clone().wrapped(&["prlimit", "--memlock=0", "setpriv", "--bounding-set=-ipc_lock"]),
        &["locked-memory", "ulimit -l"],
    );
    // The guest is the test's own, and dummy0 is the interface under its RDMA device.
    let set = |state| {
        assert!(Command::new("/sbin/ip").args(["link", "set", "dummy0", state]).status().unwrap().success())
    };
    set("down");
    let down = std::panic::catch_unwind(|| once(&launch, &["is down"]));
    set("up");
    std::thread::sleep(std::time::Duration::from_secs(1));
    down.unwrap();
}

#[test]
#[cfg(feature = "verbs")]
fn a_missing_nic_gives_one_message() {
    need!(Need::Mpi);
    let ran = host(&format!("{SMALL} -a --transport verbs --nic none")).ranks(3).exits(1);
    assert_eq!(ran.says(&["RDMA device"]).stderr.matches("verbs cannot be used").count(), 1, "{ran}");
}

#[test]
fn the_ipc_trial_covers_every_gpu_of_a_rank_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let Some(_) = simulator() else { return };
    // Each rank's first GPU is a peer of the other's, but the last GPU is a peer of none.
    let launch = on("cuda", &format!("{SMALL} -a --map scatter +ppn 2 --nic none")).ranks(2);
    let ran = launch.env("CUDA_SIM_DEVICES", "4").env("CUDA_SIM_PEERS", "1110,1110,1110,0001").measured(0);
    let row = ran.says(&["cannot map the memory of rank"]).rows().remove(0);
    assert_eq!((row.text("transport"), row.text("digest")), ("mpi", small_digest().as_str()));
}
