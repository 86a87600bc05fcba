//! What the measurement warnings mean, and what to do about each.

use std::collections::BTreeSet;

use bench_schema::Warning;

use crate::results::Case;

/// The name of every warning that any of `cases` has.
pub fn names<'a>(cases: impl IntoIterator<Item = &'a Case>) -> Vec<&'a str> {
    let names = cases.into_iter().flat_map(|case| &case.warnings).map(String::as_str);
    names.collect::<BTreeSet<_>>().into_iter().collect()
}

pub fn meaning(name: &str) -> &'static str {
    let unknown = "This release does not know that warning. See the benchmark's own output.";
    Warning::named(name).map_or(unknown, Warning::meaning)
}
