//! One PE's part in moving chares. Like a driver, it never blocks on another PE.
//!
//! Every PE has drained at the same round, and knows the same moves. A chare's state is only the cells of its
//! current field. That field is offered where it lies, and its new PE gets it straight into a free field. It
//! becomes free itself only with its source completion. Chares that stay are not touched.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use device_buffer::{Buffer, Notice, Offer, Port, Route, SendSet, Stream, Transfer};
use halo_pattern::{BlockId, Owners};
use serde::{Deserialize, Serialize};

use super::pe::{DeviceResources, Pe};
use crate::Result;
use crate::config::{Iteration, Move, Placement, Settings};
use crate::kernels::{Kernels, MovableFields};
use crate::splitmix::mix;

/// What PEs hold after a migration. Summed over the job, it shows a chare that was lost, doubled or spoilt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Census {
    chares: u64,
    /// The sum of a hash of each one's id.
    ids: u64,
    /// If messages are checked: the digest of the cells that arrived, less that of the cells that left.
    pub digest_gained: u64,
}

impl Census {
    pub fn of(chares: impl Iterator<Item = BlockId>) -> Self {
        chares.map(|chare| Self { chares: 1, ids: mix(u64::from(chare.0) + 1), digest_gained: 0 }).sum()
    }

    /// Fails unless this census of the job has each of the `expected` chares once.
    pub fn require_all(self, expected: Self) -> Result<()> {
        match (self.chares, self.ids) == (expected.chares, expected.ids) {
            true => Ok(()),
            false => Err(crate::Failure::internal(format!(
                "a migration lost or doubled a chare, and left {} of {}",
                self.chares, expected.chares
            ))),
        }
    }
}

impl std::iter::Sum for Census {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            chares: sum.chares + part.chares,
            ids: sum.ids.wrapping_add(part.ids),
            digest_gained: sum.digest_gained.wrapping_add(part.digest_gained),
        })
    }
}

pub(crate) struct Migration {
    round: Iteration,
    next: Placement,
    fields: MovableFields,
    stream: Stream,
    /// The chares that come here; sorted.
    arrivals: Vec<BlockId>,
    /// Their offers that wait for free fields, and the other field of each whose get is in flight.
    offers: VecDeque<Offer>,
    other_fields: HashMap<BlockId, Buffer>,
    /// From the field that each arrival came into, to its other one. They share launches at the end.
    duplications: Vec<Transfer>,
    /// The arrivals and the departures that are not complete.
    unfinished: usize,
    digest_departed: u64,
}

impl Migration {
    /// Offers the chares that leave. `next` is the placement after the moves. The PE may not iterate until `finish`.
    pub fn begin(
        pe: &mut Pe,
        port: &mut Port,
        shared: &DeviceResources,
        round: Iteration,
        now: Duration,
        moves: &[Move],
        next: &Placement,
    ) -> Result<Self> {
        let (own, stream) = (pe.table.pe(), pe.stream.clone());
        let mut arrivals: Vec<_> = moves.iter().filter(|to| to.to == own).map(|to| to.chare).collect();
        arrivals.sort_unstable();
        let departures: Vec<_> = moves.iter().filter(|from| pe.placement.owner(from.chare) == own).collect();
        let digest_departed = pe.digest_of_moved(round, |chare| next.owner(chare) != own)?;
        let mut fields = pe.kernels.storage.take_fields()?;
        fields.make_room(
            shared.spec,
            pe.table.blocks().len() + arrivals.len() - departures.len(),
            shared.pool,
            &pe.workspace,
        )?;

        for &&Move { chare, to } in &departures {
            let [mut current, mut other] = fields.remove(chare)?;
            if shared.spec.arrays.with_state(round) == 1 {
                std::mem::swap(&mut current, &mut other);
            }
            let bytes = shared.spec.field_bytes(shared.spec.grid.extent(chare).1) as usize;
            let route = Route::new(0..bytes, next.home.address(to), chare.0.into());
            fields.free.push(other);
            port.send_set(SendSet::new(current), &[route], &stream, chare.0.into());
            pe.driver.observers().chare_left(now, chare, to);
        }
        for source in arrivals.iter().map(|&chare| pe.placement.pe_of(chare).rank) {
            // Waits then watch that rank, so its death cannot leave this PE waiting for an offer.
            (source != pe.address.rank).then(|| port.endpoint().connect(source)).transpose()?;
        }
        port.flush()?;
        Ok(Self {
            unfinished: arrivals.len() + departures.len(),
            next: next.clone(),
            offers: VecDeque::new(),
            other_fields: HashMap::new(),
            duplications: Vec::new(),
            round,
            fields,
            stream,
            arrivals,
            digest_departed,
        })
    }

    pub fn is_done(&self) -> bool {
        self.unfinished == 0
    }

    /// Returns whether anything moved.
    pub fn step(&mut self, pe: &mut Pe, port: &mut Port) -> Result<bool> {
        port.poll()?;
        let mut moved = false;
        while let Some(notice) = port.next_notice() {
            self.handle(notice)?;
            moved = true;
        }
        while let [.., _, _] = self.fields.free[..]
            && let Some(offer) = self.offers.pop_front()
            && let Some((current, other)) = self.fields.free.pop().zip(self.fields.free.pop())
        {
            let token = offer.tag();
            pe.driver.observers().chare_get_started(offer.from().rank != pe.address.rank);
            self.other_fields.insert(BlockId(token as u32), other);
            port.get(offer, current, &self.stream, token);
            moved = true;
        }
        Ok(moved)
    }

    fn handle(&mut self, notice: Notice) -> Result<()> {
        match notice {
            Notice::Offer(offer) => self.offers.push_back(offer),
            Notice::Sent { set, outcome, .. } => {
                outcome.into_result()?;
                self.fields.free.push(set.into_buffer());
                self.unfinished -= 1;
            }
            Notice::Got { token, buffer: current, outcome } => {
                outcome.into_result()?;
                let chare = BlockId(token as u32);
                let other = self
                    .other_fields
                    .remove(&chare)
                    .ok_or_else(|| crate::Failure::internal("a chare came twice"))?;
                // A padded field holds the cells outside the grid too, and updates expect those in both.
                let both =
                    Transfer { from: current.address(), to: other.address(), len: current.len() as u64 };
                self.duplications.push(both);
                self.fields.insert(chare, [current, other]);
                self.unfinished -= 1;
            }
            Notice::Lost(error) => return Err(error.into()),
            _ => {}
        }
        Ok(())
    }

    /// Builds the PE's tables anew, and packs its next messages. Every PE must finish before any begins to iterate.
    pub fn finish(
        self,
        pe: &mut Pe,
        port: &Port,
        settings: &Settings,
        shared: &DeviceResources,
        equip: impl FnOnce(&mut Kernels),
    ) -> Result<Census> {
        if !self.duplications.is_empty() {
            // SAFETY: a chare's fields are of one length, and are kept until the stream is idle.
            unsafe { self.stream.copy(&self.duplications)? };
        }
        self.stream.synchronize()?;
        pe.rebuild(settings, shared, self.next, self.fields, self.round, equip)?;
        for peer in pe.neighbouring_ranks() {
            port.endpoint().connect(peer)?;
        }
        let arrived = pe.digest_of_moved(self.round, |chare| self.arrivals.binary_search(&chare).is_ok())?;
        let held = pe.kernels.storage.blocks.iter().map(|block| BlockId(block.id));
        Ok(Census { digest_gained: arrived.wrapping_sub(self.digest_departed), ..Census::of(held) })
    }
}
