//! The final field, computed with no chares and no communication.

use device_buffer::{Buffer, Device};
use halo_pattern::BlockId;

use super::Cover;
use crate::Result;
use crate::config::Decomposition;
use crate::kernels::{Program, ReferenceBox};

/// Launches are queued this far ahead, so that a long run needs no memory for them.
const STEPS_PER_WAIT: u32 = 64;

pub(crate) struct Reference {
    cover: Cover,
    /// The cells of each of its boxes.
    cells: Vec<Buffer>,
}

impl Reference {
    /// `on_step` hears how many iterations are done, on average over the boxes.
    pub fn compute(device: &Device, program: &Program, cover: &Cover, on_step: &dyn Fn(u64)) -> Result<Self> {
        let (stream, iterations) = (device.stream(Default::default())?, cover.updates);
        let compute_box = |(nth, &(_, bounds)): (u64, &(u32, ReferenceBox))| {
            let allocate = || device.allocate(cover.bytes_of(&bounds) as usize);
            let (mut current, mut spare) = (allocate()?, allocate()?);
            let region = |cells: &Buffer| ReferenceBox { address: cells.address(), ..bounds };
            // SAFETY: both arrays have the box's size, and outlive the last wait.
            unsafe {
                program.untimed.reference(&stream, None, region(&current))?;
                for step in 0..iterations {
                    program.untimed.reference(&stream, Some(current.address()), region(&spare))?;
                    std::mem::swap(&mut current, &mut spare);
                    if !device.is_cuda() || step.is_multiple_of(STEPS_PER_WAIT) {
                        stream.synchronize()?;
                        on_step((nth * u64::from(iterations) + u64::from(step)) / cover.boxes.len() as u64);
                    }
                }
            }
            stream.synchronize()?;
            Ok(current)
        };
        Ok(Self {
            cover: cover.clone(),
            cells: (0..).zip(&cover.boxes).map(compute_box).collect::<Result<_>>()?,
        })
    }

    pub fn boxes(&self) -> Vec<ReferenceBox> {
        let filled = |(&(_, bounds), cells): (&(u32, ReferenceBox), &Buffer)| ReferenceBox {
            address: cells.address(),
            ..bounds
        };
        self.cover.boxes.iter().zip(&self.cells).map(filled).collect()
    }

    /// Which of the boxes holds one of the device's chares.
    pub fn box_with(&self, decomposition: &Decomposition, chare: BlockId) -> usize {
        let place = decomposition.place_of(chare);
        self.cover.boxes.partition_point(|&(first, _)| first <= place) - 1
    }
}
