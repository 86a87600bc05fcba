//! A case whose checks proved nothing is never recommended, right or a baseline, and is marked wherever it is shown.

use super::rows::{Changes, Rows, steady};

const INCONCLUSIVE: (&str, &str) = ("verified", "inconclusive");

#[test]
fn it_wins_nothing_however_fast() {
    let winners: [(Changes, &str); 8] = [
        (&[("block_w", "64"), ("chares", "1024")], "1 size had inconclusive checks"),
        (&[("reuse", "callback")], "Policy callback was inconclusive"),
        (&[("balancer", "refine")], "Balancer refine was inconclusive"),
        (&[("transport", "mpi")], "inconclusive"),
        (&[("coalesce", "off")], "inconclusive"),
        (&[("ranks", "4")], "inconclusive"),
        (&[("exchange_every", "4")], "Nothing is recommended"),
        (&[("latency_us", "500")], "inconclusive"),
    ];
    for (winner, words) in winners {
        let mut rows = Rows::default();
        rows.add(1024, &[], &steady(2000.0))
            .add(256, &[], &steady(2200.0))
            .add_plain_mpi(&[], &steady(1000.0));
        // One such repetition is enough.
        let report =
            rows.add(256, winner, &[77.7; 2]).add(256, &[winner, &[INCONCLUSIVE]].concat(), &[77.7]).report();
        report
            .says(words)
            .says("No: no cut")
            .says("3 cases passed verification")
            .never_says("wrong values, ");
        report.never_says("77.7").never_says("0.0777").never_says("less time");
        assert!(report.table().iter().any(|row| row["verdict"] == "inconclusive"), "{winner:?}");
    }
}

#[test]
fn it_is_no_baseline() {
    let mut rows = Rows::default();
    rows.add_plain_mpi(&[INCONCLUSIVE], &steady(2000.0)).add(
        256,
        &[("reuse", "unguarded"), INCONCLUSIVE],
        &steady(500.0),
    );
    rows.add(256, &[INCONCLUSIVE], &steady(2000.0)).add(256, &[("balancer", "refine")], &steady(1000.0));
    rows.add(256, &[("latency_us", "500")], &steady(2000.0)).add(
        256,
        &[("reuse", "callback")],
        &steady(2000.0),
    );
    let report = rows.report();
    report.never_says("× plain MPI").never_says("is hidden:").never_says("Safety costs");
    report.says("refine has nothing to be set against");
}

#[test]
fn plots_mark_it() {
    let mut rows = Rows::default();
    rows.add(1024, &[], &steady(1000.0)).add(256, &[], &steady(1100.0)).add(
        64,
        &[INCONCLUSIVE],
        &steady(900.0),
    );
    rows.add(256, &[("reuse", "callback"), INCONCLUSIVE], &steady(900.0));
    let report = rows.add(256, &[("stencil", "wave"), ("lag_us", "5000"), INCONCLUSIVE], &[9.0]).report();
    assert!(report.plot_text("overdecomp").contains("Not drawn: 1 case with inconclusive checks."));
    let bars = report.plot_text("reuse");
    assert!(bars.contains("callback (inconclusive)") && !bars.contains("FAILED"), "{bars}");

    report.says("neither right nor wrong: callback-double on wave.").never_says("Right in every run");
    let matrix = report.plot_text("race");
    assert!(matrix.contains("inconclusive") && !matrix.contains("right"), "{matrix}");
    assert_eq!(report.points("race")[0]["inconclusive"], "1");
}
