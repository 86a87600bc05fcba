//! A rank's devices, and which of its PEs use each.

use device_buffer::{Address, Device, Rank};

use super::resources::Resources;
use super::sharing::Sharing;
use crate::Result;
use crate::config::Settings;
use crate::verify::Cover;

/// One of the rank's devices, and the PEs that use it.
pub(super) struct DeviceContext {
    pub device: Device,
    pub pes: Vec<Address>,
    /// The boxes of its reference, if it needs one.
    pub cover: Option<Cover>,
    /// Unknown until [`Sharing::find`].
    pub sharing: Sharing,
}

impl DeviceContext {
    /// Opens the rank's devices, and spreads its PEs evenly over them.
    pub fn open_all(settings: &Settings, resources: &Resources, rank: Rank) -> Result<Vec<Self>> {
        let Settings { decomposition, execution, .. } = settings;
        let devices = resources.open(decomposition.pes_per_rank, execution.threads)?;
        let count = devices.len();
        let context = |(index, device)| {
            let on_it =
                |pe: &Address| usize::from(pe.port) * count / decomposition.pes_per_rank as usize == index;
            Self::new(settings, device, decomposition.pes_of(rank).filter(on_it).collect())
        };
        Ok(devices.into_iter().enumerate().map(context).collect())
    }

    /// The same device and PEs, for a run of another length or with other checks.
    pub fn for_settings(&self, settings: &Settings) -> Self {
        Self { sharing: self.sharing, ..Self::new(settings, self.device.clone(), self.pes.clone()) }
    }

    fn new(
        Settings { problem, decomposition, checks, .. }: &Settings,
        device: Device,
        pes: Vec<Address>,
    ) -> Self {
        let cover = checks.verify.field().then(|| Cover::new(problem, decomposition, &pes)).flatten();
        Self { device, pes, cover, sharing: Sharing::default() }
    }
}

/// The seconds that a device has been measured to compute, and to copy. On the host they are the mean over its threads.
pub(super) fn busy_seconds(device: &Device, Settings { execution, .. }: &Settings) -> Result<[f64; 2]> {
    let (busy, threads) = (device.busy()?, if execution.on_gpu { 1 } else { execution.threads });
    Ok([busy.computing, busy.copying].map(|time| time.as_secs_f64() / f64::from(threads)))
}
