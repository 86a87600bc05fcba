//! Safe runs give the bits of a plain model, however they are cut up and carried.

use test_support::{Need, cuda_seed, model, need};

use crate::{SMALL, digest, host, on, small_digest};

const POLICIES: [&str; 4] = ["", "--reuse double", "--reuse callback", "-a"];

/// Grid, block, whether it is periodic.
type Shape = ([u32; 2], [u32; 2], bool);

const CORNERS: [Shape; 10] = [
    ([7, 5], [7, 5], false),
    ([1, 1], [1, 1], true),
    ([9, 4], [9, 4], true),
    ([6, 3], [3, 3], true),
    ([6, 6], [3, 3], true),
    ([5, 9], [1, 4], false),
    ([9, 5], [2, 1], true),
    ([4, 3], [2, 3], false),
    // Several tiles in a block, with ragged ends, on a GPU and on the host.
    ([201, 75], [130, 41], true),
    ([2100, 43], [1029, 40], false),
];

fn shapes_match_the_model(device: &str, seed: u64, random_shapes: usize, max_ranks: u32) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut any_shape = || {
        let grid = [random.u32(1..150), random.u32(1..40)];
        (grid, grid.map(|side| random.u32(side.div_ceil(6)..=side)), random.bool())
    };
    let shapes: Vec<Shape> = (0..random_shapes).map(|_| any_shape()).chain(CORNERS).collect();
    for ([width, height], [w, h], periodic) in shapes {
        let (ranks, seed, warmup, iterations) =
            (random.u32(1..=max_ranks), random.u64(..), random.u32(..3), random.u32(1..6));
        let policy = POLICIES[random.usize(..4)];
        let upwind = policy != "--reuse double" && random.u32(..4) == 0;
        let flows = ranks == 1 && !policy.is_empty() && !upwind;
        let engines = if flows {
            ["--engine dataflow", "--engine dataflow", "", "-f"]
        } else {
            ["", "-y", "--engine per-chare", "+ppn 2"]
        };
        let flags = format!(
            "-W {width} -H {height} -w {w} -h {h} -u {warmup} -i {iterations} --seed {seed} {policy} {} --map {} --stencil {} {}",
            engines[random.usize(..4)],
            ["compact", "scatter"][random.usize(..2)],
            ["jacobi", "upwind"][usize::from(upwind)],
            if periodic { "--periodic" } else { "" },
        );
        let field = model::run(
            [width, height, 1],
            periodic,
            seed,
            warmup + iterations,
            if upwind { model::upwind } else { model::jacobi },
        );
        assert_eq!(
            on(device, &flags).ranks(ranks).passes().text("digest"),
            model::digest(&field),
            "{ranks} ranks: {flags}"
        );
    }
}

#[test]
fn any_shape_matches_the_model_on_one_rank() {
    (0..4).for_each(|seed| shapes_match_the_model("host", seed, 40, 1));
}

#[test]
fn any_shape_matches_the_model_on_several_ranks() {
    need!(Need::Mpi);
    (4..6).for_each(|seed| shapes_match_the_model("host", seed, 20, 4));
}

#[test]
fn any_shape_matches_the_model_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    shapes_match_the_model("cuda", cuda_seed(), 3, [1, 3, 2][cuda_seed() as usize % 3]);
}

