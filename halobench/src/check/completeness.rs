//! Whether every run and every sweep got to its end, with all its rows.

use std::collections::BTreeSet;
use std::time::Duration;

use bench_schema::RowKind;

use super::{Inquiry, unnumbered};
use crate::results::{PER_RANK_FILE, RunLog, SWEEP_FILE, group_by};
use crate::sweep::{case_of, repetition_of};
use crate::wording::count;

/// How a run falls short of what it set out to do.
pub enum Shortfall {
    /// It stopped early. Its repetitions before the last one are whole.
    DidNotEnd(String),
    /// Rows were taken out of it, so none of its repetitions can be trusted to be whole.
    LacksRows(String),
}

impl Shortfall {
    /// Says how far it got.
    pub fn did_not_end(log: &RunLog, reps: Option<u32>) -> Self {
        let whole_seconds = |seconds: f64| humantime::format_duration(Duration::from_secs(seconds as u64));
        let lasted_s =
            log.dates.map(|[first, last]| last.duration_since(first).unwrap_or_default().as_secs_f64());
        Self::DidNotEnd(match (log.duration_s, lasted_s, reps) {
            (Some(asked), Some(lasted), _) => {
                format!("its rows span {} of a soak of {}", whole_seconds(lasted), whole_seconds(asked))
            }
            (None, _, Some(reps)) if reps > 1 => {
                format!("it has rows of {} of its {reps} repetitions", log.rows_by_rep.len())
            }
            _ => format!("it stops after {}", count(log.rows_by_rep.values().sum(), "row")),
        })
    }
}

fn shortfall_of_numbered(log: &RunLog, highest: u32) -> Option<Shortfall> {
    match (highest as usize).saturating_sub(log.row_numbers.len()) {
        0 if log.last_row == Some(highest) => None,
        0 => Some(Shortfall::did_not_end(log, log.reps)),
        missing => Some(Shortfall::LacksRows(format!("{missing} of its first {highest} rows are missing"))),
    }
}

fn describe(log: &RunLog) -> String {
    let what = ["a stencil", "a stencil, in its per-rank rows,", "pingpong"][log.kind as usize];
    format!("The run {} of {what}", log.run_id)
}

/// Raises a doubt for each run that is not whole, and gives the inquiry the rows whose times count. A repetition that
/// was cut short has only the first sizes and pairs, and would make those look slow beside the rest.
pub(super) fn take_whole_repetitions(inquiry: &mut Inquiry) {
    let parts = &inquiry.results.parts;
    let mut pairs_of_log = vec![Vec::new(); parts.logs.all.len()];
    parts.pairs.iter().for_each(|row| pairs_of_log[row.log].push(row));
    let mut first_left_out = Vec::new();
    for (log, pairs) in parts.logs.all.iter().zip(&pairs_of_log) {
        let shortfall = match log.row_numbers.last() {
            Some(&highest) => shortfall_of_numbered(log, highest),
            None => unnumbered::shortfall(inquiry, log, pairs),
        };
        first_left_out.push(match shortfall {
            _ if inquiry.races(log) => {
                let note =
                    "Runs under a policy that can race are no evidence about the machine, and were left out.";
                inquiry.notes.insert(note.into());
                Some(0)
            }
            None => None,
            Some(Shortfall::DidNotEnd(how)) => {
                let doubt = format!(
                    "{} did not end: {how}. Find out why, and run it again into a new file.",
                    describe(log)
                );
                inquiry.doubts.insert(doubt);
                // A stencil writes all the rows of a repetition at once.
                log.rows_by_rep.keys().last().copied().filter(|_| log.kind == RowKind::Pair)
            }
            Some(Shortfall::LacksRows(how)) => {
                inquiry.doubts.insert(format!(
                    "{} is not whole: {how}. Give all its rows, or run it again.",
                    describe(log)
                ));
                Some(0)
            }
        });
    }
    let counts = |log: usize, rep: u32| first_left_out[log].is_none_or(|first| rep < first);
    inquiry.ranks = parts.ranks.iter().filter(|row| counts(row.log, row.rep)).collect();
    inquiry.pairs = parts.pairs.iter().filter(|row| counts(row.log, row.rep)).collect();
}

/// A sweep's rows say how many launches it planned, and whether it kept its ranks' rows and its criteria.
pub(super) fn judge_sweeps(inquiry: &mut Inquiry) {
    let (results, criteria) = (inquiry.results, inquiry.criteria);
    let launches = BTreeSet::from_iter(results.sweeps.iter().flat_map(|sweep| &sweep.launches));
    let mut doubts = Vec::new();
    for sweep in &results.sweeps {
        let made = sweep.launches.len();
        doubts.extend(sweep.planned.filter(|&planned| made < planned as usize).map(|planned| {
            format!("A sweep did not finish: it has {made} of its {planned} launches. The same command resumes it.")
        }));
    }
    let has_gap = |of_case: &Vec<&&String>| of_case.iter().any(|id| repetition_of(id) >= Some(of_case.len()));
    if doubts.is_empty()
        && (criteria.is_unfinished || group_by(&launches, |id| case_of(id)).iter().any(has_gap))
    {
        doubts.push("A sweep did not finish. The same command resumes it.".into());
    }

    let logs = &results.parts.logs;
    let lacks_job =
        |log: &RunLog| log.kind == RowKind::Rank && !log.launch.is_empty() && !launches.contains(&log.launch);
    if logs.all.iter().any(lacks_job) || (criteria.are_stored && launches.is_empty()) {
        doubts.push(format!(
            "Launches of a sweep are missing. Give its directory, with the whole of its {SWEEP_FILE}."
        ));
    }
    let lacks_ranks = |log: &RunLog| {
        let wrote_them = log.sweep_checks != Some(false)
            && !log.launch.is_empty()
            && log.command.contains("--per-rank-csv");
        wrote_them && logs.find(&log.run_id, RowKind::Rank).is_none()
    };
    doubts.extend(Some(logs.all.iter().filter(|log| lacks_ranks(log)).count()).filter(|&all| all > 0).map(
        |all| {
            format!(
                "The ranks' rows of {} of a sweep are missing. Give its {PER_RANK_FILE} too.",
                count(all, "launch")
            )
        },
    ));
    if !criteria.are_stored && results.sweeps.iter().any(|sweep| sweep.checks) {
        doubts.push(format!(
            "What a sweep required of the machine is unknown, since its criteria.json is not beside its {SWEEP_FILE}. \
             Restore it; or write `{{}}` in its place, and give the limits as flags."
        ));
    }
    inquiry.doubts.extend(doubts);
}
