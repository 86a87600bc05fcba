//! `results.csv` while a sweep writes it. It is also the only record of what is done, so the two cannot disagree.
//! No whole launch is ever taken out of it.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::outcome::{Outcome, Row};
use super::record::Ticket;
use crate::results::{Column, SWEEP_FILE};
use crate::{console, spreadsheet};

/// They come first; the benchmarks' columns follow as they appear.
const OWN_COLUMNS: [&str; 4] = ["launch", "launch_rows", "outcome", "detail"];

const RESUMES: &str = "Once that is mended, the same command resumes";

pub struct Journal {
    path: PathBuf,
    header: Vec<String>,
    /// By launch.
    last_attempts: HashMap<String, Attempt>,
    _lock: File,
}

#[derive(Clone)]
pub struct Attempt {
    /// From 1.
    number: u32,
    pub outcome: Outcome,
    /// Empty if an earlier release made it.
    pub sweep_id: String,
}

/// The file as it is on disk. Its rows are copied byte for byte, so whatever wrote them, they stay as they were.
#[derive(Default)]
struct Stored {
    text: Vec<u8>,
    header: Vec<String>,
    launches: Vec<StoredLaunch>,
    /// Whether it ends in a launch that was written only in part.
    is_torn: bool,
}

struct StoredLaunch {
    id: String,
    attempt: Attempt,
    expected_rows: usize,
    rows: Vec<Range<usize>>,
}

impl Journal {
    pub fn open(directory: &Path) -> Result<Self> {
        let lock = fs::create_dir_all(directory).and_then(|()| File::create(directory.join(".lock")));
        let lock =
            lock.with_context(|| format!("cannot write in {}; choose another --out", directory.display()))?;
        // Some cluster file systems have no locks, which is no reason to stop.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!(
                "another sweep is writing to {}; wait for it, or choose another --out",
                directory.display()
            );
        }
        let path = directory.join(SWEEP_FILE);
        let stored = Stored::read(&path)?;
        let last_attempts =
            stored.launches.iter().map(|launch| (launch.id.clone(), launch.attempt.clone())).collect();
        let journal = Self { path, header: stored.header.clone(), last_attempts, _lock: lock };
        if stored.is_torn {
            console::note(
                "note: the last launch was recorded only in part; unless it gave wrong values, it runs again",
            );
            journal.rewrite(&stored, &[])?;
        }
        Ok(journal)
    }

    /// The last attempt at each launch.
    pub fn launches(&self) -> &HashMap<String, Attempt> {
        &self.last_attempts
    }

    pub fn attempts(&self, launch: &str) -> u32 {
        self.last_attempts.get(launch).map_or(0, |attempt| attempt.number)
    }

    pub fn record(&mut self, ticket: &Ticket, outcome: Outcome, detail: &str, rows: &[Row]) -> Result<()> {
        // A new kind of row widens the one header, so that any CSV reader can open the file.
        let (width, mut known) = (self.header.len(), self.header.iter().cloned().collect::<HashSet<_>>());
        let names = OWN_COLUMNS.into_iter().chain(rows.iter().flatten().map(|(name, _)| name.as_str()));
        self.header.extend(names.map(str::to_owned).filter(|name| known.insert(name.clone())));

        let count = rows.len().to_string();
        let own = [&ticket.launch, &count, outcome.name(), detail];
        let text = spreadsheet::to_csv(rows.iter().map(|row| {
            let cells: HashMap<_, _> = row.iter().map(|(name, value)| (name, value.as_str())).collect();
            let theirs =
                self.header[own.len()..].iter().map(|column| cells.get(column).copied().unwrap_or_default());
            own.into_iter().chain(theirs).collect()
        }))?;
        if self.header.len() > width {
            self.rewrite(&Stored::read(&self.path)?, &text)?;
        } else {
            self.append(&text).with_context(|| self.unwritable())?;
        }
        let attempt = Attempt { number: ticket.attempt, outcome, sweep_id: ticket.sweep_id.clone() };
        self.last_attempts.insert(ticket.launch.clone(), attempt);
        Ok(())
    }

    fn unwritable(&self) -> String {
        format!("cannot write {}; once that is mended, the same command resumes", self.path.display())
    }

    fn append(&self, text: &[u8]) -> std::io::Result<()> {
        let mut file = File::options().append(true).open(&self.path)?;
        let length = file.metadata()?.len();
        // If the cut fails too, the next sweep finds the half row and drops it.
        file.write_all(text).inspect_err(|_| _ = file.set_len(length))
    }

    /// Writes the header, the stored launches, and then `added`. It is all or nothing,
    /// whenever the sweep is killed.
    fn rewrite(&self, stored: &Stored, added: &[u8]) -> Result<()> {
        let mut text = spreadsheet::to_csv([self.header.clone()])?;
        let ending = ",".repeat(self.header.len().saturating_sub(stored.header.len())) + "\n";
        for row in stored.launches.iter().flat_map(|launch| &launch.rows) {
            text.extend_from_slice(&stored.text[row.clone()]);
            text.extend_from_slice(ending.as_bytes());
        }
        text.extend_from_slice(added);
        bench_schema::files::replace(&self.path, |file| file.write_all(&text))
            .map_err(|error| anyhow!("{error}. {RESUMES}"))
    }
}

