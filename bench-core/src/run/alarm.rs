//! Telling of a bad message while the run goes on. The verdict comes only at the end of a repetition,
//! which may be hours away, or never come.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use device_buffer::Path;

use crate::grid::ChareId;
use crate::harness::Connected;
use crate::pe::Pe;
use crate::plan::Plan;
use crate::verify::explain;

/// One for each rank. It goes off once.
pub(super) struct Alarm<'run> {
    ranks: &'run Connected<'run>,
    plan: &'run Plan,
    has_gone_off: AtomicBool,
}

impl<'run> Alarm<'run> {
    pub fn new(ranks: &'run Connected<'run>, plan: &'run Plan) -> Self {
        Self { ranks, plan, has_gone_off: AtomicBool::new(false) }
    }

    /// Two loads from host memory, unless the PE's checks have found something.
    pub fn look(&self, pe: &Pe) {
        let Some(finding) = pe.kernels.storage.findings().next() else { return };
        if self.has_gone_off.load(Relaxed) || self.has_gone_off.swap(true, Relaxed) {
            return;
        }
        let (world, sender) =
            (&self.ranks.job.world, self.plan.placement.owner(ChareId(finding.producer)).rank);
        let device = pe.stream.device().ordinal().map_or("no GPU".into(), |ordinal| format!("GPU {ordinal}"));
        let path = self.ranks.endpoint.path(sender).unwrap_or(Path::Local);
        let staged = if self.plan.is_staged() { ", staged" } else { "" };
        let line = format!(
            "warning: bad message on rank {} (host {}, {device}, path {path}{staged}): {}\n",
            world.rank(),
            world.host_name(),
            explain(self.plan, &finding)
        );
        // The verdict says it again, so a standard error that cannot be written loses nothing.
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}
