//! One seeded schedule: the real PEs and endpoints of every rank, taking turns in one thread.

use std::sync::Arc;
use std::time::Duration;

use device_buffer::{Device, Endpoint, Pool, Port, Rank, Simulation, Transport};
use parking_lot::Mutex;

use super::witness::{Score, Truth, Witness};
use crate::driver::Goal;
use crate::kernels::{Kernels, Program};
use crate::options::FaultKind;
use crate::pe::{Pe, Site};
use crate::plan::Plan;
use crate::verify::{Reference, Verdict};
use crate::{Failure, Result};

const TICK: Duration = Duration::from_micros(1);

pub(super) struct Ending {
    /// `None` if a rank was killed or stalled, and all the others noticed in time.
    pub verdict: Option<Verdict>,
    pub score: Score,
    pub reconnects: u64,
    pub virtual_time: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Running,
    Drained,
    /// It has lost a peer, and is completing its operations.
    Accounting,
    Accounted,
    Halted,
}

struct VirtualRank {
    pes: Vec<(Pe, Port)>,
    device: Device,
    endpoint: Endpoint,
    neighbours: Vec<Rank>,
    life: Life,
    /// The chance, in each round, that a PE gets a turn, and that the device does.
    pace: [f32; 2],
    fault: Option<crate::Fault>,
}

impl VirtualRank {
    fn start(
        plan: &Plan,
        simulation: &Simulation,
        rank: Rank,
        transport: Transport,
        program: &dyn Program,
        truth: &Arc<Mutex<Truth>>,
    ) -> Result<Self> {
        let mut config = plan.endpoint.clone();
        config.transport = transport;
        // SAFETY: all ranks are dropped together, and dropping one helps no device.
        let (device, endpoint) = unsafe { simulation.start(rank, config) };
        let pool = Pool::new(&device);
        let start = |address| {
            let watch = |kernels: &mut Kernels| {
                kernels.witness =
                    Some(Arc::new(Witness { truth: truth.clone(), storage: kernels.storage.clone() }));
            };
            let mut pe = Pe::new(plan, address, Site { device: &device, program, pool: &pool }, watch)?;
            let mut port = endpoint.port(address.port)?;
            pe.start()?;
            pe.driver.begin(&mut port, Goal::iterations(plan.total_iterations()), Duration::ZERO)?;
            Ok((pe, port))
        };
        let pes = plan.placement.pes_of(rank).map(start).collect::<Result<_>>()?;
        let neighbours = plan.neighbours_of(rank);
        neighbours.iter().try_for_each(|&peer| endpoint.connect(peer))?;
        let fault = plan.options.fault.filter(|fault| fault.rank == rank);
        Ok(Self { pes, device, endpoint, neighbours, life: Life::Running, pace: [1.0; 2], fault })
    }

    /// Returns whether anything moved.
    fn turn(&mut self, simulation: &Simulation, dice: &mut fastrand::Rng, now: Duration) -> Result<bool> {
        let mut moved = false;
        if self.life == Life::Halted {
            return Ok(false);
        }
        if dice.f32() < self.pace[1] {
            moved = (0..1 << dice.u32(..6)).take_while(|_| self.device.help()).count() > 0;
        }
        if dice.f32() >= self.pace[0] {
            return Ok(moved);
        }
        let chosen = dice.usize(..self.pes.len());
        let (pe, port) = &mut self.pes[chosen];
        if self.life != Life::Running {
            port.poll()?;
        } else {
            match pe.driver.step(port, now) {
                Ok(stepped) => moved |= stepped,
                Err(Failure::PeerLost(_)) => self.life = Life::Accounting,
                Err(failure) => return Err(failure),
            }
            match self.fault.take_if(|fault| pe.driver.newest() >= fault.iteration).map(|fault| fault.kind) {
                Some(FaultKind::Link) => {
                    self.neighbours.iter().try_for_each(|&peer| self.endpoint.reconnect(peer))?
                }
                Some(FaultKind::Stall) => self.life = Life::Halted,
                Some(FaultKind::Kill | FaultKind::Panic) => {
                    simulation.kill(self.endpoint.rank());
                    self.life = Life::Halted;
                }
                Some(FaultKind::Corrupt) | None => {}
            }
        }
        self.settle().map(|changed| moved || changed)
    }

