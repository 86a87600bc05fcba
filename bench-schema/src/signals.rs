//! Putting off the signals that end a process, for as long as that would leave a file behind.

use std::io::Write;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};

/// What terminals, launchers and batch systems send before they resort to SIGKILL.
const ENDING: [Signal; 6] =
    [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGXCPU];

/// The signal that came while they were held; 0 for none.
static CAUGHT: AtomicI32 = AtomicI32::new(0);

extern "C" fn note(signal: i32) {
    CAUGHT.store(signal, Relaxed);
}

/// While it lives, a signal that would end the process is only noted. Dropping it delivers that signal.
pub(crate) struct HeldSignals(Vec<(Signal, SigAction)>);

impl HeldSignals {
    pub fn new() -> Self {
        let noting = SigAction::new(SigHandler::Handler(note), SaFlags::SA_RESTART, SigSet::empty());
        // SAFETY: the handler only stores an atomic.
        let hold = |signal| Some((signal, unsafe { sigaction(signal, &noting) }.ok()?));
        let (held, harmless) = ENDING
            .into_iter()
            .filter_map(hold)
            .partition(|(_, before)| matches!(before.handler(), SigHandler::SigDfl));
        // A signal that is ignored, as under nohup, or that someone else handles, stays theirs.
        drop(Self(harmless));
        Self(held)
    }

    /// A writer that fails once a signal has come, so that the process does not end late.
    pub fn interrupting<'a>(&'a self, to: &'a mut dyn Write) -> impl Write + 'a {
        Interrupting(to)
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        for (signal, before) in &self.0 {
            // SAFETY: it is the action that was there before.
            let _ = unsafe { sigaction(*signal, before) };
            if CAUGHT.compare_exchange(*signal as i32, 0, Relaxed, Relaxed).is_ok() {
                let _ = raise(*signal);
            }
        }
    }
}

struct Interrupting<'a>(&'a mut dyn Write);

impl Write for Interrupting<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        match CAUGHT.load(Relaxed) {
            0 => self.0.write(bytes),
            _ => Err(std::io::Error::other("a signal came")),
        }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.0.flush()
    }
}
