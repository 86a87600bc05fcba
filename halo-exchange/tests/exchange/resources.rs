//! An exchange allocates nothing, and creations leave nothing behind.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicIsize, AtomicU64, Ordering::Relaxed};

use halo_exchange::Options;
use mpi::ffi;
use test_support::{Need, as_ranks, need};

use crate::{create, host_methods, options, ring};

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);
static LIVE_BYTES: AtomicIsize = AtomicIsize::new(0);

struct Counting;

#[global_allocator]
static HEAP: Counting = Counting;

// SAFETY: the memory is `System`'s.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        LIVE_BYTES.fetch_add(layout.size() as isize, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size() as isize, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(address, layout) }
    }
}

/// The MPI calls that make a handle, less those that free one, counted through the profiling interface.
static LIVE_HANDLES: AtomicIsize = AtomicIsize::new(0);

macro_rules! counted {
    ($($change:literal $name:ident $real:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> i32 {
            LIVE_HANDLES.fetch_add($change, Relaxed);
            // SAFETY: the caller's arguments are passed on.
            unsafe { ffi::$real($($argument),*) }
        }
    )*};
}

type Address = *mut std::ffi::c_void;
type Comm = ffi::MPI_Comm;
type Type = ffi::MPI_Datatype;
type Request = *mut ffi::MPI_Request;

counted! {
    1 MPI_Comm_idup PMPI_Comm_idup(a: Comm, b: *mut Comm, c: Request);
    1 MPI_Dist_graph_create_adjacent PMPI_Dist_graph_create_adjacent(
        a: Comm, b: i32, c: *const i32, d: *const i32, e: i32, f: *const i32, g: *const i32, h: ffi::MPI_Info, i: i32, j: *mut Comm);
    -1 MPI_Comm_free PMPI_Comm_free(a: *mut Comm);
    1 MPI_Win_create PMPI_Win_create(a: Address, b: ffi::MPI_Aint, c: i32, d: ffi::MPI_Info, e: Comm, f: *mut ffi::MPI_Win);
    -1 MPI_Win_free PMPI_Win_free(a: *mut ffi::MPI_Win);
    1 MPI_Type_contiguous PMPI_Type_contiguous(a: i32, b: Type, c: *mut Type);
    1 MPI_Type_create_hvector PMPI_Type_create_hvector(a: i32, b: i32, c: ffi::MPI_Aint, d: Type, e: *mut Type);
    1 MPI_Type_create_struct PMPI_Type_create_struct(a: i32, b: *const i32, c: *const ffi::MPI_Aint, d: *const Type, e: *mut Type);
    -1 MPI_Type_free PMPI_Type_free(a: *mut Type);
    1 MPI_Send_init PMPI_Send_init(a: Address, b: i32, c: Type, d: i32, e: i32, f: Comm, g: Request);
    1 MPI_Recv_init PMPI_Recv_init(a: Address, b: i32, c: Type, d: i32, e: i32, f: Comm, g: Request);
    -1 MPI_Request_free PMPI_Request_free(a: Request);
}

/// The bytes that Rust has allocated, MPI's handles, the open files and the memory mappings.
fn holdings() -> [isize; 4] {
    let files = std::fs::read_dir("/proc/self/fd").unwrap().count();
    let mappings = std::fs::read_to_string("/proc/self/maps")
        .unwrap()
        .lines()
        .filter(|line| line.contains(" rw-s "))
        .count();
    [LIVE_BYTES.load(Relaxed), LIVE_HANDLES.load(Relaxed), files as isize, mappings as isize]
}

/// All that C has allocated, which includes MPI's own memory and its requests.
fn heap_bytes() -> usize {
    // SAFETY: always sound.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}

#[test]
fn ten_thousand_exchanges_allocate_nothing() {
    need!(Need::Mpi);
    if !as_ranks(2) {
        return;
    }
    let _universe = mpi::initialize().unwrap();
    for (method, verify) in host_methods().zip([false, true].into_iter().cycle()) {
        let (mut options, mut fields) = (options(method), vec![vec![0.0f64; 600]]);
        options.verify = verify;
        let mut exchange = create(&ring(), [3, 200], &options).unwrap();
        let mut after = |exchanges| {
            (0..exchanges).for_each(|_| exchange.fill(&mut fields, None).unwrap());
            (ALLOCATIONS.load(Relaxed), heap_bytes())
        };
        let [created, first, middle, last] = [0, 500, 5000, 5000].map(&mut after);
        assert_eq!(last.0, created.0, "{method}");
        // MPI may grow a pool of its own once, but a leak shows in both halves.
        let is_flat = middle.1 < first.1 + (32 << 10) || last.1 < middle.1 + (32 << 10);
        assert!(is_flat, "{method}: {first:?}, {middle:?}, then {last:?}");
    }
}

#[test]
fn a_thousand_creations_leave_nothing() {
    need!(Need::Mpi);
    if !as_ranks(2) {
        return;
    }
    let universe = mpi::initialize().unwrap();
    let (cart, methods) = (ring(), Vec::from_iter(host_methods()));
    let after = |creations| {
        for (nth, &method) in methods.iter().cycle().take(creations).enumerate() {
            let mut exchange = create(&cart, [6, 6], &options(method)).unwrap();
            exchange.fill(&mut vec![vec![0.0f64; 36]], None).unwrap();
            if nth % 5 == 0 {
                exchange.close().unwrap();
            }
        }
        create(&cart, [6, 6], &Options::with_ghost(1)).unwrap();
        create(&cart, [6, 2], &Options::with_ghost(1)).err().unwrap();
        (holdings(), heap_bytes())
    };
    let (first, later) = (after(50), after(1000));
    // Partitioned requests are made through no counted call.
    let is_counted = !methods.contains(&halo_exchange::Method::Partitioned);
    assert!(first.0[1] == later.0[1] || !is_counted && later.0[1] < first.0[1], "{first:?}, then {later:?}");
    assert!(
        [0, 2, 3].iter().all(|&nth| later.0[nth] <= first.0[nth]) && later.1 < first.1 + (256 << 10),
        "{first:?}, then {later:?}"
    );
    // One that was dropped last is freed as MPI ends.
    drop((create(&cart, [6, 6], &options(halo_exchange::Method::Put)).unwrap(), cart));
    let held = LIVE_HANDLES.load(Relaxed);
    drop(universe);
    assert!(LIVE_HANDLES.load(Relaxed) + 2 < held);
}
