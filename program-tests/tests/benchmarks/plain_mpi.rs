//! `--engine plain-mpi`: the baseline has the same bits, checks and bounded failures as the chares.

use test_support::{Need, model, need};

use crate::{SMALL, digest, host, on};

const PLAIN: &str = "--engine plain-mpi -i 9 -u 3";

/// Blocks of several tiles on either device, so that each has an interior and a rim.
fn plain_mpi_gives_the_same_bits(device: &str, [width, height]: [u32; 2], rank_counts: &[u32]) {
    for &ranks in rank_counts {
        let row = on(device, &format!("{PLAIN} -W {width} -H {height}")).ranks(ranks).passes();
        assert_eq!(
            (row.text("digest"), row.number("chares")),
            (digest(width, height, 12).as_str(), ranks.into())
        );
        assert_eq!([row.text("reuse"), row.text("registration")], ["none"; 2]);
        // One message to each neighbouring rank, in each of the 12 iterations.
        assert_eq!(row.number("transfers"), row.number("messages_checked"));
        assert_eq!(row.number("bytes_mpi") > 0.0, ranks > 1);
        assert_eq!(row.text("bytes_staged"), if device == "cuda" { row.text("bytes_mpi") } else { "0" });
    }
}

#[test]
fn plain_mpi_gives_the_same_bits_on_1_to_4_ranks() {
    need!(Need::Mpi);
    plain_mpi_gives_the_same_bits("host", [701, 333], &[1, 2, 3, 4]);
}

#[test]
fn plain_mpi_gives_the_same_bits_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    plain_mpi_gives_the_same_bits("cuda", [263, 141], &[4]);
}

#[test]
fn several_blocks_on_a_rank_still_make_one_message_for_each_neighbour() {
    need!(Need::Mpi);
    for (flags, wraps) in [("", false), ("--map scatter", false), ("--periodic", true)] {
        let row = host(&format!("{SMALL} --engine plain-mpi {flags}")).ranks(2).passes();
        assert_eq!(row.text("digest"), model::digest(&model::run([33, 17, 1], wraps, 1, 12, model::jacobi)));
        assert_eq!(row.number("transfers"), 2.0 * 12.0);
    }
    host(&format!("{PLAIN} -W 64 -H 64 --stencil upwind --periodic")).ranks(3).passes();
    host(&format!("{PLAIN} -W 64 -H 64 -w 64 -h 32")).ranks(3).passes();
}

#[test]
fn plain_mpi_finds_one_flipped_bit() {
    need!(Need::Mpi);
    for flags in ["--fault corrupt:1@5", "--fault corrupt:0@5 -w 16 -h 16"] {
        let ran = host(&format!("{PLAIN} -W 64 -H 64 {flags}")).ranks(2).measured(3);
        let row = ran.says(&["expected iteration 5, found 5", "torn or corrupt"]).rows().remove(0);
        assert!(row.number("bad_messages") == 1.0 && row.number("bad_cells") > 0.0, "{ran}");
    }
}

#[test]
fn latency_delays_every_exchange_of_plain_mpi() {
    need!(Need::Mpi);
    let row = host(&format!("{PLAIN} -W 16 -H 16 --latency 3ms")).ranks(2).passes();
    assert!(row.number("avg_iter_us") >= 3000.0, "{row:?}");
}

#[test]
fn plain_mpi_ends_when_a_peer_stalls_or_dies() {
    need!(Need::Mpi);
    let failing = |kind| host(&format!("{PLAIN} -W 64 -H 64 --timeout 1s --fault {kind}:1@5")).ranks(2);
    failing("stall").exits(4).says(&["rank 1"]);
    assert_ne!(failing("kill").run().status, Some(0));
    if test_support::launcher_spares_survivors() {
        failing("kill").launcher_flag("--enable-recovery").run().says(&["rank 1", "operations: "]);
    }
}

#[test]
fn flags_that_mean_nothing_to_plain_mpi_are_refused() {
    let refused = [
        "-a",
        "-z",
        "--reuse callback",
        "--transport ipc",
        "-P",
        "-r",
        "--registration-limit 9",
        "--coalesce on",
        "--nic mlx5_0",
        "--pes 2",
        "-y",
        "--lag 1ms",
        "--simulate 2",
        "-s",
    ];
    for flag in refused {
        host(&format!("{PLAIN} -W 16 -H 16 {flag}")).exits(2).says(&["plain-mpi"]);
    }
}
