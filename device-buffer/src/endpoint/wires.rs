//! A rank's two wires: one to itself, and one to all the others.

use std::time::Duration;

use crate::wire::memory::{Fabric, MemoryWire};
use crate::wire::{Wire, WireNews};
use crate::{Rank, Result};

pub(super) struct Wires {
    rank: Rank,
    /// Made on first use: most ranks never send to themselves.
    own: Option<MemoryWire>,
    remote: Option<Box<dyn Wire>>,
}

impl Wires {
    pub fn new(rank: Rank, remote: Option<Box<dyn Wire>>) -> Self {
        Self { rank, own: None, remote }
    }

    pub fn to(&mut self, peer: Rank) -> &mut dyn Wire {
        match &mut self.remote {
            Some(wire) if peer != self.rank => wire.as_mut(),
            _ => self.own.get_or_insert_with(|| MemoryWire {
                fabric: Fabric::shared(0, Duration::ZERO),
                rank: self.rank,
            }),
        }
    }

    /// Replaces `frame` with the next from either wire, and names its sender.
    #[inline]
    pub fn receive_frame(&mut self, frame: &mut Vec<u8>) -> Result<Option<Rank>> {
        match self.own.as_mut().map_or(Ok(None), |wire| wire.receive_frame(frame))? {
            None => self.remote.as_mut().map_or(Ok(None), |wire| wire.receive_frame(frame)),
            sender => Ok(sender),
        }
    }

    #[inline]
    pub fn poll(&mut self, news: &mut WireNews) {
        self.own.iter_mut().for_each(|wire| wire.poll(news));
        self.remote.iter_mut().for_each(|wire| wire.poll(news));
    }
}
