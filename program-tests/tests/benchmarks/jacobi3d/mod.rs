//! The 3D benchmark against a plain model.

mod charm;
mod exchange_every;

use test_support::{Need, cuda_seed, model, need};

use crate::jacobi3d;

fn cuts_match_the_model(device: &str, seed: u64, cases: usize, max_ranks: u32) {
    let mut dice = fastrand::Rng::with_seed(seed);
    for _ in 0..cases {
        // Sides that these counts divide, so that a cut exists; the flags may pick a better one.
        let cut = [(); 3].map(|()| dice.u32(1..4));
        let [x, y, z] = [(0, 80), (1, 12), (2, 7)]
            .map(|(axis, most)| cut[axis] * dice.u32(cut[axis]..most) - dice.u32(..cut[axis]));
        let (chares, periodic, ranks) = (cut.iter().product::<u32>(), dice.bool(), dice.u32(1..=max_ranks));
        let modes = [
            "",
            "-d",
            "-a",
            "-d -s --engine per-chare",
            "--reuse callback --pes 2 --map scatter",
            "-a --engine dataflow",
        ];
        let mode = modes[dice.usize(..modes.len() - usize::from(ranks > 1))];
        let flags = format!(
            "-x {x} -y {y} -z {z} -c {chares} -i 3 -w 1 {mode} --device {device} {}",
            if periodic { "--periodic" } else { "" }
        );
        let row = jacobi3d(&flags).ranks(ranks).passes();
        assert_eq!(row.number("chares"), f64::from(chares));
        assert_eq!(
            row.text("digest"),
            model::digest(&model::run([x, y, z], periodic, 1, 4, model::jacobi3d)),
            "{ranks} ranks: {flags}"
        );
    }
}

#[test]
fn any_cut_matches_the_model_on_one_rank() {
    cuts_match_the_model("host", 1, 60, 1);
    // Several tiles in each plane of a block.
    let row = jacobi3d("-x 1100 -y 40 -z 3 -c 1 -i 2 -w 0 -a --periodic --device host").passes();
    assert_eq!(row.text("digest"), model::digest(&model::run([1100, 40, 3], true, 1, 2, model::jacobi3d)));
}

#[test]
fn any_cut_matches_the_model_on_several_ranks() {
    need!(Need::Mpi);
    cuts_match_the_model("host", 2, 16, 4);
}

#[test]
fn any_cut_matches_the_model_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    cuts_match_the_model("cuda", cuda_seed(), 5, 2);
}

/// Eight ranks cut every axis.
fn plain_mpi_matches_the_model(device: &str, ranks: u32, [x, y, z]: [u32; 3]) {
    let flags = format!("-x {x} -y {y} -z {z} -i 3 -w 0 --engine plain-mpi --device {device}");
    let row = jacobi3d(&flags).ranks(ranks).passes();
    assert_eq!(row.text("digest"), model::digest(&model::run([x, y, z], false, 1, 3, model::jacobi3d)));
    assert_eq!(row.text("transfers"), row.text("messages_checked"));
}

#[test]
fn plain_mpi_matches_the_model_in_3d() {
    need!(Need::Mpi);
    [2, 8].into_iter().for_each(|ranks| plain_mpi_matches_the_model("host", ranks, [23, 21, 19]));
}

#[test]
fn plain_mpi_matches_the_model_in_3d_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    plain_mpi_matches_the_model("cuda", 4, [15, 37, 21]);
}

fn the_race_is_caught(device: &str) {
    let flags = format!("-x 8 -y 8 -z 24 -c 3 -i 5 -w 0 --lag 100ms --device {device}");
    let ran = jacobi3d(&format!("{flags} --reuse unguarded")).exits(3);
    assert!(
        ["front", "back"]
            .iter()
            .any(|face| ran.stdout.contains(&format!("read its {face} face from chare (0,0,"))),
        "{ran}"
    );
    jacobi3d(&format!("{flags} -a")).passes();
}

#[test]
fn the_race_is_caught_on_the_host() {
    the_race_is_caught("host");
}

#[test]
fn the_race_is_caught_on_cuda() {
    need!(Need::Cuda);
    the_race_is_caught("cuda");
}

#[test]
fn the_dump_goes_by_depth_height_and_width() {
    let folder = tempfile::tempdir().unwrap();
    jacobi3d("-x 9 -y 6 -z 4 -c 6 -i 3 -w 0 -d --dump field.npy").within(&folder).passes();
    let (header, cells) = model::read_npy(&folder.path().join("field.npy"));
    assert!(header.contains("(4, 6, 9"), "{header}");
    assert_eq!(cells, model::run([9, 6, 4], false, 1, 3, model::jacobi3d));
}

#[test]
fn printing_shows_each_plane_in_its_ghosts() {
    jacobi3d("-x 1 -y 1 -z 1 -i 1 -w 0 -p").exits(0).says(&[
        "[0,0,0]\n0.000000 0.000000 0.000000 \n0.000000 1.000000",
        "\n1.000000 0.857142 1.000000 \n",
    ]);
}

#[test]
fn an_impossible_cut_is_refused() {
    jacobi3d("-x 10 -y 10 -z 10 -c 11").exits(2).says(&["cannot be cut into 11 blocks", "use 10 blocks"]);
    jacobi3d("-c 0").exits(2).says(&["0 chares"]);
}
