//! Not zero-copy: the sender copies each part to host memory, and sends that right behind the offer.

use super::provider::{
    Attempt, Descriptor, Exposed, Located, Peek, Prepared, Provider, Read, Serve, Services, Serving,
};
use super::start_up::{Opened, StartUp};
use crate::wire::Lane;
use crate::{Buffer, Device, Error, Path, Rank, Result, Transport};

pub(super) struct Staged {
    pub id: u8,
}

/// It is used only if it is asked for, and then for every peer, the rank itself too.
pub(super) fn open(start: &mut StartUp, id: u8) -> Result<Opened> {
    if start.config.transport != Transport::Staged {
        return Ok(None);
    }
    let own = start.world.rank();
    start.claim(id, |peer| Some(if peer == own { Path::Local } else { Path::Mpi }));
    Ok(Some(Box::new(Staged { id })))
}

impl Provider for Staged {
    fn expose(
        &mut self,
        _: &mut Services,
        _: &Buffer,
        _: Rank,
        prepared: &mut Prepared,
    ) -> Result<Attempt<Exposed>> {
        if prepared.staging.is_none() {
            return Ok(Attempt::Stage);
        }
        Exposed::ready(Descriptor::new(self.id, 0, [0; 2]), Serving::WithOffer, None)
    }

    fn serve(&mut self, services: &mut Services, Serve { to, part, bytes, .. }: Serve) {
        services.payloads.send(to, Lane::Staged, bytes, part);
    }

    fn peek(&self, _: Rank, _: &Descriptor) -> Peek {
        Peek::Pushed
    }

    fn locate(
        &mut self,
        _: &mut Services,
        _: Rank,
        _: &Descriptor,
        _: &Buffer,
        _: &Device,
        _: &mut Prepared,
    ) -> Result<Attempt<Located>> {
        Err(Error::Transport("the offer's bytes were never received".into()))
    }

    fn read(&mut self, services: &mut Services, Read { ticket, from, landing, .. }: Read) {
        services.payloads.receive(from, Lane::Staged, landing, ticket);
    }
}
