//! What an endpoint counts.

use serde::{Deserialize, Serialize};

use crate::Path;

/// An endpoint's counts. Bytes are counted once, by the receiver, on the path that they took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// Sends and gets posted.
    pub posted: u64,
    /// Of those, the ones that are done.
    pub done: u64,
    /// The ones that failed.
    pub failed: u64,
    /// The ones that were cancelled.
    pub cancelled: u64,
    /// Bytes from this process.
    pub bytes_local: u64,
    /// Bytes read through a mapping.
    pub bytes_ipc: u64,
    /// Bytes that MPI carried.
    pub bytes_mpi: u64,
    /// Bytes read by RDMA.
    pub bytes_verbs: u64,
    /// Of all those, the bytes that also passed through a staging buffer in host memory.
    pub bytes_staged: u64,
    /// Acknowledgements to other ranks that rode on another message.
    pub acks_piggybacked: u64,
    /// Those that went alone.
    pub acks_standalone: u64,
    /// Registrations of this rank's memory.
    pub registrations_total: u64,
    /// The most that were live at once.
    pub registrations_peak: u64,
    /// Those live now.
    pub registrations_live: u64,
    /// Connections that broke and were made again.
    pub reconnects: u64,
}

impl Stats {
    pub(crate) fn count_bytes(&mut self, path: Path, len: usize) {
        *match path {
            Path::Local => &mut self.bytes_local,
            Path::Ipc | Path::Sim => &mut self.bytes_ipc,
            Path::Mpi => &mut self.bytes_mpi,
            Path::Verbs => &mut self.bytes_verbs,
        } += len as u64;
    }
}
