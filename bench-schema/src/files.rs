//! Output files that are either written whole or left as they were.

use std::fs::{OpenOptions, Permissions};
use std::io::{BufWriter, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

use crate::signals::HeldSignals;

/// Why a file cannot be written. Its text names the file and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {}", path.display(), explain(cause))]
pub struct Unwritable {
    path: PathBuf,
    cause: std::io::Error,
}

impl Unwritable {
    /// For `map_err`.
    pub fn at(path: &Path) -> impl Fn(std::io::Error) -> Self {
        |cause| Self { path: path.to_owned(), cause }
    }
}

fn explain(error: &std::io::Error) -> String {
    // The kind alone, where it says enough: the error's own text may name a temporary file.
    let cause = match error.kind() {
        ErrorKind::NotFound => "there is no such folder".into(),
        _ if error.raw_os_error().is_some() => error.to_string(),
        kind => kind.to_string(),
    };
    let remedy = match error.kind() {
        ErrorKind::FileTooLarge => "raise `ulimit -f`, or name another file",
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "make room, or name a file elsewhere",
        _ => "name a file in a folder that exists and is writable",
    };
    format!("{cause}; {remedy}")
}

type Result<T> = std::result::Result<T, Unwritable>;

/// The path with its links followed, whether or not the file exists yet.
pub fn resolved(path: &Path) -> PathBuf {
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
pub fn check_writable(path: &Path) -> Result<()> {
    let probe = match std::fs::metadata(path) {
        // Opening a pipe would wait for its reader.
        Ok(found) if !found.is_file() && !found.is_dir() => Ok(()),
        Ok(_) => OpenOptions::new().append(true).open(path).map(drop),
        Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => Err(ErrorKind::IsADirectory.into()),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        Err(_) => check_folder_writable(path),
    };
    probe.map_err(Unwritable::at(path))
}

/// Finds out now whether [`replace`] can make its draft.
pub fn check_folder_writable(path: &Path) -> std::io::Result<()> {
    tempfile::tempfile_in(folder_of(&resolved(path))).map(drop)
}

/// Replaces all the files or none: no draft takes its place until every one has been written.
pub fn replace_all<'a>(files: impl IntoIterator<Item = (PathBuf, &'a [u8])>) -> Result<()> {
    let signals = HeldSignals::new();
    let mut drafts = Vec::new();
    for (path, contents) in files {
        let target = resolved(&path);
        let draft = || {
            let mode = target.metadata().map_or(Permissions::from_mode(0o666), |old| old.permissions());
            let mut draft = tempfile::Builder::new().permissions(mode).tempfile_in(folder_of(&target))?;
            signals.interrupting(draft.as_file_mut()).write_all(contents)?;
            // NFS reports a full disk only now.
            draft.as_file().sync_data()?;
            // It is closed, since there may be more drafts than a process can keep open.
            Ok(draft.into_temp_path())
        };
        check_writable(&path)?;
        drafts.push((draft().map_err(Unwritable::at(&path))?, target));
    }
    drafts.into_iter().try_for_each(|(draft, target)| {
        draft.persist(&target).map_err(|failure| Unwritable::at(&target)(failure.error))
    })
}

/// Writes a draft beside the file, which then takes its place, with its mode and owner.
///
/// The draft has no name where the file system allows that. NFS and Lustre do not, so a signal to end
/// the process waits until the draft has been removed.
pub fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>) -> Result<()> {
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
    written.map_err(Unwritable::at(path))
}