/// Few cases, in which every pair of values of two options occurs.
fn all_pairs(options: &[&[&'static str]]) -> Vec<Vec<&'static str>> {
    let every = options.iter().fold(vec![Vec::new()], |cases: Vec<Vec<_>>, values| {
        cases.iter().flat_map(|case| values.iter().map(|&value| [&case[..], &[value]].concat())).collect()
    });
    let pairs = |case: &Vec<&'static str>| -> Vec<_> {
        (0..case.len())
            .flat_map(|a| (0..a).map(move |b| (a, b)))
            .map(|(a, b)| (a, case[a], b, case[b]))
            .collect()
    };
    let (mut missing, mut chosen): (std::collections::BTreeSet<_>, _) =
        (every.iter().flat_map(pairs).collect(), Vec::new());
    while !missing.is_empty() {
        let best = every
            .iter()
            .max_by_key(|case| pairs(case).iter().filter(|pair| missing.contains(pair)).count())
            .unwrap();
        pairs(best).iter().for_each(|pair| _ = missing.remove(pair));
        chosen.push(best.clone());
    }
    chosen
}

fn every_pair_of_options_agrees(device: &str, wanted: impl Fn(u64) -> bool) {
    let engines = ["--engine batched", "--engine per-chare", "-s", "-f"];
    let registrations = ["-P", "-r", "--registration per-message"];
    let cases = all_pairs(&[
        &["1", "2", "3", "4"],
        &POLICIES,
        &engines,
        &registrations,
        &["", "--pes 2"],
        &["", "--transport mpi"],
    ]);
    for (_, case) in (0..).zip(cases).filter(|(index, _)| wanted(*index)) {
        let row =
            on(device, &format!("{SMALL} {}", case[1..].join(" "))).ranks(case[0].parse().unwrap()).passes();
        assert_eq!(
            (row.text("digest"), row.text("registrations_live")),
            (small_digest().as_str(), "0"),
            "{case:?}"
        );
    }
}

#[test]
fn every_pair_of_options_gives_one_digest() {
    need!(Need::Mpi);
    every_pair_of_options_agrees("host", |_| true);
}

#[test]
fn every_pair_of_options_gives_one_digest_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    // The simulator's three seeds take a third each.
    every_pair_of_options_agrees("cuda", |index| {
        std::env::var_os("CUDA_SIM_SEED").is_none() || index % 3 == cuda_seed() % 3
    });
}

fn four_pes_are_always_right(device: &str, runs: u32, reps: u32) {
    for engine in ["batched", "per-chare"] {
        for _ in 0..runs {
            let flags = format!("-W 30 -H 18 -w 5 -h 6 -i 60 -u 3 -a +p4 --engine {engine} --reps {reps}");
            assert_eq!(on(device, &flags).passes().text("digest"), digest(30, 18, 63));
        }
    }
}

#[test]
fn the_case_that_charm_gets_wrong_is_right_fifty_times() {
    four_pes_are_always_right("host", 50, 1);
}

#[test]
fn the_case_that_charm_gets_wrong_is_right_on_cuda() {
    need!(Need::Cuda);
    four_pes_are_always_right("cuda", 1, 2);
}

fn dataflow_agrees_over_several_launches(device: &str, grid: u32, block: u32, steps: u32) {
    let flags = format!("-W {grid} -H {grid} -w {block} -h {block} -u 1 -i {steps}");
    let expected = on(device, &format!("{flags} -a")).passes();
    for policy in ["-a", "--reuse callback"] {
        let row = on(device, &format!("{flags} {policy} --engine dataflow")).passes();
        assert!(row.number("launches") > 2.0);
        for column in ["digest", "messages_checked", "bytes_local"] {
            assert_eq!(row.text(column), expected.text(column));
        }
    }
}

#[test]
fn dataflow_agrees_on_a_grid_larger_than_the_cache() {
    dataflow_agrees_over_several_launches("host", 1500, 100, 70);
}

#[test]
fn dataflow_agrees_on_cuda() {
    need!(Need::Cuda);
    dataflow_agrees_over_several_launches("cuda", 200, 50, 66);
}

#[test]
fn bytes_are_counted_on_the_path_that_ran() {
    need!(Need::Mpi);
    let bytes = |flags: &str| {
        let row = host(&format!("-W 16 -H 16 -w 8 -h 8 -i 10 -u 0 --verify field {flags}")).ranks(2).passes();
        assert_eq!(row.number("offrank_fraction"), if flags.contains("scatter") { 1.0 } else { 0.5 });
        ["local", "ipc", "mpi", "verbs", "staged"]
            .map(|path| row.number(&format!("bytes_{path}")) / (10.0 * 64.0))
    };
    assert_eq!(bytes("-a"), [4.0, 4.0, 0.0, 0.0, 0.0]);
    assert_eq!(bytes("-a --map scatter"), [0.0, 8.0, 0.0, 0.0, 0.0]);
    assert_eq!(bytes("-a --transport mpi"), [4.0, 0.0, 4.0, 0.0, 0.0]);
    assert_eq!(bytes(""), [4.0, 0.0, 4.0, 0.0, 8.0]);
}

#[test]
fn no_exchange_and_empty_messages_move_no_bytes_and_check_nothing() {
    need!(Need::Mpi);
    for (flag, acknowledges) in [("-n", false), ("-e", true), ("-e -a", true)] {
        let row = host(&format!("{SMALL} {flag}")).ranks(2).measured(0).rows().remove(0);
        assert_eq!(
            ["verified", "bytes_local", "bytes_ipc", "bytes_mpi", "bad_cells"].map(|column| row.text(column)),
            ["off", "0", "0", "0", ""]
        );
        assert_eq!(row.number("acks_piggybacked") + row.number("acks_standalone") > 0.0, acknowledges);
        assert_ne!(row.text("digest"), small_digest());
    }
}

#[test]
fn registrations_are_counted_and_end() {
    need!(Need::Mpi);
    let counts = |ranks, flags: &str| {
        let row = host(&format!("-W 16 -H 8 -w 4 -h 4 -u 0 -a --map scatter {flags}")).ranks(ranks).passes();
        ["total", "peak", "live"].map(|count| row.number(&format!("registrations_{count}")))
    };
    assert_eq!(counts(1, "-P"), [0.0; 3]);
    assert_eq!(counts(2, "-P"), [2.0, 1.0, 0.0]);
    assert_eq!(counts(2, "-r"), [16.0, 8.0, 0.0]);
    let [total, peak, live] = counts(2, "--registration per-message --registration-limit 256 -i 20000");
    assert!(total == 20.0 * 20_000.0 && peak <= 20.0 && live == 0.0, "{total} {peak} {live}");
    let too_few = host("-W 16 -H 8 -w 4 -h 4 -a --registration per-message --registration-limit 2").ranks(2);
    too_few.exits(1).says(&["3 live registrations are needed", "the limit is 2", "--registration pool"]);
}

/// `scripts/mutate` plants skipped checks, which these must catch.
fn checks_are_counted(device: &str, engines: &[&str]) {
    for engine in engines {
        // Two blocks side by side, each with several tiles along its one message.
        let row = on(device, &format!("-W 2100 -H 41 -w 1050 -h 41 -u 1 -i 2 -a --engine {engine}")).passes();
        let seals = if device == "host" { 3.0 } else { 6.0 };
        assert_eq!(
            ["messages_checked", "cells_compared", "bytes_local"].map(|column| row.number(column)),
            [6.0, 2100.0 * 41.0, 6.0 * 8.0 * (41.0 + seals)]
        );
    }
}

#[test]
fn checks_are_counted_where_they_run() {
    checks_are_counted("host", &["batched", "per-chare", "dataflow"]);
}

#[test]
fn checks_are_counted_where_they_run_on_cuda() {
    need!(Need::Cuda);
    checks_are_counted("cuda", &["batched", "dataflow"]);
}

#[test]
fn a_rank_whose_chares_lie_in_two_places_compares_them_all() {
    need!(Need::Mpi);
    for periodic in ["", "--periodic"] {
        let row = host(&format!("-W 250 -H 256 -w 16 -h 16 -u 0 -i 2 -a {periodic}")).ranks(5).passes();
        assert_eq!(row.number("cells_compared"), 250.0 * 256.0);
    }
}
