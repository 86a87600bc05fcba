//! Steps that wait for a stream. All that are posted between two flushes share one copy and one event.
//!
//! This file only keeps the records, under the endpoint's lock. `pass.rs` makes the calls to a GPU without
//! it: [`take_batch`](DeviceWork::take_batch), [`StreamBatch::run`], [`finish`](DeviceWork::finish); and
//! [`next_query`](DeviceWork::next_query), the query, [`pass_fence`](DeviceWork::pass_fence) or
//! [`still_busy`](DeviceWork::still_busy).
//!
//! # Invariants
//!
//! - A stream's steps are released in the order of their posting. For that, only one thread at a time
//!   enqueues for it, and only one queries it.
//! - A thread leaves another's posts to that thread, whose stream may be full and would make it wait. It
//!   adopts only those that have gone unflushed for 20 ms. A thread that polls for no port, and so has no work
//!   of its own, takes them all.
//! - A rank may have a stream for each of many thousand chares, so no call walks all that are busy.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use crate::transport::provider::Residence;
use crate::{Device, Result, Stream, Transfer};

/// Posts that another thread has seen unflushed for this long count as left behind.
const ADOPTION_DELAY: Duration = Duration::from_millis(20);

/// The number of the port that posts or polls; `None` for the endpoint's own doing.
pub(super) type Caller = Option<u16>;

/// Whose step it is, and so which thread should enqueue it.
#[derive(Clone, Copy)]
pub(super) struct Poster {
    caller: Caller,
    thread: usize,
}

/// The caller, on this thread.
impl From<Caller> for Poster {
    fn from(caller: Caller) -> Self {
        Self { caller, thread: this_thread() }
    }
}

pub(super) struct DeviceWork<Step> {
    /// By the stream's id. Only streams with something to wait for are here.
    queues: BTreeMap<u64, StreamQueue<Step>>,
    spare: Vec<StreamQueue<Step>>,
    posts: Vec<Posts>,
    /// The streams that have a fence, each with its oldest one's mark, in the order of their next query.
    fenced: VecDeque<(Stream, u64)>,
}

/// The streams on which one caller has posted steps that may not have been enqueued yet.
struct Posts {
    caller: Caller,
    thread: usize,
    /// When another thread first found them.
    seen: Option<Instant>,
    streams: VecDeque<Stream>,
}

struct StreamQueue<Step> {
    copies: Copies,
    steps: VecDeque<Step>,
    /// Each mark, and how many steps it releases.
    fences: VecDeque<(u64, usize)>,
    /// The newest steps, which no thread has taken yet; and before them, those that one is enqueuing.
    unflushed: usize,
    enqueuing: usize,
    /// The caller in whose list the stream was last put, since it was last taken.
    listed_by: Option<Caller>,
}

#[derive(Default)]
struct Copies {
    near: Vec<Transfer>,
    far: Vec<(Transfer, Residence)>,
}

/// One stream's part of a flush.
pub(super) struct StreamBatch {
    stream: Stream,
    copies: Copies,
    mark: u64,
}

impl StreamBatch {
    pub fn is_on_gpu(&self) -> bool {
        self.stream.device().is_cuda()
    }

    /// Enqueues the copies, and an event behind them.
    pub fn run(&mut self) -> Result<()> {
        let (stream, Copies { near, far }) = (&self.stream, &mut self.copies);
        for (transfer, residence) in far.drain(..) {
            match (residence, stream.device().gpu()) {
                (Residence::OtherGpu(source), Some(gpu)) if gpu.reaches(source) => near.push(transfer),
                // SAFETY: the promise made to `copy_then`.
                _ => unsafe { stream.copy_by_engine(transfer)? },
            }
        }
        if !near.is_empty() {
            // SAFETY: the promise made to `copy_then`.
            unsafe { stream.copy(near)? };
            near.clear();
        }
        self.mark = stream.mark()?;
        Ok(())
    }
}

/// A number that no other live thread has.
fn this_thread() -> usize {
    thread_local!(static ANCHOR: u8 = const { 0 });
    ANCHOR.with(|anchor| std::ptr::from_ref(anchor).addr())
}

impl<Step> DeviceWork<Step> {
    pub fn new() -> Self {
        Self { queues: BTreeMap::new(), spare: Vec::new(), posts: Vec::new(), fenced: VecDeque::new() }
    }

    /// Releases `step` when the work now on `stream`, and then `transfer`, have been observed.
    ///
    /// The transfer's memory must stay allocated until the step is released.
    pub unsafe fn copy_then(
        &mut self,
        poster: impl Into<Poster>,
        stream: &Stream,
        transfer: Transfer,
        source: Residence,
        step: Step,
    ) {
        let copies = &mut self.post(poster.into(), stream, step).copies;
        if source == Residence::KernelReadable {
            copies.near.push(transfer)
        } else {
            copies.far.push((transfer, source))
        }
    }

    /// Releases `step` when the work now on `stream` has been observed.
    pub fn then(&mut self, poster: impl Into<Poster>, stream: &Stream, step: Step) {
        self.post(poster.into(), stream, step);
    }

