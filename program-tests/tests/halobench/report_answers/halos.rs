//! The recommendation for a halo, and that halos are kept apart.

use super::report::{Report, number};
use super::rows::{Changes, Rows, steady};

const QUESTION: &str = "Which block size, transport and policy suit this halo?";
const DEEP: Changes = &[("radius", "4"), ("corners", "1"), ("fields", "11"), ("halo_bytes", "6000000")];

/// Two blocks, two transports and two policies, of which the first times are those of the usual case.
fn choices(halo: Changes, [usual, small_block, mpi, callback]: [f64; 4]) -> Rows {
    let mut rows = Rows::default();
    rows.add(1024, halo, &steady(usual)).add(256, halo, &steady(small_block));
    rows.add(1024, &[halo, &[("transport", "mpi")]].concat(), &steady(mpi));
    rows.add(1024, &[halo, &[("reuse", "callback")]].concat(), &steady(callback));
    rows
}

#[test]
fn a_halo_gets_a_block_a_transport_a_policy_and_a_bandwidth() {
    let mut rows = choices(DEEP, [3000.0, 4000.0, 3600.0, 3300.0]);
    let report = rows.add(1024, &[DEEP, &[("reuse", "unguarded")]].concat(), &steady(2000.0)).report();
    report.says(QUESTION).says("radius 4, corners, 11 fields");
    report.says("Use block 1024×1024, callback-double, over ipc: it takes 3.00 × the floor");
    report.says("fills 5.72 MiB of ghost cells, a halo bandwidth of 2 GB/s (95% interval 1.99 to 2.01)");
    report.says("The next, mpi, takes 20.0% more").says("The next, callback, takes 10.0% more");
    let rates = report.points("halo-bandwidth");
    assert_eq!(Vec::from_iter(rates.iter().map(|point| number(point, "halo_gb_s_median"))), [2.0, 1.5]);
    assert!(report.summary().iter().any(|case| case["halo_gb_s_low"] == rates[0]["halo_gb_s_low"]));
    assert!(report.table().iter().any(|row| row["halo GB/s"] == "1.5"));
}

#[test]
fn an_open_choice_is_only_a_place_to_start() {
    let report = choices(DEEP, [3000.0, 4000.0, 3001.0, 3300.0]).report();
    report.says("Start from block 1024×1024").says("No transport is clearly fastest").never_says("Use block");
    // The smaller block was tried with one transport only, so the transports are compared at the other.
    let report = choices(DEEP, [3000.0, 2000.0, 3600.0, 3300.0]).report();
    report
        .says("Start from block 256×256")
        .says("takes 20.0% more time")
        .says("That is around block 1024×1024");
    let report = Rows::default().add(1024, DEEP, &[3000.0]).report();
    report.says("With block 1024×1024").says("Not compared: block, transport and safe policy.");
    report.never_says("no median is lower");
    Rows::default()
        .add(1024, DEEP, &[3000.0])
        .add(256, DEEP, &[4000.0])
        .report()
        .says("and no median is lower");
}

fn two_blocks(changes: Changes) -> Rows {
    let (mut rows, changes) = (Rows::default(), [DEEP, changes].concat());
    rows.add(1024, &changes, &steady(3000.0)).add(256, &changes, &steady(4000.0));
    rows
}

#[test]
fn one_k_above_1_gets_a_recommendation_unless_it_is_set_against_another() {
    let mut rows = two_blocks(&[("exchange_every", "2")]);
    rows.report()
        .says(QUESTION)
        .says("K = 2 iterations per exchange, callback-double, over ipc:\n    Use block 1024×1024");
    let deeper = [DEEP, &[("exchange_every", "4")]].concat();
    // The smaller block is on no curve yet.
    rows.add(1024, &deeper, &steady(2000.0)).report().says("Use block 1024×1024");
    rows.add(256, &deeper, &steady(2500.0))
        .report()
        .says("the fastest setting is K = 4")
        .never_says(QUESTION);
}

#[test]
fn double_alone_gets_its_best_block_and_no_recommendation() {
    let mut rows = two_blocks(&[("reuse", "double")]);
    let report = rows.report();
    report.says("The fastest block is 1024×1024").never_says("Use block").never_says("Start from");
    report.says("Policy double is not recommended: it is safe only while data flows both ways");
    let report = rows.add(256, DEEP, &steady(5000.0)).report();
    report.says("With block 256×256, callback-double").never_says("not recommended");
}

