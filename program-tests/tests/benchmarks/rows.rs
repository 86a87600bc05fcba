//! The cells by which `halobench` tells what a run ran on, and whether it ended.

use std::collections::BTreeSet;

use test_support::{Need, Row, need, simulator};

use crate::{SMALL, host, on, pingpong, rank_rows};

/// Asserts that these are all the rows of one run that ended, and that it was asked for `reps`.
#[track_caller]
fn are_one_run(rows: &[Row], reps: &str) {
    assert!(rows.len() > 1);
    for (number, row) in (1..).zip(rows) {
        let ended = if number == rows.len() { "1" } else { "0" };
        assert_eq!(
            ["row_number", "ended", "reps"].map(|column| row.text(column)),
            [&number.to_string(), ended, reps]
        );
    }
}

#[test]
fn only_a_runs_last_row_says_that_it_ended() {
    need!(Need::Mpi);
    for (flags, reps) in [("--reps 3", "3"), ("--duration 1s", "")] {
        let (ran, ranks) = rank_rows(host(&format!("{SMALL} -a {flags}")).ranks(2), 0);
        are_one_run(&ranks, reps);
        // A busy machine may fit only one repetition in the soak.
        if ranks.len() > 2 {
            are_one_run(&ran.rows(), reps);
        }
    }
}

#[test]
fn only_pingpongs_last_row_says_that_it_ended() {
    need!(Need::Mpi);
    let modes = "--device host --registration once --source-completions off --min-size 3";
    for (ranks, flags, reps) in [
        (3, "--transport plain-mpi,ipc --reps 2", "2"),
        (2, "--transport ipc,staged,plain-mpi --duration 300ms", ""),
    ] {
        let launch = pingpong(&format!("{modes} {flags}"));
        are_one_run(&launch.ranks(ranks).measured(0).rows(), reps);
    }
}

#[test]
fn ranks_with_unlike_blocks_are_not_compared() {
    need!(Need::Mpi);
    let (ran, ranks) = rank_rows(host("-a -W 1024 -H 1024 --block 1000 -i 5 -u 0").ranks(4), 0);
    assert!(
        !ran.stderr.contains("as its peers") && !ran.rows()[0].text("warnings").contains("slow-rank"),
        "{ran}"
    );
    assert_eq!(
        BTreeSet::from_iter(ranks.iter().map(|rank| rank.text("solo_blocks"))),
        BTreeSet::from(["1 of 1000x1000x1", "1 of 1000x24x1", "1 of 24x1000x1", "1 of 24x24x1"])
    );
}

#[test]
fn a_solo_update_leaves_out_a_ranks_smaller_blocks() {
    need!(Need::Mpi);
    // The last block of each axis is 6 cells across. Rank 0 has one of those, and rank 1 no other.
    let (_, ranks) = rank_rows(host("-a -W 70 -H 70 --block 32 -i 5 --threads 1").ranks(2), 0);
    let blocks = Vec::from_iter(ranks.iter().map(|rank| [rank.text("chares"), rank.text("solo_blocks")]));
    assert_eq!(blocks, [["5", "4 of 32x32x1"], ["4", "2 of 32x6x1"]]);
}

#[test]
fn a_gpu_is_named_as_its_administrator_knows_it_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let Some(_) = simulator() else { return };
    // GPUs 0, 3 and 2 of four are visible, and two ranks take the first two.
    let expected = [
        ["0", "0000:1b:00.0", "GPU-63756461-2d73-696d-2d30-303030303000", "3"],
        ["1", "0000:c3:00.0", "GPU-63756461-2d73-696d-2d30-303030303300", "3"],
    ];
    let on_machine = |launch: test_support::Launch| {
        let addresses = "0000:1b:00.0,0000:43:00.0,0000:52:00.0,0000:c3:00.0";
        let launch = launch.ranks(2).env("CUDA_SIM_DEVICES", "4").env("CUDA_SIM_PCI_IDS", addresses);
        launch.env("CUDA_VISIBLE_DEVICES", "0,3,2")
    };
    let cells = |row: &Row, end: &str| {
        ["gpu", "gpu_pci", "gpu_uuid", "host_gpus"]
            .map(|column| row.text(&format!("{column}{end}")).to_owned())
    };
    let (_, ranks) = rank_rows(on_machine(on("cuda", &format!("{SMALL} -a"))), 0);
    assert_eq!([cells(&ranks[0], ""), cells(&ranks[1], "")], expected);
    let launch = pingpong("--transport ipc");
    let pair = on_machine(launch).passes();
    assert_eq!([cells(&pair, "_a"), cells(&pair, "_b")], expected);
}
