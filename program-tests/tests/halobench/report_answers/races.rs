//! Whether a policy can race is what the row says, whatever the rule is called.

use super::report::number;
use super::rows::{Rows, steady};

const DOUBLE: (&str, &str) = ("reuse", "double");
const LAG: (&str, &str) = ("lag_us", "5000");
const FAIL: (&str, &str) = ("verified", "fail");
const ONE_WAY: [(&str, &str); 3] = [DOUBLE, ("stencil", "wind"), ("can_race", "1")];

#[test]
fn a_users_one_way_rule_is_caught() {
    let report = Rows::default().add(256, &[&ONE_WAY[..], &[LAG, FAIL]].concat(), &[9.0]).report();
    report.says("Caught with wrong values: double on wind.").says("FAIL in 1 (caught)");
    report.says("records it: jacobi-overdecomp, grid 4096×4096, 2 ranks, wind, double (unsafe)");
    assert!(
        report.never_says("should be safe").scratch.read("out/summary.json").contains(r#""verified":"pass""#)
    );

    let report = Rows::default().add(256, &[&ONE_WAY[..], &[LAG]].concat(), &[9.0]).report();
    report.says("Not caught this time, but unsafe: double on wind.");
}

#[test]
fn a_two_way_rule_called_upwind_should_be_safe() {
    let changes = [DOUBLE, ("stencil", "upwind"), ("can_race", "0"), LAG, FAIL];
    let report = Rows::default().add(256, &changes, &[9.0]).report();
    report.says("WRONG although it should be safe: double on upwind.").never_says("unsafe");
}

#[test]
fn an_older_row_of_a_users_rule_is_not_said_to_be_safe() {
    let report = Rows::default().add(256, &[DOUBLE, ("stencil", "wind"), LAG, FAIL], &[9.0]).report();
    report.never_says("should be safe").never_says("(caught)").says("1 case FAILED verification");
    report.says("do not say whether the policy can race on this rule: double on wind.");
    Rows::default()
        .add(256, &[DOUBLE, ("stencil", "jacobi"), LAG, FAIL], &[9.0])
        .report()
        .says("should be safe");
}

#[test]
fn a_racing_rule_is_named_so_and_its_speed_is_not_on_offer() {
    let two_way = [DOUBLE, ("stencil", "heat"), ("can_race", "0")];
    let mut rows = Rows::default();
    for (block, time) in [(1024, 1000.0), (256, 1100.0)] {
        rows.add(block, &ONE_WAY, &steady(time));
    }
    let report = rows.report();
    assert!(report.never_says("The fastest block").plot_text("overdecomp").contains("double (unsafe)"));

    let report = rows.add(1024, &two_way, &steady(1000.0)).add(256, &two_way, &steady(1100.0)).report();
    let legends =
        Vec::from_iter(report.points("overdecomp").into_iter().map(|point| point["legend"].clone()));
    assert_eq!([&legends[0], &legends[2]], ["heat, double", "wind, double (unsafe)"]);
    assert_eq!(
        Vec::from_iter(report.table().iter().map(|row| row["reuse"].contains("unsafe"))),
        [false, false, true, true]
    );

    for (rule, risk) in
        [(ONE_WAY, "can give wrong values"), (two_way, "is safe only while data flows both ways")]
    {
        let mut rows = Rows::default();
        rows.add(256, &rule, &steady(1000.0)).add(256, &[rule[1], ("can_race", "0")], &steady(1100.0));
        rows.report().says(&format!("against double, which {risk}"));
    }
}

#[test]
fn rows_with_and_without_the_column_are_one_case() {
    let mut rows = Rows::default();
    rows.add(256, &[], &steady(1000.0)).add(256, &[("can_race", "0")], &steady(1000.0));
    assert_eq!(rows.report().summary().len(), 1);
}

#[test]
fn a_racing_time_is_shown_as_wrong_beside_the_cost_of_its_fix() {
    let mut rows = Rows::default();
    for (block, bad, fixed_us) in [(1024, "50", 1100.0), (512, "100", 1200.0), (256, "200", 1500.0)] {
        let checked = [("lag_us", "50"), ("messages_checked", "1000")];
        let raced = [("reuse", "unguarded"), FAIL, ("bad_messages", bad)];
        rows.add(block, &[&checked[..], &raced].concat(), &steady(1000.0));
        rows.add(block, &[&checked[..], &[("bad_messages", "0")]].concat(), &steady(fixed_us));
    }
    let report = rows.report();
    report.says("with 256 chares and a lag of 50 µs, unguarded read 20% of its messages wrong");
    report.says("With callback-double, 0 of 9,000 were wrong.").says("1,000 (wrong)");
    report.says("which took 1,000 µs and gave WRONG values, callback-double takes 50.0% more time");
    report
        .says("At worst, with 256 chares")
        .says("takes from 1.10 to 1.50 times as long as the unguarded code");

    let plotted =
        |stem, column: &str| Vec::from_iter(report.points(stem).iter().map(|point| number(point, column)));
    assert_eq!(plotted("race-chares", "bad_percent_median"), [5.0, 10.0, 20.0]);
    assert_eq!(plotted("race-cost", "times_unguarded_median"), [1.1, 1.2, 1.5]);
    assert_eq!(report.plot_text("race-time").matches("unguarded (unsafe): WRONG values").count(), 1);
    assert!(!report.has_plot("race-lag"), "one lag makes no curve");

    let raced = report.summary().pop().unwrap();
    let columns = ["messages_checked", "bad_messages", "time_us_median", "wrong_time_us_median"];
    assert_eq!(columns.map(|column| &raced[column]), ["3000", "600", "", "1000"]);
}

#[test]
fn a_safe_policy_that_failed_has_no_time_even_as_a_wrong_one() {
    let mut rows = Rows::default();
    rows.add(256, &[LAG, FAIL, ("reuse", "unguarded")], &steady(1000.0)).add(
        256,
        &[LAG, FAIL],
        &steady(777.0),
    );
    let report = rows.report();
    assert!(
        !report.never_says("777").never_says("afety costs").scratch.read("out/summary.csv").contains("777")
    );
}

const RACED: [(&str, &str); 2] = [("reuse", "unguarded"), FAIL];

#[test]
fn a_fix_is_not_called_free_where_the_lag_sets_the_pace() {
    let mut rows = Rows::default();
    rows.add(256, &[&RACED[..], &[LAG]].concat(), &steady(5010.0)).add(256, &[LAG], &steady(5010.0));
    rows.report().says("the lag sets the pace, so the data cannot tell").never_says("little or nothing");

    let short = ("lag_us", "10");
    rows.add(256, &[&RACED[..], &[short]].concat(), &steady(1000.0)).add(256, &[short], &steady(1300.0));
    rows.report().says("a lag of 10 µs, safety costs time").never_says("cannot tell");
}

#[test]
fn a_wrong_time_that_is_plotted_alone_is_still_marked() {
    let mut rows = Rows::default();
    for block in [1024, 512, 256] {
        rows.add(block, &[&RACED[..], &[LAG]].concat(), &steady(20_000.0));
    }
    let report = rows.add(256, &[LAG], &steady(22_000.0)).report();
    assert!(report.plot_text("race-time").contains("WRONG"));
}

#[test]
fn a_race_that_seldom_strikes_is_given_in_counts() {
    let mut rows = Rows::default();
    let racing = [("reuse", "unguarded"), LAG, ("messages_checked", "1000")];
    rows.add(256, &[&racing[..], &[("bad_messages", "0")]].concat(), &steady(1000.0));
    rows.add(256, &[&racing[..], &[("bad_messages", "7"), FAIL]].concat(), &[1000.0]);
    rows.report().says("unguarded read 7 of 4,000 messages wrong, in 1 of 4 runs");
}

#[test]
fn the_plot_of_costs_leaves_open_what_the_lag_hides() {
    let mut rows = Rows::default();
    for (block, fixed_us) in [(1024, 5010.0), (256, 7515.0)] {
        rows.add(block, &[&RACED[..], &[LAG]].concat(), &steady(5010.0)).add(
            block,
            &[LAG],
            &steady(fixed_us),
        );
    }
    let report = rows.report();
    let points = report.says("At worst, with 256 chares").points("race-cost");
    assert_eq!(Vec::from_iter(points.iter().map(|point| &point["times_unguarded_median"])), ["", "1.5"]);
}
