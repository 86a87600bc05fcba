//! What an MPI's compiler wrapper would tell the linker, and the `mpi` crate leaves out.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Cray MPICH's GPU transport layer. With `MPICH_GPU_SUPPORT_ENABLED=1`, `MPI_Init` aborts unless it is loaded.
const GTL: &str = "mpi_gtl_cuda";

/// The MPI that the `mpi` crate links.
pub struct Mpi {
    pub folders: Vec<PathBuf>,
    pub libraries: Vec<String>,
    /// Whether it was found by asking a compiler wrapper.
    pub by_wrapper: bool,
}

impl Mpi {
    /// Arguments for `cc`: a run path to each of its folders, and Cray's GPU library where that is wanted.
    ///
    /// `setting` reads the environment. A trial program may be left in `scratch`.
    pub fn link_args(&self, setting: impl Fn(&str) -> Option<String>, scratch: &Path) -> Vec<String> {
        let plain = run_path(&self.folders);
        let Some(folder) = self.gtl_folder() else { return plain };
        // No symbol of it is named, so the linker would drop it. A login node may lack the CUDA that it needs.
        let gtl = [
            format!("-L{}", folder.display()),
            format!("-Wl,--push-state,--no-as-needed,-l{GTL},--pop-state,--allow-shlib-undefined"),
        ];
        let with_gtl = [&plain[..], &run_path(&[folder]), &gtl].concat();
        // Crays without NVIDIA GPUs have the file too, and there a program that needs it cannot start.
        let refused = setting("MPICH_GPU_SUPPORT_ENABLED").is_some_and(|value| value == "0");
        let for_nvidia = setting("CRAY_ACCEL_TARGET").is_some_and(|target| target.starts_with("nvidia"));
        if !refused && (for_nvidia || self.starts_with(&with_gtl, scratch)) { with_gtl } else { plain }
    }

    /// It is beside libmpi, or in `VERSION/gtl/lib` for a libmpi in `VERSION/ofi/gnu/12.3/lib`.
    fn gtl_folder(&self) -> Option<PathBuf> {
        let above =
            self.folders.iter().flat_map(|folder| folder.ancestors()).map(|above| above.join("gtl/lib"));
        self.folders.iter().cloned().chain(above).find(|folder| folder.join(format!("lib{GTL}.so")).exists())
    }

    /// Whether an empty program that is linked with this MPI and `args` starts on this machine.
    fn starts_with(&self, args: &[String], scratch: &Path) -> bool {
        let (source, program) = (scratch.join("trial.c"), scratch.join("trial"));
        let succeeds = |command: &mut Command| command.output().is_ok_and(|output| output.status.success());
        let mut cc = Command::new("cc");
        cc.arg(&source).arg("-o").arg(&program).arg("-Wl,--no-as-needed").args(args);
        cc.args(self.folders.iter().map(|folder| format!("-L{}", folder.display())));
        cc.args(self.libraries.iter().map(|library| format!("-l{library}")));
        std::fs::write(&source, "int main(void) { return 0; }").is_ok()
            && succeeds(&mut cc)
            && succeeds(Command::new(&program).env("LD_BIND_NOW", "1"))
    }

    /// What to tell a user whose `MPICC` names another MPI than this one, which a setting that the `mpi`
    /// crate reads first has chosen.
    pub fn overruled_wrapper(&self, setting: impl Fn(&str) -> Option<String>) -> Option<String> {
        let wrapper = setting("MPICC").filter(|_| !self.by_wrapper)?;
        let winner = ["MPI_PKG_CONFIG", "CRAY_MPICH_DIR"].into_iter().find(|name| setting(name).is_some())?;
        // Cray's own `cc`, which sites also name in MPICC, has no `-show` and stands for this same MPI.
        let shown =
            Command::new(&wrapper).arg("-show").output().ok().filter(|shown| shown.status.success())?;
        let shown = String::from_utf8_lossy(&shown.stdout).replace('"', "");
        let real = |folder: &Path| folder.canonicalize().ok();
        let named: Vec<_> =
            shown.split_whitespace().filter_map(|word| real(word.strip_prefix("-L")?.as_ref())).collect();
        let ours: Vec<_> = self.folders.iter().filter_map(|folder| real(folder)).collect();
        (!named.is_empty() && !ours.is_empty() && !ours.iter().any(|folder| named.contains(folder))).then(|| {
            format!(
                "MPICC is {wrapper}, but {winner} comes first and chose the MPI in {}; unset the one that you \
                 do not mean, run `cargo clean`, and build again",
                ours[0].display()
            )
        })
    }
}

/// A `RUNPATH`, which gives way to `LD_LIBRARY_PATH`, so that a site can still swap in a compatible MPI.
fn run_path(folders: &[PathBuf]) -> Vec<String> {
    // A CUDA-aware wrapper may name the toolkit's stubs, which must never be loaded.
    let folders = folders.iter().filter(|folder| !folder.ends_with("stubs"));
    let args = folders.flat_map(|folder| ["-Xlinker".into(), format!("-rpath={}", folder.display())]);
    args.chain(["-Wl,--enable-new-dtags".into()]).collect()
}
