//! What a sweep keeps of a launch that went amiss, when it refuses to resume, and which hosts it measures.

use std::fs;
use std::process::{Command, Stdio};

use test_support::wait_for;

use crate::common::sweeping::{column, command, install, sweep};
use crate::common::{Outcome, Scratch};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

const COMPLAINS: &str = "check = true\nrepetitions = 1\ncase = [{ ranks = 4, args = '--then complain' }]";
const BAD_MESSAGE: &str =
    "warning: bad message on rank 1 (host n7, no GPU, path ipc): chare 3 read a stale halo";

fn complaining(scratch: &Scratch, complaint: &str, status: i32) -> Command {
    scratch.write("plan.toml", COMPLAINS);
    let mut command = command(scratch, "plan.toml");
    command.env("COMPLAINT", complaint).env("STATUS", status.to_string());
    command
}

#[test]
fn a_bad_message_rejects_the_machine_although_its_launch_wrote_no_row() {
    for status in [0, 1, 4, 137] {
        let scratch = install(true);
        Outcome::of(&mut complaining(&scratch, BAD_MESSAGE, status))
            .exits(3)
            .says("rank 1 (host n7): WRONG VALUES");
        Outcome::of(command(&scratch, "plan.toml").arg("--retry-failed").env("MENDED", "1")).exits(1);
        assert_eq!([column(&scratch, "outcome"), column(&scratch, "incident")], [["wrong"], ["bad-message"]]);
        scratch.run("check out").exits(3);
    }
    let (scratch, of_a_race) = (install(true), BAD_MESSAGE.replace("ipc", "ipc, racing policy"));
    Outcome::of(&mut complaining(&scratch, &of_a_race, 1)).exits(1).says("UNDECIDED");
}

#[test]
fn a_bad_message_outlives_a_sweep_that_is_killed_outright() {
    let scratch = install(true);
    scratch.write("plan.toml", COMPLAINS.replace("complain", "complain-and-hang"));
    let mut first =
        command(&scratch, "plan.toml").env("COMPLAINT", BAD_MESSAGE).stderr(Stdio::null()).spawn().unwrap();
    let pids = || fs::read_to_string(scratch.path("calls.pids")).unwrap_or_default();
    wait_for("the launch hangs", || pids().ends_with('\n'));
    first.kill().unwrap();
    first.wait().unwrap();
    kill(Pid::from_raw(pids().split_whitespace().last().unwrap().parse().unwrap()), Signal::SIGKILL).unwrap();
    Outcome::of(command(&scratch, "plan.toml").env("MENDED", "1"))
        .exits(3)
        .says("rank 1 (host n7): WRONG VALUES");
    assert_eq!(scratch.read("calls").lines().count(), 1);
}

#[test]
fn a_lost_rank_is_named_whoever_reports_it() {
    for (complaint, status) in [
        (
            "j: error on rank 3 (n1): lost rank 0 on host n1: it ended\nj: error on rank 0 (n1): lost rank 2 on host n7: it fell silent",
            0,
        ),
        ("mpirun noticed that process rank 2 with PID 0 on node n7 exited on signal 9 (Killed).", 137),
        ("srun: error: n7: task 2: Killed\nsrun: error: n1: tasks 0-1: Killed", 137),
    ] {
        let scratch = install(true);
        Outcome::of(&mut complaining(&scratch, complaint, status))
            .exits(4)
            .says("UNDECIDED")
            .says("Launched on 2");
        assert!(column(&scratch, "detail")[0].starts_with("lost rank 2 on host n7: "), "{complaint}");
        let incident = &scratch.summary()["failed_launches"][0]["incidents"][0];
        assert_eq!(
            json!([incident["kind"], incident["rank"], incident["host"]]),
            json!(["lost-rank", 2, "n7"])
        );
        assert!(scratch.read("out/report.html").contains("lost rank 2 on host n7"));
    }
    let after_an_error = "j: error on rank 0 (n1): out of memory\nsrun: error: n7: task 2: Killed";
    Outcome::of(&mut complaining(&install(true), after_an_error, 137)).exits(1).says("out of memory");
}

#[test]
fn a_retry_adds_to_a_crash() {
    let scratch = install(true);
    Outcome::of(&mut complaining(&scratch, "error: out of memory", 1)).exits(1);
    let mut retry = command(&scratch, "plan.toml");
    Outcome::of(retry.args(["--retry-failed", "--max-iteration-time=1h"]).env("MENDED", "1"))
        .exits(1)
        .says("A retry does not undo that");
    assert_eq!([column(&scratch, "outcome"), column(&scratch, "attempt")], [["failed", "ok"], ["1", "2"]]);
    let all = scratch.summary();
    assert!(
        all["failed_launches"] == json!([]) && all["retried_launches"][0]["outcome"] == "failed",
        "{all}"
    );
    assert!(scratch.read("out/report.html").contains("out of memory; it ran again"));
}

