//! Numbers written with either decimal mark, with or without thousands separators.

/// Which of `.` and `,` a cell uses for decimals, as far as the cell alone shows.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mark {
    Absent,
    Certain(char),
    /// As in `1,412`, where it may as well separate thousands.
    Possible(char),
}

fn other(mark: char) -> char {
    if mark == '.' { ',' } else { '.' }
}

fn mark_of(cell: &str) -> Mark {
    let Some(at) = cell.rfind(['.', ',']) else { return Mark::Absent };
    let (before, mark, after) = (&cell[..at], char::from(cell.as_bytes()[at]), &cell[at + 1..]);
    let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let could_lead = (1..=3).contains(&before.len()) && digits(before) && !before.starts_with('0');
    if before.contains(mark) {
        Mark::Certain(other(mark))
    } else if could_lead && after.len() == 3 && digits(after) {
        Mark::Possible(mark)
    } else {
        Mark::Certain(mark)
    }
}

/// A table's decimal mark; `None` if its cells leave that open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Notation(Option<char>);

/// Gathers what a table's cells show about its [`Notation`].
#[derive(Default)]
pub struct Evidence(Vec<Mark>);

impl Evidence {
    pub fn add(&mut self, cell: &str) {
        let mark = mark_of(cell.trim());
        if !self.0.contains(&mark) {
            self.0.push(mark);
        }
    }

    pub fn notation(&self, delimiter: char) -> Notation {
        let shown = |kind: fn(char) -> Mark| ['.', ','].map(|mark| self.0.contains(&kind(mark)));
        Notation(match (shown(Mark::Certain), shown(Mark::Possible)) {
            // One odd cell among points is read by itself, and does not put the others in doubt.
            ([true, false], _) | ([true, true], [_, false]) | ([false, false], [_, false]) => Some('.'),
            ([false, true], _) => Some(','),
            ([false, false], [false, true]) if delimiter != ',' => Some(','),
            _ => None,
        })
    }
}

impl Notation {
    /// A finite number of zero or more. The error says what to do about the cell.
    pub fn parse(self, cell: &str) -> Result<f64, &'static str> {
        let decimal = match mark_of(cell) {
            Mark::Absent => '.',
            Mark::Certain(mark) => mark,
            Mark::Possible(_) => self.0.ok_or(
                "could have decimals or thousands; save the file with decimal points and no thousands separators",
            )?,
        };
        let plain = if decimal == '.' { cell.parse().ok() } else { None };
        let value = plain.or_else(|| ungroup(cell, decimal)).filter(|value| (0.0..1e30).contains(value));
        value.map(f64::abs).ok_or("is not a number of zero or more; correct it or delete the row")
    }
}

fn ungroup(cell: &str, decimal: char) -> Option<f64> {
    let (whole, fraction) = cell.split_once(decimal).unwrap_or((cell, "0"));
    let groups: Vec<_> = whole.split([other(decimal), ' ', '\u{a0}', '\u{202f}', '\'', '’']).collect();
    let well_formed = groups[1..].iter().all(|group| group.len() == 3);
    well_formed.then(|| format!("{}.{fraction}", groups.concat()).parse().ok())?
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read(cells: &[&str], delimiter: char) -> Result<Vec<f64>, &'static str> {
        let mut evidence = Evidence::default();
        cells.iter().for_each(|cell| evidence.add(cell));
        cells.iter().map(|cell| evidence.notation(delimiter).parse(cell)).collect()
    }

    #[test]
    fn other_cells_settle_what_a_mark_means() {
        assert_eq!(read(&["1,412", "91.8"], ','), Ok(vec![1412.0, 91.8]));
        assert_eq!(read(&["1,412", "91,8"], ','), Ok(vec![1.412, 91.8]));
        assert_eq!(read(&["1.412", "55.913,5"], ';'), Ok(vec![1412.0, 55913.5]));
        assert_eq!(read(&["104,125"], ';'), Ok(vec![104.125]));
    }

    #[test]
    fn doubt_and_nonsense_are_refused() {
        assert!(read(&["1,412"], ',').unwrap_err().contains("decimals or thousands"));
        for cell in ["fast", "NaN", "inf", "-3", "1.2.3", "12 us", "1,2,3"] {
            assert!(read(&[cell], ';').is_err(), "{cell}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_decimal_comma_changes_nothing(thousandths in prop::collection::vec(0..100_000_000_u32, 1..6)) {
            let values: Vec<_> = thousandths.into_iter().map(|n| f64::from(n) / 1000.0).collect();
            let cells: Vec<_> = values.iter().map(|value| value.to_string().replace('.', ",")).collect();
            let cells: Vec<_> = cells.iter().map(String::as_str).collect();
            prop_assert_eq!(read(&cells, ';'), Ok(values));
        }
    }
}
