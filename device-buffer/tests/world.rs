//! Uses of a world that MPI leaves undefined, and the communicators that worlds and endpoints take.
#![cfg(feature = "mpi")]

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::Duration;

use device_buffer::{
    Address, Config, Device, Endpoint, Error, Notice, Pool, Port, Rank, Result, Transport, World, deadline,
};
use mpi::ffi::{MPI_Comm, MPI_Request};
use mpi::topology::SimpleCommunicator;
use test_support::{Need, as_ranks, need};

/// Counted through MPI's profiling interface.
static LIVE_COMMUNICATORS: AtomicI32 = AtomicI32::new(0);

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Comm_idup(
    original: MPI_Comm,
    copy: *mut MPI_Comm,
    request: *mut MPI_Request,
) -> c_int {
    LIVE_COMMUNICATORS.fetch_add(1, Relaxed);
    // SAFETY: the caller's arguments are passed on.
    unsafe { mpi::ffi::PMPI_Comm_idup(original, copy, request) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Comm_free(communicator: *mut MPI_Comm) -> c_int {
    LIVE_COMMUNICATORS.fetch_sub(1, Relaxed);
    // SAFETY: as above.
    unsafe { mpi::ffi::PMPI_Comm_free(communicator) }
}

fn patience() -> impl FnMut() -> Result<()> {
    deadline(Duration::from_secs(100))
}

fn open_port(world: &World, transport: Transport) -> Result<Port> {
    let mut config = Config::default();
    config.transport = transport;
    Endpoint::new(world, &Device::host(0)?, config)?.port(0)
}

#[track_caller]
fn assert_misuse<T>(result: Result<T>, cause: &str) {
    let error = result.err();
    assert!(matches!(&error, Some(Error::Misuse(message)) if message.contains(cause)), "{error:?}");
}

fn assert_all_is_refused(world: &World, ports: [Port; 2], cause: &str) {
    assert_misuse(world.barrier(&mut patience()), cause);
    assert_misuse(world.all_gather(&1, &mut patience()), cause);
    assert_misuse(world.gather(&1, &mut patience()), cause);
    assert_misuse(open_port(world, Transport::Auto), cause);
    assert_misuse(World::attach(&SimpleCommunicator::world()), cause);
    for mut port in ports {
        assert_misuse(port.poll(), cause);
    }
    assert!(world.library().is_some() && !world.is_cuda_aware());
    world.clone().finalize();
}

fn ports(world: &World) -> [Port; 2] {
    [Transport::Ipc, Transport::Mpi].map(|transport| open_port(world, transport).unwrap())
}

#[test]
fn use_after_finalize_is_an_error() {
    need!(Need::Mpi);
    if as_ranks(2) {
        assert_misuse(World::attach(&SimpleCommunicator::world()), "not been initialised");
        let world = World::launch().unwrap();
        let ports = ports(&world);
        world.clone().finalize();
        assert_all_is_refused(&world, ports, "finalized");
        assert_misuse(World::launch(), "finalized");
    }
}

#[test]
fn use_after_the_application_has_finalized_mpi_is_an_error() {
    need!(Need::Mpi);
    if as_ranks(2) {
        let universe = mpi::initialize().unwrap();
        let world = World::attach(&universe.world()).unwrap();
        let ports = ports(&world);
        drop(universe);
        assert_all_is_refused(&world, ports, "finalized");
    }
}

#[test]
fn use_on_a_thread_that_mpi_forbids_is_an_error() {
    need!(Need::Mpi);
    if as_ranks(2) {
        let (universe, granted) = mpi::initialize_with_threading(mpi::Threading::Single).unwrap();
        assert_eq!(granted, mpi::Threading::Single);
        let world = World::attach(&universe.world()).unwrap();
        let (ports, clone) = (ports(&world), world.clone());
        std::thread::spawn(move || assert_all_is_refused(&clone, ports, "only from the thread"))
            .join()
            .unwrap();
        assert_eq!(world.all_gather(&world.rank(), &mut patience()), Ok(vec![Rank(0), Rank(1)]));
    }
}

#[test]
fn values_of_no_bytes_are_gathered() {
    need!(Need::Mpi);
    if as_ranks(3) {
        let world = World::launch().unwrap();
        assert_eq!(world.all_gather(&(), &mut patience()), Ok(vec![(); 3]));
        let at_root = if world.rank() == Rank(0) { 3 } else { 0 };
        assert_eq!(world.gather(&(), &mut patience()), Ok(vec![(); at_root]));
        world.finalize();
    }
}

/// Each rank offers `tag` to the other, and returns the tag of the first offer that it hears of. Then it
/// drops the port with a second offer on its way.
fn exchange_and_leave(world: &World, tag: u64) -> u64 {
    let (mut port, device) = (open_port(world, Transport::Mpi).unwrap(), Device::host(0).unwrap());
    let (pool, stream) = (Pool::new(&device), device.stream(Default::default()).unwrap());
    let other = Address { rank: Rank(1 - world.rank().0), port: 0 };
    port.send(pool.allocate(8).unwrap(), other, tag, &stream, |_, _, _| {});
    let Notice::Offer(offer) = port.wait().unwrap() else { panic!("no offer came") };
    world.barrier(&mut || port.poll()).unwrap();
    if world.rank() == Rank(0) {
        world.barrier(&mut patience()).unwrap();
        port.send(pool.allocate(8).unwrap(), other, u64::MAX, &stream, |_, _, _| {});
        port.poll().unwrap();
    } else {
        drop(port);
        world.barrier(&mut patience()).unwrap();
    }
    offer.tag()
}

#[test]
fn endpoints_and_finalized_worlds_keep_no_communicators() {
    need!(Need::Mpi);
    if as_ranks(2) {
        let universe = mpi::initialize().unwrap();
        for _ in 0..3 {
            let world = World::attach(&universe.world()).unwrap();
            for tag in 0..10 {
                assert_eq!(exchange_and_leave(&world, tag), tag);
                assert_eq!(LIVE_COMMUNICATORS.load(Relaxed), 3);
            }
            world.clone().finalize();
            assert_eq!(LIVE_COMMUNICATORS.load(Relaxed), 0);
            assert_misuse(world.barrier(&mut patience()), "finalized");
        }
    }
}
