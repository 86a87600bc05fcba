//! A machine is accepted only if everything was measured to its end. The limits here are so loose that nothing but
//! missing evidence keeps it from that.

use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use tempfile::TempDir;
use test_support::{Launch, Need, RELEASES, Row, need, preloadable, released, signal, wait_for};

use crate::gpus::first_on_loaders_path;
use crate::sweeps::write_script;
use crate::{SMALL, halobench, host, host_name, pingpong};

const LOOSE: &str = "--tolerance 1000000 --max-iteration-time 1h";
const LOOSE_ON_LINKS: &str = "--min-bandwidth 1B/s --max-latency 1h";
const PAIRS: &str = "--device host --transport auto --registration pool --source-completions on --min-size 8 --max-size 512 \
                     --size-factor 8 -i 2 --window 2";

struct Bench {
    folder: TempDir,
}

impl Bench {
    fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap() }
    }

    fn run(&self, flags: &str) -> Launch {
        halobench(flags).within(&self.folder)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// An acceptance of the stencil alone, once, on three ranks.
    fn sweep(&self, flags: &str) -> Launch {
        let plan = format!("repetitions = 1\ncase = [{{ ranks = 3, args = '--device host -a {flags}' }}]");
        fs::write(self.path("plan.toml"), plan).unwrap();
        self.run(&format!("sweep plan.toml --out out {LOOSE}"))
    }
}

/// Takes some rows out of a file: those that share a random row's cells in some columns, or all from a random one on.
fn cut(text: &str, random: &mut Rng) -> String {
    const WAYS: [&[&str]; 11] = [
        &["launch"],
        &["benchmark"],
        &["rep"],
        &["rank"],
        &["rank", "launch"],
        &["rank_a"],
        &["rank_a", "rank_b"],
        &["bytes"],
        &["bytes", "launch"],
        &["run_id", "row_number"],
        &[],
    ];
    let (rows, lines) = (Row::parse(text), Vec::from_iter(text.split_inclusive('\n')));
    let chosen = random.usize(..rows.len());
    let is_filled = |column: &&str| rows[chosen].0.get(*column).is_some_and(|cell| !cell.is_empty());
    let way =
        random.choice(Vec::from_iter(WAYS.into_iter().filter(|way| way.iter().all(is_filled)))).unwrap();
    let is_cut = |index: usize| match way {
        [] => index >= chosen,
        _ => way.iter().all(|column| rows[index].text(column) == rows[chosen].text(column)),
    };
    lines[0].to_owned()
        + &String::from_iter((0..rows.len()).filter(|&index| !is_cut(index)).map(|index| lines[index + 1]))
}

fn copy_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for file in fs::read_dir(from).unwrap().map(Result::unwrap).filter(|file| file.path().is_file()) {
        fs::write(to.join(file.file_name()), fs::read(file.path()).unwrap()).unwrap();
    }
}

