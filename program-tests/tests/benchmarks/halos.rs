//! Halos of any depth, with corners, several fields and either precision, in 2D and 3D.

use test_support::halo_model::Model;
use test_support::{Launch, Need, cuda_seed, model, need};

use crate::{host, jacobi3d, overdecomp};

/// The program for this grid, which is 2D if it is one cell deep.
pub fn on_grid([x, y, z]: [u32; 3], dimensions: usize, flags: &str) -> Launch {
    match dimensions {
        2 => overdecomp(&format!("-W {x} -H {y} -u 1 {flags}")),
        _ => jacobi3d(&format!("-x {x} -y {y} -z {z} -w 1 {flags}")),
    }
}

const MODES: [&str; 10] = [
    "",
    "-a",
    "-a --map scatter",
    "--reuse double --map scatter --coalesce off",
    "--reuse callback --pes 2 --map scatter",
    "-a --engine per-chare",
    "--engine per-chare --registration per-message --pes 2",
    "-a --verify field",
    "--engine plain-mpi",
    "--engine plain-mpi --map scatter",
];

/// Each axis has one to three blocks, which are often exactly as thick as the halo, or end in a thinner one.
fn random_halos_match_the_model(device: &str, seed: u64, cases: usize, max_ranks: u32) {
    let mut dice = fastrand::Rng::with_seed(seed);
    for _ in 0..cases {
        let (dimensions, corners) = (dice.usize(2..=3), dice.bool());
        let radius = if dice.u32(..3) == 0 { dice.u32(1..=8) } else { dice.u32(1..=3) };
        let (mut size, mut block) = ([1; 3], [1; 3]);
        for axis in 0..dimensions {
            let most_extra = if dimensions == 2 || axis == 0 { 40 } else { 6 };
            block[axis] = radius + if dice.u32(..3) == 0 { 0 } else { dice.u32(..most_extra) };
            let last = [radius, block[axis], dice.u32(radius..=block[axis])][dice.usize(..3)];
            size[axis] = (dice.u32(..3) * block[axis] + last).max(block[axis]);
        }
        let fields = [1, 1, 2, 3, 5][dice.usize(..5)];
        let model = Model { size, periodic: dice.bool(), fields, is_f32: dice.bool() };
        let (ranks, exchange_only) = (dice.u32(1..=max_ranks), dice.u32(..5) == 0);
        // plain-mpi is for jobs of several ranks.
        let mode = MODES[dice.usize(..MODES.len() - if ranks == 1 { 2 } else { 0 })];
        let switch = |is_on: bool, flag: &'static str| if is_on { flag } else { "" };
        let flags = format!(
            "--device {device} -i 2 --block {} --radius {radius} {} {} {} {mode}",
            block[..dimensions].iter().map(u32::to_string).collect::<Vec<_>>().join(","),
            switch(corners, "--corners"),
            switch(exchange_only, "--exchange-only"),
            model.flags(),
        );
        let launch = on_grid(size, dimensions, &flags);
        let row = launch.ranks(ranks).passes();
        let expected = model.run_star(dimensions, radius.into(), corners, if exchange_only { 0 } else { 3 });
        assert_eq!(row.text("digest"), model.digest(&expected), "{ranks} ranks, {size:?}: {flags}");
    }
}

#[test]
fn any_halo_matches_the_model_on_one_rank() {
    random_halos_match_the_model("host", 1, 80, 1);
}

#[test]
fn any_halo_matches_the_model_on_several_ranks() {
    need!(Need::Mpi);
    random_halos_match_the_model("host", 2, 24, 4);
}

#[test]
fn any_halo_matches_the_model_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    random_halos_match_the_model("cuda", cuda_seed(), 5, 4);
}

