//! When `refine` looks for moves. On an even load it never does, and a balancing costs one exchange of a number.
//!
//! Devices that are alike still differ for a while, and chasing that costs more than it gains. So it waits until
//! one device has been the busiest, without a break, for long enough to have lost about what a migration costs.

use super::load_ratio;

/// The busiest device must have this much more than the mean.
const MIN_RATIO: f64 = 1.06;
/// The time that it must have lost by that: this many mean iterations, and this long.
const LOST_ITERATIONS: f64 = 3.0;
const LOST_SECONDS: f64 = 0.01;
/// One interruption of a process can spoil an epoch that is shorter than this.
const TRUSTED_SECONDS: f64 = 0.05;
/// After each look that found no move, it waits twice as many epochs, up to this many.
const LONGEST_PAUSE: u32 = 64;

#[derive(Default)]
pub(crate) struct Trigger {
    /// Each device's time for an iteration of the last epoch, unless chares have moved since.
    last: Option<Vec<f64>>,
    /// Over the uneven epochs in a row: each device's busy time, and the iterations.
    sums: Vec<f64>,
    iterations: f64,
    pause: u32,
    epochs_to_wait: u32,
}

impl Trigger {
    /// From each device's busy time in an iteration of the epoch that has ended: the loads to balance, if it is time.
    /// In a short epoch, a device's load is the lesser of its last two.
    pub fn uneven_loads(&mut self, seconds: &[f64], iterations: u32) -> Option<Vec<f64>> {
        let (last, mut iterations) = (self.last.replace(seconds.into()), f64::from(iterations));
        let mut loads = Vec::from(seconds);
        if seconds.iter().any(|&own| own > 0.0 && own * iterations < TRUSTED_SECONDS) {
            loads.iter_mut().zip(last?).for_each(|(now, then)| *now = now.min(then));
            iterations *= if self.sums.is_empty() { 2.0 } else { 1.0 };
        }
        self.epochs_to_wait = self.epochs_to_wait.saturating_sub(1);
        let mean = loads.iter().sum::<f64>() / loads.len() as f64;
        let busiest = |loads: &[f64]| (0..loads.len()).max_by(|&a, &b| loads[a].total_cmp(&loads[b]));
        let goes_on = busiest(&self.sums).is_some_and(|device| loads[device] > MIN_RATIO * mean);
        if !goes_on {
            (self.sums, self.iterations) = (Vec::new(), 0.0);
        }
        if load_ratio(&loads) <= MIN_RATIO {
            return None;
        }
        self.sums.resize(loads.len(), 0.0);
        self.sums.iter_mut().zip(loads).for_each(|(sum, load)| *sum += load * iterations);
        self.iterations += iterations;
        let lost = (load_ratio(&self.sums) - 1.0) * self.iterations;
        (self.epochs_to_wait == 0 && lost >= LOST_ITERATIONS && lost * mean >= LOST_SECONDS)
            .then(|| self.sums.iter().map(|sum| sum / self.iterations).collect())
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
