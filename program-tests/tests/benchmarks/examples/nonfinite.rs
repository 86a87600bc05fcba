//! A rule that blows up: its cells are counted, and the run neither passes nor fails.

use test_support::halo_model::{At, Model};
use test_support::{Launch, Need, Ran, Row, need};

use super::odd_rules;

const GRID: Model = Model { size: [37, 23, 1], periodic: false, fields: 1, is_f32: false };

/// Asserts that the run is inconclusive, with the count and the digest of these values.
fn is_inconclusive(launch: Launch, model: Model, values: &[f64]) -> Ran {
    let one_nan = |&value: &f64| if value.is_nan() { f64::from_bits(0x7ff8 << 48) } else { value };
    let digest = model.digest(&Vec::from_iter(values.iter().map(one_nan)));
    let count = values.iter().filter(|value| !value.is_finite()).count().to_string();
    let ran = launch.measured(1);
    for row in ran.rows() {
        let cells = ["verified", "nonfinite_cells", "digest"].map(|column| row.text(column));
        assert_eq!(cells, ["inconclusive", &count, &digest], "{ran}");
        assert!(row.text("warnings").contains("nonfinite"), "{ran}");
    }
    let told = format!("{count} of {} cells are not finite", values.len());
    ran.says(&["Verification: INCONCLUSIVE", "verified=inconclusive", &told, "Make the rule stable"]);
    assert!(!ran.stderr.contains("--init noise"), "{ran}");
    ran
}

fn unstable(model: Model) -> Vec<f64> {
    let r = |value| model.round(value);
    let values = model.run(5, |field, at: At| match field {
        0 => r(r(at(0, [-1, 0, 0]) - r(0.1)).sqrt()),
        _ => r(r(r(at(1, [0, 1, 0]).powi(2)).powi(2)) * 1024.0),
    });
    for kind in [f64::is_nan, f64::is_infinite, f64::is_finite] {
        assert!(values.iter().copied().any(kind));
    }
    values
}

fn nans_and_infinities_are_counted(device: &str, precisions_f32: &[bool]) {
    for &is_f32 in precisions_f32 {
        let model = Model { fields: 2, is_f32, ..GRID };
        let launch = odd_rules(&format!("unstable {} --device {device}", model.flags()));
        is_inconclusive(launch, model, &unstable(model));
    }
}

fn nans_that_differ_are_equal(device: &str, modes: &[&str]) {
    for mode in modes {
        let model = Model { fields: if mode.contains("--fields 2") { 2 } else { 1 }, ..GRID };
        let launch = odd_rules(&format!("any-nan {mode} --device {device}"));
        is_inconclusive(launch, model, &model.run(1, |_, _| f64::NAN));
    }
}

#[test]
fn a_field_that_is_not_finite_is_inconclusive() {
    nans_and_infinities_are_counted("host", &[false, true]);
    let modes = [
        "",
        "--fields 2",
        "--exchange-every 2",
        "--engine per-chare",
        "--engine dataflow --reuse callback",
        "--engine plain-mpi",
        "--verify field",
        "--verify messages",
        "--duration 50ms",
        "--pes 3 --balancer rotate --balance-every 1",
        "--pes 3 --balancer rotate --balance-every 1 --fields 2 --verify messages",
    ];
    nans_that_differ_are_equal("host", &modes);
}

#[test]
fn a_field_that_is_not_finite_is_inconclusive_on_cuda() {
    need!(Need::Cuda);
    nans_and_infinities_are_counted("cuda", &[true]);
    nans_that_differ_are_equal("cuda", &["--pes 2 --balancer rotate --balance-every 2", "--fields 2"]);
}

#[test]
fn each_rank_counts_its_own_and_none_passes() {
    need!(Need::Mpi);
    let launch = odd_rules("unstable --device host --per-rank-csv ranks.csv");
    let (folder, model) = (tempfile::tempdir().unwrap(), Model { fields: 2, ..GRID });
    let job = is_inconclusive(launch.ranks(3).within(&folder), model, &unstable(model)).rows().remove(0);
    let ranks = Row::read(folder.path().join("ranks.csv"));
    assert!(ranks.iter().all(|rank| rank.text("verified") == "inconclusive"), "{ranks:?}");
    let counts = ranks.iter().map(|rank| rank.number("nonfinite_cells"));
    assert_eq!(counts.sum::<f64>(), job.number("nonfinite_cells"));
}

#[test]
fn a_real_fault_still_fails_and_a_run_without_checks_is_only_told() {
    let launch = |flags: &str| odd_rules(&format!("any-nan --device host {flags}"));
    let (corrupt, unchecked) = (launch("--fault corrupt:0@3"), launch("--verify off"));
    for (launch, status, word) in [(corrupt, 3, "fail"), (unchecked, 0, "off")] {
        let row = launch.measured(status).says(&["851 of 851 cells are not finite"]).rows().remove(0);
        assert_eq!([row.text("verified"), row.text("nonfinite_cells")], [word, "851"]);
    }
}

#[test]
fn a_simulated_field_that_is_not_finite_is_inconclusive() {
    let launch = odd_rules("any-nan --simulate 2 --schedules 3");
    launch.exits(1).says(&["0 passed, 0 read a wrong value", "3 were inconclusive", "cells are not finite"]);
}

#[test]
fn candidates_that_cannot_be_checked_have_no_winner() {
    let launch = odd_rules("unstable --device host --pes 2 --tune");
    let folder = tempfile::tempdir().unwrap();
    let ran = launch.env("HALOBENCH_TUNING", "tuning.json").within(&folder).measured(1);
    assert_eq!(ran.says(&["--tune cannot check its candidates"]).rows()[0].text("kernel_shape"), "groups=4");
    assert!(!folder.path().join("tuning.json").exists());
}
