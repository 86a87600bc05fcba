//! Engines turn the requests of chares into device work.
//!
//! This file is the list of them, and the only place that asks which one is in use. To add an engine,
//! implement [`Engine`] in a file or folder of its own, and name it here.

mod batched;
mod dataflow;
mod per_chare;
mod plain_mpi;

use clap::ValueEnum;

use super::driver::{Driver, PeParts};
use crate::Result;
use crate::config::flags::word;
use crate::config::{Execution, Messaging, Settings};
use crate::failure::require;

/// How chares become device work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum EngineKind {
    /// A few launches for all the blocks that are ready
    Batched,
    /// Streams, events and launches for each block, as in Charm++
    PerChare,
    /// Dependencies checked on the device, in an order that keeps blocks in its cache
    Dataflow,
    /// The baseline: MPI's own non-blocking sends and receives, by default with one block for each rank
    PlainMpi,
}

impl EngineKind {
    /// The engine of a run that names none.
    pub(crate) fn usual(as_in_charm: bool) -> Self {
        if as_in_charm { Self::PerChare } else { Self::Batched }
    }

    /// How this engine's messages reach other ranks.
    pub(crate) fn messaging(self) -> Messaging {
        self.engine().messaging()
    }

    pub(super) fn engine(self) -> &'static dyn Engine {
        match self {
            Self::Batched => &batched::Batched,
            Self::PerChare => &per_chare::PerChare,
            Self::Dataflow => &dataflow::Dataflow,
            Self::PlainMpi => &plain_mpi::PlainMpi,
        }
    }
}

/// What the rest of the program may ask of an engine.
pub(super) trait Engine {
    /// The driver of one PE. Most engines give the one `Scheduler` a `Dispatcher` of their own.
    fn driver(&self, parts: PeParts) -> Result<Box<dyn Driver>>;

    /// Fails if it cannot run these settings, with the reason and the remedy.
    fn refuse(&self, _: &Settings) -> Result<()> {
        Ok(())
    }

    fn messaging(&self) -> Messaging {
        Messaging::Gets
    }

    /// Why it cannot move chares, if it cannot.
    fn why_chares_stay(&self) -> Option<&'static str> {
        None
    }

    /// Whether it launches the interior and the rim of a block apart.
    fn splits_updates(&self) -> bool {
        false
    }

    /// The streams of each chare, if chares have their own.
    fn streams_per_chare(&self, _: &Execution) -> Option<u8> {
        None
    }

    /// If it launches the dataflow kernel, that kernel's phases in one iteration.
    fn dataflow_phases(&self, _: &Execution) -> Option<u32> {
        None
    }

    /// The most device memory that it takes for this many chares, besides theirs.
    fn device_bytes(&self, _chares: u64) -> u64 {
        0
    }
}

/// Fails if the chosen engine cannot run these settings.
pub(crate) fn check(settings: &Settings) -> Result<()> {
    let execution = &settings.execution;
    require!(
        streams_per_chare(execution).is_some() || !(execution.one_stream || execution.nonblocking),
        "-s and -f vary the per-chare engine, not {}; drop them, or drop --engine",
        word(&execution.engine)
    );
    let why = execution.engine.engine().why_chares_stay().filter(|_| settings.balancing.is_on());
    require!(
        why.is_none(),
        "the {} engine cannot move blocks, since {}; drop --balancer, or use --engine batched",
        word(&execution.engine),
        why.unwrap_or_default()
    );
    execution.engine.engine().refuse(settings)
}

/// See [`Engine::streams_per_chare`].
pub(crate) fn streams_per_chare(execution: &Execution) -> Option<u8> {
    execution.engine.engine().streams_per_chare(execution)
}

/// See [`Engine::device_bytes`].
pub(crate) fn device_bytes(execution: &Execution, chares: u64) -> u64 {
    execution.engine.engine().device_bytes(chares)
}
