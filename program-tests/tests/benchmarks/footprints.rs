//! Rules whose fields each have their own halo, start and value outside the grid.

use test_support::halo_model::{At, Conditions, Model};
use test_support::{Need, need};

use crate::examples::odd_rules;
use crate::jacobi3d;

/// The flags of each run, and its ranks.
const HOST_RUNS: [(&str, u32); 8] = [
    ("--reuse callback", 1),
    ("--threads 3 --engine per-chare", 1),
    ("--reuse callback-double --exchange-every 2", 1),
    ("--reuse callback-double --simulate 3", 1),
    ("--reuse callback-double --pes 2 --balancer rotate --balance-every 2 --exchange-every 2", 1),
    ("--reuse callback-double --map scatter", 3),
    ("--coalesce off --exchange-every 3", 2),
    ("--engine plain-mpi --work 2", 4),
];

fn runs(ranks: impl Fn(u32) -> bool) -> Vec<(&'static str, u32)> {
    HOST_RUNS.into_iter().filter(|run| ranks(run.1)).collect()
}

#[track_caller]
fn has_digest(flags: &str, ranks: u32, digest: &str) {
    // The simulator writes no row. It judges each read, and compares the field with the reference.
    if flags.contains("--simulate") {
        odd_rules(&format!("{flags} --schedules 5")).exits(0).says(&["5 passed", "0 wrong in truth"]);
    } else {
        assert_eq!(odd_rules(flags).ranks(ranks).passes().text("digest"), digest, "{ranks} ranks: {flags}");
    }
}

fn layered_fields_match_the_model(device: &str, runs: &[(&str, u32)]) {
    let conditions = Conditions {
        periodic: [true, false, false],
        start: &|field, [x, y, _], noise| [noise, x * 0.1 + noise, (x - y).abs().sqrt()][field % 3],
        outside: &|field| [0.0, 1.0, -0.3][field % 3],
    };
    for (nth, &(flags, ranks)) in runs.iter().enumerate() {
        let model = Model { size: [37, 23, 1], periodic: false, fields: 6, is_f32: nth % 2 == 1 };
        let rule = |field: usize, at: At| {
            let at = |coupled, dx, dy| at(field / 3 * 3 + coupled, [dx, dy, 0]);
            model.round([at(0, -3, 0) - at(1, 1, -1), at(2, 0, 0) + at(1, -1, 0), at(0, 2, 1)][field % 3])
        };
        let flags = format!("layered --device {device} --blocks 3,4 --periodic=x {} {flags}", model.flags());
        has_digest(&flags, ranks, &model.digest(&model.run_with(conditions, 5, rule)));
        if nth == 0 {
            let start = model.digest(&model.run_with(conditions, 0, rule));
            has_digest(&format!("{flags} --exchange-only"), ranks, &start);
        }
    }
}

fn a_cold_wall_matches_the_model(device: &str, runs: &[(&str, u32)]) {
    let model = Model { size: [37, 23, 1], periodic: false, fields: 1, is_f32: false };
    let start = &|_, [x, y, _]: [f64; 3], noise| x + y * 100.0 + noise;
    let conditions = Conditions { periodic: [false; 3], start, outside: &|_| -40.0 };
    let rule =
        |_, at: At| (at(0, [-1, 0, 0]) + at(0, [1, 0, 0]) + at(0, [0, -1, 0]) + at(0, [0, 1, 0])) * 0.25;
    let digest = model.digest(&model.run_with(conditions, 5, rule));
    for &(flags, ranks) in runs {
        has_digest(&format!("cold-wall --device {device} --blocks 3,4 {flags}"), ranks, &digest);
    }
}

fn yee_matches_the_model(device: &str, runs: &[(&str, u32)]) {
    let model = Model { size: [11; 3], periodic: false, fields: 6, is_f32: false };
    let rule = |field: usize, at: At| {
        let (other, sign) = if field < 3 { (3, -1) } else { (0, 1) };
        let difference = |component: usize, axis: usize| {
            let offset = [0, 1, 2].map(|along| if along == axis % 3 { sign } else { 0 });
            at(other + component % 3, [0; 3]) - at(other + component % 3, offset)
        };
        at(field, [0; 3]) + (difference(field + 2, field + 1) - difference(field + 1, field + 2)) * 0.25
    };
    let digest = model.digest(&model.run_with(Conditions::wrapping([false, true, true]), 5, rule));
    for &(flags, ranks) in runs {
        let flags = format!("yee --side 11 --blocks 2,3,2 --periodic=y,z --device {device} {flags}");
        has_digest(&flags, ranks, &digest);
    }
}

