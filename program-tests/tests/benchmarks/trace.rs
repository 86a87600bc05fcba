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

#[test]
fn the_waits_in_the_trace_are_those_that_the_row_counts() {
    let (row, events) = traced("--reuse callback --lag 5ms");
    let waited_us: f64 = named(&events, "wait").iter().map(|wait| wait["dur"].as_f64().unwrap()).sum();
    assert!(
        waited_us > 0.0 && (waited_us / 6.0 / row.number("wait_us") - 1.0).abs() < 1e-3,
        "{waited_us} {row:?}"
    );

    let ends = named(&events, "wait for source completion");
    let time = |end: &Value| end["ts"].as_f64().unwrap();
    let lengths_us: Vec<_> = ends.chunks(2).map(|wait| time(wait[1]) - time(wait[0])).collect();
    assert_eq!(lengths_us.len() as f64, row.number("gate_waits"));
    assert!(lengths_us.iter().all(|length| *length >= 0.0) && lengths_us.iter().any(|length| *length > 0.0));
    assert!(named(&traced("--reuse double --lag 5ms").1, "wait for source completion").is_empty());
}
