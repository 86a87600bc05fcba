//! The host's streams: queues of launches, whose parts any thread may take.
//!
//! A [`Queue`] pushes launches and waits. The device's workers, and any thread that helps while it waits,
//! call [`Queues::run_one`], which claims one part and runs it without the lock.
//!
//! # Invariants
//!
//! - Only a stream's first operation is under way. If that is a launch with unclaimed parts, the stream is in
//!   `ready`; if it is a wait, the stream is among the other's `waiters`.
//! - A mark is a count of operations, and is reached when as many have been retired. What they wrote is
//!   visible to whoever sees that.
//! - A stream that is dropped still finishes its work.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use slotmap::{DefaultKey, SlotMap};

use super::meter::Meter;
use crate::{Error, Result, Transfer};

/// Work for the host device, cut into parts.
pub trait HostKernel: Send + Sync {
    /// Runs one part of a launch that was given `args`.
    fn run(&self, args: &[u64], part: usize);
}

/// Up to this many bytes, a copy on an idle stream costs less than queueing it.
const INLINE_COPY_BYTES: u64 = 64 << 10;
/// How long an idle worker keeps looking before it sleeps. A thread that is woken may be put on its
/// waker's core, and then costs milliseconds.
const IDLE_SPIN: Duration = Duration::from_millis(20);

pub(crate) struct Queues {
    state: Mutex<State>,
    wake: Condvar,
    /// Lets idle threads look without the lock.
    has_work: AtomicBool,
    faulted: AtomicBool,
    is_simulated: bool,
    copier: Arc<dyn HostKernel>,
    pub(in crate::device) meter: Meter,
}

#[derive(Default)]
struct State {
    streams: SlotMap<DefaultKey, StreamState>,
    /// The streams whose first launch has unclaimed parts; high priority first.
    ready: [VecDeque<DefaultKey>; 2],
    /// The streams whose first operation is new, or whose wait is over. Empty whenever the lock is free.
    unblocked: VecDeque<DefaultKey>,
    spare_args: Vec<Arc<Vec<u64>>>,
    rng: Option<fastrand::Rng>,
    stopped: bool,
}

struct StreamState {
    ops: VecDeque<Op>,
    progress: Arc<Progress>,
    high_priority: bool,
    /// Streams that are blocked on this one, each with the mark that it waits for; the earliest on top.
    waiters: BinaryHeap<Reverse<(u64, DefaultKey)>>,
    abandoned: bool,
}

#[derive(Default)]
struct Progress {
    issued: AtomicU64,
    done: AtomicU64,
}

enum Op {
    Launch {
        kernel: Arc<dyn HostKernel>,
        args: Arc<Vec<u64>>,
        is_copy: bool,
        parts: usize,
        claimed: usize,
        finished: usize,
    },
    Wait {
        stream: DefaultKey,
        mark: u64,
    },
}

/// A stream, its kernel and arguments, the part to run, and whether that only copies.
type Claim = (DefaultKey, Arc<dyn HostKernel>, Arc<Vec<u64>>, usize, bool);

impl State {
    /// A loop rather than a recursion, since a chain of waits may be longer than any stack is deep.
    fn start_unblocked(&mut self) {
        while let Some(key) = self.unblocked.pop_front() {
            match self.streams[key].ops.front() {
                Some(Op::Launch { .. }) => {
                    self.ready[usize::from(!self.streams[key].high_priority)].push_back(key)
                }
                Some(&Op::Wait { stream, mark }) => match self.streams.get_mut(stream) {
                    Some(other) if other.progress.done.load(Relaxed) < mark => {
                        other.waiters.push(Reverse((mark, key)))
                    }
                    _ => self.retire(key),
                },
                None if self.streams[key].abandoned => drop(self.streams.remove(key)),
                None => {}
            }
        }
    }

    /// Ends a stream's first operation. `start_unblocked` must follow.
    fn retire(&mut self, key: DefaultKey) {
        let stream = &mut self.streams[key];
        if let Some(Op::Launch { args, .. }) = stream.ops.pop_front() {
            self.spare_args.push(args);
        }
        let done = stream.progress.done.fetch_add(1, Release) + 1;
        debug_assert!(done <= stream.progress.issued.load(Relaxed));
        while let Some(&Reverse((mark, waiter))) = stream.waiters.peek()
            && mark <= done
        {
            stream.waiters.pop();
            self.unblocked.push_back(waiter);
        }
        self.unblocked.push_back(key);
    }

