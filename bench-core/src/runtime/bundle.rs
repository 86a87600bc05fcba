//! The protocol of one bundle, at each of its ends. Like a chare's, it has no I/O and no clock.
//!
//! A *bundle* is the messages from a group of chares, its *writers*, to chares on one other PE, its *readers*.
//! It lies in one *slab* of memory at each end, and travels by one offer, one get and one source completion.

use crate::config::{Gate, Iteration};

/// No writer is further ahead of the last send than its gate's depth.
const UNSENT: usize = Gate::OPEN as usize + 1;

/// The sending end. A message may go once every writer has packed it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Packing {
    writers: u32,
    /// The first message that is not sent.
    unsent: Iteration,
    /// By message, modulo their number: the writers that have yet to pack it.
    unpacked: [u32; UNSENT],
}

impl Packing {
    /// Every writer has packed message `first`.
    pub fn new(writers: u32, first: Iteration) -> Self {
        let mut unpacked = [writers; UNSENT];
        unpacked[first as usize % UNSENT] = 0;
        Self { writers, unsent: first, unpacked }
    }

    pub fn unsent(&self) -> Iteration {
        self.unsent
    }

    /// Returns whether that was the last writer.
    #[inline]
    pub fn on_packed(&mut self, message: Iteration) -> bool {
        let unpacked = &mut self.unpacked[message as usize % UNSENT];
        *unpacked -= 1;
        *unpacked == 0
    }

    /// The next message to send, if it is wholly packed and comes before `limit`.
    #[inline]
    pub fn take_packed(&mut self, limit: Iteration) -> Option<Iteration> {
        let (message, unpacked) = (self.unsent, &mut self.unpacked[self.unsent as usize % UNSENT]);
        (message < limit && *unpacked == 0).then(|| {
            (*unpacked, self.unsent) = (self.writers, message + 1);
            message
        })
    }
}

/// The receiving end. A get starts when a reader wants it, provided that its slab is free: every reader's update
/// has consumed what lay there before. With two slabs, a reader that is one iteration behind therefore holds
/// nobody up. Readers that come later find their message in place.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Landing {
    readers: u32,
    /// 1 if two slabs are used in turn, and 0 if there is only one.
    parity_mask: Iteration,
    /// For each slab, the readers that have yet to consume it.
    unconsumed: [u32; 2],
    /// The first message whose get has not started, and the first that is not in place.
    unstarted: Iteration,
    unlanded: Iteration,
    /// Whether a reader wants `unstarted`.
    is_wanted: bool,
}

impl Landing {
    /// Every reader is at iteration `first`. There are 1 or 2 slabs.
    pub fn new(readers: u32, slabs: usize, first: Iteration) -> Self {
        let parity_mask = slabs as u32 - 1;
        Self { readers, parity_mask, unconsumed: [0; 2], unstarted: first, unlanded: first, is_wanted: false }
    }

    #[inline]
    pub fn slab_of(&self, message: Iteration) -> usize {
        (message & self.parity_mask) as usize
    }

    #[inline]
    pub fn is_in_place(&self, message: Iteration) -> bool {
        message < self.unlanded
    }

    /// A reader has reached a published message. Returns whether it is the first to want that get.
    #[inline]
    pub fn on_wanted(&mut self, message: Iteration) -> bool {
        message == self.unstarted && !std::mem::replace(&mut self.is_wanted, true)
    }

    /// A reader's update has finished, or is ordered before any later get. Returns whether a get can start now.
    #[inline]
    pub fn on_consumed(&mut self, message: Iteration) -> bool {
        self.unconsumed[self.slab_of(message)] -= 1;
        self.next_get().is_some()
    }

    /// The message whose get can start.
    #[inline]
    pub fn next_get(&self) -> Option<Iteration> {
        (self.is_wanted && self.unconsumed[self.slab_of(self.unstarted)] == 0).then_some(self.unstarted)
    }

    pub fn on_get_started(&mut self) {
        self.unconsumed[self.slab_of(self.unstarted)] = self.readers;
        (self.unstarted, self.is_wanted) = (self.unstarted + 1, false);
    }

    pub fn on_landed(&mut self) {
        self.unlanded += 1;
    }
}
