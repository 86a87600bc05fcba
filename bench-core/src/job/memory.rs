//! Finding out before any long work whether the run fits.

use std::collections::BTreeMap;

use device_buffer::{Address, Bytes, Device, MemoryLimit, World};
use serde::{Deserialize, Serialize};

use super::device_context::DeviceContext;
use crate::config::Settings;
use crate::kernels::{KernelSpec, Storage};
use crate::runtime::engines;
use crate::{Failure, Result, Verify};

// Host memory that grows with the chares, besides their cells. These were measured with blocks of 4 x 4, and
// the test `the_memory_that_a_run_claims_is_near_its_peak` holds them.
/// The scheduler's state and the host's copy of the tables.
const BYTES_PER_CHARE: u64 = 300;
/// A stream, with its events.
const BYTES_PER_STREAM: u64 = 750;
/// The buffers' records of a chare that exchanges with another PE.
const BYTES_PER_BOUNDARY_CHARE: u64 = 1500;
/// The operations in flight for each message from another PE of the rank, and from another rank.
const BYTES_PER_REMOTE_EDGE: [u64; 2] = [700, 1200];

/// What one rank needs of a memory that others may share.
#[derive(Serialize, Deserialize)]
pub(super) struct Claim {
    identity: String,
    description: String,
    needed: u64,
    available: u64,
}

/// The host memory that the runtime takes for a PE's chares.
fn runtime_bytes(
    Settings { decomposition, execution, .. }: &Settings,
    spec: &KernelSpec,
    pe: Address,
) -> u64 {
    let (pattern, set_bytes) = (&decomposition.pattern, spec.layout.set_bytes() as u64);
    let streams = u64::from(engines::streams_per_chare(execution).unwrap_or(0)) * BYTES_PER_STREAM;
    let staging = if spec.is_staged { 2 * set_bytes } else { 0 };
    // A staged message from another PE has a buffer at each end, which a pool rounds up.
    let message_bytes = (set_bytes / u64::from(spec.layout.faces.len())).next_multiple_of(256);
    let in_transit = if spec.is_staged { 2 * message_bytes } else { 0 };
    let of_chare = |chare| {
        let owners =
            pattern.senders_to(chare).map(|sender| decomposition.pe_of(sender)).filter(|&owner| owner != pe);
        let edges: u64 =
            owners.map(|owner| BYTES_PER_REMOTE_EDGE[usize::from(owner.rank != pe.rank)] + in_transit).sum();
        BYTES_PER_CHARE + streams + staging + if edges > 0 { BYTES_PER_BOUNDARY_CHARE + edges } else { 0 }
    };
    decomposition.chares_of(pe).map(of_chare).sum()
}

pub(super) fn claims(
    settings: &Settings,
    spec: &KernelSpec,
    contexts: &[DeviceContext],
    world: &World,
) -> Result<Vec<Claim>> {
    let (mut claims, mut on_host, host_name) = (Vec::new(), 0, world.host_name());
    for DeviceContext { device, pes, cover } in contexts {
        let chares = || pes.iter().flat_map(|&pe| settings.decomposition.chares_of(pe));
        let own: u64 = chares().map(|chare| Storage::bytes_per_chare(spec, chare)).sum();
        let tables = engines::device_bytes(&settings.execution, chares().count() as u64);
        // The reference needs its scratch array only until the chares are allocated.
        let (reference, scratch) =
            cover.as_ref().map_or((0, 0), |cover| (cover.bytes(), cover.scratch_bytes()));
        let needed = reference + scratch.max(own + tables);
        match device.ordinal() {
            Some(ordinal) => claims.push(Claim {
                identity: device.info()?.identity,
                description: format!("memory on GPU {ordinal} of {host_name}"),
                needed,
                available: device.available_memory()?,
            }),
            None => on_host += needed,
        }
        on_host += pes.iter().map(|&pe| runtime_bytes(settings, spec, pe)).sum::<u64>();
    }
    if world.rank().0 == 0 && settings.output.needs_field() {
        on_host += 8 * settings.problem.cells();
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
pub(super) fn check(verify: Verify, claims: impl IntoIterator<Item = Claim>) -> Result<()> {
    let mut totals: BTreeMap<String, Claim> = BTreeMap::new();
    for claim in claims {
        let (needed, available) = (claim.needed, claim.available);
        let total = totals.entry(claim.identity.clone()).or_insert(Claim { needed: 0, ..claim });
        (total.needed, total.available) =
            (total.needed.saturating_add(needed), total.available.min(available));
    }
    totals.values().try_for_each(|claim| fits(verify, &claim.description, claim.needed, claim.available))
}

pub(super) fn fits(verify: Verify, description: &str, needed: u64, available: u64) -> Result<()> {
    if needed <= available {
        return Ok(());
    }
    let or_no_reference =
        if verify.field() { ", or --verify messages, which needs no reference" } else { "" };
    Err(Failure::CannotRun(format!(
        "not enough {description}: {} needed, {} available; use a smaller grid, larger blocks or more devices{or_no_reference}",
        Bytes(needed),
        Bytes(available)
    )))
}
