//! What the ranks and the launcher said of a launch that went amiss.

use std::collections::HashSet;

use bench_schema::{Incident, IncidentKind};

use super::process::{Ending, Finished};

const LONGEST_TEXT: usize = 300;
/// What comes before the number of a rank that reports an error of its own.
const REPORTER: &str = "error on rank ";

/// The first bad message and the first unusable GPU of each rank, and the first rank that was lost.
pub fn of(finished: &Finished) -> Vec<Incident> {
    let mut found = Vec::from_iter(finished.stderr.lines().filter_map(Incident::in_line));
    found.retain(|incident| incident.kind != IncidentKind::LostRank);
    found.sort_by_key(|incident| (incident.kind, incident.rank));
    found.dedup_by_key(|incident| (incident.kind, incident.rank));
    found.extend(lost_rank(finished));
    for Incident { host, text, .. } in &mut found {
        for words in [host, text] {
            *words = words.chars().filter(|c| !c.is_control()).take(LONGEST_TEXT).collect();
        }
    }
    found
}

/// The rank that was lost first. One that has itself reported an error only followed it, and so did any that a launcher
/// ended after an error of another kind.
fn lost_rank(finished: &Finished) -> Option<Incident> {
    let lines = || finished.stderr.lines();
    let of_rank = |line| Incident::in_line(line).filter(|incident| incident.kind == IncidentKind::LostRank);
    // If the sweep ended the launch, then it is what the launcher reports.
    let heeds_launcher = matches!(finished.ending, Ending::Exited(_));
    let of_launcher =
        |read: fn(&str) -> Option<Incident>| lines().filter_map(read).filter(move |_| heeds_launcher);
    let is_loss = |line| of_rank(line).or_else(|| of_open_mpi(line)).or_else(|| of_srun(line)).is_some();
    let is_error = |line: &str| {
        (line.contains("error: ") || line.contains(REPORTER))
            && !line.starts_with("srun")
            && !line.contains("slurmstepd")
    };
    if lines().take_while(|line| !is_loss(line)).any(is_error) {
        return None;
    }
    let reporter = |line| after(line, REPORTER)?.parse::<u32>().ok();
    let reporters = HashSet::<_>::from_iter(lines().filter_map(reporter));
    let of_hydra = of_hydra(&finished.stdout).filter(|_| heeds_launcher);
    let mut named = of_launcher(of_open_mpi)
        .chain(lines().filter_map(of_rank))
        .chain(of_launcher(of_srun))
        .chain(of_hydra);
    // Ranks that are cut off from each other each report the other.
    let of_each_other =
        lines().find_map(of_rank).filter(|_| lines().all(|line| reporter(line).is_none() || is_loss(line)));
    named.find(|lost| lost.rank.is_none_or(|rank| !reporters.contains(&rank))).or(of_each_other)
}

fn lost(rank: Option<&str>, host: &str, text: &str) -> Incident {
    let rank = rank.and_then(|rank| rank.parse().ok());
    Incident {
        kind: IncidentKind::LostRank,
        rank,
        host: host.into(),
        text: text.trim_end_matches('.').into(),
    }
}

/// The word after `words`.
fn after<'a>(text: &'a str, words: &str) -> Option<&'a str> {
    text.split_once(words)?.1.split_whitespace().next()
}

/// `mpirun noticed that process rank 1 with PID 0 on node n7 exited on signal 9 (Killed).`
fn of_open_mpi(line: &str) -> Option<Incident> {
    let text = &line[line.find("exited on signal")?..];
    Some(lost(after(line, "process rank "), after(line, " on node ")?, text))
}

/// `srun: error: n7: task 1: Killed`
fn of_srun(line: &str) -> Option<Incident> {
    let (host, rest) = line.strip_prefix("srun: error: ")?.split_once(": task")?;
    let (tasks, text) = rest.split_once(": ")?;
    let first = tasks.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty());
    (!text.starts_with("Exited with") && text != "Terminated").then(|| lost(first, host, text))
}

/// MPICH and Intel MPI print a banner of several lines, on standard output. Only Intel's names the rank.
fn of_hydra(stdout: &str) -> Option<Incident> {
    let banner = stdout.split_once("BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES")?.1;
    let cause = ["EXIT STRING: ", "KILLED BY SIGNAL: "].iter().find_map(|words| banner.split_once(words))?;
    let text = format!("exited on signal: {}", cause.1.lines().next()?);
    Some(lost(after(banner, "RANK "), after(banner, "RUNNING AT ")?, &text))
}
