//! Wrong calls, wrong bytes and lost ranks each give an error, on every rank that they concern.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use halo_exchange::ErrorKind::{Corrupt, Invalid, PeerLost, Unavailable};
use halo_exchange::{Exchange, Layout, Method, Options};
use mpi::ffi::{MPI_Comm, MPI_Datatype, MPI_Request};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use test_support::{Need, as_ranks, as_ranks_of, need};

use crate::{assert_fails, create, grid, host_methods, options, ring};

/// While it is set, each rank of a ring of three sends to its left what it should to its right, and the reverse.
static SWAPS_SIDES: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Isend(
    from: *const c_void,
    count: c_int,
    kind: MPI_Datatype,
    peer: c_int,
    tag: c_int,
    comm: MPI_Comm,
    request: *mut MPI_Request,
) -> c_int {
    // Only the cells of `isend` and `datatype` come in these counts: a slab of 3 values, perhaps sealed, or one datatype and its seals.
    let peer = if SWAPS_SIDES.load(Relaxed) && [32, 48, 1, 2].contains(&count) {
        3 - SimpleCommunicator::world().rank() - peer
    } else {
        peer
    };
    // SAFETY: the caller's arguments are passed on.
    unsafe { mpi::ffi::PMPI_Isend(from, count, kind, peer, tag, comm, request) }
}

/// Each element differs from all others in the job.
fn arrays(elements: usize) -> Vec<Vec<f64>> {
    vec![(0..elements).map(|nth| (1000 * SimpleCommunicator::world().rank() as usize + nth) as f64).collect()]
}

#[test]
fn a_mistake_on_one_rank_fails_the_creation_on_all() {
    need!(Need::Mpi);
    if !as_ranks(4) {
        return;
    }
    let _universe = mpi::initialize().unwrap();
    let (world, line) = (SimpleCommunicator::world(), grid(&[4, 1], &[false, false]).unwrap());
    let (is_last, plain) = (world.rank() == 3, options(Method::Isend));
    // Ranks 0 and 1 have no part in it.
    assert_fails(
        create(&line, [5, if is_last { 9 } else { 8 }], &plain),
        Invalid,
        "on its neighbour, rank 3, it has 9",
    );
    assert_fails(
        create(&line, [if is_last { 2 } else { 5 }, 8], &plain),
        Invalid,
        "on rank 3, array 0 has 2 elements along axis 0",
    );
    type Change = fn(&mut Options);
    let changes: [(Change, &str); 4] = [
        (|options| options.ghost[0][1] = 2, "ghost depths"),
        (|options| options.corners = true, "corners"),
        (|options| options.verify = true, "verify"),
        (|options| options.method = Some(Method::Put), "is put, but on rank 0 it is isend"),
    ];
    for (change, phrase) in changes {
        let mut options = plain.clone();
        is_last.then(|| change(&mut options));
        assert_fails(create(&line, [7, 8], &options), Invalid, phrase);
    }
    let layout = if is_last { Layout::row_major::<f32> } else { Layout::row_major::<f64> }(&[5, 8]).unwrap();
    assert_fails(Exchange::new(&line, &[layout], &plain), Invalid, "elements of 4 bytes");
    assert_fails(Exchange::new(&line, &[], &plain), Invalid, "no arrays");
    assert_fails(
        Exchange::new(&line, &[Layout::row_major::<f64>(&[5]).unwrap()], &plain),
        Invalid,
        "the communicator has 2",
    );
    assert_fails(create(&world, [5, 8], &plain), Invalid, "not Cartesian");
    assert_fails(
        create(&line, [5, 8], &options(Method::Nccl)),
        Unavailable,
        "the method nccl is not available",
    );
    assert_fails(create(&line, [5, 1 << 31], &plain), Invalid, "the most is 8.0 GiB");
    create(&line, [5, 8], &plain).unwrap().fill(&mut arrays(40), None).unwrap();
}

#[test]
fn layouts_that_no_array_has_are_refused() {
    assert_fails(Layout::new(&[4, 4], &[0, 8], 8), Invalid, "overlap");
    assert_fails(Layout::new(&[4, 4], &[24, 8], 8), Invalid, "overlap");
    assert_fails(Layout::new(&[4, 4], &[isize::MIN, 8], 8), Invalid, "cannot fit");
    assert_fails(Layout::row_major::<u16>(&[4]), Invalid, "4, 8 or 16");
    assert_fails(Layout::row_major::<f64>(&[4, 0]), Invalid, "from 1 to");
    assert_fails(Layout::column_major::<f64>(&[2; 4]), Invalid, "1 to 3");
    assert_fails(Method::parse("ISend"), Invalid, "isend, persistent");
}

