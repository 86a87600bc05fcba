//! How the problem is run: on what, by which engine, and under which policy.

use device_buffer::{Config, Transport};
use halo_pattern::Halo;

use super::flags::{NetworkCells, word};
use super::{Iteration, Machine};
use crate::{Benchmark, EngineKind, RegistrationMode, Result, Reuse, TransportKind};

/// What a reuse policy means to a chare. A *send set* is a buffer with one message for each neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Gate {
    /// The send sets, which are used in turn.
    pub sets: u32,
    /// How many of a chare's send sets may be unread at once. The policy is safe by construction if
    /// this is no more than `sets`.
    pub depth: u32,
}

impl Gate {
    /// The depth of a policy with no gate. It only keeps queues bounded when traffic goes one way.
    pub const OPEN: u32 = 7;

    pub fn of(reuse: Reuse) -> Self {
        match reuse {
            Reuse::Unguarded => Self { sets: 1, depth: Self::OPEN },
            Reuse::Double => Self { sets: 2, depth: Self::OPEN },
            Reuse::Callback => Self { sets: 1, depth: 1 },
            Reuse::CallbackDouble => Self { sets: 2, depth: 2 },
        }
    }

    /// Which send set holds a message.
    pub fn set_of(self, message: Iteration) -> usize {
        (message % self.sets) as usize
    }

    pub fn guards(self) -> bool {
        self.depth <= self.sets
    }
}

#[derive(Clone)]
pub(crate) struct Execution {
    pub on_gpu: bool,
    /// The host device's threads in this rank.
    pub threads: u32,
    pub engine: EngineKind,
    /// `-s` and `-f`, for an engine that gives each chare streams.
    pub one_stream: bool,
    pub nonblocking: bool,
    /// `-y`: a barrier after each exchange and each update.
    pub synchronous: bool,
    /// `None` for the staged path.
    pub reuse: Option<Reuse>,
    pub transport: TransportKind,
    pub registration: RegistrationMode,
    pub endpoint: Config,
    pub network: NetworkCells,
    pub repetitions: u32,
    pub is_simulated: bool,
}

impl Execution {
    pub(super) fn resolve(benchmark: &Benchmark, machine: Machine, pes_per_rank: u32) -> Result<Self> {
        let Benchmark { ref options, one_stream, nonblocking, synchronous, .. } = *benchmark;
        let usual_registration =
            if options.charm { RegistrationMode::PerMessage } else { RegistrationMode::Pool };
        let registration = options.registration.unwrap_or(usual_registration);
        let mut endpoint = options.network.config()?;
        endpoint.transport =
            if options.reuse.is_some() { options.transport.into() } else { Transport::Staged };
        (endpoint.registration, endpoint.registration_limit) =
            (registration.into(), options.registration_limit);
        endpoint.latency = options.latency.unwrap_or_default();
        Ok(Self {
            on_gpu: machine.on_gpu,
            threads: options.threads.unwrap_or(machine.cores).max(pes_per_rank),
            engine: options.engine.unwrap_or(EngineKind::usual(options.charm || one_stream || nonblocking)),
            reuse: options.reuse,
            transport: options.transport,
            network: options.network.cells(),
            repetitions: options.reps.unwrap_or(1),
            is_simulated: options.simulate.is_some(),
            one_stream,
            nonblocking,
            synchronous,
            registration,
            endpoint,
        })
    }

    pub fn is_staged(&self) -> bool {
        self.reuse.is_none()
    }

    /// The staged path has two sets too, and waits for the same completions, which bounds its queues.
    pub fn gate(&self) -> Gate {
        Gate::of(self.reuse.unwrap_or(Reuse::CallbackDouble))
    }

    pub fn reuse_word(&self) -> String {
        self.reuse.as_ref().map_or("staged".into(), word)
    }

    /// Whether the policy can overwrite an unread message. Two sets with no gate are enough only while
    /// each chare hears from all that it sends to.
    pub fn can_race(&self, halo: &Halo) -> bool {
        !self.gate().guards() && (self.gate().sets == 1 || halo.reads() != halo.reads().opposites())
    }
}
