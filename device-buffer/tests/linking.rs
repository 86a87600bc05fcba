//! The build script's arguments for the linker, tried with the real linker and loader on stand-ins for an MPI.

#[path = "../build/mpi_link.rs"]
mod mpi_link;

use std::path::{Path, PathBuf};

use mpi_link::Mpi;
use test_support::{Launch, preloadable};

/// As Cray's, this `MPI_Init` looks the GPU library up by name. It returns whether that is loaded.
const LIBMPI: &str = "#include <dlfcn.h>\nint MPI_Init(void) { return dlsym(0, \"gtl_init\") != 0; }";
const GTL: &str = "int gtl_init(void) { return 0; }";
const GTL_WITHOUT_CUDA: &str = "int cudaFree(void*); int gtl_init(void) { return cudaFree(0); }";

type Settings<'a> = &'a [(&'a str, &'a str)];

fn reading(settings: Settings<'_>) -> impl Fn(&str) -> Option<String> {
    move |name| settings.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string())
}

fn library(folder: PathBuf, name: &str, source: &str) -> PathBuf {
    std::fs::create_dir_all(&folder).unwrap();
    preloadable(&folder, name, source);
    folder
}

fn mpi_in(folder: PathBuf) -> Mpi {
    Mpi {
        folders: vec![library(folder, "libprivate_mpi", LIBMPI)],
        libraries: vec!["private_mpi".into()],
        by_wrapper: false,
    }
}

/// Links as rustc does, with `--as-needed`, and runs the program with no `LD_LIBRARY_PATH`.
fn status_with(mpi: &Mpi, args: &[String], scratch: &Path) -> i32 {
    std::fs::write(scratch.join("main.c"), "int MPI_Init(void); int main(void) { return MPI_Init(); }")
        .unwrap();
    let cc = Launch::new("cc", "main.c -o main -Wl,--as-needed -lprivate_mpi -L").arg(&mpi.folders[0]);
    args.iter().fold(cc, |cc, arg| cc.arg(arg)).within(scratch).exits(0);
    Launch::new("env", "-u LD_LIBRARY_PATH ./main").within(scratch).run().status.unwrap()
}

#[test]
fn an_mpi_in_a_private_prefix_is_found_at_run_time() {
    let root = tempfile::tempdir().unwrap();
    let mut mpi = mpi_in(root.path().join("my mpi,4.1/lib"));
    mpi.folders.push(root.path().join("cuda/lib64/stubs"));
    let args = mpi.link_args(reading(&[]), root.path());
    assert_eq!(status_with(&mpi, &[], root.path()), 127);
    assert_eq!(status_with(&mpi, &args, root.path()), 0);
    let dynamic = Launch::new("readelf", "--dynamic main").within(&root).exits(0).stdout;
    assert!(dynamic.contains("(RUNPATH)") && !dynamic.contains("stubs"), "{dynamic}");
}

#[test]
fn crays_gpu_library_is_kept_where_it_can_be_used() {
    let (nvidia, off) = (("CRAY_ACCEL_TARGET", "nvidia80"), ("MPICH_GPU_SUPPORT_ENABLED", "0"));
    let amd: Settings = &[("CRAY_ACCEL_TARGET", "amd_gfx90a"), ("MPICH_GPU_SUPPORT_ENABLED", "1")];
    let cases: [(_, _, Settings, _); 6] = [
        ("gtl/lib", GTL, &[], true),
        ("ofi/gnu/12.3/lib", GTL, &[], true),
        ("gtl/lib", GTL, &[nvidia, off], false),
        ("gtl/lib", GTL_WITHOUT_CUDA, &[nvidia], true),
        ("gtl/lib", GTL_WITHOUT_CUDA, amd, false),
        ("elsewhere", GTL, &[nvidia], false),
    ];
    for (place, gtl, settings, loaded) in cases {
        let root = tempfile::tempdir().unwrap();
        let mpi = mpi_in(root.path().join("8.1.30/ofi/gnu/12.3/lib"));
        library(root.path().join("8.1.30").join(place), "libmpi_gtl_cuda", gtl);
        let args = mpi.link_args(reading(settings), root.path());
        assert_eq!(
            status_with(&mpi, &args, root.path()),
            i32::from(loaded),
            "{place} {settings:?}: {args:?}"
        );
    }
}

#[test]
fn a_wrapper_that_another_setting_overrules_is_reported() {
    let root = tempfile::tempdir().unwrap();
    let (cray, own) = (mpi_in(root.path().join("cray/lib")), mpi_in(root.path().join("own/lib")));
    // A shell writes it: a file that this process has open cannot be run, and other tests fork meanwhile.
    let wrapper = |name: &str, body: String| {
        let write = format!("printf '#!/bin/sh\\n%s\\n' '{body}' >{name}; chmod +x {name}");
        Launch::new("sh", "-c").arg(write).within(&root).exits(0);
        root.path().join(name).display().to_string()
    };
    let naming = |mpi: &Mpi| format!("echo cc -L{}/../lib -lprivate_mpi", mpi.folders[0].display());
    let mpicc = wrapper("mpicc", naming(&own));
    for winner in ["CRAY_MPICH_DIR", "MPI_PKG_CONFIG"] {
        let said = cray.overruled_wrapper(reading(&[("MPICC", &mpicc), (winner, "set")])).unwrap();
        assert!([&mpicc, winner, "cray/lib", "unset"].iter().all(|word| said.contains(word)), "{said}");
    }
    for same in [wrapper("crays-mpicc", naming(&cray)), wrapper("crays-cc", "exit 1".into())] {
        assert_eq!(cray.overruled_wrapper(reading(&[("MPICC", &same), ("CRAY_MPICH_DIR", "set")])), None);
    }
}
