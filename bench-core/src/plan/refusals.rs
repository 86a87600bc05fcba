//! The plans that cannot run, each with its remedy.

use super::Plan;
use crate::Failure;
use crate::failure::{Result, require};
use crate::grid::volume;
use crate::options::{EngineKind, Exchange, FaultKind, Init, Reuse, TransportKind, Verify, word};

const MAX_ITERATIONS: u64 = 1_000_000_000;
const MAX_PRINTED_CELLS: u64 = 1 << 24;

impl Plan {
    pub(super) fn refuse_contradictions(&self) -> Result<()> {
        let options = &self.options;
        require!(self.iterations > 0, "there are 0 timed iterations; ask for at least 1");
        require!(
            u64::from(self.iterations) + u64::from(self.warmup) <= MAX_ITERATIONS,
            "that is more than {MAX_ITERATIONS} iterations, with the warm-up; ask for fewer"
        );
        require!(
            !self.is_staged() || matches!(options.transport, TransportKind::Auto | TransportKind::Mpi),
            "--transport {} is for zero-copy gets, and this run is staged; add -a, or drop --transport",
            word(&options.transport)
        );
        require!(
            options.transport != TransportKind::Verbs || cfg!(feature = "verbs"),
            "this build has no verbs; rebuild with `--features mpi,verbs`, or use another --transport"
        );
        require!(
            self.exchange == Exchange::Halo || self.verify == Verify::Off,
            "-n and -e exchange no cells, so --verify {} has nothing to check; drop one of them",
            word(&self.verify)
        );
        require!(
            self.exchange != Exchange::None || self.lag.is_zero(),
            "-n makes no gets for --lag to delay; drop one of them"
        );
        require!(
            self.engine == EngineKind::PerChare || !(self.one_stream || self.nonblocking),
            "-s and -f vary the per-chare engine, not {}; drop them, or drop --engine",
            word(&self.engine)
        );
        require!(
            self.endpoint.latency * 4 <= self.endpoint.timeout,
            "with that --latency, live peers would miss the --timeout of {:?}; make it at least 4 times the latency",
            self.endpoint.timeout
        );
        require!(
            !self.print || volume(self.grid.size) <= MAX_PRINTED_CELLS,
            "-p would print {} cells, and the most is {MAX_PRINTED_CELLS}; use --dump, or a smaller grid",
            volume(self.grid.size)
        );
        Ok(())
    }

    pub(super) fn refuse_for_dataflow(&self) -> Result<()> {
        let obstacles = [
            (
                self.placement.pes() > 1,
                "several ranks or PEs: its counters live on one device, in one launch",
            ),
            (self.is_staged(), "the staged path: it reads send sets where they lie (add -a)"),
            (
                self.options.reuse == Some(Reuse::Unguarded),
                "unguarded: its counters always guard the send sets (add -a)",
            ),
            (self.synchronous, "-y: it has no point at which all chares are at one iteration"),
            (self.exchange != Exchange::Halo, "-n or -e: the exchange is part of its update"),
            (
                self.reads != self.grid.faces(),
                "a stencil such as upwind: its counters assume traffic both ways",
            ),
            (!self.lag.is_zero(), "--lag: no scheduler stands between its gets and the device"),
        ];
        match obstacles.iter().find(|(applies, _)| *applies && self.engine == EngineKind::Dataflow) {
            Some((_, why)) => {
                Err(Failure::Usage(format!("the dataflow engine cannot run {why}; use --engine batched")))
            }
            None => Ok(()),
        }
    }

    pub(super) fn aim_fault(&mut self) -> Result<()> {
        let Some(fault) = self.options.fault else { return Ok(()) };
        let (ranks, total) = (self.placement.ranks, self.total_iterations());
        require!(
            fault.rank.0 < ranks,
            "--fault {fault} names a rank that does not exist; the last is {}",
            ranks - 1
        );
        require!(
            fault.iteration < total,
            "--fault {fault} names an iteration that never comes; the last is {}",
            total - 1
        );
        let own = || self.placement.pes_of(fault.rank).flat_map(|pe| self.placement.chares_of(pe));
        require!(
            own().next().is_some(),
            "--fault {fault} names a rank with no chares; name another, or use smaller blocks"
        );
        match fault.kind {
            FaultKind::Corrupt => {
                require!(
                    self.verify != Verify::Off,
                    "--fault {fault} needs a check that can find it; drop --verify off, -n or -e"
                );
                require!(
                    self.verify.messages() || self.init == Init::Noise,
                    "--fault {fault} on a zero is too small for the field check alone; use --verify full, or --init noise"
                );
                let victim = own().find(|&chare| !self.receives(chare).is_empty());
                require!(
                    victim.is_some(),
                    "--fault {fault} names a rank that receives no ghosts; use smaller blocks"
                );
                self.victim = victim;
            }
            FaultKind::Stall | FaultKind::Link => require!(
                !self.neighbours_of(fault.rank).is_empty(),
                "--fault {fault} needs another rank to exchange with; run it under `mpirun -n 2`"
            ),
            FaultKind::Kill | FaultKind::Panic => {}
        }
        Ok(())
    }
}