#[test]
fn an_acceptance_that_is_cut_short_anywhere_is_not_accepted() {
    need!(Need::Mpi);
    let bench = Bench::new();
    let cases = format!(
        "case = [{{ ranks = 4, args = '--device host -a {SMALL}' }}, {{ ranks = 3, args = '--device host -a {SMALL} --duration 1s' }}, \
         {{ benchmark = 'pingpong', ranks = 4, args = '{PAIRS}' }}]"
    );
    fs::write(bench.path("plan.toml"), format!("repetitions = 2\n{cases}")).unwrap();
    let flags = format!("{LOOSE} {LOOSE_ON_LINKS}");
    bench
        .run(&format!("sweep plan.toml --out out {flags}"))
        .exits(0)
        .says(&["ACCEPTED", "1 host, 4 ranks and 6 links"]);

    let ways_to_name = ["cut", "cut/results.csv cut/per-rank.csv cut/summary.csv"];
    for seed in 0..150 {
        let mut random = Rng::with_seed(seed);
        copy_files(&bench.path("out"), &bench.path("cut"));
        let files = ways_to_name[random.usize(..2)];
        if seed < 4 {
            bench.run(&format!("check {files}")).exits(0);
        }
        let names = ["results.csv", "per-rank.csv", "criteria.json"].map(|name| format!("cut/{name}"));
        match random.usize(..10) {
            0 => fs::remove_file(bench.path(&names[random.usize(..3)])).unwrap(),
            // As a sweep that was killed leaves them: both files end with the same launch.
            1 => {
                let launch = Row::parse(&bench.read(&names[0])).pop().unwrap().text("launch").to_owned();
                let first = if random.bool() { &launch[..] } else { "-1," };
                for name in &names[..2] {
                    let text = bench.read(name);
                    fs::write(
                        bench.path(name),
                        String::from_iter(text.split_inclusive('\n').take_while(|row| !row.contains(first))),
                    )
                    .unwrap();
                }
            }
            way => fs::write(bench.path(&names[way % 2]), cut(&bench.read(&names[way % 2]), &mut random))
                .unwrap(),
        }
        let checked = bench.run(&format!("check {files} {flags}")).run();
        assert!(checked.status == Some(1) && !checked.stdout.contains("ACCEPTED"), "seed {seed}: {checked}");
    }
    // One of its files by itself, wherever it is.
    for name in ["results.csv", "per-rank.csv"] {
        fs::copy(bench.path("out").join(name), bench.path("alone.csv")).unwrap();
        bench.run(&format!("check alone.csv {LOOSE}")).exits(1).says(&["UNDECIDED"]);
    }

    // A weekly job that names the same directory.
    let (before, date) =
        (bench.read("out/results.csv"), Row::parse(&bench.read("out/results.csv")).pop().unwrap());
    bench
        .run(&format!("sweep plan.toml --out out {flags}"))
        .exits(1)
        .says(&["would measure nothing", date.text("timestamp")]);
    assert_eq!(bench.read("out/results.csv"), before);

    // Another plan that finishes in the directory does not finish this one.
    let unfinished = String::from_iter(before.split_inclusive('\n').take_while(|row| !row.contains("-1,")));
    copy_files(&bench.path("out"), &bench.path("whole"));
    fs::write(bench.path("out/results.csv"), unfinished).unwrap();
    bench.sweep(&format!("{SMALL} --seed 2")).exits(1).says(&["holds launches of another plan"]);
    bench.run("sweep plan.toml --out out").exits(0);
    bench.run("check out").exits(1).says(&["it has 3 of its 6 launches"]);

    // Each gets its own verdict, so the whole one does not cover for the other.
    bench
        .run("report whole out --out both")
        .exits(0)
        .says(&["UNDECIDED: that is the worst of 2 verdicts: 1 accepted"]);
    let summary: serde_json::Value = serde_json::from_str(&bench.read("both/summary.json")).unwrap();
    assert_eq!(
        [&summary["machines"][0]["verdict"], &summary["machine"]["verdict"]],
        ["accepted", "cannot-tell"]
    );
    assert_eq!(summary["machines"][0]["date"], date.text("timestamp"));
    assert_eq!(bench.read("both/report.html").matches("Measured ").count(), 3);
}

#[test]
fn a_run_of_ones_own_that_is_cut_short_anywhere_is_not_accepted() {
    need!(Need::Mpi);
    let (bench, pingpong) = (Bench::new(), pingpong("--device host --transport auto --duration 1s"));
    host(&format!("{SMALL} -a --duration 1s --csv job.csv --per-rank-csv ranks.csv"))
        .ranks(3)
        .within(&bench.folder)
        .exits(0);
    pingpong.arg("--csv=pairs.csv").ranks(3).within(&bench.folder).exits(0);
    for (name, flags) in [
        ("job.csv", LOOSE),
        ("ranks.csv", LOOSE),
        ("pairs.csv", &format!("{LOOSE_ON_LINKS} --tolerance 1000000")),
    ] {
        bench.run(&format!("check {name} {flags}")).exits(0);
        for seed in 0..20 {
            fs::write(bench.path("cut.csv"), cut(&bench.read(name), &mut Rng::with_seed(seed))).unwrap();
            bench.run(&format!("check cut.csv {flags}")).exits(1);
        }
    }
}

#[test]
fn a_soak_that_is_killed_is_undecided() {
    let bench = Bench::new();
    let soak = host(&format!("{SMALL} -a --duration 8h --csv job.csv")).within(&bench.folder);
    let child = soak.spawn();
    wait_for("two rows", || {
        fs::read_to_string(bench.path("job.csv")).is_ok_and(|text| text.lines().count() > 2)
    });
    signal("TERM", &child.id().to_string());
    soak.finish(child);
    bench.run(&format!("check job.csv {LOOSE}")).exits(1).says(&[
        "did not end",
        "of a soak of 8h",
        "UNDECIDED",
    ]);
}

