//! One seeded schedule: the real PEs and endpoints of every rank, taking turns in one thread.

use std::sync::Arc;
use std::time::Duration;

use device_buffer::{Device, Endpoint, Pool, Port, Rank, Simulation, Transport};
use parking_lot::Mutex;

use super::witness::{Score, Truth, Witness};
use crate::config::Settings;
use crate::config::flags::FaultKind;
use crate::kernels::{KernelSpec, Kernels, Program};
use crate::runtime::{DeviceResources, Goal, Pe};
use crate::verify::{Reference, Verdict};
use crate::{Failure, Fault, Result};

const TICK: Duration = Duration::from_micros(1);

pub(super) struct Ending {
    /// `None` if a rank was killed or stalled, and all the others noticed in time.
    pub verdict: Option<Verdict>,
    pub score: Score,
    pub reconnects: u64,
    pub virtual_time: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum RankState {
    Running,
    Drained,
    /// It has lost a peer, and is completing its operations.
    Accounting,
    Accounted,
    /// A fault has killed or stalled it.
    Halted,
}

struct VirtualRank {
    pes: Vec<(Pe, Port)>,
    device: Device,
    endpoint: Endpoint,
    neighbours: Vec<Rank>,
    state: RankState,
    /// The chance, in each round, that a PE gets a turn, and that the device does.
    turn_chances: [f32; 2],
    fault: Option<Fault>,
}

impl VirtualRank {
    fn start(
        settings: &Settings,
        spec: &KernelSpec,
        simulation: &Simulation,
        rank: Rank,
        transport: Transport,
        program: &dyn Program,
        truth: &Arc<Mutex<Truth>>,
    ) -> Result<Self> {
        let mut config = settings.execution.endpoint.clone();
        config.transport = transport;
        // SAFETY: all ranks are dropped together, and dropping one helps no device.
        let (device, endpoint) = unsafe { simulation.start(rank, config) };
        let pool = Pool::new(&device);
        let start = |address| {
            let watch = |kernels: &mut Kernels| {
                kernels.witness = Some(Arc::new(Witness {
                    messages: spec.messages,
                    truth: truth.clone(),
                    storage: kernels.storage.clone(),
                }));
            };
            let mut pe = Pe::new(
                settings,
                address,
                DeviceResources { device: &device, spec, program, pool: &pool, ranks: None },
                watch,
            )?;
            let mut port = endpoint.port(address.port)?;
            pe.start()?;
            pe.driver.begin(
                &mut port,
                Goal::iterations(settings.problem.rounds().total()),
                Duration::ZERO,
            )?;
            Ok((pe, port))
        };
        let pes = settings.decomposition.pes_of(rank).map(start).collect::<Result<_>>()?;
        let neighbours = settings.decomposition.neighbours_of(rank);
        neighbours.iter().try_for_each(|&peer| endpoint.connect(peer))?;
        let in_rounds =
            |fault: Fault| Fault { iteration: settings.problem.rounds().round_of(fault.iteration), ..fault };
        let fault = settings.checks.fault.filter(|fault| fault.rank == rank).map(in_rounds);
        Ok(Self {
            pes,
            device,
            endpoint,
            neighbours,
            state: RankState::Running,
            turn_chances: [1.0; 2],
            fault,
        })
    }

    /// Returns whether anything moved.
    fn turn(&mut self, simulation: &Simulation, random: &mut fastrand::Rng, now: Duration) -> Result<bool> {
        let mut moved = false;
        if self.state == RankState::Halted {
            return Ok(false);
        }
        if random.f32() < self.turn_chances[1] {
            moved = (0..1 << random.u32(..6)).take_while(|_| self.device.help()).count() > 0;
        }
        if random.f32() >= self.turn_chances[0] {
            return Ok(moved);
        }
        let chosen = random.usize(..self.pes.len());
        let (pe, port) = &mut self.pes[chosen];
        if self.state != RankState::Running {
            port.poll()?;
        } else {
            match pe.driver.step(port, now) {
                Ok(stepped) => moved |= stepped,
                Err(Failure::PeerLost(_)) => self.state = RankState::Accounting,
                Err(failure) => return Err(failure),
            }
            match self.fault.take_if(|fault| pe.driver.newest() >= fault.iteration).map(|fault| fault.kind) {
                Some(FaultKind::Link) => {
                    self.neighbours.iter().try_for_each(|&peer| self.endpoint.reconnect(peer))?
                }
                Some(FaultKind::Stall) => self.state = RankState::Halted,
                Some(FaultKind::Kill | FaultKind::Panic) => {
                    simulation.kill(self.endpoint.rank());
                    self.state = RankState::Halted;
                }
                Some(FaultKind::Corrupt) | None => {}
            }
        }
        self.advance_state().map(|changed| moved || changed)
    }

