//! Where the chares are, once some have moved.

use std::collections::BTreeMap;

use device_buffer::Address;
use halo_pattern::{BlockId, Owners};

use super::Decomposition;

/// A chare goes to the PE with this number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Move {
    pub chare: BlockId,
    pub to: u32,
}

/// The decomposition gives each chare's *home*, where it starts. Only those that are away take any memory here.
#[derive(Clone)]
pub(crate) struct Placement {
    pub home: Decomposition,
    away: BTreeMap<BlockId, u32>,
}

impl Placement {
    pub fn at_home(home: Decomposition) -> Self {
        Self { home, away: BTreeMap::new() }
    }

    pub fn pe_of(&self, chare: BlockId) -> Address {
        self.home.address(self.owner(chare))
    }

    pub fn after(&self, moves: &[Move]) -> Self {
        let mut next = self.clone();
        for &Move { chare, to } in moves {
            match to == self.home.owner(chare) {
                true => next.away.remove(&chare),
                false => next.away.insert(chare, to),
            };
        }
        next
    }

    /// The moves that bring every chare home.
    pub fn homecoming(&self) -> Vec<Move> {
        self.away.keys().map(|&chare| Move { chare, to: self.home.owner(chare) }).collect()
    }
}

impl Owners for Placement {
    fn owner(&self, chare: BlockId) -> u32 {
        self.away.get(&chare).copied().unwrap_or_else(|| self.home.owner(chare))
    }

    fn blocks_of(&self, pe: u32) -> impl Iterator<Item = BlockId> {
        let guests = self.away.iter().filter(move |&(_, &owner)| owner == pe).map(|(&chare, _)| chare);
        self.home.blocks_of(pe).filter(|chare| !self.away.contains_key(chare)).chain(guests)
    }

    /// A chare keeps the group that it has at home.
    fn group(&self, chare: BlockId) -> u32 {
        self.home.group(chare)
    }
}
