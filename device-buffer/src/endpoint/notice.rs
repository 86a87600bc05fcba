//! What an endpoint tells its user.

use std::num::NonZeroU64;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::SendSet;
use crate::memory::drop_log::DropLog;
use crate::transport::provider::Descriptor;
use crate::{Address, Buffer, Error, Rank, Result, Stats};

/// The sender's rank and the part of each offer that was dropped unread. An endpoint has one such log.
pub(super) type DroppedOffers = Arc<DropLog<(Rank, u64)>>;

/// Bytes that a sender has made readable. Its send completes when this is read or declined.
///
/// Dropping it declines it. Any port of the endpoint that received it may read it, and no other.
#[derive(Debug)]
#[must_use = "the sender waits until the offer is read or declined"]
pub struct Offer {
    pub(super) from: Address,
    pub(super) tag: u64,
    pub(super) len: usize,
    pub(super) part: u64,
    pub(super) source: Descriptor,
    /// Where the host's cores can read it, if that was known when it arrived. It holds until the peer is lost.
    pub(super) host_address: Option<NonZeroU64>,
    /// If the bytes were pushed: they, or why they could not be kept.
    pub(super) pushed: Option<Box<Result<Buffer>>>,
    /// Set while the user has it. It also tells which endpoint the offer belongs to.
    pub(super) on_drop: Option<DroppedOffers>,
}

impl Drop for Offer {
    #[inline]
    fn drop(&mut self) {
        if let Some(log) = &self.on_drop {
            log.push((self.from.rank, self.part));
        }
    }
}

impl Offer {
    /// The sender.
    pub fn from(&self) -> Address {
        self.from
    }

    /// The sender's word for what this is.
    pub fn tag(&self) -> u64 {
        self.tag
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the length is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

/// How an operation ended. Each ends exactly once, and gives its buffer back however it ends.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The bytes have been read.
    Done,
    /// It could not be carried out.
    Failed(Error),
    /// The peer was lost, for this reason. The bytes may or may not have arrived, and the buffer may be
    /// [quarantined](Buffer::is_quarantined).
    Cancelled(Error),
}

impl Outcome {
    /// `Ok` if it is done, and otherwise the reason.
    #[inline]
    pub fn into_result(self) -> Result<(), Error> {
        match self {
            Self::Done => Ok(()),
            Self::Failed(error) | Self::Cancelled(error) => Err(error),
        }
    }
}

/// The answer to a [`check`](crate::Port::check).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Liveness {
    /// It answered after the check began.
    Alive,
    /// Its process has ended, or the endpoint to it is beyond recovery.
    Dead,
    /// It stayed silent for the whole timeout.
    Unresponsive,
}

/// Something that happened at a port. A `token` is the one that the operation was posted with.
#[derive(Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum Notice {
    /// A sender has published bytes for this port.
    Offer(Offer),
    /// A get is *ordered*: work enqueued on its stream from now on sees the bytes. Nothing else may
    /// rely on them yet. This comes before the get's `Got`, unless the get fails first.
    Ordered { token: u64 },
    /// A get is over, and *observed*: the device has finished with the buffer.
    Got { token: u64, buffer: Buffer, outcome: Outcome },
    /// The source completion of a send set: no receiver will read it again.
    Sent { token: u64, set: SendSet, outcome: Outcome },
    /// The late answer to a check.
    Checked { token: u64, liveness: Liveness },
    /// A peer is beyond recovery. Every port hears this once.
    Lost(Error),
}

/// How many of a peer's messages a rank has handled; see [`Endpoint::purge`](crate::Endpoint::purge).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt(pub(super) u64);

/// How a purge divided the work that was outstanding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Purged {
    /// Offers that the peer has; their sends complete when it reads them.
    pub delivered: usize,
    /// Offers that it lacks, which are posted again after reconnecting.
    pub undelivered: usize,
    /// Offers and gets that complete as cancelled.
    pub cancelled: usize,
}

impl Stats {
    pub(super) fn count(&mut self, outcome: &Outcome) {
        match outcome {
            Outcome::Done => self.done += 1,
            Outcome::Failed(_) => self.failed += 1,
            Outcome::Cancelled(_) => self.cancelled += 1,
        }
    }
}
