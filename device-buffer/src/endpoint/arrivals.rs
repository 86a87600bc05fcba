//! Offers whose bytes were pushed. They are received into staging memory, and only then shown to the user.
//!
//! The bytes are on the wire already, and no later ones can pass them. So the receives are posted in the
//! order of the offers, by one thread at a time, and none may be left out.

use super::core::{ArrivalKey, Core, to_wire};
use super::pass::Locked;
use super::{Liveness, Offer};
use crate::transport::provider::{Read, Ticket};
use crate::{Buffer, Device, Result};

impl Locked<'_> {
    #[inline(never)]
    pub fn receive_pushed_bytes(&mut self) {
        if std::mem::replace(&mut self.is_posting_arrivals, true) {
            return;
        }
        let device = self.device.clone();
        while let Some((port, offer)) = self.unposted_arrivals.pop_front() {
            let memory = match self.allocate_staging(&device, offer.len) {
                Ok(staging) => Ok((staging.view(0..offer.len), Ok(staging))),
                // The bytes then go to ordinary memory and are thrown away. Only their get fails.
                Err(error) => self
                    .unlocked(|| Device::host(0)?.allocate(offer.len))
                    .map(|scratch| (scratch, Err(error))),
            };
            self.post_arrival(port, offer, memory);
        }
        self.is_posting_arrivals = false;
    }
}

impl Core {
    /// `memory` is where the bytes land, and what the offer will keep of them.
    fn post_arrival(&mut self, port: u16, mut offer: Offer, memory: Result<(Buffer, Result<Buffer>)>) {
        let (from, part, source) = (offer.from.rank, offer.part, offer.source.clone());
        match memory {
            _ if self.peer_error(from).is_some() => {}
            Ok((landing, kept)) => {
                offer.pushed = Some(Box::new(kept));
                let ticket = Ticket::Arrival(to_wire(self.arrivals.insert((port, offer))));
                if let Some(provider) = self.transports.provider(source.provider) {
                    provider.read(
                        &mut self.services,
                        Read { ticket, from, part, source: &source, landing, hold: None },
                    );
                }
                self.take_events();
            }
            Err(error) => {
                self.give_up(
                    from,
                    Liveness::Dead,
                    format!("this rank has no memory for what it sent ({error})"),
                );
            }
        }
    }

    pub fn deliver_arrival(&mut self, key: ArrivalKey) {
        if let Some((port, offer)) = self.arrivals.remove(key) {
            self.deliver(port, offer);
        }
    }
}
