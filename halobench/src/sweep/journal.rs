//! `results.csv` while a sweep writes it. It is also the only record of what is done, so the two cannot disagree.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::outcome::{Outcome, Row};
use crate::results::SWEEP_FILE;
use crate::{console, spreadsheet, text_file};

/// They come first; the benchmarks' columns follow as they appear.
const OWN_COLUMNS: [&str; 4] = ["launch", "launch_rows", "outcome", "detail"];

pub struct Journal {
    path: PathBuf,
    header: Vec<String>,
    outcomes: HashMap<String, Outcome>,
    _lock: File,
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
        let header = OWN_COLUMNS.map(str::to_owned).to_vec();
        let mut journal =
            Self { path: directory.join(SWEEP_FILE), header, outcomes: HashMap::new(), _lock: lock };
        let (rows, is_torn) = journal.read()?;
        if is_torn {
            console::note("note: the last launch was recorded only in part, and will run again");
            journal.replace(rows)?;
        }
        Ok(journal)
    }

    pub fn outcome(&self, launch: &str) -> Option<Outcome> {
        self.outcomes.get(launch).copied()
    }

    pub fn launches(&self) -> usize {
        self.outcomes.len()
    }

    /// Removes the rows of the launches that `is_forgotten` picks, so that they run again.
    pub fn forget(&mut self, is_forgotten: impl Fn(&str, Outcome) -> bool) -> Result<()> {
        let (mut rows, _) = self.read()?;
        let before = rows.len();
        self.outcomes.retain(|launch, outcome| !is_forgotten(launch, *outcome));
        rows.retain(|row| self.outcomes.contains_key(&row[0]));
        if rows.len() < before { self.replace(rows) } else { Ok(()) }
    }

    pub fn record(&mut self, launch: &str, outcome: Outcome, detail: &str, rows: &[Row]) -> Result<()> {
        let is_new = |header: &[String], name: &String| !header.contains(name);
        // A new kind of row widens the one header, so that any CSV reader can open the file.
        let widens = rows.iter().flatten().any(|(name, _)| is_new(&self.header, name));
        let mut lines = if widens { self.read()?.0 } else { Vec::new() };
        for (name, _) in rows.iter().flatten() {
            if is_new(&self.header, name) {
                self.header.push(name.clone());
            }
        }
        let own = [launch, &rows.len().to_string(), outcome.name(), detail].map(str::to_owned);
        for row in rows {
            let cell = |column| row.iter().rfind(|(name, _)| name == column).map(|(_, value)| value.clone());
            let cells = self.header[own.len()..].iter().map(|column| cell(column).unwrap_or_default());
            lines.push(own.iter().cloned().chain(cells).collect());
        }
        if widens {
            self.replace(lines)?;
        } else {
            let text = spreadsheet::to_csv(lines)?;
            let file = File::options().append(true).open(&self.path);
            file.and_then(|mut file| file.write_all(&text)).with_context(|| self.unwritable())?;
        }
        self.outcomes.insert(launch.into(), outcome);
        Ok(())
    }

    fn unwritable(&self) -> String {
        format!("cannot write {}; once that is mended, the same command resumes", self.path.display())
    }

    /// All or nothing, whenever the sweep is killed.
    fn replace(&self, mut rows: Vec<Vec<String>>) -> Result<()> {
        rows.iter_mut().for_each(|row| row.resize(self.header.len(), String::new()));
        let text = spreadsheet::to_csv(std::iter::once(self.header.clone()).chain(rows))?;
        text_file::replace(&self.path, &text).with_context(|| self.unwritable())
    }

    /// Loads the header and the outcomes. Returns the rows of whole launches, and whether a torn one followed.
    fn read(&mut self) -> Result<(Vec<Vec<String>>, bool)> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            bytes => bytes.with_context(|| format!("cannot read {}", self.path.display()))?,
        };
        let mut reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(&bytes[..]);
        let mut rows: Vec<Vec<String>> = Vec::new();
        for record in reader.byte_records() {
            let cell = |cell| spreadsheet::unprotect(&String::from_utf8_lossy(cell)).to_owned();
            rows.push(record?.iter().map(cell).collect());
        }
        if rows.is_empty() {
            return Ok((rows, false));
        }
        let foreign = |what: String| {
            format!(
                "cannot resume from {}: {what}; move it away, or choose another --out",
                self.path.display()
            )
        };
        let header = rows.remove(0);
        ensure!(
            header.iter().take(OWN_COLUMNS.len()).eq(&OWN_COLUMNS),
            foreign("it is not as a sweep wrote it".into())
        );

        let total = rows.len();
        if rows.last().is_some_and(|last| last.len() < header.len() || !bytes.ends_with(b"\n")) {
            rows.pop();
        }
        let mut whole = 0;
        for launch in rows.chunk_by(|a, b| a[0] == b[0]) {
            let is_intact = launch.iter().all(|row| row.len() == header.len());
            let outcome = launch[0].get(2).and_then(|name| Outcome::named(name)).filter(|_| is_intact);
            let outcome =
                outcome.with_context(|| foreign(format!("the launch at row {} is damaged", whole + 2)))?;
            let is_last = whole + launch.len() == rows.len();
            if is_last && launch[0][1].parse().is_ok_and(|expected: usize| launch.len() < expected) {
                break;
            }
            whole += launch.len();
            self.outcomes.insert(launch[0][0].clone(), outcome);
        }
        rows.truncate(whole);
        self.header = header;
        Ok((rows, whole < total))
    }
}
