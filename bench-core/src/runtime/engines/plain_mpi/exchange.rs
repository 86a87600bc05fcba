//! One exchange of slabs by `MPI_Isend` and `MPI_Irecv`.
//!
//! MPI is given the slabs themselves where it can reach them. Otherwise they pass through pinned host memory,
//! on a stream of their own, so that the copies overlap the interior's update.

use std::time::Duration;

use device_buffer::{
    Buffer, Config, Device, Endpoint, Event, MpiRequests, Rank, Stream, StreamOptions, Transfer, World,
};

use crate::Result;
use crate::config::Iteration;
use crate::kernels::halos::Slabs;
use crate::runtime::observers::Observers;

/// The message to or from one rank.
struct Message {
    peer: Rank,
    len: usize,
    /// Its slabs, which are used in turn, and as many in host memory if MPI cannot reach those.
    slabs: Vec<Buffer>,
    pinned: Vec<Buffer>,
}

impl Message {
    /// The address of a message in its slab, and the one that MPI is given.
    fn addresses(&self, message: Iteration) -> [u64; 2] {
        let turn = message as usize % self.slabs.len();
        [&self.slabs[turn], self.pinned.get(turn).unwrap_or(&self.slabs[turn])].map(Buffer::address)
    }
}

enum Stage {
    /// The sends wait for the device to pack, and to copy out.
    Packing(Event),
    /// They wait until this time, for `--latency`.
    Delayed(Duration),
    Travelling,
}

pub(super) struct MpiExchange {
    /// `None` in a job of one rank.
    requests: Option<MpiRequests>,
    sends: Vec<Message>,
    receives: Vec<Message>,
    /// For the copies to and from pinned memory, if there are any.
    copies: Option<Stream>,
    latency: Duration,
    message: Iteration,
    stage: Stage,
}

impl MpiExchange {
    /// Collective. Each rank has one PE, so a PE's number is its rank.
    pub fn new(
        slabs: Slabs,
        device: &Device,
        ranks: Option<(&World, &Endpoint)>,
        config: &Config,
    ) -> Result<Self> {
        let ranks = ranks.filter(|(world, _)| world.size() > 1);
        let is_staged =
            device.is_cuda() && ranks.is_some_and(|(world, _)| !world.share_gpu_with_mpi(device, config));
        let message = |peer, len, slabs: Vec<Buffer>| -> Result<_> {
            let pinned = slabs.iter().filter(|_| is_staged).map(|_| device.allocate_staging(len));
            Ok(Message { peer: Rank(peer), len, pinned: pinned.collect::<Result<_, _>>()?, slabs })
        };
        let sends =
            slabs.outgoing.into_iter().map(|slab| message(slab.parts[0].1, slab.parts[0].0.len(), slab.sets));
        let receives = slabs.incoming.into_iter().map(|slab| message(slab.sender, slab.len, slab.slabs));
        let mut urgent = StreamOptions::default();
        urgent.high_priority = true;
        Ok(Self {
            requests: ranks
                .map(|(world, endpoint)| world.mpi_requests(&mut endpoint.patience()))
                .transpose()?,
            sends: sends.collect::<Result<_>>()?,
            receives: receives.collect::<Result<_>>()?,
            copies: is_staged.then(|| device.stream(urgent)).transpose()?,
            latency: config.latency,
            message: 0,
            stage: Stage::Travelling,
        })
    }

    /// The last exchange must have arrived, and the work on `stream` must pack this one.
    ///
    /// Its receives land in the slabs of two messages ago. The update that read those was observed before
    /// the last sends were posted.
    pub fn begin(&mut self, message: Iteration, stream: &Stream, observers: &mut Observers) -> Result<()> {
        let Some(requests) = &mut self.requests else { return Ok(()) };
        for receive in &self.receives {
            // SAFETY: nothing reads the slab, as above. It is kept until the request is complete; see `drop`.
            unsafe { requests.receive(receive.peer, receive.addresses(message)[1], receive.len)? };
            observers.receive_posted(receive.len, self.copies.is_some());
        }
        let mut packed = stream.record()?;
        if let Some(copies) = &self.copies {
            copies.wait_for(&packed)?;
            packed = copy(copies, &self.sends, message, [0, 1])?;
        }
        (self.message, self.stage) = (message, Stage::Packing(packed));
        Ok(())
    }

    /// Moves the exchange on. Once this is true, the send slabs are free, and later work on `stream` sees the ghosts.
    pub fn has_arrived(&mut self, stream: &Stream, now: Duration) -> Result<bool> {
        let Some(requests) = &mut self.requests else { return Ok(true) };
        if let Stage::Packing(packed) = &self.stage
            && packed.is_complete()?
        {
            self.stage = Stage::Delayed(now + self.latency);
        }
        if matches!(self.stage, Stage::Delayed(until) if until <= now) {
            for send in &self.sends {
                // SAFETY: the slab is packed, and is neither packed again nor freed until the request is complete.
                unsafe { requests.send(send.peer, send.addresses(self.message)[1], send.len)? };
            }
            self.stage = Stage::Travelling;
        }
        if !matches!(self.stage, Stage::Travelling) || !requests.are_complete()? {
            return Ok(false);
        }
        if let Some(copies) = &self.copies {
            stream.wait_for(&copy(copies, &self.receives, self.message, [1, 0])?)?;
        }
        Ok(true)
    }
}

/// Enqueues a copy of each message between two of its [addresses](Message::addresses), and returns its end.
fn copy(stream: &Stream, messages: &[Message], message: Iteration, ends: [usize; 2]) -> Result<Event> {
    let transfer = |one: &Message| {
        let [from, to] = ends.map(|end| one.addresses(message)[end]);
        Transfer { from, to, len: one.len as u64 }
    };
    // SAFETY: the exchange keeps both buffers, and freeing a GPU's memory waits for its work.
    unsafe { stream.copy(&messages.iter().map(transfer).collect::<Vec<_>>())? };
    Ok(stream.record()?)
}

impl Drop for MpiExchange {
    /// MPI may still touch the memory of an exchange that was cut short.
    fn drop(&mut self) {
        if self.requests.as_mut().is_some_and(|requests| requests.are_complete() != Ok(true)) {
            std::mem::forget((std::mem::take(&mut self.sends), std::mem::take(&mut self.receives)));
        }
    }
}
