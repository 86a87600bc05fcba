//! `--simulate`. `scripts/prove` runs the same at full size.

use crate::host;

const MODES: [&str; 7] = [
    "",
    "--coalesce off --map scatter",
    // Enough chares for a bundle to have several writers, on streams of their own.
    "--coalesce on --engine per-chare --map scatter -w 2 -h 2 --lag 9us",
    "--engine per-chare --pes 2",
    "--periodic --map scatter",
    "--lag 30us --latency 5us",
    "-w 16 -h 3 -s",
];

fn simulate(flags: &str) -> test_support::Launch {
    host(&format!("-i 5 -u 0 --simulate 3 --schedules 40 {flags}"))
}

#[test]
fn no_safe_policy_reads_a_wrong_value_or_deadlocks() {
    let policies = [
        "",
        "--reuse double",
        "--reuse callback",
        "-a",
        "--stencil upwind",
        "-a --stencil upwind",
        "--reuse callback --stencil upwind",
    ];
    for flags in policies.iter().flat_map(|policy| MODES.map(|mode| format!("{policy} {mode}"))) {
        simulate(&flags).exits(0).says(&["40 passed", "0 wrong in truth, 0 missed, 0 false alarms"]);
    }
}

#[test]
fn reads_are_judged_rightly_when_messages_have_no_seals() {
    for flags in ["-a", "-a --radius 2", "--reuse callback --radius 2"] {
        simulate(&format!("{flags} --verify field")).exits(0).says(&["40 passed"]);
    }
}

#[test]
fn the_checker_flags_exactly_the_wrong_reads() {
    for flags in ["-z", "--reuse double --stencil upwind"]
        .iter()
        .flat_map(|policy| MODES.map(|mode| format!("{policy} {mode}")))
    {
        simulate(&flags).exits(3).says(&[" 0 missed, 0 false alarms", "First failing seed"]);
    }
    simulate("-a --fault corrupt:1@2").exits(3).says(&["40 wrong in truth, 0 missed, 0 false alarms"]);
}

#[test]
fn a_seed_replays_exactly() {
    let failure =
        |ran: test_support::Ran| ran.stdout.split_once("First failing seed: ").unwrap().1.to_owned();
    let flags = "-W 8 -H 4 -w 4 -h 4 -i 2 -u 0 -z --simulate 2";
    let found = failure(host(&format!("{flags} --seed 100 --schedules 200")).exits(3));
    assert_eq!(
        failure(host(&format!("{flags} --seed {}", found.split(' ').next().unwrap())).exits(3)),
        found
    );
}

#[test]
fn survivors_account_for_everything_in_every_schedule() {
    for flags in ["-a", "", "-a --pes 2 --transport mpi"] {
        for fault in ["kill:0@2", "stall:2@1"] {
            simulate(&format!("{flags} --fault {fault}")).exits(0).says(&["In 40 of them a rank was lost"]);
        }
    }
}

#[test]
fn hundreds_of_ranks_pass() {
    host("-W 320 -H 640 -w 4 -h 4 -i 3 -u 0 -a --simulate 400").exits(0).says(&[
        "400 ranks",
        "12800 chares",
        "1 passed",
    ]);
}

#[test]
fn simulated_migrations_keep_every_chare_and_value() {
    let modes = [
        "-a",
        "--pes 2 --engine per-chare",
        "--reuse callback --map scatter --verify messages",
        "-a --radius 2 --corners",
    ];
    for (balancer, mode) in
        ["rotate", "greedy", "refine"].into_iter().cycle().zip(modes.into_iter().cycle()).take(7)
    {
        let ran = simulate(&format!("{mode} --balancer {balancer} -l 2")).exits(0);
        ran.says(&["40 passed", "0 wrong in truth, 0 missed, 0 false alarms", "Migrations: "]);
        assert!(!ran.stdout.contains("Migrations: 0 "), "{ran}");
    }
    simulate("-z --balancer rotate -l 3").exits(3).says(&[" 0 missed, 0 false alarms"]);
    for fault in ["kill:0@2", "stall:2@4", "kill:1@3"] {
        simulate(&format!("-a --balancer rotate -l 2 --fault {fault}"))
            .exits(0)
            .says(&["In 40 of them a rank was lost"]);
    }
}
