//! Huge inputs, and outputs that cannot be written.

use std::fs;
use std::process::Command;

use crate::common::sweeping::{column, install, sweep};
use crate::common::{Outcome, Scratch, Table, around};

/// Runs `halobench ARGS` from a shell, after `limits`. A POSIX `ulimit -f` counts blocks of 512 bytes.
fn limited(scratch: &Scratch, limits: &str, args: &str) -> Outcome {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!("{limits}\nexec halobench {args}")]).current_dir(scratch.path(""));
    Outcome::of(shell.env("PATH", scratch.path("my bin")))
}

/// Half a gigabyte of memory, and a bound on processor time that quadratic work is far beyond.
const MODEST: &str = "ulimit -v 500000; ulimit -t 30";

#[test]
fn a_plan_that_would_fill_the_memory_is_refused() {
    let many_cases = format!("vary = [{}]", "['0', '1', '2', '3', '4', '5', '6', '7', '8', '9'],".repeat(5));
    let (words, long_word) = ("a ".repeat(1000), "a".repeat(100_000));
    let variables: String = (0..1000).map(|n| format!("env.V{n} = ''\n")).collect();
    let plans = [
        format!("[[case]]\n{many_cases}\nargs = '{words}'"),
        format!("[[case]]\n{many_cases}\nargs = '{long_word}'"),
        format!("[[case]]\n{many_cases}\nbenchmark = '{long_word}'"),
        format!("[[case]]\n{many_cases}\nneeds = [{}]", "'host',".repeat(20_000)),
        format!("[[case]]\n{}", many_cases.replacen('[', &format!("[{}", "[''],".repeat(20_000)), 1)),
        format!("[[case]]\n{many_cases}\n[[variant]]\nlabel = '{long_word}'"),
        format!("[[case]]\n{many_cases}\n[[variant]]\nlabel = 'a'\nlauncher = 'srun {words}'"),
        format!("[[case]]\n{many_cases}\n[[variant]]\nlabel = 'a'\n{variables}"),
    ];
    let scratch = install(false);
    for plan in plans {
        scratch.write("plan.toml", plan);
        limited(&scratch, MODEST, "sweep plan.toml --dry-run")
            .exits(2)
            .says("more than 5,000,000 words or 200 MB");
    }
    scratch.write("plan.toml", "#".repeat(17 << 20));
    limited(&scratch, MODEST, "sweep plan.toml --dry-run").exits(2).says("larger than 16 MiB");
}

#[test]
fn many_vary_lists_take_linear_time() {
    let scratch = install(false);
    scratch
        .write("plan.toml", format!("[[case]]\nvary = [['a', 'b'], {}['c', 'd']]", "['-x'],".repeat(60_000)));
    let printed = limited(&scratch, MODEST, "sweep plan.toml --dry-run").exits(0).stdout;
    assert_eq!(printed.matches(" -x").count(), 4 * 60_000);
    let choices = printed
        .lines()
        .map(|line| line.split(' ').filter(|word| ["a", "b", "c", "d"].contains(word)).collect());
    assert_eq!(choices.collect::<Vec<String>>(), ["ac", "ad", "bc", "bd"]);
}

#[test]
fn a_row_of_commas_is_refused_at_a_stated_length() {
    let scratch = install(false);
    sweep(&scratch, "repetitions = 1\n[[case]]").exits(0);
    let results = scratch.read("out/results.csv");
    let in_many_lines = format!("{}\"\n\"", ",".repeat(500_000)).repeat(4);
    for row in [",".repeat(2 << 20), in_many_lines, format!("benchmark,outcome{}", ",".repeat(2 << 20))] {
        scratch.write("out/results.csv", format!("{results}{row}\n"));
        for args in ["report out --out report", "compare out out", "sweep plan.toml --out out"] {
            limited(&scratch, MODEST, args).exits(1).says("line 3: the row is longer than 1 MiB");
        }
    }
}

#[test]
fn output_that_is_lost_is_an_error() {
    let scratch = install(false);
    scratch.write("in.csv", Table::new().case(&[], &around(100.0)).csv());
    scratch.write("new.csv", Table::new().case(&[], &around(101.0)).csv());
    scratch.write("plan.toml", "repetitions = 1\n[[case]]");
    let commands = [
        "--help",
        "sweep --help",
        "--version",
        "completions bash",
        "report in.csv --out report",
        "compare in.csv new.csv",
        "sweep plan.toml --dry-run",
        "sweep plan.toml --out out",
    ];
    for args in commands {
        limited(&scratch, "exec >/dev/full", args)
            .exits(1)
            .says("cannot write to standard output: No space left");
        let (_, closed) = std::io::pipe().unwrap();
        let mut halobench = Command::new(scratch.path("my bin/halobench"));
        let outcome =
            Outcome::of(halobench.args(args.split(' ')).current_dir(scratch.path("")).stdout(closed));
        assert!(!outcome.exits(0).stderr.contains("error"), "{args}");
    }
}

#[test]
fn a_limit_on_file_size_leaves_whole_rows_and_names_the_cause() {
    let scratch = install(true);
    // The first limit strikes as rows are appended, and the second as `pingpong` widens the header.
    for (plan, rows) in
        [("repetitions = 20\n[[case]]", 20), ("repetitions = 1\ncase = [{}, { benchmark = 'pingpong' }]", 21)]
    {
        scratch.write("plan.toml", plan);
        limited(&scratch, "ulimit -f 7", "sweep plan.toml --out out")
            .exits(1)
            .says("results.csv")
            .says("File too large");
        assert!(scratch.read("out/results.csv").ends_with('\n'));
        assert!((1..rows).contains(&column(&scratch, "launch").len()));
        let left = fs::read_dir(scratch.path("out")).unwrap().map(|entry| entry.unwrap().file_name());
        // The output of the launch that could not be recorded stays for the next sweep.
        let is_output = |name: &std::ffi::OsString| name.to_string_lossy().starts_with(".running.");
        assert_eq!(
            left.filter(|name| name != ".lock" && !is_output(name)).collect::<Vec<_>>(),
            ["results.csv"]
        );

        sweep(&scratch, plan).exits(0);
        assert_eq!(column(&scratch, "launch").len(), rows);
        limited(&scratch, "ulimit -f 1", "report out --out report").exits(1).says("File too large");
        fs::remove_dir_all(scratch.path("out")).unwrap();
    }
}
