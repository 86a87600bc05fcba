//! Which files one verdict is on. Each acceptance gets its own, so that a good one never covers for a bad one.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Assessment, Criteria, Decision, assess};
use crate::results::{PER_RANK_FILE, Results, SWEEP_FILE, group_by};
use crate::wording::count;

/// One verdict or more, from the earliest.
pub struct Verdicts(pub Vec<Assessment>);

/// The directory of the acceptance that a path is, or is a file of. An *acceptance* is a sweep that ends with a verdict.
fn acceptance_of(path: &Path) -> Option<PathBuf> {
    let is_own_file = [SWEEP_FILE, PER_RANK_FILE].iter().any(|name| path.ends_with(name)) && !path.is_dir();
    let path = std::path::absolute(path).ok()?;
    let directory = if is_own_file { path.parent()? } else { &path };
    directory.canonicalize().ok().filter(|directory| Criteria::are_stored_in(directory))
}

/// Whether any of these paths is of an acceptance.
pub fn has_acceptance(files: &[PathBuf]) -> bool {
    files.iter().any(|file| acceptance_of(file).is_some())
}

/// `loaded` is what all the `files` hold, if the caller has read them.
pub fn judge(files: &[PathBuf], loaded: Option<&Results>, given: &Criteria) -> Result<Verdicts> {
    let files = files.iter().filter(|file| !crate::results::files_of(file).is_empty());
    let mut groups =
        group_by(files.map(|file| (acceptance_of(file), file)), |(directory, _)| directory.clone());
    groups.sort_by_key(|group| group[0].0.is_none());
    // Beside one acceptance, other files add to its evidence.
    if groups.len() < 2 || groups[1][0].0.is_none() {
        groups = vec![groups.concat()];
    }
    let mut verdicts = Vec::new();
    for group in &groups {
        let files = Vec::from_iter(group.iter().map(|(_, file)| file));
        let loaded = loaded.filter(|_| groups.len() == 1);
        let read = loaded.is_none().then(|| Results::load_some(&files)).transpose()?;
        let results = loaded.or(read.as_ref()).context("there is nothing to judge")?;
        let stored = group.first().and_then(|(directory, _)| directory.as_deref()).map(Criteria::stored_in);
        let criteria = given.or(stored.transpose()?.flatten());
        let mut assessment = assess(results, &criteria, criteria.load_baseline()?.as_ref());
        assessment.source = Vec::from_iter(files.iter().map(|file| file.display().to_string())).join(", ");
        verdicts.push(assessment);
    }
    verdicts.sort_by(|a, b| a.date.cmp(&b.date));
    Ok(Verdicts(verdicts))
}

impl Verdicts {
    /// Of several that are as bad, the latest.
    pub fn worst(&self) -> &Assessment {
        self.0.iter().fold(&self.0[0], |worst, next| if next.verdict >= worst.verdict { next } else { worst })
    }

    /// With several verdicts, the line that sums them up.
    pub fn summary(&self) -> Option<String> {
        let having = |verdict| self.0.iter().filter(|assessment| assessment.verdict == verdict).count();
        (self.0.len() > 1).then(|| {
            format!(
                "{}: that is the worst of {}: {} accepted, {} undecided and {} rejected.",
                self.worst().verdict.word(),
                count(self.0.len(), "verdict"),
                having(Decision::Accepted),
                having(Decision::CannotTell),
                having(Decision::Rejected)
            )
        })
    }

    /// The verdict comes last, where it stays on the screen.
    pub fn text(&self) -> String {
        let Some(summary) = self.summary() else { return self.0[0].text() };
        let each =
            self.0.iter().map(|assessment| format!("{}:\n{}\n\n", assessment.source, assessment.text()));
        each.chain([summary]).collect()
    }
}
