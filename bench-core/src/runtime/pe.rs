//! One PE's chares with their memory and their driver, from the start to the verdict.

use std::collections::BTreeSet;
use std::rc::Rc;

use device_buffer::{Address, Device, Endpoint, Pool, Rank, Stream, World};
use halo_pattern::{BlockId, Directions, Owners, Table, volume};

use super::balance::ChareLoad;
use super::driver::{Driver, PeParts};
use super::spec::{counts_of_comparison, counts_of_exchanges};
use super::streams::Streams;
use crate::Result;
use crate::config::{Iteration, Placement, Settings};
use crate::kernels::{
    CheckResults, Counts, KernelSpec, Kernels, LOAD_TALLIES, MovableFields, Program, ReferenceBox, SlotRange,
    Storage, UpdatePart, Workspace,
};
use crate::verify::{LocatedFinding, Reference, Verdict};

/// A device's speed is tried on this part of a PE's even share of the chares. With as many on every device, the
/// fixed cost of a launch makes none look slower.
const SPEED_SAMPLE_DIVISOR: usize = 4;

/// What the PEs on one device share.
pub(crate) struct DeviceResources<'a> {
    pub device: &'a Device,
    pub spec: &'a KernelSpec,
    pub program: &'a Program,
    pub pool: &'a Pool,
    /// The job's ranks, unless they are simulated.
    pub ranks: Option<(&'a World, &'a Endpoint)>,
}

pub(crate) struct Pe {
    pub address: Address,
    spec: KernelSpec,
    pub placement: Placement,
    pub table: Rc<Table>,
    pub driver: Box<dyn Driver>,
    pub kernels: Rc<Kernels>,
    /// For the work before, between and after the iterations.
    pub stream: Stream,
    pub(super) workspace: Workspace,
    driver_streams: Streams,
    /// The round at which a migration last built its tables, and what the checks found and the launches made before that.
    first: Iteration,
    earlier: Verdict,
    earlier_launches: u64,
    /// Whether its chares read from another rank before that.
    earlier_read_off_rank: bool,
    /// What `look_at_cells` has added to the results.
    interim: CellTotals,
    /// The chare and the round of `--fault corrupt`, on whichever PE. All PEs work out the same.
    corruption: Option<(BlockId, Iteration)>,
}

/// What a PE is built from. All but the first time, a migration has left it.
struct Inheritance {
    /// The chares' cells and their round, unless they have yet to start.
    cells: Option<(MovableFields, Iteration)>,
    workspace: Workspace,
    driver_streams: Streams,
}

/// What a comparison adds to the results even without a reference.
#[derive(Clone, Copy, Default)]
struct CellTotals {
    digest: u64,
    moving: u64,
    nonfinite: u64,
}

impl CellTotals {
    fn of(results: &CheckResults) -> Self {
        Self { digest: results.digest, moving: results.moving_cells, nonfinite: results.nonfinite_cells }
    }

    fn take_from(self, results: &mut CheckResults) {
        results.digest = results.digest.wrapping_sub(self.digest);
        results.moving_cells -= self.moving;
        results.nonfinite_cells -= self.nonfinite;
    }
}

impl Pe {
    /// `equip` may add to the kernels before the driver takes them.
    pub fn new(
        settings: &Settings,
        address: Address,
        shared: &DeviceResources,
        equip: impl FnOnce(&mut Kernels),
    ) -> Result<Self> {
        let placement = Placement::at_home(settings.decomposition);
        let corruption = settings.checks.corruption(&settings.problem, &placement, 0);
        let nothing = Inheritance {
            cells: None,
            workspace: Workspace::new(shared.spec, shared.device.stream(Default::default())?),
            driver_streams: Streams::new(shared.device),
        };
        Self::build(settings, address, shared, placement, nothing, corruption, equip)
    }

