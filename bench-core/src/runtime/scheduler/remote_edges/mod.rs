//! The edges that leave the PE. Only these have operations in the endpoint.
//!
//! Edges travel in *bundles*: one offer, one get and one source completion serve all the messages from a
//! group of chares to another PE. With `--coalesce off`, each message is a bundle of one. Chares know nothing
//! of this. `sending` gathers their packs into sends, `receiving` gathers their requests into gets, and both
//! fan the endpoint's notices out again as [`EdgeEvent`]s.

mod receiving;
mod sending;

use device_buffer::Notice;
use halo_pattern::{BlockId, Direction, Directions};
pub(super) use receiving::Receivers;
pub(super) use sending::Senders;

use crate::Result;
use crate::config::Iteration;
use crate::kernels::halos::BundleName;

/// A bundle and one of its messages, in the 64 bits of an offer's tag.
fn tag((BlockId(reader), from): BundleName, message: Iteration) -> u64 {
    const DIRECTION_BITS: u32 = Direction::COUNT.next_power_of_two().ilog2();
    token(reader << DIRECTION_BITS | from.index() as u32, message)
}

/// A number and a message, in the 64 bits of an operation's token.
fn token(number: u32, message: Iteration) -> u64 {
    u64::from(number) << 32 | u64::from(message)
}

/// The two halves of a tag or a token.
fn split(bits: u64) -> (u32, Iteration) {
    ((bits >> 32) as u32, bits as Iteration)
}

/// What has happened to a chare.
#[derive(Clone, Copy)]
pub(super) enum EdgeEvent {
    /// The neighbour in this direction has offered a message.
    Published(Iteration, Direction),
    /// The message that it asked for from this direction is in place for its next update.
    GetOrdered(Direction),
    /// The source completion of its messages in these directions.
    SourceCompleted(Iteration, Directions),
}

pub(super) struct RemoteEdges {
    pub senders: Senders,
    pub receivers: Receivers,
}

impl RemoteEdges {
    pub fn is_drained(&self) -> bool {
        self.senders.is_drained() && self.receivers.is_drained()
    }

    /// Tells each chare that a notice concerns, by its slot.
    #[inline]
    pub fn interpret(&mut self, notice: Notice, tell: impl FnMut(u32, EdgeEvent)) -> Result<()> {
        match notice {
            Notice::Offer(offer) => self.receivers.on_offer(offer, tell)?,
            Notice::Ordered { token } => self.receivers.on_ordered(token, tell),
            Notice::Got { token, buffer, outcome } => {
                outcome.into_result()?;
                self.receivers.on_got(token, buffer, tell)
            }
            Notice::Sent { token, set, outcome } => {
                outcome.into_result()?;
                self.senders.on_sent(token, set, tell)
            }
            Notice::Lost(error) => return Err(error.into()),
            _ => {}
        }
        Ok(())
    }
}

/// A short list for each of some numbered owners, all in one allocation.
struct Lists<T> {
    items: Vec<T>,
    /// Where each owner's list begins, and then where the last one ends.
    starts: Vec<u32>,
}

impl<T> Lists<T> {
    /// Each list keeps the order in which its items come.
    fn new(owners: usize, owned: impl Iterator<Item = (u32, T)>) -> Self {
        let mut owned: Vec<_> = owned.collect();
        owned.sort_by_key(|&(owner, _)| owner);
        let starts =
            (0..=owners as u32).map(|owner| owned.partition_point(|&(of, _)| of < owner) as u32).collect();
        Self { items: owned.into_iter().map(|(_, item)| item).collect(), starts }
    }

    #[inline]
    fn range(&self, owner: u32) -> std::ops::Range<usize> {
        self.starts[owner as usize] as usize..self.starts[owner as usize + 1] as usize
    }

    #[inline]
    fn of(&self, owner: u32) -> &[T] {
        &self.items[self.range(owner)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_differ_for_any_chare_direction_and_message() {
        let chares = [0, 1, (1 << 22) - 1].map(BlockId);
        let names =
            chares.into_iter().flat_map(|chare| Directions::ALL.iter().map(move |from| (chare, from)));
        let tags: std::collections::BTreeSet<_> =
            names.map(|name| split(tag(name, Iteration::MAX))).collect();
        assert!(
            tags.len() == 3 * Direction::COUNT && tags.iter().all(|&(_, message)| message == Iteration::MAX)
        );
    }
}
