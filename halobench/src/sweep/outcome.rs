//! Judges a finished launch.

use anyhow::{Result, ensure};

use super::process::{Ending, Finished};
use crate::results::{Results, Verdict, table};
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
    /// Verification failed in a mode that should be safe.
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

/// The launch's rows, or why it has none that can be trusted.
pub fn judge(finished: &Finished) -> (Outcome, Result<Vec<Row>, String>) {
    let without_rows = |outcome| (outcome, Err(finished.explanation()));
    let code = match finished.ending {
        Ending::Exited(status) => status.code(),
        Ending::TimedOut(_) => Some(Status::TimedOut as i32),
        Ending::Broken(_) => None,
    };
    let claims_wrong = code == Some(Status::WrongOrSlower as i32);
    if code != Some(0) && !claims_wrong {
        return without_rows(if code == Some(Status::TimedOut as i32) {
            Outcome::TimedOut
        } else {
            Outcome::Failed
        });
    }
    match read_rows(&finished.stdout) {
        Ok((Outcome::Ok, _)) | Err(_) if claims_wrong => without_rows(Outcome::Wrong),
        Ok((outcome, rows)) => (outcome, Ok(rows)),
        Err(error) => (Outcome::Failed, Err(format!("{error:#}"))),
    }
}

/// Rows pass through the report's own reader first, so that no launch can make results.csv unreadable.
fn read_rows(stdout: &str) -> Result<(Outcome, Vec<Row>)> {
    let mut rows = Vec::new();
    let mut worst = Outcome::Ok;
    let tables = table::find("its output", stdout)?;
    ensure!(
        tables.len() < 2,
        "it printed {} headers, as ranks do that run apart; use its own MPI's launcher",
        tables.len()
    );
    if let Some(table) = tables.first() {
        for case in Results::from_table(table)?.cases.iter().filter(|case| case.verdict == Verdict::Fail) {
            worst = worst.max(if case.setup.may_fail() { Outcome::Caught } else { Outcome::Wrong });
        }
        table.for_each_row(|_, record| {
            let cells = record.iter().map(|cell| spreadsheet::unprotect(cell).to_owned());
            rows.push(table.header.iter().cloned().zip(cells).collect());
            Ok(())
        })?;
    }
    ensure!(!rows.is_empty(), "it printed no CSV rows; check that it is one of the benchmarks");
    Ok((worst, rows))
}
