//! `halobench sweep`, driving shell scripts that stand in for the benchmarks and the launcher.

use std::collections::HashSet;
use std::fs;
use std::process::{Child, Command, Stdio};

use test_support::wait_for;

use crate::common::sweeping::{column, command, install, sweep};
use crate::common::{Outcome, Scratch};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// The stand-in that hangs, and its child.
fn hung_processes(scratch: &Scratch) -> Vec<Pid> {
    let pids = fs::read_to_string(scratch.path("calls.pids")).unwrap_or_default();
    pids.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap())).collect()
}

fn has_ended(pid: Pid) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

const HANGS_MIDWAY: &str = r#"
repetitions = 2
[[case]]
vary = [["-w 64", "-w 128", "-w 256 --then hang", "-w 512"]]
"#;

fn start_and_hang(scratch: &Scratch) -> Child {
    scratch.write("plan.toml", HANGS_MIDWAY);
    let sweep = command(scratch, "plan.toml").stderr(Stdio::null()).spawn().unwrap();
    wait_for("a launch hangs", || hung_processes(scratch).len() == 2);
    sweep
}

#[test]
fn every_built_in_plan_draws_its_plots() {
    let plots = [
        ("quick", &["overdecomp", "reuse", "race"][..]),
        ("plain-mpi", &["against-plain-mpi", "overdecomp", "profile"]),
        ("overdecomp", &["against-plain-mpi", "overdecomp", "overdecomp-2"]),
        ("reuse", &["reuse", "reuse-2", "race", "race-2"]),
        ("transports", &["transports", "pingpong-latency", "pingpong-bandwidth"]),
        ("latency-hiding", &["latency-hiding"]),
        ("scaling", &["strong-scaling", "weak-scaling"]),
        ("applications", &["against-plain-mpi-5", "halo-bandwidth-10", "reuse-5", "transports-5"]),
        ("exchange-every", &["exchange-every", "exchange-every-2"]),
        ("balancing", &["balancing-3", "rank-loads-6"]),
    ];
    for (plan, stems) in plots {
        for device in ["host", "cuda"] {
            let scratch = install(true);
            Outcome::of(command(&scratch, plan).args(["--launcher", "srun"]).env("DEVICE", device)).exits(0);
            for stem in stems {
                assert!(
                    scratch.read("out/report.html").contains(&scratch.read(&format!("out/plots/{stem}.svg")))
                );
                assert!(
                    scratch.rows(&format!("out/plots/{stem}.csv")).len() > 1,
                    "{plan} on {device}: {stem}"
                );
            }
        }
    }
}

#[test]
fn several_ranks_run_with_mpi_and_are_skipped_without() {
    let cases =
        [(true, "cuda, mpi", ""), (false, "cuda, mpi", "need a launcher"), (true, "cuda", "--features mpi")];
    for (with_mpirun, features, note) in cases {
        let scratch = install(with_mpirun);
        Outcome::of(command(&scratch, "quick").env("FEATURES", features)).exits(0).says(note).says("left]");
        assert_eq!(column(&scratch, "ranks").contains(&"2".into()), note.is_empty());
        assert_eq!(column(&scratch, "outcome").iter().filter(|outcome| *outcome == "caught").count(), 3);
    }
}

#[test]
fn the_command_line_can_choose_the_ranks() {
    let scratch = install(true);
    scratch.write("plan.toml", "case = [{ ranks = [1, 2] }, { benchmark = 'pingpong' }]");
    let with_ranks =
        |ranks| Outcome::of(command(&scratch, "plan.toml").args(["--dry-run", "--ranks", ranks]));
    let commands = with_ranks("6").exits(0).stdout;
    let [stencil, pingpong] = commands.lines().collect::<Vec<_>>()[..] else { panic!("{commands}") };
    assert!(stencil.contains(" -n 6 ") && pingpong.contains(" -n 2 "), "{commands}");
    with_ranks("0").exits(2).says("--ranks");
}

