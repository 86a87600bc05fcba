//! A real get over each one-sided path, before it is chosen.
//!
//! A rank's failure travels inside the gathered values, so all ranks make the same collective calls
//! and end with the same error.

use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::ipc::Export;
use super::partition::shared_partition;
use super::verbs::{Nic, Read, Registration};
use crate::registration::register_with;
use crate::world::{Patience, Process};
use crate::{Buffer, Config, Device, Error, Pool, Rank, Result, Transfer, World};

/// What a trial found, or in words why the path does not work.
pub(super) type Trial<T> = std::result::Result<T, String>;

const VERBS_TRIAL_LIMIT: Duration = Duration::from_secs(10);
const IPC_PROBE_BYTES: usize = 8;
/// Several packets and pages.
const VERBS_PROBE_BYTES: usize = 32 << 10;
/// The names of the two queues of the trial, which no rank has.
const NEXT: u32 = u32::MAX;
const PREVIOUS: u32 = u32::MAX - 1;

/// What each rank tells the others before the trials.
#[derive(Serialize, Deserialize)]
pub(super) struct Member {
    pub process: Process,
    /// The PCI address of the endpoint's GPU.
    pub gpu_address: Option<String>,
}

/// One rank's part in the trials. Every method is collective.
pub(super) struct Trials<'a> {
    pub world: &'a World,
    pub members: &'a [Member],
    /// The devices that this rank's buffers will be on.
    pub devices: &'a [Device],
    pub patience: Patience<'a>,
}

/// Bytes that only one device of one rank would hold.
fn signature(rank: usize, device: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed((rank as u64) << 16 | device as u64).fill(&mut bytes);
    bytes
}

fn expect_bytes(landing: &Buffer, expected: &[u8]) -> Result<()> {
    let mut found = vec![0; expected.len()];
    landing.read(0, &mut found)?;
    if found == expected { Ok(()) } else { Err(Error::Transport("a trial get read the wrong bytes".into())) }
}

/// Registered memory: a half for the previous rank to read, and a half to read the next rank's into.
struct Probe {
    registration: Registration,
    source: Buffer,
    landing: Buffer,
}

impl Probe {
    fn new(nic: &Nic, device: &Device, signature: &[u8]) -> Result<Self> {
        let mut landing = device.allocate(2 * signature.len())?;
        landing.write(0, signature)?;
        // SAFETY: the registration is the probe's first field, so it ends before the memory does.
        let registration =
            unsafe { register_with(nic, &landing.lease.block, landing.address(), landing.len())? };
        Ok(Self { registration, source: landing.split_to(signature.len())?, landing })
    }

    /// Reads from the next rank, and waits for the outcome.
    fn read(
        &mut self,
        nic: &mut Nic,
        (remote_address, remote_key): (u64, u32),
        expected: &[u8],
    ) -> Result<()> {
        let len = expected.len();
        self.landing.write(0, &vec![0; len])?;
        let (local_address, local_key) = (self.landing.address(), self.registration.local_key());
        // SAFETY: the read is reported or its queue is closed before this returns.
        unsafe { nic.read(NEXT, Read { id: 0, local_address, local_key, remote_address, remote_key, len }) };
        let (start, mut done) = (Instant::now(), Vec::new());
        while done.is_empty() {
            nic.poll(&mut done)?;
            if done.is_empty() && start.elapsed() > VERBS_TRIAL_LIMIT {
                nic.close_queue(NEXT);
                nic.poll(&mut done)?;
                return Err(Error::Transport("no answer".into()));
            }
            std::thread::yield_now();
        }
        done.into_iter().try_for_each(|(.., result)| result).map_err(Error::Transport)?;
        expect_bytes(&self.landing, expected)
    }
}

