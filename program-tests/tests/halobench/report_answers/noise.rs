//! Noise must not turn into a claim, nor hide a large difference.

use fastrand::Rng;

use super::report::{Report, marker_heights, number};
use super::rows::{Changes, Noise, Rows, steady};

#[test]
fn noisy_floors_never_make_a_slower_block_look_better() {
    let report = Report::of(include_str!("../../../data/noisy-floors.csv"));
    report.says("cannot tell which block is fastest: 1024×1024 (4 per device) takes 0.81 × the floor");
    report.says("34.6% more time (95% interval 19.8% less to 156.3% more)").says("did not mean more cores");
    let points = report.points("overdecomp");
    assert!(points.len() == 5 && points.iter().all(|point| point["floor_us"] == points[0]["floor_us"]));
    assert!(points.iter().map(|point| number(point, "times_copy_median")).is_sorted());
    // Against its own floor this one took 0.88, and looked the best.
    let row = report.table().into_iter().find(|row| row["µs"] == "9,547").unwrap();
    assert!(row["× floor"].starts_with("1.09 ("), "{row:?}");
}

#[test]
fn noisy_rows_get_no_advice_and_keep_their_warnings() {
    let report = Report::of(include_str!("../../../data/noisy-answers.csv"));
    report.never_says("Use ").never_says(") is hidden").never_says("The fastest");
    assert_eq!(report.text.matches("cannot tell how much of 500 µs of added latency is hidden").count(), 6);
    for doubt in report.text.lines().filter(|line| line.contains("The data cannot tell")) {
        assert!(
            doubt.ends_with("repetitions could tell.") || doubt.contains("Even 1,000 repetitions"),
            "{doubt}"
        );
    }
    report.says("Warnings: long-tail, noisy.").says("noisy, in 15 cases: The repetitions differ");
    assert!(report.points("latency-hidden").iter().all(|point| point["hidden_percent_median"].is_empty()));
    assert!(marker_heights(&report.svg("latency-hidden")).len() == 1, "only the legend has a marker");
}

#[test]
fn one_launch_claims_nothing_of_the_next() {
    let staged = [("reuse", "staged"), ("run_id", "b")];
    let report = Rows::default()
        .add(256, &[("run_id", "a")], &steady(1100.0))
        .add(256, &staged, &steady(1500.0))
        .report();
    report.says("In these launches, the fastest safe policy is callback-double").says(", one launch)");
    report.says("One launch cannot tell how far the next would differ").never_says("Use ");
    assert_eq!(report.table()[0]["repetitions"], "3 in 1 launch");

    // Six steady rows, but only two launches, and those far apart.
    let two = Rows::default()
        .add(256, &[("run_id", "a")], &steady(1000.0))
        .add(256, &[("run_id", "b")], &steady(1200.0))
        .report();
    let case = &two.summary()[0];
    assert!(number(case, "time_us_low") < 500.0 && case["launches"] == "2", "{case:?}");
}

#[test]
fn intervals_in_the_summary_cover_the_truth_about_95_times_in_100() {
    for repetitions in [3, 5, 10] {
        let mut noise = Noise { random: Rng::with_seed(1), level: 0.2, repetitions };
        let mut rows = Rows::default();
        // A grid of its own gives each case a floor of its own, which is as noisy as it gets.
        (0..1000).for_each(|grid| rows.add_noisy(256, &[("grid_h", &grid.to_string())], 1500.0, &mut noise));
        let cases = rows.report().summary();
        for (measure, truth) in [("time_us", 1500.0), ("times_copy", 1.5)] {
            let bound = |case, end| number(case, &format!("{measure}_{end}"));
            let covered = cases
                .iter()
                .filter(|case| (bound(case, "low")..=bound(case, "high")).contains(&truth))
                .count();
            println!("{repetitions} repetitions: {measure} covered in {covered} of 1,000");
            assert!((930..=980).contains(&covered));
        }
    }
}

/// In how many of 100 reports some case is said to differ from another. Each has the usual case, and the `others`
/// at `slowdown` times its time.
fn reports_with_a_claim(others: &[(u32, Changes)], slowdown: f64, repetitions: usize) -> usize {
    const CLAIMS: [&str; 6] =
        ["The fastest", "Use ", "Safety costs time", "Safety costs nothing", "Yes:", "No:"];
    let mut noise = Noise { random: Rng::with_seed(2), level: 0.2, repetitions };
    let mut has_claim = || {
        let mut rows = Rows::default();
        rows.add_noisy(1024, &[], 1500.0, &mut noise);
        others
            .iter()
            .for_each(|(block, changes)| rows.add_noisy(*block, changes, 1500.0 * slowdown, &mut noise));
        let text = rows.report().text;
        CLAIMS.iter().any(|claim| text.contains(claim))
    };
    (0..100).filter(|_| has_claim()).count()
}

#[test]
fn equal_cases_with_20_percent_noise_differ_in_at_most_5_reports_of_100() {
    let many: [(u32, Changes); 8] = [
        (256, &[]),
        (64, &[]),
        (1024, &[("reuse", "double")]),
        (1024, &[("reuse", "callback")]),
        (256, &[("reuse", "staged")]),
        (1024, &[("transport", "mpi")]),
        (1024, &[("ranks", "4")]),
        (256, &[("ranks", "4")]),
    ];
    for (others, repetitions) in [(&many[..], 3), (&many, 5), (&many, 10), (&many[..1], 10)] {
        let claims = reports_with_a_claim(others, 1.0, repetitions);
        println!("{} equal cases, {repetitions} repetitions: a claim in {claims}", others.len() + 1);
        assert!(claims <= 5);
    }
}

#[test]
fn twice_the_time_is_told_through_20_percent_noise() {
    assert!(reports_with_a_claim(&[(256, &[])], 2.0, 10) >= 95);
}