/// The grid, and the block if there is one, of each case of a dry run.
fn sizes(plan: &str, device: &str, ranks: u64) -> Vec<(Vec<u64>, Option<Vec<u64>>)> {
    let scratch = install(true);
    let mut dry_run = command(&scratch, plan);
    dry_run.args(["--dry-run", "--ranks", &ranks.to_string()]).env("DEVICE", device);
    let of_line = |line: &str| {
        let values = |flags: &[&str]| -> Option<Vec<u64>> {
            let value = |flag| line.split(' ').skip_while(|word| word != flag).nth(1);
            let values = flags.iter().map(value).collect::<Option<Vec<_>>>()?.join(",").replace('\'', "");
            Some(values.split(',').map(|side| side.parse().unwrap()).collect())
        };
        let grid = values(&["-W", "-H"]).or_else(|| values(&["-x", "-y", "-z"])).unwrap();
        (grid, values(&["--block"]).or_else(|| values(&["-w", "-h"])))
    };
    Outcome::of(&mut dry_run).exits(0).stdout.lines().map(of_line).collect()
}

#[test]
fn plans_that_grow_give_every_rank_the_same_cells_and_whole_blocks() {
    for plan in ["applications", "plain-mpi", "balancing", "exchange-every"] {
        for device in ["host", "cuda"] {
            let alone = sizes(plan, device, 1);
            for ranks in [3, 8, 60] {
                let grown = sizes(plan, device, ranks);
                assert_eq!(grown.len(), alone.len());
                for ((grid, block), (share, _)) in grown.iter().zip(&alone) {
                    let cells = |sides: &[u64]| sides.iter().product::<u64>();
                    assert_eq!(cells(grid), cells(share) * ranks, "{plan} on {device}");
                    for sides in [grid, share] {
                        let mut pairs = sides.iter().zip(block.iter().flatten());
                        assert!(pairs.all(|(side, block)| side % block == 0), "{plan}: {sides:?}, {block:?}");
                    }
                }
            }
        }
    }
    for (ranks, grid) in [(2, [200, 100, 100]), (8, [200, 200, 200]), (60, [500, 300, 400])] {
        assert_eq!(sizes("applications", "host", ranks)[0].0, grid);
    }
}

#[test]
fn a_grid_per_rank_follows_the_plans_ranks_and_is_checked() {
    let scratch = install(true);
    sweep(
        &scratch,
        "case = [{ ranks = [1, 6], grid_per_rank = [64, 64], args = '-w 8 -h 8', repetitions = 1 }]",
    )
    .exits(0);
    assert_eq!(
        scratch.read("calls"),
        "[1][-W][64][-H][64][-w][8][-h][8][--csv][-]\n[6][-W][192][-H][128][-w][8][-h][8][--csv][-]\n"
    );
    for (keys, message) in [
        ("grid_per_rank = 64", "write it like grid_per_rank = [512, 512]"),
        ("grid_per_rank = [64, 0]", "a size above 0 for each axis"),
        ("grid_per_rank = [64, 64]\nbenchmark = 'jacobi3d'", "such as [64, 64, 64]"),
        ("grid_per_rank = [64, 64]\nvary = [['-a', '-H 32']]", "-H both set the grid"),
    ] {
        sweep(&scratch, &format!("[[case]]\n{keys}")).exits(2).says(message);
    }
}

#[test]
fn repetitions_interleave_and_variants_alternate() {
    let scratch = install(true);
    let plan = r#"
        repetitions = 2
        variant = [{ label = "a" }, { label = "b", binary = "my bin", launcher = "srun -p debug", env.RANKS = "9" }]
        case = [{ vary = [["-w 64", "-w 128", "-w 64"]] }]
    "#;
    sweep(&scratch, plan).exits(0);
    let round = ["64][--label=a", "64][--label=b", "128][--label=a", "128][--label=b"];
    let round = round.map(|call| format!("[1][-w][{call}][--csv][-]\n")).concat();
    assert_eq!(scratch.read("calls"), round.repeat(2));
    assert_eq!(column(&scratch, "rep").concat(), "00001111");
    let dry_run = Outcome::of(command(&scratch, "plan.toml").arg("--dry-run")).exits(0);
    assert!(dry_run.stdout.lines().nth(1).unwrap().starts_with("RANKS=9 srun -p debug -n 1 "));
    assert_eq!(scratch.read("calls"), round.repeat(2));
}

