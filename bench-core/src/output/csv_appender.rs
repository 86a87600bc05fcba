//! A CSV file that rows are appended to, by any number of jobs at once.
//!
//! A release adds columns only at the end of the row, so of two releases' headers one begins with the
//! other. A file with fewer columns is widened before the first new row: it is written again with
//! empty cells, and that copy takes its place in one step. A file with more gets padded rows.

use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use csv::ByteRecord;
use serde::Serialize;

use super::files::{check_folder_writable, check_writable, replace};
use crate::{Failure, Result};

/// Every release has written this column, so a header that ends before it is not one of ours.
const OLDEST_COLUMN: &[u8] = b"verified";
const LONGEST_HEADER_BYTES: usize = 1 << 16;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Text that a spreadsheet will not take for a formula. Readers drop one leading apostrophe.
pub fn text_cell(text: &str) -> String {
    if text.starts_with(['=', '+', '-', '@', '\'']) { format!("'{text}") } else { text.to_owned() }
}

/// To three decimals, or to four significant digits if that keeps more.
pub fn rounded(value: f64) -> f64 {
    let scale = 10f64.powi((3 - value.abs().max(1e-12).log10().floor() as i32).max(3));
    (value * scale).round() / scale
}

/// Where rows go. Nothing is created until the first row.
pub struct CsvAppender {
    path: PathBuf,
    header: ByteRecord,
    /// For a pipe or a terminal, which cannot be asked whether it has a header.
    wrote_header: bool,
}

/// The header, and then each row.
fn records<Row: Serialize>(rows: &[Row]) -> Result<Vec<ByteRecord>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.iter().try_for_each(|row| writer.serialize(row)).map_err(Failure::internal)?;
    let text = writer.into_inner().map_err(Failure::internal)?;
    reader(&text[..]).into_byte_records().collect::<csv::Result<_>>().map_err(Failure::internal)
}

/// It takes the byte-order mark, carriage returns and quotes that an editor may have added.
fn reader<R: Read>(text: R) -> csv::Reader<R> {
    csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text)
}

/// The lines of these records, each with empty cells added up to `columns`.
fn lines<'a>(records: impl IntoIterator<Item = &'a ByteRecord>, columns: usize) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for record in records {
        writer.write_record(padded(record, columns)).map_err(Failure::internal)?;
    }
    writer.into_inner().map_err(Failure::internal)
}

fn padded(record: &ByteRecord, columns: usize) -> impl Iterator<Item = &[u8]> {
    record.iter().chain(std::iter::repeat_n(&[][..], columns.saturating_sub(record.len())))
}

impl CsvAppender {
    /// Checks that rows like `sample` can be appended to `path`; `-` is standard output.
    pub fn open<Row: Serialize>(path: &Path, sample: Row) -> Result<Self> {
        let header = records(&[sample])?.swap_remove(0);
        let appender = Self { path: path.to_owned(), header, wrote_header: false };
        if Self::is_stdout(path) {
            return Ok(appender);
        }
        check_writable(path)?;
        if path.is_file() {
            let file = appender.locked()?;
            if appender.columns_of(&file)?.is_some_and(|columns| columns < appender.header.len()) {
                check_folder_writable(path).map_err(|error| {
                    Failure::CannotRun(format!(
                        "{} is from an earlier release and needs new columns, but its folder cannot be written \
                         ({}); name a new file (halobench reads several at once)",
                        path.display(),
                        error.kind()
                    ))
                })?;
            }
        }
        Ok(appender)
    }

    /// Whether the path means standard output.
    pub fn is_stdout(path: &Path) -> bool {
        path == Path::new("-") || path == Path::new("/dev/stdout")
    }

