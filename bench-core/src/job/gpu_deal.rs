//! Dealing a host's GPUs to its ranks, each of which may see other GPUs, and in another order.
//!
//! This is bipartite matching by augmenting paths: a rank that finds all its GPUs taken asks their
//! holders to move to others that they see.

use std::collections::{BTreeMap, BTreeSet};

/// The ordinals of each rank's GPUs, given the identities of those that it sees, by ordinal.
///
/// Each rank gets from one to `most`. As few ranks share a GPU as the lists allow, and only a GPU that
/// would otherwise idle becomes a rank's second.
pub(super) fn deal<Gpu: Ord>(visible: &[&[Gpu]], most: usize) -> Vec<Vec<usize>> {
    let ranks = 0..visible.len();
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    ranks.clone().for_each(|rank| alike.entry(visible[rank]).or_default().push(rank));

    // Ranks with one list start at even steps along it, as a launcher spreads them over the sockets.
    let mut table = Table { wishes: vec![Vec::new(); visible.len()], holders: BTreeMap::new() };
    for (list, group) in &alike {
        for (place, &rank) in group.iter().enumerate() {
            table.wishes[rank].extend(list.iter());
            table.wishes[rank].rotate_left(place * list.len() / group.len());
        }
    }
    let mut waiting: Vec<_> = ranks.clone().collect();
    for sharers in 1..=visible.len() {
        waiting.retain(|&rank| !table.give(rank, sharers, &mut BTreeSet::new()));
    }
    let mut wanting: Vec<_> = ranks.collect();
    for _ in 1..most {
        wanting.retain(|&rank| table.give(rank, 1, &mut BTreeSet::new()));
    }

    // Ranks with one list can swap GPUs freely, so they take theirs in order: neighbours get neighbours.
    let mut dealt = vec![Vec::new(); visible.len()];
    for (list, group) in &alike {
        let held = |rank| (0..list.len()).filter(|&at| table.holds(rank, &list[at])).collect::<Vec<_>>();
        let mut ordinals: Vec<_> = group.iter().flat_map(|&rank| held(rank)).collect();
        ordinals.sort();
        for &rank in group {
            dealt[rank] = ordinals.drain(..held(rank).len()).collect();
        }
    }
    dealt
}

struct Table<'a, Gpu> {
    /// Each rank's GPUs, the one that it likes best first.
    wishes: Vec<Vec<&'a Gpu>>,
    holders: BTreeMap<&'a Gpu, Vec<usize>>,
}

impl<'a, Gpu: Ord> Table<'a, Gpu> {
    fn holders(&self, gpu: &Gpu) -> &[usize] {
        self.holders.get(gpu).map_or(&[], Vec::as_slice)
    }

    fn holds(&self, rank: usize, gpu: &Gpu) -> bool {
        self.holders(gpu).contains(&rank)
    }

    /// Gives `rank` one more GPU, if that can be done with at most `sharers` ranks on each GPU that it touches.
    fn give(&mut self, rank: usize, sharers: usize, asked: &mut BTreeSet<&'a Gpu>) -> bool {
        let mut others: Vec<_> =
            self.wishes[rank].iter().copied().filter(|gpu| !self.holds(rank, gpu)).collect();
        // Nobody is asked to move while there is room elsewhere.
        others.sort_by_key(|gpu| self.holders(gpu).len() >= sharers);
        for gpu in others {
            if !asked.insert(gpu) {
                continue;
            }
            let mut holders = self.holders(gpu).to_vec();
            if holders.len() >= sharers {
                let Some(moved) = holders.iter().position(|&holder| self.give(holder, sharers, asked)) else {
                    continue;
                };
                holders.remove(moved);
            }
            holders.push(rank);
            self.holders.insert(gpu, holders);
            return true;
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The GPUs themselves, not their ordinals.
    fn dealt(visible: &[&[usize]], most: usize) -> Vec<Vec<usize>> {
        let gpus = |(ordinals, list): (Vec<usize>, &&[usize])| ordinals.iter().map(|&at| list[at]).collect();
        deal(visible, most).into_iter().zip(visible).map(gpus).collect()
    }

    #[test]
    fn ranks_with_one_list_take_it_in_blocks() {
        let all: &[usize] = &[0, 1, 2, 3, 4, 5, 6, 7];
        assert_eq!(dealt(&[all; 2], 1), [[0], [4]]);
        assert_eq!(dealt(&[all; 2], 2), [[0, 1], [4, 5]]);
        assert_eq!(dealt(&[all; 3], 9), [&[0, 1, 2][..], &[3, 4, 5], &[6, 7]]);
        assert_eq!(dealt(&[&all[..2]; 4], 2), [[0], [0], [1], [1]]);
        assert_eq!(dealt(&[all; 256], 1).concat(), (0..256).map(|rank| rank / 32).collect::<Vec<_>>());
    }

    #[test]
    fn a_rank_keeps_the_gpu_that_only_it_puts_first() {
        assert_eq!(dealt(&[&[2, 0, 1], &[0, 1, 2], &[1, 2, 0]], 1), [[2], [0], [1]]);
    }

    const GPUS: usize = 5;

    /// Smaller is better: the ranks on each shared GPU from the most down, the idle GPUs, and the GPUs
    /// of each rank from the most down.
    fn cost(deal: &[Vec<usize>]) -> (Vec<usize>, usize, Vec<usize>) {
        let descending = |mut counts: Vec<usize>| {
            counts.sort_by(|a, b| b.cmp(a));
            counts
        };
        let loads = (0..GPUS).map(|gpu| deal.iter().filter(|own| own.contains(&gpu)).count());
        let shared = loads.clone().filter(|&load| load > 1).collect();
        let idle = loads.filter(|&load| load == 0).count();
        (descending(shared), idle, descending(deal.iter().map(Vec::len).collect()))
    }

    /// Every way to give each rank from one to `most` of its GPUs.
    fn every_deal(visible: &[&[usize]], most: usize) -> Vec<Vec<Vec<usize>>> {
        visible.iter().fold(vec![Vec::new()], |deals, list| {
            let subset =
                |bits: u32| (0..list.len()).filter(|at| bits >> at & 1 == 1).map(|at| list[at]).collect();
            let hands: Vec<Vec<usize>> = (1..1u32 << list.len())
                .filter(|bits| bits.count_ones() as usize <= most)
                .map(subset)
                .collect();
            let extend = |deal: &Vec<_>, hand: &Vec<_>| [&deal[..], std::slice::from_ref(hand)].concat();
            deals.iter().flat_map(|deal| hands.iter().map(move |hand| extend(deal, hand))).collect()
        })
    }

    #[test]
    fn no_deal_shares_less_or_idles_less() {
        for seed in 0..600 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (ranks, most) = (random.usize(1..=5), random.usize(1..=3));
            let mut lists: Vec<Vec<usize>> = Vec::new();
            for rank in 0..ranks {
                let mut list: Vec<_> = (0..GPUS).collect();
                random.shuffle(&mut list);
                list.truncate(random.usize(1..=GPUS.min(8 - ranks)));
                lists.push(if rank > 0 && random.bool() {
                    lists[random.usize(..rank)].clone()
                } else {
                    list
                });
            }
            let visible: Vec<_> = lists.iter().map(Vec::as_slice).collect();
            let (ours, all) = (dealt(&visible, most), every_deal(&visible, most));
            let case = format!("seed {seed}: {visible:?} with {most} PEs gave {ours:?}");
            assert!(all.contains(&ours), "{case}");
            assert_eq!(Some(cost(&ours)), all.iter().map(|deal| cost(deal)).min(), "{case}");
        }
    }
}
