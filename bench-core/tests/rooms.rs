//! The rules of docs/architecture.md that the compiler does not hold.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use test_support::source::{named_after, without_comments};

/// From the top down.
const ROOMS: [&str; 6] = ["job", "output", "runtime", "verify", "kernels", "config"];

/// Each Rust file of a room, and its code.
fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.extension() {
        None => sources(&path),
        Some(ending) if ending == "rs" => {
            vec![(path.clone(), without_comments(&std::fs::read_to_string(path).unwrap()))]
        }
        Some(_) => Vec::new(),
    };
    entries.flat_map(read).collect()
}

fn room(name: &str) -> Vec<(PathBuf, String)> {
    let files = sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(name));
    assert!(files.len() > 2, "{name}");
    files
}

/// The names after `crate::` by which this code reaches a module: its own, and those that `lib.rs` re-exports from it.
fn names_used_of(module: &str, code: &str) -> BTreeSet<String> {
    let root = without_comments(include_str!("../src/lib.rs"));
    let export = format!("use {module}::");
    let exported = root.split(&export).skip(1).flat_map(|rest| {
        let paths = rest.split(';').next().unwrap().split(',');
        paths.map(|path| path.trim_end_matches(['}', '\n']).rsplit([':', '{', ' ']).next().unwrap())
    });
    let used = named_after(code, "crate::");
    exported.chain([module]).filter(|name| used.contains(name)).map(String::from).collect()
}

#[test]
fn a_use_is_seen_through_a_re_export_and_within_braces() {
    let names = |module, code| Vec::from_iter(names_used_of(module, code));
    assert_eq!(names("config", "use crate::{Balancer, Failure, Options};"), ["Balancer", "Options"]);
    assert_eq!(names("config", "crate::imply(); crate::Result"), ["imply"]);
    assert_eq!(names("benchmark", "use crate::Benchmark;"), ["Benchmark"]);
    assert_eq!(names("job", "use crate::{Result, job::Job};"), ["job"]);
}

#[test]
fn a_room_uses_only_the_rooms_below_it() {
    let mut upward = BTreeSet::new();
    for (level, name) in ROOMS.into_iter().enumerate() {
        for (_, code) in room(name) {
            for above in ROOMS[..level].iter().chain(&["harness", "micro"]) {
                let used = names_used_of(above, &code);
                upward.extend(used.iter().map(|used| format!("{name} uses {used}, of {above}")));
            }
        }
    }
    assert!(upward.is_empty(), "{upward:?}");
}

#[test]
fn kernels_read_no_settings() {
    for (path, text) in room("kernels") {
        // A precision is a flag's value, but also the type of a cell.
        let used = names_used_of("config", &text);
        assert!(used.iter().all(|name| name == "Precision"), "{} uses {used:?}", path.display());
    }
}

#[test]
fn no_room_asks_which_engine_it_is() {
    for (path, text) in ROOMS.into_iter().flat_map(room) {
        let names_one = text.split("EngineKind::").skip(1).any(|rest| rest.starts_with(char::is_uppercase));
        assert!(!names_one, "{}", path.display());
    }
}
