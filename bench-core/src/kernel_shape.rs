//! The numbers that change how fast a case runs, and never what it computes. Users meet them in docs/halos.md.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Index;
use std::str::FromStr;

/// One number of a shape. A shape is written in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Knob {
    // Of `sweep.cu`.
    /// The rows of a thread's patch.
    Patch,
    /// The threads of a thread block.
    Threads,
    /// The thread blocks that must fit on a multiprocessor, which limits their registers.
    Blocks,
    /// The most threads side by side along x.
    Lanes,
    /// The most planes in a 3D tile.
    Planes,

    // Of `strips.cu`.
    /// The cells of each lane. In 2D they lie in one row, and in 3D in rows of two.
    Cells,
    /// The most rows, or in 3D planes, in a strip.
    Rows,
    /// How many of those a lane loads before it needs them.
    Ahead,

    /// The groups into which a PE's chares are cut. Each has its own bundles.
    Groups,
}

const NAMES: [(Knob, &str); 9] = [
    (Knob::Patch, "patch"),
    (Knob::Threads, "threads"),
    (Knob::Blocks, "blocks"),
    (Knob::Lanes, "lanes"),
    (Knob::Planes, "planes"),
    (Knob::Cells, "cells"),
    (Knob::Rows, "rows"),
    (Knob::Ahead, "ahead"),
    (Knob::Groups, "groups"),
];

impl Knob {
    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    fn parse_value(self, text: &str) -> Result<u32, String> {
        let value = text.parse().unwrap_or(0);
        let (is_allowed, allowed) = match self {
            Self::Patch | Self::Blocks | Self::Ahead => ((1..=8).contains(&value), "from 1 to 8"),
            Self::Threads => ([64, 128, 256].contains(&value), "64, 128 or 256"),
            Self::Lanes => ([8, 16, 32, 64].contains(&value), "8, 16, 32 or 64"),
            Self::Planes | Self::Rows => (value > 0, "a whole number from 1"),
            Self::Cells => ((2..=16).contains(&value) && value % 2 == 0, "an even number from 2 to 16"),
            Self::Groups => ((1..=64).contains(&value), "from 1 to 64"),
        };
        if is_allowed { Ok(value) } else { Err(format!("{} is {text:?}; it must be {allowed}", self.name())) }
    }
}

/// A value for some of the knobs, written as `cells=2+rows=128+ahead=3`, or as `fixed` if it has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct KernelShape(BTreeMap<Knob, u32>);

const FIXED: &str = "fixed";

impl KernelShape {
    pub fn get(&self, knob: Knob) -> Option<u32> {
        self.0.get(&knob).copied()
    }

    pub fn knobs(&self) -> impl Iterator<Item = Knob> {
        self.0.keys().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The same knobs, with these values where it has the knob.
    pub fn with(&self, changes: impl IntoIterator<Item = (Knob, u32)>) -> Self {
        let kept = changes.into_iter().filter(|(knob, _)| self.0.contains_key(knob));
        self.clone().into_iter().chain(kept).collect()
    }
}

impl Index<Knob> for KernelShape {
    type Output = u32;

    fn index(&self, knob: Knob) -> &u32 {
        &self.0[&knob]
    }
}

impl FromIterator<(Knob, u32)> for KernelShape {
    fn from_iter<Values: IntoIterator<Item = (Knob, u32)>>(values: Values) -> Self {
        Self(values.into_iter().collect())
    }
}

impl IntoIterator for KernelShape {
    type Item = (Knob, u32);
    type IntoIter = std::collections::btree_map::IntoIter<Knob, u32>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl fmt::Display for KernelShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values = Vec::from_iter(self.0.iter().map(|(knob, value)| format!("{}={value}", knob.name())));
        f.pad(&if values.is_empty() { FIXED.into() } else { values.join("+") })
    }
}

impl FromStr for KernelShape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut values = BTreeMap::new();
        for part in text.split(['+', ',']).filter(|_| text != FIXED) {
            let (name, value) = part.split_once('=').unwrap_or_default();
            let Some(&(knob, _)) = NAMES.iter().find(|(_, known)| *known == name) else {
                return Err(format!(
                    "{part:?} is not NAME=NUMBER with one of the names {}; write a shape as in cells=4+rows=256",
                    NAMES.map(|(_, name)| name).join(", ")
                ));
            };
            if values.insert(knob, knob.parse_value(value)?).is_some() {
                return Err(format!("{name} is given twice; drop one of them"));
            }
        }
        Ok(Self(values))
    }
}
