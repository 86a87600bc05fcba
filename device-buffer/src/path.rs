//! The public names of the transports: what a user asks for, and what was chosen.

use serde::{Deserialize, Serialize};

/// Which path to ask for between ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// For each peer the first that works of `Ipc`, `Verbs` and `Mpi`.
    #[default]
    Auto,
    /// The receiver maps the sender's memory: CUDA IPC, or shared memory. One host only.
    Ipc,
    /// The receiver asks, and the sender's endpoint answers from the buffer as it is then.
    Mpi,
    /// RDMA READ on a reliable-connected queue pair.
    Verbs,
    /// Not zero-copy: every send is copied to host memory and pushed, within a rank too.
    Staged,
}

/// The path in use to one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Path {
    /// Within this process.
    Local,
    /// See [`Transport::Ipc`].
    Ipc,
    /// See [`Transport::Mpi`]. Staged sends between ranks also go this way.
    Mpi,
    /// See [`Transport::Verbs`].
    Verbs,
    /// The simulator's stand-in for a one-sided path.
    Sim,
}

/// A faster path that the hardware is there for, and that [`Transport::Auto`] could not use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Fallback {
    /// This rank's host has an RDMA device, but MPI carries the gets.
    FromVerbs,
    /// The NIC cannot read GPU memory, so gets pass through host memory.
    FromGpuDirect,
}

impl std::fmt::Display for Path {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Local => "local",
            Self::Ipc => "ipc",
            Self::Mpi => "mpi",
            Self::Verbs => "verbs",
            Self::Sim => "sim",
        })
    }
}
