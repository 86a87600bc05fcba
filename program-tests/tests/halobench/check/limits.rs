//! The user's limits. The healthy machine takes about 1 ms for an iteration, and 80 µs and 25 GB/s between hosts.

use super::check;
use super::machine::{Machine, SMALL, healthy, slowed};

#[test]
fn a_machine_within_its_limits_is_accepted() {
    let limits = "--max-iteration-time 1.2ms --max-latency 100us --min-bandwidth 160Gbit/s";
    check(&[&SMALL.rank_rows(healthy), &SMALL.pair_rows(healthy)], limits).accepts();
}

#[test]
fn a_machine_that_is_slow_all_over_misses_them() {
    let (ranks, pairs) = (SMALL.rank_rows(|_| 2.0), SMALL.pair_rows(|_| 2.0));
    check(&[&ranks, &pairs], "").accepts();
    for limit in ["--max-iteration-time 1.2ms", "--max-latency 100us", "--min-bandwidth 20GB/s"] {
        check(&[&ranks, &pairs], limit).exits(3).says("LIMIT MISSED").says("REJECTED: 1 culprit.");
    }
}

#[test]
fn a_missed_limit_is_put_down_to_the_slow_rank() {
    let rows = SMALL.rank_rows(slowed(2.0, |at| at.rank == 6));
    check(&[&rows], "--max-iteration-time 1.2ms").names(&[&[6]]).says("against a limit of");
}

#[test]
fn only_a_limit_shows_that_the_link_between_two_hosts_is_slow_both_ways() {
    let two = Machine { ranks: 8, ..SMALL };
    let rows = two.pair_rows(slowed(5.0, |at| two.host(at.rank) != two.host(at.peer)));
    check(&[&rows], "").accepts().says("all parts may be equally slow");
    check(&[&rows], "--min-bandwidth 20GB/s")
        .names(&[&[0, 1, 2, 3, 4, 5, 6, 7]])
        .says("the link between host node0");
}

#[test]
fn links_within_and_between_hosts_have_limits_of_their_own() {
    let rows = SMALL.pair_rows(slowed(2.0, |at| at.rank / 4 == at.peer / 4));
    check(&[&rows], "--min-bandwidth within=90GB/s,between=20GB/s --max-latency between=100us,within=25us")
        .accepts();
    for limit in ["--min-bandwidth within=150GB/s,between=20GB/s", "--max-latency within=15us"] {
        check(&[&rows], limit).exits(3).says("nearly all links within hosts").says("REJECTED: 1 culprit.");
    }
    check(&[&rows], "--max-latency inside=15us").exits(2).says("within=VALUE,between=VALUE");
}

#[test]
fn hosts_that_were_not_measured_are_not_accepted() {
    check(&[&SMALL.rank_rows(healthy)], "--hosts 4").accepts();
    check(&[&SMALL.rank_rows(healthy)], "--hosts 5").cannot_tell("Only 4 of 5 hosts");
}

#[test]
fn a_limit_that_nothing_tested_is_not_met() {
    check(&[&SMALL.rank_rows(healthy)], "--min-bandwidth 1GB/s").cannot_tell("Give a file of pingpong");
    check(&[&SMALL.rank_rows(healthy)], "--max-latency soon").exits(2).says("such as 4us");
}
