//! Judges a finished launch.

use anyhow::{Result, ensure};
use bench_schema::{Incident, IncidentKind};

use super::incidents;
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
    /// What went amiss that the rows do not show, in one line and by rank.
    pub detail: String,
    pub incidents: Vec<Incident>,
}

impl Judgement {
    /// Why it has this outcome.
    pub fn explanation(&self) -> String {
        let has_failed_check = self.rows.iter().any(|row| cell_of(row, Column::Verified) == Some("fail"));
        let remark = match self.outcome {
            Outcome::Caught => "the check found wrong values, as it should in this unsafe mode",
            Outcome::Wrong if has_failed_check => {
                "the check found wrong values in a mode that should be safe"
            }
            Outcome::Wrong if !self.rows.is_empty() => {
                "the check passed although a halo was corrupted on purpose"
            }
            _ => "",
        };
        let separator = if remark.is_empty() || self.detail.is_empty() { "" } else { "; then " };
        format!("{remark}{separator}{}", self.detail)
    }
}

pub fn cell_of(row: &Row, column: Column) -> Option<&str> {
    row.iter().find(|(name, _)| name == column.name()).map(|(_, cell)| &cell[..])
}

/// What the ranks report decides, however the launch ended: a launcher may change the exit status, and a
/// program that has computed wrong values may well crash or hang next.
pub fn judge(finished: &Finished) -> Judgement {
    let code = match finished.ending {
        Ending::Exited(status) => status.code(),
        Ending::TimedOut(_) => Some(Status::TimedOut as i32),
        Ending::Broken(_) => None,
    };
    let by_status = [Outcome::Ok, Outcome::Wrong, Outcome::TimedOut];
    let by_status = by_status.into_iter().find(|outcome| code == Some(outcome.status() as i32));
    let read = read_rows(&finished.stdout);
    let flaw = match &read {
        Err(error) => Some(format!("{error:#}")),
        Ok((_, rows)) if rows.last().and_then(|row| cell_of(row, Column::Ended)) == Some("0") => {
            Some(format!("its rows stop before the end of the run ({})", finished.explanation()))
        }
        Ok(_) => None,
    };
    let (by_rows, rows) = read.unwrap_or_else(|_| salvage(&finished.stdout));
    let mut incidents = incidents::of(finished);
    // A row that failed says more about its bad messages, such as whether they were meant.
    let has_failed_row = matches!(by_rows, Outcome::Caught | Outcome::Wrong);
    incidents.retain(|incident| incident.kind != IncidentKind::BadMessage || !has_failed_row);
    let has = |kind| incidents.iter().any(|incident| incident.kind == kind);

    let outcome = match (by_rows, by_status) {
        (Outcome::Wrong, _) | (Outcome::Ok, Some(Outcome::Wrong)) => Outcome::Wrong,
        _ if has(IncidentKind::BadMessage) => Outcome::Wrong,
        _ if has(IncidentKind::LostRank) || by_status == Some(Outcome::TimedOut) => Outcome::TimedOut,
        _ if by_status.is_none() || flaw.is_some() || !incidents.is_empty() => Outcome::Failed,
        _ => by_rows,
    };
    let rows_explain_status =
        by_status == Some(Outcome::Ok) || by_status == Some(Outcome::Wrong) && has_failed_row;
    let detail = match (incidents.iter().find(|incident| incident.kind == IncidentKind::LostRank), flaw) {
        (Some(lost), _) => lost.to_string(),
        (None, Some(flaw)) if by_status == Some(Outcome::Ok) => flaw,
        (None, None) if rows_explain_status && outcome == by_rows && outcome != Outcome::Failed => {
            String::new()
        }
        _ => finished.explanation(),
    };
    let first_cause = incidents.first().filter(|incident| incident.kind != IncidentKind::LostRank);
    let detail = match first_cause {
        Some(cause) if !detail.contains(&cause.text) => format!("{cause}; then {detail}"),
        _ => detail,
    };
    // The times of a launch that went amiss are not trusted, but its failed checks are.
    let rows = if by_rows == Outcome::Ok && outcome != Outcome::Ok { Vec::new() } else { rows };
    Judgement { outcome, rows, detail, incidents }
}

pub fn rows_in(table: &table::Table) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    table.for_each_row(|_, record| {
        let cells = record.iter().map(|cell| bench_schema::unprotect(cell).to_owned());
        rows.push(table.header.iter().cloned().zip(cells).collect());
        Ok(())
    })?;
    Ok(rows)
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
        rows = rows_in(table)?;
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
