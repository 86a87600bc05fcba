//! One rank's part in a balancing: measure, agree on the moves with the other ranks, and carry them out.
//!
//! All PEs of the job go through the same steps. Between steps they meet, and the last of each rank to arrive does
//! the rank's share of the thinking and of the talking to other ranks, while the devices are idle.
//!
//! A device's busy time is split among its chares by tallies that the update kernels keep in one iteration of four.
//! Its speed is measured by doing a quarter of its updates once more.
//!
//! Where ranks share a GPU, no load can be measured. `refine` then never looks for moves, and for `greedy` a chare's
//! load is its cells.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use device_buffer::{Path, Port, Rank, Stats};
use halo_pattern::{BlockId, volume};
use parking_lot::Mutex;

use super::barrier::PeBarrier;
use super::connected::Connected;
use super::device_context::{DeviceContext, busy_seconds};
use crate::config::{Iteration, Move, Placement, Settings};
use crate::kernels::{KernelSpec, Storage};
use crate::output::complain;
use crate::output::reports::{BalancingReport, RankReport};
use crate::runtime::balance::history::LoadHistory;
use crate::runtime::balance::prices::{Prices, Timing, Traffic};
use crate::runtime::balance::{ChareLoad, Costs, DeviceLoad, Situation, Trigger};
use crate::runtime::{Census, DeviceResources, Migration, Pe};
use crate::{Balancer, Result};

/// A device's speed is the best of this many trials.
const SPEED_TRIALS: usize = 2;
/// Chares that arrive may take this part of the free memory.
const USABLE_MEMORY: f64 = 0.8;

/// What a PE tells its rank.
#[derive(Default)]
struct PeState {
    /// Each chare's tallied time, in the device's own unit.
    chares: Vec<ChareLoad>,
    neighbours: Vec<u32>,
    cells_tried: u64,
    census: Census,
    /// Its seconds in the two steps of the last migration.
    travel_s: f64,
    rebuild_s: f64,
}

#[derive(Clone, Default)]
struct DeviceState {
    /// Its busy seconds at the last look.
    busy: f64,
    seconds_per_cell: Option<f64>,
}

struct RankState {
    placement: Arc<Placement>,
    /// By port; and by the rank's device.
    pes: Vec<PeState>,
    devices: Vec<DeviceState>,
    /// The round at which this epoch began.
    epoch_start: Iteration,
    trigger: Trigger,
    prices: Prices,
    /// The load of each of this rank's devices, if moves are to be looked for.
    loads: Option<Vec<f64>>,
    moves: Arc<Vec<Move>>,
    history: LoadHistory,
    departures: u64,
    spoilt_migrations: u64,
    /// The endpoint's counts when the timed iterations ended.
    stats: Option<Stats>,
}

pub(super) struct RankBalancer<'run> {
    ranks: &'run Connected<'run>,
    settings: &'run Settings,
    barrier: &'run PeBarrier<'run>,
    contexts: &'run [DeviceContext],
    spec: &'run KernelSpec,
    can_meter: bool,
    /// To each rank.
    paths: Vec<Path>,
    bytes_per_chare: u64,
    everyone: Census,
    state: Mutex<RankState>,
}

impl<'run> RankBalancer<'run> {
    /// Collective.
    pub fn new(
        ranks: &'run Connected<'run>,
        settings: &'run Settings,
        spec: &'run KernelSpec,
        barrier: &'run PeBarrier<'run>,
        contexts: &'run [DeviceContext],
    ) -> Result<Self> {
        let decomposition = settings.decomposition;
        let hosts = ranks.all_gather(&ranks.job.world.host_name())?;
        let path_to = |rank| Ok(ranks.endpoint.path(Rank(rank))?);
        let paths = (0..decomposition.ranks).map(path_to).collect::<Result<_>>()?;
        let state = RankState {
            placement: Arc::new(Placement::at_home(decomposition)),
            pes: (0..decomposition.pes_per_rank).map(|_| PeState::default()).collect(),
            devices: vec![DeviceState::default(); contexts.len()],
            epoch_start: 0,
            trigger: Trigger::default(),
            prices: Prices::assumed(spec.on_gpu, hosts.iter().any(|host| *host != hosts[0])),
            loads: None,
            moves: Arc::default(),
            history: LoadHistory::default(),
            departures: 0,
            spoilt_migrations: 0,
            stats: None,
        };
        let everyone = Census::of((0..decomposition.chares()).map(BlockId));
        let bytes_per_chare = Storage::most_bytes_per_chare(spec);
        Ok(Self {
            ranks,
            settings,
            barrier,
            contexts,
            spec,
            can_meter: contexts[0].sharing.can_meter(),
            paths,
            bytes_per_chare,
            everyone,
            state: Mutex::new(state),
        })
    }