    fn post(
        &mut self,
        Poster { caller, thread }: Poster,
        stream: &Stream,
        step: Step,
    ) -> &mut StreamQueue<Step> {
        let empty = || {
            let (copies, steps, fences) = Default::default();
            StreamQueue { copies, steps, fences, unflushed: 0, enqueuing: 0, listed_by: None }
        };
        let queue = self.queues.entry(stream.id()).or_insert_with(|| self.spare.pop().unwrap_or_else(empty));
        if queue.listed_by.replace(caller) != Some(caller) {
            let place = self.posts.iter().position(|posts| posts.caller == caller).unwrap_or_else(|| {
                self.posts.push(Posts { caller, thread: 0, seen: None, streams: VecDeque::new() });
                self.posts.len() - 1
            });
            let posts = &mut self.posts[place];
            (posts.thread, posts.seen) = (thread, None);
            posts.streams.push_back(stream.clone());
        }
        queue.steps.push_back(step);
        queue.unflushed += 1;
        queue
    }

    /// Whether a step on `stream` has nothing to wait for, and may be taken by the caller at once.
    #[inline]
    pub fn is_caught_up(&self, stream: &Stream) -> bool {
        stream.is_idle_on_host() && (self.queues.is_empty() || !self.queues.contains_key(&stream.id()))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    /// The device of a stream that is being waited for.
    pub fn awaited_device(&self) -> Option<Device> {
        self.fenced.front().map(|(stream, _)| stream.device().clone())
    }

    /// Adds what this thread should enqueue now to `batch`. Returns whether that is all of a port's posts;
    /// if not, another thread is busy with one of its streams.
    pub fn take_batch(&mut self, caller: Caller, batch: &mut Vec<StreamBatch>) -> bool {
        let mut is_complete = true;
        for posts in self.posts.iter_mut().filter(|posts| !posts.streams.is_empty()) {
            let is_own = posts.caller == caller || posts.caller.is_none();
            let is_taken = is_own
                || caller.is_none()
                || posts.thread == this_thread()
                || posts.seen.get_or_insert_with(Instant::now).elapsed() > ADOPTION_DELAY;
            if !is_taken {
                continue;
            }
            for _ in 0..posts.streams.len() {
                let Some(stream) = posts.streams.pop_front() else { break };
                match self.queues.get_mut(&stream.id()) {
                    Some(queue) if queue.enqueuing > 0 => posts.streams.push_back(stream),
                    Some(queue) if queue.unflushed > 0 => {
                        if !is_own {
                            // It stays listed, so that its own port's flush waits for this one.
                            posts.streams.push_back(stream.clone());
                        }
                        (queue.enqueuing, queue.unflushed, queue.listed_by) = (queue.unflushed, 0, None);
                        batch.push(StreamBatch {
                            stream,
                            copies: std::mem::take(&mut queue.copies),
                            mark: 0,
                        });
                    }
                    _ => {}
                }
            }
            is_complete &= caller.is_none() || posts.caller != caller || posts.streams.is_empty();
        }
        is_complete
    }

    /// Records a part of the batch that has been run, and shows each step that it has put on the stream.
    pub fn finish(&mut self, StreamBatch { stream, copies, mark }: StreamBatch, enqueued: impl FnMut(&Step)) {
        let Some(queue) = self.queues.get_mut(&stream.id()) else { return };
        let (end, count) = (queue.steps.len() - queue.unflushed, std::mem::take(&mut queue.enqueuing));
        debug_assert!(count > 0, "only what was taken is finished");
        queue.steps.range(end - count..end).for_each(enqueued);
        if queue.unflushed == 0 {
            // Keeps their capacity.
            queue.copies = copies;
        }
        if queue.fences.is_empty() {
            self.fenced.push_back((stream, mark));
        }
        queue.fences.push_back((mark, count));
    }

    /// How many streams are waiting to be queried.
    pub fn fenced_streams(&self) -> usize {
        self.fenced.len()
    }

    /// A stream and the mark to ask it about. Until the answer is booked, no other thread gets it.
    pub fn next_query(&mut self) -> Option<(Stream, u64)> {
        self.fenced.pop_front()
    }

    pub fn still_busy(&mut self, query: (Stream, u64)) {
        self.fenced.push_back(query);
    }

    /// Releases the steps behind the stream's oldest fence. Returns whether it has another, to be queried next.
    pub fn pass_fence(&mut self, stream: Stream, released: &mut Vec<Step>) -> bool {
        let Entry::Occupied(mut entry) = self.queues.entry(stream.id()) else { return false };
        let queue = entry.get_mut();
        let count = queue.fences.pop_front().map_or(0, |(_, count)| count);
        released.extend(queue.steps.drain(..count));
        let next = queue.fences.front().map(|&(mark, _)| mark);
        if queue.steps.is_empty() {
            self.spare.push(entry.remove());
        }
        next.map(|mark| self.fenced.push_front((stream, mark))).is_some()
    }
}
