//! Finds the tables in a CSV file, whatever a spreadsheet or `cat` has done to it.

use anyhow::{Result, bail, ensure};
use bench_schema::{Column, RowKind};
use csv::StringRecord;

use crate::console;
use crate::spreadsheet::{self, MAX_ROW_BYTES, RowTooLong};

const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
/// A title or a footnote fills no more cells than this.
const MAX_CELLS_IN_A_NOTE: usize = 3;

/// One header and the lines below it, up to the next header.
pub struct Table<'a> {
    pub source: &'a str,
    /// In lower case, with `_` between words.
    pub header: Vec<String>,
    /// Where each [`Column`] first stands.
    positions: Vec<Option<usize>>,
    pub header_line: usize,
    pub delimiter: char,
    body: &'a str,
    is_last: bool,
}

fn is_header(has: impl Fn(&str) -> bool) -> bool {
    let has = |column: Column| has(column.name());
    // A sweep in which every launch failed has no measurements.
    [RowKind::Job, RowKind::Rank, RowKind::Pair].iter().any(|kind| kind.fits(has))
        || has(Column::Benchmark) && has(Column::LaunchOutcome)
}

fn as_header(line: &str) -> Option<(Vec<String>, char)> {
    let holds = |word: &[u8]| line.as_bytes().windows(word.len()).any(|part| part.eq_ignore_ascii_case(word));
    if !holds(b"benchmark") && !holds(b"avg") {
        return None;
    }
    DELIMITERS.into_iter().filter(|delimiter| line.contains(*delimiter)).find_map(|delimiter| {
        let canonical = |cell: &str| cell.trim().trim_matches('"').to_lowercase().replace([' ', '-'], "_");
        let has = |name: &str| line.split(delimiter).any(|cell| canonical(cell) == name);
        if !is_header(has) {
            return None;
        }
        let cells = spreadsheet::rows(line.as_bytes(), delimiter as u8).next()?.ok()?.cells;
        let names: Vec<_> = cells.iter().map(canonical).collect();
        // The words may all have been inside one quoted label.
        is_header(|wanted| names.iter().any(|name| name == wanted)).then_some((names, delimiter))
    })
}

/// Every table in `text`; none if it has no header. `source` names it in errors.
pub fn find<'a>(source: &'a str, text: &'a str) -> Result<Vec<Table<'a>>> {
    let mut tables: Vec<Table> = Vec::new();
    let mut rest = text;
    for (line, header_line) in text.split_inclusive('\n').zip(1..) {
        let from_this_line = rest.len();
        rest = &rest[line.len()..];
        if line.len() > MAX_ROW_BYTES {
            // A log may have such lines. Below a header, the row's own reader refuses them.
            ensure!(
                !line.contains("benchmark"),
                "{source}, line {header_line}: {}",
                RowTooLong { line: header_line }
            );
            continue;
        }
        let Some((header, delimiter)) = as_header(line) else { continue };
        if header
            .iter()
            .any(|name| name.starts_with(|c: char| c.is_ascii_digit()) && name.ends_with("schema"))
            || header.iter().take_while(|name| *name != "benchmark").any(|name| name.parse::<u32>().is_ok())
        {
            bail!(
                "{source}, line {header_line}: a header starts in the middle of a row; put a line break before it"
            );
        }
        if let Some(previous) = tables.last_mut() {
            previous.body = &previous.body[..previous.body.len() - from_this_line];
            previous.is_last = false;
        } else if let Some(stray) = text.lines().take(header_line - 1).position(|above| {
            above.split(delimiter).filter(|cell| !cell.trim().is_empty()).count() > (header.len() / 2).max(8)
        }) {
            bail!("{source}, line {}: a row above the header; move line {header_line} to the top", stray + 1);
        }
        let positions =
            Column::ALL.iter().map(|column| header.iter().position(|name| name == column.name())).collect();
        tables.push(Table { source, header, positions, header_line, delimiter, body: rest, is_last: true });
    }
    Ok(tables)
}

impl Table<'_> {
    pub fn position(&self, column: Column) -> Option<usize> {
        self.positions[column as usize]
    }

    /// Whether its rows are those of `--per-rank-csv`.
    pub fn is_per_rank(&self) -> bool {
        self.position(Column::Benchmark).is_none()
    }

    /// `results.csv, line 7, column 12 (ranks)`.
    pub fn locate(&self, line: usize, position: usize) -> String {
        let name = self.header.get(position).map_or_else(String::new, |name| format!(" ({name})"));
        format!("{}, line {line}, column {}{name}", self.source, position + 1)
    }

    /// Every record with its line number, whether it is data or not.
    pub fn records(&self) -> impl Iterator<Item = Result<(usize, StringRecord)>> {
        spreadsheet::rows(self.body.as_bytes(), self.delimiter as u8).map(|row| match row {
            Ok(row) => Ok((self.header_line + row.line, row.cells)),
            Err(long) => bail!("{}, line {}: {long}", self.source, self.header_line + long.line),
        })
    }

    /// Visits each data row with its line number. Blank rows, titles and footnotes are left out.
    pub fn for_each_row(&self, mut visit: impl FnMut(usize, &StringRecord) -> Result<()>) -> Result<()> {
        let width = self.header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let mut notes = Vec::new();
        for record in self.records() {
            let (line, record) = record?;
            let filled = || record.iter().map(str::trim).filter(|cell| !cell.is_empty());
            let Some(first) = filled().next() else { continue };
            if self.is_note(&record, first, filled().take(MAX_CELLS_IN_A_NOTE + 1).count()) {
                notes.push(line);
                continue;
            }
            self.warn_of(&mut notes);
            if record.len() < width {
                bail!(
                    "{}: the row ends here, after {} of {width} cells; complete it or delete it",
                    self.locate(line, record.len() - 1),
                    record.len()
                );
            }
            if record.iter().skip(self.header.len()).any(|cell| !cell.trim().is_empty()) {
                bail!(
                    "{}: the row has more cells than the header; quote any cell that contains `{}`",
                    self.locate(line, self.header.len()),
                    self.delimiter
                );
            }
            visit(line, &record)?;
        }
        // Just above another header, they are its title.
        if self.is_last {
            self.warn_of(&mut notes);
        }
        Ok(())
    }

    fn is_note(&self, record: &StringRecord, first: &str, filled: usize) -> bool {
        if filled > MAX_CELLS_IN_A_NOTE {
            return false;
        }
        if record.len() >= self.header.len() {
            let always_filled = self.position(Column::Benchmark).or(self.position(Column::Rank));
            return filled == 1
                || always_filled
                    .and_then(|position| record.get(position))
                    .is_none_or(|name| name.trim().is_empty());
        }
        // A short line is prose only if it cannot be the start of a truncated row.
        first.contains([' ', '#', '=']) || !first.contains(|c: char| c.is_ascii_digit()) && filled == 1
    }

    fn warn_of(&self, notes: &mut Vec<usize>) {
        for line in notes.drain(..) {
            console::note(format_args!(
                "warning: {}, line {line}: not a row of results; skipped",
                self.source
            ));
        }
    }
}
