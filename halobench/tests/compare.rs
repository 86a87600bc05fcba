//! What `halobench compare` decides.

mod common;

use common::{Outcome, Scratch, Table, around};

fn compare(old: &Table, new: &Table, flags: &str) -> Outcome {
    let scratch = Scratch::new();
    scratch.write("old.csv", old.csv());
    scratch.write("new.csv", new.csv());
    scratch.run(format!("compare old.csv new.csv {flags}").trim())
}

fn one_case(changes: &[(&str, &str)], median: f64) -> Table {
    Table::new().case(changes, &around(median))
}

fn normal(random: &mut fastrand::Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

/// In how many of 100 trials a slowdown is flagged, with 10 repetitions and normal noise of 3%.
fn flagged_trials(slowdown: f64) -> usize {
    let mut random = fastrand::Rng::with_seed(6);
    let mut noisy =
        |mean: f64| Table::new().case(&[], &[(); 10].map(|()| mean * (1.0 + 0.03 * normal(&mut random))));
    let codes: Vec<_> = (0..100).map(|_| compare(&noisy(100.0), &noisy(100.0 * slowdown), "").code).collect();
    assert!(codes.iter().all(|code| [0, 3].contains(code)));
    codes.iter().filter(|&&code| code == 3).count()
}

#[test]
fn a_15_percent_slowdown_is_flagged_in_95_trials_of_100() {
    let flagged = flagged_trials(1.15);
    println!("flagged in {flagged}");
    assert!(flagged >= 95);
}

#[test]
fn equal_data_is_flagged_in_at_most_5_trials_of_100() {
    let flagged = flagged_trials(1.0);
    println!("flagged in {flagged}");
    assert!(flagged <= 5);
}

#[test]
fn the_threshold_and_the_interval_both_decide() {
    let (old, new) = (one_case(&[], 100.0), one_case(&[("driver", "590.0")], 108.0));
    compare(&old, &new, "").exits(3).says("1.080").says("driver: \"580.1\" -> \"590.0\"");
    compare(&old, &new, "--threshold 10%").exits(0);
    compare(&old, &new, "--threshold 0.05").exits(2).says("write 5%");
    compare(&new, &old, "").exits(0).says("faster");
    for median in [96.0, 108.0] {
        compare(&old, &Table::new().case(&[], &[90.0, median, 130.0]), "").exits(0).says("unsettled");
    }
    compare(&old, &old, "").exits(0).says("same");
    compare(&old, &old, "--old-label x").exits(1).says("it has none");
}

#[test]
fn a_new_verification_failure_is_a_regression_unless_the_mode_is_unsafe() {
    let failing = [("verified", "fail")];
    let old = one_case(&[], 100.0);
    compare(&old, &one_case(&[], 100.0).case(&failing, &[50.0]), "").exits(3).says("NEW FAILURE");
    compare(&old, &one_case(&[], 100.0).block(64, &failing, &[50.0]), "")
        .exits(3)
        .says("FAILED verification");
    compare(&one_case(&failing, 1.0), &one_case(&failing, 9.0), "").exits(0).says("fails in both");
    let unguarded = ("reuse", "unguarded");
    compare(&one_case(&[unguarded], 1.0), &one_case(&[unguarded, failing[0]], 1.0), "")
        .exits(0)
        .says("unsafe mode");
}

#[test]
fn it_says_when_it_cannot_tell() {
    let old = one_case(&[], 100.0);
    compare(&old, &one_case(&[("ranks", "2")], 100.0), "")
        .exits(1)
        .says("no match")
        .says("Only in OLD")
        .says("2 ranks");
    compare(&old, &Table::new().case(&[], &[500.0, 501.0]), "").exits(1).says("too few repetitions");
    // A run under lag is there for its verdict, so one is enough.
    let with_race = one_case(&[], 100.0).case(&[("lag_us", "5000")], &[9.0]);
    compare(&with_race, &with_race, "").exits(0).says("2 matched cases");
}

#[test]
fn variants_are_matched_by_label_or_chosen() {
    let both = one_case(&[("label", "a")], 100.0).case(&[("label", "b")], &around(200.0));
    compare(&both, &both, "").exits(0).says("2 matched cases");
    compare(&both, &both, "--old-label a --new-label b").exits(3).says("2.000");
    compare(&both, &both, "--old-label c").exits(1).says("no label \"c\"");
    compare(&both, &one_case(&[], 100.0), "").exits(1).says("--old-label");
}

#[test]
fn a_changed_mpi_that_carried_no_halo_gets_a_warning() {
    let other = ("mpi_library", "MPICH 4.2");
    compare(&one_case(&[], 100.0), &one_case(&[other], 100.0), "").exits(0).says("no halo went through MPI");
    let used = ("bytes_mpi", "4096");
    assert_eq!(compare(&one_case(&[used], 100.0), &one_case(&[other, used], 100.0), "").exits(0).stderr, "");
}

#[test]
fn lost_bandwidth_is_a_slowdown_too() {
    let scratch = Scratch::new();
    for (file, bandwidth) in [("old.csv", 9000), ("new.csv", 6000)] {
        let rows = format!("pingpong,65536,10,{bandwidth},pass\n").repeat(3);
        scratch.write(file, format!("benchmark,bytes,latency_p50_us,bandwidth_mb_s,verified\n{rows}"));
    }
    scratch.run("compare old.csv new.csv").exits(3).says("1.500").says("1 slowdown");
}

#[track_caller]
fn last_line(outcome: Outcome) -> String {
    outcome.stdout.lines().last().unwrap().to_owned()
}

#[test]
fn a_case_whose_path_or_devices_changed_is_compared() {
    let old = one_case(&[("transport", "ipc"), ("devices", "4")], 100.0);
    let changes = [
        ([("transport", "mpi"), ("devices", "4")], "[transport: \"ipc\" -> \"mpi\"]"),
        ([("transport", "ipc+mpi"), ("devices", "4")], "[transport: \"ipc\" -> \"ipc+mpi\"]"),
        ([("transport", "ipc"), ("devices", "1")], "[devices: \"4\" -> \"1\"]"),
    ];
    // The case that stays as it was is what hid the other.
    let with_another = |table: Table| table.block(64, &[], &around(500.0));
    let old = with_another(old);
    for (change, words) in changes {
        compare(&old, &with_another(one_case(&change, 1000.0)), "").exits(3).says("10.000").says(words);
        compare(&old, &with_another(one_case(&change, 100.0)), "--strict").exits(0).says(words);
    }
    // Paths that were both measured on purpose are not set against each other.
    let both = one_case(&[("transport", "ipc")], 100.0).case(&[("transport", "mpi")], &around(1000.0));
    compare(&both, &both, "--strict").exits(0);
    compare(&both, &one_case(&[("transport", "mpi")], 1000.0), "").exits(0).says("1 case of OLD missing");
}

/// Cases that differ in their ranks, with these times.
fn cases(count: u32, mut times: impl FnMut() -> [f64; 3]) -> Table {
    (1..=count).fold(Table::new(), |table, ranks| table.case(&[("ranks", &ranks.to_string())], &times()))
}

#[test]
fn the_last_line_says_what_could_not_be_judged() {
    let old = cases(18, || around(100.0));
    let outcomes = [
        (cases(18, || around(100.0)), 0, "No regression past 5% in 18 matched cases."),
        (
            cases(19, || around(100.0)),
            0,
            "No regression past 5% in 18 matched cases. Not judged: 1 case only in NEW.",
        ),
        (
            cases(1, || around(100.0)),
            1,
            "Incomplete: a slowdown past 5% is ruled out in 1 of 1 matched case. Not judged: 17 cases of OLD missing from NEW.",
        ),
        (
            cases(18, || [80.0, 100.0, 130.0]),
            1,
            "Cannot tell: of 18 matched cases, none could be judged. Not judged: 18 cases unsettled, where noise could \
             hide a slowdown (add repetitions).",
        ),
    ];
    for (new, strict_code, line) in outcomes {
        assert_eq!(last_line(compare(&old, &new, "").exits(0)), line);
        assert_eq!(last_line(compare(&old, &new, "--strict").exits(strict_code)), line);
    }
    let line = last_line(compare(&old, &cases(1, || around(200.0)), "--strict").exits(3));
    assert!(line.starts_with("Regression: 1 slowdown") && line.contains("17 cases of OLD missing"), "{line}");
    let wrong = one_case(&[("verified", "fail")], 1.0);
    assert!(last_line(compare(&wrong, &wrong, "")).ends_with("1 case with wrong values on both sides."));
    compare(&wrong, &wrong, "").exits(0);
    compare(&wrong, &wrong, "--strict").exits(1).says("Cannot tell");
}

#[test]
fn a_pass_with_a_corrupted_halo_means_that_the_check_broke() {
    let scratch = Scratch::new();
    let compare = |verify: &str, old: &[&str], new: &[&str]| {
        for (file, verdicts) in [("old.csv", old), ("new.csv", new)] {
            let rows: String = verdicts
                .iter()
                .map(|verdict| format!("jacobi3d,corrupt:0@2,{verify},9,{verdict}\n"))
                .collect();
            let other = "jacobi3d,,full,9,pass\n".repeat(3);
            scratch.write(file, format!("benchmark,fault,verify,avg_iter_us,verified\n{other}{rows}"));
        }
        scratch.run("compare old.csv new.csv")
    };
    for verify in ["full", "messages"] {
        for (old, new) in [
            (&["fail"][..], &["pass"][..]),
            (&["fail"], &["fail", "pass"]),
            (&["pass"], &["pass"]),
            (&[], &["pass"]),
        ] {
            compare(verify, old, new)
                .exits(3)
                .says("BROKEN CHECK")
                .says("The check is broken: 1 case passed");
        }
        compare(verify, &["fail"], &["fail"]).exits(0).says("No regression");
    }
    // The final field alone need not show it.
    compare("field", &["fail"], &["pass"]).exits(0);
}

#[test]
fn many_equal_cases_raise_a_false_alarm_in_at_most_5_trials_of_100() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut noisy =
        |slowdown: f64| cases(18, || [(); 3].map(|()| slowdown * 100.0 * (0.2 * normal(&mut random)).exp()));
    let alarms = (0..100).filter(|_| compare(&noisy(1.0), &noisy(1.0), "").code == 3).count();
    println!("flagged in {alarms}");
    assert!(alarms <= 5);
    compare(&noisy(1.0), &noisy(2.0), "").exits(3);
}
