//! Output files that are either written whole or left as they were.

use std::fs::{File, OpenOptions};
use std::io::{BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

use super::signals::HeldSignals;
use crate::{Failure, Result};

/// The path with its links followed, whether or not the file exists yet.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    const MAX_LINKS: usize = 40;
    let follow = |link: &PathBuf| Some(folder_of(link).join(link.read_link().ok()?));
    let target =
        std::iter::successors(Some(path.to_owned()), follow).take(MAX_LINKS).last().unwrap_or_default();
    let in_folder = || Some(folder_of(&target).canonicalize().ok()?.join(target.file_name()?));
    in_folder().unwrap_or(target)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Finds out now, and without leaving a trace, whether the file can be written later.
pub(crate) fn check_writable(path: &Path) -> Result<()> {
    let probe = match std::fs::metadata(path) {
        // Opening a pipe would wait for its reader.
        Ok(found) if !found.is_file() && !found.is_dir() => Ok(()),
        Ok(_) => OpenOptions::new().append(true).open(path).map(drop),
        Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
            Err(std::io::ErrorKind::IsADirectory.into())
        }
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error),
        Err(_) => check_folder_writable(path),
    };
    probe.map_err(|error| Failure::unwritable(path, &error))
}

/// As [`check_writable`], for [`replace`], which also needs the folder. A slip of the name must not cost
/// a file of results, so what is there must be a `kind`, which begins with `opening`.
pub(crate) fn check_replaceable(path: &Path, kind: &str, opening: &[u8]) -> Result<()> {
    check_writable(path)?;
    if !path.is_file() {
        return Ok(());
    }
    let mut found = Vec::new();
    check_folder_writable(path)
        .and_then(|()| File::open(path)?.take(opening.len() as u64).read_to_end(&mut found))
        .map_err(|error| Failure::unwritable(path, &error))?;
    match opening.starts_with(&found) {
        true => Ok(()),
        false => Err(Failure::CannotRun(format!(
            "{} exists and is not a {kind}; name another file, or delete this one",
            path.display()
        ))),
    }
}

/// Finds out now whether [`replace`] can make its draft.
pub(crate) fn check_folder_writable(path: &Path) -> std::io::Result<()> {
    tempfile::tempfile_in(folder_of(&resolved(path))).map(drop)
}

/// Writes a draft beside the file, which then takes its place, with its mode and owner.
///
/// The draft has no name where the file system allows that. NFS and Lustre do not, so a signal to end
/// the process waits until the draft has been removed.
pub(crate) fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>) -> Result<()> {
    let fill = |file: &mut dyn Write| {
        let mut writer = BufWriter::with_capacity(1 << 20, file);
        write(&mut writer).and_then(|()| writer.flush())
    };
    let written = if path.exists() && !path.is_file() {
        OpenOptions::new().write(true).open(path).and_then(|mut file| fill(&mut file))
    } else {
        let signals = HeldSignals::new();
        AtomicWriteFile::open(resolved(path)).and_then(|mut draft| {
            fill(&mut signals.interrupting(&mut draft))?;
            draft.commit()
        })
    };
    written.map_err(|error| Failure::unwritable(path, &error))
}
