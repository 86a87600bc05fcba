//! `--exchange-every` in 3D, against a plain model.

use test_support::{Launch, Need, cuda_seed, model, need};

use crate::jacobi3d;

fn in_blocks(size: [u32; 3], block: [u32; 3], flags: &str) -> Launch {
    let ([x, y, z], [w, h, d]) = (size, block);
    jacobi3d(&format!("-x {x} -y {y} -z {z} --block {w},{h},{d} {flags}"))
}

/// K goes round from 2 to 8, and the ranks and the modes go round too.
fn seven_points_match_the_model(device: &str, seed: u64, cases: u32, ranks: &[u32]) {
    let mut random = fastrand::Rng::with_seed(seed);
    for case in (seed as u32 * cases..).take(cases as usize) {
        let (every, ranks) = (2 + case % 7, ranks[case as usize % ranks.len()]);
        let block = [20, 4, 4].map(|most| random.u32(every..=every + most));
        let size = block
            .map(|side| side * random.u32(1..3) + if random.bool() { random.u32(every..=side) } else { 0 });
        let (warmup, iterations, periodic) = (random.u32(..every), random.u32(1..2 * every), random.bool());
        let modes = [
            "-a",
            "",
            "--reuse callback --pes 2 --map scatter",
            if ranks > 1 { "--engine plain-mpi" } else { "-d" },
        ];
        let flags = format!(
            "-w {warmup} -i {iterations} --exchange-every {every} --device {device} {} {}",
            modes[case as usize % 4],
            if periodic { "--periodic" } else { "" }
        );
        assert_eq!(
            in_blocks(size, block, &flags).ranks(ranks).passes().text("digest"),
            model::digest(&model::run(size, periodic, 1, warmup + iterations, model::jacobi3d)),
            "{ranks} ranks, {size:?} in {block:?}: {flags}"
        );
    }
}

#[test]
fn any_depth_matches_the_model_on_one_rank() {
    seven_points_match_the_model("host", 0, 56, &[1]);
}

#[test]
fn any_depth_matches_the_model_on_two_to_four_ranks() {
    need!(Need::Mpi);
    seven_points_match_the_model("host", 1, 12, &[2, 3, 4]);
}

#[test]
fn any_depth_matches_the_model_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    seven_points_match_the_model("cuda", cuda_seed(), 3, &[1, 2, 1, 3, 1, 4]);
}

#[test]
fn blocks_of_many_tiles_and_other_rules_give_the_digest_of_one_exchange_for_each_iteration() {
    for (size, block, flags) in [
        // Cut along every axis, with tiles that are nearer to the grid's edge than K.
        ([531, 70, 9], [531, 70, 9], "--threads 16"),
        ([1040, 70, 8], [520, 70, 4], "--periodic"),
        ([30, 20, 21], [13, 8, 7], "--fields 2"),
        ([30, 20, 21], [13, 8, 7], "--corners --precision f32 --periodic"),
        ([30, 20, 21], [20, 12, 13], "--radius 2"),
    ] {
        let run = |every| {
            in_blocks(size, block, &format!("--device host -a -w 1 -i 7 {flags} --exchange-every {every}"))
                .passes()
        };
        assert_eq!(run(4).text("digest"), run(1).text("digest"), "{size:?} in {block:?}: {flags}");
    }
}

#[test]
fn a_corrupt_ghost_is_caught_and_a_thin_block_is_refused() {
    let deep = |flags| in_blocks([20, 20, 13], [10, 10, 8], &format!("--device host -a -w 1 -i 7 {flags}"));
    let row = deep("--exchange-every 4 --fault corrupt:0@5").measured(3).rows().remove(0);
    assert!(row.number("bad_messages") == 1.0 && row.number("bad_cells") > 0.0, "{row:?}");
    deep("--exchange-every 6").exits(2).says(&["the largest K that fits is 5"]);
}
