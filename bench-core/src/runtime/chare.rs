//! The protocol of one chare: events in, requests out. It has no I/O and no clock.
//!
//! A *chare* owns one block of the grid. Its message `i` to a neighbour is the cells that the neighbour
//! needs after `i` updates. Update `i` consumes the neighbours' messages `i`, and packs messages `i + 1`.
//! In each iteration its scheduler calls, in this order:
//!
//! 1. [`on_published`](Chare::on_published), as each neighbour's message becomes readable. That may come early.
//! 2. [`take_gets`](Chare::take_gets), for the gets to start.
//! 3. [`on_gets_ordered`](Chare::on_gets_ordered), as each get is ordered before the next update.
//! 4. [`try_update`](Chare::try_update), which says whether the update may start.
//!
//! At any time, [`on_source_completed`](Chare::on_source_completed) brings a *source completion*: word that a neighbour has
//! finished reading one of this chare's messages.
//!
//! Two things always hold. A get is only ever for the current iteration, so none lands on ghosts that an
//! update has yet to read. And at most `Gate::depth` iterations' messages are unread at once, which also
//! bounds how early a neighbour's message can come.

use halo_pattern::{Direction, Directions};

use crate::config::{Gate, Iteration};

const _: () = assert!(Gate::OPEN * 8 < u64::BITS && Direction::COUNT <= u8::MAX as usize);

/// As `Chare::published`, for the iterations after the next, as far as the deepest gate lets a neighbour go.
/// In a bundle that is one iteration further, since its get may run while this chare is still one behind.
type FarAhead = [Directions; Gate::OPEN as usize];

/// The scheduler sweeps over all its chares several times in an iteration, so this is kept small.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Chare {
    /// For this iteration and the next: the neighbours whose message is published, with no get started.
    published: [Directions; 2],
    /// Only one-way traffic needs it. It is `None` whenever it is empty.
    far_ahead: Option<Box<FarAhead>>,
    /// Byte `k` counts our messages of `iteration - k` that have no source completion.
    unread: u64,
    iteration: Iteration,
    /// The ghosts that this iteration still lacks.
    missing: Directions,
    receives: Directions,
    /// Its messages in each iteration.
    sends: u8,
    at_gate: bool,
}

/// The answer to [`Chare::try_update`].
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Update {
    Start(Iteration),
    /// It has all its ghosts, and now begins to wait for a source completion.
    Gated,
    Wait,
}

impl Chare {
    /// A chare that has done this many updates, and packed the messages that follow them.
    pub fn new(receives: Directions, sends: Directions, iteration: Iteration) -> Self {
        let (published, sends) = (Default::default(), sends.len() as u8);
        Self {
            published,
            far_ahead: None,
            unread: sends.into(),
            iteration,
            missing: receives,
            receives,
            sends,
            at_gate: false,
        }
    }

    pub fn iteration(&self) -> Iteration {
        self.iteration
    }

    /// The neighbour in direction `from` has published a message. Returns whether this gives the chare
    /// its first get to start.
    #[inline(always)]
    pub fn on_published(&mut self, message: Iteration, from: Direction) -> bool {
        let ahead = (message - self.iteration) as usize;
        let published = match self.published.get_mut(ahead) {
            Some(published) => published,
            None => &mut Self::far_ahead(&mut self.far_ahead)[ahead - 2],
        };
        debug_assert!(self.receives.without(*published).contains(from));
        let is_first = published.is_empty();
        *published = *published | from.into();
        is_first && ahead == 0
    }

    #[cold]
    fn far_ahead(kept: &mut Option<Box<FarAhead>>) -> &mut FarAhead {
        kept.get_or_insert_default()
    }

    /// Takes the nearest iteration out of `far_ahead`.
    #[cold]
    fn take_from_far_ahead(&mut self) -> Directions {
        let far_ahead = Self::far_ahead(&mut self.far_ahead);
        let nearest = std::mem::take(&mut far_ahead[0]);
        far_ahead.rotate_left(1);
        self.far_ahead.take_if(|far_ahead| far_ahead.iter().all(|published| published.is_empty()));
        nearest
    }

    pub fn has_gets(&self) -> bool {
        !self.published[0].is_empty()
    }

    /// The gets to start now.
    pub fn take_gets(&mut self) -> Directions {
        std::mem::take(&mut self.published[0])
    }

    /// These ghosts will be in place for the next update. Returns whether that is all of them.
    pub fn on_gets_ordered(&mut self, from: Directions) -> bool {
        debug_assert!(from.without(self.missing).is_empty(), "a get was ordered twice");
        self.missing = self.missing.without(from);
        self.missing.is_empty()
    }

    /// This many source completions of one iteration's messages. Returns whether the chare was waiting for any.
    pub fn on_source_completed(&mut self, message: Iteration, count: u32) -> bool {
        let shift = 8 * (self.iteration - message);
        debug_assert!(u32::from((self.unread >> shift) as u8) >= count, "a message was read twice");
        self.unread -= u64::from(count) << shift;
        self.at_gate
    }

    pub fn try_update(&mut self, gate: Gate) -> Update {
        if !self.missing.is_empty() {
            return Update::Wait;
        }
        let too_old = self.unread >> (8 * (gate.depth - 1));
        if too_old != 0 {
            return if std::mem::replace(&mut self.at_gate, true) { Update::Wait } else { Update::Gated };
        }
        debug_assert!(!self.has_gets());
        let after_next = if self.far_ahead.is_some() { self.take_from_far_ahead() } else { Directions::NONE };
        self.published = [self.published[1], after_next];
        self.unread = self.unread << 8 | u64::from(self.sends);
        (self.missing, self.at_gate) = (self.receives, false);
        self.iteration += 1;
        Update::Start(self.iteration - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Reuse;

    #[test]
    fn messages_that_come_far_ahead_are_got_one_iteration_at_a_time() {
        let from = Directions::ALL.iter().last().unwrap();
        let mut chare = Chare::new(from.into(), Directions::NONE, 0);
        for message in (0..=Gate::OPEN).rev() {
            assert_eq!(chare.on_published(message, from), message == 0);
        }
        for iteration in 0..=Gate::OPEN {
            assert!(chare.take_gets() == from.into() && chare.on_gets_ordered(from.into()));
            assert_eq!(chare.try_update(Gate::of(Reuse::Double)), Update::Start(iteration));
        }
        assert!(!chare.has_gets() && chare.far_ahead.is_none());
    }

    #[test]
    fn a_chare_waits_for_the_last_of_26_ghosts_and_of_26_source_completions() {
        let (mut chare, gate) = (Chare::new(Directions::ALL, Directions::ALL, 0), Gate::of(Reuse::Callback));
        for iteration in 0..20 {
            for from in Directions::ALL.iter() {
                assert_eq!(chare.try_update(gate), Update::Wait);
                assert!(chare.on_published(iteration, from) && chare.take_gets() == from.into());
                chare.on_gets_ordered(from.into());
            }
            assert_eq!(chare.try_update(gate), Update::Gated);
            assert!(chare.on_source_completed(iteration, 25) && chare.try_update(gate) == Update::Wait);
            assert!(
                chare.on_source_completed(iteration, 1) && chare.try_update(gate) == Update::Start(iteration)
            );
        }
    }
}
