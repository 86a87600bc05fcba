//! One NVRTC library. cudarc cannot be told which file to load, nor load two.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};

use libloading::Library;

use super::driver::file_that_holds;
use super::{Arch, Version};
use crate::{Error, Result};

type Program = *mut c_void;
type Text = *const c_char;

/// What to compile to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Target {
    MachineCode(Arch),
    /// Code that the driver compiles on loading, for this GPU or a later one.
    Ptx(Arch),
}

pub(super) struct Nvrtc {
    library: Library,
    file: String,
    pub version: Version,
    /// The GPUs that it knows.
    pub archs: Vec<Arch>,
}

impl Nvrtc {
    pub fn open(file: &Path) -> Result<Self> {
        type GetVersion = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        type Get = unsafe extern "C" fn(*mut c_int) -> c_int;
        // SAFETY: NVRTC's initialisers have no preconditions.
        let library = unsafe { Library::new(file.as_os_str()) }.map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            Error::Unavailable(format!("{} cannot be loaded ({cause})", file.display()))
        })?;
        let (file, version) = (file.display().to_string(), Version::default());
        let mut nvrtc = Self { library, file, version, archs: Vec::new() };
        // SAFETY: the types are the functions' C signatures, and the list has the length asked for.
        unsafe {
            let get_version = nvrtc.get::<GetVersion>("nvrtcVersion")?;
            nvrtc.file = file_that_holds(get_version as *const c_void);
            let mut count = 0;
            if get_version(&mut nvrtc.version.major, &mut nvrtc.version.minor) != 0
                || nvrtc.get::<Get>("nvrtcGetNumSupportedArchs")?(&mut count) != 0
            {
                return Err(Error::Unavailable(format!(
                    "{} is a stub, which is only for linking",
                    nvrtc.file
                )));
            }
            nvrtc.archs.resize(count as usize, 0);
            nvrtc.get::<Get>("nvrtcGetSupportedArchs")?(nvrtc.archs.as_mut_ptr());
        }
        Ok(nvrtc)
    }

    pub fn compile(&self, name: &str, source: &str, target: Target) -> Result<Vec<u8>> {
        type Create =
            unsafe extern "C" fn(*mut Program, Text, Text, c_int, *const Text, *const Text) -> c_int;
        type Compile = unsafe extern "C" fn(Program, c_int, *const Text) -> c_int;
        type Destroy = unsafe extern "C" fn(*mut Program) -> c_int;
        let text = |text: &str| CString::new(text).map_err(|_| Error::Misuse(format!("{name} holds a NUL")));
        let (arch, getter) = match target {
            Target::MachineCode(arch) => (format!("sm_{arch}"), "nvrtcGetCUBIN"),
            Target::Ptx(arch) => (format!("compute_{arch}"), "nvrtcGetPTX"),
        };
        let (c_name, source, arch) =
            (text(name)?, text(source)?, text(&format!("--gpu-architecture={arch}"))?);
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
                0 => self.output(program, getter),
                _ => self.output(program, "nvrtcGetProgramLog").and_then(|log| {
                    let log = String::from_utf8_lossy(&log);
                    Err(Error::Device(format!(
                        "{self} could not compile {name}:\n{}",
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
        // SAFETY: the caller names the symbol's type, and uses it only while the library is loaded.
        let symbol = unsafe { self.library.get::<F>(name.as_bytes()) };
        symbol.map(|symbol| *symbol).map_err(|_| Error::Unavailable(format!("{} lacks {name}", self.file)))
    }
}

impl std::fmt::Display for Nvrtc {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "NVRTC {} ({})", self.version, self.file)
    }
}
