//! Across an InfiniBand or RoCE fabric: both ends register their memory, and the receiver posts an RDMA READ.
//!
//! Without GPUDirect the NIC cannot reach a GPU. The sender then registers a staging buffer, fills it when
//! the part is requested, and says so; and the receiver reads into a staging buffer of its own.
//!
//! # Invariants
//!
//! - A read is posted only on a connection that both ends are known to have.
//! - A read that the NIC holds ends only when the NIC reports it. Closing its queue makes that happen.
//! - A read that a broken connection takes with it is posted again on the next.

#[cfg_attr(not(feature = "verbs"), path = "no_nic.rs")]
mod nic;
mod partition;
mod trial;

use std::collections::BTreeMap;
use std::sync::Arc;

use nic::{Nic, Registrar};

use super::provider::{
    Attempt, Descriptor, Event, Exposed, Located, Prepared, Provider, Read, Serve, Services, Serving, Ticket,
};
use super::start_up::{Opened, StartUp};
use crate::memory::Block;
use crate::memory::registration::{Cache, Extent, Registered};
use crate::{Buffer, Device, Error, Fallback, GpuDirect, Path, Rank, Registration, Result, Transport};

// The kinds of offer. The words are the remote address and key.
const READABLE: u8 = 0;
const STAGED_ON_REQUEST: u8 = 1;
/// The one message. Its first word is the get whose source has been staged.
const SERVED: u8 = 2;

/// A read that fails this often on a sound connection will not succeed.
const READ_ATTEMPTS: u8 = 4;

type MemoryRegion = Registered<nic::Registration>;

struct Verbs {
    id: u8,
    // The NIC comes first, so that it lets go of the memory before that is unregistered.
    nic: Nic,
    /// Whether the NIC can read and write GPU memory.
    gpu_direct: bool,
    regions: Cache<nic::Registration, ()>,
    connections: BTreeMap<Rank, Connection>,
    /// By the number of their gets.
    reads: BTreeMap<u64, RdmaRead>,
    reports: Vec<(u64, u32, Result<(), String>)>,
}

#[derive(Default)]
struct Connection {
    /// Grows whenever the queue is given up for a new one.
    generation: u64,
    is_confirmed: bool,
    is_lost: bool,
    /// The reads that wait for it to be confirmed.
    parked: Vec<u64>,
}

struct RdmaRead {
    from: Rank,
    remote: [u64; 2],
    region: Arc<MemoryRegion>,
    landing: Buffer,
    stage: ReadStage,
    failures: u8,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ReadStage {
    Requested,
    Parked,
    /// On the connection of this generation.
    Posted(u64),
}

/// Tries verbs, and then GPUDirect. What was asked for by name must work; the rest falls back, with a note.
pub(super) fn open(start: &mut StartUp, id: u8) -> Result<Opened> {
    let is_named = start.config.transport == Transport::Verbs;
    if !(is_named || start.config.transport == Transport::Auto && start.needs_network) {
        return Ok(None);
    }
    let wish = trial::gpu_direct_wish(start)?;
    let mut nic = match trial::open_nic(start)? {
        Ok(nic) => nic,
        Err(why) if is_named || wish == GpuDirect::On => {
            return Err(Error::Unavailable(format!("verbs cannot be used: {why}")));
        }
        Err(why) => {
            start.notes.push(format!("using mpi, not verbs: {why}"));
            start.fallbacks.extend(has_rdma_device().then_some(Fallback::FromVerbs));
            return Ok(None);
        }
    };
    start.notes.extend(nic.placement_warning());
    let mut gpu_direct = false;
    if wish != GpuDirect::Off {
        match trial::read_between_gpus(start, &mut nic)? {
            Ok(()) => gpu_direct = start.devices.iter().any(Device::is_cuda),
            Err(why) if wish == GpuDirect::On => {
                return Err(Error::Unavailable(format!(
                    "GPUDirect RDMA cannot be used: {why}; with GPUDirect auto or off, gets pass through \
                     host memory"
                )));
            }
            Err(why) => {
                start
                    .notes
                    .push(format!("not using GPUDirect RDMA, so gets pass through host memory: {why}"));
                start.fallbacks.push(Fallback::FromGpuDirect);
            }
        }
    }
    start.nic_name = Some(nic.name());
    start.claim(id, |_| Some(Path::Verbs));
    start.needs_network = false;
    let (connections, reads, reports) = Default::default();
    Ok(Some(Box::new(Verbs { id, nic, gpu_direct, regions: Cache::new(), connections, reads, reports })))
}

/// The kernel lists one even where this build, or the installed libibverbs, has no driver for it.
fn has_rdma_device() -> bool {
    Nic::is_any_listed()
        || std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut all| all.next().is_some())
}

