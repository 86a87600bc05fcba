//! CPU quotas of control groups, in a made-up tree.

use std::fs::{create_dir_all, write};
use std::os::unix::fs::symlink;

use tempfile::TempDir;
use test_support::{Launch, Need, Ran, need};

use crate::{SMALL, host, pingpong, stand_ins};

/// A tree of groups for each rank to see.
struct Groups(TempDir);

impl Groups {
    /// Rank `r` is in the group `/job/r`, and `/job` has a quota of this many cores.
    fn shared(version: u32, ranks: u32, cores: f64) -> Self {
        let groups = Self(tempfile::tempdir().unwrap());
        groups.set_quota(version, "all", "job", cores);
        for rank in 0..ranks {
            groups.join(version, rank, &format!("/job/{rank}"));
            symlink("../all/mounts", groups.0.path().join(format!("{rank}/mounts"))).unwrap();
        }
        groups
    }

    /// Each rank is in a container with a quota of its own, and calls its group `/`.
    fn apart(version: u32, cores: &[f64]) -> Self {
        let groups = Self(tempfile::tempdir().unwrap());
        for (rank, &cores) in (0..).zip(cores) {
            groups.join(version, rank, "/");
            groups.set_quota(version, &rank.to_string(), "", cores);
        }
        groups
    }

    fn write(&self, file: &str, text: &str) {
        let path = self.0.path().join(file);
        create_dir_all(path.parent().unwrap()).unwrap();
        write(path, format!("{text}\n")).unwrap();
    }

    fn join(&self, version: u32, rank: u32, group: &str) {
        let hierarchy = if version == 1 { "3:cpu,cpuacct" } else { "0:" };
        self.write(&format!("{rank}/self"), &format!("{hierarchy}:{group}"));
    }

    fn set_quota(&self, version: u32, tree: &str, group: &str, cores: f64) {
        let quota_us = (cores * 1e5).to_string();
        if version == 1 {
            self.write(&format!("{tree}/mounts/cpu,cpuacct/{group}/cpu.cfs_quota_us"), &quota_us);
            self.write(&format!("{tree}/mounts/cpu,cpuacct/{group}/cpu.cfs_period_us"), "100000");
        } else {
            self.write(&format!("{tree}/mounts/{group}/cpu.max"), &format!("{quota_us} 100000"));
        }
    }

    fn around(&self, launch: Launch, ranks: u32) -> Launch {
        let library = stand_ins::build("control_groups", self.0.path());
        let enter =
            r#"STAND_IN_GROUPS=$0/${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-0}} LD_PRELOAD=$1 exec "${@:2}""#;
        launch.ranks(ranks).wrapped(&[
            "bash",
            "-c",
            enter,
            self.0.path().to_str().unwrap(),
            library.to_str().unwrap(),
        ])
    }
}

/// Whether two ranks have a core each, so that only a quota can be too little.
fn has_two_cores() -> bool {
    let has = std::thread::available_parallelism().is_ok_and(|cores| cores.get() >= 2);
    if !has {
        test_support::say_skipped("needs two cores");
    }
    has
}

#[track_caller]
fn assert_warns(ran: &Ran, complaint: Option<&str>) {
    let rows = ran.says(complaint.as_slice()).rows();
    assert!(
        rows.iter().all(|row| row.text("warnings").contains("oversubscribed") == complaint.is_some()),
        "{ran}"
    );
}

#[test]
fn ranks_that_exceed_a_quota_are_warned() {
    need!(Need::Mpi);
    if !has_two_cores() {
        return;
    }
    let of_job = "may use only 1 core, by the CPU quota of control group /job;";
    for (groups, complaint) in [
        (Groups::shared(1, 2, 1.0), Some(of_job)),
        (Groups::shared(2, 2, 1.0), Some(of_job)),
        // The default number of threads keeps within it.
        (Groups::shared(2, 2, 2.0), None),
        (Groups::apart(2, &[1.0, 1.0]), None),
        (Groups::apart(1, &[1.0, 0.5]), Some("may use only 0.5 cores")),
    ] {
        assert_warns(&groups.around(host(&format!("{SMALL} -a")), 2).measured(0), complaint);
    }
}

#[test]
fn one_rank_keeps_to_its_quota_unless_it_is_told_otherwise() {
    need!(Need::Mpi);
    if !has_two_cores() {
        return;
    }
    let groups = Groups::apart(2, &[1.5]);
    let ran = groups.around(host(SMALL), 1).measured(0);
    assert_warns(&ran, None);
    assert_eq!(ran.rows()[0].text("threads"), "1");
    let ran = groups.around(host(&format!("{SMALL} --threads 2")), 1).measured(0);
    assert_warns(&ran, Some("may use only 1.5 cores"));
    groups.around(host("--doctor"), 1).exits(0).says(&["under a CPU quota of 1.5, 1 as this rank's share"]);
}

#[test]
fn pingpong_knows_of_quotas() {
    need!(Need::Mpi);
    if !has_two_cores() {
        return;
    }
    let launch = pingpong("--device host --transport ipc");
    assert_warns(
        &Groups::shared(1, 2, 1.0).around(launch.clone(), 2).measured(0),
        Some("may use only 1 core,"),
    );
    // Two cores are enough for one pair at a time.
    let ran = Groups::shared(2, 3, 2.0).around(launch, 3).measured(0);
    assert_warns(&ran, None);
    assert!(ran.rows().iter().all(|row| row.text("one_at_a_time") == "1"), "{ran}");
}
