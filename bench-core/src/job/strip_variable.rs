//! `HALOBENCH_STRIP` is not read. A run that has it set must not pass for one in the shape that it names.

use super::launch::Job;
use crate::Result;
use crate::failure::require;
use crate::kernel_shape::{KernelShape, Knob};

/// Fails if the run has strips, and otherwise only warns.
pub(super) fn refuse(job: &Job, shape: &KernelShape) -> Result<()> {
    let Some(text) = std::env::var_os("HALOBENCH_STRIP") else { return Ok(()) };
    let flag = match Vec::from_iter(text.to_string_lossy().split(','))[..] {
        [cells, rows, ahead] => format!("--kernel-shape cells={cells}+rows={rows}+ahead={ahead}"),
        _ => "--kernel-shape".into(),
    };
    require!(
        shape.get(Knob::Cells).is_none(),
        "HALOBENCH_STRIP no longer sets the strips' shape; unset it, and give {flag} or --tune"
    );
    job.warn("ignoring HALOBENCH_STRIP: --kernel-shape and --tune have replaced it, and this case has no strips; unset it");
    Ok(())
}
