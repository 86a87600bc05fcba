//! The control messages between two endpoints.

use serde::{Deserialize, Serialize};

use crate::transport::provider::Descriptor;

/// What begins each frame. Only `Records` has more behind it.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Header {
    /// Opens an epoch, with the count of records handled so far and what the transport needs to connect.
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
    /// The sender has given the receiver up, and touches its memory no more. Each transport adds a number.
    Farewell(Vec<u64>),
}

/// A message that is handled exactly once, in order, however often the connection breaks.
#[derive(Clone, Debug, Serialize, Deserialize)]
// With a shorter tag the fields are copied at odd offsets, which stalls the processor.
#[repr(u64)]
pub(super) enum Record {
    Offer {
        part: u64,
        from_port: u16,
        to_port: u16,
        tag: u64,
        len: usize,
        source: Descriptor,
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
    /// From a transport to its counterpart.
    Message(Descriptor),
}