    fn settle(&mut self) -> Result<bool> {
        let before = self.life;
        match self.life {
            Life::Running if self.pes.iter_mut().all(|(pe, _)| pe.driver.is_drained() == Ok(true)) => {
                self.life = Life::Drained
            }
            Life::Running => self.endpoint.keep_watch(),
            Life::Accounting => {
                for &peer in self.neighbours.iter().chain([&self.endpoint.rank()]) {
                    self.endpoint.purge(peer, None)?;
                }
                let stats = self.endpoint.stats();
                if stats.posted == stats.done + stats.failed + stats.cancelled {
                    self.life = Life::Accounted;
                }
            }
            _ => {}
        }
        Ok(self.life != before)
    }
}

/// A deadlock, or a peer that is lost without a fault, is an error.
pub(super) fn run(plan: &Plan, program: &dyn Program, reference: Option<&Reference>) -> Result<Ending> {
    let mut dice = fastrand::Rng::with_seed(plan.seed);
    let simulation =
        Simulation::new(dice.u64(..), plan.placement.ranks as usize, TICK * (1 << dice.u32(..7)));
    let transport = match plan.endpoint.transport {
        Transport::Auto if dice.u32(..3) == 0 => Transport::Mpi,
        other => other,
    };
    // In half of the schedules, connections break now and then.
    let break_chance = if dice.bool() { 0.01 * dice.f32() } else { 0.0 };
    let truth = Arc::<Mutex<Truth>>::default();
    let start = |rank| VirtualRank::start(plan, &simulation, Rank(rank), transport, program, &truth);
    let mut ranks: Vec<_> = (0..plan.placement.ranks).map(start).collect::<Result<_>>()?;
    ranks.iter_mut().for_each(|rank| rank.pace = [(); 2].map(|()| 0.15 + 0.85 * dice.f32()));

    // A large job does not fit in the cache, so each of its ranks does more once it is there.
    let turns_in_a_row = if ranks.len() > 64 { 8 } else { 1 };
    let (timeout, mut tick) = (plan.endpoint.timeout, TICK);
    let (mut now, mut last_moved, mut still_rounds) = (Duration::ZERO, Duration::ZERO, 0);
    while ranks.iter().any(|rank| matches!(rank.life, Life::Running | Life::Accounting)) {
        let (mut moved, backwards) = (false, dice.bool());
        for turn in 0..ranks.len() {
            let index = if backwards { ranks.len() - 1 - turn } else { turn };
            let rank = &mut ranks[index];
            let mut stepped = false;
            for _ in 0..turns_in_a_row {
                stepped |= rank.turn(&simulation, &mut dice, now)?;
            }
            if stepped
                && rank.life == Life::Running
                && !rank.neighbours.is_empty()
                && dice.f32() < break_chance
            {
                rank.endpoint.reconnect(rank.neighbours[dice.usize(..rank.neighbours.len())])?;
            }
            moved |= stepped;
        }
        // While all wait, time speeds up; but never so much that a live peer could miss the timeout.
        (last_moved, still_rounds) = if moved { (now, 0) } else { (last_moved, still_rounds + 1) };
        tick = if still_rounds < 16 { TICK } else { (tick + tick / 4).min(timeout / 1000) };
        now = simulation.advance(tick);
        if now > last_moved + 2 * timeout + plan.lag {
            return Err(Failure::internal("the simulated ranks are deadlocked"));
        }
    }

    let halted = ranks.iter().any(|rank| rank.life == Life::Halted);
    if !halted && ranks.iter().any(|rank| rank.life == Life::Accounted) {
        return Err(Failure::internal("a simulated rank was given up though it was alive"));
    }
    let judge = |(pe, _): &(Pe, Port)| pe.judge(plan, reference);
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
