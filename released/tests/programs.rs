//! The examples and benchmarks of commit 6a09937 still build, run and give the right values.
//!
//! The folder `6a09937` holds copies, since a checkout may have no history. Never edit them: if one
//! stops compiling, mend the crate that broke it.

use test_support::{Launch, Need, built, model, need};

fn released(name: &str, flags: &str) -> Option<Launch> {
    Some(Launch::new(built(&format!("examples/released-{name}"))?, flags))
}

fn stencils_match_the_model(device: &str, ranks: u32) {
    let heat = |[c, left, right, up, down, ..]: [f64; 7]| {
        c + 0.3 * (left + right - 2.0 * c) + 0.1 * (up + down - 2.0 * c)
    };
    let flat = model::run([33, 17, 1], false, 1, 12, model::jacobi);
    for (name, flags, field) in [
        ("jacobi-overdecomp", "-W 33 -H 17 -w 6 -h 3 -i 9 -u 3 -z -a -r -s", flat.clone()),
        ("jacobi2d", "-W 33 -H 17 -w 6 -h 3 -i 9 -u 3 -z", flat),
        ("jacobi3d", "-x 9 -y 8 -z 7 -c 8 -i 3 -w 1 -d", model::run([9, 8, 7], false, 1, 4, model::jacobi3d)),
        (
            "heat",
            "--side 50 --block 20 --iters 2 --reuse callback",
            model::run([50, 50, 1], false, 1, 12, heat),
        ),
    ] {
        let Some(program) = released(name, &format!("{flags} --device {device}")) else { return };
        let row = program.ranks(ranks).passes();
        assert_eq!(
            (row.text("digest"), row.number("ranks")),
            (&model::digest(&field)[..], ranks.into()),
            "{name}"
        );
    }
}

#[test]
fn the_stencils_run() {
    stencils_match_the_model("host", 1);
}

#[test]
fn the_stencils_run_on_two_ranks() {
    need!(Need::Mpi);
    stencils_match_the_model("host", 2);
}

#[test]
fn the_stencils_run_on_cuda() {
    need!(Need::Cuda);
    stencils_match_the_model("cuda", 1);
}

#[test]
fn the_race_is_still_caught() {
    let Some(race) = released("jacobi-overdecomp", "-W 256 -H 256 -w 32 -h 32 -i 20 --lag 5ms -z") else {
        return;
    };
    race.arg("--device=host").exits(3).says(&["verified=fail"]);
}

#[test]
fn pingpong_runs_in_every_mode() {
    need!(Need::Mpi);
    let flags = "--device host --nic none -i 6 --window 4 --min-size 8 --max-size 8";
    let Some(pingpong) = released("pingpong", flags) else { return };
    let rows = pingpong.ranks(2).measured(0).rows();
    let checks: Vec<_> =
        rows.iter().map(|row| [row.text("verified"), row.text("messages_checked")]).collect();
    assert_eq!(checks, [["pass", "32"]; 11]);
}

#[test]
fn the_ring_runs_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let Some(ring) = released("ring", "") else { return };
    ring.ranks(2).exits(0).says(&["rank 0 received 10 rounds intact", "rank 1 received 10 rounds intact"]);
}
