//! `halobench` over the real benchmarks.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use test_support::{FIRST_RELEASE, Launch, Need, Row, need, program, released};

use crate::{SMALL, halobench, host};

const PLAN: &str = r#"
repetitions = 3

[[case]]
args = "-W 64 -H 64 -i 20 -a"
ranks = [1, 2]

[[case]]
args = "-W 64 -H 64 -w 8 -h 8 -i 5 --lag 5ms -z"

[[case]]
benchmark = "jacobi3d"
args = "-x 16 -y 16 -z 16 -c 8 -i 5 -a"

[[case]]
benchmark = "pingpong"
ranks = 2
args = "--max-size 4 -i 16 --transport ipc,plain-mpi --registration pool"
"#;

#[test]
fn a_sweep_runs_reports_and_compares_every_benchmark() {
    need!(Need::Mpi);
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("plan.toml"), PLAN).unwrap();
    let run = |flags| halobench(flags).within(&folder).exits(0);
    run("sweep plan.toml --out sweep");
    let rows = Row::read(folder.path().join("sweep/results.csv"));
    let count = |benchmark, verified| {
        rows.iter()
            .filter(|row| row.text("benchmark") == benchmark && row.text("verified") == verified)
            .count()
    };
    assert_eq!(
        [
            count("jacobi-overdecomp", "pass"),
            count("jacobi-overdecomp", "fail"),
            count("jacobi3d", "pass"),
            count("pingpong", "pass")
        ],
        [6, 3, 3, 27]
    );
    assert!(folder.path().join("sweep/report.html").exists());

    // No noise between launches hides a factor of a billion.
    let slowed = |row: &Row| {
        let cell = |(name, value): (&String, &String)| match name.as_str() {
            "avg_iter_us" | "latency_p50_us" if !value.is_empty() => format!("{value}e9"),
            _ => format!("\"{}\"", value.replace('"', "\"\"")),
        };
        row.0.iter().map(cell).collect::<Vec<_>>().join(",") + "\n"
    };
    let header = rows[0].0.keys().cloned().collect::<Vec<_>>().join(",") + "\n";
    fs::write(folder.path().join("slow.csv"), header + &rows.iter().map(slowed).collect::<String>()).unwrap();
    // Three stencil cases and nine of pingpong have times; the one under lag has only its verdict.
    let compared = halobench("compare sweep slow.csv").within(&folder).exits(3);
    compared.says(&["Regression: 12 slowdowns past 5%, 0 new verification failures", "fails in both"]);
    assert!(!compared.stdout.contains("Only in"), "{compared}");
}

/// Asserts that every case of each side finds its counterpart. One repetition is too few to judge its time.
#[track_caller]
fn assert_same_cases(old: &Path, new: &Path, cases: usize) {
    let compared = halobench("compare").arg(old).arg(new).exits(1);
    compared.says(&["commit: \"6a09937\" ->", "Not judged: "]);
    let unjudged = compared.stderr.split_once("Not judged: ").unwrap().1.trim_end().trim_end_matches('.');
    // This machine's MPI need not be the one that wrote the stored rows.
    let unjudged = unjudged.split("; ").filter(|part| !part.starts_with("the change from Open MPI"));
    assert_eq!(Vec::from_iter(unjudged), [format!("{cases} cases with too few repetitions")], "{compared}");
}

#[test]
fn a_released_sweep_resumes_and_matches_the_launches_that_it_gains() {
    need!(Need::Mpi);
    let folder = tempfile::tempdir().unwrap();
    let (old, results) = (
        fs::read_to_string(released(FIRST_RELEASE, "sweep/results.csv")).unwrap(),
        folder.path().join("results.csv"),
    );
    // The header, and two of the three repetitions of four cases.
    let begun: Vec<_> = old.lines().take(9).collect();
    fs::write(&results, begun.join("\n") + "\n").unwrap();
    let ran = halobench("sweep --out .").arg(released(FIRST_RELEASE, "plan.toml")).within(&folder).exits(0);
    assert_eq!(ran.stderr.matches("--csv -").count(), 4, "{ran}");

    let new = fs::read_to_string(&results).unwrap();
    let lines: Vec<_> = new.lines().collect();
    let added = lines[0].strip_prefix(begun[0]).unwrap().matches(',').count();
    assert!((1..9).all(|line| lines[line] == format!("{}{}", begun[line], ",".repeat(added))), "{new}");
    let launches =
        |text| Row::parse(text).iter().map(|row| row.text("launch").to_owned()).collect::<Vec<_>>();
    assert_eq!(launches(&new), launches(&old));

    fs::write(&results, [&lines[..1], &lines[9..]].concat().join("\n")).unwrap();
    assert_same_cases(&released(FIRST_RELEASE, "sweep"), &results, 4);
}

