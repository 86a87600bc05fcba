//! Standard output and standard error. Rank 0 speaks for the job.

use std::io::{ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::unistd::{dup, dup2_stdout};

fn write_line(mut to: impl Write, text: &str) -> std::io::Result<()> {
    to.write_all(format!("{text}\n").as_bytes()).and_then(|()| to.flush())
}

/// Writes a line to standard error, on any rank. If that fails, there is nowhere left to say so.
pub(crate) fn complain(text: &str) {
    let _ = write_line(std::io::stderr(), text);
}

pub(crate) struct Console {
    program: String,
    is_root: bool,
    stdout_is_taken: AtomicBool,
    lost_output: AtomicBool,
}

impl Console {
    pub fn new(program: &str, is_root: bool) -> Self {
        Self { program: program.into(), is_root, stdout_is_taken: false.into(), lost_output: false.into() }
    }

    /// Leaves standard output to the CSV. What would have gone there goes to standard error.
    pub fn reserve_stdout(&self) {
        self.stdout_is_taken.store(true, Relaxed);
    }

    /// Runs a library's `call`. If standard output is left to the CSV, what it prints there goes to standard error.
    pub fn keeping_csv_clean(&self, call: impl FnOnce()) {
        let csv = self.stdout_is_taken.load(Relaxed).then(|| dup(std::io::stdout()).ok()).flatten();
        let csv = csv.filter(|_| dup2_stdout(std::io::stderr()).is_ok());
        call();
        let _ = csv.map(dup2_stdout);
    }

    /// Prints a result, on rank 0. A failure is told once, and the run goes on to write its files.
    pub fn say(&self, text: &str) {
        let written = match (self.is_root, self.stdout_is_taken.load(Relaxed)) {
            (true, false) => write_line(std::io::stdout(), text),
            (true, true) => write_line(std::io::stderr(), text),
            (false, _) => Ok(()),
        };
        // A reader that has seen enough, such as `head`, is no failure.
        if let Some(error) = written.err().filter(|error| error.kind() != ErrorKind::BrokenPipe)
            && !self.lost_output.swap(true, Relaxed)
        {
            complain(&format!(
                "{}: error: cannot print the results: {error}; send the output elsewhere",
                self.program
            ));
        }
    }

    /// Prints a warning, on rank 0.
    pub fn warn(&self, text: &str) {
        if self.is_root {
            complain(&format!("warning: {text}"));
        }
    }

    /// Whether a result could not be printed.
    pub fn has_lost_output(&self) -> bool {
        self.lost_output.load(Relaxed)
    }
}