impl Stored {
    fn read(path: &Path) -> Result<Self> {
        let text = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            text => text.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let mut stored = Self::parse(&text).map_err(|why| {
            anyhow!("cannot resume from {}: {why}; move it away, or choose another --out", path.display())
        })?;
        stored.text = text;
        Ok(stored)
    }

    fn parse(text: &[u8]) -> Result<Self> {
        let rows = spreadsheet::rows(text, b',')
            .map(|row| row.map_err(|long| anyhow!("line {}: {long}", long.line)));
        let (mut rows, mut stored) = (rows.peekable(), Self::default());
        let Some(header) = rows.next().transpose()? else { return Ok(stored) };
        stored.header = header.cells.iter().map(|name| bench_schema::unprotect(name).to_owned()).collect();
        ensure!(
            stored.header.iter().take(OWN_COLUMNS.len()).eq(&OWN_COLUMNS),
            "it is not as a sweep wrote it"
        );
        stored.is_torn = !text.ends_with(b"\n");
        let [attempt_at, sweep_at] = [Column::Attempt, Column::SweepId]
            .map(|column| stored.header.iter().position(|name| name == column.name()));

        while let Some(spreadsheet::Row { line, span, cells }) = rows.next().transpose()? {
            let outcome = cells.get(2).and_then(Outcome::named);
            let is_short = cells.len() < stored.header.len();
            if rows.peek().is_none() && (is_short || stored.is_torn) {
                stored.is_torn = true;
                // A row with all its cells may have lost no more than its line break, and this one must not be lost.
                if is_short || outcome != Some(Outcome::Wrong) {
                    break;
                }
            }
            let outcome = outcome.filter(|_| cells.len() == stored.header.len());
            let outcome = outcome.with_context(|| format!("the launch at line {line} is damaged"))?;
            let number =
                attempt_at.and_then(|at| cells[at].parse::<f64>().ok()).map_or(1, |number| number as u32);
            match stored
                .launches
                .last_mut()
                .filter(|launch| launch.id == cells[0] && launch.attempt.number == number)
            {
                Some(launch) => launch.rows.push(span),
                None => {
                    let expected_rows = cells[1].parse::<f64>().map_or(0, |rows| rows as usize);
                    stored.launches.push(StoredLaunch {
                        id: cells[0].into(),
                        attempt: Attempt {
                            number,
                            outcome,
                            sweep_id: sweep_at.map_or("", |at| &cells[at]).into(),
                        },
                        expected_rows,
                        rows: vec![span],
                    });
                }
            }
        }
        let is_partial = |launch: &mut StoredLaunch| {
            launch.rows.len() < launch.expected_rows && launch.attempt.outcome != Outcome::Wrong
        };
        stored.is_torn |= stored.launches.pop_if(is_partial).is_some();
        Ok(stored)
    }
}
