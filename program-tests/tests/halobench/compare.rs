//! What `halobench compare` decides.

use std::process::Command;

use test_support::program;

use crate::common::{Outcome, Scratch, Table, around, normal};
use serde_json::{Value, json};

/// Writes old.csv and new.csv, as the rows of different launches.
fn sides(old: &Table, new: &Table) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("old.csv", old.csv());
    scratch.write("new.csv", new.csv().replace(",run", ",rerun").replace(",rerun_id", ",run_id"));
    scratch
}

fn compare(old: &Table, new: &Table, flags: &str) -> Outcome {
    sides(old, new).run(format!("compare old.csv new.csv {flags}").trim())
}

fn one_case(changes: &[(&str, &str)], median: f64) -> Table {
    Table::new().case(changes, &around(median))
}

/// In how many of 100 trials a slowdown is flagged, with 10 repetitions and normal noise of 3%.
fn flagged_trials(slowdown: f64) -> usize {
    let mut random = fastrand::Rng::with_seed(6);
    let mut noisy =
        |mean: f64| Table::new().case(&[], &[(); 10].map(|()| mean * (1.0 + 0.03 * normal(&mut random))));
    let codes: Vec<_> = (0..100).map(|_| compare(&noisy(100.0), &noisy(100.0 * slowdown), "").code).collect();
    assert!(codes.iter().all(|code| [0, 1, 3].contains(code)));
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
        compare(&old, &Table::new().case(&[], &[90.0, median, 130.0]), "").exits(1).says("unsettled");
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
    compare(&one_case(&failing, 1.0), &one_case(&failing, 9.0), "").exits(1).says("fails in both");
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
fn a_changed_mpi_that_carried_no_halo_is_not_judged() {
    let (other, used) = (("mpi_library", "MPICH 4.2"), ("bytes_mpi", "4096"));
    let (old, new) = (one_case(&[], 100.0), one_case(&[other], 100.0));
    for (flags, code) in [("--strict", 1), ("", 0)] {
        let line = last_line(compare(&old, &new, flags).exits(code));
        assert!(
            line.starts_with("Incomplete") && line.contains("from Open MPI v4.1.4 to MPICH 4.2"),
            "{line}"
        );
    }
    compare(&old, &one_case(&[other], 200.0), "--strict").exits(3);
    // One rank may run without starting MPI.
    compare(&old, &one_case(&[("mpi_library", "")], 100.0), "--strict").exits(0);

    assert_eq!(compare(&one_case(&[used], 100.0), &one_case(&[other, used], 100.0), "").exits(0).stderr, "");
    let [old, new] =
        [(old, &[used][..]), (new, &[other, used])].map(|(idle, it)| idle.block(64, it, &around(500.0)));
    compare(&old, &new, "--strict").exits(0).says("No regression").says("no halo went through MPI in 1 of 2");
}

#[test]
fn launches_are_not_judged_against_themselves() {
    let scratch = Scratch::new();
    let compare = |old: &str, new: &str, flags: &str| {
        scratch.write("old.csv", old);
        scratch.write("new.csv", new);
        scratch.run(format!("compare old.csv new.csv {flags}").trim())
    };
    let old = one_case(&[], 100.0).csv();
    let race = Table::new().case(&[("reuse", "unguarded"), ("lag_us", "5000"), ("verified", "fail")], &[9.0]);
    let log = include_str!("../../data/charm/charm-devices.log").repeat(3);
    let appended = one_case(&[], 100.0).case(&[], &around(100.1)).csv();
    for flags in ["", "--strict"] {
        for (old, new) in [(&old, &old), (&race.csv(), &race.csv()), (&log, &log), (&old, &appended)] {
            let line = last_line(compare(old, new, flags).exits(1).says("shared launches"));
            assert!(line.starts_with("Cannot tell") && line.contains("same launches"), "{line}");
        }
    }
    // The other case was measured again, although its launches have the same ids.
    let [first, second] = [500.0, 501.0].map(|time| one_case(&[], 100.0).block(64, &[], &around(time)).csv());
    compare(&first, &second, "").exits(0).says("ruled out in 1 of 2");
    compare(&first, &second, "--strict").exits(1);

    compare(&old, &one_case(&[], 100.0).case(&[], &[200.0; 30]).csv(), "").exits(3).says("SLOWER");
    let failing = one_case(&[], 100.0).case(&[("verified", "fail")], &[100.0]);
    compare(&old, &failing.csv(), "").exits(3).says("NEW FAILURE");
}

#[test]
fn an_inconclusive_case_is_neither_a_pass_nor_a_baseline() {
    let with = |verdict| one_case(&[("verified", verdict)], 100.0).block(64, &[], &around(500.0));
    for old in ["pass", "fail"] {
        let outcome = compare(&with(old), &with("inconclusive"), "").exits(1).says("inconclusive in NEW");
        assert!(last_line(outcome).starts_with("Cannot tell"));
    }
    for new in ["pass", "inconclusive"] {
        let old = with("inconclusive");
        compare(&old, &with(new), "").exits(0).says("Incomplete").says("1 case inconclusive in OLD");
        compare(&old, &with(new), "--strict").exits(1);
    }
    compare(&with("inconclusive"), &with("fail"), "").exits(3).says("NEW FAILURE");
    compare(&Table::new().block(64, &[], &around(500.0)), &with("inconclusive"), "").says("(inconclusive)");
}

/// Three launches of one command line, with `more` columns and their cells.
fn launches(prefix: &str, time_us: f64, more: &[(&str, &str)]) -> String {
    let [names, cells] =
        [0, 1].map(|part| String::from_iter(more.iter().map(|it| format!(",{}", [it.0, it.1][part]))));
    let row = |(index, time)| format!("jacobi2d,{prefix}{index},2,{time}{cells}\n");
    format!("benchmark,run_id,ranks,avg_iter_us{names}\n")
        + &String::from_iter(around(time_us).into_iter().enumerate().map(row))
}

#[test]
fn a_row_from_before_bundles_matches_its_command_line_and_the_change_is_named() {
    let scratch = Scratch::new();
    let today =
        |coalesce, time_us| launches(coalesce, time_us, &[("verified", "pass"), ("coalesce", coalesce)]);
    let released = launches("old", 800.0, &[("verified", "pass")]);
    let compare = |old: &str, new: &str| {
        scratch.write("old.csv", old);
        scratch.write("new.csv", new);
        scratch.run("compare old.csv new.csv")
    };
    let change = "[coalesce: \"off\" -> \"on\"]";
    compare(&released, &today("on", 100.0)).exits(0).says("0.125").says(change);
    let both = today("off", 801.0) + &today("on", 100.0);
    compare(&released, &both)
        .exits(0)
        .says("0.125")
        .says(change)
        .says("Only in NEW:\n  jacobi2d, coalesce off");
    compare(&both, &released).exits(3).says("[coalesce: \"on\" -> \"off\"]");
    assert!(!compare(&released, &today("off", 801.0)).exits(0).stdout.contains("->"));
    // Where both rows record it, someone chose it. That is another case, unless one PE left nothing to bundle.
    compare(&today("off", 801.0), &today("on", 100.0)).exits(1).says("no match");
    let alone =
        |coalesce| launches(coalesce, 100.0, &[("verified", "pass"), ("coalesce", coalesce), ("pes", "1")]);
    compare(&alone("off"), &alone("on")).exits(0).says(change);
}

#[test]
fn a_row_says_whether_its_failure_is_a_race() {
    let scratch = Scratch::new();
    for (stencil, can_race, code) in [("wind", "1", 0), ("wind", "0", 3), ("upwind", "0", 3), ("wind", "", 3)]
    {
        for (file, verdict) in [("old", "pass"), ("new", "fail")] {
            let cells =
                [("verified", verdict), ("reuse", "double"), ("stencil", stencil), ("can_race", can_race)];
            scratch.write(file, launches(file, 100.0, &cells));
        }
        scratch.run("compare old new").exits(code);
    }
}

#[track_caller]
fn findings(scratch: &Scratch, args: &str, code: i32) -> Value {
    scratch.run(&format!("compare {args} --json found.json")).exits(code);
    let found: Value = serde_json::from_str(&scratch.read("found.json")).unwrap();
    assert_eq!((&found["schema"], &found["exit_status"]), (&json!(1), &json!(code)));
    found
}

#[test]
fn json_holds_the_findings_with_the_types_of_the_summary() {
    let host = ("host", "007");
    let old = one_case(&[host], 100.0).block(64, &[host], &around(500.0));
    let new =
        one_case(&[host, ("devices", "2"), ("driver", "590")], 200.0).block(32, &[host], &around(900.0));
    let scratch = sides(&old, &new);
    let found = findings(&scratch, "old.csv new.csv", 3);
    assert_eq!(found["conclusion"], "regression");
    assert_eq!(found["text"], last_line(scratch.run("compare old.csv new.csv")));

    let compared = &found["comparisons"][0];
    assert_eq!([&compared["finding"], &compared["measure"]], ["slower", "time_us"]);
    assert_eq!(
        [&compared["ratio"], &compared["old"]["median"], &compared["new"]["median"]],
        [2.0, 100.0, 200.0]
    );
    assert!(compared["interval"][0].as_f64() < Some(2.0) && compared["interval"][1].as_f64() > Some(2.0));
    let changes = json!([{"column": "driver", "old": "580.1", "new": "590.0"}, {"column": "devices", "old": 1, "new": 2}]);
    assert_eq!(compared["changes"], changes);
    assert_eq!(
        [&found["only_in_old"][0]["case"]["block_w"], &found["only_in_new"][0]["case"]["block_w"]],
        [64, 32]
    );

    scratch.run("report new.csv --out out").exits(0);
    let summary = scratch.summary();
    let case = summary["cases"].as_array().unwrap().iter().find(|case| case["block_w"] == 1024).unwrap();
    assert_eq!(compared["case"]["host"], "007");
    assert!(compared["case"].as_object().unwrap().iter().all(|(column, value)| case[column] == *value));

    let printed = scratch.run("compare old.csv new.csv --json -").exits(3).stdout;
    assert_eq!(printed, scratch.read("found.json"));
}

#[test]
fn json_is_written_on_every_conclusion() {
    let old = cases(2, || around(100.0));
    for (new, flags, code, conclusion) in [
        (cases(2, || around(100.0)), "", 0, "no-regression"),
        (cases(1, || around(100.0)), "", 0, "incomplete"),
        (cases(1, || around(100.0)), " --strict", 1, "incomplete"),
        (cases(2, || [80.0, 100.0, 130.0]), "", 1, "cannot-tell"),
        (Table::new().case(&[], &[100.0]), "", 1, "cannot-tell"),
        (one_case(&[("ranks", "9")], 100.0), "", 1, "cannot-tell"),
        (one_case(&[("verified", "fail")], 100.0), "", 3, "regression"),
    ] {
        assert_eq!(
            findings(&sides(&old, &new), &format!("old.csv new.csv{flags}"), code)["conclusion"],
            conclusion
        );
    }
    let scratch = sides(&old, &old);
    let crashed = "launch,outcome,detail,command,benchmark,avg_iter_us,verified\na-0,failed,it crashed,jacobi2d -a,,,\n";
    scratch.write("new.csv", scratch.read("new.csv") + crashed);
    let launch = &findings(&scratch, "old.csv new.csv", 1)["failed_launches"][0];
    assert_eq!([&launch["command"], &launch["detail"]], ["jacobi2d -a", "it crashed"]);
    assert_eq!(launch["only_in_new"], true);
}

#[test]
fn json_is_written_whole_or_not_at_all_and_never_over_an_input() {
    let scratch = sides(&cases(20, || around(100.0)), &cases(20, || around(100.0)));
    let old = scratch.read("old.csv");
    std::fs::create_dir(scratch.path("sweep")).unwrap();
    scratch.write("sweep/results.csv", scratch.read("new.csv"));
    std::os::unix::fs::symlink("old.csv", scratch.path("link")).unwrap();
    for input in ["old.csv", "./sweep/../old.csv", "link", "sweep/results.csv"] {
        scratch
            .run(&format!("compare old.csv sweep --json {input}"))
            .exits(1)
            .says("would overwrite its input");
    }
    assert!(scratch.read("old.csv") == old && scratch.read("sweep/results.csv") == scratch.read("new.csv"));
    scratch
        .run("compare old.csv sweep --json absent/found.json")
        .exits(1)
        .says("cannot write absent/found.json");

    scratch.write("found.json", "earlier");
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -f 1; exec \"$0\" compare old.csv new.csv --json found.json"]);
    Outcome::of(limited.arg(program("halobench")).current_dir(scratch.path(""))).exits(1).says("ulimit -f");
    assert_eq!(scratch.read("found.json"), "earlier");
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
        (cases(18, || around(100.0)), [0, 0], "No regression past 5% in 18 matched cases."),
        (
            cases(19, || around(100.0)),
            [0, 0],
            "No regression past 5% in 18 matched cases. Not judged: 1 case only in NEW.",
        ),
        (
            cases(1, || around(100.0)),
            [0, 1],
            "Incomplete: a slowdown past 5% is ruled out in 1 of 1 matched case. Not judged: 17 cases of OLD missing from NEW.",
        ),
        (
            cases(18, || [80.0, 100.0, 130.0]),
            [1, 1],
            "Cannot tell: of 18 matched cases, none could be judged. Not judged: 18 cases unsettled, where noise could \
             hide a slowdown (add repetitions).",
        ),
    ];
    for (new, [code, strict_code], line) in outcomes {
        assert_eq!(last_line(compare(&old, &new, "").exits(code)), line);
        assert_eq!(last_line(compare(&old, &new, "--strict").exits(strict_code)), line);
    }
    let line = last_line(compare(&old, &cases(1, || around(200.0)), "--strict").exits(3));
    assert!(line.starts_with("Regression: 1 slowdown") && line.contains("17 cases of OLD missing"), "{line}");
    let wrong = one_case(&[("verified", "fail")], 1.0);
    assert!(last_line(compare(&wrong, &wrong, "")).ends_with("1 case with wrong values on both sides."));
    compare(&wrong, &wrong, "").exits(1).says("Cannot tell");
}

#[test]
fn a_pass_with_a_corrupted_halo_means_that_the_check_broke() {
    let scratch = Scratch::new();
    let compare = |verify: &str, old: &[&str], new: &[&str]| {
        for (file, verdicts) in [("old.csv", old), ("new.csv", new)] {
            let rows: String = verdicts
                .iter()
                .map(|verdict| format!("{file},jacobi3d,corrupt:0@2,{verify},9,{verdict}\n"))
                .collect();
            let other = format!("{file},jacobi3d,,full,9,pass\n").repeat(3);
            scratch.write(file, format!("host,benchmark,fault,verify,avg_iter_us,verified\n{other}{rows}"));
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
