//! The protocol of one chare: events in, requests out. It has no I/O and no clock.
//!
//! Message `i` is the chare's faces after `i` updates. Update `i` consumes the neighbours' messages
//! `i` and packs message `i + 1`.

use crate::face::{Face, Faces};

/// Counts updates from 0, the warm-up included.
pub(crate) type Iteration = u32;

/// What a reuse policy means to a chare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Gate {
    /// The send sets, which are used in turn.
    pub sets: u32,
    /// How many of a chare's messages may be unread at once. The policy is safe by construction if
    /// this is no more than `sets`.
    pub depth: u32,
}

impl Gate {
    /// The depth of a policy with no gate. It only keeps queues bounded when traffic goes one way.
    pub const OPEN: u32 = 7;

    /// Which send set holds a message.
    pub fn set_of(self, message: Iteration) -> usize {
        (message % self.sets) as usize
    }

    pub fn guards(self) -> bool {
        self.depth <= self.sets
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Chare {
    /// Byte `k` holds the faces whose message `iteration + k` is published, with no get started.
    published: u64,
    /// Byte `k` holds the faces of our message `iteration - k` that have no source completion.
    unread: u64,
    iteration: Iteration,
    /// The faces whose ghosts this iteration still lacks.
    missing: Faces,
    receives: Faces,
    sends: Faces,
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
    /// A chare that has packed message 0.
    pub fn new(receives: Faces, sends: Faces) -> Self {
        Self {
            published: 0,
            unread: sends.0.into(),
            iteration: 0,
            missing: receives,
            receives,
            sends,
            at_gate: false,
        }
    }

    pub fn iteration(&self) -> Iteration {
        self.iteration
    }

    /// The neighbour at `face` has published a message. An early one waits here. Returns whether
    /// this gives the chare its first get to start.
    pub fn on_published(&mut self, message: Iteration, face: Face) -> bool {
        let had_gets = self.has_gets();
        self.published |= 1 << (8 * (message - self.iteration) + u32::from(face.0));
        !had_gets && message == self.iteration
    }

    pub fn has_gets(&self) -> bool {
        self.published as u8 != 0
    }

    /// The gets to start now. They are all for this iteration, so none lands on ghosts that an
    /// update has yet to read.
    pub fn take_gets(&mut self) -> Faces {
        let faces = Faces(self.published as u8);
        self.published ^= u64::from(faces.0);
        faces
    }

    /// These ghosts will be in place for the next update. Returns whether that is all of them.
    pub fn on_landed(&mut self, faces: Faces) -> bool {
        self.missing = self.missing.without(faces);
        self.missing.is_empty()
    }

    /// Source completions of one of our messages. Returns whether the chare was waiting for any.
    pub fn on_read(&mut self, message: Iteration, faces: Faces) -> bool {
        self.unread &= !(u64::from(faces.0) << (8 * (self.iteration - message)));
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
        self.published >>= 8;
        self.unread = self.unread << 8 | u64::from(self.sends.0);
        (self.missing, self.at_gate) = (self.receives, false);
        self.iteration += 1;
        Update::Start(self.iteration - 1)
    }
}

#[cfg(test)]
mod exhaustive;
