//! The control messages between two endpoints.

use serde::{Deserialize, Serialize};

use crate::transport::ipc::Export;

/// What begins each frame. Only `Records` has more behind it.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Header {
    /// Opens an epoch, with the count of records handled so far and the card of a new queue pair.
    Hello {
        epoch: u32,
        received: u64,
        card: Vec<u8>,
    },
    /// The records from number `first` on follow, up to the end of the frame.
    Records {
        epoch: u32,
        first: u64,
        received: u64,
    },
    Ping(u64),
    Pong(u64),
    /// The sender has given the receiver up, and touches its memory no more. Of the payloads that were
    /// requested from it, it has posted this many, and will post no other.
    Farewell {
        served: u64,
    },
}

/// A message that is handled exactly once, in order, however often the connection breaks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Record {
    Offer {
        part: u64,
        from_port: u16,
        to_port: u16,
        tag: u64,
        len: usize,
        source: Source,
    },
    Ack {
        part: u64,
        read: bool,
    },
    /// Asks the sender to serve a part from the buffer as it is now.
    Request {
        part: u64,
        get: u64,
    },
    /// The answer on verbs: the part has been copied to this registered memory.
    Served {
        get: u64,
        address: u64,
        key: u32,
    },
    Region {
        region: u64,
        export: Box<Export>,
    },
    Revoke {
        region: u64,
    },
    Unmapped {
        region: u64,
    },
}

/// How the receiver reaches an offer's bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Source {
    Empty,
    /// In the receiver's own address space, on this GPU or in host memory.
    Address {
        address: u64,
        gpu: Option<usize>,
    },
    /// In a region that an earlier record exported.
    Region {
        region: u64,
        offset: u64,
    },
    /// Exported for this message alone.
    Exported(Box<Export>),
    Rdma {
        address: u64,
        key: u32,
    },
    /// By RDMA, after a request.
    RdmaOnRequest,
    /// On the wire, after a request.
    WireOnRequest,
    /// On the wire already.
    Pushed,
}