#[test]
fn a_killed_sweep_resumes_with_every_launch_once() {
    let scratch = install(false);
    let mut first = start_and_hang(&scratch);
    Outcome::of(&mut command(&scratch, "plan.toml")).exits(1).says("another sweep is writing");
    first.kill().unwrap();
    first.wait().unwrap();
    let [launch, its_child] = hung_processes(&scratch)[..] else { unreachable!() };
    wait_for("the launch follows the sweep", || has_ended(launch));
    kill(its_child, Signal::SIGKILL).unwrap();
    assert_eq!(column(&scratch, "block_w"), ["64", "128"]);

    for _ in 0..2 {
        Outcome::of(command(&scratch, "plan.toml").env("MENDED", "1")).exits(0).says("resuming");
        assert_eq!(column(&scratch, "block_w"), ["64", "128", "256", "512"].repeat(2));
        assert_eq!(scratch.read("calls").lines().count(), 9);
    }
}

#[test]
fn an_interrupted_launch_is_ended_and_not_recorded() {
    let scratch = install(false);
    let mut sweep = start_and_hang(&scratch);
    kill(Pid::from_raw(sweep.id().cast_signed()), Signal::SIGINT).unwrap();
    assert_eq!(sweep.wait().unwrap().code(), Some(130));
    wait_for("its processes end", || hung_processes(&scratch).into_iter().all(has_ended));
    assert_eq!(column(&scratch, "outcome"), ["ok", "ok"]);
}

#[test]
fn a_results_file_cut_anywhere_resumes_with_every_row_once() {
    let scratch = install(true);
    let plan = "repetitions = 2\ncase = [{ args = '-a' }, { benchmark = 'pingpong' }]";
    sweep(&scratch, plan).exits(0);
    assert_eq!(column(&scratch, "ranks").last().unwrap(), "2");
    let (whole, launches) = (scratch.read("out/results.csv"), column(&scratch, "launch"));
    let line_ends: Vec<_> = whole.match_indices('\n').map(|(at, _)| at + 1).collect();
    let mut random = fastrand::Rng::with_seed(3);
    let anywhere = std::iter::repeat_with(|| random.usize(line_ends[0]..whole.len())).take(12);
    for cut in anywhere.chain([0, line_ends[0], line_ends[5], whole.len() - 1]) {
        scratch.write("out/results.csv", &whole[..cut]);
        sweep(&scratch, plan).exits(0);
        assert_eq!(column(&scratch, "launch"), launches, "cut at byte {cut}");
    }
}

#[test]
fn a_failure_is_recorded_and_the_sweep_goes_on() {
    let cases = [
        ("--reuse unguarded --lag 5ms", "caught", 0, "as it should in this unsafe mode"),
        ("--reuse double --then go-wrong", "wrong", 3, "should be safe"),
        ("--then crash", "failed", 1, "error: out of memory"),
        ("--then say-nothing", "failed", 1, "no CSV rows"),
        ("--then hang", "timeout", 4, "raise the plan's `timeout`"),
    ];
    for (args, outcome, code, message) in cases {
        let scratch = install(false);
        let plan =
            format!("repetitions = 1\ntimeout = '3s'\ncase = [{{ args = '{args}' }}, {{ args = '-a' }}]");
        sweep(&scratch, &plan).exits(code).says(message);
        assert_eq!(column(&scratch, "outcome"), [outcome, "ok"]);
        assert!(scratch.read("out/report.html").contains("as expected") == (code == 0));
        wait_for("nothing is left running", || hung_processes(&scratch).into_iter().all(has_ended));
        sweep(&scratch, &plan).exits(code);
        assert_eq!(scratch.read("calls").lines().count(), 2);
    }
}