#[test]
fn a_wrong_call_changes_nothing() {
    need!(Need::Mpi);
    if !as_ranks_of(2, |launch| launch.env("HALO_METHOD", "neighbor")) {
        return;
    }
    let universe = mpi::initialize().unwrap();
    let mut exchange = create(&ring(), [4, 5], &Options::with_ghost(1)).unwrap();
    assert_eq!(exchange.method(), Method::Neighbor);
    let (mut fields, other) = (arrays(20), 1000.0 * f64::from(1 - universe.world().rank()));
    assert_fails(exchange.end_raw(None), Invalid, "call begin before end");
    assert_fails(exchange.fill(&mut arrays(21), None), Invalid, "array 0 has 168 bytes");
    assert_fails(exchange.fill(&mut [arrays(20), arrays(20)].concat(), None), Invalid, "made for 1 arrays");
    let transposed = halo_exchange::RawArray {
        address: fields[0].as_ptr() as u64,
        layout: Layout::column_major::<f64>(&[4, 5]).unwrap(),
    };
    // SAFETY: it is refused.
    assert_fails(unsafe { exchange.begin_raw(&[transposed], None) }, Invalid, "strides [8, 32]");

    let pending = exchange.begin(&mut fields, None).unwrap();
    assert_eq!(
        [&[1, 1], &[2, 3], &[0, 1], &[1, 4], &[9, 9]].map(|index| pending.own_cells(0, index).len()),
        [3, 1, 0, 0, 0]
    );
    assert_eq!(pending.own_cells(0, &[2, 2])[1] % 1000.0, 13.0);
    pending.end(None).unwrap();
    assert_eq!([fields[0][1], fields[0][16]], [other + 11.0, other + 6.0]);
    drop(exchange.begin(&mut fields, None).unwrap());
    assert_eq!(fields.len(), 1);

    std::mem::forget(exchange.begin(&mut fields, None).unwrap());
    assert!(fields.is_empty());
    assert_fails(exchange.fill(&mut arrays(20), None), Invalid, "under way");
    exchange.end_raw(None).unwrap();
    let mut fields = arrays(20);
    drop(universe);
    assert_fails(exchange.fill(&mut fields, None), Invalid, "MPI has been finalized");
    assert_fails(exchange.close(), Invalid, "MPI has been finalized");
}

#[test]
fn swapped_sides_fail_the_check_and_the_trial() {
    need!(Need::Mpi);
    if !as_ranks(3) {
        return;
    }
    let _universe = mpi::initialize().unwrap();
    for method in [Method::Isend, Method::Datatype] {
        let (mut checked, mut fields) = (options(method), arrays(20));
        checked.verify = true;
        let mut exchange = create(&ring(), [4, 5], &checked).unwrap();
        SWAPS_SIDES.store(true, Relaxed);
        assert_fails(exchange.fill(&mut fields, None), Corrupt, "failed their check");
        SWAPS_SIDES.store(false, Relaxed);
        exchange.fill(&mut fields, None).unwrap();
    }
    // The trial lays out its memory in one way for small arrays, and in another for large ones.
    for rows in [4, 200_000] {
        SWAPS_SIDES.store(true, Relaxed);
        let mut exchange = create(&ring(), [rows, 5], &Options::with_ghost(1)).unwrap();
        SWAPS_SIDES.store(false, Relaxed);
        assert!(![Method::Isend, Method::Datatype].contains(&exchange.method()));
        exchange.fill(&mut arrays(5 * rows), None).unwrap();
    }
}

#[test]
fn a_rank_that_leaves_or_stalls_fails_every_other() {
    need!(Need::Mpi);
    // A failed `put` cannot free its windows, and UCX's cache of registrations would abort `MPI_Finalize` for that.
    if !as_ranks_of(4, |launch| launch.env("UCX_RCACHE_ENABLE", "n")) {
        return;
    }
    let _universe = mpi::initialize().unwrap();
    let (world, line) = (SimpleCommunicator::world(), grid(&[4, 1], &[false, false]).unwrap());
    let until_failure =
        |exchange: &mut Exchange| (0..9).try_for_each(|_| exchange.fill(&mut arrays(20), None));
    for method in host_methods() {
        // The timeout is ten minutes, so only the farewells can end this in time.
        let mut exchange = create(&line, [4, 5], &options(method)).unwrap();
        exchange.fill(&mut arrays(20), None).unwrap();
        if world.rank() > 0 {
            let cause = if world.rank() == 1 { "closed its exchange after 1 calls" } else { "failed" };
            assert_fails(until_failure(&mut exchange), PeerLost, cause);
            assert_fails(exchange.fill(&mut arrays(20), None), PeerLost, "cannot be used again");
        } else {
            assert_fails(exchange.close(), PeerLost, "another rank's exchange failed");
        }
        world.barrier();
    }
    let mut brief = options(Method::Isend);
    brief.timeout = Some(Duration::from_secs(if world.rank() == 1 { 2 } else { 600 }));
    let mut exchange = create(&line, [4, 5], &brief).unwrap();
    if world.rank() > 0 {
        assert_fails(
            until_failure(&mut exchange),
            PeerLost,
            if world.rank() == 1 { "HALO_TIMEOUT" } else { "failed" },
        );
    }
    world.barrier();
}
