//! Finds the plain-MPI run that a run of chares is set against.

use std::collections::HashMap;

use super::family::{BLOCKS, PATH, RUN_LENGTH};
use crate::results::{Case, Column, Column::*, Setup, all_except, fastest};
use crate::stats::Estimate;

/// What plain MPI has no use for, or may choose for itself.
#[rustfmt::skip]
const MEANS: [Column; 10] =
    [Engine, Streams, Nonblocking, Pes, Reuse, RegistrationLimit, Completions, Map, Balancer, BalanceEvery];

pub struct Baselines<'a> {
    /// The columns on which a case and its baseline agree, apart from those that [`Self::key`] adds.
    columns: Vec<Column>,
    by_key: HashMap<String, Vec<&'a Case>>,
    label_uses: HashMap<&'a str, usize>,
}

impl<'a> Baselines<'a> {
    pub fn among(cases: &'a [Case]) -> Self {
        let columns = all_except(&[&MEANS, &PATH, &BLOCKS, &RUN_LENGTH, &[Label, MpiLibrary]]);
        let mut baselines = Self { columns, by_key: HashMap::new(), label_uses: HashMap::new() };
        for case in cases {
            *baselines.label_uses.entry(&case.setup[Label]).or_default() += 1;
            if case.setup.is_plain_mpi() && case.time_us.is_some() && !case.setup.is_provoked() {
                let key = baselines.key(&case.setup);
                baselines.by_key.entry(key).or_default().push(case);
            }
        }
        baselines
    }

    fn key(&self, setup: &Setup) -> String {
        // One rank may run without starting MPI. The work that `--imbalance` adds depends on the blocks.
        let library = if setup.is(Ranks, "1") { &[][..] } else { &[MpiLibrary] };
        let blocks = if setup.is_usual(Imbalance) { &[][..] } else { &BLOCKS };
        setup.key(&[&self.columns, library, blocks].concat())
    }

    /// The fastest plain-MPI run of the same problem on the same machine, with the same checks and latency.
    pub fn of(&self, case: &Case) -> Option<&'a Case> {
        if self.by_key.is_empty() || case.setup.is_plain_mpi() {
            return None;
        }
        match &self.by_key.get(&self.key(&case.setup))?[..] {
            // A label that no other case has is only a name.
            &[only] if self.label_uses[&only.setup[Label]] == 1 => Some(only),
            twins => fastest(twins.iter().copied().filter(|twin| twin.setup[Label] == case.setup[Label])),
        }
    }

    /// The case's time as a multiple of its baseline's.
    pub fn ratio(&self, case: &Case) -> Option<Estimate> {
        Some(case.time_us?.over(&self.of(case)?.time_us?))
    }
}
