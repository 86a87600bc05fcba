//! One row's cells by column name. Every value that is used is checked, and an error says where it stands.

use anyhow::{Error, Result, anyhow, bail, ensure};
use bench_schema::{Column, Kind, Warning};
use csv::StringRecord;

use super::case::Verdict;
use super::number::{Evidence, Notation};
use super::table::Table;

/// How other programs write an empty cell.
const ABSENT: [&str; 6] = ["", "NA", "N/A", "n/a", "NULL", "null"];

/// Visits each row of a table.
pub fn for_each_row(table: &Table, mut visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
    for (position, name) in table.header.iter().enumerate() {
        if Column::named(name).is_some_and(|column| table.position(column) != Some(position)) {
            bail!(
                "{}: the header has this name twice; rename one",
                table.locate(table.header_line, position)
            );
        }
    }
    let numeric = Column::ALL.iter().filter(|column| column.is_numeric());
    let numeric: Vec<_> = numeric.filter_map(|&column| table.position(column)).collect();
    let mut evidence = Evidence::default();
    for record in table.records() {
        let (_, record) = record?;
        numeric.iter().filter_map(|&position| record.get(position)).for_each(|cell| evidence.add(cell));
    }
    let notation = evidence.notation(table.delimiter);
    table.for_each_row(|line, record| visit(&Row { table, notation, line, record }))
}

pub struct Row<'a> {
    pub table: &'a Table<'a>,
    notation: Notation,
    line: usize,
    record: &'a StringRecord,
}

fn is_blank(c: char) -> bool {
    c.is_control() || c.is_whitespace()
}

/// Control characters would garble a terminal and make an SVG invalid. A no-break space would split a case.
pub fn printable(text: &str) -> impl Iterator<Item = char> {
    text.chars().map(|c| if is_blank(c) { ' ' } else { c })
}

impl Row<'_> {
    pub fn cell(&self, position: usize) -> &str {
        bench_schema::unprotect(self.record.get(position).unwrap_or("").trim_matches(is_blank))
    }

    pub fn text(&self, column: Column) -> &str {
        self.table.position(column).map_or("", |position| self.cell(position))
    }

    pub fn bad(&self, position: usize, problem: &str) -> Error {
        let value: String = printable(self.cell(position)).take(60).collect();
        anyhow!("{}: \"{value}\" {problem}", self.table.locate(self.line, position))
    }

    pub fn number(&self, position: usize) -> Result<Option<f64>> {
        match self.cell(position) {
            cell if ABSENT.contains(&cell) => Ok(None),
            cell => self.notation.parse(cell).map(Some).map_err(|problem| self.bad(position, problem)),
        }
    }

    pub fn measure(&self, column: Column) -> Result<Option<f64>> {
        self.table.position(column).map_or(Ok(None), |position| self.number(position))
    }

    pub fn required(&self, column: Column) -> Result<usize> {
        self.table.position(column).ok_or_else(|| {
            let (source, line, name) = (self.table.source, self.table.header_line, column.name());
            anyhow!("{source}, line {line}: the header has no `{name}` column; restore it")
        })
    }

    pub fn write_canonical(&self, kind: Kind, position: usize, value: &mut String) -> Result<()> {
        let cell = self.cell(position);
        value.clear();
        match kind {
            Kind::Release => match cell.replace(',', ".").parse::<f64>() {
                Ok(number) => value.push_str(&format!("{number:?}")),
                Err(_) => value.extend(printable(cell)),
            },
            Kind::Text | Kind::Host => value.extend(printable(cell)),
            Kind::Keyword => value.extend(printable(cell).map(|c| c.to_ascii_lowercase())),
            Kind::Setting => {
                if self.write_canonical(Kind::Whole, position, value).is_err() {
                    self.write_canonical(Kind::Keyword, position, value)?;
                }
            }
            // Kept as written, because a 64-bit seed does not survive a trip through f64.
            _ if cell == "0" || (cell.parse::<u64>().is_ok() && !cell.starts_with(['0', '+'])) => {
                value.push_str(cell);
            }
            Kind::Whole if cell.eq_ignore_ascii_case("true") => value.push('1'),
            Kind::Whole if cell.eq_ignore_ascii_case("false") => value.push('0'),
            Kind::Whole | Kind::Decimal => {
                let Some(number) = self.number(position)? else { return Ok(()) };
                let fits = kind == Kind::Decimal || number.fract() == 0.0;
                ensure!(fits, self.bad(position, "is not a whole number; correct it or delete the row"));
                value.push_str(&number.to_string());
            }
        }
        Ok(())
    }

    /// A cell as the report may show it.
    pub fn canonical(&self, column: Column) -> Result<String> {
        let mut value = String::new();
        self.table
            .position(column)
            .map_or(Ok(()), |at| self.write_canonical(column.kind(), at, &mut value))?;
        Ok(value)
    }

    /// A rank, a repetition or the like.
    pub fn index(&self, column: Column) -> Result<Option<u32>> {
        let Some(position) = self.table.position(column) else { return Ok(None) };
        let whole = |number: f64| match number.fract() == 0.0 && number <= f64::from(u32::MAX) {
            true => Ok(number as u32),
            false => {
                Err(self.bad(position, "is not a whole number below 2^32; correct it or delete the row"))
            }
        };
        self.number(position)?.map(whole).transpose()
    }

    /// A list with spaces between its items, such as this `example`.
    pub fn list<T>(&self, column: Column, example: &str, item: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
        let Some(position) = self.table.position(column) else { return Ok(Vec::new()) };
        let items = self.cell(position).split_whitespace().filter(|word| !ABSENT.contains(word));
        let items: Option<_> = items.map(item).collect();
        items.ok_or_else(|| {
            self.bad(position, &format!("is not a list such as {example}; correct it or empty the cell"))
        })
    }

    /// The ranks that sent and read each bad message.
    pub fn bad_routes(&self) -> Result<Vec<[u32; 2]>> {
        self.list(Column::BadRoutes, "1>2 3>2", |route| {
            let (sender, reader) = route.split_once('>')?;
            Some([sender.parse().ok()?, reader.parse().ok()?])
        })
    }

    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.text(Column::Warnings).split('+').map(str::trim).filter(|name| !name.is_empty())
    }

    pub fn warns(&self, warning: Warning) -> bool {
        self.warnings().any(|name| name == warning.name())
    }

    /// A switch; `None` if the row does not say.
    pub fn switch(&self, column: Column) -> Result<Option<bool>> {
        Ok(Some(self.canonical(column)?).filter(|cell| !cell.is_empty()).map(|cell| cell != "0"))
    }

    pub fn verdict(&self) -> Result<Verdict> {
        let verified = self.required(Column::Verified)?;
        match self.cell(verified).to_lowercase().as_str() {
            "pass" => Ok(Verdict::Pass),
            "fail" => Ok(Verdict::Fail),
            "inconclusive" => Ok(Verdict::Inconclusive),
            "off" => Ok(Verdict::Unverified),
            _ => {
                Err(self
                    .bad(verified, "is not pass, fail, inconclusive or off; correct it or delete the row"))
            }
        }
    }
}
