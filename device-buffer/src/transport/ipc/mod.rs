//! Between the processes of one host: the sender exports its memory, and the receiver maps it and copies.
//!
//! An export that outlives a message is a *region*. The sender announces it to each receiver before the
//! first offer in it, and revokes it when its buffer or pool is dropped. Under per-message registration the
//! export travels in the offer instead, and its mapping ends before the get is acknowledged.
//!
//! # Invariants
//!
//! - A region's block is kept until each receiver has said that it is unmapped, has let go of this rank
//!   altogether, or has closed its file (see `presence.rs`). CUDA forbids freeing it sooner.
//! - Nothing of a lost peer's is mapped anew.

mod presence;
mod trial;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use presence::Presence;

use super::provider::{
    Attempt, Descriptor, Event, Exposed, Located, Peek, Prepared, Provider, Residence, Services, Serving,
};
use super::start_up::{Opened, StartUp};
use crate::device::host::Memory;
use crate::memory::export::{Export, Mapping};
use crate::memory::registration::{Cache, Extent};
use crate::memory::{Block, orphans};
use crate::{Buffer, Device, Error, Path, Rank, Registration, Result, Transport};

// The kinds of offer.
/// The words are a region's id and an offset in it.
const IN_REGION: u8 = 0;
/// The blob is an export for this message alone.
const EXPORTED: u8 = 1;

// The kinds of message. The first word is a region's id.
/// The blob is its export.
const ANNOUNCE: u8 = 2;
const REVOKE: u8 = 3;
const UNMAPPED: u8 = 4;

/// Under per-message registration each get maps its source, and Linux allows a process only so many
/// mappings (`vm.max_map_count`, often 65,530). The gets beyond this number wait their turn.
const MAX_MAPPED_GETS: usize = 8192;

struct Ipc {
    id: u8,
    /// Whether a buffer that cannot be exported may go another way.
    may_fall_back: bool,
    /// This rank's regions, each with the peers that it has been announced to.
    exports: Cache<Export, Vec<Rank>>,
    /// Those that have been revoked, by the peer that has yet to unmap them.
    revoked: BTreeMap<(Rank, u64), Arc<Block>>,
    have_let_go: BTreeSet<Rank>,
    /// The peers' regions.
    regions: BTreeMap<(Rank, u64), Region>,
    /// Each mapping for one message holds a clone.
    mapping_permits: Arc<()>,
    presence: Presence,
}

/// A range of a peer's memory, with a mapping for each of this rank's devices that has read it.
struct Region {
    export: Export,
    mappings: Vec<(Option<usize>, Arc<Mapped>)>,
}

impl Region {
    #[inline]
    fn mapped(&self, gpu: Option<usize>) -> Option<&Arc<Mapped>> {
        self.mappings.iter().find(|(ordinal, _)| *ordinal == gpu).map(|(_, mapped)| mapped)
    }
}

struct Mapped {
    mapping: Mapping,
    _presence: Arc<Option<Memory>>,
    _turn: Option<Arc<()>>,
}

/// Takes the peers on this host that this rank can read, and that can read it.
pub(super) fn open(start: &mut StartUp, id: u8) -> Result<Opened> {
    let transport = start.config.transport;
    if start.world.size() == 1 || !matches!(transport, Transport::Auto | Transport::Ipc) {
        return Ok(None);
    }
    let failures = trial::read_every_neighbour(start)?;
    let failure = failures.iter().enumerate().find_map(|(rank, failures)| {
        let (peer, why) = failures.first()?;
        Some(format!("rank {rank} cannot map the memory of rank {peer} ({why})"))
    });
    let first = &start.members[0].process;
    let elsewhere = start.members.iter().find(|member| !member.process.shares_host_with(first));
    let gap = failure.clone().or_else(|| {
        elsewhere.map(|other| {
            format!("the ranks are on several hosts ({} and {})", first.host, other.process.host)
        })
    });
    if let Some(why) = gap.as_ref().filter(|_| transport == Transport::Ipc) {
        return Err(Error::Unavailable(format!("ipc cannot be used: {why}; use the auto or mpi transport")));
    }
    start.notes.extend(failure.map(|why| format!("not using ipc everywhere on one host: {why}")));
    start.needs_network = gap.is_some();

    let own = start.world.rank();
    let failed =
        |reader: Rank, source: Rank| failures[reader.index()].iter().any(|(peer, _)| *peer == source);
    let neighbours: BTreeSet<_> = start.ranks_on_this_host().collect();
    let works = |peer| neighbours.contains(&peer) && !failed(own, peer) && !failed(peer, own);
    start.can_share_memory = start.claim(id, |peer| works(peer).then_some(Path::Ipc));
    Ok(Some(Box::new(Ipc {
        id,
        may_fall_back: transport == Transport::Auto,
        exports: Cache::new(),
        revoked: BTreeMap::new(),
        have_let_go: BTreeSet::new(),
        regions: BTreeMap::new(),
        mapping_permits: Arc::default(),
        presence: Presence::gather(start.world, &start.can_share_memory, start.patience)?,
    })))
}

