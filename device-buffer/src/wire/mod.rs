//! Wires carry control frames between endpoints, and payloads for the paths that are two-sided.

pub(crate) mod memory;
#[cfg(feature = "mpi")]
mod mpi;
#[cfg(feature = "mpi")]
mod shared;
mod wires;

pub(crate) use wires::Wires;

pub(crate) use crate::world::MAX_FRAME;
use crate::{Patience, Rank, Result, World};

/// The wire to the other ranks, if there are any. Frames to `neighbours` go through shared memory. Collective.
#[cfg_attr(not(feature = "mpi"), expect(unused_variables, reason = "without MPI a job has one rank"))]
pub(crate) fn open(world: &World, neighbours: &[Rank], patience: Patience) -> Result<Option<Box<dyn Wire>>> {
    #[cfg(feature = "mpi")]
    if let Some(group) = world.group.as_ref().filter(|_| world.size() > 1) {
        let wire = mpi::MpiWire::new(group.channel(patience)?)?;
        return shared::SharedWire::around(wire, world, neighbours, patience).map(Some);
    }
    Ok(None)
}

/// Payloads to one peer on one lane are matched in the order in which both ends posted them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    /// Posted in the order of the sender's offers.
    Staged,
    /// Posted in the order of the receiver's requests.
    Requested,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Direction {
    Send,
    Receive,
}

/// The send or the receive of one payload.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Payload {
    pub id: u64,
    pub peer: Rank,
    pub lane: Lane,
    pub direction: Direction,
    pub address: u64,
    pub len: usize,
}

/// What a wire has to report.
#[derive(Default)]
pub(crate) struct WireEvents {
    /// The ids of payloads that are complete.
    pub moved: Vec<u64>,
    /// Peers that the wire can no longer reach, and why.
    pub broken: Vec<(Rank, String)>,
}

/// Reliable delivery, in order for each peer. Nothing blocks.
pub(crate) trait Wire: Send {
    /// False while too many frames to `peer` are on their way.
    fn has_room(&self, peer: Rank) -> bool;
    fn send_frame(&mut self, peer: Rank, frame: &[u8]);
    /// Replaces `frame` with the next one that has arrived, and names its sender.
    fn receive_frame(&mut self, frame: &mut Vec<u8>) -> Result<Option<Rank>>;
    /// The memory must stay allocated until `poll` reports the payload.
    unsafe fn post(&mut self, payload: Payload);
    fn poll(&mut self, events: &mut WireEvents);
    /// Takes back the newest `count` receives from `peer` on `lane`, which no send will ever match.
    /// `poll` reports each once its memory can no longer be written.
    fn withdraw_receives(&mut self, peer: Rank, lane: Lane, count: usize);
    /// Whether the wire itself knows that the peer has ended.
    fn knows_dead(&self, _peer: Rank) -> bool {
        false
    }
}
