//! One PE's chares with their memory and their driver, from the start to the verdict.

use std::rc::Rc;

use device_buffer::{Address, Device, Pool, Stream};

use crate::Result;
use crate::driver::Driver;
use crate::engine::{self, dataflow::Dataflow};
use crate::face::Faces;
use crate::grid::{ChareId, volume};
use crate::kernels::layout::{Counts, Region, Run};
use crate::kernels::storage::Storage;
use crate::kernels::{Kernels, Program};
use crate::options::{EngineKind, Exchange};
use crate::plan::Plan;
use crate::scheduler::Scheduler;
use crate::share::{Share, Wiring};
use crate::verify::{Reference, Verdict};

pub(crate) struct Pe {
    pub share: Share,
    pub driver: Box<dyn Driver>,
    pub kernels: Rc<Kernels>,
    /// For the work before and after the iterations.
    pub stream: Stream,
}

/// What the PEs on one device share.
pub(crate) struct Site<'a> {
    pub device: &'a Device,
    pub program: &'a dyn Program,
    pub pool: &'a Pool,
}

impl Pe {
    /// `equip` may add to the kernels before the driver takes them.
    pub fn new(plan: &Plan, address: Address, site: Site, equip: impl FnOnce(&mut Kernels)) -> Result<Self> {
        let share = Share::new(plan, address);
        let (storage, halos) = Storage::new(plan, &share, site.device, site.pool)?;
        let mut kernels = Kernels::new(plan, site.program, storage);
        equip(&mut kernels);
        let kernels = Rc::new(kernels);
        let driver: Box<dyn Driver> = match plan.engine {
            EngineKind::Dataflow => Box::new(Dataflow::new(plan, &share, site.device, kernels.clone())?),
            _ => {
                let engine = engine::build(plan, &share, site.device, &kernels)?;
                Box::new(Scheduler::new(plan, &share, halos, engine, kernels.clone())?)
            }
        };
        Ok(Self { share, driver, kernels, stream: site.device.stream(Default::default())? })
    }

    /// Writes the initial field, and packs the first message.
    pub fn start(&self) -> Result<()> {
        self.kernels.begin(&self.stream)?;
        Ok(self.stream.synchronize()?)
    }

    /// Digests the final field, compares it with the reference, and returns all that the checks found.
    pub fn judge(&self, plan: &Plan, reference: Option<&Reference>) -> Result<Verdict> {
        let regions = reference.map_or(vec![Region::default()], Reference::regions);
        let mut runs = vec![Vec::new(); regions.len()];
        for (slot, &id) in (0..).zip(&self.share.ids) {
            let part = reference.map_or(0, |reference| reference.part_with(plan, id));
            Run::append(&mut runs[part], slot, plan.total_iterations(), Faces::ALL);
        }
        for (runs, region) in runs.iter().zip(regions) {
            // SAFETY: the region holds these chares, and is borrowed until the stream is idle.
            unsafe { self.kernels.survey(&self.stream, runs, region)? };
        }
        self.stream.synchronize()?;
        let storage = &self.kernels.storage;
        Ok(Verdict::new(&storage.read_tally()?, storage.findings().collect(), self.counts_due(plan)))
    }

    /// What the kernels must have counted by the end of the run.
    fn counts_due(&self, plan: &Plan) -> Counts {
        let iterations = u64::from(plan.total_iterations());
        let of_chare = |(&id, wiring): (&ChareId, &Wiring)| {
            let size = plan.grid.extent(id).1;
            let of_message = |face| {
                let seals = u64::from(plan.layout.seals(size, face));
                let is_got = wiring.local.has(face) && plan.exchange == Exchange::Halo;
                Counts {
                    messages_checked: iterations * seals.min(1),
                    later_seals_checked: iterations * seals.saturating_sub(1),
                    local_words: iterations
                        * u64::from(is_got)
                        * u64::from(plan.layout.message_words(size, face)),
                    cells_compared: 0,
                }
            };
            let cells_compared = if plan.verify.field() { volume(size) } else { 0 };
            Counts { cells_compared, ..wiring.receives.iter().map(of_message).sum() }
        };
        self.share.ids.iter().zip(&self.share.wiring).map(of_chare).sum()
    }

    /// The messages that its chares consume in one iteration, and of those, the ones from other ranks.
    pub fn messages(&self, plan: &Plan) -> (u64, u64) {
        let senders = self.share.ids[..self.share.boundary].iter().flat_map(|&id| plan.senders_to(id));
        let off_rank =
            senders.filter(|&sender| plan.placement.owner(sender).rank != self.share.pe.rank).count();
        (self.share.wiring.iter().map(|wiring| wiring.receives.count()).sum(), off_rank as u64)
    }
}