    /// Moves on to the next state, if the rank has reached it. Returns whether it did.
    fn advance_state(&mut self) -> Result<bool> {
        let before = self.state;
        match self.state {
            RankState::Running if self.pes.iter_mut().all(|(pe, _)| pe.driver.is_drained() == Ok(true)) => {
                self.state = RankState::Drained
            }
            RankState::Running => self.endpoint.keep_watch(),
            RankState::Accounting => {
                for &peer in self.neighbours.iter().chain([&self.endpoint.rank()]) {
                    self.endpoint.purge(peer, None)?;
                }
                let stats = self.endpoint.stats();
                if stats.posted == stats.done + stats.failed + stats.cancelled {
                    self.state = RankState::Accounted;
                }
            }
            _ => {}
        }
        Ok(self.state != before)
    }
}

/// A deadlock, or a peer that is lost without a fault, is an error.
pub(super) fn run(
    settings: &Settings,
    spec: &KernelSpec,
    program: &dyn Program,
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
    let truth = Arc::<Mutex<Truth>>::default();
    let start =
        |rank| VirtualRank::start(settings, spec, &simulation, Rank(rank), transport, program, &truth);
    let mut ranks: Vec<_> = (0..settings.decomposition.ranks).map(start).collect::<Result<_>>()?;
    ranks.iter_mut().for_each(|rank| rank.turn_chances = [(); 2].map(|()| 0.15 + 0.85 * random.f32()));

    // A large job does not fit in the cache, so each of its ranks does more once it is there.
    let turns_in_a_row = if ranks.len() > 64 { 8 } else { 1 };
    let (timeout, mut tick) = (settings.execution.endpoint.timeout, TICK);
    let (mut now, mut last_moved, mut still_rounds) = (Duration::ZERO, Duration::ZERO, 0);
    while ranks.iter().any(|rank| matches!(rank.state, RankState::Running | RankState::Accounting)) {
        let (mut moved, backwards) = (false, random.bool());
        for turn in 0..ranks.len() {
            let index = if backwards { ranks.len() - 1 - turn } else { turn };
            let rank = &mut ranks[index];
            let mut stepped = false;
            for _ in 0..turns_in_a_row {
                stepped |= rank.turn(&simulation, &mut random, now)?;
            }
            if stepped
                && rank.state == RankState::Running
                && !rank.neighbours.is_empty()
                && random.f32() < break_chance
            {
                rank.endpoint.reconnect(rank.neighbours[random.usize(..rank.neighbours.len())])?;
            }
            moved |= stepped;
        }
        // While all wait, time speeds up; but never so much that a live peer could miss the timeout.
        (last_moved, still_rounds) = if moved { (now, 0) } else { (last_moved, still_rounds + 1) };
        tick = if still_rounds < 16 { TICK } else { (tick + tick / 4).min(timeout / 1000) };
        now = simulation.advance(tick);
        if now > last_moved + 2 * timeout + settings.checks.lag.delay {
            return Err(Failure::internal("the simulated ranks are deadlocked"));
        }
    }

    let halted = ranks.iter().any(|rank| rank.state == RankState::Halted);
    if !halted && ranks.iter().any(|rank| rank.state == RankState::Accounted) {
        return Err(Failure::internal("a simulated rank was given up though it was alive"));
    }
    let judge = |(pe, _): &(Pe, Port)| pe.judge(settings, reference);
    let verdicts = (!halted)
        .then(|| ranks.iter().flat_map(|rank| &rank.pes).map(judge).collect::<Result<Vec<_>>>())
        .transpose()?;
    let score = truth.lock().score;
    let reconnects = ranks.iter().map(|rank| rank.endpoint.stats().reconnects).sum();
    Ok(Ending {
        verdict: verdicts.map(|verdicts| Verdict::sum(&verdicts)),
        score,
        reconnects,
        virtual_time: now,
    })
}
