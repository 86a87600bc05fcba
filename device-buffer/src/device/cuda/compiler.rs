//! Which of a machine's NVRTC libraries compiles for a GPU, and to what.

use std::collections::BTreeMap;
use std::env::{split_paths, var_os};
use std::fmt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::nvrtc::{Nvrtc, Target};
use super::{Arch, Version};
use crate::{Error, Result};

/// The first major version of CUDA that is supported.
const OLDEST: i32 = 12;

/// An NVRTC that suits a GPU and the driver.
pub(super) struct Compiler {
    nvrtc: Nvrtc,
    target: Target,
    /// Why each library that came before it does not suit.
    passed_over: Vec<String>,
}

impl Compiler {
    /// The first that suits, among the [`candidates`]. It stays loaded.
    pub fn choose(gpu: Arch, driver: Version) -> Result<&'static Self> {
        static CHOSEN: Mutex<BTreeMap<Arch, Result<&'static Compiler>>> = Mutex::new(BTreeMap::new());
        CHOSEN
            .lock()
            .entry(gpu)
            .or_insert_with(|| Ok(Box::leak(Box::new(Self::search(gpu, driver)?))))
            .clone()
    }

    fn search(gpu: Arch, driver: Version) -> Result<Self> {
        let mut passed_over = Vec::new();
        for file in candidates(driver) {
            let why = match Nvrtc::open(&file) {
                Ok(nvrtc) => match target(nvrtc.version, &nvrtc.archs, gpu, driver) {
                    Ok(target) => return Ok(Self { nvrtc, target, passed_over }),
                    Err(why) => format!("{nvrtc} {why}"),
                },
                Err(why) if file.exists() || named_file().is_some() => why.to_string(),
                Err(_) => continue,
            };
            if !passed_over.contains(&why) {
                passed_over.push(why);
            }
        }
        Err(Error::Unavailable(if passed_over.is_empty() {
            "there is a GPU but no NVRTC: libnvrtc.so was not found; install the CUDA toolkit, and set \
             CUDA_HOME to its folder or NVRTC_LIBRARY to the file"
                .into()
        } else {
            format!(
                "no NVRTC suits this GPU (sm_{gpu}) and driver (CUDA {driver}): {}; set {} of a CUDA \
                 toolkit, from {OLDEST}.0 on, that knows the GPU and is no newer than the driver",
                passed_over.join("; "),
                if named_file().is_some() {
                    "NVRTC_LIBRARY to the libnvrtc.so"
                } else {
                    "CUDA_HOME to the folder"
                },
            )
        }))
    }

    /// An image for the driver to load.
    pub fn compile(&self, name: &str, source: &str) -> Result<Vec<u8>> {
        self.nvrtc.compile(name, source, self.target)
    }
}

impl fmt::Display for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.target {
            Target::MachineCode(arch) => write!(f, "{} for sm_{arch}", self.nvrtc)?,
            Target::Ptx(arch) => write!(f, "{} as PTX for compute_{arch}", self.nvrtc)?,
        }
        self.passed_over.iter().try_for_each(|why| write!(f, "; {why}"))
    }
}

fn setting(name: &str) -> Option<PathBuf> {
    var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn named_file() -> Option<PathBuf> {
    setting("NVRTC_LIBRARY")
}

/// The files to try, in order: `NVRTC_LIBRARY` alone; or those of `CUDA_HOME`, of the loader's path and
/// of `/usr/local`. A folder's versions go from the newest down.
fn candidates(driver: Version) -> Vec<PathBuf> {
    if let Some(file) = named_file() {
        return vec![file];
    }
    // One past the driver's, so that a library that is too new is named rather than missed.
    let majors = (OLDEST..=driver.major.max(OLDEST) + 1).rev();
    let libraries = |toolkit: PathBuf| [toolkit.join("lib64"), toolkit.join("lib")];
    let home: Vec<_> = setting("CUDA_HOME").into_iter().flat_map(libraries).collect();
    let loaders_path = var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let installed = std::iter::once("cuda".into()).chain(majors.clone().map(|major| format!("cuda-{major}")));
    let installed = installed.flat_map(|name| libraries(Path::new("/usr/local").join(name)));
    // A bare name leaves the search to the loader, which knows more folders than LD_LIBRARY_PATH's.
    let folders = home.into_iter().chain(split_paths(&loaders_path)).chain([PathBuf::new()]).chain(installed);
    // The name with no version comes last, since the toolkit's stub has it too.
    let names: Vec<_> = majors.map(|major| format!("libnvrtc.so.{major}")).collect();
    let files = folders.flat_map(|folder| names.iter().map(move |name| folder.join(name)));
    files.chain(["libnvrtc.so".into()]).collect()
}

/// What an NVRTC that knows `archs` should make for this GPU and driver; or why it can make nothing.
fn target(nvrtc: Version, archs: &[Arch], gpu: Arch, driver: Version) -> Result<Target, &'static str> {
    match archs.iter().copied().filter(|&arch| arch <= gpu).max() {
        None => Err("no longer supports this GPU"),
        // A driver loads machine code from any NVRTC of its major version, but PTX from no newer one.
        _ if nvrtc.major > driver.major => Err("is too new for the driver"),
        Some(arch) if arch == gpu => Ok(Target::MachineCode(arch)),
        Some(_) if nvrtc > driver => Err("does not know this GPU, and its PTX is too new for the driver"),
        Some(arch) => Ok(Target::Ptx(arch)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_target_suits_both_gpu_and_driver() {
        let cuda = |major, minor| Version { major, minor };
        let (until_hopper, from_turing) = ([50, 70, 75, 80, 90], [75, 80, 90, 100, 120]);
        assert_eq!(target(cuda(12, 0), &until_hopper, 70, cuda(13, 0)), Ok(Target::MachineCode(70)));
        assert_eq!(target(cuda(13, 2), &from_turing, 90, cuda(13, 0)), Ok(Target::MachineCode(90)));
        assert_eq!(target(cuda(12, 0), &until_hopper, 100, cuda(12, 8)), Ok(Target::Ptx(90)));
        assert_eq!(target(cuda(13, 0), &from_turing, 103, cuda(13, 0)), Ok(Target::Ptx(100)));
        for (nvrtc, gpu, driver, why) in [
            (cuda(13, 0), 70, cuda(13, 0), "no longer supports"),
            (cuda(13, 0), 90, cuda(12, 9), "is too new"),
            (cuda(13, 2), 103, cuda(13, 0), "its PTX is too new"),
        ] {
            assert!(target(nvrtc, &from_turing, gpu, driver).unwrap_err().contains(why), "{why}");
        }
    }
}
