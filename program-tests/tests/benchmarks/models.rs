//! The halo of a real model: each axis with its own radius and wrap, on even cuts and the user's process grid.

use test_support::halo_model::Model;
use test_support::{Need, Row, cuda_seed, need, released};

use crate::halos::on_grid;
use crate::{halobench, host, jacobi3d};

const MODES: [&str; 10] = [
    "",
    "-a",
    "-a --coalesce off",
    "--reuse callback --pes 2",
    "-a --engine per-chare",
    "-a --verify field",
    "-a --imbalance 3",
    "-a --pes 2 --balancer rotate --balance-every 2",
    "--engine plain-mpi",
    "--engine plain-mpi --work 2",
];

fn joined(values: &[u32]) -> String {
    Vec::from_iter(values.iter().map(u32::to_string)).join(",")
}

/// The ranks along each axis: each prime factor goes to any of them.
fn any_process_grid(dice: &mut fastrand::Rng, dimensions: usize, mut ranks: u32) -> [u32; 3] {
    let mut grid = [1; 3];
    while let Some(factor) = (2..=ranks).find(|&factor| ranks.is_multiple_of(factor)) {
        grid[dice.usize(..dimensions)] *= factor;
        ranks /= factor;
    }
    grid
}

/// Blocks are often exactly as thick as the halo. With `simulates`, the ranks are virtual, and the simulator is the judge.
fn random_models_match(device: &str, seed: u64, cases: usize, most_ranks: u32, simulates: bool) {
    let mut dice = fastrand::Rng::with_seed(seed);
    for _ in 0..cases {
        let (dimensions, corners, ranks) = (dice.usize(2..=3), dice.bool(), dice.u32(1..=most_ranks));
        let (every, process_grid) =
            ([1, 1, 2, 3][dice.usize(..4)], any_process_grid(&mut dice, dimensions, ranks));
        let (mut radii, mut size, mut across, mut periodic) = ([0; 3], [1; 3], [1; 3], [false; 3]);
        for axis in 0..dimensions {
            radii[axis] = if every == 1 && dice.u32(..8) == 0 { dice.u32(4..=12) } else { dice.u32(..=3) };
            (across[axis], periodic[axis]) = (process_grid[axis] + dice.u32(..3), dice.bool());
            let extra = if dice.bool() {
                dice.u32(..across[axis])
            } else {
                dice.u32(..if axis == 0 { 30 } else { 8 })
            };
            size[axis] = across[axis] * (every * radii[axis]).max(1) + extra;
        }
        let [radius, ranks_across, blocks] =
            [radii, process_grid, across].map(|values| joined(&values[..dimensions]));
        let cut = match dice.u32(..5) {
            0 => format!("--process-grid {ranks_across}"),
            1 => format!("--blocks {blocks} --map scatter"),
            2 if dimensions == 3 => format!("-c {}", across.iter().product::<u32>()),
            2 | 3 => format!("--blocks {blocks}"),
            _ => format!("--blocks {blocks} --process-grid {ranks_across}"),
        };
        let wrapped = Vec::from_iter((0..3).filter(|&axis| periodic[axis]).map(|axis| ["x", "y", "z"][axis]));
        let model =
            Model { size, periodic: false, fields: [1, 1, 2, 5][dice.usize(..4)], is_f32: dice.bool() };
        // The simulator has no MPI for plain-mpi, which is also for jobs of several ranks.
        let mode = MODES[dice.usize(..MODES.len() - if ranks == 1 || simulates { 2 } else { 0 })];
        let exchange_only = dice.u32(..6) == 0 && !mode.contains("--work") && !mode.contains("balance");
        let switches = [
            (corners, "--corners".into()),
            (!wrapped.is_empty(), format!("--periodic={}", wrapped.join(","))),
            (exchange_only, "--exchange-only".into()),
            (!exchange_only && !mode.contains("--work") && dice.u32(..4) == 0, "--work 3".into()),
        ];
        let switches = Vec::from_iter(switches.into_iter().filter(|(is_on, _)| *is_on).map(|(_, flag)| flag));
        let flags = format!(
            "--device {device} -i 4 --radius {radius} --exchange-every {every} {cut} {} {} {mode}",
            switches.join(" "),
            model.flags()
        );
        if simulates {
            let flags = format!("{flags} --simulate {ranks} --schedules 3");
            on_grid(size, dimensions, &flags).exits(0).says(&["3 passed, 0 read a wrong value"]);
            continue;
        }
        let steps = if exchange_only { 0 } else { 5 };
        let expected =
            model.digest(&model.run_star_by_axis(dimensions, radii.map(i64::from), corners, periodic, steps));
        let row = on_grid(size, dimensions, &flags).ranks(ranks).passes();
        assert_eq!(row.text("digest"), expected, "{ranks} ranks, {size:?}: {flags}");
    }
}

