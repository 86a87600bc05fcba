//! Holding a thread to one core for a while, where the launcher has left it several.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// While it lives, the thread keeps to one of the cores that it was allowed.
pub struct Binding(CpuSet);

impl Binding {
    /// `index` counts round and round those cores, and -1 is the last. A thread that cannot be bound runs as it is.
    pub fn to(index: i64) -> Option<Self> {
        let (allowed, mut only) = (sched_getaffinity(THIS_THREAD).ok()?, CpuSet::new());
        let cores: Vec<_> = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).collect();
        only.set(cores[index.checked_rem_euclid(cores.len() as i64)? as usize]).ok()?;
        sched_setaffinity(THIS_THREAD, &only).ok().map(|()| Self(allowed))
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        let _ = sched_setaffinity(THIS_THREAD, &self.0);
    }
}
