//! One PE's chares with their memory and their driver, from the start to the verdict.

use std::rc::Rc;

use device_buffer::{Address, Device, Pool, Stream};
use halo_pattern::{Directions, Table, volume};

use super::driver::{Driver, PeParts};
use super::engines;
use crate::config::{Decomposition, Settings};
use crate::kernels::layout::{Counts, InitialField, Layout, ReferenceBox, SlotRange};
use crate::kernels::{KernelSpec, Kernels, Program, Storage};
use crate::verify::{Reference, Verdict};
use crate::{Benchmark, Exchange, Init, Result};

/// What these settings ask of the kernels. Fails if the engine cannot run them.
pub(crate) fn kernel_spec(benchmark: &Benchmark, settings: &Settings) -> Result<KernelSpec> {
    engines::check(settings)?;
    let Settings { problem, execution, .. } = settings;
    let grid = *problem.grid();
    Ok(KernelSpec {
        stencil: benchmark.stencil.clone(),
        grid,
        layout: Layout::new(grid, problem.dimensions, execution.on_gpu, settings.checks.verify.messages())?,
        initial: InitialField {
            seed: problem.seed,
            grid: grid.size(),
            noise: (problem.init == Init::Noise).into(),
        },
        on_gpu: execution.on_gpu,
        send_sets: execution.gate().sets as usize,
        is_staged: execution.is_staged(),
        moves_cells: problem.exchange == Exchange::Halo,
        dataflow_phases: execution.engine.engine().dataflow_phases(execution),
        threads: execution.threads,
        pes_per_rank: settings.decomposition.pes_per_rank,
        is_simulated: execution.is_simulated,
    })
}

/// What the PEs on one device share.
pub(crate) struct DeviceResources<'a> {
    pub device: &'a Device,
    pub spec: &'a KernelSpec,
    pub program: &'a dyn Program,
    pub pool: &'a Pool,
}

pub(crate) struct Pe {
    pub address: Address,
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
        let (storage, halos) = Storage::new(shared.spec, &table, device, shared.pool)?;
        let mut kernels = Kernels::new(shared.spec, shared.program, storage);
        equip(&mut kernels);
        let kernels = Rc::new(kernels);
        let parts = PeParts { settings, table: table.clone(), kernels: kernels.clone(), device, halos };
        let driver = settings.execution.engine.engine().driver(parts)?;
        Ok(Self { address, table, driver, kernels, stream: device.stream(Default::default())? })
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
                settings.problem.total_iterations(),
                Directions::ALL,
            );
        }
        for (chares, cells) in chares_in.iter().zip(boxes) {
            // SAFETY: the box holds these chares, and is borrowed until the stream is idle.
            unsafe { self.kernels.compare(&self.stream, chares, cells)? };
        }
        self.stream.synchronize()?;
        let storage = &self.kernels.storage;
        Ok(Verdict::new(&storage.read_results()?, storage.findings().collect(), self.counts_due(settings)))
    }

    /// What the kernels must have counted by the end of the run.
    fn counts_due(&self, Settings { problem, checks, .. }: &Settings) -> Counts {
        let (iterations, storage) = (u64::from(problem.total_iterations()), &self.kernels.storage);
        let of_chare = |slot: usize| {
            let (block, around) = (&storage.blocks[slot], self.table.neighbours()[slot]);
            let of_message = |from| {
                let size = storage.layout.message(block, from);
                let is_local_get = around.local.contains(from) && problem.exchange == Exchange::Halo;
                Counts {
                    messages_checked: iterations * u64::from(size.seals.min(1)),
                    later_seals_checked: iterations * u64::from(size.seals.saturating_sub(1)),
                    local_words: if is_local_get { iterations * u64::from(size.words()) } else { 0 },
                    cells_compared: 0,
                }
            };
            let cells_compared = if checks.verify.field() { volume(block.size) } else { 0 };
            Counts { cells_compared, ..around.receives.iter().map(of_message).sum() }
        };
        (0..storage.blocks.len()).map(of_chare).sum()
    }

    /// The messages that its chares consume in one iteration, and of those, the ones from other ranks.
    pub fn messages(&self, decomposition: &Decomposition) -> (u64, u64) {
        let senders = self.table.boundary().iter().flat_map(|&id| self.table.pattern().senders_to(id));
        let off_rank =
            senders.filter(|&sender| decomposition.pe_of(sender).rank != self.address.rank).count();
        (self.table.neighbours().iter().map(|around| u64::from(around.receives.len())).sum(), off_rank as u64)
    }
}
