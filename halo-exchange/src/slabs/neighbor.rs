//! One neighbourhood collective, on a distributed graph of the ranks that exchange.
//!
//! The graph has one edge for each neighbouring rank. On a Cartesian communicator, a periodic axis of two ranks would
//! make two, and MPI libraries have disagreed on which message goes with which. Every edge goes both ways, with no
//! words where nothing travels, since MPICH 4.0 silently loses the messages of a rank with more edges in than out, or fewer.

use std::collections::HashMap;
use std::ffi::{c_int, c_void};

use device_buffer::Rank;
use device_buffer::mpi_calls::{Handle, Request, call, call_blocking};
use mpi::ffi;

use super::handles::{Communicator, word};
use super::through_mpi::{self, Calls, GpuSupport};
use super::{Message, Messages, Mover, Setup};
use crate::Result;

/// The sends or the receives, as the call takes them. Each list has a spare entry, so that none is empty.
struct Side {
    counts: Vec<c_int>,
    types: Vec<Handle<ffi::MPI_Datatype>>,
    /// By turn: the lowest slab's address, and the bytes from there to each.
    places: [(u64, Vec<ffi::MPI_Aint>); 2],
}

impl Side {
    fn of(messages: &[Message], peers: &[Rank]) -> Self {
        let by_peer = HashMap::<_, _>::from_iter(messages.iter().map(|message| (message.peer, message)));
        let entries = || peers.iter().map(|peer| by_peer.get(peer)).chain([None]);
        let place = |turn| {
            let base = messages.iter().map(|message| message.slab(turn).address()).min().unwrap_or(0);
            let offset = |message: &&Message| (message.slab(turn).address() - base) as ffi::MPI_Aint;
            (base, entries().map(|entry| entry.map_or(0, offset)).collect())
        };
        let counts = entries().map(|entry| entry.map_or(0, |message| message.arguments(0).1)).collect();
        Self { counts, types: vec![Handle(word()); peers.len() + 1], places: [0, 1].map(place) }
    }
}

struct Neighbor {
    sends: Side,
    receives: Side,
    request: Request,
    graph: Communicator,
}

pub(super) fn open(messages: Messages, setup: &mut Setup) -> Result<Box<dyn Mover>> {
    through_mpi::open(messages, setup, GpuSupport::Claimed, |messages, setup| {
        let neighbours = messages.neighbours();
        let [sends, receives] = [&messages.sends, &messages.receives].map(|side| Side::of(side, &neighbours));
        let peers = Vec::from_iter(neighbours.iter().map(|peer| peer.0 as c_int).chain([0]));
        // SAFETY: the lists are as long as they are said to be. The call blocks, but all ranks have just met.
        let graph = unsafe {
            let (world, mut graph) = (setup.world.raw_communicator()?, ffi::RSMPI_COMM_NULL);
            call_blocking("MPI_Dist_graph_create_adjacent", || {
                ffi::MPI_Dist_graph_create_adjacent(
                    world.0,
                    neighbours.len() as c_int,
                    peers.as_ptr(),
                    ffi::RSMPI_UNWEIGHTED(),
                    neighbours.len() as c_int,
                    peers.as_ptr(),
                    ffi::RSMPI_UNWEIGHTED(),
                    ffi::RSMPI_INFO_NULL,
                    0,
                    &mut graph,
                )
            })?;
            Communicator(Handle(graph))
        };
        Ok(Neighbor { sends, receives, request: Request::null(), graph })
    })
}

impl Calls for Neighbor {
    unsafe fn post_receives(&mut self, _: &Messages, _: usize, _: &[u64]) -> Result<()> {
        Ok(())
    }

    unsafe fn post_sends(&mut self, _: &Messages, turn: usize, _: &[u64]) -> Result<()> {
        let Self { sends, receives, request, graph } = self;
        let ((from, sent_at), (to, received_at)) = (&sends.places[turn], &receives.places[turn]);
        // SAFETY: the caller vouches for the slabs, and the lists outlive the request.
        unsafe {
            Ok(call!(MPI_Ineighbor_alltoallw(
                *from as *const c_void,
                sends.counts.as_ptr(),
                sent_at.as_ptr(),
                sends.types.as_ptr().cast(),
                *to as *mut c_void,
                receives.counts.as_ptr(),
                received_at.as_ptr(),
                receives.types.as_ptr().cast(),
                graph.raw(),
                &mut request.0
            ))?)
        }
    }

    fn are_complete(&mut self, _: usize) -> Result<bool> {
        Ok(self.request.is_complete()?)
    }
}
