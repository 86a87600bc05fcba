//! The final field, computed with no chares and no communication.

use device_buffer::{Address, Buffer, Device};

use crate::Result;
use crate::grid::volume;
use crate::kernels::Program;
use crate::kernels::layout::Region;
use crate::plan::Plan;

/// Launches are queued this far ahead, so that a long run needs no memory for them.
const STEPS_PER_WAIT: u32 = 64;

pub(crate) struct Reference {
    region: Region,
    _cells: Buffer,
}

impl Reference {
    /// The box around these PEs' cells, with the margin that can reach them. `None` if they have none.
    pub fn bounds(plan: &Plan, pes: &[Address]) -> Option<Region> {
        let extents =
            pes.iter().flat_map(|&pe| plan.placement.chares_of(pe)).map(|chare| plan.grid.extent(chare));
        let corners = extents.map(|(origin, size)| (origin, [0, 1, 2].map(|axis| origin[axis] + size[axis])));
        let (low, high) = corners.reduce(|(a, b), (c, d)| {
            ([0, 1, 2].map(|i| a[i].min(c[i])), [0, 1, 2].map(|i| b[i].max(d[i])))
        })?;
        let (mut region, margin) = (Region::default(), i64::from(plan.total_iterations()));
        for axis in 0..3 {
            let side = i64::from(plan.grid.size[axis]);
            let (mut start, mut end) = (i64::from(low[axis]) - margin, i64::from(high[axis]) + margin);
            if !plan.grid.periodic {
                (start, end) = (start.max(0), end.min(side));
            } else if end - start >= side {
                (start, end) = (0, side);
                region.wraps |= 1 << axis;
            }
            (region.origin[axis], region.size[axis]) = (start.rem_euclid(side) as u32, (end - start) as u32);
        }
        Some(region)
    }

    /// The bytes that it keeps. Computing it takes twice as many.
    pub fn bytes(bounds: &Region) -> u64 {
        8 * volume(bounds.size)
    }

    pub fn compute(
        plan: &Plan,
        device: &Device,
        program: &dyn Program,
        bounds: Region,
        on_step: &dyn Fn(u32),
    ) -> Result<Self> {
        let allocate = || device.allocate(Self::bytes(&bounds) as usize);
        let (mut current, mut spare, stream) = (allocate()?, allocate()?, device.stream(Default::default())?);
        let region = |cells: &Buffer| Region { address: cells.address(), ..bounds };
        // SAFETY: both arrays have the region's size, and outlive the last wait.
        unsafe {
            program.reference(&stream, plan.start(), None, region(&current))?;
            for step in 0..plan.total_iterations() {
                program.reference(&stream, plan.start(), Some(current.address()), region(&spare))?;
                std::mem::swap(&mut current, &mut spare);
                if !device.is_cuda() || step.is_multiple_of(STEPS_PER_WAIT) {
                    stream.synchronize()?;
                    on_step(step);
                }
            }
        }
        stream.synchronize()?;
        Ok(Self { region: region(&current), _cells: current })
    }

    pub fn region(&self) -> Region {
        self.region
    }
}
