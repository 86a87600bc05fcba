//! Whether a run of release 6a09937 or 70106f5 is whole. Their rows are not numbered, so what the run set out to do is
//! inferred from its command line, and from the rows that it has.

use std::collections::{BTreeSet, HashSet};

use bench_schema::Column::{Bytes, Hosts, PeerSample, Transport};
use bench_schema::RowKind;

use super::Inquiry;
use super::completeness::Shortfall;
use crate::results::{PairRow, RunLog};

/// A timestamp has whole seconds.
const CLOCK_SLACK_S: f64 = 2.0;

/// A run's command line. It has no words if the rows lack it.
struct Command(Vec<String>);

impl Command {
    fn value(&self, flag: &str) -> Option<&str> {
        let after = self.0.iter().skip_while(|word| *word != flag).nth(1).map(String::as_str);
        after.or_else(|| self.0.iter().find_map(|word| word.strip_prefix(flag)?.strip_prefix('=')))
    }

    fn list_length(&self, flag: &str, usual: usize) -> usize {
        self.value(flag).map_or(usual, |list| list.split(',').count())
    }

    /// K, M and G are powers of 1024.
    fn number(&self, flag: &str, usual: u64) -> Option<u64> {
        let Some(typed) = self.value(flag) else { return Some(usual) };
        let digits = typed.trim_end_matches(char::is_alphabetic);
        let power =
            typed[digits.len()..].chars().next().and_then(|unit| " KMG".find(unit.to_ascii_uppercase()));
        digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power.unwrap_or(0)))
    }

    /// The sizes that `pingpong` was to measure.
    fn sizes(&self) -> Option<Vec<u64>> {
        let (largest, factor) =
            (self.number("--max-size", 4 << 20)?, self.number("--size-factor", 2)?.max(2));
        let all = std::iter::successors(Some(self.number("--min-size", 1)?.max(1)), |size| {
            size.checked_mul(factor)
        });
        Some(all.take_while(|&size| size <= largest).collect())
    }

    /// The modes that it was to measure each size in. By default it skips a transport that does not work, so then only
    /// those that were `seen` count, and plain MPI, which comes last.
    fn modes(&self, mut seen: BTreeSet<&str>) -> usize {
        seen.insert("plain-mpi");
        let ways = self.value("--transport").map_or(Vec::from_iter(seen), |list| list.split(',').collect());
        let completions = self.list_length("--source-completions", 2);
        let of_way = |way: &&str| match *way {
            "auto" | "ipc" | "verbs" => self.list_length("--registration", 3) * completions,
            "plain-mpi" => 1,
            _ => completions,
        };
        ways.iter().map(of_way).sum()
    }
}

/// `pairs` is the run's rows, if it is of `pingpong`.
pub(super) fn shortfall(inquiry: &mut Inquiry, log: &RunLog, pairs: &[&PairRow]) -> Option<Shortfall> {
    // A rank's row has no command line, but its job's has.
    let job =
        inquiry.results.parts.logs.find(&log.run_id, RowKind::Job).filter(|_| log.kind == RowKind::Rank);
    let (told, command) =
        (job.unwrap_or(log), Command(shlex::split(&job.unwrap_or(log).command).unwrap_or_default()));
    if command.0.is_empty() {
        let note = "Some rows do not say whether their run ended, so heed its exit status.";
        inquiry.notes.insert(note.into());
    }
    if log.run_id.is_empty() {
        return None;
    }
    let ranks =
        told.ranks.or(log.places.keys().last().map(|last| last.saturating_add(1))).unwrap_or(0) as usize;
    let planned_rows = match log.kind {
        RowKind::Job => 1,
        RowKind::Rank => ranks,
        RowKind::Pair => rows_in_a_repetition(inquiry, log, pairs, &command, ranks),
    };
    let rows = Vec::from_iter(log.rows_by_rep.values().copied());
    let (last, earlier) = rows.split_last()?;
    let planned_rows = rows.iter().copied().fold(planned_rows, usize::max);
    // A sweep numbers the repetitions by their launches.
    let has_gap = told.launch.is_empty() && log.rows_by_rep.keys().last() >= Some(&(rows.len() as u32));
    let reps = command.number("--reps", 1).and_then(|reps| u32::try_from(reps).ok()).unwrap_or(1);
    let reps = reps.max(job.map_or(0, |job| job.rows_by_rep.len() as u32));
    match earlier
        .iter()
        .chain(Some(last).filter(|_| log.kind != RowKind::Pair))
        .find(|&&rows| rows < planned_rows)
    {
        Some(short) => {
            Some(Shortfall::LacksRows(format!("a repetition has {short} of its {planned_rows} rows")))
        }
        None if has_gap => Some(Shortfall::LacksRows("a repetition is missing".into())),
        None if *last < planned_rows => {
            Some(Shortfall::DidNotEnd(format!("its last repetition has {last} of {planned_rows} rows")))
        }
        None if (rows.len() as u32) < reps => Some(Shortfall::did_not_end(log, Some(reps))),
        None => soak_ended_early(told).then(|| Shortfall::did_not_end(told, None)),
    }
}

/// The rows that one repetition of `pingpong` must have at least.
fn rows_in_a_repetition(
    inquiry: &Inquiry,
    log: &RunLog,
    pairs: &[&PairRow],
    command: &Command,
    ranks: usize,
) -> usize {
    let parts = &inquiry.results.parts;
    let setups = Vec::from_iter(
        BTreeSet::from_iter(pairs.iter().map(|row| row.setup)).into_iter().map(|id| &parts.setups[id]),
    );
    let seen = HashSet::<_>::from_iter(pairs.iter().map(|row| row.ends));
    let is_sampled =
        setups.iter().any(|setup| setup.number(PeerSample).is_some_and(|peers| peers < ranks as f64));
    let crosses = seen.iter().any(|ends| parts.places[ends[0]].host != parts.places[ends[1]].host);
    let misses_some =
        log.places.len() < ranks || !crosses && setups.iter().any(|setup| !setup.is_default(Hosts));
    let paths = match ranks {
        // Which pairs a sample has is not known, but it reaches every rank, and other hosts.
        _ if is_sampled => seen.len() + usize::from(misses_some),
        0..=2 => 1,
        _ => ranks.saturating_mul(ranks - 1),
    };
    let (sizes, modes) = match command.sizes().filter(|_| !command.0.is_empty()) {
        Some(sizes) => (sizes.len(), command.modes(setups.iter().map(|setup| &setup[Transport]).collect())),
        None => (BTreeSet::from_iter(setups.iter().map(|setup| &setup[Bytes])).len(), 1),
    };
    paths.saturating_mul(sizes * modes)
}

/// A soak's first row comes at the latest one repetition after its start.
fn soak_ended_early(log: &RunLog) -> bool {
    let Some(asked_s) = log.duration_s else { return false };
    let Some([first, last]) = log.dates else { return true };
    let spanned_s = last.duration_since(first).unwrap_or_default().as_secs_f64();
    let repetition_s = spanned_s / (log.rows_by_rep.len().max(2) - 1) as f64;
    spanned_s + 1.5 * repetition_s + CLOCK_SLACK_S < asked_s
}
