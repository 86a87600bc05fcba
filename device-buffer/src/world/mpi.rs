//! MPI's start, end and collectives, on raw non-blocking requests behind one lock.

use std::ffi::{c_int, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use mpi::ffi;
use parking_lot::Mutex;

use super::{Group, Patience, Rank, World, deadline};
use crate::wire::{Wire, mpi::MpiWire};
use crate::{Error, Result};

/// Held for every MPI call, which is what `MPI_THREAD_SERIALIZED` asks for.
pub(crate) static MPI_LOCK: Mutex<()> = Mutex::new(());

/// Calls an MPI function under the lock; a failure becomes an error that names it.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let _lock = $crate::world::mpi::MPI_LOCK.lock();
        match mpi::ffi::$function($($argument),*) {
            0 => Ok(()),
            code => Err($crate::Error::Transport(format!("{} failed with MPI error {code}", stringify!($function)))),
        }
    }};
}
pub(crate) use call;

/// An MPI handle. They are pointers in Open MPI, but any thread that holds the lock may use them.
#[derive(Clone, Copy)]
pub(crate) struct Handle<T>(pub T);
// SAFETY: see above.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: see above.
unsafe impl<T> Sync for Handle<T> {}

pub(crate) type Request = Handle<ffi::MPI_Request>;
pub(crate) type Communicator = Handle<ffi::MPI_Comm>;

impl Request {
    pub fn null() -> Self {
        // SAFETY: a constant.
        Self(unsafe { ffi::RSMPI_REQUEST_NULL })
    }

    pub fn is_complete(&mut self) -> Result<bool> {
        let mut complete = 0;
        // SAFETY: the request is null or MPI's own.
        unsafe { call!(MPI_Test(&mut self.0, &mut complete, ffi::RSMPI_STATUS_IGNORE))? };
        Ok(complete != 0)
    }
}

/// Starts an operation on `buffers` and polls it. If that is abandoned, MPI keeps the buffers.
fn complete<B>(
    buffers: B,
    patience: Patience,
    start: impl FnOnce(&mut B, *mut ffi::MPI_Request) -> Result<()>,
) -> Result<B> {
    let mut buffers = ManuallyDrop::new(Box::new(buffers));
    let mut request = Request::null();
    start(&mut buffers, &mut request.0)?;
    while !request.is_complete()? {
        patience()?;
    }
    Ok(*ManuallyDrop::into_inner(buffers))
}

fn duplicate(original: ffi::MPI_Comm, patience: Patience) -> Result<Communicator> {
    // SAFETY: `complete` keeps the new handle's place until MPI has filled it.
    unsafe {
        let copy = complete(ffi::RSMPI_COMM_NULL, patience, |copy, request| {
            call!(MPI_Comm_idup(original, copy, request))
        })?;
        call!(MPI_Comm_set_errhandler(copy, ffi::RSMPI_ERRORS_RETURN))?;
        Ok(Handle(copy))
    }
}

pub(super) fn initialize() -> Result<World> {
    let (mut initialized, mut granted) = (0, 0);
    // SAFETY: MPI is initialised at most once, and the pointers are to locals or null.
    unsafe {
        call!(MPI_Initialized(&mut initialized))?;
        if initialized == 0 {
            call!(MPI_Init_thread(null_mut(), null_mut(), ffi::RSMPI_THREAD_SERIALIZED, &mut granted))?;
        }
        attach(ffi::RSMPI_COMM_WORLD, initialized == 0)
    }
}

pub(super) fn attach(original: ffi::MPI_Comm, owns_mpi: bool) -> Result<World> {
    let communicator = duplicate(original, &mut deadline(super::START_UP_LIMIT))?;
    let (mut rank, mut size, mut level) = (0, 0, 0);
    // SAFETY: the communicator is live, and the pointers are to locals.
    let allows_threads = unsafe {
        call!(MPI_Comm_rank(communicator.0, &mut rank))?;
        call!(MPI_Comm_size(communicator.0, &mut size))?;
        call!(MPI_Query_thread(&mut level))?;
        level >= ffi::RSMPI_THREAD_SERIALIZED
    };
    let group = MpiGroup { communicator, rank, size: size as usize, allows_threads, owns_mpi };
    Ok(World { rank: Rank(rank as u32), size: size as usize, group: Some(Arc::new(group)) })
}

struct MpiGroup {
    communicator: Communicator,
    rank: c_int,
    size: usize,
    allows_threads: bool,
    owns_mpi: bool,
}

