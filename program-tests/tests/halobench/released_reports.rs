//! Scripts that read the files of commit 6a09937's `halobench report` find the same in today's.
//!
//! Each directory in `data/released-reports` holds the CSV files that it wrote for the input of the same name.

use std::fs;
use std::path::{Path, PathBuf};

use test_support::{FIRST_RELEASE, released, stored};

use crate::common::Scratch;

fn data(name: &str) -> PathBuf {
    stored("released-reports").join(name)
}

fn lines(path: &Path) -> Vec<Vec<String>> {
    let reader = csv::ReaderBuilder::new().has_headers(false).from_path(path);
    let mut reader = reader.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    reader.deserialize().map(Result::unwrap).collect()
}

/// Every column is in its place, and every row is there with its values.
fn assert_holds_all_of(today: &Path, released: &Path) {
    let ([old, new], name) = ([released, today].map(lines), released.display());
    assert_eq!(new[0].get(..old[0].len()), Some(&old[0][..]), "{name}");
    // The released intervals were too narrow.
    let is_kept = |column: &String| !column.ends_with("_low") && !column.ends_with("_high");
    for row in &old[1..] {
        let matches = |other: &Vec<String>| {
            old[0].iter().zip(row).zip(other).all(|((column, was), is)| {
                // An option that the input does not record reads as its default.
                let was = if column == "mpi_device_pointers" && was.is_empty() { "0" } else { was };
                // A floor spans its line, which may join more cases.
                was == is
                    || !is_kept(column)
                    || (column == "chares_per_device" && row[0].starts_with("floor"))
            })
        };
        assert!(new[1..].iter().any(matches), "{name}: {row:?} is not in {new:?}");
    }
}

fn assert_reports_as_released(input: &Path, name: &str) {
    let scratch = Scratch::new();
    scratch.write("in.csv", fs::read(input).unwrap());
    scratch.run("report in.csv --out out").exits(0);
    assert_holds_all_of(&scratch.path("out/summary.csv"), &data(name).join("summary.csv"));
    for plot in fs::read_dir(data(name).join("plots")).unwrap().map(Result::unwrap) {
        let today = scratch.path("out/plots").join(plot.file_name());
        assert_holds_all_of(&today, &plot.path());
        assert!(today.with_extension("svg").exists());
    }
}

#[test]
fn stencil_reports_keep_their_files_columns_and_series() {
    for name in ["every-plot", "one-curve", "labelled", "curve-and-labelled"] {
        assert_reports_as_released(&data(name).with_extension("csv"), name);
    }
}

#[test]
fn its_rows_had_no_bundles_and_keep_their_series_beside_todays() {
    let scratch = Scratch::new();
    let released = fs::read_to_string(data("one-curve.csv")).unwrap();
    let widened = |names: &str, cells: &str| -> String {
        let added = std::iter::once(names).chain(std::iter::repeat(cells));
        released.lines().zip(added).map(|(line, added)| format!("{line},{added}\n")).collect()
    };
    scratch.write("old.csv", widened("commit", "6a09937"));
    scratch.write("new.csv", widened("commit,coalesce", "70106f5,on"));
    scratch.run("report old.csv new.csv --out out").exits(0);
    for case in scratch.rows("out/summary.csv") {
        assert_eq!(case["coalesce"], if case["commit"] == "6a09937" { "off" } else { "on" });
    }
    let first = &scratch.rows("out/plots/overdecomp.csv")[0];
    assert_eq!([&first["series"], &first["legend"]], ["commit 6a09937", "commit 6a09937, coalesce off"]);
}

#[test]
fn pingpong_reports_keep_theirs() {
    let input = released(FIRST_RELEASE, "pingpong.csv");
    assert_reports_as_released(&input, "pingpong");
}
