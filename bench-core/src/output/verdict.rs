//! The verdict in words.

use std::fmt::Write;

use device_buffer::Address;
use halo_pattern::BlockId;

use crate::Verify;
use crate::config::{Problem, Settings};
use crate::kernels::{FINDINGS_KEPT, Finding};
use crate::verify::{LocatedFinding, Outcome, Verdict};

pub(crate) fn describe(verdict: &Verdict, settings: &Settings) -> String {
    let Settings { problem, execution, checks, .. } = settings;
    let (messages, cells) = (verdict.counted.messages_checked, verdict.counted.cells_compared);
    let mut counts = Vec::new();
    counts.extend(
        checks.verify.messages().then(|| format!("{} of {messages} messages bad", verdict.bad_messages)),
    );
    counts.extend(
        checks
            .verify
            .field()
            .then(|| format!("{} of {cells} cells differ from the reference", verdict.bad_cells)),
    );
    let (outcome, nonfinite) = (verdict.outcome(checks), verdict.nonfinite_cells);
    counts
        .extend((nonfinite > 0).then(|| format!("{nonfinite} of {} cells are not finite", problem.values())));
    counts.push(format!("digest {:#018x}", verdict.digest));
    let mut text = format!("Verification: {} ({})", outcome.word().to_uppercase(), counts.join("; "));
    for finding in examples(&verdict.findings) {
        let _ = write!(text, "\n  {}", explain(finding, problem));
    }
    for miscount in verdict.miscounts().filter(|_| checks.verify != Verify::Off) {
        let _ = write!(text, "\n  {miscount}");
    }
    let policy = execution.reuse_word();
    let _ = match (outcome, execution.can_race(problem.pattern.halo())) {
        (Outcome::Fail, _) if verdict.miscounts().next().is_some() => write!(
            text,
            "\nThe kernels skipped or repeated work, so the run proves nothing. Please report it with the command line."
        ),
        (Outcome::Fail, _) if verdict.flips > 0 => {
            write!(text, "\n--fault corrupt flipped one bit of one ghost.")
        }
        (Outcome::Fail, true) => write!(
            text,
            "\nUnder the {policy} policy a block refills its send buffer without knowing that its neighbours have read it. \
                 -a fixes this: it waits until they have."
        ),
        (Outcome::Fail, false) if !execution.has_gets => {
            write!(
                text,
                "\nMPI's sends complete before their buffers are refilled, so suspect MPI, the driver or the memory."
            )
        }
        (Outcome::Fail, false) => write!(
            text,
            "\nThe {policy} policy cannot race here, so suspect the transport, the driver or the memory."
        ),
        (Outcome::Inconclusive, _) if checks.corrupts() => {
            write!(text, "\n{}", why_unfound(verdict, checks.verify))
        }
        (Outcome::Pass, true) => write!(
            text,
            "\nThis was luck: nothing in the {policy} policy keeps a buffer from being overwritten before it is read. \
                 {}-a is safe.",
            if checks.lag.delay.is_zero() { "--lag 5ms shows the race, and " } else { "" }
        ),
        _ => Ok(()),
    };
    if nonfinite > 0 {
        text += "\nThe rule has made cells NaN or infinite. One such value is like another, so a check can miss a wrong one. \
                 Make the rule stable, as with a smaller time step, or run fewer iterations.";
    }
    text
}

/// Of a `--fault corrupt` that no check found.
fn why_unfound(verdict: &Verdict, verify: Verify) -> &'static str {
    match (verdict.flips, verify.messages()) {
        (0, _) => {
            "--fault corrupt never struck: from that iteration on, its rank had no chare that receives ghosts. Name an \
             earlier iteration, or use smaller blocks."
        }
        (_, false) => {
            "--fault corrupt flipped one bit of one ghost, and no check found it: it left no trace in the final field. \
             --verify full checks every message as it is read."
        }
        (_, true) => {
            "--fault corrupt flipped one bit of one ghost, and no check found it. The message check should have, so \
             please report it with the command line."
        }
    }
}

/// The earliest few from within a rank, and the earliest few between ranks.
fn examples(findings: &[LocatedFinding]) -> Vec<&LocatedFinding> {
    let mut sorted: Vec<_> = findings.iter().collect();
    sorted
        .sort_by_key(|LocatedFinding { finding, .. }| (finding.expected, finding.reader, finding.direction));
    let (near, far): (Vec<_>, Vec<_>) =
        sorted.into_iter().partition(|ends| ends.reader.rank == ends.sender.rank);
    near.into_iter().take(FINDINGS_KEPT).chain(far.into_iter().take(FINDINGS_KEPT)).collect()
}

/// One bad message: who read it from whom, and what was wrong.
pub(crate) fn explain(
    LocatedFinding { finding, reader, sender }: &LocatedFinding,
    problem: &Problem,
) -> String {
    let who = |id, pe: &Address| format!("chare {} on rank {}", problem.name_of(BlockId(id)), pe.rank);
    let Finding { expected, found, .. } = *finding;
    // The bits of a cell stand where the seal should be, if nothing was ever written there.
    let found_text =
        if found <= problem.rounds().total() { found.to_string() } else { "no valid seal".into() };
    let cause = match (finding.intact == 1, found > expected) {
        (true, true) => "the buffer was overwritten before the get read it",
        (true, false) => "the ghosts are stale",
        (false, _) => "the cells do not match their seal, so the message is torn or corrupt",
    };
    let (reader, direction, sender) =
        (who(finding.reader, reader), finding.direction(), who(finding.sender, sender));
    let part = match direction.steps().iter().filter(|&&step| step != 0).count() {
        1 => "face",
        axes if axes < problem.dimensions => "edge",
        _ => "corner",
    };
    let field = if problem.rule.fields > 1 { format!(" of field {}", finding.field) } else { String::new() };
    let step = if problem.rounds().every() > 1 { "round" } else { "iteration" };
    format!(
        "{reader} read its {direction} {part}{field} from {sender}: expected {step} {expected}, found {found_text}; {cause}"
    )
}