#[test]
fn any_model_matches_on_one_rank() {
    random_models_match("host", 1, 60, 1, false);
}

#[test]
fn any_model_matches_on_one_to_five_ranks() {
    need!(Need::Mpi);
    random_models_match("host", 2, 30, 5, false);
}

#[test]
fn any_model_matches_in_the_simulator() {
    random_models_match("host", 3, 30, 5, true);
}

#[test]
fn any_model_matches_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    random_models_match("cuda", cuda_seed(), 2, 5, false);
}

#[test]
fn the_fused_kernels_take_even_cuts_and_one_periodic_axis() {
    let model = Model { size: [100, 29, 11], periodic: false, fields: 1, is_f32: false };
    let expected = model.digest(&model.run_star_by_axis(3, [1; 3], false, [false, true, false], 4));
    for engine in ["batched --work 2", "dataflow"] {
        let flags = format!("--device host -i 3 -a --blocks 3,4,3 --periodic=y --engine {engine}");
        assert_eq!(on_grid(model.size, 3, &flags).passes().text("digest"), expected);
    }
}

#[test]
fn an_ocean_model_moves_the_bytes_of_its_own_halo() {
    let ocean = "--device host -x 144 -y 72 -z 50 --blocks 4,2,1 --periodic=x --radius 3,3,0 --fields 6 --precision f32";
    for (corners, bytes) in [("", 3_110_400.0), ("--corners", 3_283_200.0)] {
        // With no seals, the gets count nothing but ghosts.
        let row = jacobi3d(&format!("{ocean} {corners} -i 1 -w 0 -a --verify field")).passes();
        assert_eq!([row.number("halo_bytes"), row.number("bytes_local")], [bytes; 2]);
        let columns = ["radius", "radii", "periodic", "periodic_axes", "blocks", "process_grid"];
        assert_eq!(columns.map(|column| row.text(column)), ["3", "3x3x0", "1", "x", "4x2x1", "auto"]);
    }
}

#[test]
fn ranks_are_numbered_along_x_first_and_each_has_its_box() {
    need!(Need::Mpi);
    let flags = "--device host -x 30 -y 20 -z 4 --radius 1,1,0 --blocks 3,2,1 --process-grid 2,2,1 -a -i 1";
    let (_, ranks) = crate::rank_rows(jacobi3d(flags).ranks(4), 0);
    assert_eq!(Vec::from_iter(ranks.iter().map(|row| row.text("chares"))), ["2", "1", "2", "1"]);
}

#[test]
fn plain_mpi_gives_each_of_any_number_of_ranks_a_block() {
    need!(Need::Mpi);
    for (side, radius, ranks) in [(100, 1, 11), (39, 4, 7)] {
        let model = Model { size: [side; 3], periodic: false, fields: 1, is_f32: false };
        let flags = format!("--device host --engine plain-mpi --radius {radius} -i 1");
        let row = on_grid(model.size, 3, &flags).ranks(ranks).passes();
        assert_eq!([row.text("chares"), row.text("blocks")], [&ranks.to_string(), &format!("1x1x{ranks}")]);
        assert_eq!(row.text("digest"), model.digest(&model.run_star(3, radius, false, 2)));
    }
}

fn large_halos_match_the_model(device: &str, cases: &[(usize, u32, i64, u32, u32)]) {
    for &(dimensions, side, radius, fields, every) in cases {
        let size = [side, side - 1, if dimensions == 3 { side - 1 } else { 1 }];
        let model = Model { size, periodic: false, fields, is_f32: false };
        let flags = format!(
            "--device {device} -a --blocks 2 --periodic=x --radius {radius} --exchange-every {every} -i {every} {}",
            model.flags()
        );
        let expected =
            model.run_star_by_axis(dimensions, [radius; 3], false, [true, false, false], every + 1);
        assert_eq!(
            on_grid(size, dimensions, &flags).passes().text("digest"),
            model.digest(&expected),
            "{flags}"
        );
    }
}

#[test]
fn the_largest_radius_fields_and_k_run() {
    let deep =
        [(2, 65, 32, 1, 1), (3, 33, 16, 1, 1), (2, 61, 1, 1, 30), (2, 129, 1, 1, 64), (3, 37, 1, 1, 18)];
    large_halos_match_the_model("host", &[&deep[..], &[(3, 5, 1, 200, 1), (2, 5, 1, 1024, 1)]].concat());
}

#[test]
fn large_halos_match_the_model_on_cuda() {
    need!(Need::Cuda);
    large_halos_match_the_model("cuda", &[(2, 33, 16, 1, 1), (2, 61, 1, 1, 30), (2, 5, 1, 200, 1)]);
}

#[test]
fn work_repeats_each_update() {
    let launches =
        |work| host(&format!("-W 32 -H 32 -i 5 -u 0 -a --work {work}")).passes().number("launches");
    assert_eq!(launches(4) - launches(1), f64::from(3 * 5));
}

