//! Telling of a bad message while the run goes on. The verdict comes only at the end of a repetition,
//! which may be hours away, or never come.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bench_schema::Incident;
use device_buffer::Path;

use super::connected::Connected;
use crate::config::Settings;
use crate::output::complain;
use crate::output::verdict::explain;
use crate::runtime::Pe;

/// One for each rank. It goes off once.
pub(super) struct Alarm<'run> {
    ranks: &'run Connected<'run>,
    settings: &'run Settings,
    has_gone_off: AtomicBool,
}

impl<'run> Alarm<'run> {
    pub fn new(ranks: &'run Connected<'run>, settings: &'run Settings) -> Self {
        Self { ranks, settings, has_gone_off: AtomicBool::new(false) }
    }

    /// Two loads from host memory, unless the PE's checks have found something.
    pub fn look(&self, pe: &Pe) {
        let Some(finding) = pe.findings().next() else { return };
        if self.has_gone_off.load(Relaxed) || self.has_gone_off.swap(true, Relaxed) {
            return;
        }
        let Settings { problem, execution, .. } = self.settings;
        let (world, sender) = (&self.ranks.job.world, finding.sender.rank);
        let device = pe.stream.device().info().ok().and_then(|info| info.pci_bus_id);
        let device = device.map_or("no GPU".into(), |address| format!("GPU {address}"));
        let path = self.ranks.endpoint.path(sender).unwrap_or(Path::Local);
        let staged = if execution.is_staged() { ", staged" } else { "" };
        let line = Incident::bad_message(
            world.rank().0,
            &world.host_name(),
            &format!("{device}, path {path}{staged}"),
            execution.can_race(problem.pattern.halo()),
            &explain(&finding, problem),
        );
        complain(&format!("warning: {line}"));
    }
}
