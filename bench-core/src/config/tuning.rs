//! Where a run's shape comes from.

use crate::failure::require;
use crate::kernel_shape::KernelShape;
use crate::{Benchmark, Failure, Result};

#[derive(Clone, Debug)]
pub(crate) struct Tuning {
    /// `--tune`.
    pub is_on: bool,
    /// What `--kernel-shape` puts in the place of built-in values.
    pub forced: KernelShape,
    /// Whether this is the short run of one candidate, which needs no floor and no solo update.
    pub is_trial: bool,
}

impl Tuning {
    pub(super) fn resolve(Benchmark { tuning, options, .. }: &Benchmark) -> Result<Self> {
        require!(
            !(tuning.tune && tuning.kernel_shape.is_some()),
            "--tune and --kernel-shape both choose the shape; drop one of them"
        );
        require!(
            !(tuning.tune && options.simulate.is_some()),
            "--simulate runs in virtual time, so --tune has nothing to measure; drop one of them"
        );
        let forced = tuning.kernel_shape.as_deref().map(str::parse).transpose();
        let forced = forced.map_err(|why| Failure::Usage(format!("in --kernel-shape, {why}")))?;
        Ok(Self { is_on: tuning.tune, forced: forced.unwrap_or_default(), is_trial: false })
    }
}
