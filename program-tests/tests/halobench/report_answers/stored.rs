//! The results that the repository keeps.

use std::fs;

use super::report::Report;

#[test]
fn the_stored_gpu_results_answer_every_question_that_they_can() {
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../results/cuda")).unwrap();
    let files = folder.map(|entry| entry.unwrap().path()).filter(|path| path.extension().unwrap() == "csv");
    let report = Report::of(&files.map(|path| fs::read_to_string(path).unwrap()).collect::<String>());
    report.says("The smallest block shown").says("fastest safe policy").says("against double");
    report.says("of added latency").says("from 1 rank to 4").says("The highest bandwidth");
    for stem in ["overdecomp", "reuse", "latency-hidden", "strong-scaling", "pingpong-latency"] {
        assert!(report.has_plot(stem), "{stem}");
    }
    assert!(report.svg("pingpong-bandwidth").contains("(MB/s, log scale)"));
}
