//! Getting a rank's last lines to the launcher before `MPI_Abort`.
//!
//! MPICH's launcher exits as soon as it hears of an abort, and drops what is still in the rank's pipes. That would
//! be the message that gives the cause. What it has read before the abort, it prints.

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::sys::stat::fstat;

/// A launcher that has stopped reading must not keep the job alive.
const LIMIT: Duration = Duration::from_secs(1);

/// Waits until standard output and standard error have been read, for a short time at most.
pub(super) fn deliver() {
    wait_until_read(&[std::io::stdout().as_fd(), std::io::stderr().as_fd()], LIMIT);
}

fn wait_until_read(files: &[BorrowedFd], limit: Duration) {
    let started = Instant::now();
    while files.iter().any(is_pipe_with_unread_bytes) && started.elapsed() < limit {
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn is_pipe_with_unread_bytes(file: &BorrowedFd) -> bool {
    let mut bytes: c_int = 0;
    fstat(file).is_ok_and(|status| status.st_mode & libc::S_IFMT == libc::S_IFIFO)
        // SAFETY: the file is open, and FIONREAD writes one `int`.
        && unsafe { libc::ioctl(file.as_raw_fd(), libc::FIONREAD, &mut bytes) } == 0
        && bytes > 0
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn the_wait_lasts_until_the_pipe_is_read_or_the_limit_has_passed() {
        let (mut reader, mut writer) = std::io::pipe().unwrap();
        let [short, long] = [50, 60_000].map(Duration::from_millis);
        writer.write_all(b"cause").unwrap();
        let started = Instant::now();
        wait_until_read(&[writer.as_fd()], short);
        assert!(started.elapsed() >= short);

        reader.read_exact(&mut [0; 5]).unwrap();
        wait_until_read(&[writer.as_fd()], long);
        assert!(started.elapsed() < long);
    }
}
