//! A CSV file that rows are appended to, by any number of jobs at once.

use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::files::check_writable;
use crate::{Failure, Result};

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
pub struct Sheet {
    path: PathBuf,
    header: Vec<u8>,
    /// For a pipe or a terminal, which cannot be asked whether it has a header.
    wrote_header: bool,
}

/// The header line and the rows.
fn encode<Row: Serialize>(rows: &[Row]) -> Result<(Vec<u8>, Vec<u8>)> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.iter().try_for_each(|row| writer.serialize(row)).map_err(Failure::internal)?;
    let mut header = writer.into_inner().map_err(Failure::internal)?;
    let body = header.split_off(header.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1));
    Ok((header, body))
}

impl Sheet {
    /// Checks that rows like `sample` can be appended to `path`; `-` is standard output.
    pub fn open<Row: Serialize>(path: &Path, sample: Row) -> Result<Self> {
        let sheet = Self { path: path.to_owned(), header: encode(&[sample])?.0, wrote_header: false };
        if !Self::is_stdout(path) {
            check_writable(path)?;
            if path.is_file() {
                let file = File::open(path).map_err(|error| Failure::unwritable(path, error))?;
                let _ = file.lock_shared();
                sheet.has_header(&file)?;
            }
        }
        Ok(sheet)
    }

    /// Whether the path means standard output.
    pub fn is_stdout(path: &Path) -> bool {
        path == Path::new("-") || path == Path::new("/dev/stdout")
    }

    /// False for an empty file, and an error for one with other columns.
    fn has_header(&self, file: &File) -> Result<bool> {
        let mut line = Vec::new();
        BufReader::new(file.take(1 << 16))
            .read_until(b'\n', &mut line)
            .map_err(|error| Failure::unwritable(&self.path, error))?;
        // An editor may have added a byte-order mark, carriage returns or quotes.
        let names =
            |line: &[u8]| String::from_utf8_lossy(line).replace(['\u{feff}', '"'], "").trim_end().to_owned();
        if line.is_empty() || names(&line) == names(&self.header) {
            return Ok(!line.is_empty());
        }
        Err(Failure::CannotRun(format!(
            "{} has another header than this program writes, so its columns would not line up; name a new file \
             (halobench reads several at once)",
            self.path.display()
        )))
    }

    /// Appends whole rows in one write, under a lock.
    pub fn append<Row: Serialize>(&mut self, rows: &[Row]) -> Result<()> {
        let (_, body) = encode(rows)?;
        let unwritable = |error| Failure::unwritable(&self.path, error);
        let first = !std::mem::replace(&mut self.wrote_header, true);
        let with_header = |needed: bool| [if needed { &self.header[..] } else { &[] }, &body].concat();
        if Self::is_stdout(&self.path) {
            let mut stdout = std::io::stdout();
            return stdout.write_all(&with_header(first)).and_then(|()| stdout.flush()).map_err(unwritable);
        }
        let is_stream = self.path.exists() && !self.path.is_file();
        let mut file = OpenOptions::new()
            .read(!is_stream)
            .append(true)
            .create(true)
            .open(&self.path)
            .map_err(unwritable)?;
        if is_stream {
            return file.write_all(&with_header(first)).map_err(unwritable);
        }
        // Some cluster file systems have no locks. The single appending write is then all there is.
        let _ = file.lock();
        let (len, mut last) = (file.metadata().map_err(unwritable)?.len(), [b'\n']);
        let mut bytes = with_header(!self.has_header(&file)?);
        if len > 0 && file.read_exact_at(&mut last, len - 1).is_ok() && last != [b'\n'] {
            bytes.insert(0, b'\n');
        }
        file.write_all(&bytes).inspect_err(|_| drop(file.set_len(len))).map_err(unwritable)
    }
}
