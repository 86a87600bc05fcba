//! Trying `ipc` before it is chosen.

use crate::memory::export::Export;
use crate::transport::start_up::{StartUp, Trial, expect_bytes, signature};
use crate::{Error, Pool, Rank, Result, Transfer};

const PROBE_BYTES: usize = 8;

/// For each rank, the ranks on its host that it could not read, and why. Each of its devices reads each of
/// theirs. Collective.
pub(super) fn read_every_neighbour(start: &mut StartUp) -> Result<Vec<Vec<(Rank, String)>>> {
    let me = start.world.rank().index();
    let expose = |(index, device)| {
        let mut probe = Pool::new(device).allocate(PROBE_BYTES)?;
        probe.write(0, &signature(me, index, PROBE_BYTES))?;
        Ok((Export::new(&probe.lease.block, probe.address(), PROBE_BYTES)?, probe))
    };
    let exposed: Result<(Vec<_>, Vec<_>)> = start.devices.iter().enumerate().map(expose).collect();
    let own = exposed.as_ref().map(|(exports, _)| exports.clone()).map_err(Error::to_string);
    let exports: Vec<Trial<Vec<Export>>> = start.world.all_gather(&own, start.patience)?;
    let read = |peer: usize| -> Result<()> {
        for device in &start.devices {
            let (landing, stream) = (device.allocate(PROBE_BYTES)?, device.stream(Default::default())?);
            for (index, export) in exports[peer].clone().map_err(Error::Transport)?.iter().enumerate() {
                let mapping = export.map(device)?;
                let (from, to, len) = (mapping.address(), landing.address(), PROBE_BYTES as u64);
                // SAFETY: both ranges outlive the wait below.
                unsafe { stream.copy(&[Transfer { from, to, len }])? };
                stream.synchronize()?;
                expect_bytes(&landing, &signature(peer, index, PROBE_BYTES))?;
            }
        }
        Ok(())
    };
    let neighbours = start.ranks_on_this_host().map(Rank::index).filter(|&peer| peer != me);
    let failures = neighbours.filter_map(|peer| Some((Rank(peer as u32), read(peer).err()?.to_string())));
    let failures = failures.collect();
    start.world.all_gather(&failures, start.patience)
}
