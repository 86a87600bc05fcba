//! Which part is slow, and when nobody can tell.

use super::check;
use super::machine::{Machine, SMALL, healthy, slowed};
use crate::common::{Table, around};

#[test]
fn a_healthy_machine_is_accepted_although_its_links_and_gpus_are_of_two_kinds() {
    let machine = Machine { first_older: 8, ..SMALL };
    check(&[&machine.rank_rows(healthy), &machine.pair_rows(healthy)], "")
        .accepts()
        .says("8 ranks on Old GPU")
        .says("links within hosts over ipc")
        .says("links between hosts over verbs");
}

#[test]
fn a_slow_rank_is_named_and_not_those_that_wait_for_it() {
    let machine = Machine { ranks: 4, ..SMALL };
    for rank in 0..4 {
        check(&[&machine.rank_rows(slowed(1.5, |at| at.rank == rank))], "")
            .names(&[&[rank]])
            .says(&format!(
                "rank {rank} (host node0, visible GPU {rank}, New GPU, NIC mlx5_{rank}): SLOW (path verbs)"
            ))
            .says("against its peers' 0.");
        check(&[&machine.pair_rows(slowed(1.5, |at| at.touches(rank)))], "").names(&[&[rank]]);
    }
}

#[test]
fn a_slow_gpu_is_found_among_its_own_model() {
    let machine = Machine { first_older: 8, ..SMALL };
    // It is still faster than the older model.
    check(&[&machine.rank_rows(slowed(1.4, |at| at.rank == 2))], "").names(&[&[2]]);
}

#[test]
fn each_kind_of_slow_path_is_one_culprit() {
    let host = |rank| SMALL.host(rank);
    let of = |is_slow: &dyn Fn(u32, u32) -> bool| {
        check(&[&SMALL.pair_rows(slowed(2.0, |at| is_slow(at.rank, at.peer)))], "")
    };
    of(&|a, b| [a, b] == [2, 9] || [a, b] == [9, 2]).names(&[&[2, 9]]).says("the link between rank 2 (");
    of(&|a, b| [a, b] == [5, 6]).names(&[&[5, 6]]).says("from rank 5 to rank 6");
    of(&|_, b| b == 7).names(&[&[7]]).says("as a receiver");
    // A rank's own NIC, a host's uplink, and the way between two hosts.
    of(&|a, b| (a == 7 || b == 7) && host(a) != host(b)).names(&[&[7]]).says("path verbs");
    of(&|a, b| (host(a) == 1) != (host(b) == 1)).names(&[&[4, 5, 6, 7]]).says("the network of host node1");
    of(&|a, b| host(a).min(host(b)) == 0 && host(a).max(host(b)) == 3)
        .names(&[&[0, 1, 2, 3, 12, 13, 14, 15]])
        .says("the link between host node0");
}

#[test]
fn a_rank_that_is_slow_in_part_of_a_soak_is_named() {
    let rows = Machine { reps: 40, ..SMALL }.rank_rows(slowed(1.5, |at| at.rank == 3 && at.rep >= 30));
    check(&[&rows], "").names(&[&[3]]).says("in 10 of 40 repetitions (30 to 39)");
    let rows =
        Machine { reps: 40, ..SMALL }.rank_rows(slowed(3.0, |at| at.rank == 3 && (8..22).contains(&at.rep)));
    check(&[&rows], "").names(&[&[3]]).says("in 14 of 40 repetitions (8 to 21)");
}

#[test]
fn bad_luck_in_two_repetitions_names_nobody() {
    let slowdown = slowed(3.0, |at| at.rank == 3 && at.rep > 0);
    check(&[&SMALL.rank_rows(&slowdown), &SMALL.pair_rows(&slowdown)], "").accepts();
}

#[test]
fn a_rank_that_is_slow_in_most_of_many_repetitions_is_named() {
    let rows = Machine { reps: 12, ..SMALL }.rank_rows(slowed(3.0, |at| at.rank == 3 && at.rep % 3 > 0));
    check(&[&rows], "").names(&[&[3]]);
}

#[test]
fn the_tolerance_says_how_slow_is_slow() {
    let rows = SMALL.rank_rows(slowed(1.4, |at| at.rank == 3));
    check(&[&rows], "--tolerance 30").names(&[&[3]]);
    check(&[&rows], "--tolerance 50%").accepts();
}

