//! The example against what Charm++'s `jacobi2d` (commit 2ff9e1559) printed for the same flags.

use test_support::{Launch, Need, need, program};

const CHARM: &str = include_str!("../../data/jacobi2d-W12-H8-w4-h4-i7-u2.txt");

/// The blocks as they were printed, but for ghosts from a neighbour, which are stale in Charm++'s.
fn without_inner_ghosts(text: &str) -> Vec<String> {
    let lines = text.lines().skip_while(|line| !line.starts_with('[')).enumerate();
    let masked = lines.map(|(index, line)| {
        let in_ring = |column| matches!(index % 7, 1 | 6) || index % 7 > 0 && matches!(column, 0 | 5);
        let hide = |(column, cell)| {
            if in_ring(column) && !matches!(cell, "" | "0.000000" | "1.000000") { "ghost" } else { cell }
        };
        line.split(' ').enumerate().map(hide).collect::<Vec<_>>().join(" ")
    });
    masked.collect()
}

fn prints_what_charm_does(ranks: u32, extra: &str) {
    for (flags, reuse) in [("", "staged"), ("-z", "double"), ("-a", "callback-double")] {
        let ran =
            Launch::new(program("jacobi2d"), &format!("-W 12 -H 8 -w 4 -h 4 -i 7 -u 2 -p {flags} {extra}"))
                .ranks(ranks)
                .exits(0);
        ran.says(&[&format!("Reuse: {reuse},"), "Verification: PASS"]);
        assert_eq!(without_inner_ghosts(&ran.stdout), without_inner_ghosts(CHARM));
    }
}

#[test]
fn prints_charms_values() {
    prints_what_charm_does(1, "");
    prints_what_charm_does(1, "-y +p2");
}

#[test]
fn prints_charms_values_from_several_ranks() {
    need!(Need::Mpi);
    prints_what_charm_does(4, "");
}

#[test]
fn prints_charms_values_on_cuda() {
    need!(Need::Cuda);
    prints_what_charm_does(1, "--device cuda");
}

fn small(flags: &str) -> Launch {
    Launch::new(program("jacobi2d"), &format!("-W 12 -H 8 -w 4 -h 4 -z {flags}"))
}

#[test]
fn a_charm_command_line_runs_with_one_warning_for_what_means_nothing_here() {
    let ran = small(
        "+ppn 1 --charm +gpumap block +gpucommbuffer 128 +gpuipceventpool256 +gpupool +pemap L0,4 +allgpus -i 7",
    )
    .measured(0);
    let columns = ["engine", "registration", "init", "pes", "iters", "verified"];
    let row = &ran.rows()[0];
    assert_eq!(columns.map(|name| row.text(name)), ["per-chare", "per-message", "classic", "1", "7", "pass"]);
    ran.says(&["ignoring +gpumap +gpucommbuffer +gpuipceventpool +gpupool +pemap +allgpus:"]);
    assert_eq!(ran.stderr.matches("ignoring").count(), 1);
}

#[test]
fn a_count_of_pes_may_be_joined_to_its_option() {
    for flags in ["+ppn 2", "++ppn 2", "+ppn2", "+ppn=2", "+p=2", "+p2 +ppn 2", "+gpumap +p2"] {
        assert_eq!(small(flags).passes().text("pes"), "2", "{flags}");
    }
}

#[test]
fn unknown_options_are_refused_together() {
    small("+pnn 2 +gpushm +partitions 2").exits(2).says(&["+pnn, +partitions are not", "drop them"]);
}
