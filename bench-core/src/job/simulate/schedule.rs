//! One seeded schedule: the ranks of a job, taking turns in one thread.

use std::time::Duration;

use device_buffer::{Port, Rank, Simulation, Transport};
use halo_pattern::BlockId;

use super::virtual_rank::{Common, RankState, VirtualRank};
use super::witness::Score;
use crate::config::{Checks, Iteration, Move, Placement, Settings};
use crate::kernels::{KernelSpec, Program};
use crate::runtime::balance::synthetic::GivenLoads;
use crate::runtime::{Census, Pe};
use crate::splitmix::mix;
use crate::verify::{Outcome, Reference, Verdict};
use crate::{Failure, Result};

const TICK: Duration = Duration::from_micros(1);

pub(super) struct Ending {
    /// `None` if a rank was killed or stalled, and all the others noticed in time.
    pub verdict: Option<Verdict>,
    pub score: Score,
    pub reconnects: u64,
    pub migrations: u64,
    /// Whether any chare read from another rank.
    pub has_read_off_rank: bool,
    pub virtual_time: Duration,
}

impl Ending {
    /// A wrong read that only the witness saw is a failure too, unless it is the one of `--fault corrupt`.
    pub fn outcome(&self, checks: &Checks) -> Outcome {
        match &self.verdict {
            Some(verdict) if self.score.wrong <= verdict.flips => verdict.outcome(checks),
            None if self.score.wrong == 0 => Outcome::Pass,
            _ => Outcome::Fail,
        }
    }
}

struct Schedule<'run> {
    ranks: Vec<VirtualRank>,
    common: Common<'run>,
    random: fastrand::Rng,
    /// The chance that a rank's step breaks one of its connections.
    break_chance: f32,
    now: Duration,
    placement: Placement,
    /// The chares that have moved, and the migrations whose cells did not arrive as they left.
    migrations: u64,
    spoilt_migrations: u64,
}

/// A deadlock, or a peer that is lost without a fault, is an error.
pub(super) fn run(
    settings: &Settings,
    spec: &KernelSpec,
    program: &Program,
    reference: Option<&Reference>,
) -> Result<Ending> {
    let mut random = fastrand::Rng::with_seed(settings.problem.seed);
    let simulation =
        Simulation::new(random.u64(..), settings.decomposition.ranks as usize, TICK * (1 << random.u32(..7)));
    let transport = match settings.execution.endpoint.transport {
        Transport::Auto if random.u32(..3) == 0 => Transport::Mpi,
        other => other,
    };
    // In half of the schedules, connections break now and then.
    let break_chance = if random.bool() { 0.01 * random.f32() } else { 0.0 };
    let common = Common { settings, spec, program, simulation, truth: Default::default() };
    let start = |rank| VirtualRank::start(&common, Rank(rank), transport);
    let mut ranks: Vec<_> = (0..settings.decomposition.ranks).map(start).collect::<Result<_>>()?;
    ranks.iter_mut().for_each(|rank| rank.turn_chances = [(); 2].map(|()| 0.15 + 0.85 * random.f32()));
    let placement = Placement::at_home(settings.decomposition);
    let mut schedule = Schedule {
        ranks,
        common,
        random,
        break_chance,
        now: Duration::ZERO,
        placement,
        migrations: 0,
        spoilt_migrations: 0,
    };

    let is_whole = schedule.run_epochs()?;
    let Schedule { ranks, common, now, migrations, spoilt_migrations, .. } = &schedule;
    let judge = |(pe, _): &(Pe, Port)| pe.judge(settings, reference);
    let verdicts =
        is_whole.then(|| ranks.iter().flat_map(|rank| &rank.pes).map(judge).collect::<Result<Vec<_>>>());
    let mut verdict = verdicts.transpose()?.map(|verdicts| Verdict::sum(&verdicts));
    verdict.iter_mut().for_each(|verdict| verdict.bad_messages += spoilt_migrations);
    let score = common.truth.lock().score;
    let reconnects = ranks.iter().map(|rank| rank.endpoint.stats().reconnects).sum();
    let has_read_off_rank = ranks.iter().flat_map(|rank| &rank.pes).any(|(pe, _)| pe.has_read_off_rank());
    Ok(Ending { verdict, score, reconnects, migrations: *migrations, has_read_off_rank, virtual_time: *now })
}

