//! The flags of the network, which `pingpong` takes too.

use std::time::Duration;

use clap::Args;

use super::time;
use crate::Result;

/// The flags that choose among a machine's networks.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Network")]
#[non_exhaustive]
pub struct NetworkOptions {
    /// Give up on a peer, or a device, that stays silent this long [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub timeout: Option<Duration>,
    /// Give MPI addresses on the GPU, even if it does not say that it is CUDA-aware
    #[arg(long)]
    pub mpi_device_pointers: bool,
    /// The RDMA device, such as mlx5_0 [default: an active one]
    #[arg(long, value_name = "NAME")]
    pub nic: Option<String>,
    /// Its port [default: an active one]
    #[arg(long, value_name = "N")]
    pub nic_port: Option<u8>,
    /// The port's GID index [default: one that suits the fabric]
    #[arg(long, value_name = "N")]
    pub nic_gid: Option<u8>,
}

impl NetworkOptions {
    /// An endpoint's configuration with these flags applied.
    #[doc(hidden)]
    pub fn config(&self) -> Result<device_buffer::Config> {
        let mut config = device_buffer::Config::default();
        config.timeout = self.timeout.unwrap_or(config.timeout);
        crate::failure::require!(
            config.timeout >= Duration::from_millis(100),
            "--timeout must be at least 100ms"
        );
        config.mpi_device_pointers = self.mpi_device_pointers;
        (config.nic, config.nic_port, config.nic_gid_index) = (self.nic.clone(), self.nic_port, self.nic_gid);
        Ok(config)
    }
}
