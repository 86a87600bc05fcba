//! Families: cases that differ only along one axis, so that a line or a ratio between them is fair.

use std::collections::HashSet;

use crate::results::{Case, Column, Column::*, Setup, Verdict, all_except, group_by, varying};

pub type Family<'a> = Vec<&'a Case>;

/// Columns that the path between ranks brings with it.
pub const PATH: [Column; 4] = [Transport, Nic, MpiDevicePointers, Registration];
/// Times are per iteration, so a family may mix run lengths.
const RUN_LENGTH: [Column; 2] = [Iters, Warmup];
/// Named whenever they are known and unusual. Others are named only where they tell cases apart.
#[rustfmt::skip]
const ALWAYS_NAMED: [Column; 20] = [
    Label, Device, DeviceName, Benchmark, GridW, Ranks, Engine, Stencil, Reuse, Transport, Registration,
    Completions, BlockW, Map, Periodic, Sync, Exchange, LagUs, LatencyUs, Fault,
];

/// What may differ within a family.
pub struct Axis<'a> {
    /// These are the axis.
    pub columns: &'a [Column],
    /// These may follow it, unless two cases would then stand in one place.
    pub followers: &'a [Column],
    /// A case that the followers do not apply to. It joins each family that they split off.
    pub is_common: fn(&Setup) -> bool,
}

impl Axis<'_> {
    pub fn along(columns: &[Column]) -> Axis<'_> {
        Axis { columns, followers: &[], is_common: |_| false }
    }

    pub fn families<'a>(&self, cases: impl IntoIterator<Item = &'a Case>) -> Vec<Family<'a>> {
        let fixed = all_except(&[self.columns, self.followers, &RUN_LENGTH]);
        let mut families = group_by(cases, |case| case.setup.key(&fixed));
        for (columns, shares_common) in [(self.followers, true), (&RUN_LENGTH[..], false)] {
            families =
                families.into_iter().flat_map(|family| self.split(family, columns, shares_common)).collect();
        }
        families
    }

    fn split<'a>(&self, family: Family<'a>, by: &[Column], shares_common: bool) -> Vec<Family<'a>> {
        if family.len() == 1 {
            return vec![family];
        }
        let places = group_by(&family, |case| case.setup.key(self.columns));
        let tells_apart = |column: &Column| {
            places.iter().any(|place| place.iter().any(|case| case.setup[*column] != place[0].setup[*column]))
        };
        let by = &by.iter().copied().filter(tells_apart).collect::<Vec<_>>();
        if by.is_empty() {
            return vec![family];
        }
        let (common, rest): (Family, Family) =
            family.into_iter().partition(|case| shares_common && (self.is_common)(&case.setup));
        // Where common cases differ among themselves, none of them stands for all.
        if common.iter().any(|case| case.setup.key(by) != common[0].setup.key(by)) {
            return group_by(common.into_iter().chain(rest), |case| case.setup.key(by));
        }
        group_by(rest, |case| case.setup.key(by))
            .into_iter()
            .map(|part| [&common[..], &part].concat())
            .collect()
    }
}

/// What every case of the family has in common; other columns are left empty.
pub fn shared(family: &[&Case]) -> Setup {
    let mut setup = family[0].setup.clone();
    for &column in Column::ALL {
        let values = family.iter().map(|case| &case.setup[column]);
        // One rank has no transport, which says nothing about the transport of the others.
        let mut known = values.filter(|value| column != Transport || *value != "none");
        let first = known.next();
        setup.set(column, first.filter(|first| known.all(|value| value == *first)).unwrap_or_default());
    }
    setup
}

/// The columns worth naming for any one of `setups`.
pub fn naming_columns<'a>(setups: impl Iterator<Item = &'a Setup>) -> Vec<Column> {
    let varying = varying(setups);
    Column::ALL
        .iter()
        .copied()
        .filter(|column| varying.contains(column) || ALWAYS_NAMED.contains(column))
        .collect()
}

/// What can be said once of all `setups`: each value that they agree on. Other columns are left empty.
pub fn agreed<'a>(setups: impl Iterator<Item = &'a Setup> + Clone) -> Setup {
    let mut so_far: Vec<Option<&str>> = vec![None; Column::ALL.len()];
    for setup in setups.clone() {
        let is_yardstick = setup.is_yardstick();
        for (&column, so_far) in Column::ALL.iter().zip(&mut so_far) {
            let value = &setup[column];
            // A yardstick leaves most columns empty, which is no disagreement.
            let abstains = is_yardstick && value.is_empty() && column != Label;
            if !abstains && *so_far != Some("") {
                *so_far = Some(if so_far.is_none_or(|so_far| so_far == value) { value } else { "" });
            }
        }
    }
    let mut agreed = Setup::default();
    Column::ALL.iter().zip(so_far).for_each(|(&column, value)| agreed.set(column, value.unwrap_or_default()));
    // A size is named whole or not at all.
    let varying = varying(setups);
    for sides in [[GridW, GridH, GridD], [BlockW, BlockH, BlockD]] {
        if varying.iter().any(|column| sides.contains(column)) {
            sides.into_iter().for_each(|side| agreed.set(side, ""));
        }
    }
    agreed
}

/// Describes each family in full, so that no two read the same.
pub fn describe(families: &[Family]) -> Vec<String> {
    let setups: Vec<_> = families.iter().map(|family| shared(family)).collect();
    let columns = naming_columns(setups.iter());
    setups.iter().zip(families).map(|(setup, family)| marked(setup.describe(&columns), family)).collect()
}

/// For one figure: what all families share, and a name for each from what they do not.
pub fn legend(families: &[Family]) -> (String, Vec<String>) {
    let setups: Vec<_> = families.iter().map(|family| shared(family)).collect();
    let agreed = agreed(setups.iter());
    let named = naming_columns(setups.iter());
    let not_agreed =
        |columns: &[Column]| Vec::from_iter(columns.iter().copied().filter(|&it| agreed[it].is_empty()));
    let name_all = |columns: &[Column]| -> Vec<String> {
        let name = |(setup, family): (&Setup, &Family)| {
            let mut name = setup.describe(columns);
            // The usual engine goes without saying, except beside the others.
            if name.is_empty() && columns.contains(&Column::Engine) {
                name = setup[Column::Engine].into();
            }
            if name.is_empty() {
                name = setup.describe(&[if setup.is_pingpong() { Transport } else { Reuse }]);
            }
            if setup.is_charm() {
                let grid = if family[0].setup[GridW].is_empty() { " and grid" } else { "" };
                name += &format!(", machine{grid} unknown");
            }
            marked(name, family)
        };
        setups.iter().zip(families).map(name).collect()
    };
    let mut names = name_all(&not_agreed(&named));
    if names.iter().collect::<HashSet<_>>().len() < names.len() {
        names = name_all(&not_agreed(Column::ALL));
    }
    (agreed.describe(&named), names)
}

fn marked(name: String, family: &[&Case]) -> String {
    let is_unverified = family.iter().any(|case| case.verdict == Verdict::Unverified);
    if is_unverified { format!("{name} (unverified)") } else { name }
}
