//! Files that commit 6a09937 wrote, beside those of a release with more columns.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use test_support::{FIRST_RELEASE, released, wait_for};

use crate::common::sweeping::{column, command, install, sweep};
use crate::common::{Outcome, Scratch};

/// A released file as other launches would have written it, with `columns` added to its header and `cells` to each row.
fn widened(name: &str, columns: &str, cells: &str) -> String {
    let text = fs::read_to_string(released(FIRST_RELEASE, name)).unwrap().replace("Z,r", "Z,other-r");
    let added = std::iter::once(columns).chain(std::iter::repeat(cells));
    text.lines().zip(added).map(|(line, added)| format!("{line},{added}\n")).collect()
}

const ADDED: &str = "gpudirect,nic_service_level,nic_traffic_class,nic_pkey,cells_compared,warnings";

#[test]
fn a_column_that_a_release_lacked_reads_as_its_default() {
    let scratch = Scratch::new();
    scratch.write("old.csv", fs::read(released(FIRST_RELEASE, "jacobi.csv")).unwrap());
    for cells in [",,,,,", "auto,0,0,,65536,", "AUTO,0.0,0.0,,65536.0,"] {
        scratch.write("new.csv", widened("jacobi.csv", ADDED, cells));
        scratch.run("compare old.csv new.csv").exits(0).says("2 matched cases");
    }
    for cells in ["off,0,0,,1,", "auto,3,0,,1,", "auto,0,106,,1,", "auto,0,0,0x8001,1,"] {
        scratch.write("new.csv", widened("jacobi.csv", ADDED, cells));
        scratch.run("report old.csv new.csv --out out").exits(0);
        assert_eq!(scratch.rows("out/summary.csv").len(), 4, "{cells}");
    }
}

#[test]
fn an_option_that_a_release_lacked_parts_cases_only_when_it_is_used() {
    let scratch = Scratch::new();
    scratch.write("old.csv", fs::read(released(FIRST_RELEASE, "jacobi.csv")).unwrap());
    for (column, default, other) in [
        ("coalesce", "off", "on"),
        ("profile", "0", "1"),
        ("radius", "1", "4"),
        ("corners", "0", "1"),
        ("fields", "1", "3"),
        ("precision", "f64", "f32"),
        ("exchange_only", "0", "1"),
        ("exchange_every", "1", "4"),
        ("imbalance", "0", "32"),
        ("balancer", "none", "refine"),
        ("balance_every", "10", "5"),
        ("tune", "0", "1"),
        ("forced_shape", "", "groups=2"),
    ] {
        for (cell, cases) in [(default, 2), (other, 4)] {
            scratch.write("new.csv", widened("jacobi.csv", column, cell));
            scratch.run("report old.csv new.csv --out out").exits(0);
            assert_eq!(scratch.rows("out/summary.csv").len(), cases, "{column} {cell}");
        }
    }
}

#[test]
fn a_command_line_matches_its_old_rows_whatever_its_built_in_shape() {
    let scratch = Scratch::new();
    scratch.write("old.csv", fs::read(released(FIRST_RELEASE, "jacobi.csv")).unwrap());
    scratch.write("new.csv", widened("jacobi.csv", "tune,forced_shape,kernel_shape", "0,,groups=4"));
    scratch.run("compare old.csv new.csv").exits(0).says("2 matched cases");
}

#[test]
fn the_default_of_coalesce_follows_the_engine_and_the_registration() {
    let scratch = Scratch::new();
    for (was, is) in [(",batched,", ",per-chare,"), (",pool,", ",once,")] {
        scratch.write(
            "old.csv",
            fs::read_to_string(released(FIRST_RELEASE, "jacobi.csv")).unwrap().replace(was, is),
        );
        scratch.write("new.csv", widened("jacobi.csv", "coalesce", "off").replace(was, is));
        scratch.run("compare old.csv new.csv").exits(0).says("2 matched cases");
    }
}

#[test]
fn whole_numbers_saved_as_decimals_are_the_same_cases() {
    let scratch = Scratch::new();
    let text = fs::read_to_string(released(FIRST_RELEASE, "jacobi.csv")).unwrap();
    scratch.write("old.csv", &text);
    for decimals in [".0", ",00"] {
        let saved =
            |cell: &str| if cell.parse::<u64>().is_ok() { format!("{cell}{decimals}") } else { cell.into() };
        let lines = text.lines().map(|line| line.split(',').map(saved).collect::<Vec<_>>().join(";") + "\n");
        scratch.write("new.csv", lines.collect::<String>());
        scratch.run("compare old.csv new.csv").exits(1).says("2 matched cases");
    }
    scratch.write("off.csv", text.replace(",0,pool,", ",off,pool,"));
    scratch.run("report old.csv new.csv off.csv --out out").exits(0).says("skipped 6 rows given twice");
    assert_eq!(scratch.rows("out/summary.csv").len(), 4);
}