    fn has_work(&self) -> bool {
        self.ready.iter().any(|ready| !ready.is_empty())
    }
}

impl Queues {
    pub fn new(simulation_seed: Option<u64>) -> Self {
        let is_simulated = simulation_seed.is_some();
        Self {
            state: Mutex::new(State {
                rng: simulation_seed.map(fastrand::Rng::with_seed),
                ..State::default()
            }),
            wake: Condvar::new(),
            has_work: AtomicBool::new(false),
            faulted: AtomicBool::new(false),
            is_simulated,
            copier: Arc::new(Copier),
            meter: Meter::default(),
        }
    }

    pub fn is_simulated(&self) -> bool {
        self.is_simulated
    }

    pub fn stop(&self) {
        self.state.lock().stopped = true;
        self.wake.notify_all();
    }

    /// A worker's life. It may spin only if it has a core to itself.
    pub fn serve(&self, may_spin: bool) {
        loop {
            while self.run_one() {}
            let idle_since = Instant::now();
            while may_spin && !self.has_work.load(Relaxed) && idle_since.elapsed() < IDLE_SPIN {
                std::thread::yield_now();
            }
            if !self.has_work.load(Relaxed) {
                let mut state = self.state.lock();
                self.wake.wait_while(&mut state, |state| !state.stopped && !state.has_work());
                if state.stopped {
                    return;
                }
            }
        }
    }

    pub fn run_one(&self) -> bool {
        if !self.has_work.load(Relaxed) {
            return false;
        }
        let Some((key, kernel, args, part, is_copy)) = self.claim() else { return false };
        if self.meter.run(is_copy, || catch_unwind(AssertUnwindSafe(|| kernel.run(&args, part)))).is_err() {
            self.faulted.store(true, Relaxed);
        }
        drop(args);
        let mut state = self.state.lock();
        if let Some(Op::Launch { parts, finished, .. }) = state.streams[key].ops.front_mut() {
            *finished += 1;
            if finished == parts {
                state.retire(key);
                state.start_unblocked();
                self.announce(&state);
            }
        }
        true
    }

    fn claim(&self) -> Option<Claim> {
        let state = &mut *self.state.lock();
        let mut class = usize::from(state.ready[0].is_empty());
        let mut place = 0;
        if let Some(rng) = &mut state.rng {
            class |= usize::from(!state.ready[1].is_empty() && rng.bool());
            place = rng.usize(..state.ready[class].len().max(1));
        }
        let key = *state.ready[class].get(place)?;
        let Some(Op::Launch { kernel, args, is_copy, parts, claimed, .. }) =
            state.streams[key].ops.front_mut()
        else {
            return None;
        };
        let claim = (key, kernel.clone(), args.clone(), *claimed, *is_copy);
        *claimed += 1;
        if claimed == parts {
            state.ready[class].remove(place);
            self.has_work.store(state.has_work(), Relaxed);
        }
        Some(claim)
    }

    fn announce(&self, state: &State) {
        if state.has_work() {
            self.has_work.store(true, Relaxed);
            self.wake.notify_all();
        }
    }
}

/// The handle on one stream.
pub(crate) struct Queue {
    queues: Arc<Queues>,
    key: DefaultKey,
    progress: Arc<Progress>,
}

impl Queue {
    pub fn new(queues: &Arc<Queues>, high_priority: bool) -> Self {
        let progress = Arc::<Progress>::default();
        let stream = StreamState {
            ops: VecDeque::new(),
            progress: progress.clone(),
            high_priority,
            waiters: BinaryHeap::new(),
            abandoned: false,
        };
        Self { key: queues.state.lock().streams.insert(stream), queues: queues.clone(), progress }
    }

    pub fn mark(&self) -> u64 {
        self.progress.issued.load(Relaxed)
    }

    pub fn reached(&self, mark: u64) -> Result<bool> {
        let done = self.progress.done.load(Acquire);
        if self.queues.faulted.load(Relaxed) {
            return Err(Error::Device("a host kernel panicked".into()));
        }
        Ok(done >= mark)
    }

