//! Whether a policy can race is what the row says, whatever the rule is called.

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
