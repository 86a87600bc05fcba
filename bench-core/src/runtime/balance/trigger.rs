//! When `refine` looks for moves. On an even load it never does, and a balancing costs one exchange of a number.

use super::load_ratio;

/// The busiest device must have this much more than the mean.
const LEAST_RATIO: f64 = 1.06;
/// One interruption of a process can spoil an epoch that is shorter than this.
const TRUSTED_SECONDS: f64 = 0.05;
/// After each look that found no move, it waits twice as many epochs, up to this many.
const LONGEST_PAUSE: u32 = 64;

#[derive(Default)]
pub(crate) struct Trigger {
    /// Each device's time for an iteration of the last epoch, unless chares have moved since.
    last: Option<Vec<f64>>,
    pause: u32,
    epochs_to_wait: u32,
}

impl Trigger {
    /// From each device's busy time in an iteration of the epoch that has ended: the loads to balance, if they are
    /// uneven. Short epochs count only in pairs, and a device's load is then the lesser of its two.
    pub fn uneven_loads(&mut self, seconds: &[f64], iterations: u32) -> Option<Vec<f64>> {
        let last = self.last.replace(seconds.into());
        let is_long = seconds.iter().all(|&own| own == 0.0 || own * f64::from(iterations) >= TRUSTED_SECONDS);
        let loads = match last {
            _ if is_long => seconds.into(),
            last => Vec::from_iter(last?.iter().zip(seconds).map(|(then, now)| then.min(*now))),
        };
        self.epochs_to_wait = self.epochs_to_wait.saturating_sub(1);
        (self.epochs_to_wait == 0 && load_ratio(&loads).min(load_ratio(seconds)) > LEAST_RATIO)
            .then_some(loads)
    }

    /// What came of the last look.
    pub fn on_decided(&mut self, chares_moved: bool) {
        match chares_moved {
            true => *self = Self::default(),
            false => {
                self.pause = (2 * self.pause).clamp(2, LONGEST_PAUSE);
                self.epochs_to_wait = self.pause;
            }
        }
    }
}