#[test]
fn a_halo_without_a_sound_case_is_told_why_it_gets_nothing() {
    for change in [("reuse", "unguarded"), ("verified", "fail")] {
        let report = two_blocks(&[change]).report();
        report.says("Nothing is recommended: no case passed verification with a safe policy");
        assert!(!report.has_plot("halo-bandwidth"));
    }
}

#[test]
fn added_latency_stands_in_where_a_halo_never_ran_without() {
    let mut rows = two_blocks(&[("latency_us", "50")]);
    rows.report().says("Use block 1024×1024");
    rows.add(256, DEEP, &steady(3500.0)).report().says("With block 256×256").never_says("Use block");
}

#[test]
fn the_copy_is_called_the_best_possible_only_where_it_is() {
    let (k, only) = (("exchange_every", "4"), ("exchange_only", "1"));
    let cases: [(Changes, &str); 4] = [
        (DEEP, "best possible, except where a run reuses the cache."),
        (
            &[k],
            "best possible, except with K above 1, where several iterations can share one pass over memory.",
        ),
        (&[only], "best possible, except under --exchange-only, which leaves out the update."),
        (&[k, only], "over memory, and under --exchange-only"),
    ];
    for (changes, text) in cases {
        let report =
            Rows::default().add(256, &[], &steady(1100.0)).add(256, changes, &steady(590.0)).report();
        assert!(report.says(text).scratch.read("out/report.html").contains(text), "{text}");
    }
    Rows::default().add(256, &[], &steady(1100.0)).report().says("best possible.");
}

#[test]
fn policies_are_plotted_for_the_best_block_only() {
    let mut rows = choices(DEEP, [3000.0, 2000.0, 3600.0, 3300.0]);
    let report = rows.add(256, &[DEEP, &[("reuse", "callback")]].concat(), &steady(2200.0)).report();
    assert!(report.plot_text("reuse").contains("block 256×256") && !report.has_plot("reuse-2"));
}

#[test]
fn the_default_halo_gets_a_recommendation_when_all_three_were_varied() {
    let halo: Changes = &[("halo_bytes", "1000")];
    choices(halo, [1000.0, 1200.0, 1300.0, 1400.0]).report().says("Use block 1024×1024, callback-double");
    Rows::default()
        .add(1024, halo, &steady(1000.0))
        .add(256, halo, &steady(1200.0))
        .report()
        .never_says(QUESTION);
}

#[test]
fn a_halo_shares_no_plot_with_another_or_with_charm() {
    let log = "JACOBI_OD_RESULT pes=2 nodes=2 phys_nodes=1 visible_devices=2 chares=16 iters=100 \
               avg_iter_us=7777.00 zerocopy=0\n";
    for (column, value, words) in [
        ("radius", "2", "radius 2"),
        ("corners", "1", "corners"),
        ("fields", "3", "3 fields"),
        ("precision", "f32", "f32"),
        ("exchange_only", "1", "exchange only"),
        ("exchange_every", "4", "K = 4"),
    ] {
        let mut rows = Rows::default();
        rows.add(1024, &[(column, value)], &steady(2100.0)).add(256, &[(column, value)], &steady(2200.0));
        let alone = Report::of_files(&[&rows.csv(), log]);
        assert!(alone.points("overdecomp").len() == 2 && alone.points("overdecomp-2").len() == 1, "{column}");
        assert!(alone.table().iter().any(|row| row.values().any(|cell| cell == value)), "{column}");

        rows.add(1024, &[], &steady(1100.0)).add(256, &[], &steady(1200.0));
        let report = Report::of_files(&[&rows.csv(), log]);
        let mut plots = ["overdecomp", "overdecomp-2"].map(|stem| {
            let times =
                report.points(stem).iter().map(|point| number(point, "iter_us_median") as u32).collect();
            (times, report.plot_text(stem).contains(words))
        });
        plots.sort();
        assert_eq!(plots, [(vec![1100, 1200, 7777], false), (vec![2100, 2200], true)], "{column}");
    }
}

#[test]
fn more_fields_have_a_floor_of_their_own() {
    let mut rows = Rows::default();
    rows.add(256, &[], &steady(1100.0)).add(256, &[("fields", "4"), ("floor_us", "4000")], &steady(4400.0));
    assert!(rows.report().summary().iter().all(|case| case["times_copy_median"] == "1.1"));
}
