//! What the ranks and the launcher said of a launch that went amiss.

use bench_schema::{Incident, IncidentKind};

use super::process::{Ending, Finished};

const LONGEST_TEXT: usize = 300;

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

/// Ranks that end after another's error or loss only follow it, so only the first report counts.
fn lost_rank(finished: &Finished) -> Option<Incident> {
    // If the sweep ended the launch, then it is what the launcher reports.
    let heeds_launcher = matches!(finished.ending, Ending::Exited(_));
    for line in finished.stderr.lines() {
        let of_rank = Incident::in_line(line).filter(|incident| incident.kind == IncidentKind::LostRank);
        let lost = of_rank.or_else(|| of_open_mpi(line).or_else(|| of_srun(line)).filter(|_| heeds_launcher));
        if lost.is_some()
            || line.contains("error: ") && !line.starts_with("srun") && !line.contains("slurmstepd")
        {
            return lost;
        }
    }
    of_hydra(&finished.stdout).filter(|_| heeds_launcher)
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