#[test]
fn a_wrong_row_is_kept_and_never_retried_however_its_launch_ends() {
    for ending in ["crash", "hang", "die-in-a-row", "garble"] {
        let scratch = install(false);
        let timeout = if ending == "hang" { "3s" } else { "5m" };
        let plan = format!(
            "repetitions = 1\ntimeout = '{timeout}'\ncase = [{{ args = '--then go-wrong-and-{ending}' }}]"
        );
        sweep(&scratch, &plan).exits(3).says("should be safe; then");
        // Not even a sweep that was killed as it wrote the row may lose it.
        scratch.write("out/results.csv", scratch.read("out/results.csv").trim_end());
        Outcome::of(command(&scratch, "plan.toml").arg("--retry-failed").env("MENDED", "1")).exits(3);
        assert_eq!(
            [column(&scratch, "outcome"), column(&scratch, "verified")],
            [["wrong"], ["fail"]],
            "{ending}"
        );
        assert_eq!(scratch.read("calls").lines().count(), 1);
    }
}

#[test]
fn a_launch_that_passes_with_a_corrupted_halo_is_wrong() {
    let scratch = install(false);
    let plan = "repetitions = 1\ncase = [{ args = '--fault corrupt:0@2', vary = [['', '--then go-wrong']] }]";
    sweep(&scratch, plan).exits(3).says("passed although a halo was corrupted");
    assert_eq!(column(&scratch, "outcome"), ["wrong", "caught"]);
}

#[test]
fn a_race_that_was_caught_does_not_excuse_a_crash() {
    let scratch = install(false);
    sweep(&scratch, "repetitions = 1\ncase = [{ args = '--reuse unguarded --then go-wrong-and-crash' }]")
        .exits(1);
    assert_eq!([column(&scratch, "outcome"), column(&scratch, "verified")], [["failed"], ["fail"]]);
    assert!(scratch.read("out/report.html").contains("cannot write the dump"));
}

#[test]
fn an_interrupt_does_not_lose_a_wrong_row() {
    let scratch = install(false);
    scratch.write("plan.toml", "case = [{ args = '--then go-wrong-and-hang' }]");
    let mut sweep = command(&scratch, "plan.toml").stderr(Stdio::null()).spawn().unwrap();
    wait_for("the launch hangs", || hung_processes(&scratch).len() == 2);
    kill(Pid::from_raw(sweep.id().cast_signed()), Signal::SIGINT).unwrap();
    assert_eq!(sweep.wait().unwrap().code(), Some(130));
    assert_eq!(column(&scratch, "outcome"), ["wrong"]);
}

#[test]
fn a_variants_environment_passes_a_launcher_that_drops_its_own() {
    let scratch = install(true);
    fs::rename(scratch.path("my bin"), scratch.path("a=b")).unwrap();
    std::os::unix::fs::symlink("a=b", scratch.path("my bin")).unwrap();
    for launcher in ["srun --export=NONE", "mpirun --export=NONE"] {
        let plan = format!(
            "repetitions = 1\ncase = [{{ ranks = 2, args = '--then crash' }}]\n\
             variant = [{{ label = '{launcher}', binary = 'a=b', launcher = '{launcher}', env.MENDED = 'yes $it is' }}]"
        );
        sweep(&scratch, &plan).exits(0);
    }
    assert_eq!(column(&scratch, "ranks"), ["2", "2"]);
}

#[test]
fn only_failed_launches_are_retried() {
    let scratch = install(false);
    let plan = "repetitions = 3\ncase = [{ args = '--then crash' }, { args = '-a' }]";
    sweep(&scratch, plan).exits(1).says("--retry-failed");
    scratch.write("before.csv", scratch.read("out/results.csv"));
    Outcome::of(command(&scratch, "plan.toml").arg("--retry-failed").env("MENDED", "1")).exits(0);
    assert_eq!(column(&scratch, "outcome"), [&["failed", "ok"].repeat(3)[..], &["ok"; 3]].concat());
    assert_eq!(column(&scratch, "launch").into_iter().collect::<HashSet<_>>().len(), 6);
    assert_eq!(scratch.read("calls").lines().count(), 9);
    scratch.run("compare out before.csv").exits(1).says("failed only in NEW");
}

#[test]
fn refused_flags_are_tried_once() {
    let scratch = install(false);
    let plan = "repetitions = 3\ncase = [{ args = '--then refuse' }, { args = '-a' }]";
    sweep(&scratch, plan).exits(1).says("correct the plan").says("[4/4");
    assert_eq!(column(&scratch, "outcome"), ["failed", "ok", "ok", "ok"]);
}

