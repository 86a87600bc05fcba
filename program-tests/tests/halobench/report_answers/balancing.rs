//! What a balancer gained and cost.

use super::report::{between, number};
use super::rows::{Changes, Rows, steady};
use crate::common::Scratch;

const SLOW: (&str, &str) = ("fault", "slow:1@0");
const REFINE: (&str, &str) = ("balancer", "refine");

#[test]
fn a_balancer_is_set_against_none_and_plain_mpi_with_its_cost() {
    let mut rows = Rows::default();
    rows.add(256, &[SLOW], &steady(3000.0)).add_plain_mpi(&[SLOW], &steady(2500.0));
    for (time, moved, loads) in
        [(1501.0, "1", "0:1 1"), (1500.0, "64", "0:1000 3000;10:1490 1500"), (1499.0, "2", "0:2 2")]
    {
        let cost = [("migrations", moved), ("migration_us", "4500"), ("rank_loads", loads)];
        let ratios = [("load_ratio_before", "1.5"), ("load_ratio_after", "1.01")];
        rows.add(256, &[&[SLOW, REFINE][..], &cost, &ratios].concat(), &[time]);
    }
    rows.add(256, &[SLOW, ("balancer", "rotate"), ("balance_every", "1")], &steady(6000.0));
    rows.add(256, &[SLOW, ("balancer", "greedy"), ("verified", "fail")], &steady(100.0));
    let report = rows.report();
    report.says("With a slow rank and against no balancer, refine every 10 gains: it takes 50.0% less time");
    report.says(
        "and against plain MPI, the run of chares with refine every 10 gains: it takes 40.0% less time",
    );
    report.says("made 64 moves. After the warm-up it spent 4,500 µs balancing, the time of 3 iterations");
    report.says("from 1.50 to 1.01 × the mean load");
    report.says("With a slow rank and against no balancer, rotate every 1 loses: it takes 2 times as long");
    report.says("Balancer greedy every 10 gave wrong values").says("1 case FAILED");

    let bars = Vec::from_iter(report.points("balancing").into_iter().map(|bar| bar["case"].clone()));
    assert_eq!(bars, ["plain MPI", "no balancer", "greedy", "refine", "rotate every 1"]);
    assert_eq!(loads(&rows), ["rank 0 0 1000", "rank 0 10 1490", "rank 1 0 3000", "rank 1 10 1500"]);
}

fn loads(rows: &Rows) -> Vec<String> {
    let points = rows.report().points("rank-loads");
    points.iter().map(|it| format!("{} {} {}", it["series"], it["iteration"], it["load_us_median"])).collect()
}

#[test]
fn many_ranks_are_summed_up_in_three_lines() {
    for cell in ["~0:1 5 9;10:1 1 1", "0:9 8 7 6 5 4 3 2 1;10:1 1 1 1 1 1 1 1 1"] {
        let mut rows = Rows::default();
        rows.add(256, &[REFINE, ("rank_loads", cell)], &[1000.0]);
        let first_epoch = Vec::from_iter(loads(&rows).into_iter().step_by(2));
        assert_eq!(first_epoch, ["busiest rank 0 9", "median rank 0 5", "least busy rank 0 1"]);
    }
    let one_epoch = Rows::default().add(256, &[REFINE, ("rank_loads", "0:1 2")], &[1000.0]).report();
    assert!(!one_epoch.has_plot("rank-loads"));
}

#[test]
fn damaged_loads_are_refused_with_their_place() {
    for cell in ["0:1 2;10:1", "0:", "1 2", "0:1 NaN", "~0:1 2", "0:1 2;"] {
        let scratch = Scratch::new();
        scratch.write("in.csv", Rows::default().add(256, &[REFINE, ("rank_loads", cell)], &[1000.0]).csv());
        scratch.run("report in.csv --out out").exits(1).says("in.csv, line 2").says("is not a list of loads");
    }
}

#[test]
fn under_imbalance_only_equal_blocks_do_equal_work() {
    let uneven = ("imbalance", "32");
    let mut rows = Rows::default();
    rows.add(256, &[uneven], &steady(3000.0)).add(256, &[uneven, REFINE], &steady(2400.0));
    rows.add(1024, &[uneven], &steady(2000.0)).add_plain_mpi(&[uneven], &steady(1000.0));
    rows.report().says("refine gains").never_says("plain MPI").never_says("The fastest block");

    let same_blocks: Changes = &[uneven, ("block_w", "256"), ("block_h", "256"), ("chares", "256")];
    let report = rows.add_plain_mpi(same_blocks, &steady(3200.0)).report();
    assert!(
        between(&report.text, "Against plain MPI, ", "\n")
            .starts_with("the run of chares with refine gains: it takes 25.0% less")
    );
    let refine = report.summary().into_iter().find(|case| case["balancer"] == "refine").unwrap();
    assert_eq!(number(&refine, "times_plain_mpi_median"), 0.75);
}

#[test]
fn no_gain_is_claimed_through_noise_or_across_run_lengths() {
    let mut rows = Rows::default();
    rows.add(256, &[], &[700.0, 1000.0, 1400.0]).add(256, &[REFINE], &[600.0, 900.0, 1300.0]);
    rows.report().says("refine takes 10.0% less time").says("cannot tell whether it gains");
    let mut rows = Rows::default();
    rows.add(256, &[("iters", "10")], &steady(1000.0)).add(256, &[REFINE, ("iters", "900")], &steady(500.0));
    rows.report().says("refine has nothing to be set against");
}
