//! What plots and tables show, and how.

use std::collections::BTreeSet;

use super::report::{legend_colour, marker_heights};
use super::rows::{Rows, steady};

#[test]
fn the_plot_parts_one_copy_from_a_fifth_more_beside_a_hundred() {
    let mut rows = Rows::default();
    rows.add(1024, &[], &steady(1000.0)).add(256, &[], &steady(1200.0)).add(64, &[], &steady(100_000.0));
    let svg = rows.report().svg("overdecomp");
    let [_, _, _, one, fifth_more] = marker_heights(&svg)[..] else { panic!("{svg}") };
    assert!(one - fifth_more >= 50, "{one} and {fifth_more}");
    assert!(svg.contains("(× floor, log scale)") && svg.contains("per device (log scale)"));
}

#[test]
fn a_series_keeps_its_colour_and_its_legend_names_only_what_differs() {
    let mut rows = Rows::default();
    for (grid, engines) in
        [("4096", &["batched", "dataflow", "per-chare"][..]), ("8192", &["batched", "per-chare"])]
    {
        for engine in engines {
            let changes = [("grid_h", grid), ("engine", engine)];
            rows.add(1024, &changes, &steady(1100.0)).add(256, &changes, &steady(1300.0));
        }
    }
    let report = rows.report();
    let [first, second] = ["overdecomp", "overdecomp-2"].map(|stem| report.svg(stem));
    for engine in ["batched", "per-chare"] {
        assert_eq!(legend_colour(&first, engine), legend_colour(&second, engine));
    }
    let colours = ["batched", "dataflow", "per-chare"].map(|engine| legend_colour(&first, engine));
    assert_eq!(BTreeSet::from(colours).len(), 3);
}

#[test]
fn a_table_has_a_column_for_what_differs_and_none_that_is_empty() {
    let per_chare = [("engine", "per-chare")];
    let report =
        Rows::default().add(1024, &[], &steady(1100.0)).add(256, &per_chare, &steady(1500.0)).report();
    let columns = ["verdict", "engine", "chares", "block", "repetitions", "× floor", "µs", "floor µs"];
    assert_eq!(BTreeSet::from_iter(report.table()[0].keys().map(String::as_str)), columns.into());
    report.says("records it: jacobi-overdecomp, grid 4096×4096, 2 ranks, callback-double, over ipc\n");
}
