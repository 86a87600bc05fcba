//! Edges that travel together between two PEs, as one contiguous slab of memory.

use crate::{Edge, Owners, Table};

/// The edges from one group of a PE's blocks to one other PE.
///
/// Both PEs derive the same bundle, with its edges in the order of their senders and directions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bundle {
    /// The PE that sends it.
    pub sender: u32,
    /// The [group](Owners::group) of the blocks that fill it.
    pub group: u32,
    /// The PE that receives it.
    pub receiver: u32,
    /// Its edges, one after the other.
    pub edges: Vec<BundledEdge>,
    /// The size of the slab.
    pub bytes: u64,
}

/// An edge, and where it lies in its bundle's slab.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BundledEdge {
    /// The edge.
    pub edge: Edge,
    /// The bytes before it.
    pub offset: u64,
}

impl Bundle {
    /// One edge that travels alone.
    pub fn of_one(edge: Edge, owners: &impl Owners, bytes: u64) -> Self {
        let (sender, group, receiver) = route(&edge, owners);
        Self { sender, group, receiver, edges: vec![BundledEdge { edge, offset: 0 }], bytes }
    }
}

impl Table {
    /// The bundles that this PE sends, by group and then by receiver.
    ///
    /// `room` gives the bytes that an edge takes in a slab, with any padding or checksums.
    pub fn outgoing_bundles(&self, owners: &impl Owners, room: impl Fn(&Edge) -> u64) -> Vec<Bundle> {
        bundled(self.boundary().iter().flat_map(|&block| self.pattern().outgoing(block)), owners, room)
    }

    /// The bundles that this PE receives, by sender and then by group. `room` must be the sender's.
    pub fn incoming_bundles(&self, owners: &impl Owners, room: impl Fn(&Edge) -> u64) -> Vec<Bundle> {
        bundled(self.boundary().iter().flat_map(|&block| self.pattern().incoming(block)), owners, room)
    }
}

/// The PE and the group that send an edge, and the PE that receives it.
fn route(edge: &Edge, owners: &impl Owners) -> (u32, u32, u32) {
    (owners.owner(edge.sender), owners.group(edge.sender), owners.owner(edge.receiver))
}

fn bundled(
    edges: impl Iterator<Item = Edge>,
    owners: &impl Owners,
    room: impl Fn(&Edge) -> u64,
) -> Vec<Bundle> {
    let mut routed: Vec<_> = edges
        .map(|edge| (route(&edge, owners), edge))
        .filter(|((sender, _, receiver), _)| sender != receiver)
        .collect();
    routed.sort_unstable_by_key(|&(route, edge)| (route, edge.sender, edge.direction));
    let bundle = |routed: &[((u32, u32, u32), Edge)]| {
        let ((sender, group, receiver), mut bytes) = (routed[0].0, 0);
        let place = |&(_, edge): &(_, Edge)| {
            let offset = bytes;
            bytes += room(&edge);
            BundledEdge { edge, offset }
        };
        let edges = routed.iter().map(place).collect();
        Bundle { sender, group, receiver, edges, bytes }
    };
    routed.chunk_by(|(a, _), (b, _)| a == b).map(bundle).collect()
}