#[test]
fn a_cut_that_no_halo_crosses_is_warned_of_with_one_that_runs() {
    let run = |flags: &str| {
        jacobi3d(&format!("--device host -x 8 -y 8 -z 8 --simulate 2 --schedules 1 {flags}")).exits(0)
    };
    for cut in ["--process-grid 1,1,2", "--blocks 1,1,2"] {
        run(&format!("--radius 1,1,0 {cut}"))
            .says(&["no halo crosses", "--process-grid 1,2,1 and no --blocks"]);
    }
    assert!(!run("--radius 1,1,0 --process-grid 1,2,1").stderr.contains("no halo crosses"));
    run("--radius 5,5,0 --block 8,8,4").says(&["no halo crosses", "fewer ranks or a larger grid"]);
}

/// Each refusal's advice is then tried in place of the flags that it blames.
#[test]
fn a_cut_that_cannot_run_is_refused_with_flags_that_do() {
    for (grid, wrong, advice) in [
        ("-x 24 -y 24 -z 2 --periodic", "--radius 3", "--radius 3,3,0"),
        ("-x 24 -y 24 -z 1 --periodic --exchange-every 2 --blocks 2,2,1", "", "--radius 1,1,0"),
        ("-x 24 -y 12 -z 8 --radius 3,3,0", "--blocks 4,6,1", "--blocks 4,4,1"),
        ("-x 24 -y 12 -z 8", "--blocks 30,1,1", "--blocks 24,1,1"),
        ("-x 24 -y 12 -z 8 --radius 3,3,0 --simulate 4", "--process-grid 3,1,1", "--process-grid 2,2,1"),
        ("-x 24 -y 8 -z 8 --radius 3,3,0 --simulate 4", "--process-grid 1,4,1", "--process-grid 4,1,1"),
        ("-x 24 -y 12 -z 8 --simulate 4 --process-grid 4,1,1", "--block 12,12,8", "--blocks 4,1,1"),
        ("-x 24 -y 12 -z 8 --simulate 4 --process-grid 4,1,1", "-c 6", "--blocks 4,1,1"),
        (
            "-x 144 -y 72 -z 5 --blocks 4,1,1 --periodic=x --radius 3,3,0 --simulate 2",
            "--process-grid 4,1,1",
            "--process-grid 2,1,1",
        ),
        ("-x 16 -y 2 -z 1 --stencil d3q19 --exchange-every 3 -c 1", "--periodic", "--periodic=x"),
    ] {
        jacobi3d(&format!("--device host {grid} {wrong}")).exits(2).says(&[advice]);
        jacobi3d(&format!("--device host {grid} {advice} -i 2 -w 0")).exits(0);
    }
    let small = "--device host -x 12 -y 12 -z 12 --radius 4 -i 1";
    jacobi3d(&format!("{small} -c 11")).exits(2).says(&["use 9 blocks"]);
    jacobi3d(&format!("{small} -c 9")).passes();
    for (flags, phrase) in [
        ("--periodic=z", "drop z"),
        ("--periodic=xy", "--periodic=x,y"),
        ("--radius 3,3,0", "give 1 or 2"),
        ("--radius 3,", "as in 3,3,0"),
        ("--process-grid 1", "give 2"),
        ("--process-grid 0,1", "--process-grid 1,1"),
        ("--process-grid 1,1 --map scatter", "drop one of them"),
        ("--blocks 0,2", "--blocks 1,2"),
        ("--blocks 2 -w 8", "drop one of them"),
        ("--blocks 4096", "use larger blocks"),
        ("--work 2 --exchange-only", "drop one of them"),
        ("--work 2 -a --engine dataflow", "use --engine batched"),
    ] {
        host(flags).exits(2).says(&[phrase]);
    }
}

#[test]
fn a_released_command_line_keeps_its_digest_and_its_case() {
    need!(Need::Mpi);
    let (folder, old) = (tempfile::tempdir().unwrap(), released("70106f5", "jacobi.csv"));
    let row = &Row::read(&old)[0];
    let flags = row.text("command").strip_prefix("jacobi3d").unwrap();
    jacobi3d(&format!("{flags} --device host")).ranks(row.number("ranks") as u32).within(&folder).exits(0);
    let new = &Row::read(folder.path().join("jacobi.csv"))[0];
    for column in ["digest", "halo_bytes", "radius", "periodic", "chares", "block_w"] {
        assert_eq!(new.text(column), row.text(column), "{column}");
    }
    halobench("compare --json found.json").arg(old).arg("jacobi.csv").within(&folder).run();
    let found: serde_json::Value =
        serde_json::from_slice(&std::fs::read(folder.path().join("found.json")).unwrap()).unwrap();
    assert_eq!(found["comparisons"].as_array().map(Vec::len), Some(1), "{found}");
}
