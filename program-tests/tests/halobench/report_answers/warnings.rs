//! Measurement warnings stand beside all that rests on their case.

use super::report::Report;
use super::rows::{Rows, steady};

#[test]
fn a_benchmarks_warnings_reach_answer_table_plot_and_summary() {
    let warned = [("warnings", "oversubscribed+brand-new")];
    let report = Rows::default().add(1024, &[], &steady(1100.0)).add(256, &warned, &steady(1500.0)).report();
    report.says("    Warnings: brand-new, oversubscribed.").says("more busy threads than cores");
    assert_eq!(report.table()[1]["warnings"], "brand-new, oversubscribed");
    assert_eq!(report.summary()[1]["warnings"], "brand-new+oversubscribed");
    assert!(report.svg("overdecomp").contains("oversubscribed"));
}

#[test]
fn rows_without_a_warnings_column_imply_their_own() {
    let cases = [
        ("cuda-sim,1,16,100,1000,1000,1100", "simulated-device"),
        ("GPU,32,16,100,1000,1000,1100", "idle-pes"),
        ("GPU,1,16,4,1000,1000,1100", "too-short"),
        ("GPU,1,16,100,1000,900,2800", "long-tail"),
        ("GPU,1,16,100,1000,1000,1100", ""),
    ];
    for (cells, warning) in cases {
        let header = "benchmark,verified,device_name,pes,chares,iters,avg_iter_us,p50_iter_us,p99_iter_us";
        assert_eq!(
            Report::of(&format!("{header}\njacobi2d,pass,{cells}\n")).summary()[0]["warnings"],
            warning
        );
    }
}
