//! What a verdict must rest on: every GPU, whole runs, and rows that say something about the machine.

use test_support::{RELEASES, released};

use super::check;
use super::cluster::Cluster;
use super::machine::{Machine, SMALL, healthy, slowed, spoiled, with_column, without};
use super::wiring::described;
use crate::common::Scratch;

#[test]
fn a_host_with_fewer_gpus_than_its_like_is_a_culprit() {
    let rows = Machine { ranks: 31, per_host: 8, ..SMALL }.rank_rows(healthy);
    check(&[&rows], "")
        .exits(3)
        .says("host node3 (")
        .says("it has 7 GPUs, where like hosts have 8")
        .says("31 GPUs");
}

#[test]
fn a_lone_host_is_held_to_the_number_of_gpus_that_is_given() {
    let rows = Machine { ranks: 7, per_host: 8, ..SMALL }.rank_rows(healthy);
    check(&[&rows], "").accepts().says("1 host, 7 GPUs and 7 ranks");
    check(&[&rows], "--gpus-per-host 7").accepts();
    check(&[&rows], "--gpus-per-host 8").exits(3).says("it has 7 GPUs, where it should have 8");
    check(&[&with_column(&rows, "host_gpus", |_| "8".into())], "")
        .cannot_tell("Some GPUs of host node0 were not measured");
}

#[test]
fn ranks_that_share_a_gpu_show_that_one_is_missing() {
    let rows = include_str!("../../../data/shared-gpu.csv");
    check(&[rows], "").exits(3).says("GPU FAULT: it has fewer GPUs than ranks").says("REJECTED: 1 culprit");
}

#[test]
fn a_gpu_is_named_by_its_address_and_as_nvidia_smi_lists_it() {
    let rows = Machine { ranks: 4, ..SMALL }.rank_rows(slowed(2.0, |at| at.rank == 1));
    let rank = |row: &str| row.split(',').nth(3).unwrap().to_owned();
    let rows = with_column(&rows, "gpu_uuid", |row| format!("0123456789abcdef0123456789abcde{}", rank(row)));
    let rows = with_column(&rows, "gpu_pci", |row| format!("0000:{}b:00.0", rank(row)));
    check(&[&rows], "")
        .names(&[&[1]])
        .says("GPU 0000:1b:00.0, New GPU, UUID GPU-01234567-89ab-cdef-0123-456789abcde1");
}

#[test]
fn a_rank_that_is_slow_in_cycles_or_only_at_the_very_end_is_named() {
    check(&[include_str!("../../../data/slow-in-cycles.csv")], "")
        .names(&[&[2]])
        .says("in 10 of 28 repetitions");
    let soak = Machine { reps: 100, ..SMALL };
    check(&[&soak.rank_rows(slowed(3.0, |at| at.rank == 2 && at.rep >= 97))], "")
        .names(&[&[2]])
        .says("(97 to 99)");
    check(&[&soak.rank_rows(slowed(3.0, |at| at.rep % 25 == at.rank))], "").accepts();
}

#[test]
fn a_limit_settles_only_its_own_measure() {
    let noisy = Machine { noise: 0.45, reps: 1, ..SMALL }.pair_rows(healthy);
    check(&[&noisy], "--max-latency 1s").cannot_tell("Give --min-bandwidth");
    check(&[&noisy], "--min-bandwidth 1MB/s").cannot_tell("Give --max-latency");
    check(&[&noisy], "--max-latency 1s --min-bandwidth within=1MB/s").cannot_tell("between hosts");
    check(&[&noisy], "--max-latency 1s --min-bandwidth 1MB/s").accepts();
}

#[test]
fn rows_of_a_racing_policy_are_no_evidence() {
    let safe = SMALL.rank_rows(healthy);
    let racing = with_column(&spoiled(&safe, "1,r1,1,5,", "1,20,6>5"), "can_race", |_| "1".into())
        .replace(",r1,", ",r3,");
    check(&[&racing], "").cannot_tell("No run had a safe policy");
    check(&[&safe, &racing], "").accepts().says("were left out");
}

#[test]
fn a_hosts_letter_case_does_not_make_another_rank() {
    let rows = SMALL.rank_rows(healthy).replacen("node1", "NODE1", 1);
    check(&[&rows, &SMALL.pair_rows(healthy).replace("node2", "Node2")], "")
        .accepts()
        .says("4 hosts, 16 GPUs, 16 ranks");
}

#[test]
fn a_job_that_fell_back_as_a_whole_is_accepted_only_against_a_limit() {
    let rows = with_column(&SMALL.pair_rows(healthy).replace("verbs", "mpi"), "warnings", |_| {
        "verbs-fallback".into()
    });
    check(&[&rows], "").cannot_tell("There were RDMA devices");
    check(&[&rows], "--min-bandwidth between=20GB/s").accepts();
}

