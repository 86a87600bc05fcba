//! What the checks found, and how much they checked, for one PE or summed over several.

use device_buffer::Address;
use halo_pattern::BlockId;
use serde::{Deserialize, Serialize};

use crate::Verify;
use crate::config::Placement;
use crate::kernels::layout::{CheckResults, Counts, Finding};

/// A PE keeps this many findings through its migrations.
const MOST_FINDINGS: usize = 64;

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

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Verdict {
    /// What the kernels counted as they worked, and what the exchange table says that they must have.
    pub counted: Counts,
    due: Counts,
    pub bad_messages: u64,
    pub bad_cells: u64,
    /// The cells that the last update changed.
    pub moving_cells: u64,
    pub digest: u64,
    pub findings: Vec<LocatedFinding>,
}

impl Verdict {
    pub fn new(results: &CheckResults, findings: Vec<LocatedFinding>, due: Counts) -> Self {
        Self {
            counted: results.counts.into_iter().sum(),
            due,
            bad_messages: results.bad_messages.iter().sum(),
            bad_cells: results.bad_cells,
            moving_cells: results.moving_cells,
            digest: results.digest,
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
            sum.digest = sum.digest.wrapping_add(part.digest);
            sum.findings.extend(&part.findings);
            sum
        })
    }

    pub fn with_few_findings(mut self) -> Self {
        self.findings.truncate(MOST_FINDINGS);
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

    pub fn word(&self, verify: Verify) -> &'static str {
        match verify {
            Verify::Off => "off",
            _ if self.failed(verify) => "fail",
            _ => "pass",
        }
    }

    /// Whether so few cells still change that a stale ghost would mostly equal the right one.
    pub fn has_converged(&self, cells: u64) -> bool {
        2 * self.moving_cells < cells
    }
}
