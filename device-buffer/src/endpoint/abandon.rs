//! The two ends of an endpoint with work in flight: a failure of its device or wire, and its drop.
//!
//! After either, nothing will report when a stream, MPI or a peer has finished with an operation's
//! memory. So that memory is never freed.

use std::mem::forget;

use super::clock::Clock;
use super::core::Core;
use super::{Liveness, Notice, Outcome};
use crate::Error;
use crate::memory::quarantine::{Access, Quarantine};

impl Core {
    /// Fails the endpoint for good, and with it all that is outstanding. Returns the error.
    #[cold]
    pub fn fail(&mut self, error: Error) -> Error {
        let error = self.fault.get_or_insert(error).clone();
        let outcome = Outcome::Failed(error.clone());
        // Each still counts as open, so its peer is never told that the source has been let go.
        for (_, get) in std::mem::take(&mut self.gets) {
            forget(Quarantine::new(&get.buffer, Access::Write));
            let (origin, buffer) = (get.origin, get.buffer.view(0..get.buffer.len()));
            forget(get);
            self.stats.count(&outcome);
            self.notify(origin.port, Notice::Got { token: origin.token, buffer, outcome: outcome.clone() });
        }
        for (_, part) in std::mem::take(&mut self.parts) {
            forget(Quarantine::new(&part.bytes, Access::Read));
            self.count_part_done(part.send, outcome.clone());
            forget(part);
        }
        let ranks: Vec<_> = self.peers.iter_mut().map(|(rank, _)| rank).collect();
        ranks.into_iter().for_each(|rank| self.answer_checks(rank, u64::MAX, Liveness::Dead));
        error
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        // The caller of `Simulation::start` has promised that nothing moves any more.
        if matches!(self.clock, Clock::Virtual(_)) {
            return;
        }
        self.sends.drain().for_each(forget);
        self.parts.drain().for_each(forget);
        self.gets.drain().for_each(forget);
        self.services.payloads.abandon();
        self.peers.iter_mut().flat_map(|(_, peer)| peer.quarantine.drain(..)).for_each(forget);
    }
}
