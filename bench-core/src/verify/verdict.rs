//! What the checks found, summed over PEs and put into words.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use crate::face::Face;
use crate::grid::{ChareId, volume};
use crate::kernels::layout::{Counts, FINDINGS_KEPT, Finding, Tally};
use crate::options::Verify;
use crate::plan::Plan;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Verdict {
    /// What the kernels counted as they worked, and what the plan says that they must have.
    pub counted: Counts,
    due: Counts,
    pub bad_messages: u64,
    pub bad_cells: u64,
    moving_cells: u64,
    pub digest: u64,
    pub findings: Vec<Finding>,
}

impl Verdict {
    pub fn new(tally: &Tally, findings: Vec<Finding>, due: Counts) -> Self {
        Self {
            counted: tally.counts.into_iter().sum(),
            due,
            bad_messages: tally.bad_messages.iter().sum(),
            bad_cells: tally.bad_cells,
            moving_cells: tally.moving_cells,
            digest: tally.digest,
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

    pub fn failed(&self, plan: &Plan) -> bool {
        plan.verify != Verify::Off && (self.bad_messages + self.bad_cells > 0 || self.counted != self.due)
    }

    /// Each count that is not what it must be, in words.
    fn miscounts(&self) -> impl Iterator<Item = String> {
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

    pub fn word(&self, plan: &Plan) -> &'static str {
        match plan.verify {
            Verify::Off => "off",
            _ if self.failed(plan) => "fail",
            _ => "pass",
        }
    }

    /// Whether so few cells still change that a stale ghost would mostly equal the right one.
    pub fn has_converged(&self, plan: &Plan) -> bool {
        2 * self.moving_cells < volume(plan.grid.size)
    }

    pub fn describe(&self, plan: &Plan) -> String {
        let (messages, cells) = (self.counted.messages_checked, self.counted.cells_compared);
        let mut counts = Vec::new();
        counts.extend(
            plan.verify.messages().then(|| format!("{} of {messages} messages bad", self.bad_messages)),
        );
        counts.extend(
            plan.verify
                .field()
                .then(|| format!("{} of {cells} cells differ from the reference", self.bad_cells)),
        );
        counts.push(format!("digest {:#018x}", self.digest));
        let mut text = format!("Verification: {} ({})", self.word(plan).to_uppercase(), counts.join("; "));
        for finding in self.examples(plan) {
            let _ = write!(text, "\n  {}", explain(plan, finding));
        }
        for miscount in self.miscounts().filter(|_| plan.verify != Verify::Off) {
            let _ = write!(text, "\n  {miscount}");
        }
        let policy = plan.reuse_word();
        let _ = match (self.word(plan), plan.can_race()) {
            ("fail", _) if self.counted != self.due => write!(
                text,
                "\nThe kernels skipped or repeated work, so the run proves nothing. Please report it with the command line."
            ),
            ("fail", _) if plan.victim.is_some() => {
                write!(text, "\n--fault corrupt flipped one bit of one ghost.")
            }
            ("fail", true) => write!(
                text,
                "\nUnder the {policy} policy a sender packs its buffer again without knowing that the get has read it. \
                 -a fixes this: it waits for the source completion."
            ),
            ("fail", false) => write!(
                text,
                "\nThe {policy} policy cannot race here, so suspect the transport, the driver or the memory."
            ),
            ("pass", true) => write!(
                text,
                "\nThis was luck: nothing in the {policy} policy keeps a buffer from being overwritten before it is read. \
                 {}-a is safe.",
                if plan.lag.is_zero() { "--lag 5ms shows the race, and " } else { "" }
            ),
            _ => Ok(()),
        };
        text
    }

    /// The earliest few from within a rank, and the earliest few between ranks.
    fn examples(&self, plan: &Plan) -> Vec<&Finding> {
        let rank = |chare| plan.placement.owner(ChareId(chare)).rank;
        let mut sorted: Vec<_> = self.findings.iter().collect();
        sorted.sort_by_key(|finding| (finding.expected, finding.reader, finding.face));
        let (near, far): (Vec<_>, Vec<_>) =
            sorted.into_iter().partition(|finding| rank(finding.reader) == rank(finding.producer));
        near.into_iter().take(FINDINGS_KEPT).chain(far.into_iter().take(FINDINGS_KEPT)).collect()
    }
}

pub(crate) fn explain(plan: &Plan, finding: &Finding) -> String {
    let who = |id| {
        format!("chare {} on rank {}", plan.grid.name(ChareId(id)), plan.placement.owner(ChareId(id)).rank)
    };
    let Finding { expected, found, .. } = *finding;
    // The bits of a cell stand where the seal should be, if nothing was ever written there.
    let found_text =
        if found <= plan.total_iterations() { found.to_string() } else { "no valid seal".into() };
    let cause = match (finding.intact == 1, found > expected) {
        (true, true) => "the buffer was overwritten before the get read it",
        (true, false) => "the ghosts are stale",
        (false, _) => "the cells do not match their seal, so the message is torn or corrupt",
    };
    let (reader, face, producer) =
        (who(finding.reader), Face(finding.face as u8).name(), who(finding.producer));
    format!(
        "{reader} read its {face} face from {producer}: expected iteration {expected}, found {found_text}; {cause}"
    )
}