#[test]
fn a_file_that_no_sweep_wrote_is_left_alone() {
    let scratch = install(false);
    fs::create_dir(scratch.path("out")).unwrap();
    scratch.write("out/results.csv", "my own,data\n");
    sweep(&scratch, "[[case]]").exits(1).says("choose another --out");
    assert_eq!(scratch.read("out/results.csv"), "my own,data\n");
}

#[test]
fn an_awkward_label_stays_text_everywhere() {
    let scratch = install(true);
    let label = r#"=1+1 <b>"it's"</b> & $(x); *"#;
    let plan = format!(
        "repetitions = 1\nvariant = [{{ label = {label:?} }}]\n[[case]]\nranks = 2\nvary = [['-w 64', '-w 128']]"
    );
    sweep(&scratch, &plan).exits(0);
    assert!(scratch.read("calls").contains(&format!("[--label={label}]")));
    for file in ["out/results.csv", "out/summary.csv"] {
        assert_eq!(scratch.rows(file)[0]["label"], format!("'{label}"));
    }
    for file in ["out/report.html", "out/plots/overdecomp.svg"] {
        let text = scratch.read(file);
        assert!(text.contains("=1+1 &lt;b&gt;&quot;it") && !text.contains("<b>"), "{file}");
    }
    // What a dry run prints does the same when it is pasted into a shell.
    let printed = Outcome::of(command(&scratch, "plan.toml").arg("--dry-run")).stdout;
    let mut shell = Command::new("/bin/sh");
    Outcome::of(
        shell.args(["-c", &printed]).env("PATH", scratch.path("my bin")).env("CALLS", scratch.path("pasted")),
    );
    assert_eq!(scratch.read("pasted"), scratch.read("calls"));
}

#[test]
fn a_bad_plan_is_refused_before_anything_runs() {
    let ten = "['1', '2', '3', '4', '5', '6', '7', '8', '9', '10'],";
    let huge = format!("[[case]]\nvary = [{}]", ten.repeat(30));
    let cases = [
        ("repetitons = 3\n[[case]]", "did you mean `repetitions`?"),
        ("[[case]]\n\nrank = 2", "line 3: unknown key `rank`"),
        ("[[cases]]", "did you mean `case`?"),
        ("[[case]]\nneeds = ['cdua']", "did you mean `cuda`?"),
        ("[[case]]\nranks = 'two'", "a number of ranks"),
        ("[[case]]\nranks = 0", "1 or more"),
        ("[[case]]\nvary = [[]]", "empty list"),
        ("[[case]]\nargs = '--reps 3'", "set `repetitions`"),
        ("[[case]]\nargs = '-w \"3'", "unclosed quote"),
        ("timeout = '5'\n[[case]]", "with its unit"),
        ("variant = [{ label = 'a' }, { label = 'a' }]\n[[case]]", "rename one"),
        ("[case]\nranks = 2", "write it like [[case]]"),
        ("[[case]]\nvary = ['-w 8', '-w 16']", "write it like vary = [["),
        ("[[case]]\n  args = ['-a']", "write it like args = \"-a"),
        ("variant = [{ label = 'a', env = { 'A=B' = '' } }]\n[[case]]", "not the name of a variable"),
        ("repetitions =\u{a0}3\n[[case]]", "no-break space"),
        ("", "no cases"),
        (&huge, "more than 100,000 cases"),
    ];
    let scratch = install(false);
    for (plan, message) in cases {
        sweep(&scratch, plan).exits(2).says(message);
    }
    Outcome::of(&mut command(&scratch, "quik")).exits(2).says("did you mean `quick`?");
    Outcome::of(command(&scratch, "quick").args(["--launcher", "mpirun"]))
        .exits(1)
        .says("cannot find the launcher");
    sweep(&scratch, "[[case]]\nbenchmark = 'jacobi4d'").exits(1).says("cannot find `jacobi4d`");
    assert!(!scratch.path("calls").exists() && !scratch.path("out").exists());
}