#[test]
fn released_rows_match_new_runs_of_their_command_lines() {
    need!(Need::Mpi);
    let folder = tempfile::tempdir().unwrap();
    for (file, cases) in [("jacobi.csv", 2), ("pingpong.csv", 9)] {
        let mut rows = Row::read(released(FIRST_RELEASE, file));
        rows.dedup_by(|a, b| a.text("run_id") == b.text("run_id"));
        for row in rows {
            let (name, flags) = row.text("command").split_once(' ').unwrap();
            let launch = Launch::new(program(name), &flags.replace("--reps 3", ""));
            launch.ranks(row.number("ranks") as u32).within(&folder).exits(0);
        }
        assert_same_cases(&released(FIRST_RELEASE, file), &folder.path().join(file), cases);
    }
}

#[test]
fn a_sweep_runs_in_the_shell_of_a_slurm_step() {
    need!(Need::Mpi);
    let folder = tempfile::tempdir().unwrap();
    // `needs` makes the sweep ask the benchmark for its device, too.
    let cases = ["host", "cuda"]
        .map(|device| format!("[[case]]\nranks = [1, 2]\nargs = '{SMALL} -a'\nneeds = ['{device}']\n"));
    fs::write(folder.path().join("plan.toml"), format!("repetitions = 1\n{}", cases.concat())).unwrap();
    let step = [
        ("JOBID", "7"),
        ("NODELIST", "localhost"),
        ("STEP_ID", "0"),
        ("STEPID", "0"),
        ("PROCID", "0"),
        ("STEP_NUM_TASKS", "1"),
    ];
    let sweep = halobench("sweep plan.toml --out .").within(&folder);
    step.iter().fold(sweep, |sweep, (name, value)| sweep.env(&format!("SLURM_{name}"), value)).exits(0);
    let rows = Row::read(folder.path().join("results.csv"));
    assert_eq!(rows.iter().map(|row| row.text("verified")).collect::<Vec<_>>(), ["pass"; 2]);
}

pub fn write_script(path: &Path, commands: &str) {
    fs::write(path, format!("#!/bin/sh\n{commands}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn a_variants_environment_reaches_every_rank_on_two_hosts() {
    need!(Need::TwoHosts);
    let folder = tempfile::tempdir().unwrap();
    let (rank, remote_shell) = (folder.path().join("rank"), folder.path().join("remote-shell"));
    let benchmark = program("jacobi-overdecomp").display().to_string();
    write_script(&rank, &format!("echo \"$TUNING\" >\"seen-$(uname -n)\"\nexec '{benchmark}' \"$@\""));
    // Unlike ssh, the way to the second host keeps the environment.
    write_script(
        &remote_shell,
        &format!("unset TUNING\nexec {} \"$@\"", std::env::var("OMPI_MCA_plm_rsh_agent").unwrap()),
    );
    let plan = format!(
        "repetitions = 1\nvariant = [{{ label = 'tuned', binary = 'rank', env.TUNING = 'a b' }}]\n\
         case = [{{ ranks = 2, args = '{SMALL} -a --device host' }}]"
    );
    fs::write(folder.path().join("plan.toml"), plan).unwrap();
    let sweep = halobench("sweep plan.toml --out out").within(&folder);
    let agents = ["OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent", "HYDRA_LAUNCHER_EXEC"];
    agents.iter().fold(sweep, |sweep, agent| sweep.env(agent, remote_shell.to_str().unwrap())).exits(0);

    let files = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap());
    let seen = files.filter(|file| file.file_name().to_string_lossy().starts_with("seen-"));
    assert_eq!(seen.map(|file| fs::read_to_string(file.path()).unwrap()).collect::<Vec<_>>(), ["a b\n"; 2]);
}

#[test]
fn halobench_tells_apart_rows_that_differ_in_any_configuration_column() {
    let folder = tempfile::tempdir().unwrap();
    let text = host(&format!("{SMALL} -a")).measured(0).stdout;
    let (header, row) = text.trim_end().split_once('\n').unwrap();
    let columns: Vec<_> = header.split(',').collect();
    let place = |name| columns.iter().position(|&column| column == name).unwrap();
    let mut lines = vec![header.to_owned(), row.to_owned()];
    for column in place("ranks")..=place("seed") {
        let mut cells: Vec<_> = row.split(',').collect();
        cells[column] = if cells[column] == "1" { "2" } else { "1" };
        lines.push(cells.join(","));
    }
    fs::write(folder.path().join("rows.csv"), lines.join("\n") + "\n").unwrap();
    halobench("report rows.csv --out report").within(&folder).exits(0);
    assert_eq!(Row::read(folder.path().join("report/summary.csv")).len(), lines.len() - 1);
}
