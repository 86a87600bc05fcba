//! Time against ranks.

use super::report::Report;
use super::rows::{Rows, steady};

#[test]
fn scaling_starts_from_a_rank_without_mpi_and_never_mixes_two_libraries() {
    let mut rows = Rows::default();
    rows.add(256, &[("ranks", "1"), ("transport", "none"), ("mpi_library", "")], &steady(4000.0));
    rows.add(256, &[], &steady(2000.0)).add(
        256,
        &[("ranks", "4"), ("mpi_library", "MPICH")],
        &steady(1600.0),
    );
    let report = rows.report();
    report.says("from 1 rank to 2 an iteration goes from 4.00 to 2.00");
    report.says("from 1 rank to 4 an iteration goes from 4.00 to 1.60");
    report.says("takes 60.0% less time (95% interval 59.9% to 60.1%)").says("  MPICH, ").says("  Open MPI, ");
}

#[test]
fn a_log_with_one_chare_for_each_device_gets_a_scaling_plot() {
    let report = Report::of(include_str!("../../../data/charm/charm-devices.log"));
    report
        .says("Yes: from 6 ranks to 24 an iteration goes from 16,002 µs to 4,302 µs")
        .says("The speed is 93% (");
    let points = report.points("strong-scaling");
    assert_eq!(Vec::from_iter(points.iter().map(|point| &point["ranks"][..])), ["6", "12", "24"]);
}
