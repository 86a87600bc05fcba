//! Finds the programs of the build that a test belongs to, wherever that build has been copied.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use crate::say_skipped;

/// A program of the test's own package, which Cargo always builds with it.
#[derive(Clone, Copy)]
pub struct Program(pub &'static str);

/// A test program is in `deps/`, beside the programs.
fn path_of(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join(name)
}

/// Another program of the same build, such as `halobench` or `examples/heat`.
pub fn built(name: &str) -> Option<PathBuf> {
    let path = path_of(name);
    if !path.exists() {
        assert!(std::env::var_os("HALOBENCH_TEST_MPI").is_none(), "{} was not built", path.display());
        say_skipped(&format!("{name} is not built; test the whole workspace"));
    }
    path.exists().then_some(path)
}

impl AsRef<Path> for Program {
    fn as_ref(&self) -> &Path {
        Box::leak(path_of(self.0).into_boxed_path())
    }
}

impl From<Program> for PathBuf {
    fn from(program: Program) -> Self {
        path_of(program.0)
    }
}

impl From<Program> for OsString {
    fn from(program: Program) -> Self {
        path_of(program.0).into()
    }
}

impl fmt::Display for Program {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        path_of(self.0).display().fmt(formatter)
    }
}