    fn meet(&self, work: impl FnOnce(&mut RankState) -> Result<()>) -> Result<()> {
        self.barrier.meet(|| work(&mut self.state.lock()))
    }

    fn tell(&self, pe: &Pe, tell: impl FnOnce(&mut PeState)) {
        tell(&mut self.state.lock().pes[usize::from(pe.address.port)]);
    }

    /// Each device's busy seconds since the last call.
    fn take_busy(&self, state: &mut RankState) -> Result<Vec<f64>> {
        let take = |(context, own): (&DeviceContext, &mut DeviceState)| {
            let busy = busy_seconds(&context.device, self.settings)?.iter().sum::<f64>();
            Ok(busy - std::mem::replace(&mut own.busy, busy))
        };
        self.contexts.iter().zip(&mut state.devices).map(take).collect()
    }

    /// Every PE calls it before the first iteration.
    pub fn start(&self) -> Result<()> {
        self.meet(|state| {
            self.contexts.iter().for_each(|context| context.device.set_measuring(self.can_meter));
            self.take_busy(state).map(drop)
        })
    }

    /// Tells all ranks the loads of the epoch that ends before this round. Returns those, and its iterations.
    fn end_epoch(&self, state: &mut RankState, round: Iteration) -> Result<(Vec<Vec<f64>>, Iteration)> {
        let rounds = self.settings.problem.rounds();
        let first = rounds.iterations_before(std::mem::replace(&mut state.epoch_start, round));
        let iterations = rounds.iterations_before(round) - first;
        let own: Vec<_> =
            self.take_busy(state)?.iter().map(|seconds| seconds / f64::from(iterations)).collect();
        let all = self.ranks.all_gather(&own)?;
        if self.ranks.job.is_root() && self.can_meter {
            state.history.add(first, &all);
        }
        Ok((all, iterations))
    }

    /// Every PE calls it once it has drained before this round. `on_offered` runs while chares are travelling.
    /// The trace counts its times from `origin`.
    /// Returns the time since the loads were exchanged. Before that a PE mostly waits for the slowest.
    pub fn balance(
        &self,
        pe: &mut Pe,
        port: &mut Port,
        shared: &DeviceResources,
        round: Iteration,
        origin: Instant,
        on_offered: &mut dyn FnMut(&Port) -> Result<()>,
    ) -> Result<Duration> {
        let balancer = self.settings.balancing.balancer;
        self.meet(|state| {
            let (all, iterations) = self.end_epoch(state, round)?;
            let (first, all) =
                (all[..self.ranks.endpoint.rank().index()].iter().map(Vec::len).sum::<usize>(), all.concat());
            let loads = if balancer == Balancer::Refine {
                state.trigger.uneven_loads(&all, iterations).filter(|_| self.can_meter)
            } else {
                Some(all)
            };
            state.loads = loads.map(|loads| loads[first..][..self.contexts.len()].into());
            Ok(())
        })?;
        let started = Instant::now();
        if self.state.lock().loads.is_none() {
            return Ok(started.elapsed());
        }
        let (chares, neighbours) = (pe.tallied_loads()?, pe.neighbouring_pes());
        self.tell(pe, |own| (own.chares, own.neighbours) = (chares, neighbours));
        for trial in (0..SPEED_TRIALS).filter(|_| balancer != Balancer::Rotate && self.can_meter) {
            let cells = pe.update_some_again(round - 1)?;
            self.tell(pe, |own| own.cells_tried = cells);
            self.meet(|state| self.note_speeds(state, trial == 0))?;
        }
        self.meet(|state| self.choose_moves(state, round))?;
        self.migrate(pe, port, shared, round, origin, on_offered)?;
        Ok(started.elapsed())
    }

