//! Machines whose healthy links differ: real ones, and made-up clusters.

use fastrand::Rng;
use serde_json::Value;

use super::check;
use super::cluster::{Cluster, Link};
use super::machine::{with_column, without};

/// A machine of `machines.json`, and the ranks of each of its bad parts.
pub fn described(name: &str) -> (Cluster, Vec<Vec<u32>>) {
    let all: Value = serde_json::from_str(include_str!("../../../data/machines.json")).unwrap();
    let (machine, index) = (&all["machines"][name], |value: &Value| value.as_u64().unwrap() as usize);
    let types = Vec::from_iter(
        machine["hosts"].as_array().unwrap().iter().map(|it| &all["types"][it.as_str().unwrap()]),
    );
    let transport = |has_peer_access: &Value| if *has_peer_access == 0 { "mpi" } else { "ipc" };
    let link = |[host_a, a]: [usize; 2], [host_b, b]: [usize; 2]| {
        let (own, leaves) = (types[host_a], &machine["leaves"]);
        let between_us = if leaves.is_null() {
            3.3
        } else if leaves[host_a] == leaves[host_b] {
            1.0
        } else {
            1.5
        };
        match host_a == host_b {
            true => Link {
                gb_s: own["gb_s"][a][b].as_f64().unwrap(),
                us: own["us"][a][b].as_f64().unwrap_or(2.0),
                transport: transport(&own["has_peer_access"][a][b]),
            },
            false => Link { gb_s: 24.0, us: between_us, transport: "verbs" },
        }
    };
    let mut cluster = Cluster::new(
        vec![(0, "GPU"); types.len()],
        |host| types[host]["gb_s"].as_array().unwrap().len(),
        link,
    );
    let mut bad = Vec::from_iter((name == "riser").then(|| vec![6]));
    for change in machine["changes"].as_array().into_iter().flatten() {
        let ends = [1, 2].map(|end| cluster.rank(index(&change[0]), index(&change[end])));
        cluster.change(ends, |link| {
            (link.gb_s, link.transport) = (change[3].as_f64().unwrap(), transport(&change[4]))
        });
        bad.push(ranks_of(ends));
    }
    (cluster, bad)
}

fn ranks_of([a, b]: [usize; 2]) -> Vec<u32> {
    vec![a.min(b) as u32, a.max(b) as u32]
}

#[test]
fn each_described_machine_gets_its_right_verdict_under_any_noise() {
    let all: Value = serde_json::from_str(include_str!("../../../data/machines.json")).unwrap();
    for (name, machine) in all["machines"].as_object().unwrap() {
        let (cluster, bad) = described(name);
        let right: &[i32] = match machine["right"].as_str().unwrap() {
            "accepted" => &[0],
            "rejected" => &[3],
            "not rejected" => &[0, 1],
            "not accepted" => &[1, 3],
            other => panic!("{other}"),
        };
        for seed in 0..20 {
            let checked = check(&[&cluster.rows(seed)], "");
            let names_the_bad = checked.code != 3 || checked.culprits() == bad;
            assert!(
                right.contains(&checked.code) && names_the_bad,
                "{name}, seed {seed}:\n{}{}",
                checked.stdout,
                checked.stderr
            );
        }
    }
}

#[test]
fn a_pair_that_fell_back_is_named_although_other_pairs_always_use_that_transport() {
    check(&[&described("dgx1-x4-pair-lost").0.rows(1)], "")
        .names(&[&[8, 9]])
        .says("(path mpi): where its peers use ipc");
}

#[test]
fn the_doubt_about_a_lopsided_host_points_at_no_healthy_link() {
    let checked = check(&[&described("dgx1-two-links-halved").0.rows(1)], "").cannot_tell("rank no. 3");
    assert!(!checked.stdout.contains("latency"), "{}", checked.stdout);
}

#[test]
fn hosts_under_their_own_switch_are_no_culprits_when_a_sample_misses_their_link() {
    let link = |[a, _]: [usize; 2], [b, _]: [usize; 2]| Link {
        gb_s: if (a < 2) == (b < 2) { 24.0 } else { 12.0 },
        us: 2.0,
        transport: "verbs",
    };
    let rows =
        with_column(&Cluster::new(vec![(0, "GPU"); 20], |_| 1, link).rows(1), "sample", |_| "18".into());
    check(&[&without(&without(&rows, ",node0,node1,"), ",node1,node0,")], "")
        .cannot_tell("hosts node0 and node1");
}

fn healthy_trials(count: u64) {
    let mut by_status = [0; 4];
    for seed in 0..count {
        let mut random = Rng::with_seed(seed);
        let cluster = Cluster::made_up(random.usize(1..=16), &mut random);
        // One GPU has no link.
        if cluster.ranks.len() > 1 {
            let checked = check(&[&cluster.rows(seed)], "");
            by_status[checked.code as usize] += 1;
            if checked.code != 0 {
                println!(
                    "seed {seed}, {} hosts, {} ranks:\n{}",
                    cluster.hosts.len(),
                    cluster.ranks.len(),
                    checked.verdict()
                );
            }
        }
    }
    let [accepted, undecided, _, rejected] = by_status;
    println!("healthy clusters: {accepted} accepted, {undecided} undecided, {rejected} rejected");
    assert!(100 * rejected <= count && accepted > 2 * undecided);
}

/// The link is within a host or between two, with equal chances. Both its hosts have two like ones or more.
fn half_rate_trials(count: u64) {
    let mut named_alone = 0;
    for seed in 0..count {
        let mut random = Rng::with_seed(1_000_000 + seed);
        let (mut cluster, ends) = loop {
            let cluster = Cluster::made_up(random.usize(3..=16), &mut random);
            let host = |rank: usize| cluster.ranks[rank][0];
            let is_common =
                |rank| cluster.hosts.iter().filter(|it| **it == cluster.hosts[host(rank)]).count() >= 3;
            let (a, is_within) = (random.usize(..cluster.ranks.len()), random.bool());
            let others = (0..cluster.ranks.len())
                .filter(|&b| b != a && is_common(b) && (host(a) == host(b)) == is_within);
            if let Some(b) = random.choice(Vec::from_iter(others)).filter(|_| is_common(a)) {
                break (cluster, [a, b]);
            }
        };
        cluster.change(ends, |link| link.gb_s /= 2.0);
        let checked = check(&[&cluster.rows(seed)], "");
        match checked.culprits() == [ranks_of(ends)] {
            true => named_alone += 1,
            false => println!(
                "seed {seed}, {} hosts, link {:?}:\n{}",
                cluster.hosts.len(),
                ends.map(|end| cluster.ranks[end]),
                checked.verdict()
            ),
        }
    }
    println!("a link at half its rate was named alone in {named_alone} of {count} clusters");
    assert!(100 * named_alone >= 95 * count);
}

#[test]
fn healthy_clusters_are_seldom_rejected() {
    healthy_trials(100);
}

#[test]
fn a_link_at_half_its_rate_is_named_alone() {
    half_rate_trials(40);
}

#[test]
#[ignore = "it takes minutes; scripts/test-check runs it"]
fn of_a_thousand_healthy_clusters() {
    healthy_trials(1000);
}

#[test]
#[ignore = "it takes minutes; scripts/test-check runs it"]
fn of_a_thousand_clusters_with_a_slow_link() {
    half_rate_trials(1000);
}
