//! The edges that leave the PE. Only these have operations in the endpoint.

use device_buffer::{Buffer, Notice, Offer, Port, Route, SendSet, Stream};

use crate::chare::{Gate, Iteration};
use crate::face::{Face, Faces};
use crate::grid::ChareId;
use crate::kernels::storage::SharedHalos;
use crate::options::Exchange;
use crate::plan::Plan;
use crate::share::Share;
use crate::{Failure, Result};

/// An offer's tag names its reader by id, and an operation's token names it by slot.
fn label(chare: u32, face: Face, message: Iteration) -> u64 {
    u64::from(chare) << 35 | u64::from(face.0) << 32 | u64::from(message)
}

fn unlabel(label: u64) -> (u32, Face, Iteration) {
    ((label >> 35) as u32, Face((label >> 32) as u8 & 7), label as Iteration)
}

/// What a notice means to the chare in a slot.
pub(super) enum News {
    Published(Iteration, Face),
    Landed(Face),
    Read(Iteration, Faces),
    /// A get that had to wait for its buffer can start.
    Wanted(Iteration, Face),
    Nothing,
}

#[derive(Default)]
struct Inlet {
    /// Away while a get is in flight.
    ghost: Option<Buffer>,
    offers: Vec<Offer>,
    wanted: Option<Iteration>,
}

struct Outpost {
    /// Under a guarded policy, each is away while it is being read.
    sets: Vec<Option<SendSet>>,
    routes: Vec<Route>,
    sends: Faces,
    inlets: [Inlet; 6],
    /// Kernels use the whole ghost set, so it must not return to the pool even if it has no inlet.
    _ghosts: Buffer,
}

pub(super) struct Border {
    gate: Gate,
    ids: Vec<ChareId>,
    outposts: Vec<Outpost>,
    outstanding: usize,
}

impl Border {
    pub fn new(plan: &Plan, share: &Share, halos: Vec<SharedHalos>) -> Result<Self> {
        let outpost =
            |((&id, wiring), SharedHalos { sets, mut ghosts }): ((&ChareId, &crate::share::Wiring), _)| {
                let bytes = |face: Face| {
                    let words = plan.layout.message_words(plan.grid.extent(id).1, face) as usize;
                    let start = plan.layout.face_offset_bytes(face);
                    start..start + if plan.exchange == Exchange::Halo { 8 * words } else { 0 }
                };
                let sends = wiring.sends.without(wiring.local);
                let route = |face: Face| {
                    let reader = plan.grid.neighbour(id, face)?;
                    Some(Route::new(
                        bytes(face),
                        plan.placement.owner(reader),
                        label(reader.0, face.opposite(), 0),
                    ))
                };
                let (mut inlets, mut taken) = (<[Inlet; 6]>::default(), 0);
                for face in wiring.receives.without(wiring.local).iter() {
                    ghosts.split_to(bytes(face).start - taken)?;
                    inlets[face.index()].ghost = Some(ghosts.split_to(bytes(face).len())?);
                    taken = bytes(face).end;
                }
                let sets = sets.into_iter().map(SendSet::new).map(Some).collect();
                Ok(Outpost {
                    sets,
                    routes: sends.iter().filter_map(route).collect(),
                    sends,
                    inlets,
                    _ghosts: ghosts,
                })
            };
        let outposts = share.ids.iter().zip(&share.wiring).zip(halos).map(outpost).collect::<Result<_>>()?;
        Ok(Self { gate: plan.gate(), ids: share.ids[..share.boundary].to_vec(), outposts, outstanding: 0 })
    }

    pub fn is_drained(&self) -> bool {
        self.outstanding == 0
    }

    /// Publishes a message that the work on `stream` packs.
    pub fn send(&mut self, port: &mut Port, slot: u32, message: Iteration, stream: &Stream) -> Result<()> {
        let outpost = &mut self.outposts[slot as usize];
        if outpost.routes.is_empty() {
            return Ok(());
        }
        let home = &mut outpost.sets[self.gate.set_of(message)];
        let set = match self.gate.guards() {
            true => home.take(),
            // SAFETY: this is the deliberate race. The `unguarded` and `double` policies exist to repack
            // while a neighbour may read, and the checks report what comes of it. With several host
            // threads that is a data race, which Rust leaves undefined. It is confined to these policies,
            // and to cells that kernels reach by raw pointers and never use as an address or a length.
            false => home.as_ref().map(|set| SendSet::new(unsafe { set.buffer().alias() })),
        };
        let set = set.ok_or_else(|| Failure::internal("a send set was packed while it was being read"))?;
        outpost.routes.iter_mut().for_each(|route| route.tag = route.tag >> 32 << 32 | u64::from(message));
        port.send_set(set, &outpost.routes, stream, label(slot, Face(0), message));
        self.outstanding += 1;
        Ok(())
    }

    pub fn get(
        &mut self,
        port: &mut Port,
        slot: u32,
        face: Face,
        message: Iteration,
        stream: &Stream,
    ) -> Result<()> {
        let inlet = &mut self.outposts[slot as usize].inlets[face.index()];
        let Some(ghost) = inlet.ghost.take() else {
            inlet.wanted = Some(message);
            return Ok(());
        };
        let offered = inlet.offers.iter().position(|offer| unlabel(offer.tag()).2 == message);
        let offer = inlet.offers.swap_remove(offered.ok_or_else(|| Failure::internal("a get has no offer"))?);
        port.get(offer, ghost, stream, label(slot, face, message));
        self.outstanding += 1;
        Ok(())
    }

    pub fn interpret(&mut self, notice: Notice) -> Result<(u32, News)> {
        Ok(match notice {
            Notice::Offer(offer) => {
                let (reader, face, message) = unlabel(offer.tag());
                let slot = self
                    .ids
                    .binary_search(&ChareId(reader))
                    .map_err(|_| Failure::internal("an offer went astray"))?;
                self.outposts[slot].inlets[face.index()].offers.push(offer);
                (slot as u32, News::Published(message, face))
            }
            Notice::Ordered { token } => {
                let (slot, face, _) = unlabel(token);
                (slot, News::Landed(face))
            }
            Notice::Got { token, buffer, outcome } => {
                outcome.into_result()?;
                self.outstanding -= 1;
                let (slot, face, _) = unlabel(token);
                let inlet = &mut self.outposts[slot as usize].inlets[face.index()];
                inlet.ghost = Some(buffer);
                (slot, inlet.wanted.take().map_or(News::Nothing, |message| News::Wanted(message, face)))
            }
            Notice::Sent { token, set, outcome } => {
                outcome.into_result()?;
                self.outstanding -= 1;
                let (slot, _, message) = unlabel(token);
                let outpost = &mut self.outposts[slot as usize];
                outpost.sets[self.gate.set_of(message)].get_or_insert(set);
                (slot, News::Read(message, outpost.sends))
            }
            Notice::Lost(error) => return Err(error.into()),
            _ => (0, News::Nothing),
        })
    }
}
