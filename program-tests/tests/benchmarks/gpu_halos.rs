//! What is particular to the general path on a GPU: blocks of many tiles, and messages that many warps seal.
//!
//! Each rule takes seconds to compile, so these tests share a few.

use test_support::{Launch, Need, need};

use crate::{jacobi3d, on, overdecomp};

/// Runs the same problem on both devices. `on_gpu` finishes the GPU's launch.
fn matches_the_host(dimensions: usize, problem: &str, on_gpu: impl Fn(Launch) -> Launch) {
    let program = if dimensions == 2 { overdecomp } else { jacobi3d };
    let launch = |device| program(&format!("--device {device} {problem}"));
    assert_eq!(
        on_gpu(launch("cuda")).passes().text("digest"),
        launch("host").passes().text("digest"),
        "{problem}"
    );
}

fn plain_mpi(launch: Launch) -> Launch {
    launch.arg("--engine=plain-mpi").ranks(2)
}

#[test]
fn blocks_of_many_tiles_match_the_host_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    // Each has tiles that are away from the other rank, and faces of several pieces.
    let flat = "-W 523 -H 75 --block 301,70 -u 0 -i 2 --radius 2 --corners --fields 2 --precision f32";
    let deep = "-x 71 -y 37 -z 27 --block 71,37,15 -w 0 -i 2 --corners --fields 2";
    for (dimensions, problem) in [(2, flat), (3, deep)] {
        matches_the_host(dimensions, &format!("{problem} --periodic"), |launch| launch);
        matches_the_host(dimensions, problem, plain_mpi);
    }
}

#[test]
fn a_bad_value_is_found_in_a_message_of_many_pieces_on_cuda() {
    need!(Need::Cuda);
    let flags =
        "-W 12 -H 700 --block 6,700 -i 3 -u 0 -a --radius 2 --fields 3 --exchange-only --precision f32";
    let row = on("cuda", flags).passes();
    assert_eq!(
        (row.number("messages_checked"), row.number("cells_compared")),
        (6.0, f64::from(3 * 16 * 700))
    );
    on("cuda", &format!("{flags} --fault corrupt:0@2"))
        .exits(3)
        .says(&["FAIL (1 of ", "1 of 33600 cells differ"]);
}

#[test]
fn launches_do_not_grow_with_chares_fields_or_directions_on_cuda() {
    need!(Need::Cuda);
    for halo in ["--block 16", "--block 4 --fields 5"] {
        let launches = |flags| {
            on("cuda", &format!("-W 32 -H 32 -i 4 -u 0 -a --radius 2 {halo} {flags}"))
                .passes()
                .number("launches")
        };
        assert_eq!(launches("--corners"), 4.0 * 3.0, "a get, a sweep and a pack");
        assert_eq!([launches("--exchange-only"), launches("--exchange-only --corners")], [4.0 * 2.0; 2]);
    }
}

#[test]
fn blocks_of_many_strips_match_the_host_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    // The last round is short. Six levels in 3D take two passes.
    let flat = "-W 245 -H 37 --block 131,37 -u 0 -i 7 --fields 2 --exchange-every 4";
    let deep = "-x 66 -y 26 -z 19 --block 66,26,13 -w 0 -i 10 --exchange-every 6";
    for (dimensions, problem) in [(2, flat), (3, deep)] {
        matches_the_host(dimensions, &format!("{problem} --periodic -a"), |launch| launch);
        matches_the_host(dimensions, problem, plain_mpi);
    }
    matches_the_host(2, flat, |launch| launch.arg("--kernel-shape=cells=4+rows=9+ahead=1"));
}

#[test]
fn a_round_takes_one_pass_that_also_packs_or_else_one_for_each_level_on_cuda() {
    need!(Need::Cuda);
    let launches = |rule| {
        on("cuda", &format!("-W 32 -H 32 --block 8 -i 8 -u 0 -a --exchange-every 4 {rule}"))
            .passes()
            .number("launches")
    };
    assert_eq!([launches(""), launches("--radius 2 --corners")], [2.0 * 2.0, 2.0 * (2.0 + 4.0)]);
}
