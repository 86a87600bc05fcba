//! `halobench` over the real benchmarks.

use test_support::{Launch, Need, Row, built, need};

use crate::{SMALL, host};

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
    let (Some(halobench), Some(_), Some(_)) = (built("halobench"), built("jacobi3d"), built("pingpong"))
    else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("plan.toml"), PLAN).unwrap();
    let run = |flags| Launch::new(&halobench, flags).within(&folder).exits(0);
    run("sweep plan.toml --out sweep");
    let rows = Row::parse(&std::fs::read_to_string(folder.path().join("sweep/results.csv")).unwrap());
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
    run("compare sweep/results.csv sweep/results.csv");
}

#[test]
fn halobench_tells_apart_rows_that_differ_in_any_configuration_column() {
    let Some(halobench) = built("halobench") else { return };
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
    std::fs::write(folder.path().join("rows.csv"), lines.join("\n") + "\n").unwrap();
    Launch::new(halobench, "report rows.csv --out report").within(&folder).exits(0);
    assert_eq!(
        Row::parse(&std::fs::read_to_string(folder.path().join("report/summary.csv")).unwrap()).len(),
        lines.len() - 1
    );
}
