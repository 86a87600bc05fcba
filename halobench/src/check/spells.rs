//! Parts that are slow only some of the time, which a median hides: in cycles, for one stretch, or at the very end.
//!
//! A repetition is *slow* if it is far above the part's own better ones, after allowing for whatever slowed its peers
//! at that moment. Every part has a few. A part is named if it has too many to be luck, by the binomial distribution at
//! its peers' rate, or if the run ends on more of them in a row than luck explains.

use std::collections::BTreeMap;

use statrs::distribution::{Binomial, DiscreteCDF};

use super::MIN_COMPARABLE_PARTS;
use super::culprit::{Measure, Reason};
use super::gauge::{MIN_CONCLUSIVE_REPETITIONS, Reading, deviation, quantile};
use super::peers::RISK;
use crate::stats::lower_median;
use crate::wording::list;

/// Parts differ in how often they are interrupted, and interruptions come in bursts. So a part must also have this
/// many times its peers' slow repetitions, and they must be this share of its own.
const MIN_MULTIPLE_OF_PEERS: usize = 3;
const MIN_SHARE: f64 = 0.05;
const MAX_STRETCHES_LISTED: usize = 4;

#[derive(Clone)]
pub struct Spell {
    /// The slow repetitions, counted from 0 over all its runs, and the number of all.
    slow: Vec<usize>,
    repetitions: usize,
    /// How much slower than its better ones they were, as a logarithm.
    excess: f64,
    /// That of its better ones.
    slowness: f64,
}

impl Spell {
    fn stretches(&self) -> impl DoubleEndedIterator<Item = &[usize]> {
        self.slow.chunk_by(|a, b| a + 1 == *b)
    }

    /// `figure_at` gives the part's figure at a slowness.
    pub fn reason(&self, measure: &Measure, figure_at: impl Fn(f64) -> f64) -> Reason {
        let words = |stretch: &[usize]| match stretch {
            [first, .., last] => format!("{first} to {last}"),
            _ => stretch[0].to_string(),
        };
        let more = self.stretches().nth(MAX_STRETCHES_LISTED).map(|_| "more".into());
        let which = list(self.stretches().take(MAX_STRETCHES_LISTED).map(words).chain(more));
        let mut reason =
            Reason::slow(measure, figure_at(self.slowness + self.excess), figure_at(self.slowness));
        reason.text = reason.text.replace("its peers'", "its usual");
        reason.qualified(&format!("in {} of {} repetitions ({which})", self.slow.len(), self.repetitions))
    }
}

/// `readings` are in the order of their members and moments. A slow repetition is at least `least_excess` above the
/// better ones.
pub fn find(readings: &[Reading], members: usize, least_excess: f64) -> Vec<Option<Spell>> {
    let mut found = vec![None; members];
    // Each member's better slowness, and at each of its moments the excess over that.
    let mut series = Vec::new();
    for own in
        readings.chunk_by(|a, b| a.member == b.member).filter(|own| own.len() >= MIN_CONCLUSIVE_REPETITIONS)
    {
        let median = |at: &[Reading]| Some((at[0].moment, quantile(at.iter().map(|it| it.slowness), 0.5)?));
        let mut moments = Vec::from_iter(own.chunk_by(|a, b| a.moment == b.moment).filter_map(median));
        let better = quantile(moments.iter().map(|it| it.1), 0.25).unwrap_or(0.0);
        moments.iter_mut().for_each(|(_, slowness)| *slowness -= better);
        series.extend((moments.len() >= MIN_CONCLUSIVE_REPETITIONS).then_some((
            own[0].member,
            better,
            moments,
        )));
    }
    if series.len() < MIN_COMPARABLE_PARTS {
        return found;
    }
    let mut at_once = BTreeMap::<_, Vec<_>>::new();
    for &(moment, excess) in series.iter().flat_map(|(.., moments)| moments) {
        at_once.entry(moment).or_default().push(excess);
    }
    let shared = |mut all: Vec<f64>| {
        lower_median(&mut all).filter(|_| all.len() >= MIN_COMPARABLE_PARTS).unwrap_or(0.0)
    };
    let shared = BTreeMap::from_iter(at_once.into_iter().map(|(moment, all)| (moment, shared(all))));
    // A moment at which its peers were fast makes no part slow.
    let own_excess = |&(moment, excess): &(_, f64)| excess - shared[&moment].max(0.0);
    let all = Vec::from_iter(series.iter().flat_map(|(.., moments)| moments).map(own_excess));
    let threshold = least_excess.max(4.0 * deviation(&all, 0.0));

    let spell = |(member, slowness, moments): &(usize, f64, Vec<_>)| {
        let slow = || moments.iter().map(own_excess).enumerate().filter(|(_, excess)| *excess > threshold);
        let excess = quantile(slow().map(|it| it.1), 0.5).unwrap_or(0.0);
        (
            *member,
            Spell {
                slow: slow().map(|it| it.0).collect(),
                repetitions: moments.len(),
                excess,
                slowness: *slowness,
            },
        )
    };
    let spells = Vec::from_iter(series.iter().map(spell));
    let of_peers = |number: fn(&Spell) -> usize| {
        quantile(spells.iter().map(|(_, spell)| number(spell) as f64), 0.5).unwrap_or(0.0) as usize
    };
    let usual_count = of_peers(|spell| spell.slow.len());
    let usual_stretch = of_peers(|spell| spell.stretches().map(<[_]>::len).max().unwrap_or(0));
    let risk = RISK / spells.len() as f64;
    for (member, spell) in spells {
        let (slow, repetitions) = (spell.slow.len(), spell.repetitions);
        let rate = ((usual_count + 1) as f64 / (repetitions + 2) as f64).min(1.0);
        let is_frequent = slow > MIN_MULTIPLE_OF_PEERS * usual_count
            && slow as f64 >= MIN_SHARE * repetitions as f64
            && Binomial::new(rate, repetitions as u64).is_ok_and(|luck| luck.sf(slow as u64 - 1) < risk);
        let at_end = spell
            .stretches()
            .next_back()
            .filter(|last| last.ends_with(&[repetitions - 1]))
            .map_or(0, <[_]>::len);
        let ends_slow =
            at_end > (MIN_MULTIPLE_OF_PEERS * usual_stretch).max(1) && rate.powi(at_end as i32) < risk;
        found[member] = (is_frequent || ends_slow).then_some(spell);
    }
    found
}
