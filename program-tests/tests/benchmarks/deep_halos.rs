//! `--exchange-every`: fewer exchanges, the same bits, and checks that still fail.

use fastrand::Rng;
use test_support::{Need, cuda_seed, model, need};

use crate::examples::example;
use crate::{digest, host, on};

/// 36 uneven chares, the thinnest of 8 cells. Both the warm-up and the run end in a short round for most K.
const RAGGED: &str = "-W 68 -H 53 -w 12 -h 9 -u 3 -i 14";

const ONE_RANK: [&str; 8] = [
    "",
    "-a",
    "--reuse double",
    "--reuse callback -y",
    "-a --pes 2 --map scatter",
    "--pes 3 --coalesce off --balancer rotate --balance-every 3",
    "-a --verify field --engine per-chare",
    "-a --imbalance 3 --threads 3",
];
const SEVERAL_RANKS: [&str; 8] = [
    "",
    "-a",
    "-a --map scatter --imbalance 2 --balancer greedy --balance-every 5",
    "--engine plain-mpi",
    "--reuse callback --transport mpi --map scatter",
    "--reuse double --registration per-message",
    "--engine plain-mpi --map scatter",
    "-a --pes 2 --coalesce off",
];

/// The flags of a seeded grid whose blocks are at least `depth` thick, and its size.
fn any_grid(random: &mut Rng, depth: u32) -> (String, [u32; 3]) {
    let [(width, w), (height, h)] = [70, 20].map(|most| {
        let block = random.u32(depth..=depth + most);
        (block * random.u32(1..4) + if random.bool() { random.u32(depth..=block) } else { 0 }, block)
    });
    (format!("-W {width} -H {height} -w {w} -h {h}"), [width, height, 1])
}

/// K goes round from 2 to 8, and the ranks and the modes go round too.
fn five_points_match_the_model(device: &str, seed: u64, cases: u32, ranks: &[u32]) {
    let mut random = Rng::with_seed(seed);
    for case in (seed as u32 * cases..).take(cases as usize) {
        let (every, ranks) = (2 + case % 7, ranks[case as usize % ranks.len()]);
        let mode = if ranks == 1 { ONE_RANK } else { SEVERAL_RANKS }[case as usize % 8];
        let ((grid, size), periodic) = (any_grid(&mut random, every), random.bool());
        let (warmup, iterations, seed) = (random.u32(..2 * every), random.u32(1..3 * every), random.u64(..));
        let flags = format!(
            "{grid} -u {warmup} -i {iterations} --seed {seed} --exchange-every {every} {mode} {}",
            if periodic { "--periodic" } else { "" }
        );
        assert_eq!(
            on(device, &flags).ranks(ranks).passes().text("digest"),
            model::digest(&model::run(size, periodic, seed, warmup + iterations, model::jacobi)),
            "{ranks} ranks: {flags}"
        );
    }
}

#[test]
fn any_depth_matches_the_model_on_one_rank() {
    five_points_match_the_model("host", 0, 112, &[1]);
}

#[test]
fn any_depth_matches_the_model_on_two_to_four_ranks() {
    need!(Need::Mpi);
    five_points_match_the_model("host", 1, 24, &[2, 3, 4]);
}

#[test]
fn any_depth_matches_the_model_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    five_points_match_the_model("cuda", cuda_seed(), 4, &[1, 2, 1, 3, 1, 4]);
}

#[test]
fn blocks_of_many_tiles_and_the_thinnest_blocks_match_the_model() {
    // Tiles side by side; tiles of fewer rows than K; one thin block with no neighbour; blocks as thin as K.
    for ([width, height], block, every, periodic) in [
        ([4300, 41], "-w 2150 -h 25", 16, true),
        ([4101, 30], "-w 4101 -h 30", 8, false),
        ([3, 2], "-w 3 -h 2", 5, false),
        ([32, 48], "-w 16 -h 16", 16, false),
        ([3, 3], "-w 3 -h 3", 3, true),
    ] {
        let wraps = if periodic { "--periodic" } else { "" };
        let flags = format!(
            "-W {width} -H {height} {block} -u 1 -i 19 -a --threads 8 --exchange-every {every} {wraps}"
        );
        let field = model::run([width, height, 1], periodic, 1, 20, model::jacobi);
        assert_eq!(host(&flags).passes().text("digest"), model::digest(&field), "{flags}");
    }
}