impl From<nic::VerbsError> for Error {
    fn from(error: nic::VerbsError) -> Self {
        Self::Transport(error.to_string())
    }
}

/// Registers a range of `block` with the NIC: GPU memory by dma-buf, else by peer memory.
///
/// The block must outlive the result.
unsafe fn register(nic: &Registrar, block: &Block, address: u64, len: usize) -> Result<nic::Registration> {
    if let Some(gpu) = block.gpu() {
        use std::os::fd::AsRawFd;
        // SAFETY: the caller's promise.
        let by_dma_buf = |(fd, offset): (std::os::fd::OwnedFd, u64)| unsafe {
            nic.register(address, len, Some((fd.as_raw_fd(), offset))).ok()
        };
        if let Some(registration) = gpu.dma_buf(address, len).and_then(by_dma_buf) {
            return Ok(registration);
        }
        if !gpu.supports_peer_memory() {
            return Err(Error::Unavailable("the NIC cannot register this GPU's memory".into()));
        }
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { nic.register(address, len, None) }?)
}

impl Verbs {
    /// Registers `buffer`, or a staging buffer in its place. `ready` gets the region, and the one it covers.
    fn cover<T>(
        &mut self,
        services: &mut Services,
        buffer: &Buffer,
        prepared: &mut Prepared,
        ready: impl FnOnce(Arc<MemoryRegion>, &Buffer) -> T,
    ) -> Result<Attempt<T>> {
        let made = prepared.take::<(nic::Registration, Arc<Block>)>();
        let (buffer, mode) = match (&prepared.staging, services.registry.mode) {
            (None, _) if buffer.on_gpu() && !self.gpu_direct => return Ok(Attempt::Stage),
            (None, mode) => (buffer, mode),
            // A staging buffer lasts for one message, so it is its arena that is registered once.
            (Some(staging), Registration::Once) => (staging, Registration::Pool),
            (Some(staging), mode) => (staging, mode),
        };
        let region = match (self.regions.find(buffer, mode), made) {
            (Some(cached), _) => cached.registered.clone(),
            (None, Some(made)) => self.regions.admit(&mut services.registry, buffer, mode, made?.0)?,
            (None, None) => {
                let (Extent { block, base, len }, nic) =
                    (services.registry.extent(buffer, mode)?, self.nic.registrar());
                // SAFETY: the block stays with the registration, here and then in `Registered`.
                return Attempt::prepare(move || Ok((unsafe { register(&nic, &block, base, len)? }, block)));
            }
        };
        Ok(Attempt::Ready(ready(region, buffer)))
    }

    /// Gives a read to the NIC, or keeps it until that is possible.
    fn post(&mut self, services: &mut Services, get: u64) {
        let Some(read) = self.reads.get_mut(&get) else { return };
        let connection = self.connections.entry(read.from).or_default();
        if connection.is_lost {
            self.reads.remove(&get);
            services.events.push_back(Event::Cancelled(Ticket::Get(get)));
        } else if !connection.is_confirmed {
            read.stage = ReadStage::Parked;
            connection.parked.push(get);
        } else {
            (read.stage, services.wants_poll) = (ReadStage::Posted(connection.generation), true);
            let request = nic::Read {
                id: get,
                local_address: read.landing.address(),
                local_key: read.region.handle.local_key(),
                remote_address: read.remote[0],
                remote_key: read.remote[1] as u32,
                len: read.landing.len(),
            };
            // SAFETY: `reads` keeps the landing and its registration until the NIC reports the read.
            unsafe { self.nic.read(read.from.0, request) };
        }
    }

    /// A failure on the current connection breaks that, and counts against the read.
    fn retry(&mut self, services: &mut Services, get: u64, cause: &str) {
        let Some(read) = self.reads.get_mut(&get) else { return };
        let (rank, connection) = (read.from, self.connections.entry(read.from).or_default());
        if read.stage == ReadStage::Posted(connection.generation) && !connection.is_lost {
            (connection.generation, connection.is_confirmed) = (connection.generation + 1, false);
            services.events.push_back(Event::Reconnect(rank));
            read.failures += 1;
        }
        if read.failures < READ_ATTEMPTS {
            return self.post(services, get);
        }
        self.reads.remove(&get);
        let error = format!("an RDMA read from rank {rank} failed {READ_ATTEMPTS} times: {cause}");
        services.events.push_back(Event::Failed(Ticket::Get(get), Error::Transport(error)));
    }
}