impl Group for MpiGroup {
    fn barrier(&self, patience: Patience) -> Result<()> {
        // SAFETY: the communicator is live.
        complete((), patience, |(), request| unsafe { call!(MPI_Ibarrier(self.communicator.0, request)) })
    }

    fn gather(&self, bytes: Vec<u8>, everywhere: bool, patience: Patience) -> Result<Vec<Vec<u8>>> {
        let communicator = self.communicator.0;
        let (_, lens) =
            complete((bytes.len() as u64, vec![0u64; self.size]), patience, |(len, lens), request| {
                let (len, lens) = (std::ptr::from_mut(len).cast(), lens.as_mut_ptr().cast());
                // SAFETY: there is room for one length from each rank.
                unsafe {
                    call!(MPI_Iallgather(
                        len,
                        1,
                        ffi::RSMPI_UINT64_T,
                        lens,
                        1,
                        ffi::RSMPI_UINT64_T,
                        communicator,
                        request
                    ))
                }
            })?;
        let total: u64 = lens.iter().sum();
        if c_int::try_from(total).is_err() {
            return Err(Error::Misuse(format!(
                "cannot gather {} at once; gather it in pieces",
                crate::Bytes(total)
            )));
        }
        let counts: Vec<c_int> = lens.iter().map(|&len| len as c_int).collect();
        let starts: Vec<c_int> =
            counts.iter().scan(0, |next, count| Some(std::mem::replace(next, *next + count))).collect();
        let receives = everywhere || self.rank == 0;
        let buffers = (bytes, vec![0u8; if receives { total as usize } else { 0 }], counts, starts);
        let (_, all, counts, starts) = complete(buffers, patience, |(own, all, counts, starts), request| {
            let (len, own, all) = (own.len() as c_int, own.as_ptr().cast(), all.as_mut_ptr().cast());
            let (counts, starts) = (counts.as_ptr(), starts.as_ptr());
            // SAFETY: `all` has room for the lengths that were just agreed.
            unsafe {
                let byte = ffi::RSMPI_UINT8_T;
                match everywhere {
                    true => call!(MPI_Iallgatherv(
                        own,
                        len,
                        byte,
                        all,
                        counts,
                        starts,
                        byte,
                        communicator,
                        request
                    )),
                    false => call!(MPI_Igatherv(
                        own,
                        len,
                        byte,
                        all,
                        counts,
                        starts,
                        byte,
                        0,
                        communicator,
                        request
                    )),
                }
            }
        })?;
        let piece = |(&start, &count): (&c_int, &c_int)| all[start as usize..][..count as usize].to_vec();
        Ok(if receives { starts.iter().zip(&counts).map(piece).collect() } else { Vec::new() })
    }

    fn wire(&self, patience: Patience) -> Result<Box<dyn Wire>> {
        let (frames, bulk) =
            (duplicate(self.communicator.0, patience)?, duplicate(self.communicator.0, patience)?);
        Ok(Box::new(MpiWire::new(frames, bulk)?))
    }

    fn library(&self) -> String {
        let mut len = MaybeUninit::uninit();
        // SAFETY: the buffer has the size that MPI asks for.
        let text = unsafe {
            let mut text = vec![0u8; ffi::RSMPI_MAX_LIBRARY_VERSION_STRING as usize];
            let _ = call!(MPI_Get_library_version(text.as_mut_ptr().cast(), len.as_mut_ptr()));
            text
        };
        let text = String::from_utf8_lossy(&text);
        text.split(['\0', '\n', ','])
            .next()
            .unwrap_or_default()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn is_cuda_aware(&self) -> bool {
        // SAFETY: Open MPI and MPICH both define this extension as `int (void)`.
        unsafe {
            let query = libc::dlsym(libc::RTLD_DEFAULT, c"MPIX_Query_cuda_support".as_ptr());
            let _lock = MPI_LOCK.lock();
            !query.is_null() && std::mem::transmute::<*mut c_void, extern "C" fn() -> c_int>(query)() == 1
        }
    }

    fn allows_threads(&self) -> bool {
        self.allows_threads
    }

    fn finalize(&self) {
        if self.owns_mpi {
            // SAFETY: this crate initialised MPI, and MPI refuses calls after this one.
            let _ = unsafe { call!(MPI_Finalize()) };
        }
    }

    fn abort(&self, status: i32) {
        // A thread that is stuck inside MPI must not keep the job alive.
        let _lock = MPI_LOCK.try_lock_for(Duration::from_millis(200));
        // SAFETY: MPI is initialised.
        unsafe { ffi::MPI_Abort(ffi::RSMPI_COMM_WORLD, status) };
    }
}
