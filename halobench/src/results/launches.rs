//! What a sweep records of its launches: which it set out to make, which it made, and which went amiss.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use anyhow::Result;
use bench_schema::Column::{self, *};
use bench_schema::Incident;

use super::cells::Row;

/// An attempt at a launch that left no rows, or that crashed or hung after those that it left.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FailedLaunch {
    pub launch: String,
    pub attempt: u32,
    pub label: String,
    pub command: String,
    pub outcome: String,
    pub detail: String,
    pub incidents: Vec<Incident>,
    pub date: Option<SystemTime>,
}

/// The launches that one plan added to one directory.
#[derive(Default)]
pub struct Sweep {
    /// How many it set out to add. An earlier release did not say.
    pub planned: Option<u32>,
    /// Whether it ends with a verdict on the machine.
    pub checks: bool,
    pub launches: BTreeSet<String>,
}

/// Those of one table. Two directories may hold launches with the same ids.
#[derive(Default)]
pub(super) struct Launches {
    sweeps: BTreeMap<String, Sweep>,
    failed: BTreeMap<(String, u32), FailedLaunch>,
    last_attempts: BTreeMap<String, u32>,
}

impl Launches {
    /// Returns whether the row is only a record of a failure, with nothing measured.
    pub fn read(&mut self, row: &Row) -> Result<bool> {
        let (text, is_bare) = (|column: Column| row.canonical(column), row.text(Verified).is_empty());
        let launch = text(LaunchId)?;
        if launch.is_empty() {
            return Ok(false);
        }
        let attempt = row.index(Attempt)?.unwrap_or(1);
        let sweep = self.sweeps.entry(text(SweepId)?).or_default();
        // A sweep that resumes has less to add if another plan has made some of its launches meanwhile.
        sweep.planned = sweep.planned.into_iter().chain(row.index(SweepLaunches)?).min();
        sweep.checks |= row.switch(SweepChecks)? == Some(true);
        sweep.launches.insert(launch.clone());
        let last = self.last_attempts.entry(launch.clone()).or_default();
        *last = attempt.max(*last);

        let outcome = text(LaunchOutcome)?;
        if !(is_bare || ["failed", "timeout"].contains(&&outcome[..])) || row.text(LaunchDetail).is_empty() {
            return Ok(false);
        }
        let (label, command, detail) = (text(Label)?, text(Command)?, text(LaunchDetail)?);
        let failed = FailedLaunch {
            launch,
            attempt,
            label,
            command,
            outcome,
            detail,
            incidents: Vec::new(),
            date: row.date(),
        };
        let failed = self.failed.entry((failed.launch.clone(), attempt)).or_insert(failed);
        if let Some(kind) = bench_schema::IncidentKind::named(&text(IncidentKind)?) {
            let (rank, host, text) = (row.index(IncidentRank)?, text(IncidentHost)?, text(IncidentText)?);
            failed.incidents.push(Incident { kind, rank, host, text });
        }
        Ok(is_bare)
    }

    /// The sweeps, the failures that stand, and those whose launches were run again.
    pub fn finish(self) -> (impl Iterator<Item = Sweep>, Vec<FailedLaunch>, Vec<FailedLaunch>) {
        let stands = |failed: &FailedLaunch| self.last_attempts[&failed.launch] == failed.attempt;
        let (standing, retried) = self.failed.into_values().partition(stands);
        (self.sweeps.into_values(), standing, retried)
    }
}
