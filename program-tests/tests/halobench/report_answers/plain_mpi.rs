//! Whether overdecomposition pays.

use super::report::{Report, between, number};
use super::rows::{Changes, Noise, Rows, steady};

const QUESTION: &str = "Does overdecomposition pay here?";

/// For each latency: the time of plain MPI, of 16 chares and of 256.
fn contest(times: &[(&str, [f64; 3])]) -> Report {
    let mut rows = Rows::default();
    for &(latency, [plain, few, many]) in times {
        let delayed = [("latency_us", latency)];
        rows.add_plain_mpi(&delayed, &steady(plain));
        rows.add(1024, &delayed, &steady(few)).add(256, &delayed, &steady(many));
    }
    rows.report()
}

#[test]
fn the_report_opens_with_the_latency_from_which_chares_win() {
    let report = contest(&[
        ("0", [1000.0, 1100.0, 1300.0]),
        ("100", [1100.0, 1101.0, 1300.0]),
        ("500", [1500.0, 1400.0, 1350.0]),
        ("1000", [2000.0, 1900.0, 1500.0]),
    ]);
    assert_eq!(between(&report.scratch.read("out/report.html"), "#topic-1\">", "</a>"), QUESTION);
    report.says("Yes, from 500 µs of added latency up. At best, with 1,000 µs of added latency, a cut into 256 chares");
    report.says("With no added latency, plain MPI wins. Plain MPI takes 1.00 × the floor");
    report.says("a cut into 16 chares (block 1024×1024) takes 10.0% more time");
    report.says("With 100 µs of added latency, it is a draw.");
    report.says("With 500 µs of added latency, chares win.");
    report.says("a cut into 256 chares (block 256×256) takes 25.0% less time");

    let point = report.points("against-plain-mpi").pop().unwrap();
    assert_eq!((&point["legend"][..], number(&point, "times_plain_mpi_median")), ("latency 1,000 µs", 0.75));
    let case = report.summary().into_iter().find(|case| case["times_plain_mpi_median"] == "0.75").unwrap();
    assert_eq!(case["times_plain_mpi_high"], point["times_plain_mpi_high"]);
    assert!(report.table().iter().any(|row| row["× plain MPI"].starts_with("0.75 (")));
}

#[test]
fn the_verdict_goes_no_further_than_the_latencies_that_were_timed() {
    let (won, lost) = ([1000.0, 900.0, 1300.0], [1000.0, 1100.0, 1300.0]);
    contest(&[("0", won), ("500", won)]).says("Yes, even with no added latency.");
    contest(&[("0", lost)]).says("No: no cut is clearly faster than plain MPI with no added latency.");
    contest(&[("0", lost), ("500", lost)]).says("with up to 500 µs of added latency, the longest timed.");
    contest(&[("0", lost), ("100", won), ("200", won), ("500", lost)])
        .says("Yes, with 100 µs and 200 µs of added latency.");
}

#[test]
fn one_cut_that_loses_does_not_speak_for_others_and_gets_no_plot() {
    let mut rows = Rows::default();
    rows.add_plain_mpi(&[], &steady(1000.0)).add(256, &[], &steady(2300.0));
    let report = rows.report();
    report.says("Not with a cut into 256 chares, the only one timed").says("it takes 2.3 times as long");
    assert!(!report.never_says("no cut is").has_plot("against-plain-mpi"));
}

#[test]
fn a_noisy_first_run_leads_with_what_it_knows_of_its_best_cut() {
    let report = Report::of(include_str!("../../../data/first-run.csv"));
    let lead = between(&report.scratch.read("out/report.html"), "<dd>", "</dd>").to_owned();
    assert!(lead.starts_with("Not with 500 µs of added latency: at best, a cut into 8 chares"), "{lead}");
    assert!(lead.contains("takes 15.9% more time (95% interval 11.1% to 18.2%)"), "{lead}");
    assert!(!between(&report.text, QUESTION, "\n\n").contains("1,024 chares"));
    // One of its five launches took 981 µs, and the others 257 to 296.
    let plain =
        report.summary().into_iter().find(|case| number(case, "time_us_median") as u32 == 290).unwrap();
    assert!(number(&plain, "time_us_high") < 320.0, "{plain:?}");
}

