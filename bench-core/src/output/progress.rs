//! A progress bar that costs the timed loop one relaxed store.

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressState, ProgressStyle};

/// Drawn by a thread of its own, and only on a terminal. Dropping it clears it.
pub struct Progress {
    position: Arc<AtomicU64>,
    bar: Option<ProgressBar>,
}

impl Progress {
    /// A bar of `length` steps, if it is `wanted` on this rank.
    pub fn new(wanted: bool, what: String, length: u64) -> Self {
        let position = Arc::new(AtomicU64::new(0));
        let shown = position.clone();
        let bar = (wanted && std::io::stderr().is_terminal()).then(|| {
            let steps = move |_: &ProgressState, to: &mut dyn std::fmt::Write| {
                let done = shown.load(Relaxed).min(length);
                let filled = (30 * done / length.max(1)) as usize;
                let _ = write!(to, "[{:<30}] {done}/{length}", "=".repeat(filled));
            };
            let style = ProgressStyle::with_template("{msg} {steps} {elapsed}")
                .unwrap_or_else(|_| ProgressStyle::default_bar());
            let bar = ProgressBar::no_length().with_style(style.with_key("steps", steps)).with_message(what);
            bar.enable_steady_tick(Duration::from_millis(200));
            bar
        });
        Self { position, bar }
    }

    /// Notes how many steps are done.
    pub fn set(&self, position: u64) {
        self.position.store(position, Relaxed);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