#[test]
fn a_sweep_resumes_only_on_the_machine_that_it_began_on() {
    let plan = |repetitions| format!("repetitions = {repetitions}\ncase = [{{ ranks = 2 }}]");
    let scratch = install(true);
    sweep(&scratch, &plan(1)).exits(0);
    let before = scratch.read("out/results.csv");
    for repetitions in [1, 2] {
        scratch.write("plan.toml", plan(repetitions));
        for (variable, value, message) in [
            ("COMMIT", "abc12345", "its rows are of commit abc1234, but"),
            ("MPI", "Test MPI 12", "its rows are of Test MPI 1, but the MPI is now Test MPI 12"),
            ("DRIVER", "Test OS 2", "its rows are of Test OS 1"),
            ("HOST_NAME", "node2", "its rows are of host node1, but the ranks now run on host node2"),
        ] {
            Outcome::of(command(&scratch, "plan.toml").env(variable, value))
                .exits(1)
                .says(message)
                .says("another --out");
        }
        Outcome::of(command(&scratch, "plan.toml").args(["--launcher", "sleep"]))
            .exits(1)
            .says("does not start");
        assert_eq!(scratch.read("out/results.csv"), before);
    }
    Outcome::of(command(&scratch, "plan.toml").env("HOST_NAME", "NODE1")).exits(0).says("resuming");
}

#[test]
fn an_acceptance_on_fewer_ranks_does_not_join_an_earlier_one() {
    let scratch = install(true);
    let on = |ranks| Outcome::of(command(&scratch, "acceptance").env("SLURM_NTASKS", ranks));
    on("4").says("Measured");
    let before = scratch.read("out/results.csv");
    on("3").exits(1).says("another number of ranks");
    assert_eq!(scratch.read("out/results.csv"), before);
}

#[test]
fn a_misspelt_limit_in_the_stored_criteria_is_refused() {
    let scratch = install(true);
    sweep(&scratch, "check = true\nrepetitions = 1\n[[case]]");
    for (criteria, message) in
        [(r#"{"min-bandwidth": 1}"#, "`min-bandwidth`"), (r#"{"max_latency": {"withn": 1}}"#, "`within`")]
    {
        scratch.write("out/criteria.json", criteria);
        scratch.run("check out").exits(1).says("criteria.json").says(message);
    }
}

#[test]
fn a_baseline_that_cannot_be_read_is_refused_before_anything_runs() {
    let scratch = install(true);
    Outcome::of(command(&scratch, "acceptance").args(["--baseline", "nowhere"]))
        .exits(1)
        .says("cannot read the baseline");
    assert!(!scratch.path("calls").exists() && !scratch.path("out").exists());
}

#[test]
fn an_acceptance_covers_the_whole_job_of_any_scheduler() {
    for (variable, value, file) in [
        ("PBS_NODEFILE", "hosts", "n1\nn2\nn3\n"),
        ("PBS_NODEFILE", "hosts", "n1\nn1\nn2\nn2\nn3\nn3\n"),
        ("LSB_DJOB_HOSTFILE", "hosts", "n1\nn2\nn3\n"),
        (
            "PE_HOSTFILE",
            "hosts",
            "n1 8 all.q@n1 UNDEFINED\nn2 8 all.q@n2 UNDEFINED\nn3 8 all.q@n3 UNDEFINED\n",
        ),
        ("LSB_MCPU_HOSTS", "n1 4 n2 4 n3 4 ", ""),
        ("LSB_HOSTS", "n1 n1 n2 n3", ""),
        ("SLURM_JOB_NUM_NODES", "3", ""),
    ] {
        let scratch = install(true);
        scratch.write("hosts", file);
        let swept = Outcome::of(command(&scratch, "acceptance").env(variable, value).env("DEVICE", "cuda"));
        swept.says("using 3 ranks, one for each GPU").says("Only 1 of 3 hosts").exits(1);
        let dry_run = Outcome::of(command(&scratch, "acceptance").env(variable, value).arg("--dry-run"));
        let commands = dry_run.says("mapping_policy=node").stdout;
        assert_eq!(
            commands.contains("default_hostfile=hosts"),
            variable.ends_with("FILE") && variable != "PE_HOSTFILE"
        );
    }
    let scratch = install(true);
    Outcome::of(command(&scratch, "acceptance").env("PBS_NODEFILE", "gone"))
        .exits(1)
        .says("correct PBS_NODEFILE");
    scratch.write("empty", "\n");
    Outcome::of(command(&scratch, "acceptance").env("PBS_NODEFILE", "empty")).exits(1).says("empty is empty");
}

#[test]
fn a_slurm_job_says_how_many_gpus_each_host_should_have() {
    for (variables, gpus) in [
        ("SLURM_GPUS_PER_NODE=a100:4", json!(4)),
        ("SLURM_GPUS_ON_NODE=8", json!(8)),
        ("SLURM_GPUS_PER_TASK=2 SLURM_NTASKS_PER_NODE=3", json!(6)),
        ("SLURM_GPUS=9 SLURM_GPUS_ON_NODE=8", Value::Null),
    ] {
        let scratch = install(true);
        let variables = variables.split(' ').map(|variable| variable.split_once('=').unwrap());
        let swept =
            Outcome::of(command(&scratch, "acceptance").env("SLURM_JOB_NUM_NODES", "2").envs(variables));
        let criteria: Value = serde_json::from_str(&scratch.read("out/criteria.json")).unwrap();
        assert_eq!(criteria["gpus_per_host"], gpus);
        gpus.as_u64()
            .into_iter()
            .for_each(|gpus| assert!(swept.stderr.contains(&format!("using {} ranks", 2 * gpus))));
    }
}
