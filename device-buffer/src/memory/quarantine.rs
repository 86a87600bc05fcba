//! Bytes whose operation has ended, though a peer, the wire or the device may yet touch them.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use slotmap::{DefaultKey, SlotMap};

use super::buffer::Lease;
use crate::{Buffer, Error, Result};

/// What is done to bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// The addresses, and what may yet be done to them.
type Hazards = SlotMap<DefaultKey, (Range<u64>, Access)>;

/// The quarantines within one lease. Nearly all leases never have one, and then this takes no lock.
#[derive(Default)]
pub(crate) struct Quarantines(OnceLock<Box<Mutex<Hazards>>>);

/// Until it is dropped, the memory is not reused, and its owner is refused what would race with the
/// late access.
pub(crate) struct Quarantine {
    lease: Arc<Lease>,
    key: DefaultKey,
}

impl Quarantine {
    pub fn new(buffer: &Buffer, late: Access) -> Self {
        let hazards = buffer.lease.quarantines.0.get_or_init(Box::default);
        let key = hazards.lock().insert((buffer.addresses(), late));
        Self { lease: buffer.lease.clone(), key }
    }
}

impl Drop for Quarantine {
    fn drop(&mut self) {
        self.lease.quarantines.0.get().and_then(|hazards| hazards.lock().remove(self.key));
    }
}

impl Buffer {
    /// Whether `access` to this buffer could race with a late one. Two reads do not.
    #[inline]
    pub(crate) fn would_race(&self, access: Access) -> bool {
        self.lease.quarantines.0.get().is_some_and(|hazards| conflicts(hazards, self.addresses(), access))
    }

    #[inline]
    pub(crate) fn permit(&self, access: Access) -> Result<()> {
        if self.would_race(access) { Err(refusal()) } else { Ok(()) }
    }

    fn addresses(&self) -> Range<u64> {
        self.address()..self.address() + self.len() as u64
    }
}

#[cold]
fn conflicts(hazards: &Mutex<Hazards>, bytes: Range<u64>, access: Access) -> bool {
    hazards.lock().values().any(|(held, late)| {
        held.start.max(bytes.start) < held.end.min(bytes.end) && [access, *late].contains(&Access::Write)
    })
}

#[cold]
fn refusal() -> Error {
    Error::Misuse(
        "the buffer is quarantined: its operation was cut short, and a peer, MPI or the device may still \
         touch it; poll until `is_quarantined` is false, or use another buffer"
            .into(),
    )
}
