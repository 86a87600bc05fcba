//! An endpoint's settings.

use std::time::Duration;

use crate::{Registration, Transport};

/// How an endpoint moves bytes. Every rank must use the same transport.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The path between ranks.
    pub transport: Transport,
    /// When memory is registered.
    pub registration: Registration,
    /// Fail as a full NIC table would, past this many live registrations.
    pub registration_limit: Option<usize>,
    /// Give up on a peer that stays silent this long.
    pub timeout: Duration,
    /// Delay every control message to another rank by this much.
    pub latency: Duration,
    /// Give MPI addresses on the GPU, even if it does not say that it is CUDA-aware.
    pub mpi_device_pointers: bool,
    /// The RDMA device, such as `mlx5_0`; by default an active one.
    pub nic: Option<String>,
    /// Its port; by default an active one.
    pub nic_port: Option<u8>,
    /// The port's GID index; by default one that suits the fabric.
    pub nic_gid_index: Option<u8>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            transport: Transport::Auto,
            registration: Registration::Pool,
            registration_limit: None,
            timeout: Duration::from_secs(30),
            latency: Duration::ZERO,
            mpi_device_pointers: false,
            nic: None,
            nic_port: None,
            nic_gid_index: None,
        }
    }
}
