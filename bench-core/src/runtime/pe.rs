//! One PE's chares with their memory and their driver, from the start to the verdict.

use std::rc::Rc;

use device_buffer::{Address, Device, Endpoint, Pool, Stream, World};
use halo_pattern::{Directions, Table};

use super::driver::{Driver, PeParts};
use super::spec::{counts_of_comparison, counts_of_exchanges};
use crate::Result;
use crate::config::{Decomposition, Settings};
use crate::kernels::layout::{ReferenceBox, SlotRange};
use crate::kernels::{KernelSpec, Kernels, Program, Storage};
use crate::verify::{Reference, Verdict};

/// What the PEs on one device share.
pub(crate) struct DeviceResources<'a> {
    pub device: &'a Device,
    pub spec: &'a KernelSpec,
    pub program: &'a dyn Program,
    pub pool: &'a Pool,
    /// The job's ranks, unless they are simulated.
    pub ranks: Option<(&'a World, &'a Endpoint)>,
}

pub(crate) struct Pe {
    pub address: Address,
    spec: KernelSpec,
    pub table: Rc<Table>,
    pub driver: Box<dyn Driver>,
    pub kernels: Rc<Kernels>,
    /// For the work before and after the iterations.
    pub stream: Stream,
}

impl Pe {
    /// `equip` may add to the kernels before the driver takes them.
    pub fn new(
        settings: &Settings,
        address: Address,
        shared: DeviceResources,
        equip: impl FnOnce(&mut Kernels),
    ) -> Result<Self> {
        let (table, device) = (Rc::new(settings.decomposition.table(address)), shared.device);
        let decomposition = &settings.decomposition;
        let (storage, slabs) = Storage::new(shared.spec, &table, decomposition, device, shared.pool)?;
        let mut kernels = Kernels::new(shared.spec, shared.program, storage);
        equip(&mut kernels);
        let kernels = Rc::new(kernels);
        let parts = PeParts {
            settings,
            decomposition,
            table: table.clone(),
            kernels: kernels.clone(),
            device,
            slabs,
            first: 0,
            ranks: shared.ranks,
        };
        let driver = settings.execution.engine.engine().driver(parts)?;
        Ok(Self {
            address,
            spec: shared.spec.clone(),
            table,
            driver,
            kernels,
            stream: device.stream(Default::default())?,
        })
    }

    /// Writes the initial field, and packs the first messages.
    pub fn start(&self) -> Result<()> {
        self.kernels.begin(&self.stream)?;
        Ok(self.stream.synchronize()?)
    }

    /// Digests the final field, compares it with the reference, and returns all that the checks found.
    pub fn judge(&self, settings: &Settings, reference: Option<&Reference>) -> Result<Verdict> {
        let boxes = reference.map_or(vec![ReferenceBox::default()], Reference::boxes);
        let mut chares_in = vec![Vec::new(); boxes.len()];
        for (slot, &id) in (0..).zip(self.table.blocks()) {
            let which = reference.map_or(0, |reference| reference.box_with(&settings.decomposition, id));
            SlotRange::append(
                &mut chares_in[which],
                slot,
                settings.problem.rounds().total(),
                Directions::ALL,
            );
        }
        for (chares, cells) in chares_in.iter().zip(boxes) {
            // SAFETY: the box holds these chares, and is borrowed until the stream is idle.
            unsafe { self.kernels.compare(&self.stream, chares, cells)? };
        }
        self.stream.synchronize()?;
        let storage = &self.kernels.storage;
        let exchanges = u64::from(settings.problem.rounds().total());
        let exchanged = storage.blocks.iter().map(|block| counts_of_exchanges(&self.spec, block, exchanges));
        let compared = storage.blocks.iter().filter(|_| settings.checks.verify.field());
        let due = exchanged.chain(compared.map(|block| counts_of_comparison(&self.spec, block))).sum();
        Ok(Verdict::new(&storage.read_results()?, storage.findings().collect(), due))
    }

    /// The messages that its chares consume in one iteration, and of those, the ones from other ranks.
    pub fn messages(&self, decomposition: &Decomposition) -> (u64, u64) {
        let senders = self.table.boundary().iter().flat_map(|&id| self.table.pattern().senders_to(id));
        let off_rank =
            senders.filter(|&sender| decomposition.pe_of(sender).rank != self.address.rank).count();
        (self.table.neighbours().iter().map(|around| u64::from(around.receives.len())).sum(), off_rank as u64)
    }
}
