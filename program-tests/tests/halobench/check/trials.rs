//! How often it finds a rank and a link that are 30% slow, under 5% noise and with one repetition.

use super::check;
use super::machine::{Machine, SMALL, healthy, slowed};

pub fn noisy_machine(ranks: u32, seed: u64) -> Machine {
    Machine { ranks, per_host: 8, reps: 1, noise: 0.05, seed, ..SMALL }
}

/// Each file is judged by itself. A trial has a false alarm if any of them, or the healthy machine's, raises one.
fn trials(ranks: u32, count: u64) {
    let (mut found, mut false_alarms) = (0, 0);
    for seed in 0..count {
        let (machine, mut random) = (noisy_machine(ranks, seed), fastrand::Rng::with_seed(seed));
        let mut picks: Vec<_> = (0..ranks).collect();
        random.shuffle(&mut picks);
        let (rank, link) = (vec![picks[0]], vec![picks[1].min(picks[2]), picks[1].max(picks[2])]);
        let slowdown = slowed(1.3, |at| at.touches(rank[0]) || at.touches(link[0]) && at.touches(link[1]));
        let by_ranks = check(&[&machine.rank_rows(&slowdown)], "").culprits();
        let by_pairs = check(&[&machine.pair_rows(&slowdown)], "").culprits();
        let other = noisy_machine(ranks, count + seed);
        let of_healthy = check(&[&other.rank_rows(healthy), &other.pair_rows(healthy)], "");
        let is_accepted = of_healthy.code == 0;

        found += u64::from(by_ranks.contains(&rank) && by_pairs.contains(&rank) && by_pairs.contains(&link));
        let names_another = by_ranks.iter().chain(&by_pairs).any(|named| ![&rank, &link].contains(&named));
        if names_another || !is_accepted {
            println!(
                "seed {seed}: {rank:?} and {link:?} are slow; named {by_ranks:?} and {by_pairs:?}\n{}",
                of_healthy.verdict()
            );
        }
        false_alarms += u64::from(names_another || !is_accepted);
    }
    println!("{ranks} ranks, {count} trials: both found in {found}, a false alarm in {false_alarms}");
    assert!(100 * found >= 95 * count && 100 * false_alarms <= 5 * count);
}

#[test]
fn among_32_ranks() {
    trials(32, 20);
}

#[test]
#[ignore = "it takes minutes; scripts/test-check runs it"]
fn among_512_ranks() {
    trials(512, 100);
}