    fn build(
        settings: &Settings,
        address: Address,
        shared: &DeviceResources,
        placement: Placement,
        Inheritance { cells, mut workspace, mut driver_streams }: Inheritance,
        corruption: Option<(BlockId, Iteration)>,
        equip: impl FnOnce(&mut Kernels),
    ) -> Result<Self> {
        let (home, device, (fields, first)) = (&settings.decomposition, shared.device, cells.unzip());
        let (table, first) =
            (Rc::new(Table::new(home.pattern, &placement, home.number(address))), first.unwrap_or(0));
        let (storage, slabs) =
            Storage::new(shared.spec, &table, &placement, shared.pool, &mut workspace, fields)?;
        let mut kernels = Kernels::new(shared.spec, shared.program, storage, corruption);
        equip(&mut kernels);
        let kernels = Rc::new(kernels);
        let parts = PeParts {
            settings,
            table: table.clone(),
            kernels: kernels.clone(),
            device,
            streams: &mut driver_streams,
            slabs,
            first,
            ranks: shared.ranks,
        };
        Ok(Self {
            driver: settings.execution.engine.engine().driver(parts)?,
            stream: workspace.stream.clone(),
            workspace,
            driver_streams,
            spec: shared.spec.clone(),
            earlier: Verdict::default(),
            earlier_launches: 0,
            earlier_read_off_rank: false,
            interim: CellTotals::default(),
            corruption,
            address,
            placement,
            table,
            kernels,
            first,
        })
    }

    /// Goes on at `round` with the chares that a migration has left it, and packs their messages.
    pub(super) fn rebuild(
        &mut self,
        settings: &Settings,
        shared: &DeviceResources,
        placement: Placement,
        fields: MovableFields,
        round: Iteration,
        equip: impl FnOnce(&mut Kernels),
    ) -> Result<()> {
        // A fault that has yet to strike stays with its rank, and so needs another chare.
        let struck = self.corruption.filter(|&(_, due)| due < round);
        let corruption = struck.or_else(|| settings.checks.corruption(&settings.problem, &placement, round));
        // The new tables overwrite these results.
        let earlier = self.verdict(round, Counts::default())?;
        let inheritance = Inheritance {
            cells: Some((fields, round)),
            workspace: self.workspace.hand_on(),
            driver_streams: self.driver_streams.hand_on(),
        };
        let mut next =
            Self::build(settings, self.address, shared, placement, inheritance, corruption, equip)?;
        next.earlier_read_off_rank = self.has_read_off_rank();
        (next.earlier, next.earlier_launches) = (earlier, self.launches());
        next.driver.observers().continue_from(self.driver.observers(), round);
        *self = next;
        self.kernels.pack(&self.stream, round)?;
        Ok(self.stream.synchronize()?)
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
        let compared = self.kernels.storage.blocks.iter().filter(|_| settings.checks.verify.field());
        let due = compared.map(|block| counts_of_comparison(&self.spec, block)).sum();
        self.verdict(settings.problem.rounds().total(), due)
    }

    /// All that the checks have found before this round. They must have counted the exchanges, and `also_due`.
    fn verdict(&self, round: Iteration, also_due: Counts) -> Result<Verdict> {
        let (storage, exchanges) = (&self.kernels.storage, u64::from(round - self.first));
        let exchanged = storage.blocks.iter().map(|block| counts_of_exchanges(&self.spec, block, exchanges));
        let mut results = storage.read_results()?;
        self.interim.take_from(&mut results);
        let due = exchanged.chain([also_due]).sum();
        let latest = Verdict::new(&results, self.findings().collect(), due, self.kernels.flips());
        Ok(Verdict::sum([&self.earlier, &latest]).with_few_findings())
    }

    /// The bad messages since its tables were built. It makes no call to the device.
    pub fn findings(&self) -> impl Iterator<Item = LocatedFinding> {
        self.kernels.storage.findings().map(|finding| LocatedFinding::new(finding, &self.placement))
    }

    pub fn launches(&self) -> u64 {
        self.earlier_launches + self.kernels.launches()
    }

    /// If messages are checked: the digest of some of its chares' cells after this many rounds.
    pub(super) fn digest_of_moved(
        &mut self,
        round: Iteration,
        is_moved: impl Fn(BlockId) -> bool,
    ) -> Result<u64> {
        let is_sealed = self.spec.family.is_sealed();
        Ok(self.look_at_cells(round, |chare| is_sealed && is_moved(chare))?.digest)
    }

    /// The cells that the last update changed. A migration keeps only one field, so afterwards that cannot be told.
    pub fn moving_cells(&mut self, round: Iteration) -> Result<u64> {
        Ok(self.look_at_cells(round, |_| true)?.moving)
    }