    /// Appends whole rows in one write, under a lock.
    pub fn append<Row: Serialize>(&mut self, rows: &[Row]) -> Result<()> {
        let records = records(rows)?;
        let with_header = |needed: bool| records.iter().skip(usize::from(!needed));
        let first = !std::mem::replace(&mut self.wrote_header, true);
        if Self::is_stdout(&self.path) || self.path.exists() && !self.path.is_file() {
            return self.write_to_stream(&lines(with_header(first), 0)?);
        }
        let (mut file, columns) = loop {
            let file = self.locked()?;
            match self.columns_of(&file)? {
                Some(columns) if columns < self.header.len() => self.widen(&file, columns)?,
                columns => break (file, columns),
            }
        };
        let mut bytes = lines(with_header(columns.is_none()), columns.unwrap_or(0))?;
        let (len, mut last) = (file.metadata().map_err(self.unwritable())?.len(), [b'\n']);
        if len > 0 && file.read_exact_at(&mut last, len - 1).is_ok() && last != [b'\n'] {
            // An editor saved it so, or a job was killed as it wrote. A quote left open would swallow our rows.
            let text = std::fs::read(&self.path).map_err(self.unwritable())?;
            let open_quote = text.iter().filter(|&&byte| byte == b'"').count() % 2 == 1;
            bytes = [if open_quote { &b"\"\n"[..] } else { b"\n" }, &bytes].concat();
        }
        file.write_all(&bytes).inspect_err(|_| drop(file.set_len(len))).map_err(self.unwritable())
    }

    fn unwritable(&self) -> impl Fn(std::io::Error) -> Failure {
        |error| Failure::unwritable(&self.path, &error)
    }

    fn write_to_stream(&self, bytes: &[u8]) -> Result<()> {
        let written = if Self::is_stdout(&self.path) {
            std::io::stdout().write_all(bytes).and_then(|()| std::io::stdout().flush())
        } else {
            OpenOptions::new().append(true).open(&self.path).and_then(|mut stream| stream.write_all(bytes))
        };
        // A reader that has seen enough, such as `head`, is no failure.
        written.or_else(|error| {
            if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(self.unwritable()(error)) }
        })
    }

    /// The file that is at the path now, under a lock. One that was widened while we waited is not it.
    fn locked(&self) -> Result<File> {
        loop {
            let file = OpenOptions::new().read(true).append(true).create(true).open(&self.path);
            let file = file.map_err(self.unwritable())?;
            // Some cluster file systems have no locks. The single appending write is then all there is.
            let _ = file.lock();
            let opened = file.metadata().map_err(self.unwritable())?;
            if self.path.metadata().is_ok_and(|named| named.ino() == opened.ino()) {
                return Ok(file);
            }
        }
    }

    /// The length of the file's header: `None` if it is empty, and an error if no release wrote it.
    fn columns_of(&self, file: &File) -> Result<Option<usize>> {
        let mut header = ByteRecord::new();
        let read = reader(file.take(LONGEST_HEADER_BYTES as u64)).read_byte_record(&mut header);
        if !read.map_err(std::io::Error::from).map_err(self.unwritable())? {
            return Ok(None);
        }
        let names = || header.iter().map(<[u8]>::trim_ascii_end);
        if names().zip(&self.header).all(|(theirs, ours)| theirs == ours)
            && (header.len() >= self.header.len() || names().any(|name| name == OLDEST_COLUMN))
        {
            return Ok(Some(header.len()));
        }
        Err(Failure::CannotRun(format!(
            "{} has another header than this program writes, so its columns would not line up; name a new file \
             (halobench reads several at once)",
            self.path.display()
        )))
    }

    /// Replaces the locked file, whose header has `columns` columns, by one with ours.
    fn widen(&self, file: &File, columns: usize) -> Result<()> {
        let old = std::fs::read(&self.path).map_err(self.unwritable())?;
        // Not for appending, so that it can write at the start.
        let replaced = OpenOptions::new().write(true).open(&self.path).map_err(self.unwritable())?;
        let mut overtaken = false;
        let widened = replace(&self.path, |draft| {
            draft.write_all(if old.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { &[] })?;
            let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(draft);
            writer.write_record(&self.header)?;
            for row in reader(&old[..]).into_byte_records().skip(1) {
                // A row that was cut short stays short, so that readers still see that it is.
                let row = row?;
                writer
                    .write_record(padded(&row, if row.len() == columns { self.header.len() } else { 0 }))?;
            }
            writer.flush()?;
            // Without locks, another job may have appended or widened meanwhile.
            let (opened, named) = (file.metadata()?, self.path.metadata()?);
            overtaken = named.ino() != opened.ino() || named.len() != old.len() as u64;
            if overtaken { Err(ErrorKind::Interrupted.into()) } else { Ok(()) }
        });
        // A job of an earlier release may be waiting for the lock on the replaced file. A spoilt header
        // makes it stop with an error, where it would have appended a row that nobody could read.
        if replaced.metadata().is_ok_and(|replaced| replaced.nlink() == 0) {
            let _ = replaced.write_all_at(b"#", 0);
        }
        if overtaken { Ok(()) } else { widened }
    }
}
