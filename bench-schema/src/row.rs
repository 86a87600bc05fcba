//! A row that is filled by column, and how a value becomes a cell.

use std::borrow::Cow;

use crate::Column;

/// A value that can stand in a cell.
pub trait Cell {
    /// As the file has it.
    fn text(&self) -> String;
}

macro_rules! cells {
    ($format:literal for $($type:ty),*) => {$(
        impl Cell for $type {
            fn text(&self) -> String {
                format!($format, self)
            }
        }
    )*};
}
cells!("{}" for u8, u32, u64, u128, usize, str, String);
cells!("{:?}" for f64);

impl Cell for bool {
    fn text(&self) -> String {
        u8::from(*self).text()
    }
}

/// An empty cell is unknown or does not apply.
impl<T: Cell> Cell for Option<T> {
    fn text(&self) -> String {
        self.as_ref().map(T::text).unwrap_or_default()
    }
}

impl<T: Cell + ?Sized> Cell for &T {
    fn text(&self) -> String {
        T::text(self)
    }
}

/// Cells by column. A file takes those that its kind of row has, so a rank's row can begin as a copy of its job's.
#[derive(Clone, Debug)]
pub struct Row(Vec<Option<String>>);

impl Default for Row {
    fn default() -> Self {
        Self(vec![None; Column::ALL.len()])
    }
}

impl Row {
    /// Fills a cell, or replaces it.
    pub fn set(&mut self, column: Column, value: impl Cell) -> &mut Self {
        self.0[column as usize] = Some(value.text());
        self
    }

    /// `None` if the cell was never set.
    pub fn get(&self, column: Column) -> Option<&str> {
        self.0[column as usize].as_deref()
    }

    /// `None` unless the cell holds a number.
    pub fn number(&self, column: Column) -> Option<f64> {
        self[column].parse().ok()
    }
}

impl std::ops::Index<Column> for Row {
    type Output = str;

    fn index(&self, column: Column) -> &str {
        self.get(column).unwrap_or_default()
    }
}

/// Text that a spreadsheet will not take for a formula.
pub fn protect(text: &str) -> Cow<'_, str> {
    if text.starts_with(['=', '+', '-', '@', '\'']) { format!("'{text}").into() } else { text.into() }
}

/// Undoes [`protect`].
pub fn unprotect(cell: &str) -> &str {
    cell.strip_prefix('\'').unwrap_or(cell)
}

/// To three decimals, or to four significant digits if that keeps more.
pub fn rounded(value: f64) -> f64 {
    let scale = 10f64.powi((3 - value.abs().max(1e-12).log10().floor() as i32).max(3));
    (value * scale).round() / scale
}

/// A UUID of 32 hex digits as `nvidia-smi -L` writes it for a GPU of this model. Any other text stays as it is.
pub fn gpu_uuid(digits: &str, model: &str) -> String {
    if digits.len() != 32 || !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return digits.into();
    }
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| digits[group].to_lowercase());
    format!("{}-{}", if model.contains(" MIG ") { "MIG" } else { "GPU" }, groups.join("-"))
}