#[test]
fn only_a_safe_cut_into_more_blocks_than_ranks_can_win() {
    let winners: [Changes; 4] =
        [&[("reuse", "unguarded")], &[("chares", "2")], &[("verified", "fail")], &[("exchange", "none")]];
    for winner in winners {
        let mut rows = Rows::default();
        rows.add_plain_mpi(&[], &steady(1000.0)).add(256, &[], &steady(1200.0));
        rows.add(1024, winner, &steady(500.0)).report().says("plain MPI wins").never_says("chares win");
    }
}

#[test]
fn plain_mpi_is_a_baseline_only_for_the_same_problem_and_machine() {
    for other in
        [("grid_h", "8192"), ("ranks", "4"), ("radius", "2"), ("mpi_library", "MPICH"), ("verify", "off")]
    {
        let mut rows = Rows::default();
        rows.add_plain_mpi(&[other], &steady(2000.0)).add(256, &[], &steady(1200.0));
        rows.report().never_says(QUESTION).never_says("× plain MPI");
    }
}

#[test]
fn each_variant_has_its_own_baseline() {
    let mut rows = Rows::default();
    for (label, plain) in [("fast", 1000.0), ("slow", 2000.0)] {
        rows.add_plain_mpi(&[("label", label)], &steady(plain)).add(
            256,
            &[("label", label)],
            &steady(1500.0),
        );
    }
    let report = rows.report();
    assert!(between(&report.text, "\n  fast, ", "\n  slow, ").contains("takes 50.0% more time"));
    assert!(between(&report.text, "\n  slow, ", "\n\n").contains("takes 25.0% less time"));

    let mut named = Rows::default();
    named.add_plain_mpi(&[("label", "mpi")], &steady(1000.0)).add(256, &[("label", "ours")], &steady(1500.0));
    named.report().says("plain MPI wins").says("labels differ");
}

#[test]
fn the_best_of_many_equal_cuts_wins_by_chance_in_at_most_5_reports_of_100() {
    let mut noise = Noise::new(4, 0.2, 5);
    let mut is_won = |trial: usize| {
        noise.stalled = [0.0, 0.1][trial % 2];
        let mut rows = Rows::default();
        for delayed in [[("latency_us", "0")], [("latency_us", "500")]] {
            rows.add_plain_mpi(&delayed, &[0; 5].map(|_| 1500.0 * noise.launch()));
            [1024, 512, 256, 128]
                .into_iter()
                .for_each(|block| rows.add_noisy(block, &delayed, 1500.0, &mut noise));
        }
        rows.report().says(QUESTION).text.contains("Yes, ")
    };
    assert!((0..100).filter(|&trial| is_won(trial)).count() <= 5);
}

#[test]
fn plain_mpi_is_drawn_beside_the_chares() {
    let mut rows = Rows::default();
    rows.add(1024, &[], &steady(1100.0)).add(256, &[], &steady(1200.0)).add_plain_mpi(&[], &steady(1050.0));
    let alone = [("ranks", "1"), ("transport", "none")];
    rows.add(256, &alone, &steady(2200.0));
    rows.add_plain_mpi(&[&alone[..], &[("chares", "1"), ("block_h", "4096")]].concat(), &steady(2000.0));
    let report = rows.report();
    for (stem, times) in [("overdecomp", &["1050"][..]), ("strong-scaling", &["2000", "1050"])] {
        let points = report.points(stem);
        let plain = points.iter().filter(|point| point["legend"].starts_with("plain-mpi"));
        assert_eq!(Vec::from_iter(plain.map(|point| &point["iter_us_median"])), times, "{points:?}");
        assert_eq!(points.len(), times.len() + 2);
    }
}
