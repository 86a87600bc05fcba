//! How much of an added latency is hidden.

use super::rows::{Changes, Rows, steady};

#[test]
fn hidden_latency_is_what_an_iteration_does_not_pay() {
    let report = |delayed: &[f64]| {
        Rows::default().add(256, &[], &steady(1000.0)).add(256, &[("latency_us", "400")], delayed).report()
    };
    report(&steady(1100.0)).says("Of 400 µs of added latency, 75% (95% interval 74% to 76%) is hidden");
    report(&steady(3000.0)).says("0% (95% interval 0% to 0%) is hidden: an iteration goes from 1.00 to 3.00");
    report(&steady(999.0)).says("at least 99% is hidden").never_says("100% is");
    report(&steady(900.0))
        .says("A delay speeds nothing up")
        .never_says("% is hidden")
        .never_says(") is hidden");
    report(&[1100.0]).says("cannot tell how much").says("at least 3 repetitions").never_says("75%");
}

#[test]
fn latency_that_delayed_no_message_is_not_hidden() {
    let reasons: [Changes; 3] =
        [&[("ranks", "1"), ("transport", "none")], &[("offrank_fraction", "0.0")], &[("transport", "none")]];
    for reason in reasons {
        let delayed = [reason, &[("latency_us", "5000")]].concat();
        let report =
            Rows::default().add(256, reason, &steady(1000.0)).add(256, &delayed, &steady(1050.0)).report();
        report.never_says("hidden").says("--latency delayed nothing");
        assert!(!report.has_plot("latency-hidden") && !report.has_plot("latency-hiding"));
    }
}

#[test]
fn a_label_joins_cases_as_their_name_and_parts_them_as_a_variant() {
    let delayed = |label| [("label", label), ("latency_us", "400")];
    let mut rows = Rows::default();
    rows.add(256, &[("label", "plain")], &steady(1000.0)).add(256, &delayed("late"), &steady(1100.0));
    rows.report().says("75% (").says("labels differ");
    // With a twin under another label, "late" may stand for anything.
    rows.add(256, &delayed("tuned"), &steady(1300.0)).report().never_says("is hidden");
}
