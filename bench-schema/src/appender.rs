//! A CSV file that rows are appended to, by any number of jobs at once.
//!
//! Rows go under the file's own header, by name, and leave empty any column that they lack. A file that lacks some of
//! theirs is widened first: it is written again with those at the end, and that copy takes its place in one step.

use std::collections::HashSet;
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use csv::ByteRecord;

use crate::files::{Unwritable, check_folder_writable, check_writable, replace};
use crate::{Column, Row, RowKind, protect};

const LONGEST_HEADER_BYTES: u64 = 1 << 16;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Why rows cannot be appended.
#[derive(Debug, thiserror::Error)]
pub enum AppendError {
    /// The file system refused.
    #[error(transparent)]
    Unwritable(#[from] Unwritable),
    /// The file holds something else.
    #[error(
        "{} has another header than this program writes, so its columns would not line up; name a new file (halobench \
         reads several at once)",
        .0.display()
    )]
    OtherHeader(PathBuf),
    /// The file needs more columns, and no copy can be made beside it.
    #[error(
        "{} is from an earlier release and needs new columns, but its folder cannot be written ({}); name a new file \
         (halobench reads several at once)",
        .0.display(), .1
    )]
    CannotWiden(PathBuf, ErrorKind),
}

type Result<T> = std::result::Result<T, AppendError>;

/// Where rows go. Nothing is created until the first row.
pub struct CsvAppender {
    path: PathBuf,
    kind: RowKind,
    /// The columns of the rows that it is given, and the header of a new file.
    names: Vec<String>,
    rows_written: u64,
}

/// It takes the byte-order mark, carriage returns and quotes that an editor may have added.
fn reader<R: Read>(text: R) -> csv::Reader<R> {
    csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text)
}

impl CsvAppender {
    /// Checks that a benchmark's rows of this kind can be appended to `path`; `-` is standard output.
    pub fn open(path: &Path, kind: RowKind) -> Result<Self> {
        Self::with_columns(path, kind, kind.columns().iter().map(|column| column.name().into()).collect())
    }

    /// The same, for rows that have these columns. They are given to [`append_cells`](Self::append_cells).
    pub fn with_columns(path: &Path, kind: RowKind, names: Vec<String>) -> Result<Self> {
        let appender = Self { path: path.to_owned(), kind, names, rows_written: 0 };
        if Self::is_stdout(path) {
            return Ok(appender);
        }
        check_writable(path)?;
        if path.is_file()
            && appender
                .header_of(&appender.locked()?)?
                .is_some_and(|header| !appender.missing_from(&header).is_empty())
        {
            check_folder_writable(path)
                .map_err(|error| AppendError::CannotWiden(path.into(), error.kind()))?;
        }
        Ok(appender)
    }

    /// Whether the path means standard output.
    pub fn is_stdout(path: &Path) -> bool {
        path == Path::new("-") || path == Path::new("/dev/stdout")
    }

    /// Appends a run's next rows, and numbers them. With `ends_run`, the last one says that the run has ended.
    pub fn append(&mut self, mut rows: Vec<Row>, ends_run: bool) -> Result<()> {
        let (columns, last) = (self.kind.columns(), self.rows_written + rows.len() as u64);
        for (row, number) in rows.iter_mut().zip(self.rows_written + 1..) {
            row.set(Column::RowNumber, number).set(Column::Ended, ends_run && number == last);
            let unset = columns.iter().find(|&&column| row.get(column).is_none());
            debug_assert_eq!(unset, None, "the table gives this column to {:?} rows", self.kind);
        }
        let cells = rows.iter().map(|row| columns.iter().map(|&column| &row[column]).collect());
        self.append_cells(&Vec::from_iter(cells))
    }

