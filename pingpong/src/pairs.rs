//! Which pairs of ranks are measured, and which of them at once. Every rank works out the same.

use std::collections::BTreeMap;

use device_buffer::Rank;

/// The rank that sends first, and so sends the window, and its peer.
pub type Pair = [Rank; 2];

/// Pairs that are measured at once.
pub struct Turn {
    pub number: usize,
    pub pairs: Vec<Pair>,
}

pub struct Schedule {
    /// Each rank's host.
    pub hosts: Vec<usize>,
    /// The most rounds within hosts, and the most between them.
    pub sample: Option<u32>,
    pub one_at_a_time: bool,
}

/// One round of a round-robin tournament, by the circle method: the last seat stays, and the others turn.
fn round_robin(players: &[Rank], round: usize) -> impl Iterator<Item = Pair> {
    let turning = rounds_for(players.len());
    let seats = (0..turning.div_ceil(2)).filter(move |_| round < turning).map(move |step| match step {
        0 => [round, turning],
        _ => [(round + step) % turning, (round + turning - step) % turning],
    });
    // Of an odd number, the one who faces the empty last seat rests.
    seats.filter_map(|[a, b]| Some([*players.get(a)?, *players.get(b)?]))
}

fn rounds_for(players: usize) -> usize {
    players.next_multiple_of(2) - 1
}

impl Schedule {
    /// Whether the seed also decides which pairs are measured at all.
    pub fn omits_pairs(&self) -> bool {
        self.sample.is_some_and(|rounds| (rounds as usize) < rounds_for(self.hosts.len()))
    }

    /// Each turn's pairs, no two of which share a rank. The `seed` decides which pairs meet in a round.
    ///
    /// Rounds within hosts come first, so that a pair runs beside pairs of its own kind. Each round has a turn for
    /// each direction; a job of two ranks has only the one from rank 0.
    pub fn turns(&self, seed: u64) -> impl Iterator<Item = Vec<Pair>> {
        let mut ranks: Vec<_> = (0..self.hosts.len() as u32).map(Rank).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut ranks);
        let mut by_host: BTreeMap<_, Vec<_>> = BTreeMap::new();
        ranks.iter().for_each(|&rank| by_host.entry(self.hosts[rank.index()]).or_default().push(rank));
        let most = self.sample.map_or(usize::MAX, |rounds| rounds as usize);
        let within = (0..by_host.values().map(|on_host| rounds_for(on_host.len())).max().unwrap_or(0))
            .map(move |round| {
                Vec::from_iter(by_host.values().flat_map(|on_host| round_robin(on_host, round)))
            })
            .filter(|round| !round.is_empty());
        let crosses = |[a, b]: &Pair| self.hosts[a.index()] != self.hosts[b.index()];
        let between = (0..rounds_for(ranks.len()))
            .map(move |round| round_robin(&ranks, round).filter(crosses).collect::<Vec<_>>())
            .filter(|round| !round.is_empty());

        // Which end sends first is left to the shuffle. In rank order, the first host would send on all its ranks at once.
        let both_ways = |round: Vec<Pair>| match self.hosts.len() {
            2 => vec![vec![[Rank(0), Rank(1)]]],
            _ => vec![round.clone(), round.iter().map(|&[a, b]| [b, a]).collect()],
        };
        let at_once = if self.one_at_a_time { 1 } else { usize::MAX };
        let split = move |turn: Vec<Pair>| turn.chunks(at_once).map(Vec::from).collect::<Vec<_>>();
        within.take(most).chain(between.take(most)).flat_map(both_ways).flat_map(split)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// The turns of `ranks` ranks, `per_host` to a host. No rank is twice in a turn, and no pair in two.
    fn turns(ranks: usize, per_host: usize, sample: Option<u32>, one_at_a_time: bool) -> Vec<Vec<Pair>> {
        let schedule =
            Schedule { hosts: (0..ranks).map(|rank| rank / per_host).collect(), sample, one_at_a_time };
        let turns: Vec<_> = schedule.turns(ranks as u64).collect();
        for turn in &turns {
            assert!(!turn.is_empty() && BTreeSet::from_iter(turn.as_flattened()).len() == 2 * turn.len());
        }
        assert_eq!(BTreeSet::from_iter(turns.concat()).len(), turns.concat().len());
        turns
    }

    #[test]
    fn every_pair_meets_once_in_each_direction() {
        for (ranks, per_host) in (3..=20).flat_map(|ranks| [1, 2, 3, 8, 20].map(|per_host| (ranks, per_host)))
        {
            let rounds = turns(ranks, per_host, None, false);
            assert_eq!(rounds.concat().len(), ranks * (ranks - 1));
            assert!(rounds.len() <= 2 * (ranks + per_host.min(ranks)));
            assert_eq!(turns(ranks, per_host, None, true).len(), ranks * (ranks - 1));
        }
        assert_eq!(turns(8, 8, None, false).len(), 2 * 7);
    }

    #[test]
    fn two_ranks_have_one_turn() {
        for per_host in [1, 2] {
            assert_eq!(turns(2, per_host, None, false), [[[Rank(0), Rank(1)]]]);
        }
    }

    #[test]
    fn a_sample_reaches_every_rank_within_its_host_and_beyond() {
        let pairs = turns(512, 8, Some(10), false).concat();
        for rank in 0..512 {
            let peers = || pairs.iter().filter(|pair| pair[0] == Rank(rank)).map(|pair| pair[1].0);
            assert_eq!(peers().filter(|peer| peer / 8 == rank / 8).count(), 7);
            assert!((7..=10).contains(&peers().filter(|peer| peer / 8 != rank / 8).count()));
        }
    }
}
