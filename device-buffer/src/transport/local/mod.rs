//! Within one address space: the offer names an address, and the receiver's stream copies from it.
//!
//! That serves a rank's sends to itself, and the simulator's one-sided path between virtual ranks.

use super::provider::{
    Attempt, Descriptor, Exposed, Located, Peek, Prepared, Provider, Residence, Services, Serving,
};
use super::start_up::{Opened, StartUp};
use crate::{Buffer, Device, Error, Path, Rank, Result};

/// The first word is the address. The second is the GPU's ordinal.
const IN_HOST: u8 = 0;
const ON_GPU: u8 = 1;

pub(super) struct Local {
    pub id: u8,
}

pub(super) fn open(start: &mut StartUp, id: u8) -> Result<Opened> {
    let own = start.world.rank();
    start.claim(id, |peer| (peer == own).then_some(Path::Local));
    Ok(Some(Box::new(Local { id })))
}

impl Provider for Local {
    fn expose(
        &mut self,
        _: &mut Services,
        bytes: &Buffer,
        _: Rank,
        _: &mut Prepared,
    ) -> Result<Attempt<Exposed>> {
        let (kind, ordinal) = bytes.lease.block.gpu().map_or((IN_HOST, 0), |gpu| (ON_GPU, gpu.ordinal()));
        Exposed::ready(
            Descriptor::new(self.id, kind, [bytes.address(), ordinal as u64]),
            Serving::Never,
            None,
        )
    }

    fn peek(&self, _: Rank, source: &Descriptor) -> Peek {
        if source.kind == IN_HOST { Peek::At(source.words[0]) } else { Peek::Nothing }
    }

    fn locate(
        &mut self,
        _: &mut Services,
        _: Rank,
        source: &Descriptor,
        _: &Buffer,
        device: &Device,
        _: &mut Prepared,
    ) -> Result<Attempt<Located>> {
        let [address, ordinal] = source.words;
        let residence = match ((source.kind == ON_GPU).then_some(ordinal as usize), device.ordinal()) {
            (source, reader) if source == reader => Residence::KernelReadable,
            (Some(source), Some(_)) => Residence::OtherGpu(source),
            (None, _) => Residence::Pageable,
            (Some(_), None) => {
                return Err(Error::Misuse(
                    "the offered buffer belongs to another kind of device than this stream".into(),
                ));
            }
        };
        Ok(Attempt::Ready(Located::At { address, residence, hold: None }))
    }
}