impl Trials<'_> {
    fn me(&self) -> usize {
        self.world.rank().index()
    }

    fn is_on_this_host(&self, rank: usize) -> bool {
        self.members[rank].process.shares_host_with(&self.members[self.me()].process)
    }

    /// What every rank tells of its own value, with this rank's value; or else the first failure.
    fn share<Own, Told: Serialize + DeserializeOwned>(
        &mut self,
        own: Result<Own>,
        tell: impl FnOnce(&Own) -> Told,
    ) -> Result<Trial<(Own, Vec<Told>)>> {
        let own = own.map_err(|error| error.to_string());
        let all = self.world.all_gather(&own.as_ref().map(tell).map_err(String::clone), self.patience)?;
        let blame = |(rank, told): (usize, Trial<Told>)| {
            told.map_err(|why| format!("on rank {rank} ({}): {why}", self.members[rank].process.host))
        };
        Ok(all.into_iter().enumerate().map(blame).collect::<Trial<_>>().and_then(|all| Ok((own?, all))))
    }

    /// For each rank, the ranks on its host that it could not read, and why. Each of its devices reads
    /// each of theirs.
    pub fn ipc(&mut self) -> Result<Vec<Vec<(Rank, String)>>> {
        let me = self.me();
        let expose = |(index, device)| {
            let mut probe = Pool::new(device).allocate(IPC_PROBE_BYTES)?;
            probe.write(0, &signature(me, index, IPC_PROBE_BYTES))?;
            Ok((Export::new(&probe.lease.block, probe.address(), IPC_PROBE_BYTES)?, probe))
        };
        let exposed: Result<(Vec<_>, Vec<_>)> = self.devices.iter().enumerate().map(expose).collect();
        let own = exposed.as_ref().map(|(exports, _)| exports.clone()).map_err(Error::to_string);
        let exports: Vec<Trial<Vec<Export>>> = self.world.all_gather(&own, self.patience)?;
        let read = |peer: usize| -> Result<()> {
            for device in self.devices {
                let (landing, stream) =
                    (device.allocate(IPC_PROBE_BYTES)?, device.stream(Default::default())?);
                for (index, export) in exports[peer].clone().map_err(Error::Transport)?.iter().enumerate() {
                    let mapping = export.map(device)?;
                    let (from, to, len) = (mapping.address(), landing.address(), IPC_PROBE_BYTES as u64);
                    // SAFETY: both ranges outlive the wait below.
                    unsafe { stream.copy(&[Transfer { from, to, len }])? };
                    stream.synchronize()?;
                    expect_bytes(&landing, &signature(peer, index, IPC_PROBE_BYTES))?;
                }
            }
            Ok(())
        };
        let neighbours = (0..self.world.size()).filter(|&peer| peer != me && self.is_on_this_host(peer));
        let failures = neighbours.filter_map(|peer| Some((Rank(peer as u32), read(peer).err()?.to_string())));
        self.world.all_gather(&failures.collect(), self.patience)
    }

    /// Opens this rank's NIC, if every rank can read host memory of the next through its own.
    pub fn verbs(&mut self, config: &Config) -> Result<Trial<Nic>> {
        let on_host = || (0..self.members.len()).filter(|&rank| self.is_on_this_host(rank));
        let gpus: Vec<_> = on_host().map(|rank| self.members[rank].gpu_address.as_deref()).collect();
        let opened = Nic::open(config, &gpus, on_host().filter(|&rank| rank < self.me()).count());
        let joined =
            self.share(opened.map_err(Error::from), Nic::partition_keys)?.and_then(|(mut nic, tables)| {
                nic.use_partition(shared_partition(&tables, config.nic_pkey)?[self.me()]);
                Ok(nic)
            });
        let Ok(mut nic) = joined else { return Ok(joined) };
        let read = self.read_in_a_ring(
            &mut nic,
            &[Device::host(0)?],
            "check the fabric, or name another port or GID",
        )?;
        Ok(read.map(|()| nic))
    }

    /// Whether every rank's NIC can read each GPU of the next rank, into each of its own.
    pub fn gpu_direct(&mut self, nic: &mut Nic) -> Result<Trial<()>> {
        self.read_in_a_ring(
            nic,
            self.devices,
            "host memory can be read, so look for PCIe ACS or an IOMMU between the NIC and the GPU",
        )
    }

    /// Each rank reads from the next, on queue pairs that are closed again.
    fn read_in_a_ring(&mut self, nic: &mut Nic, devices: &[Device], advice: &str) -> Result<Trial<()>> {
        let (me, size) = (self.me(), self.world.size());
        let (next, previous) = ((me + 1) % size, (me + size - 1) % size);
        let mut prepare = || {
            let probe = |(index, device)| Probe::new(nic, device, &signature(me, index, VERBS_PROBE_BYTES));
            let probes = devices.iter().enumerate().map(probe).collect::<Result<Vec<_>>>()?;
            Ok((probes, [nic.open_queue(NEXT)?, nic.open_queue(PREVIOUS)?]))
        };
        let shared = self.share(prepare(), |(probes, cards)| {
            let source = |probe: &Probe| (probe.source.address(), probe.registration.remote_key());
            (probes.iter().map(source).collect::<Vec<_>>(), cards.clone())
        })?;
        let outcome = match shared {
            Err(why) => Err(why),
            Ok(((mut probes, _), all)) => {
                let ((sources, [_, from_next]), (_, [from_previous, _])) = (&all[next], &all[previous]);
                let connected = nic
                    .connect_queue(NEXT, from_next)
                    .and_then(|()| nic.connect_queue(PREVIOUS, from_previous));
                self.world.barrier(self.patience)?;
                let (own, theirs) = (probes.len(), sources.len());
                let read = |turn: usize| {
                    let expected = signature(next, turn % theirs, VERBS_PROBE_BYTES);
                    probes[turn % own].read(nic, sources[turn % theirs], &expected).map_err(|why| {
                        Error::Transport(format!("a trial read from rank {next} failed ({why}); {advice}"))
                    })
                };
                let read =
                    connected.map_err(Error::from).and_then(|()| (0..own.max(theirs)).try_for_each(read));
                self.share(read, |()| ())?.map(drop)
            }
        };
        nic.close_queue(NEXT);
        nic.close_queue(PREVIOUS);
        Ok(outcome)
    }
}
