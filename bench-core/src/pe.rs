//! One PE's chares with their memory and their driver, from the start to the verdict.

use std::rc::Rc;

use device_buffer::{Address, Device, Pool, Stream};

use crate::Result;
use crate::driver::Driver;
use crate::engine::{self, dataflow::Dataflow};
use crate::kernels::layout::{Region, Tally};
use crate::kernels::storage::Storage;
use crate::kernels::{Kernels, Program};
use crate::options::EngineKind;
use crate::plan::Plan;
use crate::scheduler::Scheduler;
use crate::share::Share;
use crate::verify::Reference;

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
    pub fn judge(&self, plan: &Plan, reference: Option<&Reference>) -> Result<Tally> {
        let region = reference.map_or(Region::default(), Reference::region);
        // SAFETY: the reference is borrowed until the stream is idle.
        unsafe { self.kernels.survey(&self.stream, plan.total_iterations(), region)? };
        self.stream.synchronize()?;
        self.kernels.storage.read_tally()
    }

    /// The messages that its chares consume in one iteration, and of those, the ones from other ranks.
    pub fn messages(&self, plan: &Plan) -> (u64, u64) {
        let senders = self.share.ids[..self.share.boundary].iter().flat_map(|&id| plan.senders_to(id));
        let off_rank =
            senders.filter(|&sender| plan.placement.owner(sender).rank != self.share.pe.rank).count();
        (self.share.wiring.iter().map(|wiring| wiring.receives.count()).sum(), off_rank as u64)
    }

    /// The bytes that its chares get from each other in one iteration.
    pub fn local_bytes(&self, plan: &Plan) -> u64 {
        let of_chare = |(block, wiring): (&crate::kernels::layout::Block, &crate::share::Wiring)| {
            let faces = wiring.receives.within(wiring.local).iter();
            faces.map(|face| 8 * u64::from(plan.layout.message_words(block.size, face))).sum::<u64>()
        };
        let bytes = self.kernels.storage.blocks.iter().zip(&self.share.wiring).map(of_chare).sum();
        if plan.exchange == crate::Exchange::Halo { bytes } else { 0 }
    }
}
