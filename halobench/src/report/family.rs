//! Families: cases that differ only along one axis, so that a line or a ratio between them is fair.

use std::collections::{HashMap, HashSet};

use crate::results::{Case, Column, Column::*, Setup, Verdict, all_except, group_by, varying};

pub type Family<'a> = Vec<&'a Case>;

/// Columns that the path between ranks brings with it.
pub const PATH: [Column; 9] = [
    Transport,
    Nic,
    MpiDevicePointers,
    GpuDirect,
    NicServiceLevel,
    NicTrafficClass,
    NicPkey,
    Registration,
    Coalesce,
];
/// Columns that say how the grid is cut.
pub const BLOCKS: [Column; 4] = [Chares, BlockW, BlockH, BlockD];
/// Times are per iteration, so a family may mix run lengths.
pub const RUN_LENGTH: [Column; 2] = [Iters, Warmup];
/// Named whenever they are known and unusual. Others are named only where they tell cases apart.
#[rustfmt::skip]
const ALWAYS_NAMED: [Column; 29] = [
    Label, Device, DeviceName, Benchmark, GridW, Ranks, Engine, Stencil, Reuse, Transport, Registration,
    Completions, BlockW, Map, Periodic, Sync, Exchange, LagUs, LatencyUs, Fault,
    Radius, Corners, Fields, Precision, ExchangeOnly, ExchangeEvery, Coalesce, Imbalance, Balancer,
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
        let fixed = all_except(&[self.columns, self.followers, &RUN_LENGTH, &[Label]]);
        let alike = group_by(cases, |case| case.setup.key(&fixed));
        let mut families: Vec<_> = alike.into_iter().flat_map(|alike| self.split_variants(alike)).collect();
        for (columns, shares_common) in [(self.followers, true), (&RUN_LENGTH[..], false)] {
            families =
                families.into_iter().flat_map(|family| self.split(family, columns, shares_common)).collect();
        }
        families
    }

    /// A label may stand for something that no column shows, such as an environment variable, and then it keeps its
    /// cases apart. One that a single case has, with no twin under another label, is only that case's name.
    fn split_variants<'a>(&self, alike: Family<'a>) -> Vec<Family<'a>> {
        if !mixes_labels(&alike) {
            return vec![alike];
        }
        let place = [self.columns, self.followers].concat();
        let [by_label, by_place] = [&[Label][..], &place].map(|columns| {
            let mut counts = HashMap::new();
            alike.iter().for_each(|case| *counts.entry(case.setup.key(columns)).or_insert(0) += 1);
            move |case: &Case| counts[&case.setup.key(columns)]
        });
        let is_name = |case: &Case| by_label(case) == 1 && by_place(case) == 1;
        group_by(alike, |case| (!is_name(case)).then(|| case.setup[Label].to_owned()))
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
    for &column in Column::OF_CASE {
        let values = family.iter().map(|case| &case.setup[column]);
        // One rank has no transport, NIC or MPI library, which says nothing about those of the others.
        let is_between_ranks = [Transport, Nic, MpiLibrary].contains(&column);
        let mut known = values.filter(|value| !is_between_ranks || *value != column.usual());
        let first = known.next();
        setup.set(column, first.filter(|first| known.all(|value| value == *first)).unwrap_or_default());
    }
    setup
}

/// The columns worth naming for any one of `setups`.
pub fn naming_columns<'a>(setups: impl Iterator<Item = &'a Setup>) -> Vec<Column> {
    let varying = varying(setups);
    Column::OF_CASE
        .iter()
        .copied()
        .filter(|column| varying.contains(column) || ALWAYS_NAMED.contains(column))
        .collect()
}

/// What can be said once of all `setups`: each value that they agree on. Other columns are left empty.
pub fn agreed<'a>(setups: impl Iterator<Item = &'a Setup> + Clone) -> Setup {
    let mut so_far: Vec<Option<&str>> = vec![None; Column::OF_CASE.len()];
    for setup in setups.clone() {
        let is_yardstick = setup.is_yardstick();
        for (&column, so_far) in Column::OF_CASE.iter().zip(&mut so_far) {
            let value = &setup[column];
            // A yardstick leaves most columns empty, which is no disagreement.
            let abstains = is_yardstick && value.is_empty() && column != Label;
            if !abstains && *so_far != Some("") {
                *so_far = Some(if so_far.is_none_or(|so_far| so_far == value) { value } else { "" });
            }
        }
    }
    let mut agreed = Setup::default();
    Column::OF_CASE
        .iter()
        .zip(so_far)
        .for_each(|(&column, value)| agreed.set(column, value.unwrap_or_default()));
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
    let names =
        distinct(families, &naming_columns(setups.iter()), |index, columns| setups[index].describe(columns));
    names.into_iter().zip(families).map(|(name, family)| marked(name, is_unverified(family))).collect()
}

