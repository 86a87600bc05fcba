//! The crate's modules are layers: each uses only those below it, so there is no circle among them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use test_support::source::{named_after, without_comments};

/// The lowest first.
const LAYERS: [&str; 13] = [
    "address",
    "error",
    "path",
    "config",
    "stats",
    "process",
    "device",
    "memory",
    "world",
    "wire",
    "transport",
    "endpoint",
    "sim",
];

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(path)
}

/// A module's code without its comments, from its file or from every file in its folder.
fn code(module: &Path) -> String {
    if module.is_dir() {
        let files = module.read_dir().unwrap().map(|entry| entry.unwrap().path());
        return files
            .filter(|file| file.extension().is_none_or(|kind| kind == "rs"))
            .map(|file| code(&file))
            .collect();
    }
    without_comments(&std::fs::read_to_string(module.with_extension("rs")).unwrap())
}

fn transports() -> Vec<String> {
    let folders = source("transport")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap())
        .filter(|entry| entry.path().is_dir());
    folders.map(|folder| folder.file_name().into_string().unwrap()).collect()
}

#[test]
fn each_module_uses_only_those_below_it() {
    let root = code(&source("lib"));
    let modules: BTreeSet<_> =
        root.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    assert_eq!(modules, LAYERS.into());
    let layer_of = |name| {
        let defines =
            |layer: &&str| *layer == name || named_after(&root, &format!("use {layer}::")).contains(name);
        LAYERS.iter().position(defines)
    };
    let mut uses = 0;
    for (place, layer) in LAYERS.iter().enumerate() {
        let code = code(&source(layer)).leak();
        for name in named_after(code, "crate::") {
            assert!(layer_of(name) <= Some(place), "`{layer}` uses `{name}`, which is above it");
            uses += usize::from(layer_of(name).is_some());
        }
    }
    assert!(uses > 50);
}

#[test]
fn the_endpoint_names_no_transport_and_no_transport_names_another() {
    let (endpoint, transports) = (code(&source("endpoint")), transports());
    assert!(transports.len() >= 5);
    assert_eq!(
        [named_after(&endpoint, "Path::"), named_after(&endpoint, " Transport::")],
        [[].into(), [].into()]
    );
    for transport in &transports {
        assert!(!named_after(&endpoint, "transport::").contains(transport.as_str()));
        for other in transports.iter().filter(|other| *other != transport) {
            let code = code(&source("transport").join(other));
            let is_named = ["transport::", "super::"]
                .map(|prefix| named_after(&code, prefix).contains(transport.as_str()));
            assert_eq!(is_named, [false; 2], "`{other}` uses `{transport}`");
        }
    }
}