fn other_rules_match_one_exchange_for_each_iteration(device: &str, seed: u64, cases: usize) {
    let rules = [
        ("--corners", 1),
        ("--radius 2 --precision f32", 2),
        ("--fields 3", 1),
        ("--radius 3 --corners --fields 2", 3),
        ("--precision f32", 1),
        ("--exchange-only", 1),
    ];
    let mut random = Rng::with_seed(seed);
    for (rule, radius) in rules.iter().cycle().skip(seed as usize).take(cases) {
        let every = random.u32(2..=8);
        let (grid, _) = any_grid(&mut random, every * radius);
        let (warmup, iterations) = (random.u32(..every), random.u32(every..3 * every));
        let flags =
            format!("{grid} -u {warmup} -i {iterations} {rule} -a {}", ["", "--periodic"][random.usize(..2)]);
        assert_eq!(
            on(device, &format!("{flags} --exchange-every {every} --pes 2")).passes().text("digest"),
            host(&flags).passes().text("digest"),
            "K = {every}: {flags}"
        );
    }
}

#[test]
fn other_rules_give_the_same_digest_at_any_depth() {
    other_rules_match_one_exchange_for_each_iteration("host", 0, 30);
}

#[test]
fn other_rules_give_the_same_digest_at_any_depth_on_cuda() {
    need!(Need::Cuda);
    other_rules_match_one_exchange_for_each_iteration("cuda", cuda_seed(), 2);
}

#[test]
fn users_rules_give_the_same_digest_at_any_depth() {
    // Two coupled fields, of which one is read only at the centre; and a rule with no halo.
    for (name, flags) in
        [("wave", "--side 26 --block 13 --iters 4"), ("odd-rules", "0,0,0,0 --block 10,7 --periodic")]
    {
        let run = |every| example(name, &format!("{flags} --device host --exchange-every {every}")).passes();
        assert_eq!(run(3).text("digest"), run(1).text("digest"), "{name} {flags}");
    }
}

fn wrong_ghosts_are_caught(device: &str, ranks: u32) {
    let racing = "-W 128 -H 128 -w 16 -h 16 -u 0 -i 40 --lag 20ms --exchange-every 4";
    let ran = on(device, &format!("{racing} -z")).ranks(ranks).measured(3);
    ran.says(&["expected round", "overwritten before the get read it", "-a fixes this"]);
    assert!(ran.rows()[0].number("bad_messages") > 0.0 && ran.rows()[0].number("bad_cells") > 0.0, "{ran}");
    assert_eq!(
        on(device, &format!("{racing} -a")).ranks(ranks).passes().text("digest"),
        digest(128, 128, 40)
    );

    // The rounds begin at iterations 0, 3, 7, 11 and 15.
    let flags = format!("{RAGGED} -a --exchange-every 4 --fault corrupt:{}@10", ranks - 1);
    let ran = on(device, &flags).ranks(ranks).measured(3);
    let row = ran.says(&["expected round 2, found 2", "torn or corrupt"]).rows().remove(0);
    assert!(row.number("bad_messages") == 1.0 && row.number("bad_cells") > 0.0, "{ran}");
}

#[test]
fn a_race_and_a_corrupt_ghost_are_caught_on_one_rank() {
    wrong_ghosts_are_caught("host", 1);
}

#[test]
fn a_race_and_a_corrupt_ghost_are_caught_on_two_ranks() {
    need!(Need::Mpi);
    wrong_ghosts_are_caught("host", 2);
}

#[test]
fn a_race_and_a_corrupt_ghost_are_caught_on_cuda() {
    need!(Need::Cuda);
    wrong_ghosts_are_caught("cuda", 1);
}