impl Provider for Verbs {
    fn expose(
        &mut self,
        services: &mut Services,
        bytes: &Buffer,
        _: Rank,
        prepared: &mut Prepared,
    ) -> Result<Attempt<Exposed>> {
        let (id, (kind, serving)) = match prepared.staging {
            Some(_) => (self.id, (STAGED_ON_REQUEST, Serving::OnRequest)),
            None => (self.id, (READABLE, Serving::Never)),
        };
        self.cover(services, bytes, prepared, |region, readable| {
            let source = Descriptor::new(id, kind, [readable.address(), region.handle.remote_key().into()]);
            Exposed { source, serving, hold: Some(region) }
        })
    }

    fn serve(&mut self, services: &mut Services, Serve { to, get, .. }: Serve) {
        services.events.push_back(Event::Tell(to, Descriptor::new(self.id, SERVED, [get, 0])));
    }

    fn locate(
        &mut self,
        services: &mut Services,
        _: Rank,
        source: &Descriptor,
        destination: &Buffer,
        _: &Device,
        prepared: &mut Prepared,
    ) -> Result<Attempt<Located>> {
        let sender_stages = source.kind == STAGED_ON_REQUEST;
        self.cover(services, destination, prepared, |region, _| Located::ByRead {
            hold: Some(region),
            sender_stages,
        })
    }

    fn read(&mut self, services: &mut Services, Read { ticket, from, part, source, landing, hold }: Read) {
        let (Ticket::Get(get), Some(Ok(region))) = (ticket, hold.map(Arc::downcast)) else {
            let error = Error::Transport("an RDMA read has no registered destination".into());
            return services.events.push_back(Event::Failed(ticket, error));
        };
        let (remote, stage) = (source.words, ReadStage::Requested);
        self.reads.insert(get, RdmaRead { from, remote, region, landing, stage, failures: 0 });
        match source.kind {
            STAGED_ON_REQUEST => services.events.push_back(Event::Request { from, part, get }),
            _ => self.post(services, get),
        }
    }

    fn hear(&mut self, services: &mut Services, from: Rank, message: Descriptor) {
        let get = message.words[0];
        if self.reads.get(&get).is_some_and(|read| read.from == from && read.stage == ReadStage::Requested) {
            self.post(services, get);
        }
    }

    fn poll(&mut self, services: &mut Services) -> Result<()> {
        let mut reports = std::mem::take(&mut self.reports);
        self.nic.poll(&mut reports)?;
        for (get, _, result) in reports.drain(..) {
            match result {
                Ok(()) => {
                    services.events.extend(self.reads.remove(&get).map(|_| Event::Landed(Ticket::Get(get))))
                }
                Err(cause) => self.retry(services, get, &cause),
            }
        }
        self.reports = reports;
        services.wants_poll |= self.nic.has_reads();
        Ok(())
    }

    fn unregister(&mut self, _: &mut Services, keys: &[u64]) {
        keys.iter().for_each(|key| drop(self.regions.0.remove(key)));
    }

    fn open_connection(&mut self, peer: Rank) -> Result<Vec<u8>> {
        let connection = self.connections.entry(peer).or_default();
        (connection.generation, connection.is_confirmed) = (connection.generation + 1, false);
        Ok(self.nic.open_queue(peer.0)?)
    }

    fn connect(&mut self, peer: Rank, card: &[u8]) -> Result<()> {
        Ok(self.nic.connect_queue(peer.0, card)?)
    }

    fn confirm_connection(&mut self, services: &mut Services, peer: Rank) {
        let connection = self.connections.entry(peer).or_default();
        connection.is_confirmed = true;
        std::mem::take(&mut connection.parked).into_iter().for_each(|get| self.post(services, get));
    }

    fn lose(&mut self, services: &mut Services, peer: Rank) -> u64 {
        self.connections.entry(peer).or_default().is_lost = true;
        self.nic.close_queue(peer.0);
        services.wants_poll = true;
        self.reads.retain(|&get, read| {
            let waits_for_peer = read.from == peer && !matches!(read.stage, ReadStage::Posted(_));
            services.events.extend(waits_for_peer.then_some(Event::Cancelled(Ticket::Get(get))));
            !waits_for_peer
        });
        0
    }
}
