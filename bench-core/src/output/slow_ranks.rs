//! A run's own look for a rank that is much slower than the rest. `halobench check` looks closer.

use std::collections::BTreeMap;

use super::reports::{RankReport, RankSetup};
use super::warnings::MeasurementWarning;
use crate::config::Settings;

/// No healthy device takes this many times as long as its like.
const MIN_SLOW_RATIO: f64 = 2.0;
/// In a shorter run, one interruption can double a rank's working time.
const MIN_JUDGED_RUN_S: f64 = 0.5;

/// Of some ranks with their times: those that take at least twice the median of the others, and that multiple.
pub fn much_slower(mut times: Vec<(usize, f64)>) -> Vec<(usize, f64)> {
    times.sort_by(|a, b| a.1.total_cmp(&b.1));
    // The others' median, or the higher of their two middle times, for any rank that is above it.
    let Some(&(_, usual)) = times.get(times.len().saturating_sub(1) / 2) else { return Vec::new() };
    let multiples = times.iter().map(|&(rank, time)| (rank, time / usual));
    multiples.filter(|&(_, multiple)| usual > 0.0 && multiple >= MIN_SLOW_RATIO).collect()
}

/// By the solo update. A rank that loses its core for long spells does well in that, so where nothing else explains a
/// difference, its time at work counts too.
pub(super) fn in_repetition(
    settings: &Settings,
    setups: &[RankSetup],
    reports: &[RankReport],
    standing: &[MeasurementWarning],
) -> BTreeMap<usize, f64> {
    if standing.contains(&MeasurementWarning::SimulatedDevice) {
        return BTreeMap::new();
    }
    let is_crowded = standing.iter().any(|warning| matches!(warning, MeasurementWarning::Oversubscribed(_)));
    let is_uneven = settings.balancing.imbalance > 0 || settings.balancing.is_on();
    let work_tells = !(settings.execution.on_gpu || is_uneven || is_crowded);
    let mut alike: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (rank, (setup, report)) in setups.iter().zip(reports).enumerate() {
        let solo = report.solo().map(|solo| (solo.blocks_in_words(), solo.ns_per_cell));
        let long_enough = report.pes.iter().filter(|pe| work_tells && pe.elapsed_s >= MIN_JUDGED_RUN_S);
        let work = long_enough.map(|pe| pe.elapsed_s - pe.waiting_s).reduce(f64::max);
        let (chares, cells) =
            report.pes.iter().fold((0, 0), |sum, pe| (sum.0 + pe.chares, sum.1 + pe.home_cells));
        let solo_blocks = solo.as_ref().map(|(blocks, _)| blocks.clone());
        for (share, time) in [(None, solo.map(|(_, time)| time)), (Some((chares, cells)), work)] {
            let like = (&setup.devices[0].name, setup.threads, solo_blocks.clone(), share);
            alike.entry(like).or_default().extend(time.map(|time| (rank, time)));
        }
    }
    alike.into_values().flat_map(much_slower).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rank_far_above_most_others_is_much_slower() {
        let of = |times: &[f64]| much_slower(times.iter().copied().enumerate().collect());
        assert_eq!(of(&[3.0, 1.0]), [(0, 3.0)]);
        assert_eq!(of(&[1.0, 3.0, 0.9, 1.0]), [(1, 3.0)]);
        for healthy in [&[][..], &[1.0], &[1.0, 1.9], &[1.0, 0.2, 1.0, 1.1], &[0.0, 0.0]] {
            assert_eq!(of(healthy), [], "{healthy:?}");
        }
    }
}
