//! The rules of docs/architecture.md that the compiler does not hold.

use std::path::{Path, PathBuf};

/// From the top down.
const ROOMS: [&str; 6] = ["job", "output", "runtime", "verify", "kernels", "config"];

/// Each Rust file of a room, and its text.
fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.extension() {
        None => sources(&path),
        Some(ending) if ending == "rs" => vec![(path.clone(), std::fs::read_to_string(path).unwrap())],
        Some(_) => Vec::new(),
    };
    entries.flat_map(read).collect()
}

fn room(name: &str) -> Vec<(PathBuf, String)> {
    let files = sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(name));
    assert!(files.len() > 2, "{name}");
    files
}

#[test]
fn a_room_uses_only_the_rooms_below_it() {
    for (level, name) in ROOMS.into_iter().enumerate() {
        for (path, text) in room(name) {
            for above in ROOMS[..level].iter().chain(&["harness"]) {
                assert!(!text.contains(&format!("crate::{above}")), "{} uses {above}", path.display());
            }
        }
    }
}

#[test]
fn kernels_read_no_settings() {
    for (path, text) in room("kernels") {
        assert!(!text.contains("crate::config") && !text.contains("Options"), "{}", path.display());
    }
}

#[test]
fn only_the_list_of_engines_asks_which_one_it_is() {
    for (path, text) in ROOMS.into_iter().flat_map(room) {
        let names_one = text.split("EngineKind::").skip(1).any(|rest| rest.starts_with(char::is_uppercase));
        assert!(!names_one || path.ends_with("runtime/engines/mod.rs"), "{}", path.display());
    }
}