#[test]
fn a_fault_in_any_iteration_lands_in_its_round() {
    for (iteration, round) in [(0, 0), (2, 0), (3, 1), (6, 1), (7, 2), (15, 4), (16, 4)] {
        let flags = format!("{RAGGED} -a --exchange-every 4 --fault corrupt:0@{iteration}");
        host(&flags).exits(3).says(&[&format!("expected round {round},")]);
    }
    host(&format!("{RAGGED} --exchange-every 4 --fault corrupt:0@17")).exits(2).says(&["the last is 16"]);
}

#[test]
fn there_is_one_exchange_for_each_round() {
    need!(Need::Mpi);
    // Two blocks side by side have no diagonal neighbours, so every exchange is one transfer each way.
    for mode in ["-a", "", "--engine plain-mpi"] {
        for (every, rounds) in [(1, 3 + 14), (4, 1 + 4), (7, 1 + 2)] {
            let flags = format!("-W 32 -H 16 -w 16 -h 16 -u 3 -i 14 {mode} --exchange-every {every}");
            let row = host(&flags).ranks(2).passes();
            let cells =
                ["exchange_every", "iters", "transfers", "messages_checked"].map(|name| row.number(name));
            assert_eq!(cells, [every, 14, 2 * rounds, 2 * rounds].map(f64::from), "{flags}");
        }
    }
}

#[test]
fn the_simulator_runs_deep_halos_and_finds_their_race() {
    let simulated =
        |policy| host(&format!("--simulate 3 --schedules 30 -u 2 -i 10 --exchange-every 3 {policy}"));
    simulated("-a").exits(0).says(&["30 passed", "0 wrong in truth"]);
    simulated("-z").exits(3).says(&["0 missed, 0 false alarms"]);
}

#[test]
fn the_depth_is_printed_unless_it_is_one() {
    host(&format!("{RAGGED} --exchange-every 4")).exits(0).says(&["Exchange: every 4 iterations"]);
    assert!(!host(RAGGED).exits(0).stdout.contains("Exchange: every"));
}

#[test]
fn charms_result_line_ends_with_what_departs_from_its_experiment() {
    for (flags, ending) in [
        ("", ""),
        ("--exchange-every 4", " exchange_every=4"),
        (
            "--radius 2 --corners --fields 3 --precision f32 --exchange-only",
            " radius=2 corners=1 fields=3 precision=f32 exchange_only=1",
        ),
    ] {
        host(&format!("{RAGGED} --charm {flags}")).exits(0).says(&[&format!(" verified=pass{ending}\n")]);
    }
}

#[test]
fn a_thin_block_is_refused_with_the_largest_depth_that_fits() {
    for (flags, largest) in [
        (RAGGED.to_owned(), 8),
        (format!("{RAGGED} --radius 3"), 2),
        ("-W 35 -H 32 -w 16 -h 16".into(), 3),
        ("-W 32 -H 5 -w 16 -h 5 --periodic".into(), 5),
        ("-W 33 -H 32 -w 16 -h 16".into(), 1),
    ] {
        host(&format!("{flags} --exchange-every 9"))
            .exits(2)
            .says(&[&format!("the largest K that fits is {largest}")]);
        host(&format!("{flags} --exchange-every {}", largest + 1)).exits(2);
        host(&format!("{flags} --exchange-every {largest}")).passes();
    }
    host("-W 64 -H 64 --block 4 --radius 8 --exchange-every 4")
        .exits(2)
        .says(&["with --exchange-every 4,", "no smaller K fits"]);
}

#[test]
fn what_cannot_use_a_deep_halo_is_refused() {
    for (flags, remedy) in [
        ("--exchange-every 0", "1..=64"),
        ("--exchange-every 65", "1..=64"),
        ("--exchange-every 2 --fault corrupt:0@1 --verify field", "use --verify full"),
        ("--exchange-every 2 --stencil upwind", "reads both ways"),
        ("--exchange-every 2 --engine dataflow -a", "--engine batched"),
    ] {
        host(&format!("{RAGGED} {flags}")).exits(2).says(&[remedy]);
    }
}
