//! Where an iteration's time goes.

use super::report::number;
use super::rows::{Rows, steady};

fn add_profiled(rows: &mut Rows, block: u32, parts_us: [u32; 3]) {
    let [update, copy, idle] = parts_us.map(|part_us| part_us.to_string());
    let parts = [("profile", "1"), ("busy_update_us", &update), ("busy_copy_us", &copy), ("idle_us", &idle)];
    rows.add(block, &parts, &[parts_us.iter().sum::<u32>().into()]);
}

#[test]
fn the_parts_of_a_bar_add_up_to_the_median_time() {
    let mut rows = Rows::default();
    // The medians of these parts would add up to 1,000.
    for parts_us in [[800, 100, 100], [1500, 0, 500], [800, 2100, 100]] {
        add_profiled(&mut rows, 1024, parts_us);
    }
    for parts_us in [[900, 300, 0], [1100, 500, 400]] {
        add_profiled(&mut rows, 256, parts_us);
    }
    let report = rows.report();
    report.says("With block 1024×1024: of 2,000 µs, 75% is updates, 0% copies and 25% idle.");
    let (bars, cases) = (report.points("profile"), report.summary());
    assert_eq!(bars.len(), 2);
    for (bar, case) in bars.iter().zip(&cases) {
        let parts_us = ["busy_update_us", "busy_copy_us", "idle_us"].map(|part| number(bar, part));
        assert_eq!(parts_us.iter().sum::<f64>(), number(case, "time_us_median"));
        assert_eq!(bar["idle_us"], case["idle_us"]);
    }
}

#[test]
fn a_profiled_case_is_timed_only_where_it_has_no_twin_without() {
    let mut rows = Rows::default();
    add_profiled(&mut rows, 1024, [1000, 100, 100]);
    add_profiled(&mut rows, 256, [1000, 200, 100]);
    let times = |rows: &Rows| {
        Vec::from_iter(rows.report().points("overdecomp").iter().map(|it| number(it, "iter_us_median")))
    };
    assert_eq!(times(&rows), [1200.0, 1300.0]);
    rows.add(1024, &[], &steady(1100.0)).add(256, &[], &steady(1250.0));
    assert_eq!(times(&rows), [1100.0, 1250.0]);
}
