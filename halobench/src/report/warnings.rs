//! What the measurement warnings mean, and what to do about each.

use std::collections::BTreeSet;

use crate::results::Case;

#[rustfmt::skip]
const MEANINGS: [(&str, &str); 13] = [
    ("debug-build", "The benchmark was a debug build, so its times mean little. Build with --release."),
    ("simulated-device", "The device was a simulator, so its times mean nothing. Measure on a GPU."),
    ("oversubscribed", "There were more busy threads than cores. Use fewer ranks or threads, or allow more cores."),
    ("time-sliced", "Ranks took turns on one GPU. Start NVIDIA's MPS, or give each rank a GPU."),
    ("idle-pes", "Some scheduler threads (PEs) had no block to work on. Use more blocks, or fewer ranks or PEs."),
    ("too-short", "Under 5 ms was timed. Raise the number of iterations with -i."),
    ("long-tail", "The slowest iterations took over 3 times the median. Look for other load on the machine."),
    ("noisy", "The repetitions differ by over 15%. Look for other load on the machine, or raise -i."),
    ("converged", "Most cells had stopped changing, so a stale value could pass the check. Use --init noise."),
    ("latency-unused", "No message went between ranks, so --latency delayed nothing. Run on two ranks or more."),
    ("balancer-unused", "There was only one device, so the balancer had nothing to even out. Run on two ranks or more."),
    ("reconnected", "A connection broke and was made again, and the times include the pause. Check that link."),
    ("slow-rank", "A rank took twice as long as its peers or more. Run with --per-rank-csv, and halobench check that file."),
];

/// The name of every warning that any of `cases` has.
pub fn names<'a>(cases: impl IntoIterator<Item = &'a Case>) -> Vec<&'a str> {
    let names = cases.into_iter().flat_map(|case| &case.warnings).map(String::as_str);
    names.collect::<BTreeSet<_>>().into_iter().collect()
}

pub fn meaning(name: &str) -> &'static str {
    let known = MEANINGS.iter().find(|(known, _)| *known == name);
    known.map_or("This release does not know that warning. See the benchmark's own output.", |known| known.1)
}
