//! Finding out before any long work whether the run fits.

use std::collections::BTreeMap;

use device_buffer::{Bytes, Device, MemoryLimit, World};
use halo_pattern::{BlockId, Directions};
use serde::{Deserialize, Serialize};

use super::device_context::DeviceContext;
use crate::config::Settings;
use crate::kernels::{KernelSpec, Storage, Workspace};
use crate::runtime::engines;
use crate::{Failure, Result, Verify};

// Host memory that grows with the chares, besides their cells. These were measured with blocks of 4 x 4, and
// the test `the_memory_that_a_run_claims_is_near_its_peak` holds them.
/// The scheduler's state, and the exchange table.
const BYTES_PER_CHARE: u64 = 160;
/// A stream, with its events.
const BYTES_PER_STREAM: u64 = 750;
/// The buffers' records of a chare that exchanges with another PE.
const BYTES_PER_BOUNDARY_CHARE: u64 = 1500;
/// The operations in flight for each message from another PE of the rank, and from another rank.
const BYTES_PER_REMOTE_EDGE: [u64; 2] = [700, 1200];
/// In their place, a message's records in a bundle.
const BYTES_PER_BUNDLED_EDGE: u64 = 150;

/// What one rank needs of a memory that others may share.
#[derive(Serialize, Deserialize)]
pub(super) struct Claim {
    identity: String,
    description: String,
    needed: u64,
    available: u64,
}

/// The bytes that a chare takes on its device, and those that the runtime takes for it on the host.
pub(super) fn bytes_of_chare(
    Settings { decomposition, execution, .. }: &Settings,
    spec: &KernelSpec,
    chare: BlockId,
) -> [u64; 2] {
    let (pattern, pe) = (&decomposition.pattern, decomposition.pe_of(chare));
    let (receives, mut remote, mut operations) = (pattern.receives(chare), Directions::NONE, 0);
    for direction in (receives | pattern.sends(chare)).iter().filter(|_| decomposition.pes() > 1) {
        let owner = pattern.grid().neighbour(chare, direction).map(|other| decomposition.pe_of(other));
        let Some(owner) = owner.filter(|&owner| owner != pe) else { continue };
        remote = remote | direction.into();
        let alone = BYTES_PER_REMOTE_EDGE[usize::from(owner.rank != pe.rank)];
        operations += u64::from(receives.contains(direction))
            * if spec.bundles { BYTES_PER_BUNDLED_EDGE } else { alone };
    }
    let halo = Storage::halo_bytes(spec, pattern, chare, remote);
    let streams = usize::from(engines::streams_per_chare(execution).unwrap_or(0));
    let streams =
        if spec.migrates() { Workspace::with_spare(streams) } else { streams } as u64 * BYTES_PER_STREAM;
    let records = if remote.is_empty() || spec.bundles { 0 } else { BYTES_PER_BOUNDARY_CHARE };
    // A staged message from another PE has a buffer at each end, which a pool rounds up.
    let rounding = if spec.bundles { 0 } else { 192 * u64::from(remote.len()) };
    let staging = if spec.is_staged { 2 * (halo.send + halo.incoming + rounding) } else { 0 };
    [Storage::bytes_per_chare(spec, chare, halo), BYTES_PER_CHARE + streams + staging + records + operations]
}

pub(super) fn claims(
    settings: &Settings,
    spec: &KernelSpec,
    contexts: &[DeviceContext],
    world: &World,
) -> Result<Vec<Claim>> {
    let (mut claims, mut on_host, host_name) = (Vec::new(), 0, world.host_name());
    for DeviceContext { device, pes, cover, .. } in contexts {
        let chares = || pes.iter().flat_map(|&pe| settings.decomposition.chares_of(pe));
        let add = |[a, b]: [u64; 2], [c, d]: [u64; 2]| [a + c, b + d];
        let [own, runtime] = chares().map(|chare| bytes_of_chare(settings, spec, chare)).fold([0; 2], add);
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
        on_host += runtime;
    }
    if world.rank().0 == 0 && settings.output.needs_field() {
        on_host += 8 * settings.problem.values();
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
