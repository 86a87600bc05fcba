//! Where a wrong value began.

use super::check;
use super::machine::{SMALL, healthy, spoiled};
use crate::common::Table;

/// In the second repetition, each of these ranks has these bad messages, bad cells and bad routes.
fn ranks_with(failures: &[(u32, &str)]) -> String {
    let spoil = |rows: String, (rank, cells): &(u32, &str)| spoiled(&rows, &format!("1,r1,1,{rank},"), cells);
    failures.iter().fold(SMALL.rank_rows(healthy), spoil)
}

#[test]
fn the_rank_that_read_a_bad_message_is_named_and_not_those_with_more_bad_cells() {
    check(&[&ranks_with(&[(4, "0,900,"), (5, "1,20,6>5"), (9, "0,70,")])], "")
        .names(&[&[5]])
        .says("WRONG VALUES (path verbs): it read 1 bad message")
        .says("spread to 2 other ranks (numbers 4 and 9)");
}

#[test]
fn a_sender_is_named_if_several_ranks_read_bad_messages_from_it_alone() {
    check(&[&ranks_with(&[(4, "2,9,5>4"), (6, "1,9,5>6")])], "")
        .names(&[&[5]])
        .says("it sent bad messages to 2 other ranks");
}

#[test]
fn without_a_bad_message_the_rank_with_most_bad_cells_is_named() {
    check(&[&ranks_with(&[(4, "0,3,"), (5, "0,800,")])], "").names(&[&[5]]).says("likeliest origin");
}

#[test]
fn the_end_of_a_pair_that_read_a_bad_message_is_named() {
    for (cells, reader) in [("1,1,0", 2), ("1,0,1", 9)] {
        check(&[&spoiled(&SMALL.pair_rows(healthy), ",2,9,node0,", cells)], "").names(&[&[reader]]);
    }
}

#[test]
fn a_wrong_value_needs_no_peers() {
    check(&[&Table::new().case(&[("verified", "fail")], &[100.0]).csv()], "")
        .names(&[&[0]])
        .says("WRONG VALUES");
}

#[test]
fn a_host_or_a_link_that_corrupts_is_named_and_not_its_readers() {
    let rows = SMALL.pair_rows(healthy);
    let from_node1 = ["node0", "node2", "node3"]
        .iter()
        .fold(rows.clone(), |rows, to| spoiled(&rows, &format!(",node1,{to},"), "1,0,1"));
    check(&[&from_node1], "")
        .names(&[&[4, 5, 6, 7]])
        .says("host node1")
        .says("it sent bad messages to 12 other ranks");
    check(&[&spoiled(&rows, ",2,9,node0,", "2,1,1")], "").names(&[&[2, 9]]).says("both ways");
}

#[test]
fn an_error_does_not_spread_to_another_repetition() {
    check(&[&spoiled(&ranks_with(&[(5, "1,20,6>5")]), "1,r1,2,13,", "0,5000,")], "").names(&[&[5], &[13]]);
}

#[test]
fn a_row_that_is_given_twice_counts_once() {
    let rows = spoiled(&SMALL.pair_rows(healthy), ",2,9,node0,", "1,1,0");
    check(&[&rows, &rows], "").names(&[&[2]]).says("it read 3 bad messages");
}

#[test]
fn a_machine_whose_values_were_never_checked_is_not_accepted() {
    check(&[&SMALL.rank_rows(healthy).replace(",pass,", ",off,")], "")
        .cannot_tell("No run checked its values");
}
