//! The file of winners, which any number of jobs may share. Only rank 0 touches it.
//!
//! Tuning can do without it, so each failure is a sentence for a warning.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bench_schema::files::replace;
use serde::{Deserialize, Serialize};

const VARIABLE: &str = "HALOBENCH_TUNING";
/// A job holds the lock for milliseconds, unless it has been stopped.
const LOCK_PATIENCE: Duration = Duration::from_secs(10);
/// A larger file is not one of these.
const MAX_BYTES: u64 = 64 << 20;

#[derive(Default, Serialize, Deserialize)]
struct Contents {
    /// By what they were timed for.
    winners: BTreeMap<String, Winner>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Winner {
    pub shape: String,
    /// The rest is for people to read.
    #[serde(default)]
    pub timed: String,
}

pub(super) struct Store {
    pub path: PathBuf,
}

impl Store {
    pub fn find() -> Result<Self, String> {
        let setting = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let cache = || setting("XDG_CACHE_HOME").or_else(|| Some(setting("HOME")?.join(".cache")));
        let path = setting(VARIABLE).or_else(|| Some(cache()?.join("halobench/tuning.json")));
        path.map(|path| Self { path })
            .ok_or(format!("HOME is not set; set {VARIABLE} to a file for the winners"))
    }

    pub fn get(&self, key: &str) -> Result<Option<Winner>, String> {
        Ok(self.read()?.winners.remove(key))
    }

    /// Keeps what other jobs have stored meanwhile. A file that holds something else is left as it is.
    pub fn put(&self, key: &str, winner: Winner) -> Result<(), String> {
        // Opening a pipe could wait for ever.
        self.read()?;
        let _lock = self.lock().map_err(|error| self.cannot("write", &error))?;
        let mut contents = self.read()?;
        contents.winners.insert(key.into(), winner);
        let write = |draft: &mut dyn io::Write| {
            serde_json::to_writer_pretty(&mut *draft, &contents)?;
            writeln!(draft)
        };
        replace(&self.path, write).map_err(|error| format!("{error}, in {VARIABLE}"))
    }

    /// It needs no lock, since the file is only ever replaced whole.
    fn read(&self) -> Result<Contents, String> {
        let bytes = match self.path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            Ok(found) if !found.is_file() || found.len() > MAX_BYTES => {
                return Err(format!(
                    "{} is not a file of winners; set {VARIABLE} to another file",
                    self.path.display()
                ));
            }
            _ => std::fs::read(&self.path).map_err(|error| self.cannot("read", &error))?,
        };
        if bytes.is_empty() {
            return Ok(Contents::default());
        }
        serde_json::from_slice(&bytes).map_err(|error| {
            format!(
                "{} is damaged, or is not a file of winners ({error}); delete it, or set {VARIABLE} to another file",
                self.path.display()
            )
        })
    }

    /// Locks the file that is at the path now. Without a lock, the worst case is that another job's winner is lost.
    fn lock(&self) -> io::Result<File> {
        self.path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let started = Instant::now();
        loop {
            let file = OpenOptions::new().append(true).create(true).open(&self.path)?;
            // Some cluster file systems have no locks.
            let is_busy = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
            let is_replaced = self.path.metadata()?.ino() != file.metadata()?.ino();
            if !(is_busy || is_replaced) || started.elapsed() > LOCK_PATIENCE {
                return Ok(file);
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn cannot(&self, verb: &str, error: &io::Error) -> String {
        format!("cannot {verb} {}: {error}; set {VARIABLE} to another file", self.path.display())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_at_once_lose_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store { path: folder.path().join("new/tuning.json") };
        std::thread::scope(|scope| {
            for writer in 0..8 {
                let (store, winner) = (&store, || Winner { shape: "groups=2".into(), timed: String::new() });
                scope.spawn(move || {
                    (0..5).for_each(|nth| store.put(&format!("{writer} {nth}"), winner()).unwrap())
                });
            }
        });
        assert_eq!(store.read().unwrap().winners.len(), 40);
    }
}
