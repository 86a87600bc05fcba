//! Noise must not turn into a claim, nor hide a large difference.

use super::report::{Report, number};
use super::rows::{Changes, Noise, Rows, steady};

#[test]
fn noisy_floors_never_make_a_slower_block_look_better() {
    let report = Report::of(include_str!("../../../data/noisy-floors.csv"));
    report.says("The lowest median is that of 1024×1024 (4 per device), at 0.81 × the floor");
    report.says("cannot tell which block is fastest");
    report.says("34.6% more time (95% interval 22.2% less to 164.0% more)").says("did not mean more cores");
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
    for doubt in report.text.lines().filter(|line| line.contains("he data cannot tell")) {
        assert!(
            doubt.ends_with("repetitions could tell.") || doubt.contains("Even 1,000 repetitions"),
            "{doubt}"
        );
    }
    report.says("Warnings: long-tail, noisy.").says("noisy, in 15 cases: The repetitions differ");
    assert!(!report.has_plot("latency-hidden"), "it would have nothing to show");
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
    for (repetitions, stalled) in [(3, 0.0), (5, 0.0), (10, 0.0), (3, 0.1), (5, 0.1), (10, 0.1)] {
        let mut noise = Noise { stalled, ..Noise::new(1, 0.2, repetitions) };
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
            println!("{repetitions} repetitions, {stalled} stalled: {measure} covered in {covered} of 1,000");
            // A share of 1,000 trials is itself uncertain by 14 either way.
            assert!((930..=980).contains(&covered));
        }
    }
}

/// In how many of 100 reports some case is said to differ from another. Each has the usual case, and the `others`
/// at `slowdown` times its time.
fn reports_with_a_claim(others: &[(u32, Changes)], slowdown: f64, mut noise: Noise) -> usize {
    const CLAIMS: [&str; 8] = [
        "The fastest",
        "Use ",
        "Safety costs time",
        "Safety costs nothing",
        "Yes",
        "No:",
        "It beats",
        "Cutting from",
    ];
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
        let noise = || Noise::new(2, 0.2, repetitions);
        let [claims, with_stalls] =
            [noise(), noise().with_stalls()].map(|it| reports_with_a_claim(others, 1.0, it));
        let cases = others.len() + 1;
        println!(
            "{cases} equal cases, {repetitions} repetitions: a claim in {claims}; with stalls in {with_stalls}"
        );
        assert!(claims <= 5 && with_stalls <= 5);
    }
}

#[test]
fn twice_the_time_is_told_through_20_percent_noise() {
    assert!(reports_with_a_claim(&[(256, &[])], 2.0, Noise::new(2, 0.2, 10)) >= 95);
    assert!(reports_with_a_claim(&[(256, &[])], 2.0, Noise::new(2, 0.2, 10).with_stalls()) >= 90);
}

#[test]
fn a_sweeps_launches_are_paired_by_their_turn_in_a_report_and_a_comparison() {
    let drifting = |changes: [Changes; 2], launch: fn(usize, usize) -> String| {
        let mut rows = Rows::default();
        for (turn, speed) in [1.0, 1.3, 0.7, 1.15, 0.85].into_iter().enumerate() {
            for (case, time) in [1000.0, 1150.0 + turn as f64].into_iter().enumerate() {
                rows.add(256, &[changes[case], &[("launch", &launch(case, turn))]].concat(), &[time * speed]);
            }
        }
        rows.report()
    };
    let (in_turns, policies): (fn(_, _) -> _, [Changes; 2]) =
        (|case, turn| format!("c{case}-{turn}"), [&[], &[("reuse", "callback")]]);
    drifting(policies, in_turns).says("Use callback-double");
    drifting(policies, |_, _| String::new()).says("cannot tell which safe policy is fastest");
    let variants = drifting([&[("label", "a")], &[("label", "b")]], in_turns);
    variants.scratch.run("compare in-0 in-0 --old-label a --new-label b").exits(3);
}

#[test]
fn a_machine_that_slows_within_the_middle_turn_does_not_change_the_fastest() {
    let mut rows = Rows::default();
    for turn in 0..15 {
        for (case, (policy, time)) in
            [("callback", 1000.0), ("callback-double", 800.0)].into_iter().enumerate()
        {
            let speed = if (turn, case) < (7, 1) { 1.0 } else { 1.6 };
            let launch = format!("c{case}-{turn}");
            rows.add(256, &[("reuse", policy), ("launch", &launch)], &[time * speed + f64::from(turn % 3)]);
        }
    }
    rows.report().says("Use callback-double").says("The next, callback, takes 25.0% more time");
}
