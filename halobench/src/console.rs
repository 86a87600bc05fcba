//! Terminal output that survives a closed pipe, where `println!` would panic.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};

/// Writes a result to standard output.
pub fn print(text: impl Display) -> Result<()> {
    delivered(writeln!(io::stdout(), "{text}"))
}

/// Judges a write to standard output. A reader that has left, such as `head`, is no error.
pub fn delivered(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Writes progress, a warning or an error to standard error.
pub fn note(text: impl Display) {
    // There is nowhere left to report a failure of standard error.
    let _ = writeln!(io::stderr(), "{text}");
}

/// Aligns every column but the last, which may be long.
pub fn table<'a>(header: impl AsRef<[&'a str]>, rows: &[impl AsRef<[String]>]) -> String {
    let header: Vec<_> = header.as_ref().iter().map(|&name| name.to_owned()).collect();
    let lines = || std::iter::once(&header[..]).chain(rows.iter().map(AsRef::as_ref));
    let width =
        |column: usize| lines().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max();
    let widths: Vec<_> = (0..header.len().saturating_sub(1)).filter_map(width).chain([0]).collect();
    let align = |row: &[String]| {
        // A width in a format string may not pass 65,535, which a cell can.
        let pad = |(cell, width): (&String, &usize)| {
            cell.clone() + &" ".repeat(width.saturating_sub(cell.chars().count()))
        };
        row.iter().zip(&widths).map(pad).collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    lines().map(align).collect::<Vec<_>>().join("\n")
}