    fn note_speeds(&self, state: &mut RankState, is_first: bool) -> Result<()> {
        for ((context, seconds), device) in
            self.contexts.iter().zip(self.take_busy(state)?).zip(&mut state.devices)
        {
            let cells: u64 = context.pes.iter().map(|pe| state.pes[usize::from(pe.port)].cells_tried).sum();
            // A device that has lost all its chares keeps the speed that it had.
            if cells > 0 {
                let best = device.seconds_per_cell.filter(|_| !is_first).unwrap_or(f64::MAX);
                device.seconds_per_cell = Some(best.min(seconds / cells as f64));
            }
        }
        Ok(())
    }

    fn size_of(&self, chare: BlockId) -> [u32; 3] {
        self.spec.grid.extent(chare).1
    }

    /// One of the rank's devices, and its chares.
    fn describe(&self, state: &RankState, device: usize) -> Result<(DeviceLoad, Vec<ChareLoad>)> {
        let (context, own) = (&self.contexts[device], &state.devices[device]);
        let reports = || context.pes.iter().map(|pe| &state.pes[usize::from(pe.port)]);
        let first = self.settings.decomposition.number(context.pes[0]);
        let (pes, seconds) = (
            first..first + context.pes.len() as u32,
            state.loads.as_ref().map_or(0.0, |loads| loads[device]),
        );
        let mut chares: Vec<_> = reports().flat_map(|pe| pe.chares.iter().copied()).collect();
        let tallied = chares.iter().map(|(_, tally)| tally).sum::<f64>().max(f64::MIN_POSITIVE);
        chares.iter_mut().for_each(|(_, tally)| *tally = *tally / tallied * seconds);
        let mut seconds_per_cell = own.seconds_per_cell;
        if !self.can_meter {
            // Every GPU counts as equally fast, and each of its ranks as an equal part of it.
            let slowness = context.sharing.ranks as f64;
            chares
                .iter_mut()
                .for_each(|(chare, load)| *load = slowness * volume(self.size_of(*chare)) as f64);
            seconds_per_cell = Some(slowness);
        }
        let neighbours: BTreeSet<_> =
            reports().flat_map(|pe| &pe.neighbours).filter(|pe| !pes.contains(pe)).copied().collect();
        let free_bytes =
            USABLE_MEMORY * context.device.available_memory()? as f64 / context.sharing.ranks as f64;
        let load = DeviceLoad {
            seconds_per_cell,
            chares: chares.len() as u32,
            most_chares: (chares.len() as f64 + free_bytes / self.bytes_per_chare as f64) as u32,
            neighbours: neighbours.into_iter().collect(),
            seconds,
            pes,
        };
        Ok((load, chares))
    }

    fn choose_moves(&self, state: &mut RankState, round: Iteration) -> Result<()> {
        let Settings { problem, balancing, .. } = self.settings;
        let (own, chares): (Vec<_>, Vec<_>) =
            (0..self.contexts.len()).map(|device| self.describe(state, device)).collect::<Result<_>>()?;
        let devices = self.ranks.all_gather(&own)?.concat();
        let first = devices.partition_point(|device| device.pes.start < own[0].pes.start);
        let iterations_left = problem.total_iterations() - problem.rounds().iterations_before(round);
        let bytes_of = &|chare| self.spec.field_bytes(self.size_of(chare));
        let costs = Costs { prices: &state.prices, bytes_of, iterations_left };
        let situation = Situation::new(balancing.balancer, &devices, &state.placement, costs);
        let proposed: Vec<_> = (first..)
            .zip(&chares)
            .flat_map(|(device, chares)| situation.propose(device, chares, &|rank| self.paths[rank.index()]))
            .collect();
        let moves = situation.decide(self.ranks.all_gather(&proposed)?.concat());
        let rank = self.ranks.endpoint.rank();
        state.departures +=
            moves.iter().filter(|one| state.placement.pe_of(one.chare).rank == rank).count() as u64;
        state.trigger.on_decided(!moves.is_empty());
        state.adopt(moves);
        Ok(())
    }