#[test]
fn the_warnings_of_a_run_reach_the_comparison() {
    let scratch = Scratch::new();
    scratch.write("old.csv", fs::read(released(FIRST_RELEASE, "jacobi.csv")).unwrap());
    scratch.write("new.csv", widened("jacobi.csv", "warnings", "noisy+debug-build"));
    scratch
        .run("compare old.csv new.csv")
        .exits(0)
        .says("warned of:\n  debug-build\n  long-tail\n  noisy\n  too-short\n");
}

/// The released sweep's directory, beside stand-ins. Also returns its plan.
fn old_sweep(results: &str) -> (Scratch, String) {
    let scratch = install(true);
    fs::create_dir(scratch.path("out")).unwrap();
    scratch.write("out/results.csv", results);
    (scratch, fs::read_to_string(released(FIRST_RELEASE, "plan.toml")).unwrap())
}

/// `pingpong` brings columns that the released sweep lacks.
const ANOTHER_CASE: &str = "[[case]]\nbenchmark = 'pingpong'\nrepetitions = 1\n";

/// Asserts that the file has one header, begins with every line of `old` and empty cells, and has `added` rows more.
#[track_caller]
fn assert_widened(scratch: &Scratch, old: &str, added: usize) {
    let new = scratch.read("out/results.csv");
    let [old_header, new_header] = [old, &new].map(|text| text.lines().next().unwrap());
    let new_columns = new_header.strip_prefix(old_header).unwrap().matches(',').count();
    assert!(new_columns > 0 && new.matches("launch_rows").count() == 1);
    for (old, new) in old.lines().zip(new.lines()).skip(1) {
        assert_eq!(new, format!("{old}{}", ",".repeat(new_columns)));
    }
    assert_eq!(scratch.rows("out/results.csv").len(), old.lines().count() - 1 + added);
}

#[test]
fn an_old_sweep_resumes_without_repeating_a_launch() {
    let old = fs::read_to_string(released(FIRST_RELEASE, "sweep/results.csv")).unwrap();
    let (scratch, plan) = old_sweep(&old);
    sweep(&scratch, &plan).exits(0).says("already holds 12 launches");
    assert!(!scratch.path("calls").exists() && scratch.read("out/results.csv") == old);

    let launches = column(&scratch, "launch");
    scratch.write("out/results.csv", old.split_inclusive('\n').take(8).collect::<String>());
    sweep(&scratch, &plan).exits(0);
    assert_eq!(scratch.read("calls").lines().count(), 5);
    assert_eq!(column(&scratch, "launch"), launches);
}

#[test]
fn rows_with_more_columns_widen_an_old_sweep() {
    // Cells as a person may have edited them, too.
    let old = fs::read_to_string(released(FIRST_RELEASE, "sweep/results.csv")).unwrap().replacen(
        ",,vm,",
        ",\"-'a, b\",'vm,",
        1,
    );
    let (scratch, plan) = old_sweep(&old);
    sweep(&scratch, &(plan + ANOTHER_CASE)).exits(0);
    assert_widened(&scratch, &old, 20);
    assert_eq!(scratch.read("calls").lines().count(), 1);
}

#[test]
fn a_sweep_that_is_killed_as_it_widens_loses_no_row() {
    // So many rows that widening takes long enough to be hit.
    let released = fs::read_to_string(released(FIRST_RELEASE, "sweep/results.csv")).unwrap();
    let old = released.clone() + &released.split_once('\n').unwrap().1.repeat(100);
    let (scratch, plan) = old_sweep(&old);
    scratch.write("plan.toml", plan + ANOTHER_CASE);
    for delay_ms in [0, 10, 20, 30, 45, 60, 90, 130] {
        scratch.write("out/results.csv", &old);
        scratch.write("calls", "");
        let mut command = command(&scratch, "plan.toml");
        let mut sweep = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        wait_for("the launch starts", || !scratch.read("calls").is_empty());
        std::thread::sleep(Duration::from_millis(delay_ms));
        sweep.kill().unwrap();
        sweep.wait().unwrap();
        if scratch.read("out/results.csv") != old {
            assert_widened(&scratch, &old, 20);
        }
    }
    Outcome::of(&mut command(&scratch, "plan.toml")).exits(0);
    assert_widened(&scratch, &old, 20);
}
