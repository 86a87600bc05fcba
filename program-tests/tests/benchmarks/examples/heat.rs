//! The example stencil, which changes nothing in `bench-core`.

use test_support::{Need, model, need};

use super::example;

fn heat_matches_the_model(device: &str) {
    let rule = |[c, left, right, up, down, ..]: [f64; 7]| {
        c + 0.3 * (left + right - 2.0 * c) + 0.1 * (up + down - 2.0 * c)
    };
    let expected = model::digest(&model::run([50, 50, 1], false, 1, 30, rule));
    for engine in ["batched", "dataflow"] {
        let row = example(
            "heat",
            &format!(
                "--side 50 --block 20 --iters 20 --reuse callback-double --engine {engine} --device {device}"
            ),
        )
        .passes();
        assert_eq!(
            ["digest", "stencil", "chares"].map(|column| row.text(column)),
            [&expected, "heat 0.3 0.1", "9"]
        );
    }
}

#[test]
fn a_users_stencil_runs() {
    heat_matches_the_model("host");
}

#[test]
fn a_users_stencil_runs_on_cuda() {
    need!(Need::Cuda);
    heat_matches_the_model("cuda");
}