    /// The totals of some of its chares, which do not count in the verdict.
    fn look_at_cells(&mut self, round: Iteration, is_wanted: impl Fn(BlockId) -> bool) -> Result<CellTotals> {
        let mut wanted = Vec::new();
        for (slot, _) in (0..).zip(self.table.blocks()).filter(|(_, id)| is_wanted(**id)) {
            SlotRange::append(&mut wanted, slot, round, Directions::ALL);
        }
        if wanted.is_empty() {
            return Ok(CellTotals::default());
        }
        // SAFETY: there is no reference to read.
        unsafe { self.kernels.compare(&self.stream, &wanted, ReferenceBox::default())? };
        self.stream.synchronize()?;
        let mut results = self.kernels.storage.read_results()?;
        std::mem::replace(&mut self.interim, CellTotals::of(&results)).take_from(&mut results);
        Ok(CellTotals::of(&results))
    }

    /// The time that each chare's updates have taken, in the device's own unit.
    ///
    /// An interruption inflates one tally of one chare. So a chare counts with its least share of any tally.
    /// Where nothing was tallied, as under `--exchange-only` on a GPU, all count alike.
    pub fn tallied_loads(&self) -> Result<Vec<ChareLoad>> {
        let loads = self.kernels.storage.read_loads()?;
        let totals: [f64; LOAD_TALLIES] =
            std::array::from_fn(|tally| loads.iter().map(|own| own[tally] as f64).sum());
        let of_chare = |own: &[u64; LOAD_TALLIES]| {
            let shares = own
                .iter()
                .zip(totals)
                .filter(|(_, total)| *total > 0.0)
                .map(|(&own, total)| own as f64 / total);
            (shares.reduce(f64::min).unwrap_or(0.0) * totals.iter().sum::<f64>()).max(1.0)
        };
        Ok(self.table.blocks().iter().copied().zip(loads.iter().map(of_chare)).collect())
    }

    /// Does some of its chares' updates of the last round once more, which changes nothing. Returns their cells.
    pub fn update_some_again(&self, last_round: Iteration) -> Result<u64> {
        let chares = self.spec.chares_per_pe().div_ceil(SPEED_SAMPLE_DIVISOR).min(self.table.blocks().len());
        self.update_again(&Vec::from_iter(0..chares as u32), last_round, 1)
    }

    /// Updates the chares in these `slots` this many `times`, with no exchange and no check. Returns their cells.
    pub fn update_again(&self, slots: &[u32], round: Iteration, times: u32) -> Result<u64> {
        let mut ranges = Vec::new();
        slots.iter().for_each(|&slot| SlotRange::append(&mut ranges, slot, round, Directions::ALL));
        for _ in 0..times {
            self.kernels.update_part(&self.stream, UpdatePart::Cells, &ranges)?;
        }
        self.stream.synchronize()?;
        Ok(slots.iter().map(|&slot| volume(self.kernels.storage.blocks[slot as usize].size)).sum())
    }

    /// The other PEs that it exchanges with, in order.
    pub fn neighbouring_pes(&self) -> Vec<u32> {
        let pattern = self.table.pattern();
        let around = |&id| pattern.senders_to(id).chain(pattern.outgoing(id).map(|edge| edge.receiver));
        let owners = self.table.boundary().iter().flat_map(around).map(|other| self.placement.owner(other));
        BTreeSet::from_iter(owners.filter(|&owner| owner != self.table.pe())).into_iter().collect()
    }

    pub fn neighbouring_ranks(&self) -> BTreeSet<Rank> {
        let ranks = self.neighbouring_pes().into_iter().map(|pe| self.placement.home.address(pe).rank);
        ranks.filter(|&rank| rank != self.address.rank).collect()
    }

    /// Whether it has had a chare that reads from another rank, in this epoch or an earlier one.
    pub fn has_read_off_rank(&self) -> bool {
        self.earlier_read_off_rank || self.messages().1 > 0
    }

    /// The messages that its chares consume in one iteration, and of those, the ones from other ranks.
    pub fn messages(&self) -> (u64, u64) {
        let senders = self.table.boundary().iter().flat_map(|&id| self.table.pattern().senders_to(id));
        let off_rank =
            senders.filter(|&sender| self.placement.pe_of(sender).rank != self.address.rank).count();
        (self.table.neighbours().iter().map(|around| u64::from(around.receives.len())).sum(), off_rank as u64)
    }
}
