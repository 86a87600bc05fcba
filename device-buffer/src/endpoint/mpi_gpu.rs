//! When the wire may be given addresses on a GPU, and the CUDA context that it then needs.
//!
//! A CUDA-aware MPI works in the calling thread's context: when it is given an address, and in each later
//! call that moves the transfer on. UCX before 1.19 also serves only the first context that it meets.

use super::core::Core;
use crate::buffer::gpus_with_buffers;
use crate::{Buffer, Result};

impl Core {
    /// Whether the wire may take `buffer` as it is. If not, its bytes pass through host memory.
    pub fn wire_takes(&mut self, buffer: &Buffer) -> bool {
        !buffer.on_gpu()
            || self.routes.mpi_device_pointers
                && gpus_with_buffers() == 1
                && self.wire_gpu.get_or_insert_with(|| buffer.device().clone()).ordinal()
                    == buffer.device().ordinal()
    }

    /// Comes before calls to the wire. Any thread may be the caller, with any context or none.
    #[inline(always)]
    pub fn enter_wire_context(&self) -> Result<()> {
        if let Some(gpu) = &self.wire_gpu { gpu.make_current() } else { Ok(()) }
    }
}
