//! `--coalesce`: bundles change the number of operations, and nothing else.

use test_support::{Need, Row, need};

use crate::{RACE, SMALL, host, on, small_digest};

const BOTH: [&str; 2] = ["--coalesce on", "--coalesce off"];

fn same_bits_either_way(device: &str, ranks: u32, modes: &[&str]) {
    for mode in modes {
        let [bundled, apart] =
            BOTH.map(|flag| on(device, &format!("{SMALL} {mode} {flag}")).ranks(ranks).passes());
        for (row, word) in [(&bundled, "on"), (&apart, "off")] {
            assert_eq!((row.text("digest"), row.text("coalesce")), (small_digest().as_str(), word), "{mode}");
        }
        assert_eq!(bundled.text("messages_checked"), apart.text("messages_checked"));
        // Without bundles, each message between ranks is one transfer.
        let between_ranks = apart.number("messages_checked") * apart.number("offrank_fraction");
        assert_eq!(apart.number("transfers"), between_ranks.round(), "{mode}");
        assert!(ranks == 1 || bundled.number("transfers") < apart.number("transfers"), "{mode}");
    }
}

#[test]
fn bundles_give_the_same_bits_between_the_pes_of_a_rank() {
    same_bits_either_way(
        "host",
        1,
        &["-a --pes 3", "--pes 2 --map scatter", "--reuse callback --pes 4 --engine per-chare"],
    );
}

#[test]
fn bundles_give_the_same_bits_on_every_path_between_ranks() {
    need!(Need::Mpi);
    let modes = [
        "-a --transport ipc",
        "--reuse callback --transport mpi --pes 2",
        "--map scatter",
        "-a -y --map scatter",
    ];
    same_bits_either_way("host", 2, &modes);
    same_bits_either_way("host", 3, &["-a --engine per-chare --registration per-message --map scatter"]);
}

#[test]
fn bundles_give_the_same_bits_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    same_bits_either_way("cuda", 2, &["-a --map scatter", "--engine per-chare"]);
}

#[test]
fn only_batched_with_the_pool_bundles_unasked() {
    for (flags, word) in
        [("-a", "on"), ("", "on"), ("-a -r", "off"), ("-a --engine per-chare", "off"), ("-z --charm", "off")]
    {
        assert_eq!(
            host(&format!("-W 8 -H 8 -w 8 -h 8 -i 2 {flags}")).passes().text("coalesce"),
            word,
            "{flags}"
        );
    }
    host("-a --engine dataflow --coalesce on").exits(2).says(&["--coalesce on", "use --engine batched"]);
}

#[test]
fn transfers_do_not_grow_with_the_chares() {
    need!(Need::Mpi);
    for map in ["compact", "scatter"] {
        let run = |block| {
            host(&format!("-W 256 -H 256 -w {block} -h {block} -i 4 -u 0 -a --map {map}")).ranks(2).passes()
        };
        let [few, many]: [Row; 2] = [16, 2].map(run);
        assert_eq!([few.number("chares"), many.number("chares")], [256.0, 16384.0]);
        assert!((2.0..=8.0).contains(&(few.number("transfers") / 4.0)), "{few:?}");
        assert_eq!(few.text("transfers"), many.text("transfers"), "{map}");
    }
}

#[test]
fn a_race_between_ranks_is_caught_and_named_either_way() {
    need!(Need::Mpi);
    for (flag, policy) in
        BOTH.into_iter().flat_map(|flag| [(flag, "-z"), (flag, "--reuse double --stencil upwind")])
    {
        let ran = host(&format!("{RACE} --map scatter {policy} {flag}")).ranks(2).exits(3);
        let names_both = |line: &str| {
            ["chare (", "on rank 0", "on rank 1", " face from chare (", "overwritten before"]
                .iter()
                .all(|part| line.contains(part))
        };
        assert!(ran.stdout.lines().any(names_both), "{ran}");
    }
}

#[test]
fn chares_that_share_bundles_still_run_apart() {
    need!(Need::Mpi);
    let rows = host(&format!("{RACE} -a --map scatter --coalesce on --reps 10")).ranks(2).measured(0).rows();
    // A rank that loses its core can sit the lag out, so no single repetition has to show it.
    assert!(rows.iter().any(|row| row.number("max_skew") >= 2.0), "{rows:?}");
}