    /// Carries out the moves that the last meeting adopted, if there are any.
    fn migrate(
        &self,
        pe: &mut Pe,
        port: &mut Port,
        shared: &DeviceResources,
        round: Iteration,
        origin: Instant,
        on_offered: &mut dyn FnMut(&Port) -> Result<()>,
    ) -> Result<()> {
        let (moves, next) = {
            let state = self.state.lock();
            (state.moves.clone(), state.placement.clone())
        };
        if moves.is_empty() {
            return Ok(());
        }
        let (before, started) = (pe.placement.clone(), Instant::now());
        // A failure ends the job from here, while the fields that a peer or the device may be using still stand.
        let mut migration =
            self.ranks.or_fail(Migration::begin(pe, port, shared, round, origin.elapsed(), &moves, &next));
        self.ranks.or_fail(on_offered(port));
        let mut patience = self.ranks.endpoint.patience();
        while !migration.is_done() {
            if !self.ranks.or_fail(migration.step(pe, port)) {
                self.ranks.or_fail(patience().map_err(Into::into));
            }
        }
        let travel = started.elapsed();
        let census = migration.finish(pe, port, self.settings, shared, |_| {})?;
        let (travel_s, rebuild_s) = (travel.as_secs_f64(), (started.elapsed() - travel).as_secs_f64());
        self.tell(pe, |own| (own.census, own.travel_s, own.rebuild_s) = (census, travel_s, rebuild_s));
        self.meet(|state| {
            let own: Census = state.pes.iter().map(|pe| pe.census).sum();
            let timings = Vec::from_iter(self.contexts.iter().map(|context| self.timing(state, context, &before)));
            let (censuses, timings): (Vec<_>, Vec<_>) = self.ranks.all_gather(&(own, timings))?.into_iter().unzip();
            // The way home is not timed, and no balancing follows it.
            if round < self.settings.problem.rounds().total() {
                state.prices.learn(&timings.concat());
            }
            let census: Census = censuses.into_iter().sum();
            census.require_all(self.everyone)?;
            if census.digest_gained != 0 && self.ranks.job.is_root() {
                state.spoilt_migrations += 1;
                let iteration = self.settings.problem.rounds().iterations_before(round);
                complain(&format!("warning: bad message: the cells that moved before iteration {iteration} are not those that left"));
            }
            self.take_busy(state).map(drop)
        })
    }

    /// A device's part in the migration that has just ended, and that began at this placement.
    fn timing(&self, state: &RankState, context: &DeviceContext, before: &Placement) -> Timing {
        let mut traffic = Traffic::new();
        for &Move { chare, to } in state.moves.iter() {
            let ends = [before.pe_of(chare), before.home.address(to)];
            if let Some(own) = ends.iter().position(|pe| context.pes.contains(pe)) {
                *traffic.entry(self.paths[ends[1 - own].rank.index()]).or_default() +=
                    self.spec.field_bytes(self.size_of(chare));
            }
        }
        let longest = |step: fn(&PeState) -> f64| {
            context.pes.iter().map(|pe| step(&state.pes[usize::from(pe.port)])).fold(0.0, f64::max)
        };
        Timing { traffic, travel_s: longest(|pe| pe.travel_s), rebuild_s: longest(|pe| pe.rebuild_s) }
    }

    /// Every PE calls it after the timed iterations. The reference lies where the chares began, and no rank could
    /// hold one for wherever they may go. So if there is one, they go home to be compared with it.
    pub fn finish(&self, pe: &mut Pe, port: &mut Port, shared: &DeviceResources) -> Result<()> {
        let round = self.settings.problem.rounds().total();
        self.meet(|state| {
            self.end_epoch(state, round)?;
            state.stats = Some(self.ranks.endpoint.stats());
            let compares = self.settings.checks.verify.field();
            state.adopt(if compares { state.placement.homecoming() } else { Vec::new() });
            Ok(())
        })?;
        self.migrate(pe, port, shared, round, Instant::now(), &mut |_| Ok(()))
    }

    /// The endpoint's counts leave out the way home.
    pub fn add_to(self, report: &mut RankReport) {
        let RankState { departures, history, prices, spoilt_migrations, stats, .. } = self.state.into_inner();
        let still_registered = report.stats.registrations_live;
        report.stats = stats.unwrap_or(report.stats);
        report.stats.registrations_live = still_registered;
        report.pes[0].verdict.bad_messages += spoilt_migrations;
        report.balancing = Some(BalancingReport { departures, history, prices });
    }
}

impl RankState {
    fn adopt(&mut self, moves: Vec<Move>) {
        if !moves.is_empty() {
            self.placement = Arc::new(self.placement.after(&moves));
        }
        self.moves = Arc::new(moves);
    }
}
