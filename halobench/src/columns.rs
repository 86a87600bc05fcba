//! `halobench columns`: the reference of the CSV files, made from the schema.

use bench_schema::{Column, RowKind, Warning};

const KEY: &str = "\
Each line gives a column, the rows that have it, and what it holds. The rows are:

  job        One repetition of a stencil, from --csv
  rank       One rank's part in that, from --per-rank-csv. Its times and counts are of that rank alone
  pair       One direction between two ranks at one size, from pingpong
  halobench  No benchmark writes it. halobench adds it in a sweep, or works it out as it reads

Times cover the timed iterations, and are the slowest PE's. Counts cover the warm-up too, and are summed over the job.
A switch is 0 or 1.
";

/// One line for each column and each warning, so that `grep` finds the whole of it.
pub fn reference() -> String {
    let sections = [
        ("Where a case ran. Rows that differ in these are different cases", Column::ENVIRONMENT),
        ("What it was asked to do. These tell cases apart too", Column::CONFIGURATION),
        ("What a row records", &Column::ALL[Column::OF_CASE.len()..]),
    ];
    let mut text = KEY.to_owned();
    for (title, columns) in sections {
        text += &format!("\n{title}:\n\n");
        text.extend(columns.iter().copied().map(line));
    }
    text += "\nThe names in the column `warnings`:\n\n";
    text.extend(
        Warning::ALL.iter().map(|warning| format!("{:<23}  {}\n", warning.name(), warning.meaning())),
    );
    text
}

fn line(column: Column) -> String {
    let kinds = [(RowKind::Job, "job"), (RowKind::Rank, "rank"), (RowKind::Pair, "pair")];
    let rows =
        Vec::from_iter(kinds.into_iter().filter_map(|(kind, word)| column.is_in(kind).then_some(word)));
    let rows = if rows.is_empty() { "halobench".into() } else { rows.join(" ") };
    let default = column.default().map(|value| format!(" A row without it reads as `{value}`."));
    format!("{:<23}  {rows:<13}  {}{}\n", column.name(), column.description(), default.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What follows the name on each line that begins with it, with single spaces.
    fn entries(name: &str) -> Vec<String> {
        let text = reference();
        let found = text.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        found.map(|rest| Vec::from_iter(rest.split_whitespace()).join(" ")).collect()
    }

    #[test]
    fn every_column_and_warning_has_one_line() {
        let columns = Column::ALL.iter().map(|column| column.name());
        for name in columns.chain(Warning::ALL.iter().map(|warning| warning.name())) {
            assert_eq!(entries(name).len(), 1, "{name}");
        }
    }

    #[test]
    fn a_line_gives_the_rows_the_whole_comment_and_the_default() {
        assert_eq!(entries("balancer"), ["job rank `--balancer`. A row without it reads as `none`."]);
        assert_eq!(entries("detail"), ["halobench What went amiss."]);
        assert!(entries("can_race")[0].ends_with("no evidence about the machine."));
    }
}
