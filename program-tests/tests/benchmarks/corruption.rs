//! `--fault corrupt` strikes the rank that it names, and a run that does not find it does not pass.

use test_support::{Need, need};

use crate::{SMALL, host, on, rank_rows};

/// The flipped bit fades from so small a field long before the end.
const FADES: &str = "-W 8 -H 8 -w 4 -h 4 -i 1500 --verify field --fault corrupt:0@12";
const UNFOUND: [&str; 3] = ["Verification: INCONCLUSIVE", "no check found it", "--verify full"];

#[test]
fn a_corruption_that_no_check_finds_is_inconclusive() {
    let modes = [
        "-a",
        "-a --engine per-chare",
        "-a --engine dataflow",
        "--engine plain-mpi",
        "--fields 2",
        "--duration 1ms",
    ];
    for mode in modes {
        let ran = host(&format!("{FADES} {mode} --threads 1")).measured(1);
        assert_eq!(
            ran.says(&UNFOUND).says(&["verified=inconclusive"]).rows()[0].text("verified"),
            "inconclusive"
        );
    }
    host(&format!("{FADES} -a --simulate 2")).exits(1).says(&UNFOUND).says(&["0 passed"]);
}

#[test]
fn it_is_so_in_every_ranks_row() {
    need!(Need::Mpi);
    let (_, ranks) = rank_rows(host(&format!("{FADES} -a")).ranks(2), 1);
    assert_eq!(Vec::from_iter(ranks.iter().map(|rank| rank.text("verified"))), ["inconclusive"; 2]);
}

fn rank_2_is_struck(device: &str, modes: &[&str]) {
    for mode in modes {
        let (ran, ranks) = rank_rows(on(device, &format!("{SMALL} -l 4 {mode}")).ranks(3), 3);
        let bad = Vec::from_iter(ranks.iter().map(|rank| rank.text("bad_messages")));
        assert_eq!(bad, ["0", "0", "1"], "{ran}");
        ran.says(&["warning: bad message on rank 2 "]);
    }
}

#[test]
fn the_named_rank_is_struck_under_every_balancer() {
    need!(Need::Mpi);
    let modes = [
        "-a --balancer rotate --fault corrupt:2@5",
        // Directly after a migration, and directly before one.
        "-a --balancer rotate --fault corrupt:2@8 --pes 2 --engine per-chare",
        "--balancer rotate --fault corrupt:2@7 --corners",
        "-a --balancer greedy -m 8 --fault corrupt:2@5",
        "-a --balancer refine -m 8 --fault corrupt:2@9",
    ];
    rank_2_is_struck("host", &modes);
    for balancer in ["rotate", "greedy", "refine"] {
        let flags = format!("{SMALL} -a -l 4 --balancer {balancer} --fault corrupt:2@5 --simulate 3");
        host(&flags).exits(3).says(&["on rank 2 read its", "1 wrong in truth, 0 missed"]);
    }
}

#[test]
fn the_named_rank_is_struck_under_a_balancer_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    rank_2_is_struck("cuda", &["-a --balancer rotate --fault corrupt:2@5"]);
}

#[test]
fn a_rank_without_chares_is_struck_once_it_has_one() {
    need!(Need::Mpi);
    // Two chares go round three ranks. Rank 0 has none in iterations 4 to 7.
    let flags = "-W 16 -H 8 -w 8 -h 8 -a -u 0 --balancer rotate -l 4 --fault corrupt:0@5";
    host(&format!("{flags} -i 12")).ranks(3).exits(3).says(&["on rank 0 read its", "expected iteration 8,"]);
    host(&format!("{flags} -i 8")).ranks(3).exits(1).says(&["Verification: INCONCLUSIVE", "never struck"]);
}
