//! Chares move, and the result is the same. `scripts/bench` shows what it gains.

use test_support::{Need, Row, need};

use crate::limits::peaks_mib;
use crate::{SMALL, host, on, overdecomp, small_digest};

const ROTATE: &str = "--balancer rotate --balance-every 1";

/// 36 chares move before each iteration of `SMALL` but the first.
fn rotating_keeps_the_bits(device: &str, ranks: u32, modes: &[&str]) {
    for mode in modes {
        let row = on(device, &format!("{SMALL} {ROTATE} {mode}")).ranks(ranks).passes();
        assert_eq!(row.text("digest"), small_digest(), "{mode}");
        assert!(!row.text("warnings").contains("converged"), "{mode}");
        let moves = if row.number("pes") > 1.0 { "396" } else { "0" };
        let counts = ["migrations", "messages_checked", "cells_compared", "registrations_live"]
            .map(|column| row.text(column));
        assert_eq!(counts, [moves, "1440", "561", "0"], "{mode}");
    }
}

pub fn rotating_keeps_the_bits_between_ranks(mode: &str) {
    rotating_keeps_the_bits("host", 2, &[mode]);
}

#[test]
fn rotating_keeps_the_bits_on_one_rank() {
    rotating_keeps_the_bits(
        "host",
        1,
        &["-a", "-a --pes 3", "--pes 2 -y", "--reuse callback --pes 5 --engine per-chare"],
    );
}

#[test]
fn rotating_keeps_the_bits_on_several_ranks() {
    need!(Need::Mpi);
    for mode in ["-a --transport ipc", "-a --transport mpi --pes 2", "", "-a -r --engine per-chare"] {
        rotating_keeps_the_bits_between_ranks(mode);
    }
    rotating_keeps_the_bits("host", 3, &["-a --registration per-message --map scatter"]);
    rotating_keeps_the_bits("host", 4, &["--reuse callback --fault link:1@5", "--transport mpi -a"]);
}

#[test]
fn rotating_keeps_the_bits_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    rotating_keeps_the_bits("cuda", 1, &["-a --pes 2"]);
    rotating_keeps_the_bits("cuda", 2, &["-a --transport mpi", "--engine per-chare"]);
    rotating_keeps_the_bits("cuda", 3, &["-a --transport ipc"]);
}

fn any_halo_moves(device: &str, halos: &[&str]) {
    for halo in halos {
        // The last move, the one home, is of the second field after 11 iterations, and of the first after 12.
        for (iterations, ranks, balancing) in
            [(9, 1, "--pes 3 --balancer rotate -l 1"), (10, 2, "-m 3 --balancer greedy -l 2")]
        {
            let flags = format!("-W 41 -H 23 -w 9 -h 6 -i {iterations} -u 2 -a {halo}");
            let (still, moved) =
                (host(&flags).passes(), on(device, &format!("{flags} {balancing}")).ranks(ranks).passes());
            assert!(moved.number("migrations") > 0.0, "{flags} {balancing}");
            for column in ["digest", "cells_compared", "messages_checked"] {
                assert_eq!(moved.text(column), still.text(column), "{flags} {balancing}");
            }
        }
    }
}

#[test]
fn chares_move_with_any_halo() {
    need!(Need::Mpi);
    let halos = [
        "--radius 2 --corners --fields 3 --precision f32",
        "--exchange-only --corners --periodic",
        "--stencil upwind",
        "--exchange-every 2",
    ];
    any_halo_moves("host", &halos);
}

#[test]
fn chares_move_with_any_halo_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    any_halo_moves("cuda", &["--radius 2 --corners --fields 2"]);
}

#[test]
fn uneven_load_leaves_the_bits_alone() {
    need!(Need::Mpi);
    let even = host(&format!("{SMALL} -a")).ranks(2).passes();
    for flags in ["-a -m 12", "-m 12 --engine per-chare", "-m 12 --engine plain-mpi", "-a --fault slow:1@2"] {
        let row = host(&format!("{SMALL} {flags}")).ranks(2).passes();
        assert_eq!(
            [row.text("digest"), row.text("messages_checked")],
            [even.text("digest"), "1440"],
            "{flags}"
        );
    }
    // Of 6 by 6 chares, chare (x, y) does 1 + x + y updates, and each is a launch of its own.
    let launches = |flags| {
        host(&format!("{SMALL} -n --engine per-chare {flags}")).measured(0).rows()[0].number("launches")
    };
    assert_eq!(launches("-m 12"), 6.0 * launches(""));
}

/// The chares of each rank at the end.
fn balanced(device: &str, flags: &str) -> (Row, Vec<f64>) {
    let folder = tempfile::tempdir().unwrap();
    let row = on(device, &format!("{flags} -a --per-rank-csv ranks.csv")).ranks(2).within(&folder).passes();
    let ranks = Row::read(folder.path().join("ranks.csv"));
    assert_eq!(ranks.iter().map(|rank| rank.number("migrations")).sum::<f64>(), row.number("migrations"));
    (row, ranks.iter().map(|rank| rank.number("chares")).collect())
}

/// Rank 0 has the chares at the origin. Their load is so much less that no disturbance can hide it.
#[test]
fn measured_load_leaves_the_busier_rank() {
    need!(Need::Mpi);
    let (row, chares) =
        balanced("host", "-W 64 -H 2048 -w 64 -h 64 -i 200 -m 64 -l 20 --threads 1 +balancer RefineLB");
    assert!(
        chares[0] > chares[1] && chares[0] + chares[1] == 32.0 && row.number("migration_us") > 0.0,
        "{row:?}"
    );
    assert!(
        row.number("load_ratio_before") > 1.0 && row.text("rank_loads").split(';').count() == 11,
        "{row:?}"
    );
}

