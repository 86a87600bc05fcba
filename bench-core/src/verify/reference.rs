//! The final field, computed with no chares and no communication.

use device_buffer::{Buffer, Device};

use super::Cover;
use crate::Result;
use crate::grid::{ChareId, volume};
use crate::kernels::Program;
use crate::kernels::layout::Region;
use crate::plan::Plan;

/// Launches are queued this far ahead, so that a long run needs no memory for them.
const STEPS_PER_WAIT: u32 = 64;

pub(crate) struct Reference {
    cover: Cover,
    /// The cells of each of its boxes.
    cells: Vec<Buffer>,
}

impl Reference {
    /// `on_step` hears how many iterations are done, on average over the boxes.
    pub fn compute(
        plan: &Plan,
        device: &Device,
        program: &dyn Program,
        cover: &Cover,
        on_step: &dyn Fn(u64),
    ) -> Result<Self> {
        let (stream, total) = (device.stream(Default::default())?, plan.total_iterations());
        let compute_box = |(nth, &(_, bounds)): (u64, &(u32, Region))| {
            let allocate = || device.allocate(8 * volume(bounds.size) as usize);
            let (mut current, mut spare) = (allocate()?, allocate()?);
            let region = |cells: &Buffer| Region { address: cells.address(), ..bounds };
            // SAFETY: both arrays have the region's size, and outlive the last wait.
            unsafe {
                program.reference(&stream, plan.start(), None, region(&current))?;
                for step in 0..total {
                    program.reference(&stream, plan.start(), Some(current.address()), region(&spare))?;
                    std::mem::swap(&mut current, &mut spare);
                    if !device.is_cuda() || step.is_multiple_of(STEPS_PER_WAIT) {
                        stream.synchronize()?;
                        on_step((nth * u64::from(total) + u64::from(step)) / cover.boxes.len() as u64);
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

    pub fn regions(&self) -> Vec<Region> {
        let filled =
            |(&(_, bounds), cells): (&(u32, Region), &Buffer)| Region { address: cells.address(), ..bounds };
        self.cover.boxes.iter().zip(&self.cells).map(filled).collect()
    }

    /// Which of the regions holds one of the device's chares.
    pub fn part_with(&self, plan: &Plan, chare: ChareId) -> usize {
        let place = plan.placement.place_of(chare);
        self.cover.boxes.partition_point(|&(first, _)| first <= place) - 1
    }
}