/// These have messages of several pieces, and blocks that the threads share or that are swept in bands.
#[test]
fn large_blocks_match_the_model() {
    for (size, dimensions, block, radius, is_f32) in [
        ([701, 403, 1], 2, "701,400", 3, true),
        ([131, 70, 33], 3, "130,70,33", 1, false),
        ([90, 85, 19], 3, "90,85,11", 8, false),
    ] {
        let model = Model { size, periodic: true, fields: 1, is_f32 };
        let flags = format!(
            "--device host --threads 3 -i 1 -a --corners --radius {radius} --block {block} {}",
            model.flags()
        );
        let launch = on_grid(size, dimensions, &flags);
        assert_eq!(
            launch.passes().text("digest"),
            model.digest(&model.run_star(dimensions, radius, true, 2))
        );
    }
}

#[test]
fn the_one_way_rule_takes_fields_and_f32() {
    let model = Model { size: [33, 17, 1], periodic: false, fields: 2, is_f32: true };
    let expected = model.run(4, |field, at| {
        let upwind = model.round(at(field, [-1, 0, 0]) + at(field, [0, -1, 0])) * 0.25;
        model.round(upwind + at(field, [0; 3]) * 0.5)
    });
    let row =
        host(&format!("-W 33 -H 17 --block 6,3 -i 3 -u 1 -a --stencil upwind {}", model.flags())).passes();
    assert_eq!(row.text("digest"), model.digest(&expected));
}

/// The verdict describes only the first few bad messages, and the seed decides whose those are.
fn the_race_is_caught_on_an_edge_and_on_a_corner(device: &str) {
    let common = format!(
        "--device {device} -i 2 --block 4 --corners --fields 2 --map scatter --lag 100ms --coalesce off"
    );
    for extra in ["", "--exchange-only"] {
        let (mut unseen, mut seeds) = (vec![" edge of field ", " corner of field "], 1..=12);
        while !unseen.is_empty() {
            let seed = seeds.next().unwrap_or_else(|| panic!("no finding names {unseen:?}"));
            let launch = on_grid([8; 3], 3, &format!("{common} {extra} --seed {seed} --reuse unguarded"));
            let ran = launch.ranks(2).exits(3);
            unseen.retain(|part| !ran.stdout.contains(part));
        }
    }
    on_grid([8; 3], 3, &format!("{common} -a")).ranks(2).passes();
}

#[test]
fn the_race_is_caught_on_an_edge_and_on_a_corner_on_the_host() {
    need!(Need::Mpi);
    the_race_is_caught_on_an_edge_and_on_a_corner("host");
}

#[test]
fn the_race_is_caught_on_an_edge_and_on_a_corner_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    the_race_is_caught_on_an_edge_and_on_a_corner("cuda");
}

fn a_flipped_bit_is_found(device: &str) {
    let common = "-W 24 -H 12 --block 6 -i 4 -u 0 --radius 2 --corners --fields 2 --fault corrupt:0@2";
    for (ranks, mode) in [
        (1, "-a --precision f32"),
        (1, "--engine per-chare"),
        (2, "-a --map scatter"),
        (2, "--engine plain-mpi"),
    ] {
        let ran = crate::on(device, &format!("{common} {mode}")).ranks(ranks).exits(3);
        ran.says(&["FAIL (1 of ", "right face of field 0 from chare (1,0)", "expected iteration 2, found 2"]);
        assert!(!ran.stdout.contains("; 0 of "), "the field check missed it: {ran}");
    }
}

#[test]
fn a_flipped_bit_is_found_on_the_host() {
    need!(Need::Mpi);
    a_flipped_bit_is_found("host");
}

#[test]
fn a_flipped_bit_is_found_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    a_flipped_bit_is_found("cuda");
}

#[test]
fn with_no_update_the_last_ghosts_are_compared_too() {
    let flags = "-W 12 -H 12 --block 6 -i 4 -u 0 -a --radius 2 --corners --periodic --exchange-only";
    assert_eq!(host(flags).passes().number("cells_compared"), f64::from(4 * 10 * 10));
    host(&format!("{flags} --fault corrupt:0@3")).exits(3).says(&["1 of 400 cells differ"]);
}

