//! CSV cells that a spreadsheet shows as text instead of running them as formulas.

use std::borrow::Cow;

use anyhow::Result;

/// Undoes the protection that [`to_csv`] and the benchmarks add.
pub fn unprotect(cell: &str) -> &str {
    cell.strip_prefix('\'').unwrap_or(cell)
}

fn protect(cell: &str) -> Cow<'_, str> {
    if cell.starts_with(['=', '+', '-', '@', '\'']) { format!("'{cell}").into() } else { cell.into() }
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