    /// Appends whole rows in one write, under a lock. Each has a cell for every column that the appender was given.
    pub fn append_cells(&mut self, rows: &[Vec<&str>]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let is_first = self.rows_written == 0;
        self.rows_written += rows.len() as u64;
        if Self::is_stdout(&self.path) || self.path.exists() && !self.path.is_file() {
            // A pipe or a terminal cannot be asked whether it has a header.
            return self
                .write_to_stream(&self.lines(&self.names, is_first, rows).map_err(self.unwritable())?);
        }
        let (mut file, header) = loop {
            let file = self.locked()?;
            match self.header_of(&file)? {
                Some(header) if !self.missing_from(&header).is_empty() => self.widen(&file, &header)?,
                header => break (file, header),
            }
        };
        let bytes = self.lines(header.as_ref().unwrap_or(&self.names), header.is_none(), rows);
        let mut bytes = bytes.map_err(self.unwritable())?;
        let (len, mut last) = (file.metadata().map_err(self.unwritable())?.len(), [b'\n']);
        if len > 0 && file.read_exact_at(&mut last, len - 1).is_ok() && last != [b'\n'] {
            // An editor saved it so, or a job was killed as it wrote. A quote left open would swallow our rows.
            let text = std::fs::read(&self.path).map_err(self.unwritable())?;
            let open_quote = text.iter().filter(|&&byte| byte == b'"').count() % 2 == 1;
            bytes = [if open_quote { &b"\"\n"[..] } else { b"\n" }, &bytes].concat();
        }
        file.write_all(&bytes).inspect_err(|_| drop(file.set_len(len))).map_err(self.unwritable())
    }

    /// The rows with their cells in the order of `header`.
    fn lines(&self, header: &[String], with_header: bool, rows: &[Vec<&str>]) -> io::Result<Vec<u8>> {
        let places = Vec::from_iter(header.iter().map(|name| self.names.iter().position(|own| own == name)));
        let mut writer = csv::Writer::from_writer(Vec::new());
        if with_header {
            writer.write_record(header)?;
        }
        for row in rows {
            let cells = places.iter().map(|place| protect(place.map_or("", |place| row[place])));
            writer.write_record(cells.map(|cell| cell.into_owned()))?;
        }
        writer.into_inner().map_err(csv::IntoInnerError::into_error)
    }

    fn missing_from(&self, header: &[String]) -> Vec<&String> {
        self.names.iter().filter(|name| !header.contains(name)).collect()
    }

    fn unwritable(&self) -> impl Fn(io::Error) -> AppendError {
        |error| Unwritable::at(&self.path)(error).into()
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

    /// The names in the file's header: `None` if it is empty, and an error unless it holds this kind of row.
    fn header_of(&self, file: &File) -> Result<Option<Vec<String>>> {
        let mut header = ByteRecord::new();
        let read = reader(file.take(LONGEST_HEADER_BYTES)).read_byte_record(&mut header);
        if !read.map_err(io::Error::from).map_err(self.unwritable())? {
            return Ok(None);
        }
        let names = Vec::from_iter(header.iter().map(|name| String::from_utf8_lossy(name).trim().to_owned()));
        let has = |column: Column| names.iter().any(|name| name == column.name());
        let mut seen = HashSet::new();
        let is_ambiguous = names.iter().any(|name| self.names.contains(name) && !seen.insert(name))
            || header.as_slice().len() + header.len() > LONGEST_HEADER_BYTES as usize / 2;
        // Only a sweep may add to its `results.csv`, which is its record of what is done.
        match self.kind.fits(has) && has(Column::Verified) && !has(Column::LaunchOutcome) && !is_ambiguous {
            true => Ok(Some(names)),
            false => Err(AppendError::OtherHeader(self.path.clone())),
        }
    }

    /// Replaces the locked file, which has this header, by one that has our columns too.
    fn widen(&self, file: &File, header: &[String]) -> Result<()> {
        let (old, added) = (std::fs::read(&self.path).map_err(self.unwritable())?, self.missing_from(header));
        let mut overtaken = false;
        let widened = replace(&self.path, |draft| {
            draft.write_all(if old.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { &[] })?;
            let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(draft);
            for (index, row) in reader(&old[..]).into_byte_records().enumerate() {
                let mut row = row?;
                // A row that was cut short stays short, so that readers still see that it is.
                if row.len() == header.len() {
                    row.extend(added.iter().map(|name| if index == 0 { &name[..] } else { "" }));
                }
                writer.write_record(&row)?;
            }
            writer.flush()?;
            // Without locks, another job may have appended or widened meanwhile.
            let (opened, named) = (file.metadata()?, self.path.metadata()?);
            overtaken = named.ino() != opened.ino() || named.len() != old.len() as u64;
            if overtaken { Err(ErrorKind::Interrupted.into()) } else { Ok(()) }
        });
        if overtaken { Ok(()) } else { Ok(widened?) }
    }
}
