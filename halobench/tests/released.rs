//! Files that commit 6a09937 wrote, beside those of a release with more columns.

mod common;

use std::fs;
use std::path::{Path, PathBuf};

use common::Scratch;

fn released(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../test-support/data/released-6a09937").join(name)
}

/// A released file with `columns` added to its header and `cells` to each row.
fn widened(name: &str, columns: &str, cells: &str) -> String {
    let text = fs::read_to_string(released(name)).unwrap();
    let added = std::iter::once(columns).chain(std::iter::repeat(cells));
    text.lines().zip(added).map(|(line, added)| format!("{line},{added}\n")).collect()
}

const ADDED: &str = "gpudirect,nic_service_level,nic_traffic_class,nic_pkey,cells_compared,warnings";

#[test]
fn a_column_that_a_release_lacked_reads_as_its_default() {
    let scratch = Scratch::new();
    scratch.write("old.csv", fs::read(released("jacobi.csv")).unwrap());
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
fn whole_numbers_saved_as_decimals_are_the_same_cases() {
    let scratch = Scratch::new();
    let text = fs::read_to_string(released("jacobi.csv")).unwrap();
    scratch.write("old.csv", &text);
    for decimals in [".0", ",00"] {
        let saved =
            |cell: &str| if cell.parse::<u64>().is_ok() { format!("{cell}{decimals}") } else { cell.into() };
        let lines = text.lines().map(|line| line.split(',').map(saved).collect::<Vec<_>>().join(";") + "\n");
        scratch.write("new.csv", lines.collect::<String>());
        scratch.run("compare old.csv new.csv").exits(0).says("2 matched cases");
    }
    scratch.write("off.csv", text.replace(",0,pool,", ",off,pool,"));
    scratch.run("report old.csv new.csv off.csv --out out").exits(0).says("skipped 6 rows given twice");
    assert_eq!(scratch.rows("out/summary.csv").len(), 4);
}

#[test]
fn the_warnings_of_a_run_reach_the_comparison() {
    let scratch = Scratch::new();
    scratch.write("old.csv", fs::read(released("jacobi.csv")).unwrap());
    scratch.write("new.csv", widened("jacobi.csv", "warnings", "noisy+debug-build"));
    scratch
        .run("compare old.csv new.csv")
        .exits(0)
        .says("warned of:\n  debug-build\n  long-tail\n  noisy\n  too-short\n");
}
