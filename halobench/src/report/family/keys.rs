//! What the CSV files of plots call a line or a bar. Scripts select rows by these names, so they are released and do
//! not follow the wording of legends.

use super::names::{are_distinct, distinct, is_unverified, legend, marked, naming_columns, unknowns};
use super::{BLOCKS, Family, PATH, agreed, shared};
use crate::results::{Case, Column, Column::*, Setup, varying};

/// A key does not say that a release without bundles had none.
fn keyed_setup(family: &[&Case]) -> Setup {
    let mut setup = shared(family);
    if family.iter().all(|case| case.predates_bundles) {
        setup.set(Coalesce, setup.default_value(Coalesce));
    }
    setup
}

/// The `series` of each family.
pub fn series_keys(families: &[Family]) -> Vec<String> {
    let setups: Vec<_> = families.iter().map(|family| keyed_setup(family)).collect();
    let agreed = agreed(setups.iter());
    let not_agreed =
        |columns: &[Column]| Vec::from_iter(columns.iter().copied().filter(|&it| agreed[it].is_empty()));
    let key = |index: usize, columns: &[Column]| {
        let (setup, columns) = (&setups[index], not_agreed(columns));
        let engine = if columns.contains(&Engine) { &setup[Engine] } else { "" };
        let mode = setup.describe(&[if setup.is_pingpong() { Transport } else { Reuse }]);
        let choices = [setup.describe(&columns), engine.into(), mode];
        let mut key = choices.into_iter().find(|key| !key.is_empty()).unwrap_or_default();
        if setup.is_charm() {
            key += unknowns(&families[index]);
        }
        marked(key, is_unverified(&families[index]))
    };
    let named = naming_columns(setups.iter());
    let name_all = |columns: &[Column]| Vec::from_iter((0..families.len()).map(|index| key(index, columns)));
    let keys = [&named, Column::OF_CASE].into_iter().map(name_all).find(|keys| are_distinct(keys));
    let keys = keys.unwrap_or_else(|| distinct(families, &setups, &named, key));
    if are_distinct(&keys) { keys } else { legend(families).1 }
}

/// The `case` of each bar of a profile.
pub fn case_keys(cases: &[&Case]) -> Vec<String> {
    let setups = || cases.iter().map(|case| &case.setup);
    // Plain MPI lacks what chares choose among, which is no difference between them.
    let of_chares = varying(setups().filter(|setup| setup.has_gets()));
    let mut columns = varying(setups());
    columns.retain(|column| of_chares.contains(column) || !(PATH.contains(column) || *column == Reuse));
    if columns.iter().any(|column| BLOCKS.contains(column)) {
        columns.retain(|column| *column != Chares);
    }
    let key = |setup: &Setup| {
        let key = setup.describe(&columns);
        if key.is_empty() { setup.describe(&[Chares]) } else { key }
    };
    setups().map(key).collect()
}
