//! What the settings ask of the kernels, and what the kernels must then have counted.

use halo_pattern::volume;

use super::engines;
use crate::config::Settings;
use crate::kernels::KernelSpec;
use crate::kernels::layout::{Block, Counts, InitialField, Layout};
use crate::{Benchmark, Exchange, Init, Result};

/// What these settings ask of the kernels. Fails if the engine cannot run them.
pub(crate) fn kernel_spec(benchmark: &Benchmark, settings: &Settings) -> Result<KernelSpec> {
    engines::check(settings)?;
    let Settings { problem, execution, .. } = settings;
    let grid = *problem.grid();
    let layout = Layout::new(grid, problem.dimensions, execution.on_gpu, settings.checks.verify.messages())?;
    Ok(KernelSpec {
        stencil: benchmark.stencil.clone(),
        grid,
        layout,
        messages: layout.message_sizes(),
        lists_addresses: settings.decomposition.pes() > 1,
        bundles: execution.bundles,
        splits_updates: execution.engine.engine().splits_updates(),
        repeats_updates: false,
        load_stride: 0,
        initial: InitialField {
            seed: problem.seed,
            grid: grid.size(),
            noise: (problem.init == Init::Noise).into(),
        },
        on_gpu: execution.on_gpu,
        send_sets: execution.gate().sets as usize,
        is_staged: execution.is_staged(),
        moves_cells: problem.exchange == Exchange::Halo,
        dataflow_phases: execution.engine.engine().dataflow_phases(execution),
        threads: execution.threads,
        pes_per_rank: settings.decomposition.pes_per_rank,
        is_simulated: execution.is_simulated,
    })
}

/// What a chare's kernels count in this many exchanges.
pub(super) fn counts_of_exchanges(spec: &KernelSpec, block: &Block, exchanges: u64) -> Counts {
    let of_message = |from| {
        let size = spec.layout.message(block, from);
        let is_local_get = block.local().contains(from) && spec.moves_cells;
        Counts {
            messages_checked: exchanges * u64::from(size.seals.min(1)),
            later_seals_checked: exchanges * u64::from(size.seals.saturating_sub(1)),
            local_words: if is_local_get { exchanges * u64::from(size.words()) } else { 0 },
            cells_compared: 0,
        }
    };
    block.receives().iter().map(of_message).sum()
}

/// What they count when its final field is compared with the reference.
pub(super) fn counts_of_comparison(_: &KernelSpec, block: &Block) -> Counts {
    Counts { cells_compared: volume(block.size), ..Counts::default() }
}
