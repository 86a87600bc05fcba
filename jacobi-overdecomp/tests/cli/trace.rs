//! What the lengths in a `--trace` add up to.

use serde_json::Value;
use test_support::Row;

use crate::host;

/// The run's row and its trace's events.
fn traced(flags: &str) -> (Row, Vec<Value>) {
    let folder = tempfile::tempdir().unwrap();
    let row = host(&format!("-W 64 -H 64 -u 0 -i 6 {flags} --trace t.json")).within(&folder).passes();
    let mut trace: Value =
        serde_json::from_slice(&std::fs::read(folder.path().join("t.json")).unwrap()).unwrap();
    (row, serde_json::from_value(trace["traceEvents"].take()).unwrap())
}

fn named<'a>(events: &'a [Value], name: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["name"] == name).collect()
}

#[test]
fn a_step_that_was_not_timed_has_no_length() {
    let (_, events) = traced("-a");
    // Sixteen chares have 48 inner faces.
    for (name, count) in [("pack", 16 * 6), ("get", 48 * 6), ("source completion", 48 * 6)] {
        let steps = named(&events, name);
        assert_eq!(steps.len(), count, "{name}");
        assert!(steps.iter().all(|step| step["ph"] == "i" && step.get("dur").is_none()), "{name}");
    }
    let arrow_ends = named(&events, "halo");
    assert_eq!(arrow_ends.len(), 4 * 48 * 6);
    for end in arrow_ends {
        let is_under =
            |event: &&Value| event["ph"] == "i" && ["tid", "ts"].iter().all(|key| event[key] == end[key]);
        assert_eq!(events.iter().filter(is_under).count(), 1, "{end}");
    }
}
