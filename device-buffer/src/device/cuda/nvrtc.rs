//! NVRTC. It is loaded here because cudarc looks neither for version 13 nor under `CUDA_HOME`.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use libloading::Library;

use crate::{Error, Result};

type Program = *mut c_void;
type Text = *const c_char;

pub(super) struct Nvrtc(Library);

pub(super) fn load() -> Result<&'static Nvrtc> {
    static LOADED: OnceLock<Option<Nvrtc>> = OnceLock::new();
    // SAFETY: NVRTC's initialisers have no preconditions.
    let open = |path: PathBuf| unsafe { Library::new(path.as_os_str()) }.ok().map(Nvrtc);
    LOADED.get_or_init(|| candidates().into_iter().find_map(open)).as_ref().ok_or_else(|| {
        Error::Unavailable(
            "there is a GPU but no NVRTC: libnvrtc.so was not found; install the CUDA toolkit, and set \
             CUDA_HOME to its folder or NVRTC_LIBRARY to the file"
                .into(),
        )
    })
}

fn candidates() -> Vec<PathBuf> {
    if let Some(file) = std::env::var_os("NVRTC_LIBRARY") {
        return vec![file.into()];
    }
    let home = std::env::var_os("CUDA_HOME").map_or("/usr/local/cuda".into(), PathBuf::from);
    let names = ["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"];
    [PathBuf::new(), home.join("lib64"), home.join("lib")]
        .iter()
        .flat_map(|folder| names.map(|name| folder.join(name)))
        .collect()
}

impl Nvrtc {
    /// Its version and file.
    pub fn describe(&self) -> Result<String> {
        type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the type is the function's C signature, and the loader knows the function's file.
        let file = unsafe {
            let (version, mut found) = (self.get::<Version>("nvrtcVersion")?, std::mem::zeroed());
            version(&mut major, &mut minor);
            libc::dladdr(version as *const c_void, &mut found);
            std::ffi::CStr::from_ptr(found.dli_fname).to_string_lossy()
        };
        Ok(format!("NVRTC {major}.{minor} ({file})"))
    }

    /// Machine code for compute capability `arch`, such as 90.
    pub fn compile(&self, name: &str, source: &str, arch: i32) -> Result<Vec<u8>> {
        type Create =
            unsafe extern "C" fn(*mut Program, Text, Text, c_int, *const Text, *const Text) -> c_int;
        type Compile = unsafe extern "C" fn(Program, c_int, *const Text) -> c_int;
        type Destroy = unsafe extern "C" fn(*mut Program) -> c_int;
        let text = |text: &str| CString::new(text).map_err(|_| Error::Misuse(format!("{name} holds a NUL")));
        let (c_name, source, arch) =
            (text(name)?, text(source)?, text(&format!("--gpu-architecture=sm_{arch}"))?);
        // Fusing a multiply with an add would give other bits than the host does.
        let options = [arch.as_ptr(), c"--fmad=false".as_ptr(), c"--std=c++17".as_ptr()];

        // SAFETY: the types are the functions' C signatures, and the strings outlive the calls.
        unsafe {
            let (create, compile) =
                (self.get::<Create>("nvrtcCreateProgram")?, self.get::<Compile>("nvrtcCompileProgram")?);
            let destroy = self.get::<Destroy>("nvrtcDestroyProgram")?;
            let mut program = null_mut();
            if create(&mut program, source.as_ptr(), c_name.as_ptr(), 0, null(), null()) != 0 {
                return Err(Error::Device(format!("NVRTC could not read {name}")));
            }
            let image = match compile(program, options.len() as c_int, options.as_ptr()) {
                0 => self.output(program, "nvrtcGetCUBIN"),
                _ => self.output(program, "nvrtcGetProgramLog").and_then(|log| {
                    let log = String::from_utf8_lossy(&log);
                    Err(Error::Device(format!(
                        "NVRTC could not compile {name}:\n{}",
                        log.trim_end_matches('\0').trim()
                    )))
                }),
            };
            destroy(&mut program);
            image
        }
    }

    /// Calls `getter` with a buffer of the size that its twin asks for.
    unsafe fn output(&self, program: Program, getter: &str) -> Result<Vec<u8>> {
        type Size = unsafe extern "C" fn(Program, *mut usize) -> c_int;
        type Fetch = unsafe extern "C" fn(Program, *mut u8) -> c_int;
        // SAFETY: the types are the functions' C signatures, and the buffer has the size asked for.
        unsafe {
            let mut len = 0;
            let sized = self.get::<Size>(&format!("{getter}Size"))?(program, &mut len);
            let mut bytes = vec![0; len];
            match (sized, self.get::<Fetch>(getter)?(program, bytes.as_mut_ptr())) {
                (0, 0) => Ok(bytes),
                _ => Err(Error::Device(format!("{getter} failed"))),
            }
        }
    }

    unsafe fn get<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller names the symbol's type, and the library is never unloaded.
        let symbol = unsafe { self.0.get::<F>(name.as_bytes()) };
        symbol.map(|symbol| *symbol).map_err(|_| {
            Error::Unavailable(format!("this NVRTC lacks {name}; use the one from CUDA 12 or later"))
        })
    }
}