#[test]
fn the_simulator_flags_exactly_the_wrong_reads() {
    for halo in [
        "--corners --fields 2",
        "--radius 2 --precision f32 --periodic --init classic",
        "--exchange-only --corners",
    ] {
        let simulate = |policy| {
            host(&format!("-W 9 -H 9 --block 3 -i 4 -u 0 --simulate 3 --schedules 25 {halo} {policy}"))
        };
        for policy in ["", "-a", "--reuse callback --engine per-chare"] {
            simulate(policy).exits(0).says(&["25 passed", "0 wrong in truth, 0 missed, 0 false alarms"]);
        }
        simulate("-z").exits(3).says(&[" 0 missed, 0 false alarms", "First failing seed"]);
        simulate("-a --fault corrupt:0@2").exits(3).says(&["25 wrong in truth, 0 missed, 0 false alarms"]);
    }
}

#[test]
fn the_dump_has_the_precision_and_an_axis_for_the_fields() {
    let folder = tempfile::tempdir().unwrap();
    for (fields, is_f32, shape, kind) in [(3, true, "(3, 5, 6, 9", "<f4"), (1, false, "(5, 6, 9", "<f8")] {
        let model = Model { size: [9, 6, 5], periodic: false, fields, is_f32 };
        let flags = format!("-i 2 --block 5,4,3 --radius 2 --dump field.npy {}", model.flags());
        let launch = on_grid(model.size, 3, &flags);
        launch.within(&folder).passes();
        let (header, values) = model::read_npy(&folder.path().join("field.npy"));
        assert!(header.contains(shape) && header.contains(kind), "{header}");
        assert_eq!(values, model.run_star(3, 2, false, 3));
    }
}

#[test]
fn the_row_describes_the_halo() {
    let columns = [
        "stencil",
        "radius",
        "corners",
        "fields",
        "precision",
        "exchange_only",
        "block_w",
        "block_h",
        "halo_bytes",
    ];
    let row = |flags| {
        let row = host(&format!("-W 20 -H 8 -i 2 --periodic {flags}")).passes();
        columns.map(|column| row.text(column).to_owned()).join(" ")
    };
    assert_eq!(row("--block 10,4"), format!("jacobi 1 0 1 f64 0 10 4 {}", 4 * 2 * (10 + 4) * 8));
    assert_eq!(
        row("--block 10,4 --radius 3 --corners --fields 5 --precision f32 --exchange-only"),
        format!("star 3 1 5 f32 1 10 4 {}", 4 * (16 * 10 - 10 * 4) * 5 * 4)
    );
}

#[test]
fn launches_do_not_grow_with_chares_fields_or_directions() {
    let launches =
        |flags| host(&format!("-W 64 -H 64 -i 10 -u 0 -a --threads 1 {flags}")).passes().number("launches");
    assert_eq!(launches("--block 32 --radius 2"), 10.0);
    assert_eq!(launches("--block 4 --radius 2 --corners --fields 11"), 10.0);
}

#[test]
fn a_halo_that_cannot_run_is_refused_with_what_would() {
    for (flags, phrase) in [
        ("-W 64 -H 64 --block 3,16 --radius 4", "--block 4,16"),
        ("-W 66 -H 64 --block 16 --radius 4", "--block 17,16"),
        ("-W 64 -H 3 --block 16,3 --radius 4 --periodic", "a grid height of at least 4"),
        ("--radius 33", "from 0 to 32"),
        ("--fields 1025", "1..=1024"),
        ("--precision f16", "f32, f64"),
        ("--block 4,4,4", "give 1 or 2"),
        ("--block 0", "at least 1"),
        ("--block 8 -w 4", "drop one of them"),
        ("--stencil upwind --corners", "drop them"),
        ("--exchange-only -n", "drop one of them"),
        ("-W 8 -H 8 --fields 2 -p", "use --dump"),
        ("-a --corners --engine dataflow", "use --engine batched"),
        ("--exchange-only --verify field --fault corrupt:0@1", "use --verify full"),
    ] {
        host(flags).exits(2).says(&[phrase]);
    }
    for advised in
        ["-W 64 -H 64 --block 4,16", "-W 66 -H 64 --block 17,16", "-W 64 -H 4 --block 16,4 --periodic"]
    {
        host(&format!("{advised} --radius 4 -i 1")).passes();
    }
}
