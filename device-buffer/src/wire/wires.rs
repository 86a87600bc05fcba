//! A rank's two wires: one to itself, and one to all the others.

use std::time::Duration;

use super::memory::{Fabric, MemoryWire};
use super::{Wire, WireEvents};
use crate::{Device, Rank, Result};

pub(crate) struct Wires {
    rank: Rank,
    /// Made on first use: most ranks never send to themselves.
    own: Option<MemoryWire>,
    remote: Option<Box<dyn Wire>>,
    /// The GPU whose addresses the remote wire has been given.
    gpu: Option<Device>,
}

impl Wires {
    pub fn new(rank: Rank, remote: Option<Box<dyn Wire>>) -> Self {
        Self { rank, own: None, remote, gpu: None }
    }

    /// Whether payloads may be on `gpu`. Only the first that is asked about may have any.
    pub fn serve_gpu(&mut self, gpu: &Device) -> bool {
        self.gpu.get_or_insert_with(|| gpu.clone()).ordinal() == gpu.ordinal()
    }

    /// Comes before calls to a wire, since any thread may be the caller, with any CUDA context or none.
    ///
    /// A CUDA-aware MPI works in the calling thread's context: when it is given an address, and in each later
    /// call that moves the transfer on.
    #[inline(always)]
    pub fn enter_context(&self) -> Result<()> {
        if let Some(gpu) = &self.gpu { gpu.make_current() } else { Ok(()) }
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
    pub fn poll(&mut self, events: &mut WireEvents) {
        self.own.iter_mut().for_each(|wire| wire.poll(events));
        self.remote.iter_mut().for_each(|wire| wire.poll(events));
    }
}