#[test]
fn with_too_few_peers_or_too_much_noise_it_cannot_tell() {
    for ranks in [1, 2] {
        let rows = Machine { ranks, ..SMALL }.rank_rows(slowed(3.0, |at| at.rank == 0));
        check(&[&rows], "").cannot_tell("too few peers");
    }
    check(&[&SMALL.rank_rows(slowed(3.0, |at| at.rank > 1))], "").cannot_tell("most may be slow");
    check(&[&Machine { first_older: 15, ..SMALL }.rank_rows(healthy), &SMALL.pair_rows(healthy)], "")
        .cannot_tell("1 rank (number 15)");
    let noisy = Machine { noise: 0.45, reps: 1, ..SMALL };
    check(&[&noisy.pair_rows(healthy)], "").cannot_tell("too much noise");
}

#[test]
fn runs_of_one_command_on_several_hosts_are_peers() {
    let hosts = [("a", 100.0), ("b", 101.0), ("c", 190.0), ("d", 99.0)];
    let table =
        hosts.iter().fold(Table::new(), |table, (host, time)| table.case(&[("host", host)], &around(*time)));
    check(&[&table.csv()], "").names(&[&[0]]).says("rank 0 (host c");
    check(&[&table.csv(), &SMALL.rank_rows(healthy)], "").names(&[&[0]]);
}

#[test]
fn a_bad_file_is_refused_with_its_line() {
    let (ranks, pairs) = (SMALL.rank_rows(healthy), SMALL.pair_rows(healthy));
    check(&[&ranks.replacen("1,r1,0,1,", "1,r1,0,one,", 1)], "").exits(1).says("line 3").says("rank");
    check(&[&pairs.replacen(",0,1,node0", ",0,0,node0", 1)], "").exits(1).says("is also rank_a");
    check(&[&format!("{}\n", ranks.lines().next().unwrap())], "").exits(1).says("no rows");
}

#[test]
fn a_few_slow_parts_are_named_although_they_touch_most_paths() {
    let is_slow = |a: u32, b: u32| SMALL.host(a) != SMALL.host(b) && (a < 8 || b < 8);
    check(&[&SMALL.pair_rows(slowed(4.0, |at| is_slow(at.rank, at.peer)))], "")
        .names(&[&[0, 1, 2, 3], &[4, 5, 6, 7]]);
    let one_host = Machine { ranks: 8, per_host: 8, ..SMALL };
    check(&[&one_host.pair_rows(slowed(4.0, |at| at.rank < 3 || at.peer < 3))], "").names(&[
        &[0],
        &[1],
        &[2],
    ]);
    let two_hosts = Machine { ranks: 8, ..SMALL };
    let most_between = slowed(4.0, |at| at.rank / 4 != at.peer / 4 && at.rank % 4 != at.peer % 4);
    assert!(check(&[&two_hosts.pair_rows(most_between)], "").culprits().is_empty());
    // Two islands of fast links are how a machine may be built.
    assert!(
        check(&[&one_host.pair_rows(slowed(4.0, |at| at.rank / 4 != at.peer / 4))], "").culprits().is_empty()
    );
}

#[test]
fn a_rank_that_fell_back_to_a_slower_transport_is_named() {
    let fallen_back = |pairs: &[&str]| {
        let is_it = |a: u32, b: u32| pairs.contains(&&format!("{},{}", a.min(b), a.max(b))[..]);
        let row = |row: &str| {
            let ranks = Vec::from_iter(row.split(',').skip(11).take(2).filter_map(|rank| rank.parse().ok()));
            (if matches!(ranks[..], [a, b] if is_it(a, b)) { row.replace("ipc", "mpi") } else { row.into() })
                + "\n"
        };
        check(
            &[&String::from_iter(
                SMALL.pair_rows(slowed(8.0, |at| is_it(at.rank, at.peer))).lines().map(row),
            )],
            "",
        )
    };
    fallen_back(&["4,5", "5,6", "5,7"]).names(&[&[5]]).says("(path mpi): where its peers use ipc");
    fallen_back(&["4,5"]).names(&[&[4, 5]]);
}
