//! What a soak prints, which must not grow with its repetitions.

use std::time::{Duration, Instant};

const PROGRESS_LINE_PERIOD: Duration = Duration::from_secs(60);

/// The time since a soak began, and when to say that it is still going.
pub struct SoakClock {
    started: Instant,
    last_line: Instant,
}

impl SoakClock {
    /// The soak begins now.
    pub fn start() -> Self {
        Self { started: Instant::now(), last_line: Instant::now() }
    }

    /// A line about the repetitions up to `rep`: after the last, and once a minute before it.
    pub fn news(&mut self, rep: u32, is_last: bool, failed: u32) -> Option<String> {
        if !is_last && self.last_line.elapsed() < PROGRESS_LINE_PERIOD {
            return None;
        }
        self.last_line = Instant::now();
        let so_far = if is_last { "" } else { " so far" };
        let elapsed = humantime::format_duration(Duration::from_secs(self.started.elapsed().as_secs()));
        let ending = if rep == 0 { "" } else { "s" };
        Some(format!("Soak{so_far}: {} repetition{ending} in {elapsed}, {failed} with wrong values", rep + 1))
    }
}
