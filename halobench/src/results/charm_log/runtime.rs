//! What Charm++'s runtime prints as it starts. Nothing else tells the ranks, PEs and GPUs of a plain run.

use std::collections::HashSet;

use super::{Description, GRID, MAX_LINE_BYTES, SEPARATOR, is_measurement, statement};
use crate::results::Case;
use crate::results::Column::*;

/// A line with one of these differs between repetitions, or is printed for every thread.
const CHATTER: [&str; 5] = ["PE [", "set PE ", "set comm ", "is gathered in", "node programs in"];

/// Splits `HAPI> Config: ...` into the part of the runtime that speaks, and what it says.
pub fn speaker_of(line: &str) -> Option<(&str, &str)> {
    let tagged = line.match_indices("> ").find_map(|(at, _)| {
        let speaker = line[..at].rsplit(|c: char| !c.is_ascii_alphabetic() && c != '+').next()?;
        speaker.starts_with(char::is_uppercase).then(|| (speaker, &line[at + 2..]))
    });
    // Some load balancers sign with the PE's number: `[0] GreedyLB created`.
    let balancer = || {
        let (_, text) = line.rsplit_once("[0] ")?;
        text.split([' ', ':']).next()?.ends_with("LB").then_some(("CharmLB", text))
    };
    let (_, text) = match tagged.or_else(balancer) {
        None => line.split_once("Charm++:").or_else(|| line.split_once("Converse/Charm++"))?,
        found => return found,
    };
    Some(("Charm++", text))
}

/// Whether the line is among the first of a launch.
pub fn is_start_up(line: &str) -> bool {
    let openings = ["Running in", "Running on", "Starting Reconverse", "standalone mode"];
    speaker_of(line)
        .is_some_and(|(_, text)| openings.iter().any(|opening| text.trim_start().starts_with(opening)))
}

/// The first number that `noun` follows.
fn count_of(text: &str, noun: &str) -> Option<u64> {
    let mut pairs = text.split_whitespace().zip(text.split_whitespace().skip(1));
    pairs
        .find_map(|(number, next)| number.parse::<u32>().ok().filter(|_| next.starts_with(noun)))
        .map(u64::from)
}

/// The ranks, the PEs and the rest of what the line that counts them says.
fn read_counts(text: &str) -> Option<(u64, u64, String)> {
    if text.starts_with("Starting Reconverse") {
        return Some((count_of(text, "process")?, count_of(text, "PE")?, "Reconverse".into()));
    }
    let (mode, counts) = text.strip_prefix("Running in ")?.split_once(':')?;
    let (ranks, pes) = match mode {
        "Multicore mode" => (1, count_of(counts, "thread")?),
        "non-SMP mode" => (count_of(counts, "process")?, count_of(counts, "process")?),
        _ => {
            let ranks = count_of(counts, "process")?;
            (ranks, count_of(counts, "PE").or_else(|| Some(ranks * count_of(counts, "worker")?))?)
        }
    };
    let helpers = count_of(counts, "comm").map(|threads| format!(" with {threads} comm threads"));
    Some((ranks, pes, format!("{mode}{}", helpers.unwrap_or_default())))
}

/// From `1 device(s) per process, 1 PE(s) per device, 6 device(s) per host`: those of a rank, and of a host.
fn read_devices(text: &str) -> Option<[u64; 2]> {
    let count = |unit: &str| count_of(text.split(',').find(|part| part.contains(unit))?, "device");
    Some([count("device(s) per process")?, count("device(s) per host")?])
        .filter(|counts| !counts.contains(&0))
}

/// Reads the lines above one run's time. A count that they do not give stays unknown.
pub fn read(text: &str, description: &mut Description) {
    let Description { setup, settings, runtime } = description;
    let (mut ranks, mut hosts, mut devices) = (None, None, None);
    // Lines above the first start-up line are the last words of the run before.
    let mut has_started = !text.lines().any(is_start_up);
    let (mut has_grid, mut is_running) = (false, false);
    for line in text.lines().filter(|line| line.len() <= MAX_LINE_BYTES) {
        has_started |= is_start_up(line);
        has_grid |= line.contains(GRID);
        is_running |= has_grid && is_measurement(line);
        let Some((speaker, text)) = speaker_of(line).filter(|_| has_started) else { continue };
        let text = statement(text);
        if CHATTER.iter().any(|words| text.contains(words)) || is_running && !text.contains("created") {
            continue;
        }
        if speaker == "CharmLB" {
            settings.insert(text);
        } else if let Some((processes, pes, mode)) = read_counts(&text) {
            ranks = Some(processes);
            setup.set(Pes, &pes.to_string());
            runtime.insert(mode);
        } else if let Some(count) = count_of(&text, "host").filter(|_| text.starts_with("Running on")) {
            hosts = Some(count);
            runtime.extend(text.split_once('(').map(|(_, hardware)| hardware.trim_end_matches(')').into()));
        } else if let Some(counts) = read_devices(&text) {
            devices = Some((counts, text));
        } else if let Some(commit) = text.strip_prefix("Commit ID: ") {
            setup.set(Commit, commit);
        } else if !text.is_empty() {
            runtime.insert(text);
        }
    }
    let mut total = None;
    if let Some(([per_rank, per_host], text)) = devices {
        // Ranks may share a host's devices, or leave some of them idle.
        total = [ranks.map(|ranks| ranks * per_rank), hosts.map(|hosts| hosts * per_host)]
            .into_iter()
            .flatten()
            .min();
        runtime.insert(if ranks.and(hosts).is_some() {
            format!("{per_rank} device(s) per process")
        } else {
            text
        });
    }
    for (column, count) in [(Ranks, ranks), (Hosts, hosts), (Devices, total)] {
        setup.set(column, &count.map(|count| count.to_string()).unwrap_or_default());
    }
}

/// Drops the statements about the runtime that all logs share, so that a case is named by what sets it apart.
pub fn abridge<'a>(cases: impl Iterator<Item = &'a mut Case>) {
    let setups = cases.map(|case| &mut case.setup).filter(|setup| !setup[Runtime].is_empty());
    let setups: Vec<_> = setups.collect();
    let statements = setups.iter().map(|setup| setup[Runtime].split(SEPARATOR).map(str::to_owned).collect());
    let shared: Option<HashSet<String>> = statements.reduce(|all, these| &all & &these);
    let Some(shared) = shared else { return };
    for setup in setups {
        let own: Vec<_> = setup[Runtime].split(SEPARATOR).filter(|text| !shared.contains(*text)).collect();
        let own = if own.is_empty() { Runtime.unstated_value().to_owned() } else { own.join(SEPARATOR) };
        setup.set(Runtime, &own);
    }
}