#[test]
fn the_verdict_line_gives_the_rates_that_only_peers_judged() {
    let last_line = |flags| {
        check(&[&SMALL.pair_rows(|_| 10.0)], flags).accepts().stdout.lines().last().unwrap().to_owned()
    };
    assert!(
        last_line("").contains("No limit or baseline") && last_line("").contains("over verbs, 2."),
        "{}",
        last_line("")
    );
    assert!(!last_line("--min-bandwidth 1GB/s --max-latency 1s").contains("No limit"));
}

#[test]
fn a_run_that_was_cut_short_blames_no_link_for_its_small_messages() {
    let whole = std::fs::read_to_string(released("6a09937", "pingpong.csv")).unwrap();
    check(&[&whole], "--min-bandwidth 1TB/s").exits(3);
    let begun = String::from_iter(whole.split_inclusive('\n').take(3));
    check(&[&begun], "--min-bandwidth 1TB/s").cannot_tell("did not end");
    let rows = SMALL.pair_rows(healthy);
    check(&[&without(&rows, "node3")], "").cannot_tell("has 132 of its 240 rows");
    check(&[&without(&rows, "verbs")], "").cannot_tell("has 48 of its 240 rows");
}

#[test]
fn the_files_of_every_release_are_judged_on_the_evidence_that_they_have() {
    const LOOSE: &str = "--max-iteration-time 1s --max-latency 1s --min-bandwidth 1B/s --tolerance 1000";
    let scratch = Scratch::new();
    for release in RELEASES {
        for file in ["per-rank.csv", "pingpong.csv", "jacobi.csv"] {
            std::fs::copy(released(release, file), scratch.path(file)).unwrap();
        }
        scratch
            .run(&format!("check per-rank.csv pingpong.csv jacobi.csv {LOOSE}"))
            .accepts()
            .says("Measured on 2026-12-2");
        scratch.run("check per-rank.csv --max-iteration-time 1us").exits(3);
        scratch.run("report per-rank.csv pingpong.csv jacobi.csv --out report").exits(0);
    }
    for file in ["per-rank.csv", "pingpong.csv", "jacobi.csv"] {
        std::fs::copy(released("6a09937", file), scratch.path(file)).unwrap();
        scratch.run(&format!("check {file}")).cannot_tell("too few peers");
    }
    std::os::unix::fs::symlink(released("70106f5", "sweep"), scratch.path("sweep")).unwrap();
    scratch.run("check sweep").accepts().says("1 host, 3 ranks and 3 links");
    scratch.run("check sweep --max-latency 1ns").exits(3);
}

#[test]
fn cores_whose_solo_updates_are_often_disturbed_are_still_judged() {
    // Of a healthy virtual machine, by repetition and rank.
    let solo = [49, 55, 38, 59, 37, 54, 38, 59, 38, 37, 39, 62, 58, 68, 61, 38, 38, 39, 37, 38];
    let rows = |slowdown: u32| {
        let row = |(index, ns): (usize, u32)| {
            format!(
                "r1,{},{},vm,100,0.0{:03},pass\n",
                index / 4,
                index % 4,
                if index % 4 == 2 { ns * slowdown } else { ns }
            )
        };
        "run_id,rep,rank,host,avg_iter_us,solo_ns_per_cell,verified\n".to_owned()
            + &String::from_iter(solo.into_iter().enumerate().map(row))
    };
    check(&[&rows(1)], "").accepts();
    check(&[&rows(3)], "").names(&[&[2]]);
}

#[test]
fn a_healthy_run_does_not_outvote_a_slow_one() {
    let mut cluster = Cluster { reps: 3, ..described("power9-x3").0 };
    let healthy = [1, 2].map(|seed| cluster.rows(seed));
    cluster.change([0, 1], |link| link.gb_s /= 10.0);
    let slow = cluster.rows(20);
    for files in [[&healthy[0][..], &healthy[1], &slow], [&slow, &healthy[0], &healthy[1]]] {
        check(&files, "").names(&[&[0, 1]]);
    }
    cluster.links.iter_mut().flatten().for_each(|link| link.gb_s = 2.0);
    check(&[&cluster.rows(20), &healthy[0], &healthy[1]], "--min-bandwidth 20GB/s")
        .exits(3)
        .says("in the rows of 2026-11-21");
    check(&[&healthy[0], &healthy[1]], "--min-bandwidth 20GB/s").accepts();
}

#[test]
fn the_verdict_line_says_when_only_some_ranks_were_covered() {
    let few = Machine { ranks: 4, ..SMALL };
    check(&[&SMALL.rank_rows(healthy), &few.pair_rows(healthy)], "")
        .accepts()
        .says("Only 4 of the ranks had a link measured");
    check(&[&few.rank_rows(healthy), &SMALL.pair_rows(healthy)], "")
        .accepts()
        .says("Only 4 of the ranks had their own speed");
    check(&[&SMALL.rank_rows(healthy), &few.pair_rows(healthy)], "--min-bandwidth 1GB/s")
        .cannot_tell("No link between hosts");
}
