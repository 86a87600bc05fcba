//! What the checks found, and how much they checked, for one PE or summed over several.

use bench_schema::Status;
use device_buffer::Address;
use halo_pattern::BlockId;
use serde::{Deserialize, Serialize};

use crate::Verify;
use crate::config::{Checks, Placement};
use crate::kernels::{CheckResults, Counts, Finding};

/// A PE keeps this many findings through its migrations.
const MAX_FINDINGS: usize = 64;

/// A bad message, and the PEs that held its reader and its sender at the time.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct LocatedFinding {
    pub finding: Finding,
    pub reader: Address,
    pub sender: Address,
}

impl LocatedFinding {
    pub fn new(finding: Finding, placement: &Placement) -> Self {
        let [reader, sender] = [finding.reader, finding.sender].map(|chare| placement.pe_of(BlockId(chare)));
        Self { finding, reader, sender }
    }
}

/// What the checks add up to, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Outcome {
    /// Nothing was checked.
    Off,
    /// Nothing was wrong.
    Pass,
    /// Nothing was found wrong, but the checks could not have been relied on to find it.
    Inconclusive,
    /// Something was wrong.
    Fail,
}

impl Outcome {
    /// Its word in the `verified` column.
    pub fn word(self) -> &'static str {
        ["off", "pass", "inconclusive", "fail"][self as usize]
    }

    /// The exit status of a run whose worst outcome this is.
    pub fn status(self) -> Status {
        match self {
            Self::Off | Self::Pass => Status::Success,
            Self::Inconclusive => Status::CouldNotRun,
            Self::Fail => Status::WrongOrSlower,
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Verdict {
    /// What the kernels counted as they worked, and what the exchange table says that they must have.
    pub counted: Counts,
    due: Counts,
    pub bad_messages: u64,
    pub bad_cells: u64,
    /// The cells that the last update changed.
    pub moving_cells: u64,
    /// The values of the final field that are NaN or infinite.
    pub nonfinite_cells: u64,
    pub digest: u64,
    /// The bits that `--fault corrupt` flipped.
    pub flips: u64,
    pub findings: Vec<LocatedFinding>,
}

impl Verdict {
    pub fn new(results: &CheckResults, findings: Vec<LocatedFinding>, due: Counts, flips: u64) -> Self {
        Self {
            counted: results.counts.into_iter().sum(),
            due,
            bad_messages: results.bad_messages.iter().sum(),
            bad_cells: results.bad_cells,
            moving_cells: results.moving_cells,
            nonfinite_cells: results.nonfinite_cells,
            digest: results.digest,
            flips,
            findings,
        }
    }

    pub fn sum<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        parts.into_iter().fold(Self::default(), |mut sum, part| {
            sum.counted = [sum.counted, part.counted].into_iter().sum();
            sum.due = [sum.due, part.due].into_iter().sum();
            sum.bad_messages += part.bad_messages;
            sum.bad_cells += part.bad_cells;
            sum.moving_cells += part.moving_cells;
            sum.nonfinite_cells += part.nonfinite_cells;
            sum.flips += part.flips;
            sum.digest = sum.digest.wrapping_add(part.digest);
            sum.findings.extend(&part.findings);
            sum
        })
    }

    pub fn with_few_findings(mut self) -> Self {
        self.findings.truncate(MAX_FINDINGS);
        self
    }

    pub fn failed(&self, verify: Verify) -> bool {
        verify != Verify::Off && (self.bad_messages + self.bad_cells > 0 || self.counted != self.due)
    }

    /// Each count that is not what it must be, in words.
    pub fn miscounts(&self) -> impl Iterator<Item = String> {
        let named = |counts: Counts| {
            [
                (counts.messages_checked, "messages were checked"),
                (counts.messages_checked + counts.later_seals_checked, "message checksums were compared"),
                (8 * counts.local_words, "bytes were read from chares on the same PE"),
                (counts.cells_compared, "cells were compared with the reference"),
            ]
        };
        let pairs = named(self.counted).into_iter().zip(named(self.due));
        pairs
            .filter(|(counted, due)| counted != due)
            .map(|((counted, what), (due, _))| format!("{counted} {what}, not {due}"))
    }

    /// Of a whole job's verdict. A run that was to spoil a ghost, and found nothing, has not shown that its checks work.
    pub fn outcome(&self, checks: &Checks) -> Outcome {
        self.outcome_given(checks.verify, checks.corrupts())
    }

    /// Of one rank's verdict. It cannot pass in a job that is inconclusive.
    pub fn outcome_within(&self, job: Outcome, checks: &Checks) -> Outcome {
        self.outcome_given(checks.verify, job == Outcome::Inconclusive)
    }

    fn outcome_given(&self, verify: Verify, is_in_doubt: bool) -> Outcome {
        match verify {
            Verify::Off => Outcome::Off,
            _ if self.failed(verify) => Outcome::Fail,
            _ if is_in_doubt || self.nonfinite_cells > 0 => Outcome::Inconclusive,
            _ => Outcome::Pass,
        }
    }

    /// Whether so few cells still change that a stale ghost would mostly equal the right one.
    pub fn has_converged(&self, cells: u64) -> bool {
        2 * self.moving_cells < cells
    }
}