/// The textbook's BGK step. Its sums go in another order than ours, so it agrees only to within rounding.
fn lattice_boltzmann_matches_the_textbook(device: &str, flags: &str, ranks: u32) {
    let mut velocities = vec![[0, 0, 0]];
    for velocity in
        [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, -1, 0], [1, 0, 1], [1, 0, -1], [0, 1, 1], [0, 1, -1]]
    {
        velocities.extend([velocity, velocity.map(|step: i64| -step)]);
    }
    let weight = |field: usize| {
        [1.0 / 3.0, 1.0 / 18.0, 1.0 / 36.0][velocities[field].iter().filter(|&&c| c != 0).count()]
    };
    let rule = |field: usize, at: At| {
        let pulled = |field: usize| at(field, velocities[field].map(|step| -step));
        let density: f64 = (0..19).map(pulled).sum();
        let u = [0, 1, 2]
            .map(|axis| (0..19).map(|i| pulled(i) * velocities[i][axis] as f64).sum::<f64>() / density);
        let along: f64 = (0..3).map(|axis| u[axis] * velocities[field][axis] as f64).sum();
        let squared: f64 = u.iter().map(|u| u * u).sum();
        let equilibrium = weight(field) * density * (1.0 + 3.0 * along + 4.5 * along * along - 1.5 * squared);
        pulled(field) + 1.25 * (equilibrium - pulled(field))
    };
    let start = &|field, _, noise: f64| weight(field) * (0.95 + 0.1 * noise);
    let model = Model { size: [9, 7, 6], periodic: false, fields: 19, is_f32: false };
    let expected =
        model.run_with(Conditions { periodic: [true, false, true], start, outside: &weight }, 3, rule);

    let folder = tempfile::tempdir().unwrap();
    let grid = "-x 9 -y 7 -z 6 --blocks 2 --periodic=x,z -w 1 -i 2";
    jacobi3d(&format!("--stencil d3q19 {grid} --device {device} --dump f.npy {flags}"))
        .ranks(ranks)
        .within(&folder)
        .passes();
    let dump = std::fs::read(folder.path().join("f.npy")).unwrap();
    let values = dump[dump.len() - 8 * expected.len()..]
        .chunks(8)
        .map(|bytes| f64::from_le_bytes(bytes.try_into().unwrap()));
    assert!(values.zip(expected).all(|(value, expected)| (value - expected).abs() < 1e-14), "{flags}");
}

fn all_match(runs: &[(&str, u32)]) {
    layered_fields_match_the_model("host", runs);
    a_cold_wall_matches_the_model("host", runs);
    yee_matches_the_model("host", runs);
    for &(flags, ranks) in runs.iter().filter(|(flags, _)| !flags.contains("--simulate")) {
        lattice_boltzmann_matches_the_textbook("host", flags, ranks);
    }
}

#[test]
fn footprints_match_the_model_on_one_rank() {
    all_match(&runs(|ranks| ranks == 1));
}

#[test]
fn footprints_match_the_model_on_several_ranks() {
    need!(Need::Mpi);
    all_match(&runs(|ranks| ranks > 1));
}

#[test]
fn footprints_match_the_model_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    layered_fields_match_the_model("cuda", &[("", 2), ("--reuse callback --exchange-every 2", 1)]);
    a_cold_wall_matches_the_model("cuda", &[("--reuse callback", 1)]);
    lattice_boltzmann_matches_the_textbook("cuda", "--engine plain-mpi", 2);
}

/// With no seals, the gets count nothing but ghosts. They count the warm-up too.
#[test]
fn only_the_footprint_is_sent() {
    let one_block = "--device host --blocks 1 --periodic --reuse callback --verify field";
    let lattice = jacobi3d(&format!("--stencil d3q19 -x 16 -y 16 -z 16 -w 1 -i 4 {one_block}"));
    let layered = |every| odd_rules(&format!("layered --side 16 --exchange-every {every} {one_block}"));
    for (launch, exchanges, values, neighbours) in [
        (lattice, 5, 7872, 18),
        (odd_rules(&format!("yee --side 16 {one_block}")), 5, 3072, 6),
        // Field 0 has three faces and a corner of 2 x 1, and field 1 has three faces and a corner of one cell.
        (layered(1), 5, 16 * (3 + 2 + 1) + 2 + 16 * 3 + 1, 6),
        // Two updates read a box around each field: 6, 2, 0 and 1 cells beyond its sides; 2, 3, 1 and 0; 1, 1, 1 and 0.
        (layered(2), 3, 24 * 17 + 21 * 17 + 18 * 17 - 3 * 256, 8),
    ] {
        let ran = launch.measured(0);
        let (row, bytes) = (&ran.rows()[0], f64::from(8 * values));
        assert_eq!(
            [row.number("halo_bytes"), row.number("bytes_local") / f64::from(exchanges)],
            [bytes; 2],
            "{ran}"
        );
        ran.says(&[&format!("Neighbours: {neighbours},")]);
    }
}

/// A finding names the first field that was found wrong, which must be one that the message carries.
#[test]
fn the_race_is_caught_on_a_lattice_boltzmann_message() {
    let flags = "--device host --stencil d3q19 -x 8 -y 8 -z 8 --block 2 -i 6 --lag 20ms --periodic";
    let ran = jacobi3d(&format!("{flags} --reuse unguarded")).exits(3);
    let findings = Vec::from_iter(ran.stdout.lines().filter_map(|line| line.split_once(" read its ")));
    assert!(!findings.is_empty(), "{ran}");
    for (_, finding) in findings {
        let (side, rest) = finding.split_once(" of field ").unwrap();
        let field: usize = rest.split(' ').next().unwrap().parse().unwrap();
        // What comes from the left moves to the right, and so on.
        for (from, fields) in [
            ("left", [1, 7, 9, 11, 13]),
            ("right", [2, 8, 10, 12, 14]),
            ("top", [3, 7, 10, 15, 17]),
            ("bottom", [4, 8, 9, 16, 18]),
            ("front", [5, 11, 14, 15, 18]),
            ("back", [6, 12, 13, 16, 17]),
        ] {
            assert!(field > 0 && (!side.contains(from) || fields.contains(&field)), "{finding}");
        }
    }
}

#[test]
fn a_flipped_bit_in_a_footprint_is_found_on_cuda() {
    need!(Need::Cuda);
    let flags =
        "layered --device cuda --blocks 3,4 --periodic=x --fields 6 --reuse callback --fault corrupt:0@2";
    odd_rules(flags).exits(3).says(&[" of field 0 "]);
}