fn unpack(descriptor: &Descriptor) -> Result<Export> {
    let export = descriptor.blob.as_ref().and_then(|blob| postcard::from_bytes(blob).ok());
    export.ok_or_else(|| Error::Transport("an export is garbled; run one build on all ranks".into()))
}

impl Ipc {
    fn pack(&self, kind: u8, region: u64, export: &Export) -> Descriptor {
        let blob = postcard::to_stdvec(export).ok().map(Box::new);
        Descriptor { blob, ..Descriptor::new(self.id, kind, [region, 0]) }
    }

    /// The first use of some memory by some peer.
    #[inline(never)]
    fn export(
        &mut self,
        services: &mut Services,
        bytes: &Buffer,
        to: Rank,
        prepared: &mut Prepared,
    ) -> Result<Attempt<Exposed>> {
        let mode = services.registry.mode;
        let region = match (self.exports.find(bytes, mode), prepared.take::<Export>()) {
            (Some(cached), _) => cached.registered.clone(),
            (None, None) => {
                let Extent { block, base, len } = services.registry.extent(bytes, mode)?;
                return Attempt::prepare(move || Export::new(&block, base, len));
            }
            // The application's own memory may be of a kind that cannot be exported.
            (None, Some(Err(Error::Unavailable(_) | Error::Device(_))))
                if self.may_fall_back && bytes.lease.pool.is_none() =>
            {
                return Ok(Attempt::Unsuited);
            }
            (None, Some(export)) => self.exports.admit(&mut services.registry, bytes, mode, export?)?,
        };
        if mode == Registration::PerMessage {
            return Exposed::ready(self.pack(EXPORTED, 0, &region.handle), Serving::Never, Some(region));
        }
        self.exports.find(bytes, mode).into_iter().for_each(|cached| cached.note.push(to));
        services.events.push_back(Event::Tell(to, self.pack(ANNOUNCE, region.id, &region.handle)));
        self.expose(services, bytes, to, prepared)
    }

    fn map(&self, export: Export, device: &Device, turn: Option<Arc<()>>) -> Result<Attempt<Located>> {
        let (device, presence) = (device.clone(), self.presence.own.clone());
        Attempt::prepare(move || {
            Ok(Arc::new(Mapped { mapping: export.map(&device)?, _presence: presence, _turn: turn }))
        })
    }
}

impl Provider for Ipc {
    fn expose(
        &mut self,
        services: &mut Services,
        bytes: &Buffer,
        to: Rank,
        prepared: &mut Prepared,
    ) -> Result<Attempt<Exposed>> {
        match self.exports.find(bytes, services.registry.mode) {
            Some(cached) if cached.note.contains(&to) => {
                let words = [cached.registered.id, bytes.address() - cached.registered.base];
                Exposed::ready(Descriptor::new(self.id, IN_REGION, words), Serving::Never, None)
            }
            _ => self.export(services, bytes, to, prepared),
        }
    }

    fn peek(&self, from: Rank, source: &Descriptor) -> Peek {
        let [region, offset] = source.words;
        match self.regions.get(&(from, region)).and_then(|region| region.mapped(None)) {
            Some(mapped) if source.kind == IN_REGION => Peek::At(mapped.mapping.address() + offset),
            _ => Peek::Nothing,
        }
    }

