//! What the transports share while they are tried, one after another, at the creation of an endpoint.
//!
//! A trial is a real get whose bytes are checked. A rank's failure travels inside the gathered values, so
//! all ranks make the same collective calls and reach the same choice, or end with the same error.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::provider::Provider;
use crate::process::Process;
use crate::{Buffer, Config, Device, Error, Fallback, Path, Patience, Rank, Result, World};

/// Tries a transport, and claims the peers that it can serve. Collective. The number is its place in the list.
pub(super) type Open = fn(&mut StartUp, u8) -> Result<Opened>;

/// What a transport's `open` returns: its provider, unless it is not to be used in this job.
pub(super) type Opened = Option<Box<dyn Provider>>;

/// What a trial found, or in words why the transport does not work.
pub(super) type Trial<T> = std::result::Result<T, String>;

/// What each rank tells the others before the trials.
#[derive(Serialize, Deserialize)]
pub(super) struct Member {
    pub process: Process,
    /// The PCI address of the endpoint's GPU.
    pub gpu_address: Option<String>,
}

/// The transport that was chosen for one peer.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    pub provider: u8,
    pub path: Path,
}

pub(super) struct StartUp<'a> {
    pub world: &'a World,
    pub config: &'a Config,
    pub patience: Patience<'a>,
    pub members: Vec<Member>,
    /// The devices that this rank's buffers will be on, the endpoint's own first.
    pub devices: Vec<Device>,
    /// By rank; `None` until a transport has claimed that peer.
    pub choices: Vec<Option<Choice>>,
    /// Whether any two ranks of the job may still lack a transport. All ranks agree on it.
    pub needs_network: bool,
    /// The peers that can map this rank's host memory, in order. Control frames then go that way too.
    pub can_share_memory: Vec<Rank>,
    /// Every fallback that was taken, in words for the user.
    pub notes: Vec<String>,
    pub fallbacks: Vec<Fallback>,
    pub nic_name: Option<String>,
}

impl<'a> StartUp<'a> {
    /// Collective.
    pub fn begin(
        world: &'a World,
        device: &Device,
        config: &'a Config,
        patience: Patience<'a>,
    ) -> Result<Self> {
        let has_trials = world.size() > 1 || config.transport.facts().is_some_and(|facts| facts.uses_nic);
        let others = config.other_gpus.iter().filter(|_| has_trials).map(|&ordinal| Device::cuda(ordinal));
        let devices: Result<Vec<_>> = std::iter::once(Ok(device.clone())).chain(others).collect();
        let gpu_address = device.gpu().and_then(|gpu| gpu.info().ok()?.pci_bus_id);
        let own =
            (Member { process: Process::this(), gpu_address }, devices.as_ref().err().map(Error::to_string));
        let admit = |(rank, (member, failure)): (usize, (Member, Option<String>))| {
            failure.map_or(Ok(member), |why| Err(Error::Unavailable(format!("on rank {rank}: {why}"))))
        };
        let members =
            world.all_gather(&own, patience)?.into_iter().enumerate().map(admit).collect::<Result<_>>()?;
        Ok(Self {
            world,
            config,
            patience,
            members,
            devices: devices?,
            choices: vec![None; world.size()],
            needs_network: world.size() > 1,
            can_share_memory: Vec::new(),
            notes: Vec::new(),
            fallbacks: Vec::new(),
            nic_name: None,
        })
    }

    /// Gives `provider` each peer that no earlier one has claimed, and that has a `path`. Returns those.
    pub fn claim(&mut self, provider: u8, path: impl Fn(Rank) -> Option<Path>) -> Vec<Rank> {
        let unclaimed = (0..).map(Rank).zip(&mut self.choices).filter(|(_, choice)| choice.is_none());
        let claim = |(peer, choice): (Rank, &mut Option<Choice>)| {
            *choice = Some(Choice { provider, path: path(peer)? });
            Some(peer)
        };
        unclaimed.filter_map(claim).collect()
    }

    /// With this rank itself.
    pub fn ranks_on_this_host(&self) -> impl Iterator<Item = Rank> {
        let own = &self.members[self.world.rank().index()].process;
        let ranks = (0..).map(Rank).zip(&self.members);
        ranks.filter(|(_, member)| member.process.shares_host_with(own)).map(|(rank, _)| rank)
    }

    /// What every rank tells of its own value, with this rank's value; or else the first failure. Collective.
    pub fn share<Own, Told: Serialize + DeserializeOwned>(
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
}

/// Bytes that only one device of one rank would hold.
pub(super) fn signature(rank: usize, device: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed((rank as u64) << 16 | device as u64).fill(&mut bytes);
    bytes
}

pub(super) fn expect_bytes(landing: &Buffer, expected: &[u8]) -> Result<()> {
    let mut found = vec![0; expected.len()];
    landing.read(0, &mut found)?;
    if found == expected { Ok(()) } else { Err(Error::Transport("a trial get read the wrong bytes".into())) }
}
