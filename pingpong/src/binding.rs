//! Where ranks outnumber cores, the two that are measuring must not end up on one.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// While it lives, the thread keeps to one of the cores that it was allowed.
pub struct Binding(CpuSet);

impl Binding {
    /// A pair's leader takes the first core, and its peer the last. A thread that cannot be bound runs as it is.
    pub fn new(leads: bool) -> Option<Self> {
        let (allowed, mut only) = (sched_getaffinity(THIS_THREAD).ok()?, CpuSet::new());
        let mut cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
        only.set(if leads { cores.next() } else { cores.next_back() }?).ok()?;
        sched_setaffinity(THIS_THREAD, &only).ok().map(|()| Self(allowed))
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        let _ = sched_setaffinity(THIS_THREAD, &self.0);
    }
}
