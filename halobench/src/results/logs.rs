//! What each run set out to do, and how much of that its rows show. A *run* is one start of a benchmark.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::SystemTime;

use anyhow::Result;
use bench_schema::Column::*;
use bench_schema::{RowKind, Warning};

use super::cells::Row;
use super::{PlaceId, Setup};

/// An index of [`RunLogs::all`]. Runs are numbered in the order of their first rows.
pub type LogId = usize;

/// One run's rows of one kind. A stencil's run has a log of its job's rows, and one of its ranks'.
pub struct RunLog {
    pub kind: RowKind,
    /// Empty if the rows do not say, and then they may be of many runs.
    pub run_id: String,
    /// That of its first row. A rank's row has none.
    pub setup: Option<Setup>,
    pub command: String,
    /// The launch of a sweep that it is.
    pub launch: String,
    /// Whether that sweep ends with a verdict on the machine; `None` if the rows do not say.
    pub sweep_checks: Option<bool>,
    pub ranks: Option<u32>,
    pub reps: Option<u32>,
    pub duration_s: Option<f64>,
    pub can_race: Option<bool>,
    /// When its first and its last row were written.
    pub dates: Option<[SystemTime; 2]>,
    /// Empty for an earlier release, which did not number its rows.
    pub row_numbers: BTreeSet<u32>,
    /// The number of the row that ended it.
    pub last_row: Option<u32>,
    pub rows_by_rep: BTreeMap<u32, usize>,
    pub warnings: BTreeSet<Warning>,
    /// By rank.
    pub places: BTreeMap<u32, PlaceId>,
}

#[derive(Default)]
pub struct RunLogs {
    pub all: Vec<RunLog>,
    ids: HashMap<(String, RowKind), LogId>,
}

impl RunLogs {
    /// The log of this run's rows of one kind.
    pub fn find(&self, run_id: &str, kind: RowKind) -> Option<&RunLog> {
        self.ids.get(&(run_id.to_owned(), kind)).filter(|_| !run_id.is_empty()).map(|&id| &self.all[id])
    }

    /// Notes what a row says of its run. The caller counts it in `rows_by_rep`, unless it was given twice.
    pub(super) fn read(&mut self, row: &Row, kind: RowKind, setup: Option<&Setup>) -> Result<LogId> {
        let key = (row.canonical(RunId)?, kind);
        let id = match self.ids.get(&key) {
            Some(&id) => id,
            None => {
                self.all.push(RunLog::begin(row, kind, setup)?);
                *self.ids.entry(key).or_insert(self.all.len() - 1)
            }
        };
        let log = &mut self.all[id];
        if let Some(date) = row.date() {
            log.dates = Some(log.dates.map_or([date; 2], |[first, last]| [first.min(date), last.max(date)]));
        }
        let number = row.index(RowNumber)?;
        log.row_numbers.extend(number);
        if row.switch(Ended)? == Some(true) {
            log.last_row = number;
        }
        log.warnings.extend(row.warnings().filter_map(Warning::named));
        log.warnings.extend((row.measure(Reconnects)? > Some(0.0)).then_some(Warning::Reconnected));
        Ok(id)
    }
}

impl Row<'_> {
    /// `None` if a spreadsheet has rewritten it in a form that is not UTC.
    pub(super) fn date(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339_weak(self.text(Timestamp)).ok()
    }
}

impl RunLog {
    fn begin(row: &Row, kind: RowKind, setup: Option<&Setup>) -> Result<Self> {
        Ok(Self {
            kind,
            run_id: row.canonical(RunId)?,
            setup: setup.cloned(),
            command: row.canonical(Command)?,
            launch: row.canonical(LaunchId)?,
            sweep_checks: row.switch(SweepChecks)?,
            ranks: row.index(Ranks)?,
            reps: row.index(Reps)?,
            duration_s: row.measure(DurationS)?,
            can_race: setup.map(Setup::can_race).or(row.switch(CanRace)?),
            dates: None,
            row_numbers: BTreeSet::new(),
            last_row: None,
            rows_by_rep: BTreeMap::new(),
            warnings: BTreeSet::new(),
            places: BTreeMap::new(),
        })
    }

    pub(super) fn count_row(&mut self, rep: u32) {
        *self.rows_by_rep.entry(rep).or_default() += 1;
    }
}
