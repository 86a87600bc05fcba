//! One row's cells by column name. Every value that is used is checked, and an error says where it stands.

use anyhow::{Error, Result, anyhow, bail, ensure};
use csv::StringRecord;

use super::case::Verdict;
use super::columns::Kind;
use super::number::{Evidence, Notation};
use super::table::Table;
use crate::spreadsheet;

/// How other programs write an empty cell.
const ABSENT: [&str; 6] = ["", "NA", "N/A", "n/a", "NULL", "null"];

/// Visits each row of a table. The columns that will be read are the `numeric` ones and the `others`.
pub fn for_each_row<'a>(
    table: &Table,
    numeric: &[&str],
    others: impl IntoIterator<Item = &'a str>,
    mut visit: impl FnMut(&Row) -> Result<()>,
) -> Result<()> {
    for name in others.into_iter().collect::<Vec<_>>().iter().chain(numeric) {
        if let Some((again, _)) = table.header.iter().enumerate().filter(|(_, other)| other == name).nth(1) {
            bail!("{}: the header has this name twice; rename one", table.locate(table.header_line, again));
        }
    }
    let numeric: Vec<_> = numeric.iter().filter_map(|name| table.position(name)).collect();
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
        spreadsheet::unprotect(self.record.get(position).unwrap_or("").trim_matches(is_blank))
    }

    pub fn text(&self, name: &str) -> &str {
        self.table.position(name).map_or("", |position| self.cell(position))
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

    pub fn measure(&self, name: &str) -> Result<Option<f64>> {
        self.table.position(name).map_or(Ok(None), |position| self.number(position))
    }

    pub fn required(&self, name: &str) -> Result<usize> {
        self.table.position(name).ok_or_else(|| {
            let (source, line) = (self.table.source, self.table.header_line);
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
            Kind::Text => value.extend(printable(cell)),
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
    pub fn canonical(&self, kind: Kind, name: &str) -> Result<String> {
        let mut value = String::new();
        self.table.position(name).map_or(Ok(()), |at| self.write_canonical(kind, at, &mut value))?;
        Ok(value)
    }

    /// A rank, a repetition or the like.
    pub fn index(&self, name: &str) -> Result<Option<u32>> {
        let Some(position) = self.table.position(name) else { return Ok(None) };
        let whole = |number: f64| match number.fract() == 0.0 && number <= f64::from(u32::MAX) {
            true => Ok(number as u32),
            false => {
                Err(self.bad(position, "is not a whole number below 2^32; correct it or delete the row"))
            }
        };
        self.number(position)?.map(whole).transpose()
    }

    /// A list with spaces between its items, such as this `example`.
    pub fn list<T>(&self, name: &str, example: &str, item: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
        let Some(position) = self.table.position(name) else { return Ok(Vec::new()) };
        let items = self.cell(position).split_whitespace().filter(|word| !ABSENT.contains(word));
        let items: Option<_> = items.map(item).collect();
        items.ok_or_else(|| {
            self.bad(position, &format!("is not a list such as {example}; correct it or empty the cell"))
        })
    }

    /// The ranks that sent and read each bad message.
    pub fn bad_routes(&self) -> Result<Vec<[u32; 2]>> {
        self.list("bad_routes", "1>2 3>2", |route| {
            let (sender, reader) = route.split_once('>')?;
            Some([sender.parse().ok()?, reader.parse().ok()?])
        })
    }

    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.text("warnings").split('+').map(str::trim).filter(|name| !name.is_empty())
    }

    pub fn verdict(&self) -> Result<Verdict> {
        let verified = self.required("verified")?;
        match self.cell(verified).to_lowercase().as_str() {
            "pass" => Ok(Verdict::Pass),
            "fail" => Ok(Verdict::Fail),
            "off" => Ok(Verdict::Unverified),
            _ => Err(self.bad(verified, "is not pass, fail or off; correct it or delete the row")),
        }
    }
}
