//! The solo update: how fast a rank's device is when it waits for nobody.
//!
//! Ranks that exchange halos all take as long as the slowest, so their iteration times cannot tell which that is.

use std::time::{Duration, Instant};

use super::binding::Binding;
use crate::Result;
use crate::config::Settings;
use crate::output::reports::SoloUpdate;
use crate::runtime::Pe;

/// On the host, a thread updates about this many cells. That mostly fits between two turns of another process.
const CELLS_PER_THREAD: u64 = 1 << 18;
/// An update is repeated until a sample lasts about this long, so that reading the clock does not count.
const SAMPLE_LENGTH: Duration = Duration::from_micros(300);
const MAX_UPDATES_PER_SAMPLE: u32 = 64;
/// There are as many samples as fit in this time, within `SAMPLES`.
const PATIENCE: Duration = Duration::from_millis(100);
const SAMPLES: std::ops::Range<u32> = 3..16;
/// A thread that may run on several cores moves on after this many samples. Which core it happened to be on says
/// nothing of its rank.
const SAMPLES_PER_CORE: u32 = 4;

/// The best sample. As far as it can, every PE updates as many chares, all of its largest size, so that neither the
/// fixed cost of a launch nor a sliver at the grid's edge makes one look slower. It spoils the field.
pub(super) fn time_update(pe: &Pe, settings: &Settings) -> Result<Option<SoloUpdate>> {
    let Settings { problem, decomposition, execution, .. } = settings;
    let mut chares = u64::from(decomposition.chares() / decomposition.pes()).max(1);
    if !execution.on_gpu {
        let threads = u64::from(execution.threads / decomposition.pes_per_rank);
        chares =
            chares.min((threads * CELLS_PER_THREAD).div_ceil(halo_pattern::volume(problem.grid().block())));
    }
    let sizes = || pe.kernels.storage.blocks.iter().map(|block| block.size);
    let Some(block_size) = sizes().max_by_key(|&size| (halo_pattern::volume(size), size)) else {
        return Ok(None);
    };
    let slots = (0..).zip(sizes()).filter(|(_, size)| *size == block_size).map(|(slot, _)| slot);
    let slots = Vec::from_iter(slots.take(chares as usize));
    let (began, mut updates, mut best_s) = (Instant::now(), 1, f64::MAX);
    let (wanders, mut binding) = (!execution.on_gpu && execution.threads == 1, None);
    for sample in 0..SAMPLES.end {
        if wanders && sample > 0 && sample % SAMPLES_PER_CORE == 0 {
            drop(binding.take());
            binding = Binding::to((pe.address.rank.0 + sample / SAMPLES_PER_CORE).into());
        }
        let started = Instant::now();
        let cells = pe.update_again(&slots, problem.rounds().total() - 1, updates)?;
        let each = started.elapsed() / updates;
        best_s = best_s.min(each.as_secs_f64() / cells as f64);
        updates = (SAMPLE_LENGTH.div_duration_f64(each) as u32).clamp(1, MAX_UPDATES_PER_SAMPLE);
        if sample + 1 >= SAMPLES.start && began.elapsed() > PATIENCE {
            break;
        }
    }
    Ok(Some(SoloUpdate { ns_per_cell: best_s * 1e9, blocks: slots.len(), block_size }))
}
