//! Finding out before any long work whether the run fits.

use std::collections::BTreeMap;

use device_buffer::{Bytes, Device, MemoryLimit, World};
use serde::{Deserialize, Serialize};

use super::Seat;
use crate::engine::dataflow::Dataflow;
use crate::grid::volume;
use crate::kernels::storage::Storage;
use crate::options::EngineKind;
use crate::plan::Plan;
use crate::{Failure, Result};

/// The scheduler's state and the host's copy of the tables.
const HOST_BYTES_PER_CHARE: u64 = 320;
/// Two streams, with their events.
const BYTES_PER_CHARE_STREAMS: u64 = 1024;

/// What one rank needs of a memory that others may share.
#[derive(Serialize, Deserialize)]
pub(super) struct Claim {
    identity: String,
    description: String,
    needed: u64,
    available: u64,
}

pub(super) fn claims(plan: &Plan, seats: &[Seat], world: &World) -> Result<Vec<Claim>> {
    let (mut claims, mut on_host, host_name) = (Vec::new(), 0, world.host_name());
    for seat in seats {
        let chares = || seat.pes.iter().flat_map(|&pe| plan.placement.chares_of(pe));
        let own: u64 = chares().map(|chare| Storage::bytes_per_chare(plan, chare)).sum();
        let tables = if plan.engine == EngineKind::Dataflow { Dataflow::table_bytes(plan) } else { 0 };
        // The reference needs its scratch array only until the chares are allocated.
        let (reference, scratch) =
            seat.cover.as_ref().map_or((0, 0), |cover| (cover.bytes(), cover.scratch_bytes()));
        let needed = reference + scratch.max(own + tables);
        match seat.device.ordinal() {
            Some(ordinal) => claims.push(Claim {
                identity: seat.device.info()?.identity,
                description: format!("memory on GPU {ordinal} of {host_name}"),
                needed,
                available: seat.device.available_memory()?,
            }),
            None => on_host += needed,
        }

        let staging = if plan.is_staged() { 2 * plan.layout.set_bytes() as u64 } else { 0 };
        let streams = if plan.engine == EngineKind::PerChare { BYTES_PER_CHARE_STREAMS } else { 0 };
        on_host += chares().count() as u64 * (HOST_BYTES_PER_CHARE + staging + streams);
    }
    if world.rank().0 == 0 && (plan.print || plan.options.basic.dump.is_some()) {
        on_host += 8 * volume(plan.grid.size);
    }
    let host = Device::host(0)?.info()?.identity;
    claims.extend(MemoryLimit::all().into_iter().map(|limit| {
        let whose = if limit.is_shared { String::new() } else { format!(" for rank {}", world.rank()) };
        let under = limit.set_by.map(|set_by| format!("{whose} under {set_by}")).unwrap_or_default();
        Claim {
            identity: format!("{host}{under}"),
            description: format!("host memory, shared memory included, on {host_name}{under}"),
            needed: on_host,
            available: limit.available,
        }
    }));
    Ok(claims)
}

/// Adds up the claims of all ranks on each memory.
pub(super) fn check(plan: &Plan, claims: impl IntoIterator<Item = Claim>) -> Result<()> {
    let mut totals: BTreeMap<String, Claim> = BTreeMap::new();
    for claim in claims {
        let (needed, available) = (claim.needed, claim.available);
        let total = totals.entry(claim.identity.clone()).or_insert(Claim { needed: 0, ..claim });
        (total.needed, total.available) =
            (total.needed.saturating_add(needed), total.available.min(available));
    }
    totals.values().try_for_each(|claim| fits(plan, &claim.description, claim.needed, claim.available))
}

pub(crate) fn fits(plan: &Plan, description: &str, needed: u64, available: u64) -> Result<()> {
    if needed <= available {
        return Ok(());
    }
    let or_no_reference =
        if plan.verify.field() { ", or --verify messages, which needs no reference" } else { "" };
    Err(Failure::CannotRun(format!(
        "not enough {description}: {} needed, {} available; use a smaller grid, larger blocks or more devices{or_no_reference}",
        Bytes(needed),
        Bytes(available)
    )))
}
