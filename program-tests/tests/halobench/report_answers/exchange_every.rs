//! The best number of iterations for each exchange.

use super::report::{between, number};
use super::rows::{Rows, steady};

fn add_curve(rows: &mut Rows, block: u32, latency: &str, times: [f64; 3]) {
    for (k, time) in ["1", "4", "8"].into_iter().zip(times) {
        let changes = [("exchange_every", k), ("latency_us", latency), ("halo_bytes", "4000000")];
        rows.add(block, &changes, &steady(time));
    }
}

#[test]
fn each_block_and_latency_has_its_best_k() {
    let mut rows = Rows::default();
    add_curve(&mut rows, 1024, "0", [1000.0, 500.0, 600.0]);
    add_curve(&mut rows, 1024, "800", [1600.0, 700.0, 400.0]);
    add_curve(&mut rows, 64, "0", [1200.0, 1500.0, 1900.0]);
    let report = rows.report();
    let line = |start| between(&report.text, start, "\n");
    let undelayed = line("With block 1024×1024 and no added latency, ");
    assert!(undelayed.starts_with("the fastest setting is K = 4, at 0.50 × the floor"), "{undelayed}");
    assert!(undelayed.contains("Against K = 1, K = 4 takes 50.0% less") && !undelayed.contains("No larger"));
    let delayed = line("With block 1024×1024 and 800 µs of added latency, ");
    assert!(
        delayed.starts_with("the fastest setting is K = 8") && delayed.ends_with("No larger K was timed.")
    );
    assert!(line("With block 64×64 and no added latency, ").starts_with("the fastest setting is K = 1"));

    let points = report.points("exchange-every");
    assert_eq!(points.len(), 9);
    assert_eq!((&points[1]["exchange_every"][..], number(&points[1], "times_copy_median")), ("4", 0.5));
    // 4 MB in four iterations of 500 µs.
    assert!(report.summary().iter().any(|it| it["time_us_median"] == "500" && it["halo_gb_s_median"] == "2"));
    // Only K = 1 can show latency hidden.
    assert_eq!(report.text.matches("Of 800 µs of added latency, ").count(), 1);
}

#[test]
fn no_k_is_named_fastest_through_noise() {
    let mut rows = Rows::default();
    for (k, median) in [("1", 1000.0), ("2", 900.0), ("4", 950.0)] {
        rows.add(256, &[("exchange_every", k)], &[median * 0.7, median, median * 1.4]);
    }
    rows.report()
        .says("cannot tell which setting is fastest")
        .says("which could be chance")
        .never_says("the fastest");
}

#[test]
fn every_answer_and_plot_of_one_k_names_it() {
    let (mut rows, k) = (Rows::default(), ("exchange_every", "4"));
    rows.add(1024, &[k], &steady(500.0)).add(256, &[k], &steady(600.0)).add_plain_mpi(&[k], &steady(550.0));
    rows.add(256, &[k, ("reuse", "callback")], &steady(700.0)).add(256, &[k, ("ranks", "4")], &steady(400.0));
    let report = rows.report();
    let page = report.scratch.read("out/report.html");
    let subjects = Vec::from_iter(page.split("<h3>").skip(1).map(|rest| between(rest, "", "</h3>")));
    assert!(subjects.len() >= 3 && subjects.iter().all(|it| it.contains("K = 4")), "{subjects:?}");
    for stem in ["against-plain-mpi", "overdecomp", "reuse", "strong-scaling"] {
        assert!(report.plot_text(stem).contains("K = 4"), "{stem}");
    }
    report.says("records it: jacobi-overdecomp, grid 4096×4096, K = 4 iterations per exchange");
}
