//! A real get over each path, before it is chosen.
//!
//! A rank's failure travels inside the gathered values, so all ranks make the same collective calls
//! and end with the same error.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::ipc::Export;
use super::verbs::{Nic, Read, Registration};
use crate::registration::register_with;
use crate::world::{Patience, Process};
use crate::{Buffer, Config, Device, Error, Pool, Rank, Result, Transfer, World};

type Trial<T> = std::result::Result<T, String>;

const VERBS_TRIAL_LIMIT: Duration = Duration::from_secs(10);

/// A buffer that holds a value which only this rank would write.
fn signed(mut probe: Buffer, rank: usize) -> Result<Buffer> {
    probe.write(0, &signature(rank)).map(|()| probe)
}

fn signature(rank: usize) -> [u8; 8] {
    (0x6861_6c6f_0000_0000 + rank as u64).to_le_bytes()
}

fn expect_signature(landing: &Buffer, rank: usize) -> Result<()> {
    let mut found = [0; 8];
    landing.read(0, &mut found)?;
    if found == signature(rank) {
        Ok(())
    } else {
        Err(Error::Transport("a trial get read the wrong bytes".into()))
    }
}

/// For each rank, the ranks on its host that it could not read, and why.
pub(super) fn try_ipc(
    world: &World,
    device: &Device,
    processes: &[Process],
    patience: Patience,
) -> Result<Vec<Vec<(Rank, String)>>> {
    let me = world.rank().index();
    let probe = Pool::new(device).allocate(8).and_then(|probe| signed(probe, me));
    let export = probe
        .as_ref()
        .map_err(Error::clone)
        .and_then(|probe| Export::new(&probe.lease.block, probe.address(), 8));
    let exports: Vec<Trial<Export>> =
        world.all_gather(&export.map_err(|error| error.to_string()), patience)?;
    let read = |peer: usize| {
        let mapping = exports[peer].as_ref().map_err(|why| Error::Transport(why.clone()))?.map(device)?;
        let (landing, stream) = (device.allocate(8)?, device.stream(Default::default())?);
        // SAFETY: both ranges outlive the wait below.
        unsafe { stream.copy(&[Transfer { from: mapping.address(), to: landing.address(), len: 8 }])? };
        stream.synchronize()?;
        expect_signature(&landing, peer)
    };
    let neighbours =
        (0..world.size()).filter(|&peer| peer != me && processes[peer].shares_host_with(&processes[me]));
    let failures = neighbours.filter_map(|peer| Some((Rank(peer as u32), read(peer).err()?.to_string())));
    world.all_gather(&failures.collect(), patience)
}

#[derive(Serialize, Deserialize)]
struct RingCard {
    for_next: Vec<u8>,
    for_previous: Vec<u8>,
    address: u64,
    key: u32,
}

/// Each rank reads from the next, on queue pairs that are closed again.
pub(super) fn try_verbs(
    world: &World,
    config: &Config,
    processes: &[Process],
    patience: Patience,
) -> Result<Trial<Nic>> {
    const NEXT: u32 = u32::MAX;
    const PREVIOUS: u32 = u32::MAX - 1;
    let (me, size) = (world.rank().index(), world.size());
    let (next, previous) = ((me + 1) % size, (me + size - 1) % size);
    let first_failure = |errors: &mut dyn Iterator<Item = Option<&String>>| {
        let (rank, why) = errors.enumerate().find_map(|(rank, why)| Some((rank, why?)))?;
        Some(format!("on rank {rank} ({}): {why}", processes[rank].host))
    };
    let open = || -> Result<(Nic, Buffer, Registration, RingCard)> {
        let place = processes[..me].iter().filter(|other| other.shares_host_with(&processes[me])).count();
        let mut nic = Nic::open(config.nic.as_deref(), config.nic_port, config.nic_gid_index, place)?;
        let probe = signed(Device::host(0)?.allocate(16)?, me)?;
        let registration = register(&nic, &probe)?;
        let (for_next, for_previous) = (nic.open_queue(NEXT)?, nic.open_queue(PREVIOUS)?);
        let card =
            RingCard { for_next, for_previous, address: probe.address(), key: registration.remote_key() };
        Ok((nic, probe, registration, card))
    };
    let (own, card) = match open() {
        Ok((nic, probe, registration, card)) => (Some((nic, probe, registration)), Ok(card)),
        Err(error) => (None, Err(error.to_string())),
    };
    let cards: Vec<Trial<RingCard>> = world.all_gather(&card, patience)?;
    let failure = first_failure(&mut cards.iter().map(|card| card.as_ref().err()));
    let (Some((mut nic, mut probe, registration)), Ok(ahead), Ok(behind), None) =
        (own, &cards[next], &cards[previous], &failure)
    else {
        return Ok(Err(failure.unwrap_or_default()));
    };

    let connected = nic
        .connect_queue(NEXT, &ahead.for_previous)
        .and_then(|()| nic.connect_queue(PREVIOUS, &behind.for_next));
    world.barrier(patience)?;
    let _signature = probe.split_to(8)?;
    let read = connected.map_err(Error::from).and_then(|()| {
        let (local_address, local_key) = (probe.address(), registration.local_key());
        // SAFETY: the probe stays registered until the queues are closed below.
        unsafe {
            nic.read(
                NEXT,
                Read {
                    id: 0,
                    local_address,
                    local_key,
                    remote_address: ahead.address,
                    remote_key: ahead.key,
                    len: 8,
                },
            );
        }
        let (start, mut done) = (Instant::now(), Vec::new());
        while done.is_empty() && start.elapsed() < VERBS_TRIAL_LIMIT {
            nic.poll(&mut done)?;
            std::thread::yield_now();
        }
        done.pop().map_or(Err("no answer".into()), |(.., result)| result).map_err(|why| {
            Error::Transport(format!(
                "a trial read from rank {next} failed ({why}); check the fabric, or name another port or GID"
            ))
        })?;
        expect_signature(&probe, next)
    });
    let reads: Vec<Option<String>> =
        world.all_gather(&read.err().map(|error| error.to_string()), patience)?;
    nic.close_queue(NEXT);
    nic.close_queue(PREVIOUS);
    Ok(first_failure(&mut reads.iter().map(Option::as_ref)).map_or(Ok(nic), Err))
}

pub(super) fn register(nic: &Nic, buffer: &Buffer) -> Result<Registration> {
    // SAFETY: the callers drop the registration with the buffer, and no read outlives either.
    unsafe { register_with(nic, &buffer.lease.block, buffer.address(), buffer.len()) }
}