    pub fn synchronize(&self) -> Result<()> {
        let mark = self.mark();
        while !self.reached(mark)? {
            if !self.queues.run_one() {
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    pub fn wait_for(&self, other: &Self, mark: u64) -> Result<()> {
        if !Arc::ptr_eq(&self.queues, &other.queues) {
            return Err(Error::Misuse("the event belongs to another host device than this stream".into()));
        }
        if !other.reached(mark)? {
            self.push(&mut self.queues.state.lock(), Op::Wait { stream: other.key, mark });
        }
        Ok(())
    }

    pub fn launch(&self, kernel: &Arc<dyn HostKernel>, args: &[u64], parts: usize, is_copy: bool) {
        self.launch_with(kernel, is_copy, |own| {
            own.extend_from_slice(args);
            parts
        });
    }

    /// A simulated queue never counts as idle. No work skips it, so the seed alone decides the order.
    #[inline]
    pub fn is_idle(&self) -> bool {
        !self.queues.is_simulated && self.reached(self.mark()).unwrap_or(false)
    }

    /// See [`Stream::copy`](crate::Stream::copy) for what the caller promises.
    pub unsafe fn copy(&self, transfers: &[Transfer]) {
        let total: u64 = transfers.iter().map(|transfer| transfer.len).sum();
        if total <= INLINE_COPY_BYTES && self.is_idle() {
            // SAFETY: the caller's promise, and nothing earlier on the stream is unfinished.
            return unsafe { self.copy_now(transfers) };
        }
        self.launch_with(&self.queues.copier, true, |args| {
            Copier::plan(transfers, self.queues.is_simulated, args)
        });
    }

    /// As `copy`, on this thread. The stream must be idle.
    #[inline]
    pub unsafe fn copy_now(&self, transfers: &[Transfer]) {
        // SAFETY: the caller's promise.
        self.queues.meter.run(true, || transfers.iter().for_each(|transfer| unsafe { copy(transfer) }));
    }

    fn launch_with(
        &self,
        kernel: &Arc<dyn HostKernel>,
        is_copy: bool,
        fill: impl FnOnce(&mut Vec<u64>) -> usize,
    ) {
        let mut state = self.queues.state.lock();
        let mut args = state.spare_args.pop().unwrap_or_default();
        let own = Arc::make_mut(&mut args);
        own.clear();
        match fill(own) {
            0 => state.spare_args.push(args),
            parts => self.push(
                &mut state,
                Op::Launch { kernel: kernel.clone(), args, is_copy, parts, claimed: 0, finished: 0 },
            ),
        }
    }

    fn push(&self, state: &mut State, op: Op) {
        self.progress.issued.fetch_add(1, Relaxed);
        let ops = &mut state.streams[self.key].ops;
        ops.push_back(op);
        if ops.len() == 1 {
            state.unblocked.push_back(self.key);
            state.start_unblocked();
            self.queues.announce(state);
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let mut state = self.queues.state.lock();
        state.streams[self.key].abandoned = true;
        if state.streams[self.key].ops.is_empty() {
            state.streams.remove(self.key);
        }
    }
}

/// Its arguments are the transfers, then for each part the index of its first one, then their count.
struct Copier;

impl Copier {
    /// Large enough for `memcpy` to reach full speed, small enough for a helper to return soon.
    const PART_BYTES: u64 = 1 << 20;

    fn plan(transfers: &[Transfer], torn: bool, args: &mut Vec<u64>) -> usize {
        for transfer in transfers {
            // A simulated device reads in halves, so that a writer can come between them.
            let piece = if torn { transfer.len.div_ceil(2).next_multiple_of(8) } else { Self::PART_BYTES };
            for offset in (0..transfer.len).step_by(piece.max(1) as usize) {
                args.extend([transfer.from + offset, transfer.to + offset, piece.min(transfer.len - offset)]);
            }
        }
        let pieces = args.len() / 3;
        let mut bytes_in_part = Self::PART_BYTES;
        for piece in 0..pieces {
            if torn || bytes_in_part >= Self::PART_BYTES {
                args.push(piece as u64);
                bytes_in_part = 0;
            }
            bytes_in_part += args[3 * piece + 2];
        }
        args.push(pieces as u64);
        args.len() - 3 * pieces - 1
    }
}

impl HostKernel for Copier {
    fn run(&self, args: &[u64], part: usize) {
        let (pieces, starts) = args.split_at(3 * args[args.len() - 1] as usize);
        let pieces: &[Transfer] = bytemuck::cast_slice(pieces);
        for piece in &pieces[starts[part] as usize..starts[part + 1] as usize] {
            // SAFETY: only `Queue::copy` launches this kernel, on its caller's promise.
            unsafe { copy(piece) };
        }
    }
}

unsafe fn copy(transfer: &Transfer) {
    if transfer.len > 0 {
        // SAFETY: both ranges are allocated, and neither is behind a reference.
        unsafe { std::ptr::copy(transfer.from as *const u8, transfer.to as *mut u8, transfer.len as usize) };
    }
}
