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

/// In how many of 100 trials a slowdown is flagged, with 10 repetitions and normal noise of 3%.
fn flagged_trials(slowdown: f64) -> usize {
    let mut random = fastrand::Rng::with_seed(6);
    let mut noisy = |mean: f64| {
        let mut normal =
            || (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
        Table::new().case(&[], &[(); 10].map(|()| mean * (1.0 + 0.03 * normal())))
    };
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