#[test]
fn the_price_of_a_move_is_measured_on_the_path_that_it_took() {
    need!(Need::Mpi);
    let price = |flags: &str| {
        let ran = host(&format!("{SMALL} -a --balancer rotate {flags}")).ranks(2).exits(0);
        ran.stdout.lines().find_map(|line| Some(line.strip_prefix("Price of a move: ")?.to_owned()))
    };
    let over_ipc = price("-l 6 --transport ipc").unwrap();
    assert!(over_ipc.contains(" GB/s over ipc, and "), "{over_ipc}");
    // With this latency, no move is quick enough to leave the price near the 4 GB/s that is assumed.
    let delayed = price("-l 6 --transport mpi --latency 10ms").unwrap();
    let (rate, _) = delayed.split_once(" GB/s over mpi, and ").unwrap();
    assert!(rate.parse::<f64>().unwrap() < 0.2, "{delayed}");
    assert_eq!(price("-l 100"), None);
}

#[test]
fn load_is_measured_on_cuda() {
    need!(Need::Mpi, Need::Cuda);
    let (row, _) = balanced("cuda", &format!("{SMALL} -m 3 -l 4 --fault slow:1@0 --balancer greedy"));
    assert!(row.text("digest") == small_digest() && row.number("migrations") > 0.0, "{row:?}");
    // Ranks that share the only GPU have none.
    assert_eq!(row.text("rank_loads").is_empty(), row.number("devices") < 2.0, "{row:?}");
    assert!(
        row.text("rank_loads").split([';', ' ']).all(|load| !load.ends_with(":0.0") && load != "0.0"),
        "{row:?}"
    );
}

#[test]
fn memory_and_registrations_are_flat_over_1000_rotations() {
    need!(Need::Mpi);
    for mode in ["-a", "-a -r"] {
        let run = |rotations: u32| {
            let flags = format!("-W 128 -H 64 -w 32 -h 32 -u 1 -i {rotations} {ROTATE} {mode}");
            let folder = tempfile::tempdir().unwrap();
            let peak = peaks_mib(host(&format!("{flags} --csv out.csv")).within(&folder), 2)[1];
            (peak, Row::read(folder.path().join("out.csv")).remove(0))
        };
        let [(few_mib, few), (many_mib, many)] = [50, 1000].map(run);
        assert_eq!(
            [many.text("migrations"), many.text("verified"), many.text("registrations_live")],
            ["8000", "pass", "0"]
        );
        // A rank's chares have 64 KiB, so keeping those of one rotation in 30 would show.
        assert!(many_mib < few_mib + 2.0, "{few_mib} MiB, then {many_mib}");
        assert!(
            many.number("registrations_peak") <= few.number("registrations_peak") + 4.0,
            "{few:?} {many:?}"
        );
    }
}

#[test]
fn a_finding_names_the_rank_that_its_chare_had_moved_to() {
    need!(Need::Mpi);
    // Chare (0,0) begins on rank 0.
    let ran = host(&format!("{SMALL} -a {ROTATE} --fault corrupt:1@5")).ranks(2).exits(3);
    ran.says(&["chare (0,0) on rank 1 read its", "1 of 1440 messages bad"]);
}

#[test]
fn a_rank_that_is_lost_during_a_migration_ends_the_job() {
    need!(Need::Mpi);
    let failing =
        |kind| host(&format!("{SMALL} -a --balancer rotate -l 4 --timeout 1s --fault {kind}:1@8")).ranks(3);
    failing("stall").exits(4).says(&["rank 1", "operations: "]);
    assert_ne!(failing("kill").run().status, Some(0));
    if test_support::launcher_spares_survivors() {
        failing("kill").launcher_flag("--enable-recovery").run().says(&["rank 1", "operations: "]);
    }
}

#[test]
fn a_fault_strikes_a_rank_whose_chares_have_all_left() {
    need!(Need::Mpi);
    host("-W 16 -H 16 -w 16 -h 16 -a -u 0 -i 8 --balancer rotate -l 4 --fault panic:0@6")
        .ranks(2)
        .exits(1)
        .says(&["--fault panic"]);
}

#[test]
fn a_balancer_with_one_device_says_that_it_can_do_nothing() {
    let row = host(&format!("{SMALL} -a --pes 2 -m 16 --balancer refine -l 2")).passes();
    assert!(row.text("warnings").contains("balancer-unused") && row.text("migrations") == "0", "{row:?}");
}

#[test]
fn the_trace_shows_each_move() {
    let folder = tempfile::tempdir().unwrap();
    host(&format!("{SMALL} -a --pes 2 --balancer rotate -l 5 --trace t.json --placement"))
        .within(&folder)
        .passes();
    let trace = std::fs::read_to_string(folder.path().join("t.json")).unwrap();
    assert_eq!(
        ["move", "balancing"].map(|name| trace.matches(&format!(r#""name":"{name}""#)).count()),
        [2 * 36, 2 * 2]
    );
}

#[test]
fn engines_that_cannot_migrate_say_why() {
    for (flags, why) in [("-a --engine dataflow", "one launch"), ("--engine plain-mpi", "keep their cells")] {
        overdecomp(&format!("{flags} --device host --balancer refine"))
            .exits(2)
            .says(&["cannot move blocks", why]);
    }
}
