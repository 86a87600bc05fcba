//! Judges a finished launch.

use anyhow::{Result, ensure};

use super::process::{Ending, Finished};
use crate::results::{Column, Results, Verdict, table};
use crate::{Status, spreadsheet};

/// Cells by column name, in the benchmark's order.
pub type Row = Vec<(String, String)>;

/// From the most welcome to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Ok,
    /// Verification failed in a mode that is known to be unsafe.
    Caught,
    Failed,
    TimedOut,
    /// Verification failed in a mode that should be safe, or passed although a halo was corrupted on purpose.
    Wrong,
}

impl Outcome {
    const ALL: [Self; 5] = [Self::Ok, Self::Caught, Self::Failed, Self::TimedOut, Self::Wrong];

    pub fn name(self) -> &'static str {
        ["ok", "caught", "failed", "timeout", "wrong"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|outcome| outcome.name() == name)
    }

    /// A wrong answer is a result, and trying again until it passes would hide it.
    pub fn is_worth_retrying(self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut)
    }

    pub fn status(self) -> Status {
        match self {
            Self::Ok | Self::Caught => Status::Success,
            Self::Failed => Status::CouldNotRun,
            Self::TimedOut => Status::TimedOut,
            Self::Wrong => Status::WrongOrSlower,
        }
    }
}

/// What a launch came to.
pub struct Judgement {
    pub outcome: Outcome,
    /// Empty if none can be trusted.
    pub rows: Vec<Row>,
    /// What went amiss that the rows do not show.
    pub detail: String,
}

/// A row with a wrong verdict decides, however the launch ended: a launcher may change the exit status, and a
/// program that has computed wrong values may well crash or hang next.
pub fn judge(finished: &Finished) -> Judgement {
    let code = match finished.ending {
        Ending::Exited(status) => status.code(),
        Ending::TimedOut(_) => Some(Status::TimedOut as i32),
        Ending::Broken(_) => None,
    };
    let by_ending = [Outcome::Ok, Outcome::Wrong, Outcome::TimedOut];
    let by_ending = by_ending.into_iter().find(|outcome| code == Some(outcome.status() as i32));
    let by_ending = by_ending.unwrap_or(Outcome::Failed);
    let read = read_rows(&finished.stdout);
    let detail = match &read {
        Err(error) if by_ending == Outcome::Ok => format!("{error:#}"),
        Ok((by_rows, _))
            if by_ending == Outcome::Ok || (by_ending == Outcome::Wrong && *by_rows != Outcome::Ok) =>
        {
            String::new()
        }
        _ => finished.explanation(),
    };
    let is_readable = read.is_ok();
    let (by_rows, rows) = read.unwrap_or_else(|_| salvage(&finished.stdout));
    let outcome = match (by_rows, by_ending) {
        (Outcome::Wrong, _) | (Outcome::Ok, Outcome::Wrong) => Outcome::Wrong,
        (_, Outcome::Failed | Outcome::TimedOut) => by_ending,
        _ if is_readable => by_rows,
        _ => Outcome::Failed,
    };
    // The times of a launch that went amiss are not trusted, but its failed checks are.
    let rows = if by_rows == Outcome::Ok && outcome != Outcome::Ok { Vec::new() } else { rows };
    Judgement { outcome, rows, detail }
}

/// Rows pass through the report's own reader first, so that no launch can make results.csv unreadable.
fn read_rows(stdout: &str) -> Result<(Outcome, Vec<Row>)> {
    let mut rows = Vec::new();
    let mut worst = Outcome::Ok;
    let tables = table::find("its output", stdout)?;
    ensure!(
        tables.len() < 2,
        "it printed {} headers, so each rank ran as a job of its own; use the launcher of the MPI that it was built with",
        tables.len()
    );
    if let Some(table) = tables.first() {
        for case in Results::from_table(table)?.cases {
            worst = worst.max(match case.verdict {
                _ if case.is_alarming() => Outcome::Wrong,
                Verdict::Fail => Outcome::Caught,
                Verdict::Inconclusive => Outcome::Failed,
                Verdict::Pass | Verdict::Unverified => Outcome::Ok,
            });
        }
        table.for_each_row(|_, record| {
            let cells = record.iter().map(|cell| bench_schema::unprotect(cell).to_owned());
            rows.push(table.header.iter().cloned().zip(cells).collect());
            Ok(())
        })?;
    }
    ensure!(!rows.is_empty(), "it printed no CSV rows; check that it is one of the benchmarks");
    Ok((worst, rows))
}

/// The rows that say `fail`, from output that cannot be read as a whole. One that is itself damaged still counts.
fn salvage(stdout: &str) -> (Outcome, Vec<Row>) {
    let (mut worst, mut kept) = (Outcome::Ok, Vec::new());
    let mut header = None;
    for line in stdout.lines() {
        if let Some(table) = table::find("its output", line).ok().and_then(|mut tables| tables.pop()) {
            header = table.position(Column::Verified).map(|verified| (line, verified));
        }
        let Some((header, verified)) = header.filter(|_| line.contains("fail")) else { continue };
        let row = spreadsheet::rows(line.as_bytes(), b',').next().and_then(Result::ok);
        if row.is_some_and(|row| row.cells.get(verified) == Some("fail")) {
            let (outcome, rows) =
                read_rows(&format!("{header}\n{line}")).unwrap_or((Outcome::Wrong, Vec::new()));
            worst = worst.max(outcome);
            kept.extend(rows);
        }
    }
    (worst, kept)
}
