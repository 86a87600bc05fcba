//! Works out what a program needs from the linker to start with the MPI that it was built for.
//!
//! Cargo lets only a program's own package give the linker arguments. So they go to the build scripts of
//! dependent packages, as `DEP_DEVICE_BUFFER_LINK_ARGS`, with tabs between them.

#[cfg(feature = "mpi")]
#[path = "build/mpi_link.rs"]
mod mpi_link;

#[cfg(feature = "mpi")]
fn link_args() -> Vec<String> {
    // The same search as the `mpi` crate's, whose build explains a failure.
    let Ok(found) = build_probe_mpi::probe() else { return Vec::new() };
    let mpi =
        mpi_link::Mpi { folders: found.lib_paths, libraries: found.libs, by_wrapper: found.mpicc.is_some() };
    let setting = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    if let Some(conflict) = mpi.overruled_wrapper(setting) {
        println!("cargo::error={conflict}");
    }
    let watched = |name: &str| {
        println!("cargo::rerun-if-env-changed={name}");
        setting(name)
    };
    mpi.link_args(watched, std::env::var("OUT_DIR").expect("Cargo sets it").as_ref())
}

#[cfg(not(feature = "mpi"))]
fn link_args() -> Vec<String> {
    Vec::new()
}

fn main() {
    // Not when MPICC changes: `mpi-sys` keeps the MPI of its first build, and this must agree with it.
    println!("cargo::rerun-if-changed=build.rs");
    let args = link_args();
    args.iter().for_each(|arg| println!("cargo::rustc-link-arg={arg}"));
    println!("cargo::metadata=link_args={}", args.join("\t"));
}