#[test]
fn a_launch_that_lost_a_rank_has_failed_whatever_its_launcher_says() {
    need!(Need::Mpi);
    let lost = format!("lost rank 1 on host {}", host_name());
    let bench = Bench::new();
    let swept = bench.sweep(&format!("{SMALL} --fault kill:1@5")).exits(4);
    // MPICH's launcher names only the host.
    if !swept.stderr.contains("lost a rank on host") {
        assert!(
            ["results.csv", "summary.json", "report.html"]
                .iter()
                .all(|name| bench.read(&format!("out/{name}")).contains(&lost))
        );
    }

    // A launcher that ends the ranks once they have written rows, and reports success.
    let bench = Bench::new();
    let launcher = bench.path("launcher");
    write_script(
        &launcher,
        "mpirun \"$@\" >rows &\nuntil [ $(wc -l <rows) -gt 2 ]; do sleep 0.1; done\nkill $!; wait; head -n 3 rows",
    );
    bench.sweep(&format!("{SMALL} --duration 1h")).arg("--launcher").arg(launcher).run().says(&["UNDECIDED"]);
    assert!(Row::read(bench.path("out/results.csv")).iter().all(|row| row.text("outcome") != "ok"));
}

#[test]
fn a_connection_that_broke_keeps_the_machine_from_being_accepted() {
    need!(Need::Mpi);
    let bench = Bench::new();
    bench.sweep(&format!("{SMALL} --fault link:2@5")).exits(1).says(&["Connections broke", "UNDECIDED"]);
}

#[test]
fn ranks_with_unlike_blocks_are_not_peers() {
    need!(Need::Mpi);
    let bench = Bench::new();
    host("-a -W 1024 -H 1024 --block 1000 -i 10 --per-rank-csv ranks.csv")
        .ranks(4)
        .within(&bench.folder)
        .exits(0);
    bench.run("check ranks.csv").exits(1).says(&["too few peers"]);
}

#[test]
fn an_acceptance_rejects_a_host_whose_gpus_do_not_start() {
    need!(Need::Mpi);
    let bench = Bench::new();
    let driver = preloadable(&bench.folder, "driver", include_str!("stand_ins/dead_driver.c"));
    fs::rename(driver, bench.path("libcuda.so.1")).unwrap();
    let sweep = bench
        .run("sweep acceptance --out out")
        .env("LD_LIBRARY_PATH", &first_on_loaders_path(bench.folder.path()));
    let culprit = format!("host {} (rank 0): GPU FAULT: CUDA cannot be used", host_name());
    sweep.exits(3).says(&[&culprit, "CUDA_ERROR_SYSTEM_NOT_READY", "REJECTED: 1 culprit"]);
}

#[test]
fn an_acceptance_rejects_a_host_where_a_rank_sees_no_gpu_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let bench = Bench::new();
    let hide = r#"[ "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" != 3 ] || export CUDA_VISIBLE_DEVICES=; exec "$@""#;
    write_script(
        &bench.path("launcher"),
        &format!("ranks=$2; shift 2; exec mpirun -n $ranks sh -c '{hide}' sh \"$@\""),
    );
    let plan = include_str!("../../../halobench/plans/acceptance.toml")
        .replace("repetitions = 5", "repetitions = 1");
    fs::write(bench.path("plan.toml"), plan).unwrap();
    let culprit = format!("host {} (rank 3): GPU FAULT", host_name());
    bench
        .run("sweep plan.toml --ranks 4 --out out --launcher ./launcher")
        .exits(3)
        .says(&[&culprit, "CUDA_ERROR_NO_DEVICE"]);
}

#[test]
fn a_sweep_of_every_release_can_be_added_to() {
    need!(Need::Mpi);
    for release in RELEASES {
        let bench = Bench::new();
        copy_files(&released(release, "sweep"), &bench.path("out"));
        let plan = fs::read_to_string(released(release, "plan.toml")).unwrap();
        fs::write(bench.path("plan.toml"), plan.replace("repetitions = 3", "repetitions = 4")).unwrap();
        let names = Vec::from_iter(
            ["out/results.csv", "out/per-rank.csv"].into_iter().filter(|name| bench.path(name).exists()),
        );
        let before = Vec::from_iter(names.iter().map(|name| Row::parse(&bench.read(name))));
        // The released rows are of another machine, so only their being whole counts.
        let flags = if names.len() > 1 { format!("{LOOSE} {LOOSE_ON_LINKS}") } else { String::new() };
        bench.run(&format!("sweep plan.toml --out out {flags}")).exits(0).says(&["resuming"]);
        for (name, old) in names.iter().zip(before) {
            let new = Row::parse(&bench.read(name));
            let is_kept =
                |(old, new): (&Row, &Row)| old.0.iter().all(|(column, cell)| new.text(column) == cell);
            assert!(new.len() * 3 == old.len() * 4 && old.iter().zip(&new).all(is_kept), "{release}, {name}");
        }
    }
}
