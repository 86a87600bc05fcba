//! The ranks that the rows name, each on its hardware.

use std::collections::HashMap;
use std::ops::Deref;

use anyhow::{Result, ensure};
use bench_schema::Column::{self, *};
use serde::Serialize;

use super::cells::Row;
use super::logs::RunLog;

/// A rank on its hardware. What the rows do not say is empty. Several GPUs are separated by spaces.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub rank: u32,
    pub host: String,
    pub gpu: String,
    pub gpu_uuid: String,
    pub gpu_pci: String,
    pub device_name: String,
    pub nic: String,
    /// The GPUs that the ranks of its host saw: the fewest of any run.
    #[serde(skip)]
    pub host_gpus: Option<u32>,
}

/// An index of [`Places`].
pub type PlaceId = usize;

/// The columns in which a row describes one rank.
pub(super) type PlaceColumns = [Column; 7];
pub(super) const OF_RANK: PlaceColumns = [Host, Gpu, GpuUuid, GpuPci, DeviceName, Nic, HostGpus];
pub(super) const OF_PAIR: [PlaceColumns; 2] = [
    [HostA, GpuA, GpuUuidA, GpuPciA, DeviceNameA, NicA, HostGpusA],
    [HostB, GpuB, GpuUuidB, GpuPciB, DeviceNameB, NicB, HostGpusB],
];

#[derive(Default)]
pub struct Places {
    all: Vec<Place>,
    ids: HashMap<(u32, String), Vec<PlaceId>>,
    /// Each host's name as it was first written, by its lower case.
    spellings: HashMap<String, String>,
}

impl Deref for Places {
    type Target = [Place];

    fn deref(&self) -> &[Place] {
        &self.all
    }
}

impl Places {
    /// A host has one name, whatever the letter case of a row.
    pub fn host(&mut self, name: &str) -> String {
        self.spellings.entry(name.to_lowercase()).or_insert_with(|| name.into()).clone()
    }

    /// A rank is one place in all files, unless they give it different GPUs.
    pub(super) fn read(
        &mut self,
        row: &Row,
        log: &mut RunLog,
        rank: u32,
        host: &str,
        [host_column, gpu, uuid, pci, model, nic, host_gpus]: PlaceColumns,
    ) -> Result<PlaceId> {
        let known = log.places.get(&rank).copied().filter(|_| !log.run_id.is_empty());
        let id = match known {
            Some(id) => {
                let known = &self.all[id].host;
                let problem = || {
                    format!("is not {known:?}, which another row of this run gives rank {rank}; correct it")
                };
                ensure!(
                    host == known || host.to_lowercase() == known.to_lowercase(),
                    row.bad(row.required(host_column).or_else(|_| row.required(Host))?, &problem())
                );
                id
            }
            None => {
                let (digits, device_name) = (row.canonical(uuid)?, row.canonical(model)?);
                let uuids =
                    digits.split_whitespace().map(|digits| bench_schema::gpu_uuid(digits, &device_name));
                let (host, gpu_uuid) = (self.host(host), Vec::from_iter(uuids).join(" "));
                let (gpu, gpu_pci) = (row.canonical(gpu)?, row.canonical(pci)?);
                let (nic, host_gpus) = (String::new(), row.index(host_gpus)?);
                self.add(Place { rank, host, gpu, gpu_uuid, gpu_pci, device_name, nic, host_gpus })
            }
        };
        log.places.insert(rank, id);
        // Only some of a run's transports use one.
        if self.all[id].nic.is_empty() {
            self.all[id].nic = row.canonical(nic)?;
        }
        Ok(id)
    }

    fn add(&mut self, place: Place) -> PlaceId {
        let ids = self.ids.entry((place.rank, place.host.clone())).or_default();
        let uuid = &place.gpu_uuid[..];
        let is_it = |id: &&PlaceId| uuid.is_empty() || [uuid, ""].contains(&&self.all[**id].gpu_uuid[..]);
        let Some(&id) = ids.iter().find(is_it) else {
            ids.push(self.all.len());
            self.all.push(place);
            return self.all.len() - 1;
        };
        let known = &mut self.all[id];
        known.host_gpus = known.host_gpus.into_iter().chain(place.host_gpus).min();
        for (cell, value) in [
            (&mut known.gpu, place.gpu),
            (&mut known.gpu_uuid, place.gpu_uuid),
            (&mut known.gpu_pci, place.gpu_pci),
            (&mut known.device_name, place.device_name),
        ] {
            if cell.is_empty() {
                *cell = value;
            }
        }
        id
    }
}
