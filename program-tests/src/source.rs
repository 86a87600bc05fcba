//! For the tests that read a crate's source, to hold its modules in their order.

use std::collections::BTreeSet;

/// Rust code without its comment lines.
pub fn without_comments(text: &str) -> String {
    text.lines().filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| [line, "\n"]).collect()
}

/// The words of the path that follows each `prefix`: its first, or all of a list in braces.
pub fn named_after<'a>(code: &'a str, prefix: &str) -> BTreeSet<&'a str> {
    let is_break = |letter: char| !letter.is_alphanumeric() && letter != '_';
    let words = |rest: &'a str| match rest.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(is_break).take(usize::MAX),
        None => rest.split(is_break).take(1),
    };
    code.split(prefix).skip(1).flat_map(words).filter(|word| !word.is_empty()).collect()
}
