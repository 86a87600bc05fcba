//! The two communicators that all the wires of a world share, each wire under tags of its own.
//!
//! MPICH has only about 2,000 communicators, so a wire cannot keep a pair for good. Nor can it free its
//! pair when it is dropped: a frame that is still on its way would be delivered to whichever communicator
//! got the same number next.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mpi::ffi;
use parking_lot::Mutex;

use super::calls::{Communicator, call, check_callable, duplicate, finalized};
use crate::world::MAX_FRAME;
use crate::{Patience, Result};

/// Every MPI has the tags below 32,768, and a wire's payloads take two. The wire after these gets a new pair.
const WIRES_PER_PAIR: u64 = 1 << 14;

#[derive(Default)]
pub(super) struct Channels {
    /// Set when the world is finalized.
    pub closed: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// For frames and for payloads. Apart, a frame is not matched against every payload that waits.
    pair: Option<[Communicator; 2]>,
    /// The wires so far, which is the number of the next.
    made: u64,
    live: BTreeSet<u64>,
    /// The frames that dropped wires sent, less those that they received or that were discarded for them.
    frame_balance: i64,
    /// Whether a message may be on its way that the balance does not count.
    lost_count: bool,
}

/// One wire's share of the communicators.
pub(crate) struct Channel {
    pub frames: Communicator,
    pub bulk: Communicator,
    /// The frames sent, less those received.
    pub frame_balance: i64,
    /// Whether the wire has ended with no request left in MPI's hands.
    pub ended_cleanly: bool,
    number: u64,
    channels: Arc<Channels>,
}

impl Channel {
    pub fn frame_tag(&self) -> c_int {
        (self.number % WIRES_PER_PAIR) as c_int
    }

    /// `lane` is 0 or 1.
    pub fn payload_tag(&self, lane: c_int) -> c_int {
        2 * self.frame_tag() + lane
    }

    #[inline]
    pub fn check_usable(&self) -> Result<()> {
        self.channels.check_usable()
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let mut state = self.channels.state.lock();
        state.live.remove(&self.number);
        state.frame_balance += self.frame_balance;
        state.lost_count |= !self.ended_cleanly;
    }
}

impl Channels {
    #[inline]
    pub fn check_usable(&self) -> Result<()> {
        if self.closed.load(Relaxed) { Err(finalized()) } else { check_callable() }
    }

    /// The next wire's channel, which has the same tags on every rank. Collective.
    pub fn open(self: &Arc<Self>, world: Communicator, patience: Patience) -> Result<Channel> {
        let mut state = self.state.lock();
        state.discard_stale_frames()?;
        let [frames, bulk] = match state.pair {
            Some(pair) if !state.made.is_multiple_of(WIRES_PER_PAIR) => pair,
            old => {
                state.lost_count |= old.is_some();
                let mut copy = || duplicate(world.0, patience);
                // A wire that is dropped meanwhile needs the lock.
                let pair = parking_lot::MutexGuard::unlocked(&mut state, || [copy(), copy()]);
                let [frames, bulk] = pair;
                *state.pair.insert([frames?, bulk?])
            }
        };
        let number = state.made;
        state.made += 1;
        state.live.insert(number);
        Ok(Channel { frames, bulk, frame_balance: 0, ended_cleanly: false, number, channels: self.clone() })
    }

    /// This rank's part of the number of messages on their way; `None` if that cannot be known.
    pub fn messages_in_transit(&self) -> Option<i64> {
        let mut state = self.state.lock();
        state.discard_stale_frames().ok()?;
        (state.live.is_empty() && !state.lost_count).then_some(state.frame_balance)
    }

    /// Gives up the pair, for the caller to free.
    pub fn take_pair(&self) -> impl Iterator<Item = Communicator> {
        self.state.lock().pair.take().into_iter().flatten()
    }
}

impl State {
    /// Receives the frames that came for wires which had been dropped. Left in MPI's queue, they would slow
    /// the matching of every later frame.
    fn discard_stale_frames(&mut self) -> Result<()> {
        let Some([frames, _]) = self.pair else { return Ok(()) };
        let first_of_pair = (self.made - 1) / WIRES_PER_PAIR * WIRES_PER_PAIR;
        let mut bytes = [0u8; MAX_FRAME];
        loop {
            let (mut found, mut status) = (0, MaybeUninit::<ffi::MPI_Status>::zeroed());
            // SAFETY: the communicator is live, zero is a valid status, and no frame is longer than `bytes`.
            unsafe {
                let (anyone, any_tag) = (ffi::RSMPI_ANY_SOURCE, ffi::RSMPI_ANY_TAG);
                call!(MPI_Iprobe(anyone, any_tag, frames.0, &mut found, status.as_mut_ptr()))?;
                let ffi::MPI_Status { MPI_SOURCE: source, MPI_TAG: tag, .. } = status.assume_init();
                let number = first_of_pair + tag.max(0) as u64;
                if found == 0 || number >= self.made || self.live.contains(&number) {
                    return Ok(());
                }
                let (bytes, len, byte) = (bytes.as_mut_ptr().cast(), MAX_FRAME as c_int, ffi::RSMPI_UINT8_T);
                call!(MPI_Recv(bytes, len, byte, source, tag, frames.0, ffi::RSMPI_STATUS_IGNORE))?;
            }
            self.frame_balance -= 1;
        }
    }
}
