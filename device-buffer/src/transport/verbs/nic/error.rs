//! Turns failed verbs into messages with a cause and a remedy.

use std::ffi::c_int;
use std::io;

/// Why RDMA cannot be used, and what to do about it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct VerbsError(pub(crate) String);

impl VerbsError {
    /// For a verb that pins memory. Drivers report the locked-memory limit under several error numbers.
    pub(super) fn pinning(action: &str, cause: &io::Error, remedy: &str) -> Self {
        let may_be_the_limit =
            matches!(cause.raw_os_error(), Some(libc::ENOMEM | libc::EPERM | libc::EAGAIN));
        match locked_memory_limit_bytes() {
            Some(limit) if may_be_the_limit => Self(format!(
                "cannot {action}: the locked-memory limit of {} KiB is too low; run `ulimit -l unlimited` \
                 before starting the ranks, on every host (the hard limit is `memlock` in \
                 /etc/security/limits.conf, or LimitMEMLOCK of the batch system's service)",
                limit / 1024
            )),
            _ => Self(format!("cannot {action}: {cause}; {remedy}")),
        }
    }
}

/// Reads the result of a verb that returns 0, or else an error number or -1.
pub(super) fn check(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        number => Err(io::Error::from_raw_os_error(number.saturating_abs())),
    }
}

/// `None` if there is no limit.
fn locked_memory_limit_bytes() -> Option<libc::rlim_t> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for writing.
    let status = unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    (status == 0 && limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
}
