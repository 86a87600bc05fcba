//! Pairs each case of OLD with the case of NEW that is the same experiment.

use std::collections::HashMap;

use crate::results::{Case, Column, Column::*, group_by};

/// Columns that a benchmark fills in from what it finds, so that one command line can give different values.
/// A fall to a slower path, or to fewer GPUs or cores, is just what a comparison is there to notice.
pub const FOUND_AT_RUN_TIME: [Column; 3] = [Transport, Devices, Threads];

/// Where one configuration ran in several environments, these decide in turn which go together.
const TIE_BREAKERS: [&[Column]; 5] =
    [&[], Column::ENVIRONMENT, &[Label, Host, DeviceName], &[Label, DeviceName], &[Label]];

/// What two cases must agree on as to bundles, in turn. The first release had none, and most of its command lines
/// now ask for them.
const BUNDLINGS: [fn(&Case) -> &str; 2] = [bundling_of_command_line, bundling_in_effect];

/// What the case's command line would get today.
fn bundling_of_command_line(case: &Case) -> &str {
    if case.predates_bundles { case.setup.default_value(Coalesce) } else { &case.setup[Coalesce] }
}

/// Bundles go between PEs, so one PE has none whatever it was told.
fn bundling_in_effect(case: &Case) -> &str {
    if case.setup.is(Pes, "1") { "off" } else { &case.setup[Coalesce] }
}

pub struct Matching<'a> {
    pub pairs: Vec<(&'a Case, &'a Case)>,
    pub only_old: Vec<&'a Case>,
    pub only_new: Vec<&'a Case>,
}

impl<'a> Matching<'a> {
    /// Equal configurations go first. Those left over may then differ in one more of [`FOUND_AT_RUN_TIME`] each round.
    pub fn of(old: &'a [Case], new: &'a [Case]) -> Self {
        let mut matching =
            Self { pairs: Vec::new(), only_old: old.iter().collect(), only_new: new.iter().collect() };
        for free in 0..=FOUND_AT_RUN_TIME.len() {
            for bundling in BUNDLINGS {
                for tie_breaker in TIE_BREAKERS {
                    let mut columns = [Column::CONFIGURATION, tie_breaker].concat();
                    columns
                        .retain(|column| *column != Coalesce && !FOUND_AT_RUN_TIME[..free].contains(column));
                    matching.pair_by(|case| case.setup.key(&columns) + bundling(case));
                }
            }
        }
        matching.pairs.sort_by(|a, b| a.1.setup.order(&b.1.setup));
        matching
    }

    /// Pairs the unmatched cases whose `key` belongs to exactly one case of each side.
    fn pair_by(&mut self, key: impl Fn(&Case) -> String) {
        if self.only_old.is_empty() || self.only_new.is_empty() {
            return;
        }
        let alone = |cases: &[&'a Case]| -> HashMap<String, &'a Case> {
            let groups = group_by(cases.iter().copied(), |case| key(case));
            groups.iter().filter(|group| group.len() == 1).map(|one| (key(one[0]), one[0])).collect()
        };
        let (old, new) = (alone(&self.only_old), alone(&self.only_new));
        self.pairs.extend(old.iter().filter_map(|(key, case)| Some((*case, *new.get(key)?))));
        for side in [&mut self.only_old, &mut self.only_new] {
            side.retain(|case| {
                let key = key(case);
                !(old.contains_key(&key) && new.contains_key(&key))
            });
        }
    }
}