/// For one figure: what all families share, and a name for each from what they do not.
pub fn legend(families: &[Family]) -> (String, Vec<String>) {
    if let [_] = families {
        let name = describe(families);
        return (name.concat(), name);
    }
    let setups: Vec<_> = families.iter().map(|family| shared(family)).collect();
    let agreed = agreed(setups.iter());
    let named = naming_columns(setups.iter());
    let varying = varying(setups.iter());
    let name = |index: usize, columns: &[Column]| {
        let setup = &setups[index];
        let columns: Vec<_> = columns.iter().copied().filter(|&column| agreed[column].is_empty()).collect();
        let (engine, others): (Vec<_>, Vec<_>) = columns.iter().partition(|&&column| column == Engine);
        let name = setup.describe(&others);
        // A usual value goes without saying, except the engine, and where nothing else is left to say.
        if !engine.is_empty() && varying.contains(&Engine) && !setup[Engine].is_empty() {
            let separator = if name.is_empty() { "" } else { ", " };
            return format!("{}{separator}{name}", &setup[Engine]);
        }
        if !name.is_empty() {
            return name;
        }
        let usual = others.iter().find(|&column| varying.contains(column) && !setup[*column].is_empty());
        usual.map_or("default".into(), |&column| match &setup[column] {
            "0" if column == LatencyUs => "no added latency".into(),
            "0" => format!("no {}", column.name()),
            value => format!("{} {value}", column.name()),
        })
    };
    // Where the blocks are the axis, a series of one point need not name its own.
    let is_recut = |family: &Family| family.iter().any(|case| case.setup[BlockW] != family[0].setup[BlockW]);
    let mut telling = named.clone();
    if families.iter().any(is_recut) {
        telling.retain(|column| !BLOCKS.contains(column));
    }
    let all_unverified = families.iter().all(|family| is_unverified(family));
    let names = distinct(families, &telling, name).into_iter().zip(families).map(|(mut name, family)| {
        if family[0].setup.is_charm() && !agreed.is_charm() {
            name += unknowns(family);
        }
        marked(name, is_unverified(family) && !all_unverified)
    });
    (marked(agreed.describe(&named), all_unverified), names.collect())
}

/// A name for each of `cases`, from what sets it apart.
pub fn case_names(cases: &[&Case]) -> Vec<String> {
    // Plain MPI lacks what chares choose among, which is no difference between them.
    let chares = cases.iter().map(|case| &case.setup).filter(|setup| !setup.is_plain_mpi());
    let of_chares = varying(chares);
    let mut columns = varying(cases.iter().map(|case| &case.setup));
    columns.retain(|column| of_chares.contains(column) || !(PATH.contains(column) || *column == Reuse));
    if columns.iter().any(|column| BLOCKS.contains(column)) {
        columns.retain(|column| *column != Chares);
    }
    let name = |case: &&Case| {
        let name = case.setup.describe(&columns);
        if name.is_empty() { case.setup.describe(&[Chares]) } else { name }
    };
    cases.iter().map(name).collect()
}

/// What the `series` column of a figure's CSV calls each family. Scripts select rows by these names, so they do not
/// follow the wording of legends.
pub fn series_keys(families: &[Family]) -> Vec<String> {
    let setups: Vec<_> = families.iter().map(|family| shared(family)).collect();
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
    keys.unwrap_or_else(|| distinct(families, &named, key))
}

/// What a Charm++ log leaves unsaid.
fn unknowns(family: &Family) -> &'static str {
    if family[0].setup[GridW].is_empty() { ", machine and grid unknown" } else { ", machine unknown" }
}

fn are_distinct(names: &[String]) -> bool {
    names.iter().collect::<HashSet<_>>().len() == names.len()
}

/// Names each family from `columns`, and from more and more else until no two names are the same.
fn distinct(
    families: &[Family],
    columns: &[Column],
    name: impl Fn(usize, &[Column]) -> String,
) -> Vec<String> {
    let name_all = |columns: &[Column]| Vec::from_iter((0..families.len()).map(|index| name(index, columns)));
    let telling: Vec<_> = columns.iter().copied().filter(|column| !RUN_LENGTH.contains(column)).collect();
    let setups: Vec<_> = families.iter().map(|family| shared(family)).collect();
    let differs = |column: &Column| setups.iter().any(|setup| setup[*column] != setups[0][*column]);
    let thorough: Vec<_> =
        Column::OF_CASE.iter().copied().filter(|it| columns.contains(it) || differs(it)).collect();
    [&telling, columns, &thorough].into_iter().map(name_all).find(|names| are_distinct(names)).unwrap_or_else(
        || {
            // They differ only in where they lie on their axis.
            let start = |family: &Family| family[0].setup.describe(&[GridW, Ranks, Chares, Bytes]);
            let names = name_all(&thorough).into_iter().zip(families);
            names.map(|(name, family)| format!("{name}, from {}", start(family))).collect()
        },
    )
}

/// Whether its cases were joined although each has a label of its own.
pub fn mixes_labels(family: &[&Case]) -> bool {
    family.iter().any(|case| case.setup[Label] != family[0].setup[Label])
}

fn is_unverified(family: &[&Case]) -> bool {
    family.iter().any(|case| case.verdict == Verdict::Unverified)
}

fn marked(name: String, is_unverified: bool) -> String {
    if is_unverified { format!("{name} (unverified)") } else { name }
}
