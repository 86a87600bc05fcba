//! `--baseline`: each rank and link against its own earlier figures.

use super::cluster::Cluster;
use super::machine::{Machine, SMALL, healthy, slowed, with_column};
use super::wiring::described;
use crate::common::{Outcome, Scratch};

fn against(earlier: &str, now: &str) -> Outcome {
    let scratch = Scratch::new();
    scratch.write("earlier.csv", earlier);
    scratch.write("now.csv", now);
    scratch.run("check now.csv --baseline earlier.csv")
}

#[test]
fn it_settles_what_cannot_be_told_from_wiring() {
    let [sound, halved] = ["dgx1", "dgx1-two-links-halved"].map(|name| described(name).0);
    against(&sound.rows(1), &sound.rows(2)).accepts().says("The baseline is of 2026-11-02");
    against(&sound.rows(1), &halved.rows(2))
        .names(&[&[0, 3], &[2, 3]])
        .says("DRIFTED")
        .says("its baseline's 48");
}

#[test]
fn it_finds_a_machine_that_has_slowed_all_over() {
    let mut cluster = described("power9-x3").0;
    let earlier = cluster.rows(1);
    cluster
        .links
        .iter_mut()
        .flatten()
        .filter(|link| link.transport == "verbs")
        .for_each(|link| link.gb_s *= 0.7);
    against(&earlier, &cluster.rows(2))
        .exits(3)
        .says("nearly all links between hosts")
        .says("REJECTED: 1 culprit");
}

#[test]
fn it_names_the_rank_that_has_drifted_where_peers_are_too_few() {
    let (earlier, now) = (Machine { ranks: 2, ..SMALL }, Machine { ranks: 2, seed: 2, ..SMALL });
    against(&earlier.rank_rows(healthy), &now.rank_rows(healthy)).accepts();
    against(&earlier.rank_rows(healthy), &now.rank_rows(slowed(1.4, |at| at.rank == 1)))
        .names(&[&[1]])
        .says("DRIFTED");
}

#[test]
fn healthy_clusters_have_not_drifted() {
    for seed in 0..10 {
        let cluster = Cluster::made_up(3, &mut fastrand::Rng::with_seed(seed));
        against(&cluster.rows(seed), &cluster.rows(100 + seed)).accepts();
    }
}

#[test]
fn one_that_shows_nothing_is_no_reason_to_accept() {
    let cluster = described("power9-x3").0;
    against(&cluster.rows(1), &cluster.rows(1)).cannot_tell("holds runs that are being judged");
    against(&cluster.rows(1).replace("node", "other"), &cluster.rows(2))
        .cannot_tell("has none of these ranks and links");
    against("", &cluster.rows(2)).exits(1).says("cannot read the baseline");
}

#[test]
fn one_that_has_few_of_the_links_is_no_reason_to_accept() {
    let cluster = described("power9-x3").0;
    let renamed = cluster.rows(1).replace("node1", "other1").replace("node2", "other2");
    against(&renamed, &cluster.rows(2))
        .cannot_tell("nothing to compare with 120 of 132 paths")
        .says("also has hosts other1");
}

#[test]
fn the_slices_of_one_gpu_are_told_apart() {
    let sliced = |seed| {
        let rows = Machine { ranks: 2, seed, ..SMALL }.rank_rows(slowed(2.0, |at| at.rank == 0));
        let rows = with_column(&rows, "gpu_uuid", |row| format!("MIG-{}", row.split(',').nth(3).unwrap()));
        with_column(&rows, "gpu_pci", |_| "0000:1b:00.0".into())
    };
    against(&sliced(1), &sliced(2)).accepts();
}