/// Each phase returns whether every rank lived to its end.
impl Schedule<'_> {
    fn run_epochs(&mut self) -> Result<bool> {
        let (Settings { problem, balancing, .. }, mut first) = (self.common.settings, 0);
        loop {
            let end = balancing.epoch_end(first);
            self.ranks
                .iter_mut()
                .try_for_each(|rank| rank.begin_epoch(&self.common, first, end, self.now))?;
            if !self.take_turns()? {
                return Ok(false);
            }
            if end == problem.rounds().total() {
                return self.migrate(end, &self.placement.homecoming());
            }
            let moves = self.choose_moves();
            self.migrations += moves.len() as u64;
            if !self.migrate(end, &moves)? {
                return Ok(false);
            }
            first = end;
        }
    }

    /// A simulated device takes no time, so the balancer is given seeded loads, which differ in each epoch.
    fn choose_moves(&mut self) -> Vec<Move> {
        let [of_chares, of_ranks] = [(); 2].map(|()| self.random.u64(..));
        let from_1_to_4 = |seed: u64, number: u32| (1 + mix(seed ^ u64::from(number)) % 4) as f64;
        let (updates, slowness) =
            (|chare: BlockId| from_1_to_4(of_chares, chare.0), |rank: Rank| from_1_to_4(of_ranks, rank.0));
        let loads = GivenLoads::new(&self.placement, updates, slowness);
        loads.moves(self.common.settings.balancing.balancer, &self.placement, Iteration::MAX)
    }

    fn migrate(&mut self, round: Iteration, moves: &[Move]) -> Result<bool> {
        if moves.is_empty() {
            return Ok(true);
        }
        self.placement = self.placement.after(moves);
        self.ranks
            .iter_mut()
            .try_for_each(|rank| rank.begin_migration(&self.common, round, moves, &self.placement))?;
        if !self.take_turns()? {
            return Ok(false);
        }
        let census: Census =
            self.ranks.iter_mut().map(|rank| rank.finish_migration(&self.common)).sum::<Result<_>>()?;
        census.require_all(Census::of((0..self.placement.home.chares()).map(BlockId)))?;
        self.spoilt_migrations += u64::from(census.digest_gained != 0);
        Ok(true)
    }

    fn take_turns(&mut self) -> Result<bool> {
        let Self { ranks, common: Common { settings, simulation, .. }, random, now, .. } = self;
        // A large job does not fit in the cache, so each of its ranks does more once it is there.
        let turns_in_a_row = if ranks.len() > 64 { 8 } else { 1 };
        let (timeout, mut tick) = (settings.execution.endpoint.timeout, TICK);
        let (mut last_moved, mut still_rounds) = (*now, 0);
        while ranks.iter().any(|rank| matches!(rank.state, RankState::Running | RankState::Accounting)) {
            let (mut moved, backwards) = (false, random.bool());
            for turn in 0..ranks.len() {
                let index = if backwards { ranks.len() - 1 - turn } else { turn };
                let rank = &mut ranks[index];
                let mut stepped = false;
                for _ in 0..turns_in_a_row {
                    stepped |= rank.turn(simulation, random, *now)?;
                }
                if stepped
                    && rank.state == RankState::Running
                    && !rank.peers.is_empty()
                    && random.f32() < self.break_chance
                {
                    rank.endpoint.reconnect(rank.peers[random.usize(..rank.peers.len())])?;
                }
                moved |= stepped;
            }
            // While all wait, time speeds up; but never so much that a live peer could miss the timeout.
            (last_moved, still_rounds) = if moved { (*now, 0) } else { (last_moved, still_rounds + 1) };
            tick = if still_rounds < 16 { TICK } else { (tick + tick / 4).min(timeout / 1000) };
            *now = simulation.advance(tick);
            if *now > last_moved + 2 * timeout + settings.checks.lag.delay {
                return Err(Failure::internal("the simulated ranks are deadlocked"));
            }
        }
        let halted = ranks.iter().any(|rank| rank.state == RankState::Halted);
        if !halted && ranks.iter().any(|rank| rank.state == RankState::Accounted) {
            return Err(Failure::internal("a simulated rank was given up though it was alive"));
        }
        Ok(!halted)
    }
}
