//! Whether a sweep may go on from the rows in its directory. They must say something about the machine as it is now.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use bench_schema::Column::{Commit, Driver, Host, MpiLibrary};

use super::case_of;
use super::job::Job;
use crate::results::{Results, RunLog, group_by};
use crate::wording::hosts;

/// The error for an acceptance that has no launch left to make.
pub fn no_new_verdict(out: &Path, earlier: &Results) -> anyhow::Error {
    let date = earlier.parts.logs.all.iter().filter_map(|log| Some(log.dates?[1])).max();
    let when =
        date.map(|date| format!(" on {}", humantime::format_rfc3339_seconds(date))).unwrap_or_default();
    let out = out.display();
    anyhow!(
        "the acceptance in {out} finished{when}, so this would measure nothing. For a new verdict, give another \
         --out; `halobench check {out}` repeats the old one"
    )
}

/// Refuses if any of these jobs has rows of another build, MPI or driver, or of other hosts. Rows that an earlier release
/// wrote are exempt, since every build that can read them is another.
pub fn ensure_same_machine(out: &Path, earlier: &Results, jobs: &[Job], timeout: Duration) -> Result<()> {
    let jobs: HashMap<_, _> = jobs.iter().map(|job| (&job.id[..], job)).collect();
    let logs = earlier.parts.logs.all.iter().filter(|log| log.sweep_checks.is_some());
    let done = logs.filter_map(|log| Some((*jobs.get(case_of(&log.launch))?, log)));
    let refusal = |what: String| {
        format!("cannot resume {}: {what}. To measure afresh, give another --out", out.display())
    };
    for alike in group_by(done, |(job, _)| job.doctor.as_ref().map(|doctor| doctor.with_environment())) {
        for (job, log) in &alike {
            let commit = log.setup.as_ref().map_or("", |setup| &setup[Commit]);
            ensure!(
                !job.version.contains("commit ") || names(&job.version, commit),
                refusal(format!(
                    "its rows are of commit {commit}, but the build is now {}",
                    job.version.trim()
                ))
            );
        }
        let Some(doctor) = &alike[0].0.doctor else { continue };
        let answer = doctor.run(timeout)?;
        ensure!(
            answer.stdout.contains("device: "),
            refusal(format!(
                "`{doctor}` does not start ({}), so nothing shows that its rows still hold",
                answer.explanation()
            ))
        );
        let logs = Vec::from_iter(alike.iter().map(|(_, log)| *log));
        if let Some(change) = change(&logs, earlier, &answer.stdout) {
            return Err(anyhow!(refusal(change)));
        }
    }
    Ok(())
}

/// Whether the text has this value, and not just one that begins with it.
fn names(text: &str, value: &str) -> bool {
    value.is_empty()
        || text.split(value).skip(1).any(|rest| rest.is_empty() || rest.starts_with(['\n', ',', ';', ')']))
}

/// How some runs differ from what `--doctor` says now, on as many ranks.
fn change(logs: &[&RunLog], earlier: &Results, doctor: &str) -> Option<String> {
    let lines = || doctor.lines().map(str::trim);
    let now = BTreeSet::from_iter(lines().filter_map(|line| {
        Some(line.strip_prefix("rank ")?.strip_suffix(':')?.split_once(" on ")?.1.to_lowercase())
    }));
    let setups = || logs.iter().filter_map(|log| log.setup.as_ref());
    let unnamed = |column| setups().map(|setup| &setup[column]).find(|value| !names(doctor, value));
    if let Some((then, now)) = unnamed(MpiLibrary).zip(lines().find_map(|line| line.strip_prefix("mpi: "))) {
        return Some(format!("its rows are of {then}, but the MPI is now {now}"));
    }
    // The ranks describe themselves last, which a transport that crashes may keep them from.
    if now.is_empty() {
        return None;
    }
    let of_ranks =
        logs.iter().flat_map(|log| log.places.values()).map(|&id| &earlier.parts.places[id].host[..]);
    let then = BTreeSet::from_iter(of_ranks.chain(setups().map(|setup| &setup[Host])));
    let gone = Vec::from_iter(
        then.into_iter().filter(|host| !host.is_empty() && !now.contains(&host.to_lowercase())),
    );
    let count = setups()
        .filter_map(|setup| setup.number(bench_schema::Column::Hosts))
        .find(|&all| all != now.len() as f64);
    let now = hosts(&Vec::from_iter(now.iter().map(String::as_str)));
    match (&gone[..], count) {
        ([_, ..], _) => Some(format!("its rows are of {}, but the ranks now run on {now}", hosts(&gone))),
        (_, Some(all)) => {
            Some(format!("its rows are of a job whose hosts numbered {all}, but the ranks now run on {now}"))
        }
        _ => unnamed(Driver)
            .map(|then| format!("its rows are of {then}, but the driver or kernel is now another")),
    }
}