    fn locate(
        &mut self,
        services: &mut Services,
        from: Rank,
        source: &Descriptor,
        _: &Buffer,
        device: &Device,
        prepared: &mut Prepared,
    ) -> Result<Attempt<Located>> {
        let ([region, offset], fresh) = (source.words, prepared.take::<Arc<Mapped>>().transpose()?);
        let mapped = match (source.kind, fresh) {
            (EXPORTED, Some(fresh)) => fresh,
            (EXPORTED, None) if Arc::strong_count(&self.mapping_permits) > MAX_MAPPED_GETS => {
                return Ok(Attempt::Later);
            }
            (EXPORTED, None) => return self.map(unpack(source)?, device, Some(self.mapping_permits.clone())),
            (_, fresh) => {
                let Some(region) = self.regions.get_mut(&(from, region)) else {
                    services.events.extend(fresh.map(|spare| Event::Release(from, spare, None)));
                    return Err(Error::Transport("the offer's registration has ended".into()));
                };
                match (region.mapped(device.ordinal()).cloned(), fresh) {
                    // Another thread may have mapped it meanwhile.
                    (Some(known), fresh) => {
                        services.events.extend(fresh.map(|spare| Event::Release(from, spare, None)));
                        known
                    }
                    (None, Some(fresh)) => {
                        region.mappings.push((device.ordinal(), fresh.clone()));
                        fresh
                    }
                    (None, None) => {
                        let export = region.export.clone();
                        return self.map(export, device, None);
                    }
                }
            }
        };
        let address = mapped.mapping.address() + offset;
        Ok(Attempt::Ready(Located::At { address, residence: Residence::KernelReadable, hold: Some(mapped) }))
    }

    fn hear(&mut self, services: &mut Services, from: Rank, message: Descriptor) {
        let key = (from, message.words[0]);
        match message.kind {
            // If it is garbled, the gets from it fail.
            ANNOUNCE => self
                .regions
                .extend(unpack(&message).map(|export| (key, Region { export, mappings: Vec::new() }))),
            REVOKE => {
                let (region, answer) =
                    (self.regions.remove(&key), Descriptor::new(self.id, UNMAPPED, message.words));
                services.events.push_back(Event::Release(from, Arc::new(region), Some(answer)));
            }
            _ => drop(self.revoked.remove(&key)),
        }
    }

    fn unregister(&mut self, services: &mut Services, keys: &[u64]) {
        for cached in keys.iter().filter_map(|key| self.exports.0.remove(key)) {
            let region = cached.registered.id;
            // A lost peer is told nothing. But if it is only silent, it still has the region mapped.
            for peer in cached.note.into_iter().filter(|peer| !self.have_let_go.contains(peer)) {
                self.revoked.insert((peer, region), cached.registered.block.clone());
                services.events.push_back(Event::Tell(peer, Descriptor::new(self.id, REVOKE, [region, 0])));
            }
        }
    }

    fn lose(&mut self, services: &mut Services, peer: Rank) -> u64 {
        let keys: Vec<_> = self.regions.range((peer, 0)..=(peer, u64::MAX)).map(|(&key, _)| key).collect();
        let regions: Vec<_> = keys.iter().filter_map(|key| self.regions.remove(key)).collect();
        if !regions.is_empty() {
            services.events.push_back(Event::Release(peer, Arc::new(regions), None));
        }
        0
    }

    fn on_peer_released_memory(&mut self, _: &mut Services, peer: Rank, _: u64) {
        self.have_let_go.insert(peer);
        self.revoked.retain(|&(importer, _), _| importer != peer);
    }
}

impl Drop for Ipc {
    fn drop(&mut self) {
        let announced = self.exports.0.values();
        let announced =
            announced.flat_map(|cached| cached.note.iter().map(|peer| (peer, &cached.registered.block)));
        for (peer, block) in announced.chain(self.revoked.iter().map(|((peer, _), block)| (peer, block))) {
            if !self.have_let_go.contains(peer) {
                orphans::keep_until_closed(self.presence.files.get(peer).cloned(), block);
            }
        }
        orphans::free_unmapped();
    }
}
