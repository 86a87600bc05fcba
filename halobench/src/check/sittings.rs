//! Rows that were measured at different times. A median over all of them would let a healthy January outvote a slow
//! December, so each *sitting* is also judged by itself: a run with repetitions of its own, or launches with no long
//! pause between them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use super::{Inquiry, MIN_COMPARABLE_PARTS, judge_speed};
use crate::results::{LogId, Results, RunLog};

const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// For each run, the number of its sitting. They are numbered in the order of time.
fn numbers(logs: &[RunLog]) -> Vec<usize> {
    let mut in_order = Vec::from_iter(0..logs.len());
    in_order.sort_by_key(|&id| logs[id].dates);
    let (mut numbers, mut next) = (vec![0; logs.len()], 0..);
    // The sitting that short runs are joining, and when its last one ended.
    let mut open: Option<(usize, Option<SystemTime>)> = None;
    for id in in_order {
        let (log, mut begin) = (&logs[id], || next.next().unwrap_or(0));
        let [first, last] = [0, 1].map(|end| log.dates.map(|dates| dates[end]));
        if log.launch.is_empty() && log.rows_by_rep.len() >= MIN_COMPARABLE_PARTS {
            numbers[id] = begin();
            continue;
        }
        let joined = open.filter(|(_, ended)| first <= ended.map(|ended| ended + LONGEST_PAUSE));
        numbers[id] = joined.map_or_else(begin, |(number, _)| number);
        open = Some((numbers[id], last.max(joined.and_then(|(_, ended)| ended))));
    }
    numbers
}

/// The rows of each sitting; nothing if all are of one.
fn split<'a, T>(rows: &[&'a T], sitting_of: impl Fn(&T) -> usize) -> Vec<Vec<&'a T>> {
    let mut sittings = BTreeMap::<_, Vec<_>>::new();
    rows.iter().for_each(|&row| sittings.entry(sitting_of(row)).or_default().push(row));
    if sittings.len() > 1 { sittings.into_values().collect() } else { Vec::new() }
}

/// Adds the culprits that only one sitting shows. Its doubts do not count, since the others may settle them.
pub(super) fn judge(inquiry: &mut Inquiry, baseline: Option<&Results>) {
    let logs = &inquiry.results.parts.logs.all;
    let numbers = numbers(logs);
    let judge_alone = |inquiry: &mut Inquiry<'_>, (mut alone, log): (Inquiry<'_>, LogId), is_latest: bool| {
        alone.reasons.clone_from(&inquiry.reasons);
        judge_speed(&mut alone, baseline.filter(|_| is_latest));
        let when = match logs[log].dates {
            Some([first, _]) => format!("in the rows of {}", humantime::format_rfc3339_seconds(first)),
            None => format!("in the run {}", logs[log].run_id),
        };
        let known = BTreeSet::from_iter(inquiry.reasons.keys().cloned());
        for (part, reasons) in alone.reasons.into_iter().filter(|(part, _)| !known.contains(part)) {
            inquiry.reasons.insert(part, reasons.into_iter().map(|reason| reason.qualified(&when)).collect());
        }
        inquiry.places = alone.places;
    };
    let (of_ranks, of_pairs) =
        (split(&inquiry.ranks, |row| numbers[row.log]), split(&inquiry.pairs, |row| numbers[row.log]));
    for (age, ranks) in of_ranks.into_iter().rev().enumerate() {
        let log = ranks[0].log;
        judge_alone(inquiry, (Inquiry { ranks, ..inquiry.blank() }, log), age == 0);
    }
    for (age, pairs) in of_pairs.into_iter().rev().enumerate() {
        let log = pairs[0].log;
        judge_alone(inquiry, (Inquiry { pairs, ..inquiry.blank() }, log), age == 0);
    }
}
