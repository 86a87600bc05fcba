//! CSV as spreadsheets use it: rows of any width, and cells that show as text instead of running as formulas.

use std::fmt;
use std::io::Read;
use std::ops::Range;

use anyhow::Result;
use bench_schema::protect;
use csv::{ByteRecord, ReaderBuilder, StringRecord};

/// Each cell of a row takes memory, so a file of nothing but commas would take many times its size.
pub const MAX_ROW_BYTES: usize = 1 << 20;

pub struct Row {
    /// Counted from 1.
    pub line: usize,
    /// Where it stands in the text, without its line break.
    pub span: Range<usize>,
    pub cells: StringRecord,
}

/// A row past [`MAX_ROW_BYTES`].
pub struct RowTooLong {
    pub line: usize,
}

impl fmt::Display for RowTooLong {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(
            "the row is longer than 1 MiB, the most that halobench reads; close its quotes, or delete it",
        )
    }
}

/// The rows of `text`, without blank lines. The caller stops at an error.
pub fn rows(text: &[u8], delimiter: u8) -> impl Iterator<Item = Result<Row, RowTooLong>> {
    let mut reader =
        ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.take(0));
    let is_break = |byte: &&u8| matches!(byte, b'\n' | b'\r');
    std::iter::from_fn(move || {
        let (line, offset) = (reader.position().line() as usize, reader.position().byte() as usize);
        let blank = &text[offset..][..text[offset..].iter().take_while(is_break).count()];
        let line = line + blank.iter().filter(|&&byte| byte == b'\n').count();
        reader.get_mut().set_limit((blank.len() + MAX_ROW_BYTES) as u64);
        let mut record = ByteRecord::with_capacity(1024, 128);
        // The text is in memory and rows may have any width, so reading cannot fail.
        if !reader.read_byte_record(&mut record).ok()? {
            return None;
        }
        let (start, end) = (offset + blank.len(), reader.position().byte() as usize);
        if end - start >= MAX_ROW_BYTES {
            return Some(Err(RowTooLong { line }));
        }
        let span = start..end - text[start..end].iter().rev().take_while(is_break).count();
        Some(Ok(Row { line, span, cells: StringRecord::from_byte_record_lossy(record) }))
    })
}

pub fn to_csv<Cell: AsRef<str>>(rows: impl IntoIterator<Item = Vec<Cell>>) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        for cell in &row {
            writer.write_field(protect(cell.as_ref()).as_bytes())?;
        }
        writer.write_record(None::<&[u8]>)?;
    }
    Ok(writer.into_inner()?)
}
